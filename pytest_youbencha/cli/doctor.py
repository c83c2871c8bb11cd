"""`yb doctor`: what this machine has of git, agent CLIs, logins and sandboxes."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import click
import pytest

from pytest_youbencha import __version__
from pytest_youbencha.agents.cli import CliAgent
from pytest_youbencha.cli.pytest_args import config_option
from pytest_youbencha.cli.session import Project, read_project, trials_of
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import MEANINGS, Failure, TrialError
from pytest_youbencha.core.folders import cache_folder
from pytest_youbencha.core.trial import AgentSpec, Backend, SandboxSpec, Trial
from pytest_youbencha.core.words import printable
from pytest_youbencha.results.store import default_store
from pytest_youbencha.sandbox.registry import why_unavailable
from pytest_youbencha.workspace.git import OLDEST_VERSION, Git

_SECONDS_TO_ANSWER = 30
_NAME_WIDTH = 14


@dataclass(frozen=True)
class Finding:
    name: str
    works: bool
    words: str
    needed: bool = False


@click.command("doctor")
@config_option("Check only what these suites or evaluations need, and exit 3 if it is missing.")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
def command(configs: tuple[str, ...], paths: tuple[str, ...]) -> None:
    """Check git, agent CLIs, logins and sandboxes. It calls no model, and prints no secret."""
    project = read_project([*configs, *paths])
    trials = trials_of(project)
    if (configs or paths) and not trials:
        raise click.UsageError(f"There is no trial in {', '.join([*configs, *paths])}.")
    click.echo(f"pytest-youbencha {__version__}, pytest {pytest.__version__}")
    lacking = []
    for finding in _findings(project, trials):
        _tell(finding)
        lacking += [finding.name] if finding.needed and not finding.works else []
    if lacking:
        click.secho(f"Not ready: {', '.join(dict.fromkeys(lacking))}", fg="red", bold=True)
        raise SystemExit(MEANINGS[Failure.AGENT_MISSING].exit_code)


def _findings(project: Project, trials: Collection[Trial]) -> Iterator[Finding]:
    registry = project.request.registry
    yield _git()
    yield _folder("cache", cache_folder())
    stores = {project.options.store or trial.store for trial in trials} or {project.options.store}
    for store in stores:
        yield _folder("store", store or default_store(project.request.project))
    for spec in _agents_called(project, trials):
        if issubclass(kind := registry.agent(spec.type), CliAgent):
            yield from _agent(kind(spec), needed=bool(trials))
    backends = {trial.sandbox.backend for trial in trials} or set(get_args(Backend))
    for backend in sorted(backends - {"none"}):
        why = why_unavailable(SandboxSpec(backend))
        yield Finding(backend, not why, why or "can be used as a sandbox", bool(trials))


def _agents_called(project: Project, trials: Collection[Trial]) -> list[AgentSpec]:
    """One for each program and login. With no trials, every agent there is."""
    registry = project.request.registry
    if not trials:
        return [AgentSpec(name) for name, a in registry.agents.items() if issubclass(a, CliAgent)]
    called: dict[object, AgentSpec] = {}
    for trial in trials:
        judges = [
            AgentSpec(name)
            for check in trial.task.checks
            for name in registry.evaluator(check.evaluator).agents_used(check.config)
        ]
        for spec in (*(step.agent for step in trial.setup.steps), *judges):
            key = (spec.type, spec.version, spec.credential_env, spec.credential_file)
            called.setdefault(key, spec)
    return list(called.values())


def _git() -> Finding:
    try:
        said = Git(None, Path.cwd()).text("version")
    except TrialError as error:
        return Finding("git", False, error.message, needed=True)
    found = tuple(map(int, re.findall(r"\d+", said)[:2]))
    advice = "" if found >= OLDEST_VERSION else ". Install {}.{} or newer".format(*OLDEST_VERSION)
    return Finding("git", not advice, said.removeprefix("git version ") + advice, needed=True)


def _folder(name: str, path: Path) -> Finding:
    there = next(folder for folder in (path, *path.parents) if folder.exists())
    if not there.is_dir() or not os.access(there, os.W_OK | os.X_OK):
        return Finding(name, False, f"{path} cannot be written", needed=True)
    return Finding(name, True, f"{path} ({shutil.disk_usage(there).free / 2**30:.1f} GiB free)")


def _agent(agent: CliAgent, needed: bool) -> Iterator[Finding]:
    try:
        yield Finding(agent.name, True, _program_of(agent))
        login = agent.login.source()
    except TrialError as error:
        yield Finding(agent.name, False, error.message, needed)
        return
    ways = agent.login.ways_to_log_in()
    # Never `needed`: a login in the system's keychain or a cloud's own cannot be seen from here.
    yield Finding("  login", bool(login), login or f"none seen. {ways}")


def _program_of(agent: CliAgent) -> str:
    if not agent.spec.version:
        program, version = agent.package.on_path(Deadline(_SECONDS_TO_ANSWER), lambda _, ask: ask())
        return f"{version or 'unknown version'} at {program}"
    if not shutil.which("npm"):
        cause = f"version {agent.spec.version} is installed with npm, which is not on PATH"
        raise TrialError(Failure.AGENT_MISSING, cause)
    return f"{agent.spec.version}, which a run installs with npm"


def _tell(finding: Finding) -> None:
    mark, colour = ("ok", "green") if finding.works else ("no", "yellow")
    if finding.needed and not finding.works:
        mark, colour = "NO", "red"
    words = printable(finding.words).replace("\n", "\n" + " " * (_NAME_WIDTH + 4))
    click.echo(f"{click.style(mark, fg=colour)}  {finding.name:{_NAME_WIDTH - 1}} {words}")
