"""An evaluation's blocks become setups: lists multiply, and blocks add up."""

import hashlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.trial import AgentSpec, Setup, Step, setup_id
from pytest_youbencha.formats.base import AgentOverrides
from pytest_youbencha.formats.berbench.axes import AxisValue, StepAxes, axes_of
from pytest_youbencha.formats.berbench.documents import Block, EvaluationFile
from pytest_youbencha.formats.berbench.models import Model
from pytest_youbencha.formats.berbench.reading import Parsed
from pytest_youbencha.formats.berbench.tools import Catalogue, OptionValue
from pytest_youbencha.formats.validation import YamlNode

_VERSION = re.compile(r"latest|\d+\.\d+\.\d+(-[\w.-]+)?")


@dataclass(frozen=True)
class BlockAxes:
    """One block, before its axes are multiplied."""

    tool: str
    steps: Sequence[StepAxes]
    pre: tuple[str, ...]
    node: YamlNode

    @property
    def size(self) -> int:
        lists = {key: axis for step in self.steps for key, axis in step.lists.items()}
        return math.prod(map(len, lists.values()))


@dataclass(frozen=True)
class _StepChoice:
    """One choice on every axis of a step."""

    step: Step
    words: tuple[str | None, ...]
    meaning: Hashable
    """Equal for an option that is left out and one that is given its default."""


def blocks_of(
    evaluation: Parsed[EvaluationFile], catalogue: Catalogue, agents: AgentOverrides
) -> list[BlockAxes]:
    """The blocks that will run. `--yb-agent` keeps those of its tool, or makes a bare one."""
    nodes = evaluation.node["tools"]
    blocks = [(block, nodes[index]) for index, block in enumerate(evaluation.values.tools)]
    if wanted := agents.agent:
        bare = Block(tool=wanted), YamlNode(None, evaluation.node.place, f"--yb-agent {wanted}")
        blocks = [pair for pair in blocks if runs_tool(pair[0], wanted, catalogue)] or [bare]
    found = []
    for block, node in blocks:
        steps = [_with_model(a, node, agents.model) for a in axes_of(block, node, catalogue)]
        found.append(BlockAxes(block.tool, steps, tuple(block.pre), node))
    return found


def runs_tool(block: Block, name: str, catalogue: Catalogue) -> bool:
    """Whether a block is for this tool or workflow. Copilot has two names."""
    tools = catalogue.tools
    return block.tool == name or (name in tools and tools.get(block.tool) is tools[name])


def _with_model(axes: StepAxes, node: YamlNode, wanted: str | None) -> StepAxes:
    if not axes.tool.takes_model:
        return axes
    if wanted:
        if not axes.tool.models:
            # A tool with no table of models takes the name as its CLI would.
            axes = replace(axes, tool=replace(axes.tool, models={wanted: Model(wanted, ())}))
        keys = [key for key, model in axes.tool.models.items() if model.id == wanted]
        key = keys[0] if keys and wanted not in axes.tool.models else wanted
        return replace(axes, models=[AxisValue(key, YamlNode(None, node.place, "--yb-model"))])
    if not axes.models:
        # A CLI's default model moves, and stored results would then be reused for another one.
        known = ", ".join(axes.tool.models) or f"those in .ber/bench/tools/{axes.tool.name}.yaml"
        cause = f"{axes.introduction}{axes.tool.name} needs a model. Choose from: {known}"
        raise ConfigError(cause, node.place, node["model"].key if node.value else "--yb-model")
    return axes


def expand(blocks: Sequence[BlockAxes]) -> list[Setup]:
    """A setup that several blocks describe runs once."""
    setups: dict[Hashable, Setup] = {}
    ids: set[str] = set()
    for block in blocks:
        pre = block.pre and "pre-" + hashlib.sha256(repr(block.pre).encode()).hexdigest()[:6]
        name = block.tool if block.steps[0].in_workflow else block.steps[0].tool.name
        for choices in _combinations(block):
            meaning = (name, block.pre, *(choice.meaning for choice in choices))
            if meaning in setups:
                continue
            words = [word for choice in choices for word in choice.words]
            setup = Setup(setup_id(block.tool, *words, pre or None), tuple(c.step for c in choices))
            if setup.id in ids:
                raise block.node.error(
                    f"two different setups would both be called {setup.id}. Rename a model, an "
                    f"option or a value"
                )
            ids.add(setup.id)
            setups[meaning] = setup
    return list(setups.values())


def _combinations(block: BlockAxes) -> Iterator[tuple[_StepChoice, ...]]:
    """A list that a block gives to several steps is one axis: they all take the same value."""
    uses = Counter(key for step in block.steps for key in step.lists)
    shared = {k: axis for step in block.steps for k, axis in step.lists.items() if uses[k] > 1}
    pres = [block.pre, *[()] * (len(block.steps) - 1)]
    for values in itertools.product(*shared.values()):
        steps = [step.narrowed(dict(zip(shared, values, strict=True))) for step in block.steps]
        yield from itertools.product(*map(_step_choices, steps, pres))


def _step_choices(axes: StepAxes, pre: tuple[str, ...]) -> Iterator[_StepChoice]:
    tool = axes.tool
    label = axes.template.name if axes.in_workflow else None
    plain = AgentSpec(
        tool.name, credential_env=tool.credential_env, credential_file=tool.credential_file
    )
    with_options = [
        (_step(axes.template, plain, pre, chosen), chosen) for chosen in _option_choices(axes)
    ]
    for version, (model, effort) in itertools.product(_versions(axes), _models_and_efforts(axes)):
        model_id = tool.models[model].id if model else None
        for step, chosen in with_options:
            agent = replace(step.agent, model=model_id, effort=effort, version=version)
            named = [f"{name}-{chosen[name].value}" for name in sorted(axes.options)]
            yield _StepChoice(
                replace(step, agent=agent),
                (label, model, effort, version, *named),
                (model, effort, version, *((name, s.value) for name, s in chosen.items())),
            )


def _versions(axes: StepAxes) -> list[str | None]:
    versions: list[str | None] = []
    for given in axes.versions:
        with axes.locate_errors(given):
            if not axes.tool.agent.paid:
                raise ValueError(f"{axes.tool.name} has no versions to install. Remove this key")
            if not _VERSION.fullmatch(version := given.value.removeprefix("v")):
                raise ValueError(
                    f"'{given.value}' is not a version. Write it like 2.1.0, or latest"
                )
        versions.append(version)
    return versions or [None]


def _models_and_efforts(axes: StepAxes) -> Iterator[tuple[str | None, str | None]]:
    models: list[AxisValue | None] = list(axes.models) or [None]
    for model in models:
        key = model.value if model else None
        if model:
            with axes.locate_errors(model):
                axes.tool.model(model.value)
        for effort in axes.efforts:
            with axes.locate_errors(effort):
                axes.tool.check_effort(key, effort.value)
            yield key, effort.value
        if not axes.efforts:
            yield key, None


def _option_choices(axes: StepAxes) -> Iterator[dict[str, OptionValue]]:
    """Sorted by name, so that the order of keys in a file changes nothing."""
    lists = {name: [o.default] for name, o in axes.tool.options.items() if o.default}
    for name, values in axes.options.items():
        lists[name] = []
        for given in values:
            with axes.locate_errors(given):
                lists[name].append(axes.tool.setting(name, given.value))
    names = sorted(lists)
    for settings in itertools.product(*(lists[name] for name in names)):
        yield dict(zip(names, settings, strict=True))


def _step(
    template: Step, agent: AgentSpec, pre: tuple[str, ...], chosen: dict[str, OptionValue]
) -> Step:
    effects = [setting.effect for setting in chosen.values() if setting.effect]
    config: dict[str, Any] = {
        k: v for setting in chosen.values() for k, v in setting.config.items()
    }
    if args := [arg for effect in effects for arg in effect.args]:
        config["args"] = args
    agent = replace(
        agent,
        config=config,
        env={name: value for effect in effects for name, value in effect.env.items()},
        required_env={name: hint or "" for e in effects for name, hint in e.require_env.items()},
        allow_hosts=tuple(host for effect in effects for host in effect.network.allow),
    )
    return replace(
        template,
        agent=agent,
        pre=(*pre, *(command for effect in effects for command in effect.pre)),
        post=tuple(command for effect in effects for command in effect.post),
    )
