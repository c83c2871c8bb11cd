"""A suite's agents become setups, after `--yb-agent` and `--yb-model` have had their say."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_youbencha.errors import ConfigError
from pytest_youbencha.formats.request import Request
from pytest_youbencha.formats.validation import validate
from pytest_youbencha.settings import Reading
from pytest_youbencha.trial import AgentSpec, Setup, Step, setup_id

_STAND_INS = ("command", "replay")
"""What these run or replay belongs to the task, and shapes an id only to tell two of them apart."""


def setups_of(
    written: Sequence[AgentSpec], request: Request, reading: Reading, default_model: str | None
) -> list[Setup]:
    if len({_described(spec, reading.folder) for spec in written}) < len(written):
        raise ValueError(
            "the same agent, model and options are listed twice. Use 'attempts' to repeat"
        )
    specs = []
    for spec in written:
        spec = _overridden(spec, request, reading)
        takes_default = spec.model is None and request.registry.agent(spec.type).paid
        model = request.options.model or spec.model
        if model is None and takes_default:
            model = request.defaults.model or default_model
        specs.append(
            replace(spec, model=_known(model, reading), effort=_known(spec.effort, reading))
        )
    # An option such as --yb-model can make several entries the same.
    distinct = {_described(spec, reading.folder): spec for spec in specs}.values()
    usual = [_id(spec, reading.folder, spec.type not in _STAND_INS) for spec in distinct]
    return [
        Setup(name if usual.count(name) == 1 else _id(spec, reading.folder, True), (Step(spec),))
        for name, spec in zip(usual, distinct, strict=True)
    ]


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
    if text is None:
        return None
    expanded = reading.variables.expand(text, keep_unset=True)
    return text if "${" in expanded else expanded


def _id(spec: AgentSpec, folder: Path, with_options: bool) -> str:
    options = _described(replace(spec, model=None, effort=None), folder).encode()
    digest = hashlib.sha256(options).hexdigest()[:6] if with_options and spec.config else None
    return setup_id(spec.type, spec.model, spec.effort, spec.agent_name, digest)


def _described(spec: AgentSpec, folder: Path) -> str:
    def portable(value: Any) -> str:
        inside = isinstance(value, Path) and value.is_relative_to(folder)
        return str(value.relative_to(folder) if inside else value)

    values = [spec.type, spec.model, spec.effort, spec.agent_name, spec.config]
    return json.dumps(values, sort_keys=True, default=portable)
