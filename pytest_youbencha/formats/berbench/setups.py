"""The setups of an evaluation, after `--yb-agent` and `--yb-model` have had their say."""

from dataclasses import replace

from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.formats.berbench.axes import Given, StepAxes, axes_of
from pytest_youbencha.formats.berbench.documents import Block, EvaluationFile
from pytest_youbencha.formats.berbench.matrix import Plan
from pytest_youbencha.formats.berbench.reading import Read
from pytest_youbencha.formats.berbench.tools import Catalogue
from pytest_youbencha.formats.entries import Spot
from pytest_youbencha.formats.request import Choices


def plans_of(
    evaluation: Read[EvaluationFile], catalogue: Catalogue, options: Choices
) -> list[Plan]:
    spots = evaluation.spot["tools"]
    blocks = [(block, spots[index]) for index, block in enumerate(evaluation.values.tools)]
    if wanted := options.agent:
        tools = catalogue.tools
        same = {wanted, *(name for name in tools if tools[name] is tools.get(wanted))}
        bare = Block(tool=wanted), Spot(None, evaluation.spot.place, f"--yb-agent {wanted}")
        blocks = [(block, spot) for block, spot in blocks if block.tool in same] or [bare]
    plans = []
    for block, spot in blocks:
        steps = [_with_model(a, spot, options.model) for a in axes_of(block, spot, catalogue)]
        plans.append(Plan(block.tool, steps, tuple(block.pre), spot))
    return plans


def _with_model(axes: StepAxes, spot: Spot, wanted: str | None) -> StepAxes:
    if not axes.tool.takes_model:
        return axes
    if wanted:
        keys = [key for key, model in axes.tool.models.items() if model.id == wanted]
        key = keys[0] if keys and wanted not in axes.tool.models else wanted
        return replace(axes, models=[Given(key, Spot(None, spot.place, "--yb-model"))])
    if not axes.models:
        # A CLI's default model moves, and stored results would then be reused for another one.
        known = ", ".join(axes.tool.models) or f"those in .ber/bench/tools/{axes.tool.name}.yaml"
        cause = f"{axes.introduction}{axes.tool.name} needs a model. Choose from: {known}"
        raise ConfigError(cause, spot.place, spot["model"].key if spot.value else "--yb-model")
    return axes
