"""`yb doctor`: what this machine has of git, agent CLIs, logins, sandboxes and toolchains."""

import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from itertools import chain
from pathlib import Path
from typing import get_args

import click
import pytest
from packaging.version import Version

from pytest_youbencha import __version__
from pytest_youbencha.agents.cli import CliAgent
from pytest_youbencha.agents.install import version_in
from pytest_youbencha.authoring.environments import plan_of
from pytest_youbencha.cli.driver import config_option
from pytest_youbencha.cli.project import Project, read_project, trials_of
from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import MEANINGS, ConfigError, Failure, TrialError
from pytest_youbencha.core.folders import cache_folder, remove
from pytest_youbencha.core.trial import AgentSpec, Backend, SandboxSpec, Trial
from pytest_youbencha.core.usage import Spend, total
from pytest_youbencha.core.words import count, dollars, duration, printable, some
from pytest_youbencha.environments import cache, toolchains
from pytest_youbencha.environments.python import interpreters
from pytest_youbencha.environments.recipe import Recipe
from pytest_youbencha.runner.live import live_trials, plain_trial
from pytest_youbencha.runner.run import Stage, TrialRun
from pytest_youbencha.sandbox import auto
from pytest_youbencha.sandbox.backends.host import HostSandbox
from pytest_youbencha.sandbox.base import SandboxPaths
from pytest_youbencha.sandbox.registry import backend_class, why_unavailable
from pytest_youbencha.session.trials import TrialRunner
from pytest_youbencha.store.store import default_stores
from pytest_youbencha.workspace.git import OLDEST_VERSION, Git
from pytest_youbencha.workspace.origin import is_remote

_SECONDS_TO_ANSWER = 30
_NAME_WIDTH = 14


@dataclass(frozen=True)
class Diagnosis:
    name: str
    works: bool
    words: str
    needed: bool = False


@click.command("doctor")
@config_option("Check only what these suites or evaluations need, and exit 3 if it is missing.")
@click.option(
    "--live",
    is_flag=True,
    help="Also make the smallest real call with each setup, in its sandbox. This costs money.",
)
@click.option(
    "--yb-agent",
    "agent",
    metavar="AGENT",
    help="Check for a run that is given this option, as harvested tasks are.",
)
@click.argument("paths", nargs=-1, metavar="[PATH]...")
def command(
    configs: tuple[str, ...], live: bool, agent: str | None, paths: tuple[str, ...]
) -> None:
    """Check git, agent CLIs, logins, sandboxes and toolchains. It prints no secret.

    Only with --live does it call a model.
    """
    if agent and not (configs or paths):
        raise click.UsageError("--yb-agent needs the tasks too, as in: yb doctor .ber/bench")
    project = read_project([*configs, *paths], *([f"--yb-agent={agent}"] if agent else []))
    trials = trials_of(project)
    if (configs or paths) and not trials:
        raise click.UsageError(f"There is no trial in {', '.join([*configs, *paths])}.")
    click.echo(f"pytest-youbencha {__version__}, pytest {pytest.__version__}")
    lacking = []
    diagnoses = _diagnoses(project, trials)
    if live:
        diagnoses = chain(diagnoses, _live_diagnoses(project, trials))
    for diagnosis in diagnoses:
        _tell(diagnosis)
        if diagnosis.needed and not diagnosis.works:
            lacking.append(diagnosis.name)
    if lacking:
        click.secho(f"Not ready: {', '.join(dict.fromkeys(lacking))}", fg="red", bold=True)
        raise SystemExit(MEANINGS[Failure.AGENT_MISSING].exit_code)


def _diagnoses(project: Project, trials: Collection[Trial]) -> Iterator[Diagnosis]:
    registry = project.options.registry
    yield _git()
    yield _folder("cache", cache_folder())
    stores = {project.options.store or trial.store for trial in trials} or {project.options.store}
    for store in stores:
        yield _folder("store", store or default_stores(project.options.project)[0])
    for spec, sandbox in _agents_called(project, trials):
        if issubclass(kind := registry.agent(spec.type), CliAgent):
            yield from _agent(kind(spec), sandbox, needed=bool(trials))
    yield from _sandboxes(project, trials)
    if not trials or any(trial.task.environment for trial in trials):
        yield from _environments(project, trials)


def _sandboxes(project: Project, trials: Collection[Trial]) -> Iterator[Diagnosis]:
    specs = [trial.sandbox for trial in trials] or [auto.resolve(SandboxSpec(), None)]
    if chosen := next((spec for spec in specs if spec.auto), None):
        agents = project.options.registry.agents_of
        called = [kind for trial in trials if trial.sandbox.auto for kind in agents(trial)]
        words = chosen.why_unconfined or f"auto takes {chosen.backend}"
        needed = any(kind.needs_sandbox for kind in called)
        yield Diagnosis("sandbox", not chosen.why_unconfined, words, needed)
    backends = {trial.sandbox.backend for trial in trials} or set(get_args(Backend))
    for backend in sorted(backends - {"none"}):
        why = why_unavailable(SandboxSpec(backend))
        words = why or "; ".join(["can be used as a sandbox", *backend_class(backend).gaps()])
        yield Diagnosis(backend, not why, words, bool(trials))


def _environments(project: Project, trials: Collection[Trial]) -> Iterator[Diagnosis]:
    built = count(sum(1 for entry in cache.entries() if entry.record()), "environment")
    yield Diagnosis("environments", True, f"{built} in {cache.folder()}")
    recipes: dict[str, Recipe] = {}
    for trial in {(trial.task.file, trial.task.name): trial for trial in trials}.values():
        source = trial.task.source
        # An image brings its own toolchains, and a remote repository would have to be fetched.
        is_here = source.local_clone or not is_remote(source.repo)
        if trial.task.environment and is_here and trial.sandbox.backend != "container":
            try:
                recipes[trial.task.name] = plan_of(trial, project.options).recipe
            except TrialError as error:
                yield Diagnosis(f"  {trial.task.name}", False, error.message, needed=True)
    yield from _pythons(recipes)
    needed = {tool for recipe in recipes.values() for tool in recipe.tools}
    host = HostSandbox(SandboxSpec(), SandboxPaths(Path.cwd(), cache_folder()))
    for tool in sorted(needed if trials else toolchains.TOOLS):
        try:
            version = toolchains.versions([tool], host, Deadline(_SECONDS_TO_ANSWER))[tool]
        except TrialError:
            advice = toolchains.how_to_install(tool, host)
            yield Diagnosis(f"  {tool}", False, advice, tool in needed)
        else:
            yield Diagnosis(f"  {tool}", True, version)


def _pythons(recipes: Mapping[str, Recipe]) -> Iterator[Diagnosis]:
    """A missing one is never `needed`, since uv may be able to download it."""
    present = sorted(interpreters.on_this_machine(), key=Version)
    yield Diagnosis("  python", True, f"{', '.join(present)}, with uv {metadata.version('uv')}")
    lacking: dict[str, list[str]] = {}
    for name, recipe in recipes.items():
        if recipe.pythons and set(recipe.pythons).isdisjoint(present):
            lacking.setdefault(recipe.pythons[0], []).append(name)
    for version, names in lacking.items():
        advice = f"uv will try to download it for {some(names, 3)}. Or install it"
        yield Diagnosis(f"  python {version}", False, f"not installed. {advice}")


def _agents_called(
    project: Project, trials: Collection[Trial]
) -> list[tuple[AgentSpec, SandboxSpec]]:
    """One for each program, login and sandbox. With no trials, every agent there is."""
    registry = project.options.registry
    if not trials:
        default = auto.resolve(SandboxSpec(), None)
        return [(AgentSpec(name), default) for name in registry.agents]
    called: dict[object, tuple[AgentSpec, SandboxSpec]] = {}
    for trial in trials:
        judges = [
            AgentSpec(name)
            for check in trial.task.checks
            for name in registry.evaluator(check.evaluator).agents_used(check.config)
        ]
        for spec in (*(step.agent for step in trial.setup.steps), *judges):
            key = (spec.type, spec.version, spec.credential_env, spec.credential_file)
            called.setdefault((key, trial.sandbox.backend), (spec, trial.sandbox))
    return list(called.values())


def _git() -> Diagnosis:
    try:
        said = Git(None, Path.cwd()).text("version")
    except TrialError as error:
        return Diagnosis("git", False, error.message, needed=True)
    found = tuple(map(int, re.findall(r"\d+", said)[:2]))
    advice = "" if found >= OLDEST_VERSION else ". Install {}.{} or newer".format(*OLDEST_VERSION)
    return Diagnosis("git", not advice, said.removeprefix("git version ") + advice, needed=True)


def _folder(name: str, path: Path) -> Diagnosis:
    there = next(folder for folder in (path, *path.parents) if folder.exists())
    if not there.is_dir() or not os.access(there, os.W_OK | os.X_OK):
        return Diagnosis(name, False, f"{path} cannot be written", needed=True)
    return Diagnosis(name, True, f"{path} ({shutil.disk_usage(there).free / 2**30:.1f} GiB free)")


def _agent(agent: CliAgent, sandbox: SandboxSpec, needed: bool) -> Iterator[Diagnosis]:
    try:
        yield Diagnosis(agent.name, True, _program_of(agent))
        login = _login_of(agent)
        for subscription in agent.login.subscriptions():
            subscription.require_usable()
    except TrialError as error:
        yield Diagnosis(agent.name, False, error.message, needed)
        return
    # opencode's hosts follow from a model, which a judge or a bare `yb doctor` may not name.
    with suppress(ConfigError):
        if sandbox.backend != "none" and (cause := agent.login.why_not_in(sandbox)):
            yield Diagnosis("  login", False, cause, needed)
            return
    ways = agent.login.ways_to_log_in()
    # Never `needed`: a login in the system's keychain or a cloud's own cannot be seen from here.
    yield Diagnosis("  login", bool(login), login or f"none seen. {ways}")


def _program_of(agent: CliAgent) -> str:
    if not agent.spec.version:
        program, version = agent.package.on_path(Deadline(_SECONDS_TO_ANSWER), lambda _, ask: ask())
        return f"{version or 'unknown version'} at {program}"
    if exact := version_in(agent.spec.version):
        agent.package.require_recent(exact, "Name a newer tool_version")
    if not shutil.which("npm"):
        cause = f"version {agent.spec.version} is installed with npm, which is not on PATH"
        raise TrialError(Failure.AGENT_MISSING, cause)
    return f"{agent.spec.version}, which a run installs with npm"


def _login_of(agent: CliAgent) -> str | None:
    source, account = agent.login.source(), agent.login.account()
    return f"{account}, from {source or 'the keychain'}" if account else source


def _live_diagnoses(project: Project, trials: Collection[Trial]) -> Iterator[Diagnosis]:
    """The run folders of a call that failed are kept, since they hold the CLI's own output."""
    options = project.options
    folder = Cache.DOCTOR.path / uuid.uuid4().hex[:8]
    if not trials:
        clis = [kind for kind in options.registry.agents.values() if issubclass(kind, CliAgent)]
        installed = [kind.name for kind in clis if shutil.which(kind.package.executable)]
        trials = [plain_trial(name, options.project, folder) for name in installed]
        required = False
    else:
        required = True
    calls = live_trials(trials, options.registry, folder)
    if not calls:
        yield Diagnosis("live", required, "there is no agent with an account to call", not required)
        return
    click.echo(f"\nMaking {count(len(calls), 'real call')}.")
    runner = TrialRunner.for_command(options)
    spends, answers = [], 0
    for trial in calls:
        run = runner.run(trial, options.registry)
        agent = run.agents[0] if run.has_reached(Stage.PREPARED) else None
        login = _login_of(agent) if isinstance(agent, CliAgent) else None
        diagnosis = _live_diagnosis(run, login)
        yield replace(diagnosis, needed=required or bool(login))
        answers += diagnosis.works
        if run.has_reached(Stage.ACTED):
            spends.append(run.work.spend)
    if answers == len(calls):
        remove(folder)
    words = f"{answers} of {count(len(calls), 'call')} answered. Cost: {_cost(total(spends))}."
    yield Diagnosis("live", bool(answers), words, needed=not required)


def _live_diagnosis(run: TrialRun, login: str | None) -> Diagnosis:
    backend = run.trial.sandbox.backend
    lines = ["with no sandbox" if backend == "none" else f"in the {backend} sandbox"]
    lines.append(f"login    {login or 'none seen'}")
    works = bool(run.work.steps and not run.error and not run.work.timed_out)
    if run.work.steps:
        result = run.work.agent_result
        if works:
            took = duration(result.duration_ms / 1000)
            lines.append(f"model    {result.model or 'not named'}, answered in {took}")
        lines.append(f"cost     {_cost(result.spend)}")
    if run.has_reached(Stage.PREPARED) and run.sandbox.confines:
        lines.append(f"refused  {some(run.sandbox.refused_hosts()) or 'no host'}")
    lines += [f"warning  {warning}" for warning in run.warnings]
    if not works:
        error = run.error or TrialError(Failure.TIMEOUT, "the model did not answer")
        lines.append(
            f"error    {MEANINGS[error.kind].label}: {error.message}".replace("\n", "\n" + " " * 9)
        )
        if run.has_reached(Stage.OPENED):
            lines.append(f"output   {run.folder.artifacts}")
    return Diagnosis(run.trial.setup.id, works, run.redactor.text("\n".join(lines)))


def _cost(spend: Spend) -> str:
    if spend.usd is None:
        cost = f"at least {dollars(spend.known_usd)}" if spend.known_usd else "unknown"
    else:
        cost = dollars(spend.usd)
    return f"{cost} for {count(spend.tokens.total, 'token')}" if spend.tokens else cost


def _tell(diagnosis: Diagnosis) -> None:
    mark, colour = ("ok", "green") if diagnosis.works else ("no", "yellow")
    if diagnosis.needed and not diagnosis.works:
        mark, colour = "NO", "red"
    words = printable(diagnosis.words).replace("\n", "\n" + " " * (_NAME_WIDTH + 4))
    click.echo(f"{click.style(mark, fg=colour)}  {diagnosis.name:{_NAME_WIDTH - 1}} {words}")
