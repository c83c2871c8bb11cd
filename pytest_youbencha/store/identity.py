"""A trial's identity: all that could affect it, as named inputs, which are called facets.

A stored trial is reused only if they are the same. Their names, and all that goes into their
digests, are a stored format: after any change to them users pay for their stored trials again. So
nothing here is read off a class. To count something new, add a facet to `IdentityBuilder.work`
under an `if` that holds only when it is in use. A default that changes one also needs a place in
`new_defaults`.
"""

import hashlib
import inspect
import itertools
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.agents.command import CommandAgent
from pytest_youbencha.core.redaction import NamedSecrets
from pytest_youbencha.core.trial import (
    CheckSpec,
    CopyIn,
    EnvironmentSpec,
    McpServer,
    Step,
    Trial,
    Variant,
)
from pytest_youbencha.core.variables import Variables, names_in
from pytest_youbencha.evaluators.base import Evaluator
from pytest_youbencha.registry import builtin_agents, builtin_evaluators
from pytest_youbencha.results.record import TrialKey
from pytest_youbencha.sandbox.processes.program import programs_on_path, resolve_program
from pytest_youbencha.workspace.change import Entry, Globs
from pytest_youbencha.workspace.origin import Origin
from pytest_youbencha.workspace.scan import scan

CHECKS = "checks"
TIMEOUT = "timeout"
ADDITIONS = "workspace fixture"
CLI = "version of "
TREE = "tree "
_PROGRAM = "program "

_FILES_NAMED = 50
# These differ from run to run or from machine to machine, and stand for the same thing.
PLACES = ("WORKSPACE_DIR", "REPO_DIR", "ARTIFACTS_DIR", "SUITE_DIR", "REPO_URL", "BRANCH")


@dataclass(frozen=True)
class Identity:
    facets: dict[str, str]
    checks: dict[str, str]
    """A digest of each check's own inputs."""
    earlier_revisions: dict[str, frozenset[str]]
    """The values that the facet `checks` had in earlier releases, and the checks that stayed."""

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.facets)


def key_of(trial: Trial) -> TrialKey:
    return TrialKey(trial.setup.id, trial.task.name, trial.attempt)


def programs(facets: Iterable[str]) -> set[str]:
    """Return the facets of programs on PATH. No fingerprint has them, as 1.0.0 had none."""
    return {name for name in facets if name.startswith(_PROGRAM)}


def fingerprint(identity: Mapping[str, str]) -> str:
    """Return a digest of the agent's work. It leaves out the checks, which can score it again."""
    apart = {CHECKS, TIMEOUT, *programs(identity)}
    return _digest({name: value for name, value in identity.items() if name not in apart}, 24)


def known_differences(likely: Mapping[str, str], stored: Mapping[str, str]) -> list[str]:
    """Name the facets in which a stored trial differs, as far as a dry run can see."""
    unknown = {CHECKS, TIMEOUT, ADDITIONS, *({"commit", "reference"} - likely.keys())}
    if "commit" not in likely:
        unknown |= {name for name in stored if name.startswith(TREE)}
    unknown |= programs(likely) ^ programs(stored)
    unknown |= {name for name in likely.keys() ^ stored.keys() if name.startswith(CLI)}
    names = {*likely, *stored} - unknown
    return sorted(name for name in names if likely.get(name) != stored.get(name))


def prompt_facet(prompt: str) -> str:
    """Return the value of the facet `prompt`."""
    return _digest(prompt)


def digest_of_edits(edits: Mapping[str, Entry | None]) -> str:
    """The value of the facet for what a `workspace` fixture wrote or deleted."""
    return _digest(
        {path: entry and {"mode": entry.mode, "blob": entry.blob} for path, entry in edits.items()}
    )


class IdentityBuilder:
    """Makes the facets of a trial.

    Variables are filled in and files count by content. Secrets are left out, as keys are rotated.
    """

    def __init__(self, trial: Trial, variables: Variables, redactor: NamedSecrets) -> None:
        self.trial = trial
        title = {"TEST_CASE_NAME": trial.task.title or trial.task.name}
        self._variables = variables.including({name: f"<{name}>" for name in PLACES} | title)
        self._redactor = redactor

    def work(
        self,
        agents: Sequence[Agent],
        scripts: Iterable[Path],
        copies: Iterable[CopyIn],
        origin: Origin | None,
    ) -> dict[str, str]:
        """Return the facets of the agent's work. `scripts` are the files that the hooks run."""
        task = self.trial.task
        facets = {}
        if origin:
            facets["commit"] = origin.base[:12]
        facets["prompt"] = prompt_facet(self.prompt())
        facets["setup"] = self._setup(agents)
        if task.pre_hooks:
            facets["hooks"] = self._digest([hook.config for hook in task.pre_hooks])
        if task.start_patch:
            facets["start_patch"] = content(task.start_patch)
        if task.source.history:
            facets["history"] = str(task.source.history)
        if task.environment:
            facets["environment"] = self._environment(task.environment)
        facets |= self._sandbox()
        if left_open := self._left_open(agents):
            facets["sandbox access"] = ", ".join(left_open)
        if any(agent.needs_reference for agent in agents) and (known := self._reference(origin)):
            facets["reference"] = known
        facets |= {CLI + agent.name: agent.version for agent in agents if agent.version}
        of_agents = [file for agent in agents for file in agent.identity_files()]
        facets |= _scripts([*scripts, *of_agents])
        files = _files(copies)
        variant = self.trial.setup.variant
        facets |= self._variant(variant, files) if variant else files
        if timeout := self._timeout():
            facets[TIMEOUT] = timeout
        # A container has programs of its own, for which its Dockerfile stands.
        if self.trial.sandbox.backend != "container":
            facets |= _programs_on_path(agents)
        return facets

    def prompt(self) -> str:
        return self._redactor.text(self.trial.task.prompt_with(self._variables))

    def with_checks(
        self, facets: Mapping[str, str], evaluators: Mapping[str, Evaluator], origin: Origin
    ) -> Identity:
        """Complete the facets of the work with all that decides the verdict on a given change."""
        specs = self.trial.task.checks
        checks = {s.name: self._described(_check(s, evaluators[s.name])) for s in specs}
        reference = self._described(self._reference(origin))

        def digest(revisions: Mapping[str, int], *more: Any) -> str:
            described = [_at_revision(checks[name], number) for name, number in revisions.items()]
            return _digest([described, reference, *more])

        today = {name: evaluators[name].revision for name in checks}
        # Checks of one kind change their revision together.
        kinds = {type(evaluator): evaluator.revision for evaluator in evaluators.values()}
        earlier = {}
        for numbers in itertools.product(*(range(1, last + 1) for last in kinds.values())):
            by_kind = dict(zip(kinds, numbers, strict=True))
            then = {name: by_kind[type(evaluators[name])] for name in checks}
            earlier[digest(then)] = frozenset(name for name in then if then[name] == today[name])

        has_setup = any(spec.config.get("setup") for spec in specs)
        judges = [judge for evaluator in evaluators.values() for judge in evaluator.agents()]
        access = []
        if self.trial.sandbox.is_loose and (has_setup or any(j.has_unknown_needs for j in judges)):
            access.append(self._described("sandbox access"))
        each = {name: digest({name: revision}) for name, revision in today.items()}
        return Identity({**facets, CHECKS: digest(today, *access)}, each, earlier)

    def _setup(self, agents: Sequence[Agent]) -> str:
        steps = [_step(step) for step in self.trial.setup.steps]
        return self._digest([steps, [_outside_code(type(agent)) for agent in agents]])

    def _environment(self, spec: EnvironmentSpec) -> str:
        """What the user wrote. A new release of a package or of uv is no reason to pay again."""
        folder = self.trial.task.file.parent
        codes = (*spec.setup, *spec.build)
        programs = (resolve_program(code, None, folder, self._variables) for code in codes)
        scripts = [file for program in programs for file in program.files]
        installed = [spec.auto, spec.setup, spec.python, spec.folder, spec.env, scripts]
        return self._digest([*installed, *spec.optional_keys()])

    def _variant(self, variant: Variant, under: Mapping[str, str]) -> dict[str, str]:
        """A variant counts by content and not by name, so equal files are paid for once.

        `under` holds the facets of the files that were copied in before it.
        """
        removed = Globs(variant.remove)
        paths = {name: name.removeprefix("file ") for name in under}
        facets = {
            name: under[name]
            for name, path in paths.items()
            if path not in removed and f"{path}/" not in removed
        }
        facets |= _files(variant.copy_in)
        files = (item for item in variant.copy_in if item.source.is_file())
        executables = [item.target for item in files if item.source.stat().st_mode & 0o100]
        facets["variant"] = _digest([variant.remove, executables])
        if variant.series:
            facets["series"] = variant.series
        for server in variant.mcp_servers:
            facets[f"MCP server {server.name}"] = self._server(server)
        return facets

    def _server(self, server: McpServer) -> str:
        """A server that is one of the project's own scripts counts by its content too."""
        scripts: Sequence[Path] = []
        if server.command:
            folder = self.trial.task.file.parent
            scripts = resolve_program(server.command, server.args, folder, self._variables).files
        settings = [server.command, server.args, server.env, server.url, server.headers]
        return self._digest([settings, scripts])

    def _sandbox(self) -> dict[str, str]:
        sandbox = self.trial.sandbox
        facets: dict[str, str] = {"sandbox": sandbox.backend}
        if sandbox.backend != "none":
            passed_in = {name: os.environ.get(name) for name in sandbox.pass_env}
            limits = [sandbox.cpus, sandbox.memory_bytes, sandbox.pids]
            facets["sandbox settings"] = self._digest([sandbox.allow_hosts, passed_in, *limits])
        if sandbox.backend == "container":
            facets["Dockerfile"] = self._digest(sandbox.dockerfile)
        return facets

    def _left_open(self, agents: Sequence[Agent]) -> list[str]:
        """What `sandbox: auto` grants for the agent's work, beyond a named sandbox."""
        task, granted = self.trial.task, []
        if task.pre_hooks:
            granted.append("hooks")
        if any(agent.has_unknown_needs for agent in agents):
            granted.append("network and variables")
        if not task.has_answer and any(agent.needs_sandbox for agent in agents):
            granted.append("packages")
        return granted if self.trial.sandbox.is_loose else []

    def _timeout(self) -> str:
        limits = (self.trial.timeout_s, self.trial.agent_timeout_s)
        return next((f"{limit:g} s" for limit in sorted(filter(None, limits))), "")

    def _reference(self, origin: Origin | None) -> str | None:
        path = self.trial.task.reference_path
        if path:
            return content(path)
        return _digest([origin.reference, origin.fork]) if origin else None

    def _digest(self, value: Any) -> str:
        return _digest(self._described(value))

    def _described(self, value: Any) -> Any:
        if isinstance(value, Path):
            return content(value)
        if isinstance(value, str):
            used = [self._variables.get(name) for name in names_in(value)]
            return self._redactor.data([value, *used])
        if isinstance(value, Mapping):
            return {str(key): self._described(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._described(item) for item in value]
        return value


def _step(step: Step) -> dict[str, Any]:
    """Which login an agent uses is left out, since that does not change its work."""
    agent = step.agent
    return {
        "name": step.name,
        "prompt": step.prompt,
        "timeout_s": step.timeout_s,
        "pre": step.pre,
        "post": step.post,
        "agent": {
            "type": agent.type,
            "model": agent.model,
            "effort": agent.effort,
            "agent_name": agent.agent_name,
            "config": agent.config,
            "version": agent.version,
            "env": agent.env,
            "required_env": agent.required_env,
            "allow_hosts": agent.allow_hosts,
        },
    }


def _check(spec: CheckSpec, evaluator: Evaluator) -> list[Any]:
    judges = [
        [judge.name, judge.version, judge.spec.model, judge.identity_files()]
        for judge in evaluator.agents()
    ]
    code = _outside_code(type(evaluator), whole_file=True)
    return [spec.name, spec.config, evaluator.identity_files(), judges, code]


def _at_revision(check: list[Any], revision: int) -> list[Any]:
    return check if revision == 1 else [*check, revision]


def _scripts(paths: Iterable[Path]) -> dict[str, str]:
    by_name: dict[str, list[str]] = {}
    for path in dict.fromkeys(paths):
        by_name.setdefault(path.name, []).append(content(path))
    return {f"script {name}": _digest(contents) for name, contents in by_name.items()}


def _files(copied: Iterable[CopyIn]) -> dict[str, str]:
    return {name: content(path) for name, path in named_files(copied).items()}


def named_files(copied: Iterable[CopyIn]) -> dict[str, Path]:
    """Return copied files by facet. Each counts alone, so that a comparison can name it."""
    paths: dict[str, Path] = {}
    for item in copied:
        inner = sorted(scan(item.source, ()).files) if item.source.is_dir() else []
        if 0 < len(inner) <= _FILES_NAMED:
            paths |= {f"file {item.target}/{name}": item.source / name for name in inner}
        else:
            paths[f"file {item.target}"] = item.source
    return paths


def content(path: Path) -> str:
    if path.is_dir():
        return _digest({name: content(path / name) for name in scan(path, ()).files})
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:12]
    except OSError:
        return "missing"


def _outside_code(kind: type, *, whole_file: bool = False) -> str | None:
    """A project's own agent or evaluator changes when its code does. A built-in one does not."""
    if kind in builtin_agents() or kind in builtin_evaluators():
        return None
    methods = [member for member in vars(kind).values() if inspect.isfunction(member)]
    if methods and whole_file:
        return content(Path(methods[0].__code__.co_filename))
    try:
        return _digest([inspect.getsource(method) for method in methods])
    except (OSError, TypeError):
        return None


def _programs_on_path(agents: Iterable[Agent]) -> dict[str, str]:
    """Return a facet for each program that a `command` agent finds on PATH.

    It is never asked for its version: an unknown agent could take `--version` for a task.
    """
    facets = {}
    for agent in agents:
        if isinstance(agent, CommandAgent):
            config = agent.config
            command = agent.variables.expand(config.command, keep_unset=True)
            search_path = config.env.get("PATH") or os.environ.get("PATH")
            for path in programs_on_path(command, config.args is None, search_path):
                facets[_PROGRAM + path.name] = _program_digest(path)
    return facets


def _program_digest(path: Path) -> str:
    """Digest a program. A launcher is the same in every version, so its package counts."""
    try:
        path = path.resolve()
        if package := _python_package(path):
            return hashlib.sha256(package).hexdigest()[:12]
        content = _program_content(path, path.stat().st_ctime_ns)
        return hashlib.sha256(content + _node_version(path).encode()).hexdigest()[:12]
    except OSError:
        return "unreadable"


@lru_cache(maxsize=64)
def _program_content(path: Path, changed_at: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _python_package(launcher: Path) -> bytes | None:
    """Return the checksums of the package that installed `launcher`, the same on any machine."""
    entry = b"/bin/%s," % launcher.name.encode()
    for record in launcher.parent.parent.glob("lib*/python*/*-packages/*.dist-info/RECORD"):
        if entry in (listing := record.read_bytes()):
            lines = listing.splitlines()
            own = [line for line in lines if not line.startswith(b"..") and b"sha256=" in line]
            code = [line for line in own if b".dist-info/" not in line]
            return b"\n".join([record.parent.name.encode(), *sorted(code)])
    return None


def _node_version(script: Path) -> str:
    if "node_modules" in script.parts:
        for folder in script.parents:
            with suppress(OSError, ValueError, KeyError, TypeError):
                return str(json.loads((folder / "package.json").read_bytes())["version"])
    return ""


def _digest(value: Any, length: int = 12) -> str:
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:length]
