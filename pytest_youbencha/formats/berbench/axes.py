"""Which values each step of a block runs over, and where each was written."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from pytest_youbencha.core.errors import Place, unknown
from pytest_youbencha.core.trial import AgentSpec, Step
from pytest_youbencha.formats.berbench.documents import Axes, Block, WorkflowFile, WorkflowStep
from pytest_youbencha.formats.berbench.reading import Parsed
from pytest_youbencha.formats.berbench.tools import Catalogue, Tool
from pytest_youbencha.formats.validation import YamlNode


@dataclass(frozen=True)
class AxisValue:
    value: str
    node: YamlNode


@dataclass(frozen=True)
class StepAxes:
    tool: Tool
    template: Step
    in_workflow: bool = False
    versions: Sequence[AxisValue] = ()
    models: Sequence[AxisValue] = ()
    efforts: Sequence[AxisValue] = ()
    options: Mapping[str, Sequence[AxisValue]] = field(default_factory=dict)

    @property
    def lists(self) -> dict[str, Sequence[AxisValue]]:
        """The axes with several values, by where each was written. Steps may share one."""
        axes = (self.versions, self.models, self.efforts, *self.options.values())
        return {axis[0].node.key: axis for axis in axes if len(axis) > 1}

    def narrowed(self, chosen: Mapping[str, AxisValue]) -> "StepAxes":
        """With one value in place of each of the `lists` that `chosen` names."""

        def narrow(axis: Sequence[AxisValue]) -> Sequence[AxisValue]:
            return [chosen[axis[0].node.key]] if axis and axis[0].node.key in chosen else axis

        return replace(
            self,
            versions=narrow(self.versions),
            models=narrow(self.models),
            efforts=narrow(self.efforts),
            options={name: narrow(axis) for name, axis in self.options.items()},
        )

    def overridden(self, axes: Axes | WorkflowStep, node: YamlNode) -> "StepAxes":
        versions = axes.tool_version if isinstance(axes, Axes) else None
        options = {name: _given(v, node["options"][name]) for name, v in axes.options.items()}
        return replace(
            self,
            versions=_given(versions, node["tool_version"]) or self.versions,
            models=_given(axes.model, node["model"]) or self.models,
            efforts=_given(axes.effort, node["effort"]) or self.efforts,
            options={**self.options, **options},
        )

    @contextmanager
    def locate_errors(self, given: AxisValue) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise given.node.error(f"{self.introduction}{error}") from None

    @property
    def introduction(self) -> str:
        return f"step '{self.template.name}' runs {self.tool.name}: " if self.in_workflow else ""


def axes_of(block: Block, node: YamlNode, catalogue: Catalogue) -> list[StepAxes]:
    if block.tool in catalogue.workflows:
        return _workflow_axes(block, node, catalogue.workflows[block.tool], catalogue)
    with node["tool"].locate_errors():
        tool = catalogue.tool(block.tool)
    if block.steps:
        raise node["steps"].error(f"{block.tool} is not a workflow, so it has no steps")
    return [StepAxes(tool, Step(AgentSpec(tool.name))).overridden(block, node)]


def _workflow_axes(
    block: Block, node: YamlNode, workflow: Parsed[WorkflowFile], catalogue: Catalogue
) -> list[StepAxes]:
    """The block's values, then the workflow's, then those under the evaluation's `steps`."""
    names = [step.name for step in workflow.values.steps]
    for name in block.steps:
        if name not in names:
            raise node["steps"][name].error(unknown(f"{block.tool} step", name, names))
    found = []
    for index, step in enumerate(workflow.values.steps):
        written = workflow.node["steps"][index]
        with written["tool"].locate_errors():
            tool = catalogue.tool(step.tool)
        template = Step(AgentSpec(tool.name), step.name, step.prompt, step.timeout)
        axes = _fitting(StepAxes(tool, template, in_workflow=True).overridden(block, node))
        axes = axes.overridden(step, written)
        if step.name in block.steps:
            axes = axes.overridden(block.steps[step.name], node["steps"][step.name])
        found.append(axes)
    _check_shared(block, node, found)
    _warn_of_no_effect(block, node, found, catalogue.warnings)
    if not any("{prompt}" in step.prompt for step in workflow.values.steps):
        raise workflow.node["steps"].error(
            "no step is given the {prompt}, so no agent would be told the task. Add it to one"
        )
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


def _check_shared(block: Block, node: YamlNode, steps: Sequence[StepAxes]) -> None:
    known = {name for step in steps for name in step.tool.options}
    for name in block.options:
        if name not in known:
            raise node["options"][name].error(unknown(f"{block.tool} option", name, known))
    programs = {step.tool.name for step in steps if step.tool.agent.paid}
    if len(programs) > 1 and set(block.tool_version or ()) - {"latest"}:
        raise node["tool_version"].error(
            f"{block.tool} runs {' and '.join(sorted(programs))}, whose versions differ. Put "
            f"'tool_version' under each of its 'steps'"
        )


def _warn_of_no_effect(
    block: Block,
    node: YamlNode,
    steps: Sequence[StepAxes],
    warnings: list[tuple[Place | None, str]],
) -> None:
    used = {given.node.key for step in steps for given in (*step.models, *step.efforts)}
    for key, values in (("model", block.model), ("effort", block.effort)):
        if values and node[key][0].key not in used:
            cause = f"'{key}' has no effect, since every step has its own. Put it under 'steps'"
            warnings.append((node[key].place, cause))


def _given(values: Sequence[str] | str | None, node: YamlNode) -> list[AxisValue]:
    listed = [values] if isinstance(values, str) else values or ()
    return [AxisValue(value, node[index]) for index, value in enumerate(listed)]
