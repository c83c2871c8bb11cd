"""The task, setups and sandbox that a valid suite describes."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_youbencha.errors import Place, shown
from pytest_youbencha.formats import entries
from pytest_youbencha.formats.copy_in import read_copy_in
from pytest_youbencha.formats.entries import Spot
from pytest_youbencha.formats.request import (
    Request,
    first,
)
from pytest_youbencha.formats.setups import setups_of
from pytest_youbencha.formats.suite_schema import SuiteFile
from pytest_youbencha.hooks.kinds import POST_EVALUATION, PRE_EXECUTION
from pytest_youbencha.settings import LocatedDict, LocatedList, Reading, resolve_path
from pytest_youbencha.trial import (
    Reference,
    SandboxSpec,
    Setup,
    Source,
    Task,
    slug,
)
from pytest_youbencha.variables import names_in
from pytest_youbencha.workspace import url_guard
from pytest_youbencha.workspace.origin import is_remote


def name_of(path: Path, given: object = None) -> str:
    """The suite's `name` as a slug, else its folder or file name."""
    stem = path.stem.removesuffix(".suite")
    from_path = path.parent.name if stem == "suite" else stem
    return (slug(given) if isinstance(given, str) else "")[:100] or slug(from_path) or "suite"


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
        spots = [root["agent"][index] for index in range(len(suite.agent))]
        prompt, inline = entries.read_prompt(spots, reading)
        written = [
            spec
            for entry, spot in zip(suite.agent, spots, strict=True)
            for spec in entries.read_agents(entry, spot, request.registry, reading)
        ]
        reference = self._reference()
        with root["agent"].blamed():
            setups = setups_of(written, request, reading, default_model)
            self._refuse_unfit(setups, prompt, reference)
        checks = entries.read_checks(
            suite.evaluators if with_checks else [],
            root["evaluators"],
            request.registry,
            reading,
            written,
            has_reference=reference is not None,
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
            tags=tuple(suite.tags),
            min_pass_rate=first(options.min_pass_rate, suite.min_pass_rate, defaults.min_pass_rate),
            variable_places=dict(reversed(list(variable_places(root)))),
        ), setups

    def expanded(self, key: str) -> str | None:
        text = getattr(self.suite, key)
        with self.root[key].blamed():
            return None if text is None else self.reading.variables.expand(text)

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
        repo = suite.repo.strip()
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
            path = resolve_path(self.expanded("expected") or "", self.reading.folder)
            if not path.is_file():
                raise self.root["expected"].error(
                    f"there is no file {shown(path)}. Paths start at the folder of this file"
                )
            value = str(path)
        return Reference(kind, value)


def config_hash(document: Mapping[str, Any]) -> str:
    """Of the values, so the same file saved another way has the same hash."""
    return hashlib.sha256(json.dumps(document, sort_keys=True, default=str).encode()).hexdigest()[
        :16
    ]


def variable_places(spot: Spot) -> Iterator[tuple[str, Place]]:
    value = spot.value
    if isinstance(value, str):
        yield from ((name, spot.place) for name in names_in(value))
    elif isinstance(value, LocatedDict | LocatedList):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield from variable_places(spot[step])
