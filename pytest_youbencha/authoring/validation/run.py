"""Runs a task's hidden tests with and without the reference, and records the evidence."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, partial

from pytest_youbencha.agents.base import Agent, Job
from pytest_youbencha.authoring import commands
from pytest_youbencha.authoring.editing import write_key, write_validation
from pytest_youbencha.authoring.history import History
from pytest_youbencha.authoring.validation.fail_to_pass import with_expected_tests
from pytest_youbencha.authoring.validation.validity import (
    Phase,
    SingleRun,
    ValidationResult,
    of_error,
    validity_of,
    with_agent_side,
)
from pytest_youbencha.core.errors import Failure, TrialError, shown
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.patch import parse_patch
from pytest_youbencha.core.trial import AgentSpec, Setup, Step, Trial
from pytest_youbencha.core.words import duration
from pytest_youbencha.environments import validated
from pytest_youbencha.evaluators.base import Subject
from pytest_youbencha.evaluators.tests import Tests
from pytest_youbencha.evaluators.verifier.file_kinds import is_test_module
from pytest_youbencha.evaluators.verifier.run import AGENT, TestRunner
from pytest_youbencha.formats.berbench import fingerprint
from pytest_youbencha.formats.berbench.documents import Verify
from pytest_youbencha.formats.berbench.evaluation import TaskFormat
from pytest_youbencha.formats.berbench.tasks import BenchTask
from pytest_youbencha.options import Options
from pytest_youbencha.planning.planner import Planner
from pytest_youbencha.registry import Registry
from pytest_youbencha.results.check import Check
from pytest_youbencha.results.transcript import AgentResult
from pytest_youbencha.runner.run import Progress, TrialRun
from pytest_youbencha.sandbox.base import Access, Command
from pytest_youbencha.sandbox.processes.output import OutputFile
from pytest_youbencha.session.trials import TrialRunner

_TEST_RUNNER = "test-runner"
_LABELS = {"noop": "start", "reference": "reference"}
"""What the `tests` evaluator calls its own runs of the same trees."""
_DOING = {
    "noop": "running the tests without the fix",
    "reference": "running the tests with the fix",
    _TEST_RUNNER: "running the tests as an agent would",
}


@dataclass
class _Work:
    """What one thread is doing."""

    task: str
    doing: str = "starting"
    testing: str | None = None
    """What its runs are for, if they are not a validation's."""
    run: TrialRun | None = None
    """The latest that it has opened."""
    began: float = field(default_factory=time.monotonic)


class _Runs:
    """The runs of one command of a task. Each is made when it is first asked for."""

    def __init__(self, task: BenchTask, run: Callable[[BenchTask, str, int], Phase]) -> None:
        self._run = cache(partial(run, task))
        self._timed_out = 0

    def base(self, number: int = 1) -> Phase:
        return self._run("noop", number)

    def reference(self, number: int = 1) -> Phase:
        return self._run("reference", number + self._timed_out)

    def forgive_time_out(self) -> None:
        """Leave out the first run with the reference, if it timed out."""
        self._timed_out = int(self._run("reference", 1).timed_out)


class Validator:
    """Any thread may call `validate`, each with a task of its own."""

    def __init__(self, options: Options, runner: TrialRunner, repeat: int = 2) -> None:
        self.runner = runner
        self._options = options
        self._planner = Planner(options)
        self._repeat = repeat
        self.unfit_suites: dict[str, str] = {}
        """Why a whole suite cannot serve, by its command. Such a suite is not run again."""
        self._suite_faults: dict[str, list[str | None]] = {}
        self._fit_for_agents: set[tuple[str | None, ...]] = set()
        self._work: dict[int, _Work] = {}
        runner.on_stage = self._follow

    def activities(self) -> list[str]:
        """Return what each thread is doing now."""
        now = time.monotonic()
        busy = list(self._work.values())
        return [f"{work.task}: {work.doing} ({duration(now - work.began)})" for work in busy]

    def run_once(self, task: BenchTask) -> SingleRun:
        """Run a task's command on its base commit, with no second try and no other run."""
        runs = []

        class Once(Tests):
            def evaluate(self, subject: Subject) -> Check:
                runner = TestRunner(self.config, subject, self.programs)
                run = runner.run(subject.workspace.start, AGENT, subject.deadline)
                runs.append(SingleRun.of(run, runner.log(AGENT)))
                return Check.of(not runs[0].problem, runs[0].problem or runs[0].summary)

        try:
            with self._working(_Work(task.id, testing="running the tests")):
                ended = self._run(self._trial(task, "noop"), self._registry_with(Once))
        except TrialError as error:
            if error.kind is not Failure.ENVIRONMENT:
                raise
            problem, *details = error.message.splitlines()
            return SingleRun(problem, details=details, is_unbuilt=True)
        if not runs:
            return SingleRun(ended.checks[0].message, is_unbuilt=True)
        # A package that the build left out is often the cause.
        warnings = [f"warning: {warning}" for warning in ended.warnings]
        return replace(runs[0], details=[*runs[0].details, *warnings])

    @contextmanager
    def _working(self, work: _Work) -> Iterator[_Work]:
        self._work[threading.get_ident()] = work
        try:
            yield work
        finally:
            del self._work[threading.get_ident()]

    def _follow(self, run: TrialRun, progress: Progress) -> None:
        if not (work := self._work.get(threading.get_ident())):
            return
        if progress is Progress.OPENED:
            work.run = run
        elif progress is Progress.CHECKOUT:
            work.doing = "checking out"
        elif progress is Progress.ENVIRONMENT:
            work.doing = "building the environment"
        else:
            work.doing = work.testing or _DOING[run.trial.setup.id]

    def notes(self, task: BenchTask) -> list[str]:
        """Return which sandbox the task is validated in, and why."""
        return self._planner.plan(self._format(task, "noop")).notes

    def validate(self, task: BenchTask, *, record_failure: bool = True) -> ValidationResult:
        """Check a task and record the result. One that could not be checked keeps its block."""
        with self._working(_Work(task.id)) as work:
            validity = self._validate(task, record_failure)
        return replace(
            validity, log=validity.log or (work.run.folder.artifacts if work.run else None)
        )

    def _validate(self, task: BenchTask, record_failure: bool) -> ValidationResult:
        inputs = task.inputs()
        try:
            validity = self._check(task)
        except TrialError as error:
            validity = of_error(error)
            if validity.status != "broken environment":
                return validity
        if BenchTask.at(task.file, task.bench).inputs() != inputs:
            return ValidationResult("not checked", "it was edited meanwhile. Validate it again")
        if validity.status == "valid" or record_failure:
            try:
                _record(task, self._trial(task, "noop").sandbox.backend, validity)
            except OSError as error:
                cause = f"cannot write in {shown(task.file.parent)}: {error.strerror}"
                return ValidationResult("not checked", cause)
        return validity

    def _check(self, task: BenchTask) -> ValidationResult:
        if answer := _answer_in_base(task):
            summary = f"the base commit holds {answer}, so an agent could read it"
            advice = "Start from a commit from before the task was added"
            return ValidationResult("invalid", summary, [advice])
        narrow = _command_for_hidden_tests(task)
        if narrow:
            validity = self._check_whole_suite(task, narrow)
        else:
            validity = self._check_command(_Runs(task, self._phase))
        validity = with_expected_tests(validity, task.file.parent)
        if validity.status != "valid":
            return validity
        assert validity.reference
        verify = task.values.verify
        # What an agent's sandbox lacks depends on these, and not on which tests are run.
        conditions = (validity.reference.environment_id, verify.command, *verify.setup)
        if conditions in self._fit_for_agents and not verify.network:
            return validity
        own = verify.command
        checked = self._check_agent_side(task, validity, narrow or own)
        # The hidden tests alone are quicker, but only the command that passed can show a fault.
        if checked != validity and narrow and not validity.command:
            checked = self._check_agent_side(task, validity, own)
        if checked == validity and validity.reference.environment_id:
            self._fit_for_agents.add(conditions)
        return checked

    def _check_agent_side(
        self, task: BenchTask, validity: ValidationResult, command: str
    ) -> ValidationResult:
        trial = self._trial(task, "noop")
        setup = Setup(_TEST_RUNNER, (Step(AgentSpec(_TEST_RUNNER)),))
        trial = replace(trial, setup=setup, task=replace(trial.task, checks=()))
        agent = _test_runner(task.values.verify, command, self._work[threading.get_ident()])
        registry = self._options.registry
        registry = replace(registry, agents=registry.agents | {agent.name: agent})
        if with_agent_side(validity, self._run(trial, registry)) == validity:
            return validity
        # One failure may be a flake.
        return with_agent_side(validity, self._run(trial, registry))

    def _check_whole_suite(self, task: BenchTask, narrow: str) -> ValidationResult:
        """Check the task with the whole suite, or else with the hidden tests alone."""
        limit = task.bench.config.harvest.max_suite_time
        command = task.values.verify.command
        hidden = _Runs(_with_verify(task, command=narrow), self._phase)
        # Most fixes that are lost are lost this way, which takes no run of the whole suite to see.
        is_all_there_is = all(map(is_test_module, _hidden_files(task)))
        if is_all_there_is and hidden.reference().check.passed and hidden.base().check.passed:
            return self._check_command(hidden)
        why = self.unfit_suites.get(command)
        if not why:
            why = f"the whole suite takes more than {duration(limit)} (harvest.max_suite_time)"
            limited = task if task.values.verify.timeout else _with_verify(task, timeout=limit)
            whole = _Runs(limited, self._phase)
            reference = whole.reference()
            if reference.timed_out:
                self._learn(command, why)
            if reference.check.passed or reference.is_unsteady:
                validity = self._check_against(whole, hidden)
                if validity.status == "valid" or validity.base_passed:
                    self._learn(command, None)
                    return validity
                why = f"with the whole suite, {validity.summary}"
                if validity.status == "flaky":
                    self._learn(command, "the whole suite was flaky for earlier tasks")
            elif not reference.timed_out:
                why = "the reference does not pass with the whole suite"
        validity = self._check_command(hidden)
        if validity.status != "valid":
            return validity
        warning = f"only the hidden tests' files are run, since {why}"
        return replace(validity, command=(narrow, warning), warnings=[warning, *validity.warnings])

    def _learn(self, command: str, fault: str | None) -> None:
        """Give up a suite that is slow or flaky for most tasks. One says nothing of the others."""
        seen = self._suite_faults.setdefault(command, [])
        seen.append(fault)
        if fault and seen.count(fault) >= 2 and seen.count(fault) > len(seen) / 2:
            self.unfit_suites[command] = fault

    def _check_command(self, runs: _Runs) -> ValidationResult:
        # The reference comes first, since its run is kept as the control for the others.
        runs.forgive_time_out()
        if runs.reference().timed_out:
            return ValidationResult("invalid", "the tests time out", runs.reference().evidence)
        return self._check_against(runs)

    def _check_against(self, runs: _Runs, hidden: _Runs | None = None) -> ValidationResult:
        """Run the base, and repeat both phases unless the reference is known to fail.

        `hidden` has runs of the hidden tests alone, which serve as repeats where they agree.
        """
        reference, base = runs.reference(), runs.base()
        if reference.is_unsteady:
            return validity_of([base], [reference, runs.reference(2)])
        if not reference.check.passed:
            # The check itself has run the reference again.
            return validity_of([base], [reference])
        if base.check.passed:
            return validity_of([base, runs.base(2)], [reference])
        bases, references, repeat = [base], [reference], self._repeat
        # Waiting for a hang again would take long, and name no test.
        for number in () if base.timed_out else range(1, repeat):
            if hidden and hidden.base(number).confirms_failure_of(base):
                bases.append(hidden.base(number))
            else:
                bases.append(runs.base(number + 1))
        # An id that was seen only once may hold a time or a random value, and never come again.
        if reference.passed - base.passed - base.failed:
            repeat = max(repeat, 2)
        for number in range(1, repeat):
            if not (hidden and hidden.reference(number).confirms_pass_of(reference, base)):
                references.append(runs.reference(number + 1))
        return validity_of(bases, references)

    def _phase(self, task: BenchTask, agent: str, number: int) -> Phase:
        """Grade one of the runs of a tree. The check may have made it already, as a control."""
        label = _LABELS[agent] if number == 1 else f"{_LABELS[agent]}-{number}"

        class OnSharedRun(Tests):
            def evaluate(self, subject: Subject) -> Check:
                return self._on(subject).evaluate(shared_as=label)

        return Phase.of(self._run(self._trial(task, agent), self._registry_with(OnSharedRun)))

    def _registry_with(self, tests: type[Tests]) -> Registry:
        registry = self._options.registry
        return replace(registry, evaluators=registry.evaluators | {tests.name: tests})

    def _format(self, task: BenchTask, agent: str) -> TaskFormat:
        return TaskFormat(task, self._options, agent, with_must_pass=False)

    def _trial(self, task: BenchTask, agent: str) -> Trial:
        trial = self._planner.trial(self._format(task, agent))
        # Further checks have no say in validity, and a judge among them would cost money.
        only_tests = replace(trial.task, checks=trial.task.checks[:1])
        return replace(trial, task=only_tests, workspace_name="validate", delete_workspace=True)

    def _run(self, trial: Trial, registry: Registry) -> TrialRun:
        run = self.runner.run(trial, registry)
        if run.error:
            raise run.error
        return run


@contextmanager
def carry_over(task: BenchTask) -> Iterator[None]:
    """Keep a valid task valid through an edit that cannot change what its tests do."""
    block = None if task.why_skipped() else task.values.validation
    yield
    if block and task.validated_in:
        _write_block(BenchTask.at(task.file, task.bench), task.validated_in, block.at, True, True)


def _with_verify(task: BenchTask, **keys: object) -> BenchTask:
    verify = task.values.verify.model_copy(update=keys)
    return replace(task, values=task.values.model_copy(update={"verify": verify}))


def _answer_in_base(task: BenchTask) -> str | None:
    clone, base = task.bench.clone, task.source.commit
    if not clone or not base:
        return None
    root = clone.resolve()
    patches = filter(None, (task.values.reference_patch, task.values.verify.tests_patch))
    paths = (str(patch.relative_to(root)) for patch in patches if patch.is_relative_to(root))
    return next((path for path in paths if History.at(clone).text(base, path)), None)


def _command_for_hidden_tests(task: BenchTask) -> str | None:
    """Return the narrow command, if the task's is the one that `create` would write."""
    history = task.bench.clone and History.at(task.bench.clone)
    fix = task.values.source.fix_commit
    if not (history and fix and history.git.commit_of(fix)):
        return None
    tests = _hidden_files(task)
    for found in commands.ways_to_test(task.bench.config.verify, history.files(fix), tests):
        if found.whole == task.values.verify.command != found.hidden:
            return found.hidden
    return None


def _hidden_files(task: BenchTask) -> list[str]:
    patch = parse_patch(fingerprint.of_file(task.values.verify.tests_patch))
    return [file.path for file in patch if file.body and not file.is_deleted]


def _record(task: BenchTask, backend: str, validity: ValidationResult) -> None:
    if validity.command:
        command, why = validity.command
        write_key(task.file, ("verify", "command"), command, comment=f"{why[0].upper()}{why[1:]}.")
    if validity.must_pass:
        write_atomically(
            task.must_pass, "".join(f"{name}\n" for name in sorted(validity.must_pass))
        )
    elif validity.status == "valid":
        task.must_pass.unlink(missing_ok=True)
    if validity.status == "valid":
        built = validity.reference.environment if validity.reference else None
        if built and built.packages:
            write_atomically(task.installed, validated.as_text(built, task.packages_as_of))
        else:
            task.installed.unlink(missing_ok=True)
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    task = BenchTask.at(task.file, task.bench)
    _write_block(task, backend, now, validity.base_failed, validity.reference_passed)


def _write_block(
    task: BenchTask, backend: str, at: str, base_failed: bool, reference_passed: bool
) -> None:
    block = {
        "at": at,
        "fingerprint": fingerprint.make(backend, task.inputs()),
        "base_failed": str(base_failed).lower(),
        "reference_passed": str(reference_passed).lower(),
    }
    write_validation(task.file, block)


def _test_runner(verify: Verify, command: str, work: _Work) -> type[Agent]:
    """Return an agent that applies the reference and the hidden tests, and runs `command`."""

    class RunsTheTests(Agent):
        name = _TEST_RUNNER
        paid = False
        costless = True
        # It builds and starts services by itself, once it has applied the reference.
        runs_programs = False
        needs_sandbox = False
        has_unknown_needs = False
        needs_reference = True

        def run(self, job: Job) -> AgentResult:
            assert job.workspace
            assert job.workspace.reference
            job.workspace.apply(job.workspace.reference)
            if verify.tests_patch:
                job.workspace.apply_patch(verify.tests_patch)
            assert work.run
            environment, sandbox, deadline = work.run.environment, job.sandbox, job.deadline
            access = Access(hosts=sandbox.spec.allow_hosts)
            with OutputFile(job.output / "tests.log", job.redactor) as output, ExitStack() as stack:
                if environment and environment.builds_each_tree:
                    by_hooks = job.workspace.dependencies
                    files = job.workspace.trees.entries(job.workspace.capture().end)
                    if failure := environment.build(sandbox, deadline, output, by_hooks, files):
                        return AgentResult(output.tail(), exit_code=failure.exit.code)
                if environment:
                    stack.enter_context(environment.services(sandbox, deadline, output))
                for code in (*verify.setup, command):
                    shell = Command(["sh", "-c", code], stdout=output, stderr=output, access=access)
                    ended = sandbox.run(replace(shell, shares_tmpdir=bool(verify.setup)), deadline)
                    if not ended.ok:
                        break
            return AgentResult(output.tail(), exit_code=ended.code, timed_out=ended.timed_out)

    return RunsTheTests
