"""What could affect a trial, facet by facet. A stored trial is reused only if all are the same."""

import hashlib
import inspect
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.core.trial import CopyIn, Trial
from pytest_youbencha.core.variables import Variables, names_in
from pytest_youbencha.evaluators.base import Evaluator
from pytest_youbencha.runner import checkout, placeholders
from pytest_youbencha.workspace.origin import Origin
from pytest_youbencha.workspace.scan import scan

CHECKS = "checks"
TIMEOUT = "timeout"
ADDITIONS = "workspace fixture"
CLI = "version of "

_FILES_NAMED = 50
# These differ from run to run or from machine to machine, and stand for the same thing.
PLACES = ("WORKSPACE_DIR", "REPO_DIR", "ARTIFACTS_DIR", "SUITE_DIR", "REPO_URL", "BRANCH")


def fingerprint(identity: Mapping[str, str]) -> str:
    """Of all that could affect the agent's work. Other checks can score that work again."""
    return _digest({k: v for k, v in identity.items() if k not in (CHECKS, TIMEOUT)}, 24)


def may_match(likely: Mapping[str, str], stored: Mapping[str, str]) -> bool:
    """For a dry run, whose identity lacks what only a real run finds out."""
    unknown = {CHECKS, TIMEOUT, ADDITIONS, *({"commit", "reference"} - likely.keys())}
    names = {name for name in (*likely, *stored) if not name.startswith(CLI)} - unknown
    return all(likely.get(name) == stored.get(name) for name in names)


def digest_of_edits(edits: Mapping[str, Any]) -> str:
    return _digest({path: entry and asdict(entry) for path, entry in edits.items()})


class Describer:
    """Values with variables filled in, files by content, and secrets left out: keys are rotated."""

    def __init__(self, trial: Trial, variables: Variables, redactor: Redactor) -> None:
        self._trial = trial
        title = {"TEST_CASE_NAME": trial.task.title or trial.task.name}
        self._variables = variables.including({name: f"<{name}>" for name in PLACES} | title)
        self._redactor = redactor

    def work(
        self, agents: Sequence[Agent], scripts: Iterable[Path], origin: Origin | None
    ) -> dict[str, str]:
        """`scripts` are those of the hooks."""
        trial, task = self._trial, self._trial.task
        sandbox = trial.sandbox
        prompt = placeholders.task_prompt(task, self._variables)
        steps = [asdict(step) for step in trial.setup.steps]
        for step in steps:
            del step["agent"]["credential_env"], step["agent"]["credential_file"]
        passed_in = {name: os.environ.get(name) for name in sandbox.pass_env}
        limits = [sandbox.allow_hosts, passed_in, sandbox.cpus, sandbox.memory_bytes, sandbox.pids]
        facets = {
            "commit": origin and origin.base[:12],
            "prompt": _digest(self._redactor.text(prompt)),
            "setup": self._digest([steps, [_outside_code(type(agent)) for agent in agents]]),
            "hooks": task.pre_hooks and self._digest([hook.config for hook in task.pre_hooks]),
            "start_patch": task.start_patch and _content(task.start_patch),
            "history": task.source.history and str(task.source.history),
            "sandbox": sandbox.backend,
            "sandbox settings": sandbox.backend != "none" and self._digest(limits),
            "Dockerfile": sandbox.backend == "container" and self._digest(sandbox.dockerfile),
            "reference": any(a.needs_reference for a in agents) and self._reference(origin),
            **{CLI + agent.name: agent.version for agent in agents},
            **_scripts([*scripts, *(file for agent in agents for file in agent.identity_files())]),
            **_files(checkout.copied_in(trial, [agent.definition_folders for agent in agents])),
            TIMEOUT: self._timeout(),
        }
        return {name: value for name, value in facets.items() if isinstance(value, str) and value}

    def checks(self, evaluators: Mapping[str, Evaluator], origin: Origin) -> str:
        described = [
            [
                spec.name,
                spec.config,
                evaluator.identity_files(),
                [[a.name, a.version, a.spec.model, a.identity_files()] for a in evaluator.agents()],
                _outside_code(type(evaluator), whole_file=True),
            ]
            for spec, evaluator in zip(self._trial.task.checks, evaluators.values(), strict=True)
        ]
        return self._digest([described, self._reference(origin)])

    def _timeout(self) -> str:
        limits = (self._trial.timeout_s, self._trial.agent_timeout_s)
        return next((f"{limit:g} s" for limit in sorted(filter(None, limits))), "")

    def _reference(self, origin: Origin | None) -> str | None:
        path = checkout.reference_path(self._trial.task)
        if path:
            return _content(path)
        return _digest([origin.reference, origin.fork]) if origin else None

    def _digest(self, value: Any) -> str:
        return _digest(self._described(value))

    def _described(self, value: Any) -> Any:
        if isinstance(value, Path):
            return _content(value)
        if isinstance(value, str):
            used = [self._variables.get(name) for name in names_in(value)]
            return self._redactor.data([value, *used])
        if isinstance(value, Mapping):
            return {str(key): self._described(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._described(item) for item in value]
        return value


def _scripts(paths: Iterable[Path]) -> dict[str, str]:
    by_name: dict[str, list[str]] = {}
    for path in dict.fromkeys(paths):
        by_name.setdefault(path.name, []).append(_content(path))
    return {f"script {name}": _digest(contents) for name, contents in by_name.items()}


def _files(copied: Iterable[CopyIn]) -> dict[str, str]:
    """File by file, so that a comparison of two runs can name the one that changed."""
    facets: dict[str, str] = {}
    for item in copied:
        inner = sorted(scan(item.source, ()).files) if item.source.is_dir() else []
        if 0 < len(inner) <= _FILES_NAMED:
            facets |= {f"file {item.target}/{name}": _content(item.source / name) for name in inner}
        else:
            facets[f"file {item.target}"] = _content(item.source)
    return facets


def _content(path: Path) -> str:
    if path.is_dir():
        return _digest({name: _content(path / name) for name in scan(path, ()).files})
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:12]
    except OSError:
        return "missing"


def _outside_code(kind: type, *, whole_file: bool = False) -> str | None:
    """A project's own agent or evaluator changes when its code does."""
    if not kind.__module__.startswith("pytest_youbencha."):
        for member in vars(kind).values():
            if inspect.isfunction(member) and whole_file:
                return _content(Path(member.__code__.co_filename))
        with suppress(OSError, TypeError):
            return _digest(
                [inspect.getsource(m) for m in vars(kind).values() if inspect.isfunction(m)]
            )
    return None


def _digest(value: Any, length: int = 12) -> str:
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:length]
