"""An evaluation's blocks become setups: lists multiply, and blocks add up."""

import hashlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_youbencha.core.errors import ConfigError, Place, unknown
from pytest_youbencha.core.trial import AgentSpec, Setup, Step, setup_id
from pytest_youbencha.formats.berbench.documents import (
    Axes,
    Block,
    EvaluationFile,
    WorkflowFile,
    WorkflowStep,
)
from pytest_youbencha.formats.berbench.reading import Parsed
from pytest_youbencha.formats.berbench.tools import Catalogue, Model, OptionValue, Tool
from pytest_youbencha.formats.validation import YamlNode
from pytest_youbencha.options import Options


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
        """Return these axes with one value in place of each of the `lists` that `chosen` names."""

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
    """Lay the workflow's values over the block's, and the evaluation's `steps` over both."""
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
    """Keep the part of a block's values that this step's tool has."""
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
    evaluation: Parsed[EvaluationFile], catalogue: Catalogue, options: Options
) -> list[BlockAxes]:
    """Return the blocks that will run. `--yb-agent` keeps its tool's, or makes a bare one."""
    nodes = evaluation.node["tools"]
    blocks = [(block, nodes[index]) for index, block in enumerate(evaluation.values.tools)]
    if wanted := options.agent:
        bare = Block(tool=wanted), YamlNode(None, evaluation.node.place, f"--yb-agent {wanted}")
        blocks = [pair for pair in blocks if runs_tool(pair[0], wanted, catalogue)] or [bare]
    found = []
    for block, node in blocks:
        steps = [_with_models(a, node, options.models) for a in axes_of(block, node, catalogue)]
        found.append(BlockAxes(block.tool, steps, tuple(block.pre), node))
    return found


def runs_tool(block: Block, name: str, catalogue: Catalogue) -> bool:
    """Whether a block is for this tool or workflow. Copilot has two names."""
    tools = catalogue.tools
    return block.tool == name or (name in tools and tools.get(block.tool) is tools[name])


def _with_models(axes: StepAxes, node: YamlNode, wanted: Sequence[str]) -> StepAxes:
    """Apply `--yb-model`, which takes a key or an id of the tool's table, or any other name."""
    if not axes.tool.takes_model:
        return axes
    if wanted:
        table = dict(axes.tool.models)
        option = YamlNode(None, node.place, "--yb-model")
        models = []
        for name in wanted:
            keys = [key for key, model in table.items() if model.id == name]
            key = keys[0] if keys and name not in table else name
            # Only the CLI knows whether it has such a model, and which efforts that takes.
            table.setdefault(key, Model(name, tuple(effort.value for effort in axes.efforts)))
            models.append(AxisValue(key, option))
        return replace(axes, tool=replace(axes.tool, models=table), models=models)
    if not axes.models:
        # A CLI's default model moves, and stored results would then be reused for another one.
        known = ", ".join(axes.tool.models) or f"those in .ber/bench/tools/{axes.tool.name}.yaml"
        cause = f"{axes.introduction}{axes.tool.name} needs a model. Choose from: {known}"
        raise ConfigError(cause, node.place, node["model"].key if node.value else "--yb-model")
    return axes


def expand(blocks: Sequence[BlockAxes]) -> list[Setup]:
    """Return the setups of the blocks. One that several describe runs once."""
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
    """Combine the steps' values. A list that a block gives to several steps is one axis."""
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
