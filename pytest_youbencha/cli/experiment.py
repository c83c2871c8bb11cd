"""What the commands share that choose for themselves what to pay for.

`yb compare`, `yb ablate` and `yb suggest` only choose options for pytest. An `Experiment` finds the
tasks and the agent, plans a round with a dry run, says what that costs, asks, tries the login, and
runs the round. All its rounds have one budget. Every trial goes into the store, and every choice
follows from the project's files alone, so the same command goes on where it was interrupted.
"""

import io
import math
import os
import shlex
import shutil
import sys
import textwrap
import uuid
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import click
import pytest

from pytest_youbencha.agents.cli import CliAgent
from pytest_youbencha.agents.instructions import is_instruction_file
from pytest_youbencha.analysis.change import attempts_for, margin_or_default
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.analysis.run import has_verdict
from pytest_youbencha.authoring.agent_choice import installed_agents
from pytest_youbencha.cli.driver import CONFTEST_HINT, PytestDriver, as_argument
from pytest_youbencha.cli.exit_status import ExitStatus
from pytest_youbencha.cli.narrator import QUIET_PYTEST, Narrator
from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.errors import MEANINGS, ConfigError, Failure, Place, TrialError, shown
from pytest_youbencha.core.folders import remove
from pytest_youbencha.core.trial import AFTER, BEFORE, Setup, Trial
from pytest_youbencha.core.words import count, dollars, duration, joined, printable, some
from pytest_youbencha.formats.berbench.bench import Bench, bench_folder_of, nearest_bench_folder
from pytest_youbencha.options import Options
from pytest_youbencha.planning.edits import ABLATED
from pytest_youbencha.plugin.controller import ControllerPlugin, SharedBudget
from pytest_youbencha.plugin.items import Placeholder, TrialItem
from pytest_youbencha.plugin.options import options_of, registry_of
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.runner.live import live_trials, servers_of
from pytest_youbencha.session.budget import Budget
from pytest_youbencha.session.session import Session
from pytest_youbencha.session.trials import TrialRunner
from pytest_youbencha.workspace.run_folder import prepare_workspace_dir

_MOST_ATTEMPTS = 5
"""A first run on a few tasks should be cheap. Its answer says what more attempts would settle."""
_MOST_WORKERS = 4
_OUR_VARIANTS = (BEFORE, AFTER, ABLATED)
_WIDEST = 100

yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask before paying.")
output_option = click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="PATCH",
    help="Where a confirmed patch goes. Default: beside the report.",
)
verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Show the pytest command, and every failed attempt."
)


def usual_attempts(tasks: int, margin: float) -> int:
    """Return the attempts at each task with which a comparison can rule out a drop of `margin`."""
    return min(_MOST_ATTEMPTS, attempts_for(tasks, margin))


def options_to_confirm(patch: Path, attempts: int) -> list[str]:
    """Return the options of a round that tests a patch against today's files."""
    # The stopping rule ends a run when the patch looks good, which would bias its confirmation.
    to_the_end = "--override-ini=youbencha_stop_early=false"
    return [f"--yb-patch={patch}", f"--yb-attempts={attempts}", to_the_end]


@dataclass
class Plan:
    """One run of pytest, as a dry run found it."""

    arguments: list[str]
    """All of pytest's options but those for workers and reports."""
    options: Options
    session: Session
    collected: list[TrialItem]
    """The trials that passed the user's filters, also if the run is refused."""
    items: list[TrialItem]
    """The trials of the run."""
    errors: list[str]
    """Why the run would be refused, or lack a file's trials."""
    notes: list[str]

    @property
    def trials(self) -> list[Trial]:
        return [item.trial for item in self.items]

    @property
    def tasks(self) -> list[str]:
        return sorted({item.trial.task.name for item in self.collected})

    @property
    def attempts(self) -> int:
        return max((item.attempts for item in self.collected), default=0)

    @property
    def margin(self) -> float:
        return margin_or_default(self.options.margin)

    @property
    def agents(self) -> list[str]:
        """The ids of the setups, less their variants."""
        return list(dict.fromkeys(_without_variant(item.trial.setup) for item in self.collected))

    @property
    def folder(self) -> Path:
        """Where its run folders and reports go."""
        return self.collected[0].trial.workspace_dir

    @cached_property
    def to_run(self) -> list[TrialItem]:
        """The trials that the store does not hold for today's version of the agent."""
        missing = []
        for item in self.items:
            forecast = item.worker.runner.forecast
            forecast.asks_for_versions = True
            if not forecast.of(item.trial, item.registry, fetch=True).is_likely:
                missing.append(item)
        return missing

    @property
    def to_pay(self) -> list[TrialItem]:
        return [item for item in self.to_run if _may_cost(item)]

    def leaving_out(self, tasks: Collection[str]) -> list[str]:
        """Return the options that deselect these tasks."""
        starts = set()
        for item in self.collected:
            if item.trial.task.name in tasks:
                starts.add(item.nodeid.removesuffix(f"{item.trial.label}]"))
        return [f"--deselect={start}" for start in sorted(starts)]

    def expected(self, trial: Trial) -> tuple[float | None, float | None]:
        """Return the dollars and seconds of earlier attempts, with any instruction files."""
        estimates, agent = self.session.estimates, _without_variant(trial.setup)
        for setup in (trial.setup.id, agent, *(f"{agent}-{name}" for name in _OUR_VARIANTS)):
            if (seconds := estimates.seconds(trial.task.name, setup)) is not None:
                return estimates.usd(trial.task.name, setup), seconds
        return None, None


@dataclass(frozen=True)
class Round:
    """A run of pytest that has ended."""

    report: Report
    exit_code: int
    """As that of `yb run`."""
    html: Path
    junit: Path

    @property
    def is_whole(self) -> bool:
        return not self.report.run.shortfalls()


class Experiment:
    def __init__(self, rest: Sequence[str], *, yes: bool, verbose: bool = False) -> None:
        """`rest` is the command's paths, and then the user's options for pytest, which win."""
        first_option = next((n for n, word in enumerate(rest) if word.startswith("-")), len(rest))
        self.paths = [as_argument(path) for path in rest[:first_option] or [_nearest_bench()]]
        typed = list(rest[first_option:])
        self._driver, in_addopts = PytestDriver.of([*self.paths, *typed]).without_our_options()
        self.user_options = [*in_addopts, *typed]
        self.has_consent = yes
        self._verbose = verbose
        self._budget = Budget(None)
        self._said: set[str] = set()
        self._tried_logins: set[str] = set()
        self.as_written = self._preview([w for w in self.user_options if not w.startswith("--yb-")])
        """The run of the files as they are, with none of our options."""

    def given(self, option: str) -> list[str]:
        """Return the values that the user gave for a long option. A switch has an empty one."""
        split = (word.partition("=") for word in self.user_options)
        return [value for name, _, value in split if name == option]

    @property
    def to_go_on(self) -> str:
        """How to go on with a command that broke off, and pay for nothing twice."""
        if self.given("--yb-fresh"):
            return "To go on from there, leave out --yb-fresh, which would pay for all again."
        return "The same command goes on from there."

    @property
    def budget(self) -> Budget:
        """That of all rounds. Until the user has agreed to pay, nothing fits in it."""
        return self._budget if self.has_consent else Budget(0)

    # Planning

    def plan(
        self, options: Sequence[str], attempts: int | Callable[[int], int] | None = None
    ) -> Plan:
        """Plan a round with these options. Raises ConfigError if it cannot run.

        `attempts` may follow from the number of tasks. It holds unless the user or a file asks for
        several. The plan has no trials if there is nothing to compare.
        """
        ours = [*options, "--yb-delete-passed"]
        if not self.given("--yb-fresh"):
            ours.append("--yb-resume")
        passed_over: list[str] = []
        for choice in self._agent_options:
            plan = self._preview([*ours, *choice, *self.user_options])
            if plan.collected or plan.errors:
                break
            passed_over += plan.notes
        if plan.attempts == 1 and not self.given("--yb-attempts"):
            if attempts is None:
                attempts = usual_attempts(len(plan.tasks), plan.margin)
            elif not isinstance(attempts, int):
                attempts = attempts(len(plan.tasks))
            plan = self._preview([f"--yb-attempts={attempts}", *plan.arguments])
        if plan.errors:
            raise ConfigError("\n".join(dict.fromkeys(plan.errors)))
        if not plan.collected and not plan.session.plan.has_nothing_to_compare:
            raise ConfigError(f"there is no task to run in {some(self.paths)}")
        plan.notes = list(dict.fromkeys([*passed_over, *plan.notes]))
        self._budget.limit = math.inf if plan.options.budget is None else plan.options.budget
        return plan

    @cached_property
    def _agent_options(self) -> list[list[str]]:
        """The ways to choose the agent, best first. The first that can notice the edit is taken."""
        written = self.as_written
        if self.given("--yb-agent") or not written.collected:
            return [[]]
        calls = [(item.registry, item.trial.setup.steps) for item in written.collected]
        kinds = {registry.agent(step.agent.type) for registry, steps in calls for step in steps}
        real = [kind for kind in kinds if not kind.costless]
        if not real:
            return [[f"--yb-agent={name}"] for name in self._installed_agents()]
        is_one_call = all(len(steps) == 1 for _, steps in calls)
        if len(real) == 1 < len(kinds) and is_one_call and issubclass(real[0], CliAgent):
            # A stand-in such as `reference` beside it would run on both sides, to no purpose.
            return [[f"--yb-agent={real[0].name}"]]
        return [[]]

    def _installed_agents(self) -> list[str]:
        registry = self.as_written.options.registry
        if installed := installed_agents(registry, self.given("--yb-model")):
            return installed
        clis = [kind for kind in registry.agents.values() if issubclass(kind, CliAgent)]
        names = some(kind.package.executable for kind in clis)
        raise TrialError(
            Failure.AGENT_MISSING,
            f"the tasks name no agent, and none is installed: PATH has none of {names}",
        )

    def _preview(self, arguments: list[str]) -> Plan:
        preview = _Preview(arguments)
        silent = ["--yb-dry-run", "--collect-only", "-qq", "--html=", "--junitxml="]
        with redirect_stdout(io.StringIO()) as output:
            status = self._pytest([*arguments, *silent], [preview])
        if preview.plan and status in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            return preview.plan
        click.echo(output.getvalue(), err=True, nl=False)
        if preview.was_interrupted:
            raise KeyboardInterrupt
        hint = "" if preview.has_conftests else f"\n{CONFTEST_HINT}"
        raise ConfigError(f"pytest could not plan the run, as it says above.{hint}")

    def _pytest(self, arguments: Sequence[str], plugins: Sequence[object]) -> int:
        selecting = any(Path(path).is_dir() for path in self.paths)
        return self._driver.run(self.paths, arguments, plugins, selecting=selecting)

    def patch_file(self, output: Path | None, plan: Plan, name: str) -> Path:
        """Return where a patch will go. Raise now if that could not, or must not, be written."""
        if output is None:
            return plan.folder / f"{name}.patch"
        path = output.expanduser().resolve()
        is_other_file = path.exists() and path.read_bytes()[:10] not in (b"", b"diff --git")
        if is_other_file or is_instruction_file(path.name):
            raise ConfigError("is no patch, and is left as it is. Name another", Place(output))
        folder = next(parent for parent in path.parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise ConfigError(f"cannot be written in {shown(folder)}. Name another", Place(output))
        return path

    # Asking

    def say_notes(self, plan: Plan) -> None:
        """Print what the planning found, such as the files that differ. Each is said once."""
        for note in plan.notes:
            if note not in self._said:
                self._said.add(note)
                say(note, fg="yellow" if note.startswith("warning") else None)

    def announce(self, plan: Plan, later: Sequence[Trial] = ()) -> None:
        """Print what a round runs, and what that and the trials of a `later` one may cost."""
        self.say_notes(plan)
        click.echo()
        trials, stored = len(plan.items), len(plan.items) - len(plan.to_run)
        tasks = count(len({trial.task.name for trial in plan.trials}), "task")
        say_row("Agent", joined(plan.agents))
        size = f"{count(trials, 'attempt')} at {tasks}"
        if stored == trials:
            size += ". All are in the store"
        elif stored:
            size += f": {stored:,} in the store, and {trials - stored:,} to run"
        say_row("Runs", size)
        if later:
            tasks = count(len({trial.task.name for trial in later}), "task")
            say_row("Then", f"{count(len(later), 'new attempt')} at {tasks}, to test an edit")
        unpaid = [*(item.trial for item in plan.to_pay), *later]
        cost = " ".join(self._cost_of([plan.expected(trial) for trial in unpaid]))
        if stored and any(map(_has_a_paid_judge, plan.items)):
            cost += " A judge whose check has changed is also paid for each stored attempt."
        say_row("Cost", cost)

    def _cost_of(self, expected: Sequence[tuple[float | None, float | None]]) -> Iterator[str]:
        if not expected:
            yield "nothing."
            return
        costs = [usd for usd, _ in expected if usd is not None]
        if not costs:
            yield "unknown, since the store has no cost of this agent on this project."
        elif unknown := len(expected) - len(costs):
            yield f"about {dollars(sum(costs))} going by earlier attempts,"
            yield f"and {count(unknown, 'attempt')} at an unknown cost."
        else:
            yield f"about {dollars(sum(costs))}, going by earlier attempts."
        times = [seconds for _, seconds in expected if seconds is not None]
        if len(times) == len(expected):
            yield f"One after another they would take about {duration(sum(times))}."
        if not self._budget.is_limited:
            yield "There is no limit: --yb-max-cost USD sets one."
            return
        left = max(0, self._budget.limit - self._budget.charged)
        if sum(costs) > left:
            yield f"The {dollars(left)} of --yb-max-cost would stop it before it has an answer."
        else:
            yield f"It stops at {dollars(self._budget.limit)}."

    def ask(self) -> None:
        """Get the user's consent to pay, once. A dry run ends here."""
        if self.given("--yb-dry-run"):
            raise SystemExit(0)
        if self.has_consent:
            return
        if not sys.stdin.isatty():
            raise ConfigError("there is no terminal to ask at, so nothing ran. To pay, add --yes")
        click.echo()
        self.has_consent = click.confirm("Go ahead?", abort=True)

    # Running

    def try_logins(self, plan: Plan, more: Sequence[Trial] = ()) -> None:
        """Make the smallest call of each paid agent and judge, and raise if one gets no answer."""
        trials = [*(item.trial for item in plan.to_run), *more]
        if not trials:
            return
        registry, folder = plan.collected[0].registry, Cache.DOCTOR.path / uuid.uuid4().hex[:8]
        runner = TrialRunner.for_command(plan.options, budget=self.budget)
        for trial in live_trials(trials, registry, folder):
            name = _without_variant(trial.setup)
            call = repr((trial.setup.steps, servers_of(trial.setup, registry)))
            if call in self._tried_logins:
                continue
            self._tried_logins.add(call)
            say(f"Trying the login of {name} with one small call.")
            run = runner.run(trial, registry)
            if run.error or run.work.timed_out:
                error = run.error or TrialError(Failure.TIMEOUT, "the model did not answer")
                cause = f"{MEANINGS[error.kind].label}: {run.redactor.text(error.message)}"
                raise TrialError(error.kind, f"{name}: {cause}\nNo task was started.")
        remove(folder)

    def run(self, plan: Plan, name: str) -> Round:
        """Run a round, whose reports are `NAME.html` and `NAME.xml`. Exits if it is interrupted."""
        if plan.to_pay or self.given("--yb-dry-run"):
            self.ask()
        self.try_logins(plan)
        prepare_workspace_dir(plan.folder)
        reports = [f"--html={shown(plan.folder / name)}.html", "--self-contained-html"]
        reports.append(f"--junitxml={shown(plan.folder / name)}.xml")
        arguments = [*self._workers(plan), *reports, *plan.arguments]
        if self._verbose:
            click.echo(shlex.join(["pytest", *self.paths, *arguments]))
        if plan.to_run:
            running = count(len(plan.to_run), "attempt")
            say(f"Running {running}. Ctrl-C loses no finished one. {self.to_go_on}")
        watcher, outcome = _Watcher(plan, self._said, verbose=self._verbose), ExitStatus()
        quiet = [*QUIET_PYTEST, "--capture=sys"]
        status = self._pytest([*quiet, *arguments], [watcher, outcome, SharedBudget(self.budget)])
        code = outcome.exit_code(status)
        if status == pytest.ExitCode.INTERRUPTED:
            ended = count(sum(map(has_verdict, watcher.records)), "attempt")
            say(f"Stopped after {ended}. {self.to_go_on}", fg="yellow")
        if status == pytest.ExitCode.INTERRUPTED or watcher.report is None:
            say(self.spending())
            raise SystemExit(code or 1)
        if not self.has_consent and any(r.failure == Failure.BUDGET for r in watcher.records):
            raise ConfigError("the store lacks some of this run after all. To pay, add --yes")
        return Round(watcher.report, code, watcher.html, watcher.junit)

    def _workers(self, plan: Plan) -> list[str]:
        """Choose the workers, unless a project has. The user's own `-n` comes later, and wins."""
        for path in self.paths:
            folder = bench_folder_of(Path(path).absolute())
            if folder and Bench.at(folder).concurrency > 1:
                return []
        # An agent mostly waits for its model, but the tests that follow it each need a core.
        workers = min(_MOST_WORKERS, os.cpu_count() or 1, len(plan.to_run))
        if workers < 2 or "xdist" not in self._driver.plugins:
            return []
        return [f"--numprocesses={workers}"]

    def spending(self) -> str:
        """Say what the command has spent so far, over all its rounds."""
        budget = self._budget
        if budget.is_all_known:
            return f"This command spent {dollars(budget.spent) if budget.spent else 'nothing'}."
        if budget.spent:
            return f"This command spent at least {dollars(budget.spent)}."
        return "What this command spent is unknown."


def say(text: str, *, indent: str = "", **style: Any) -> None:
    """Print a paragraph, wrapped for the terminal. A log gets it as one line."""
    text = printable(text)
    if sys.stdout.isatty():
        width = min(_WIDEST, shutil.get_terminal_size().columns)
        text = textwrap.fill(
            text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
    click.secho(text, **style)


def say_row(label: str, text: str) -> None:
    say(f"{label:8}{text}", indent=" " * 8)


@dataclass(eq=False)
class _Preview:
    """A plugin that makes a `Plan` of a dry run."""

    arguments: list[str]
    plan: Plan | None = None
    has_conftests: bool = False
    was_interrupted: bool = False
    _collected: list[TrialItem] = field(default_factory=list)

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, None, None]:
        yield
        self.has_conftests = True

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # pytest raises a subclass when a file cannot be collected.
        self.was_interrupted = excinfo.type is KeyboardInterrupt

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        self._collected = [item for item in items if isinstance(item, TrialItem)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        config = session.config
        controller = ControllerPlugin.of(config)
        # It would look every trial up in the store, for a listing that nobody sees.
        _silence(controller)
        ours = controller.session
        notes = ours.take_notes()
        stand_ins = [item for item in session.items if isinstance(item, Placeholder)]
        errors = [item.message for item in stand_ins if not item.is_skipped]
        if len(errors) > 1 and ours.refusal:
            # The run may be refused only because of the files that cannot be read.
            errors.remove(ours.refusal.message)
        if ours.plan.paid_again:
            errors.append(ours.plan.paid_again)
        if skipped := [task.name for task in ours.plan.skipped]:
            notes.append(f"warning: {some(skipped, 5)} cannot run. `yb task list` says why")
        items = [item for item in session.items if isinstance(item, TrialItem)]
        options = options_of(config, registry_of(config))
        self.plan = Plan(self.arguments, options, ours, self._collected, items, errors, notes)


class _Watcher(Narrator):
    """Tells of errors as they come, and keeps the report. A failed attempt is no news here."""

    def __init__(self, plan: Plan, said: Collection[str], *, verbose: bool) -> None:
        super().__init__("warn")
        self.report: Report | None = None
        self.records: list[TrialRecord] = []
        self.html = self.junit = Path()
        self._plan = plan
        self._said = said
        self._tells_failures = verbose

    def pytest_addhooks(self, pluginmanager: pytest.PytestPluginManager) -> None:
        # This is called on registration, so before Ctrl-C can reach a hook.
        self._plugins = pluginmanager

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        ours = ControllerPlugin.of(session.config).session
        ours.note(list(self._said))
        ours.take_notes()
        # The budget would let the first trial of a new variant start however little is left.
        known = self._plan.session.estimates
        for trial in self._plan.trials:
            if trial.attempt == 1 and known.seconds(trial.task.name, trial.setup.id) is None:
                usd, seconds = self._plan.expected(trial)
                ours.estimates.add(trial.task.name, trial.setup.id, seconds, usd)

    def pytest_youbencha_trial_finished(
        self, record: TrialRecord, results: dict[str, Any] | None, folder: Path | None
    ) -> None:
        self.records.append(record)
        if record.outcome == "failed" and not self._tells_failures:
            self._untold.pop(record.id, None)
        else:
            super().pytest_youbencha_trial_finished(record, results, folder)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """Leave out pytest's banners after Ctrl-C. Any other stop needs them for its reason."""
        if excinfo.type is KeyboardInterrupt:
            self.pytest_terminal_summary()
            self._plugins.unregister(name="terminalreporter")

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        yield
        if session.exitstatus == pytest.ExitCode.INTERRUPTED:
            # The answer of a few attempts would hide that the run can simply go on.
            _silence(ControllerPlugin.of(session.config))

    def pytest_unconfigure(self, config: pytest.Config) -> None:
        self.report = ControllerPlugin.of(config).conclusion.report
        self.html, self.junit = Path(config.option.htmlpath), Path(config.option.xmlpath)


def _silence(controller: ControllerPlugin) -> None:
    """Keep the controller from printing its report at the end of the run."""
    plugins = controller.config.pluginmanager
    if plugins.is_registered(controller):
        plugins.unregister(controller)


def _nearest_bench() -> str:
    if folder := nearest_bench_folder(Path.cwd()):
        return shown(folder)
    raise ConfigError(
        "there are no tasks here. `yb task harvest` makes them from your history. Or name a "
        "folder of suites"
    )


def _has_a_paid_judge(item: TrialItem) -> bool:
    judges = item.registry.agents_of(replace(item.trial, setup=replace(item.trial.setup, steps=())))
    return not all(judge.costless for judge in judges)


def _may_cost(item: TrialItem) -> bool:
    return not all(agent.costless for agent in item.registry.agents_of(item.trial))


def _without_variant(setup: Setup) -> str:
    if setup.variant and setup.variant.name:
        return setup.id.removesuffix(f"-{setup.variant.name}")
    return setup.id
