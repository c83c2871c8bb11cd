"""A suite's agents become setups, after `--yb-agent` and `--yb-model` have had their say."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.settings import Reading
from pytest_youbencha.core.trial import AgentSpec, Setup, Step, setup_id
from pytest_youbencha.formats.request import Request
from pytest_youbencha.formats.validation import uses_a_secret, validate

_STAND_INS = ("command", "replay")
"""What these run or replay may differ from task to task, so their `model` is their label."""

_EFFORTS = frozenset({"none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"})


def setups_of(
    written: Sequence[AgentSpec],
    request: Request,
    reading: Reading,
    default_model: str | None,
    *,
    listed: bool,
) -> list[Setup]:
    """`listed`: the suite's `agent` is a list."""
    if len(written) > 1 and len({_described(s, reading.folder) for s in written}) < len(written):
        raise ValueError(
            "the same agent, model and options are listed twice. Use 'attempts' to repeat"
        )
    by_id: dict[str, list[AgentSpec]] = {}
    for spec in [spec for spec in written if spec.type == request.options.agent] or written:
        spec = _overridden(spec, request, reading)
        model = request.options.model or _known(spec.model, reading)
        if model is None and request.registry.agent(spec.type).paid:
            model = _known(request.defaults.model or default_model, reading)
        effort, agent_name = _known(spec.effort, reading), _known(spec.agent_name, reading)
        spec = AgentSpec(spec.type, model, effort, agent_name, spec.config)
        with_options = spec.type not in _STAND_INS or (listed and model is None)
        by_id.setdefault(_id(spec, reading, with_options=with_options), []).append(spec)
    return _told_apart(by_id, reading)


def _told_apart(by_id: dict[str, list[AgentSpec]], reading: Reading) -> list[Setup]:
    setups: dict[str, Setup] = {}
    for usual, specs in by_id.items():
        # An option such as --yb-model can make several entries the same.
        alike = all(spec == specs[0] for spec in specs)
        for spec in specs:
            name = usual if alike else _id(spec, reading, with_options=True)
            setup = Setup(name, (Step(spec),))
            if setups.setdefault(name, setup) != setup:
                raise ValueError(f"two different agents would both be called {name}. Rename one")
    return list(setups.values())


def _overridden(spec: AgentSpec, request: Request, reading: Reading) -> AgentSpec:
    """With another type, the model and options that were meant for the first one are dropped."""
    wanted = request.options.agent
    if wanted is None or wanted == spec.type:
        return spec
    try:
        agent = request.registry.agent(wanted)
        shared = {
            k: v for k, v in spec.config.items() if k in agent.Config.model_fields and k != "args"
        }
        config = validate(agent.Config, shared, reading, key="config").plain()
    except ConfigError as error:
        raise ValueError(f"with --yb-agent {wanted}: {error.message}") from None
    return AgentSpec(
        wanted,
        effort=spec.effort if agent.has_effort else None,
        agent_name=spec.agent_name if agent.definition_folders else None,
        config=config,
    )


def _known(text: str | None, reading: Reading) -> str | None:
    """Expanded now if it can be, since a setup's id should name the real model."""
    if text is None or "${" not in text or uses_a_secret(text, reading.variables):
        return text
    expanded = reading.variables.expand(text, keep_unset=True)
    return text if "${" in expanded else expanded or None


def _id(spec: AgentSpec, reading: Reading, *, with_options: bool) -> str:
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
        values = [reading.variables.expand(word or "", keep_unset=True) for word in words]
        described = _described(replace(spec, config=options), reading.folder) + json.dumps(values)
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
