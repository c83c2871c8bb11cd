"""Which values each step of a block runs over, and where each was written."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from pytest_youbencha.core.errors import Place, unknown
from pytest_youbencha.core.trial import AgentSpec, Step
from pytest_youbencha.formats.berbench.documents import Axes, Block, WorkflowFile, WorkflowStep
from pytest_youbencha.formats.berbench.reading import Read
from pytest_youbencha.formats.berbench.tools import Catalogue, Tool
from pytest_youbencha.formats.entries import Spot


@dataclass(frozen=True)
class Given:
    value: str
    spot: Spot


@dataclass(frozen=True)
class StepAxes:
    tool: Tool
    template: Step
    in_workflow: bool = False
    versions: Sequence[Given] = ()
    models: Sequence[Given] = ()
    efforts: Sequence[Given] = ()
    options: Mapping[str, Sequence[Given]] = field(default_factory=dict)

    @property
    def lists(self) -> dict[str, Sequence[Given]]:
        """The axes with several values, by where each was written. Steps may share one."""
        axes = (self.versions, self.models, self.efforts, *self.options.values())
        return {axis[0].spot.key: axis for axis in axes if len(axis) > 1}

    def narrowed(self, chosen: Mapping[str, Given]) -> "StepAxes":
        """With one value in place of each of the `lists` that `chosen` names."""

        def narrow(axis: Sequence[Given]) -> Sequence[Given]:
            return [chosen[axis[0].spot.key]] if axis and axis[0].spot.key in chosen else axis

        return replace(
            self,
            versions=narrow(self.versions),
            models=narrow(self.models),
            efforts=narrow(self.efforts),
            options={name: narrow(axis) for name, axis in self.options.items()},
        )

    def overridden(self, axes: Axes | WorkflowStep, spot: Spot) -> "StepAxes":
        versions = axes.tool_version if isinstance(axes, Axes) else None
        options = {name: _given(v, spot["options"][name]) for name, v in axes.options.items()}
        return replace(
            self,
            versions=_given(versions, spot["tool_version"]) or self.versions,
            models=_given(axes.model, spot["model"]) or self.models,
            efforts=_given(axes.effort, spot["effort"]) or self.efforts,
            options={**self.options, **options},
        )

    @contextmanager
    def blame(self, given: Given) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise given.spot.error(f"{self.introduction}{error}") from None

    @property
    def introduction(self) -> str:
        return f"step '{self.template.name}' runs {self.tool.name}: " if self.in_workflow else ""


def axes_of(block: Block, spot: Spot, catalogue: Catalogue) -> list[StepAxes]:
    if block.tool in catalogue.workflows:
        return _workflow_axes(block, spot, catalogue.workflows[block.tool], catalogue)
    with spot["tool"].blamed():
        tool = catalogue.tool(block.tool)
    if block.steps:
        raise spot["steps"].error(f"{block.tool} is not a workflow, so it has no steps")
    return [StepAxes(tool, Step(AgentSpec(tool.name))).overridden(block, spot)]


def _workflow_axes(
    block: Block, spot: Spot, workflow: Read[WorkflowFile], catalogue: Catalogue
) -> list[StepAxes]:
    """The block's values, then the workflow's, then those under the evaluation's `steps`."""
    names = [step.name for step in workflow.values.steps]
    for name in block.steps:
        if name not in names:
            raise spot["steps"][name].error(unknown(f"{block.tool} step", name, names))
    found = []
    for index, step in enumerate(workflow.values.steps):
        written = workflow.spot["steps"][index]
        with written["tool"].blamed():
            tool = catalogue.tool(step.tool)
        template = Step(AgentSpec(tool.name), step.name, step.prompt, step.timeout)
        axes = _fitting(StepAxes(tool, template, in_workflow=True).overridden(block, spot))
        axes = axes.overridden(step, written)
        if step.name in block.steps:
            axes = axes.overridden(block.steps[step.name], spot["steps"][step.name])
        found.append(axes)
    _check_shared(block, spot, found)
    _warn_of_no_effect(block, spot, found, catalogue.warnings)
    if not any("{prompt}" in step.prompt for step in workflow.values.steps):
        catalogue.warnings.append((workflow.spot["steps"].place, "no step is given the {prompt}"))
    return found


def _fitting(axes: StepAxes) -> StepAxes:
    """Of what a block says for all of its steps, the part that this step's tool has."""
    tool = axes.tool
    return replace(
        axes,
        versions=axes.versions if tool.agent.paid else (),
        models=axes.models if tool.takes_model else (),
        efforts=axes.efforts if tool.agent.has_effort else (),
        options={name: values for name, values in axes.options.items() if name in tool.options},
    )


def _check_shared(block: Block, spot: Spot, steps: Sequence[StepAxes]) -> None:
    known = {name for step in steps for name in step.tool.options}
    for name in block.options:
        if name not in known:
            raise spot["options"][name].error(unknown(f"{block.tool} option", name, known))
    programs = {step.tool.name for step in steps if step.tool.agent.paid}
    if len(programs) > 1 and set(block.tool_version or ()) - {"latest"}:
        raise spot["tool_version"].error(
            f"{block.tool} runs {' and '.join(sorted(programs))}, whose versions differ. Put "
            f"'tool_version' under each of its 'steps'"
        )


def _warn_of_no_effect(
    block: Block, spot: Spot, steps: Sequence[StepAxes], warnings: list[tuple[Place | None, str]]
) -> None:
    used = {given.spot.key for step in steps for given in (*step.models, *step.efforts)}
    for key, values in (("model", block.model), ("effort", block.effort)):
        if values and spot[key][0].key not in used:
            cause = f"'{key}' has no effect, since every step has its own. Put it under 'steps'"
            warnings.append((spot[key].place, cause))


def _given(values: Sequence[str] | str | None, spot: Spot) -> list[Given]:
    listed = [values] if isinstance(values, str) else values or ()
    return [Given(value, spot[index]) for index, value in enumerate(listed)]
