"""A youBencha suite becomes trials: one, or more with a matrix or attempts."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from pytest_youbencha.errors import ConfigError, Place, shown
from pytest_youbencha.formats import entries, loader
from pytest_youbencha.formats.berbench.pricing import user_rates
from pytest_youbencha.formats.entries import Spot
from pytest_youbencha.formats.rc import RcFile, load_rc
from pytest_youbencha.formats.request import DEFAULT_WORKSPACE_DIR, MAX_TRIALS, Loaded, Request
from pytest_youbencha.formats.setups import setups_of
from pytest_youbencha.formats.suite_schema import CopyEntry, SuiteFile, checkout_path
from pytest_youbencha.formats.validation import validate
from pytest_youbencha.hooks.kinds import POST_EVALUATION, PRE_EXECUTION
from pytest_youbencha.settings import LocatedDict, LocatedList, Reading, resolve_path
from pytest_youbencha.trial import CopyIn, Reference, SandboxSpec, Setup, Source, Task, Trial, slug, trial_label
from pytest_youbencha.variables import Variables, names_in
from pytest_youbencha.workspace import url_guard
from pytest_youbencha.workspace.origin import is_remote

DEFAULT_TIMEOUT_S = 300.0

T = TypeVar("T")


def first(*choices: T | None) -> T | None:
    return next((choice for choice in choices if choice is not None), None)


def name_of(path: Path, given: object = None) -> str:
    """The suite's `name` as a slug, else its folder or file name."""
    stem = path.stem.removesuffix(".suite")
    from_path = path.parent.name if stem == "suite" else stem
    return (slug(given) if isinstance(given, str) else "")[:100] or slug(from_path) or "suite"


class SuiteReader:
    """Reads the suites of one run, with what they all share read once."""

    def __init__(self, request: Request) -> None:
        self.request = request
        rc = load_rc(request.started_in, request.project)
        self.rc: RcFile = rc.values
        self._pending_warnings = rc.warnings
        self._rates = user_rates()
        self._keys = entries.keys_elsewhere(request.registry)

    def reading(self, path: Path) -> Reading:
        warnings, self._pending_warnings = self._pending_warnings, []
        return Reading(path.parent, Variables(self.rc.variables), self._keys, warnings)

    def load(self, path: Path) -> Loaded:
        return self.read(loader.load(path), path)

    def read(self, document: Mapping[str, Any], path: Path, *, with_checks: bool = True) -> Loaded:
        """Without checks, for a Python test that will call its evaluators itself."""
        reading = self.reading(path)
        root = Spot(document, getattr(document, "place", Place(path)))
        given = document if with_checks else {**document, "evaluators": ["git-diff"]}
        suite = validate(SuiteFile, given, reading)
        parts = _Parts(suite, root, reading, self.request)
        task, setups = parts.task_and_setups(path, self.rc.agent.model, with_checks)
        attempts = first(self.request.options.attempts, suite.attempts, self.request.defaults.attempts) or 1
        if attempts * len(setups) > MAX_TRIALS:
            raise root["attempts"].error(
                f"{attempts * len(setups):,} trials are more than the limit of {MAX_TRIALS:,} a file"
            )
        template = self._trial(parts, task, setups[0])
        single = attempts == 1 and len(setups) == 1
        trials = [
            replace(template, setup=setup, attempt=n, label="" if single else trial_label(setup, n))
            for n in range(1, attempts + 1)
            for setup in setups
        ]
        return Loaded(trials, warnings=reading.warnings)

    def _trial(self, parts: "_Parts", task: Task, setup: Setup) -> Trial:
        suite, rc, request = parts.suite, self.rc, self.request
        options, defaults = request.options, request.defaults
        keep = rc.keep_workspace is not False
        return Trial(
            task,
            setup,
            workspace_dir=options.workspace_dir
            or self.folder(suite.workspace_dir, parts.root["workspace_dir"])
            or defaults.workspace_dir
            or self.folder(rc.workspace_dir, parts.root)
            or request.started_in / DEFAULT_WORKSPACE_DIR,
            timeout_s=first(
                options.timeout_s, _seconds(suite.timeout), defaults.timeout_s, _seconds(rc.timeout_ms)
            )
            or DEFAULT_TIMEOUT_S,
            agent_timeout_s=None if options.timeout_s or suite.timeout else _seconds(rc.agent.timeout_ms),
            sandbox=parts.sandbox(),
            workspace_name=slug(parts.expanded("workspace_name") or "")[:100] or "run",
            delete_workspace=bool(first(options.delete_workspace, defaults.delete_workspace, not keep)),
            reuse=request.resume and not request.fresh,
            rates=self._rates,
            variables=rc.variables,
            max_parallel_checks=rc.evaluators.max_concurrent,
        )

    def folder(self, text: str | None, spot: Spot) -> Path | None:
        """A folder named relative to where the run was started."""
        if text is None:
            return None
        with spot.blamed():
            return resolve_path(Variables(self.rc.variables).expand(text), self.request.started_in)


@dataclass(frozen=True)
class _Parts:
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
            copy_in=(*defaults.copy_in, *self._copy_in(), *options.copy_in),
            pre_hooks=entries.read_hooks(suite.pre_execution, root["pre_execution"], PRE_EXECUTION, reading),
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
        backend = first(request.options.sandbox, given and given.type, request.defaults.sandbox)
        spec = SandboxSpec(backend or "none", tuple(self.suite.allow_hosts), tuple(self.suite.pass_env))
        if given:
            spec = replace(
                spec, dockerfile=given.dockerfile, cpus=given.cpus, memory_bytes=given.memory, pids=given.pids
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
                raise ValueError(f"{agent.name} needs a task. Add 'prompt' or 'prompt_file' under 'config'")
            if agent.needs_reference and not reference:
                raise ValueError(f"{agent.name} needs a reference. Add 'expected_source' and 'expected'")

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

    def _copy_in(self) -> Iterator[CopyIn]:
        for index, entry in enumerate(self.suite.copy_in):
            spot = self.root["copy_in"][index]
            with spot.blamed():
                if isinstance(entry, str):
                    text = self.reading.variables.expand(entry)
                    yield copy_in_of(text, self.request.project, self.reading.folder)
                else:
                    given = validate(CopyEntry, entry, self.reading, spot.place, spot.key)
                    source = resolve_path(self.reading.variables.expand(given.source), self.reading.folder)
                    if not source.exists():
                        raise ValueError(f"there is no {shown(source)} to copy in")
                    yield CopyIn(source, given.to)


def copy_in_of(text: str, project: Path, nearby: Path) -> CopyIn:
    """A path of the project, which keeps its place in the checkout. `nearby` is looked in first."""
    beside = resolve_path(text, nearby)
    leaves = Path(text).is_absolute() or ".." in text.replace("\\", "/").split("/")
    if leaves and beside.is_relative_to(project.resolve()):
        text = str(beside.relative_to(project.resolve()))
    target = checkout_path(text)
    for source in (beside, project / target):
        if source.exists():
            return CopyIn(source, target)
    raise ValueError(f"there is no {target} to copy in, in {shown(nearby)} or in the project's root")


def config_hash(document: Mapping[str, Any]) -> str:
    """Of the values, so the same file saved another way has the same hash."""
    return hashlib.sha256(json.dumps(document, sort_keys=True, default=str).encode()).hexdigest()[:16]


def variable_places(spot: Spot) -> Iterator[tuple[str, Place]]:
    value = spot.value
    if isinstance(value, str):
        yield from ((name, spot.place) for name in names_in(value))
    elif isinstance(value, LocatedDict | LocatedList):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield from variable_places(spot[step])


def _seconds(milliseconds: float | None) -> float | None:
    return None if milliseconds is None else milliseconds / 1000
