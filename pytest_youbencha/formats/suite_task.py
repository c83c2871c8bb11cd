"""The task, setups and sandbox that a valid suite describes."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_youbencha.core.errors import Place
from pytest_youbencha.core.settings import LocatedDict, LocatedList, Reading, existing_file
from pytest_youbencha.core.trial import (
    AgentSpec,
    Reference,
    SandboxSpec,
    Setup,
    Source,
    Task,
    short_slug,
)
from pytest_youbencha.core.variables import names_in
from pytest_youbencha.formats import entries
from pytest_youbencha.formats.copy_in import read_copy_in
from pytest_youbencha.formats.entries import Spot
from pytest_youbencha.formats.request import MAX_TRIALS, Request, first
from pytest_youbencha.formats.setups import setups_of
from pytest_youbencha.formats.suite_schema import SuiteFile
from pytest_youbencha.hooks.kinds import POST_EVALUATION, PRE_EXECUTION
from pytest_youbencha.workspace import url_guard
from pytest_youbencha.workspace.origin import is_remote

_PROSE = frozenset({"description", "prompt"})


def name_of(path: Path, given: object = None) -> str:
    """The suite's `name` as a slug, else its folder or file name."""
    stem = path.stem.removesuffix(".suite")
    from_path = path.parent.name if stem == "suite" else stem
    return short_slug(given if isinstance(given, str) else "") or short_slug(from_path) or "suite"


@dataclass(frozen=True)
class SuiteParts:
    suite: SuiteFile
    root: Spot
    reading: Reading
    request: Request

    def task_and_setups(
        self, path: Path, default_model: str | None, with_checks: bool
    ) -> tuple[Task, list[Setup]]:
        suite, root, reading, request = self.suite, self.root, self.reading, self.request
        prompt, inline = entries.read_prompt(self._agent_spots(), reading)
        written = self._agents()
        reference = self._reference()
        with root["agent"].blamed():
            listed = isinstance(root["agent"].value, list)
            setups = setups_of(written, request, reading, default_model, listed=listed)
            self._refuse_unfit(setups, prompt, reference)
        files = [root]
        checks = entries.read_checks(
            suite.evaluators if with_checks else [],
            root["evaluators"],
            request.registry,
            reading,
            written,
            has_reference=reference is not None,
            files_read=files,
        )
        options, defaults = request.options, request.defaults
        return Task(
            name=name_of(path, suite.name),
            title=suite.name or name_of(path),
            description=suite.description,
            file=path,
            project=request.project,
            config_hash=config_hash(root.value),
            source=self._source(),
            prompt=prompt,
            prompt_has_variables=inline,
            checks=checks,
            reference=reference,
            start_patch=suite.start_patch,
            copy_in=(
                *defaults.copy_in,
                *read_copy_in(suite.copy_in, root["copy_in"], reading, request.project),
                *options.copy_in,
            ),
            pre_hooks=entries.read_hooks(
                suite.pre_execution, root["pre_execution"], PRE_EXECUTION, reading
            ),
            post_hooks=entries.read_hooks(
                suite.post_evaluation, root["post_evaluation"], POST_EVALUATION, reading
            ),
            tags=tuple(dict.fromkeys(suite.tags)),
            min_pass_rate=first(options.min_pass_rate, suite.min_pass_rate, defaults.min_pass_rate),
            variable_places=variable_places(*files),
        ), setups

    def _agent_spots(self) -> list[Spot]:
        return [self.root["agent"][index] for index in range(len(self.suite.agent))]

    def _agents(self) -> list[AgentSpec]:
        size = sum(len(e.model or [None]) * len(e.effort or [None]) for e in self.suite.agent)
        refuse_too_many(size, self.root["agent"])
        return [
            spec
            for entry, spot in zip(self.suite.agent, self._agent_spots(), strict=True)
            for spec in entries.read_agents(entry, spot, self.request.registry, self.reading)
        ]

    def expanded(self, key: str) -> str | None:
        if (text := getattr(self.suite, key)) is None:
            return None
        with self.root[key].blamed():
            return self.reading.variables.expand(text)

    def sandbox(self) -> SandboxSpec:
        given, request = self.suite.sandbox, self.request
        backend = first(
            request.options.sandbox, given.type if given else None, request.defaults.sandbox
        )
        spec = SandboxSpec(
            backend or "none", tuple(self.suite.allow_hosts), tuple(self.suite.pass_env)
        )
        if given:
            spec = replace(
                spec,
                dockerfile=given.dockerfile,
                cpus=given.cpus,
                memory_bytes=given.memory,
                pids=given.pids,
            )
        if spec.backend == "container" and not spec.dockerfile:
            usual = (self.reading.folder / "Dockerfile", request.project / "Dockerfile")
            spec = replace(spec, dockerfile=next((path for path in usual if path.is_file()), None))
            if not spec.dockerfile:
                raise self.root["sandbox"].error(
                    "a container needs a Dockerfile. Put one beside the suite or in the project's "
                    "root, or name it: sandbox: {type: container, dockerfile: PATH}"
                )
        return spec

    def _refuse_unfit(self, setups: list[Setup], prompt: str, reference: Reference | None) -> None:
        for agent in {self.request.registry.agent(s.steps[0].agent.type) for s in setups}:
            if agent.needs_prompt and not prompt:
                raise ValueError(
                    f"{agent.name} needs a task. Add 'prompt' or 'prompt_file' under 'config'"
                )
            if agent.needs_reference and not reference:
                raise ValueError(
                    f"{agent.name} needs a reference. Add 'expected_source' and 'expected'"
                )

    def _source(self) -> Source:
        suite = self.suite
        repo = suite.repo
        # A variable may hold a token or the whole URL. The guard runs again before any fetch.
        if is_remote(repo) and "${" not in repo.rpartition("@")[2]:
            allowed = self.request.allowed_repo_hosts
            if why := url_guard.refusal(repo, allowed, url_guard.no_resolver):
                raise self.root["repo"].error(why)
        return Source(repo, suite.branch, suite.commit, suite.history)

    def _reference(self) -> Reference | None:
        kind, value = self.suite.expected_source, self.suite.expected
        if kind is None or value is None:
            return None
        if kind == "patch":
            with self.root["expected"].blamed():
                value = str(existing_file(value, self.reading))
        return Reference(kind, value)


def refuse_too_many(trials: int, spot: Spot) -> None:
    if trials > MAX_TRIALS:
        raise spot.error(
            f"{trials:,} trials are over the limit of {MAX_TRIALS:,} a file. Split the suite, or "
            f"shorten a list"
        )


def config_hash(document: Mapping[str, Any]) -> str:
    """Of the values, so the same file saved another way has the same hash."""
    values = json.dumps(document, sort_keys=True, default=str)
    return hashlib.sha256(values.encode()).hexdigest()[:16]


def variable_places(*files: Spot) -> dict[str, Place]:
    """Where each variable is first used, but in prose, which an unset one does not stop."""
    places: dict[str, Place] = {}
    for spot in files:
        for name, place in _uses(spot.value, spot.place.file, spot.place.line):
            places.setdefault(name, place)
    return places


def _uses(value: Any, file: Path, line: int | None) -> Iterator[tuple[str, Place]]:
    if isinstance(value, str):
        if "${" in value:
            yield from ((name, Place(file, line)) for name in names_in(value))
    elif isinstance(value, LocatedDict):
        for key, item in value.items():
            if key not in _PROSE:
                yield from _uses(item, file, value.lines[key])
    elif isinstance(value, LocatedList):
        for item, item_line in zip(value, value.lines, strict=True):
            yield from _uses(item, file, item_line)
