"""A suite's agents become setups, with `--yb-agent` and `--yb-model` applied, and get their ids."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.settings import ValidationContext
from pytest_youbencha.core.trial import AgentSpec, Setup, Step, setup_id
from pytest_youbencha.formats.base import AgentOverrides
from pytest_youbencha.formats.validation import uses_a_secret, validate
from pytest_youbencha.registry import Registry

_STAND_INS = ("command", "replay")
"""What these run or replay may differ from task to task, so their `model` is their label."""

_EFFORTS = frozenset({"none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"})


def setups_of(
    written: Sequence[AgentSpec],
    overrides: AgentOverrides,
    registry: Registry,
    context: ValidationContext,
    *,
    listed: bool,
) -> list[Setup]:
    """One setup for each agent. `listed` says that the suite's `agent` is a list."""
    if len(written) > 1 and len({_described(s, context.folder) for s in written}) < len(written):
        raise ValueError(
            "the same agent, model and options are listed twice. Use 'attempts' to repeat"
        )
    by_id: dict[str, list[AgentSpec]] = {}
    for spec in [spec for spec in written if spec.type == overrides.agent] or written:
        spec = _overridden(spec, overrides.agent, registry, context)
        model = overrides.model or _expanded_early(spec.model, context)
        if model is None and registry.agent(spec.type).paid:
            model = _expanded_early(overrides.default_model, context)
        effort, agent_name = (
            _expanded_early(spec.effort, context),
            _expanded_early(spec.agent_name, context),
        )
        spec = AgentSpec(spec.type, model, effort, agent_name, spec.config)
        with_options = spec.type not in _STAND_INS or (listed and model is None)
        by_id.setdefault(_id(spec, context, with_options=with_options), []).append(spec)
    return _told_apart(by_id, context)


def _told_apart(by_id: dict[str, list[AgentSpec]], context: ValidationContext) -> list[Setup]:
    setups: dict[str, Setup] = {}
    for usual, specs in by_id.items():
        # An option such as --yb-model can make several entries the same.
        alike = all(spec == specs[0] for spec in specs)
        for spec in specs:
            name = usual if alike else _id(spec, context, with_options=True)
            setup = Setup(name, (Step(spec),))
            if setups.setdefault(name, setup) != setup:
                raise ValueError(f"two different agents would both be called {name}. Rename one")
    return list(setups.values())


def _overridden(
    spec: AgentSpec, wanted: str | None, registry: Registry, context: ValidationContext
) -> AgentSpec:
    """With another type, the model and options that were meant for the first one are dropped."""
    if wanted is None or wanted == spec.type:
        return spec
    try:
        agent = registry.agent(wanted)
        shared = {
            k: v for k, v in spec.config.items() if k in agent.Config.model_fields and k != "args"
        }
        config = validate(agent.Config, shared, context, key="config").plain()
    except ConfigError as error:
        raise ValueError(f"with --yb-agent {wanted}: {error.message}") from None
    return AgentSpec(
        wanted,
        effort=spec.effort if agent.has_effort else None,
        agent_name=spec.agent_name if agent.definition_folders else None,
        config=config,
    )


def _expanded_early(text: str | None, context: ValidationContext) -> str | None:
    """Expand the text now if that is possible, since a setup's id should name the real model."""
    if text is None or "${" not in text or uses_a_secret(text, context.variables):
        return text
    expanded = context.variables.expand(text, keep_unset=True)
    return text if "${" in expanded else expanded or None


def _id(spec: AgentSpec, context: ValidationContext, *, with_options: bool) -> str:
    """Words where they can be read back in one way only, and a digest of all values otherwise."""
    options = spec.config if with_options else {}
    spelt = [
        f"{key}-{str(value).lower()}"
        for key, value in sorted(options.items())
        if "_" in key and re.fullmatch(r"True|False|(?!true$|false$)[a-z0-9.]{1,20}", str(value))
    ]
    named = ["agent", spec.agent_name] if spec.agent_name else []
    effort = spec.effort if spec.model else spec.effort and f"effort-{spec.effort}"
    words = [spec.type, spec.model, effort, *named, *spelt]
    if len(spelt) < len(options) or _could_be_misread(spec):
        values = [context.variables.expand(word or "", keep_unset=True) for word in words]
        described = _described(replace(spec, config=options), context.folder) + json.dumps(values)
        words.append(hashlib.sha256(described.encode()).hexdigest()[:8])
    return setup_id(*words)


def _could_be_misread(spec: AgentSpec) -> bool:
    """The model `codex-max`, say, is not the model `codex` with the effort `max`."""
    model_words = (spec.model or "").split("-")
    ends_like_an_effort = len(model_words) > 1 and model_words[-1] in _EFFORTS
    if spec.effort not in _EFFORTS if spec.effort else ends_like_an_effort:
        return True
    if not {"agent", "effort"}.isdisjoint(model_words):
        return True
    return bool(re.search(r"_|\$\{", f"{spec.model} {spec.agent_name}"))


def _described(spec: AgentSpec, folder: Path) -> str:
    def portable(value: Any) -> str:
        inside = isinstance(value, Path) and value.is_relative_to(folder)
        return str(value.relative_to(folder) if inside else value)

    values = [spec.type, spec.model, spec.effort, spec.agent_name, spec.config]
    return json.dumps(values, sort_keys=True, default=portable)
