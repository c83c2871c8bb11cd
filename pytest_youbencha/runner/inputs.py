"""Writes down the inputs that an identity holds only as digests: see `results/inputs.py`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pytest_youbencha.core.redaction import MASK, Masking, is_secret, without_login
from pytest_youbencha.core.textfile import decode
from pytest_youbencha.core.trial import Step
from pytest_youbencha.results import inputs
from pytest_youbencha.results.jsonfile import plain, write_json
from pytest_youbencha.runner import checkout
from pytest_youbencha.runner.run import Prepared
from pytest_youbencha.store import identity

_INSTRUCTIONS = (".md", ".mdc")
"""Other files that are copied in may hold credentials, and these texts end up in comments."""


def write(prepared: Prepared, facets: Mapping[str, str]) -> None:
    """They only explain a comparison, so a trial that cannot write them still counts."""
    trial = prepared.trial
    builder = identity.IdentityBuilder(trial, prepared.variables, prepared.redactor.named)
    by_facet = {
        "prompt": builder.prompt(),
        "setup": "\n".join(_lines(_settings(trial.setup.steps))),
        "hooks": "\n".join(_lines([hook.config for hook in trial.task.pre_hooks], "hook")),
    }
    with suppress(OSError):
        texts = {facets[name]: text for name, text in by_facet.items() if name in facets}
        texts |= _instruction_files(prepared, facets)
        clean = {
            digest: without_login(prepared.redactor.text(text, Masking.OUTPUT))
            for digest, text in texts.items()
            if len(text) <= inputs.MAX_TEXT_BYTES
        }
        write_json(prepared.folder.artifacts / inputs.FILE_NAME, plain(clean))


def _settings(steps: tuple[Step, ...]) -> dict[str, Any]:
    by_step = {}
    for step in steps:
        own = asdict(step)
        by_step[own.pop("name")] = own.pop("agent") | own
    return by_step if len(steps) > 1 else by_step[steps[0].name]


def _lines(value: Any, key: str = "") -> Iterator[str]:
    """Yield one line for each setting, with its whole key, so that a changed line names it."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _lines(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _lines(item, f"{key}[{index}]")
    elif isinstance(value, Path):
        yield f"{key}: {value.name}"
    elif isinstance(value, str) and is_secret(key.rpartition(".")[2], value):
        yield f"{key}: {MASK}"
    elif value is not None:
        yield from (f"{key}: {line}" for line in str(value).splitlines() or [""])


def _instruction_files(prepared: Prepared, facets: Mapping[str, str]) -> dict[str, str]:
    definitions = [agent.definition_folders for agent in prepared.agents]
    copied = checkout.copied_in(prepared.trial, definitions)
    if variant := prepared.trial.setup.variant:
        copied += variant.copy_in
    texts = {}
    for name, path in identity.named_files(copied).items():
        wanted = name.endswith(_INSTRUCTIONS) and path.is_file()
        if not wanted or path.stat().st_size > inputs.MAX_TEXT_BYTES:
            continue
        # A variant may have removed it.
        if identity.content(path) == facets.get(name):
            texts[facets[name]] = decode(path.read_bytes())
    return texts
