"""An evaluation's blocks become setups: lists multiply, and blocks add up."""

import hashlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_youbencha.core.trial import AgentSpec, Setup, Step, setup_id
from pytest_youbencha.formats.berbench.axes import Given, StepAxes
from pytest_youbencha.formats.berbench.options import Setting
from pytest_youbencha.formats.entries import Spot

_VERSION = re.compile(r"latest|\d+\.\d+\.\d+(-[\w.-]+)?")


@dataclass(frozen=True)
class Plan:
    """One block, before its axes are multiplied."""

    tool: str
    steps: Sequence[StepAxes]
    pre: tuple[str, ...]
    spot: Spot

    @property
    def size(self) -> int:
        lists = {key: axis for step in self.steps for key, axis in step.lists.items()}
        return math.prod(map(len, lists.values()))


@dataclass(frozen=True)
class _Variant:
    """One choice on every axis of a step."""

    step: Step
    words: tuple[str | None, ...]
    meaning: Hashable
    """Equal for an option that is left out and one that is given its default."""


def expand(plans: Sequence[Plan]) -> list[Setup]:
    """A setup that several blocks describe runs once."""
    setups: dict[Hashable, Setup] = {}
    ids: set[str] = set()
    for plan in plans:
        pre = plan.pre and "pre-" + hashlib.sha256(repr(plan.pre).encode()).hexdigest()[:6]
        name = plan.tool if plan.steps[0].in_workflow else plan.steps[0].tool.name
        for variants in _combinations(plan):
            meaning = (name, plan.pre, *(variant.meaning for variant in variants))
            if meaning in setups:
                continue
            words = [word for variant in variants for word in variant.words]
            setup = Setup(setup_id(plan.tool, *words, pre or None), tuple(v.step for v in variants))
            if setup.id in ids:
                raise plan.spot.error(
                    f"two different setups would both be called {setup.id}. Rename a model, an "
                    f"option or a value"
                )
            ids.add(setup.id)
            setups[meaning] = setup
    return list(setups.values())


def _combinations(plan: Plan) -> Iterator[tuple[_Variant, ...]]:
    """A list that a block gives to several steps is one axis: they all take the same value."""
    uses = Counter(key for step in plan.steps for key in step.lists)
    shared = {k: axis for step in plan.steps for k, axis in step.lists.items() if uses[k] > 1}
    pres = [plan.pre, *[()] * (len(plan.steps) - 1)]
    for values in itertools.product(*shared.values()):
        steps = [step.narrowed(dict(zip(shared, values, strict=True))) for step in plan.steps]
        yield from itertools.product(*map(_variants, steps, pres))


def _variants(axes: StepAxes, pre: tuple[str, ...]) -> Iterator[_Variant]:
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
            yield _Variant(
                replace(step, agent=agent),
                (label, model, effort, version, *named),
                (model, effort, version, *((name, s.value) for name, s in chosen.items())),
            )


def _versions(axes: StepAxes) -> list[str | None]:
    versions: list[str | None] = []
    for given in axes.versions:
        with axes.blame(given):
            if not axes.tool.agent.paid:
                raise ValueError(f"{axes.tool.name} has no versions to install. Remove this key")
            if not _VERSION.fullmatch(version := given.value.removeprefix("v")):
                raise ValueError(
                    f"'{given.value}' is not a version. Write it like 2.1.0, or latest"
                )
        versions.append(version)
    return versions or [None]


def _models_and_efforts(axes: StepAxes) -> Iterator[tuple[str | None, str | None]]:
    models: list[Given | None] = list(axes.models) or [None]
    for model in models:
        key = model.value if model else None
        if model:
            with axes.blame(model):
                axes.tool.model(model.value)
        for effort in axes.efforts:
            with axes.blame(effort):
                axes.tool.check_effort(key, effort.value)
            yield key, effort.value
        if not axes.efforts:
            yield key, None


def _option_choices(axes: StepAxes) -> Iterator[dict[str, Setting]]:
    """Sorted by name, so that the order of keys in a file changes nothing."""
    lists = {name: [o.default] for name, o in axes.tool.options.items() if o.default}
    for name, values in axes.options.items():
        lists[name] = []
        for given in values:
            with axes.blame(given):
                lists[name].append(axes.tool.setting(name, given.value))
    names = sorted(lists)
    for settings in itertools.product(*(lists[name] for name in names)):
        yield dict(zip(names, settings, strict=True))


def _step(
    template: Step, agent: AgentSpec, pre: tuple[str, ...], chosen: dict[str, Setting]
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
