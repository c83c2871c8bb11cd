"""One run of the setup and the command on one tree."""

import errno
import mmap
import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

from pytest_youbencha.core import disk
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.folders import is_real_folder, remove
from pytest_youbencha.core.trial import slug
from pytest_youbencha.core.variables import NOT_FOR_AGENTS_CODE
from pytest_youbencha.core.words import some
from pytest_youbencha.environments.environment import SetupFailure
from pytest_youbencha.environments.rebuild import COMPILED_SOURCE, EXTENSION_MODULE, HEADERS
from pytest_youbencha.environments.services import ServiceError
from pytest_youbencha.evaluators.base import Subject
from pytest_youbencha.evaluators.verifier.commands import MENTIONS_PYTEST, PYTEST_SETTINGS
from pytest_youbencha.evaluators.verifier.config import TestsConfig
from pytest_youbencha.evaluators.verifier.readers import ReportReader, is_junit
from pytest_youbencha.evaluators.verifier.report import BAD, Report, missing
from pytest_youbencha.evaluators.verifier.support import Support, laid_out, supported
from pytest_youbencha.evaluators.verifier.tree import TreeBuilder, read_files
from pytest_youbencha.sandbox import auto, withheld
from pytest_youbencha.sandbox.base import Access, Command, Exit, Sandbox
from pytest_youbencha.sandbox.processes.output import OutputFile
from pytest_youbencha.sandbox.processes.program import Program
from pytest_youbencha.workspace.scan import FileStat, is_cache_folder, status_of

Ending = Literal[
    "finished",
    "setup_failed",
    "not_started",
    "timed_out",
    "crashed",
    "incomplete",
    "no_report",
    "no_tests",
]
"""`finished` if the tests came to a result, whether good or bad. Otherwise, what broke."""

AGENT = "agent"
"""The label of the run that is graded."""

_PACKAGE_SETTINGS = re.compile(
    r"(.*/)?(\.npmrc|\.yarnrc(\.yml)?|bunfig\.toml|package\.json|Pipfile|(pyproject|uv)\.toml"
    r"|.*requirements.*\.(txt|in)|Gemfile|Makefile|(pom|settings)\.xml|nuget\.config"
    r"|.*\.gradle(\.kts)?)",
    re.IGNORECASE,
)
"""The files in which a project may name the variable that holds a registry's login."""
_SIGNALS = range(129, 160)
_NOT_STARTED = (126, 127)
_TOO_MUCH_OUTPUT = Exit(137)
_NEARLY_FULL_BYTES = 64 << 20
_NO_SPACE = (os.strerror(errno.ENOSPC)[1:].encode(), os.strerror(errno.EDQUOT)[1:].encode())


@dataclass(frozen=True)
class Run:
    exit: Exit
    report: Report
    ending: Ending
    problem: str
    """The ending in words, unless it is `finished`."""
    seconds: float
    tail: str
    """The last lines of the output."""
    lacked_space: bool = False
    """It failed and spoke of a full disk, although there is space now."""
    withheld: tuple[str, ...] = ()
    """What the sandbox kept from a run that failed or skipped tests, each with its remedy."""
    lacked_forge: bool = False
    """It failed, and its setup had been refused a code forge."""

    @property
    def finished(self) -> bool:
        return self.ending == "finished"

    @property
    def is_clean(self) -> bool:
        """Nothing went wrong. That does not show that the right tests ran."""
        return self.finished and self.exit.ok and not self.report.having(*BAD)


@dataclass
class _Setup:
    """What the setup of one run lacked."""

    refused_forges: Counter[str] = field(default_factory=Counter)
    failed_with: Access | None = None
    """What the command that failed had been given."""


def lost(better: Run, worse: Run, hidden: Collection[str]) -> list[str]:
    """Return the tests that pass in `better` and not in `worse`."""
    passed, outcomes = better.report.having("passed"), worse.report.outcomes
    changed = [test for test in passed if outcomes.get(test, "passed") != "passed"]
    return changed + missing(passed, better.report, worse.report, hidden)


def is_worse(run: Run, than: Run, hidden: Collection[str]) -> bool:
    return (than.exit.ok and not run.exit.ok) or bool(lost(than, run, hidden))


class TestRunner:
    """Runs one check's commands on any tree of the trial."""

    __test__ = False

    def __init__(self, config: TestsConfig, subject: Subject, programs: Sequence[Program]) -> None:
        """`programs` are those of the setup, then the command."""
        self.config, self.subject = config, subject
        self.builder = TreeBuilder(subject.workspace, config)
        files = {*self.builder.files, *self.builder.hidden, *self.builder.by_reference}
        self.programs = [
            program.unless_in(files, code, subject.trial.task.file.parent)
            for code, program in zip(config.commands, programs, strict=True)
        ]

        self._setup_needs_forge = False

    def log(self, label: str) -> Path:
        return self.subject.output / ("output.log" if label == AGENT else f"output-{label}.log")

    def run(self, tree: str, label: str, deadline: Deadline, seconds: float | None = None) -> Run:
        """Run the commands on a tree. Raise TrialError if the disk is full."""
        run = self._run_once(tree, label, deadline, seconds)
        if run.lacked_space:
            # Either something else has freed the disk since, or a test says this on purpose.
            run = self._run_once(tree, label, deadline, seconds)
        if run.lacked_forge and self._task_lacks_forge(tree, deadline):
            self._setup_needs_forge = True
            run = self._run_once(tree, label, deadline, seconds)
        return run

    def _task_lacks_forge(self, tried: str, deadline: Deadline) -> bool:
        """Say whether the task itself needs a forge, from which an agent could fetch the fix."""
        builder, reference = self.builder, self.subject.reference
        own = builder.build(reference).id if reference else builder.start().id
        return own == tried or self._run_once(own, "without-forge", deadline, None).lacked_forge

    def _run_once(self, tree: str, label: str, deadline: Deadline, seconds: float | None) -> Run:
        subject, builder = self.subject, self.builder
        support = Support(subject.workspace.folder.scratch / f"{slug(subject.name)}-{label}")
        report = Report()
        lacked: tuple[str, ...] = ()
        setup = _Setup()
        try:
            with laid_out(subject, tree, label, builder.build_folders, deadline) as sandbox:
                files = {*builder.files, *builder.by_reference}
                support.write(files, builder.by_reference, builder.tests)
                began, refused = time.monotonic(), sandbox.refused_hosts()
                limit = deadline.within(seconds or self.config.timeout_ms / 1000)
                with OutputFile(self.log(label), subject.redactor) as output, ExitStack() as stack:
                    prebuilt = self._prebuilt_extensions(sandbox)
                    unready = self._build(sandbox, tree, output, limit)
                    took = time.monotonic() - began
                    unready = unready or self._start_services(sandbox, stack, output, limit)
                    began = time.monotonic()
                    if unready:
                        ended, in_setup = unready.exit, True
                    else:
                        ended, in_setup = self._run_commands(sandbox, support, setup, output, limit)
                    took += time.monotonic() - began
                if not in_setup:
                    report = self._read_reports(support, sandbox.site.tree, tree)
                tests_ran = ended.ok or bool(report.outcomes)
                if prebuilt and tests_ran and prebuilt == self._prebuilt_extensions(sandbox):
                    self._refuse_edits_to_compiled_source(tree, prebuilt)
                went_wrong = not ended.ok or bool(report.flaw or report.having(*BAD))
                lacked_space = went_wrong and _check_space(sandbox.site.tree, output.path)
                if went_wrong or report.having("skipped"):
                    lacked = self._withheld(sandbox, refused, output.path, setup)
        finally:
            remove(support.folder)
        if deadline.cancelled:
            deadline.require("the tests ran")
        ending, problem = self._ending(ended, report, in_setup, took)
        if unready:
            problem = unready.problem
        lacked_forge = went_wrong and bool(setup.refused_forges)
        return Run(
            ended, report, ending, problem, took, output.tail(), lacked_space, lacked, lacked_forge
        )

    def _build(
        self, sandbox: Sandbox, tree: str, output: OutputFile, deadline: Deadline
    ) -> SetupFailure | None:
        """Build the tree, if its environment says to, and undo what that did to the tests."""
        environment, workspace = self.subject.environment, self.subject.workspace
        if not environment or not environment.builds_each_tree:
            return None
        files = workspace.trees.entries(tree)
        if failure := environment.build(sandbox, deadline, output, workspace.dependencies, files):
            return failure
        # The build runs the change's own scripts.
        hidden = workspace.trees.edited(tree, dict.fromkeys(self.builder.hidden))
        workspace.trees.update(sandbox.site.tree, workspace.trees.diff(hidden, tree))
        return None

    def _prebuilt_extensions(self, sandbox: Sandbox) -> dict[str, FileStat | None]:
        """Return the status of each extension module that the environment brings into the tree."""
        environment = self.subject.environment
        paths = filter(EXTENSION_MODULE.fullmatch, environment.paths if environment else ())
        return {path: status_of(sandbox.site.tree, path) for path in paths}

    def _refuse_edits_to_compiled_source(self, tree: str, modules: Collection[str]) -> None:
        """Raise if the tree edits what these modules, which nothing built again, may come from."""
        trees = self.subject.workspace.trees
        paths = trees.diff(self.builder.start().id, tree).paths
        if edited := [path for path in paths if path.endswith(COMPILED_SOURCE + HEADERS)]:
            raise TrialError(
                Failure.ENVIRONMENT,
                f"the change edits {some(edited)}, but the tests ran {some(modules)} as it was "
                "built from the base commit. Compile it in 'environment.build' or in the tests' "
                "'setup'",
            )

    def _start_services(
        self, sandbox: Sandbox, stack: ExitStack, output: OutputFile, deadline: Deadline
    ) -> SetupFailure | None:
        """Start fresh services, which last as long as `stack`. That takes no time of the tests'."""
        if environment := self.subject.environment:
            try:
                with deadline.paused():
                    stack.enter_context(environment.services(sandbox, deadline, output))
            except ServiceError as error:
                if not error.may_be_the_change:
                    raise
                return SetupFailure(Exit(1), error.message.partition("\n")[0])
        return None

    def _withheld(
        self, sandbox: Sandbox, refused_before: Counter[str], log: Path, setup: _Setup
    ) -> tuple[str, ...]:
        remedy = "give the check `network: true`, and list the host in its own `allow_hosts`"
        lines = withheld.hosts(sandbox, refused_before + setup.refused_forges, log, remedy)
        lines += withheld.forges_of_setup(setup.refused_forges)
        if setup.failed_with and sandbox.spec.is_loose:
            return (*lines, *withheld.variables_of_setup(sandbox, setup.failed_with, log))
        return (*lines, *withheld.variables(sandbox, log))

    def _access_of_setup(self, sandbox: Sandbox, support: Support, program: Program) -> Access:
        if not sandbox.spec.is_loose:
            return Access()
        code = "\n".join(self.config.setup)
        redactor, settings = self.subject.redactor, self._package_settings
        kept = auto.for_tests_setup(sandbox.spec, redactor, code, program.files, settings)
        if self._setup_needs_forge:
            return kept
        return auto.without_forges(kept, sandbox.spec, support.folder)

    @cached_property
    def _package_settings(self) -> str:
        """The starting tree's package settings, and the scripts that the setup names."""
        files, code = self.builder.files, " ".join(self.config.setup)
        paths = [path for path in files if _PACKAGE_SETTINGS.fullmatch(path) or path in code]
        contents = read_files(self.subject.workspace.trees, files, paths)
        return b"\n".join(contents.values()).decode(errors="replace")

    def _run_commands(
        self,
        sandbox: Sandbox,
        support: Support,
        setup: _Setup,
        output: OutputFile,
        deadline: Deadline,
    ) -> tuple[Exit, bool]:
        """Return the last exit, and whether it is that of a setup command."""
        config = self.config
        env = self._variables(sandbox, support)
        for index, (text, program) in enumerate(zip(config.commands, self.programs, strict=True)):
            in_setup = index < len(config.setup)
            if not in_setup:
                for stale in self._named_junit(sandbox.site.tree):
                    remove(stale)
                support.clock.touch()
                env = env | support.reporting(
                    sandbox, only_python=bool(config.junit), fallback=self._can_ask_for_junit()
                )
            output(f"$ {text.strip()}\n".encode())
            command = Command(
                supported(program.argv(sandbox)),
                env=env,
                stdout=output,
                stderr=output,
                access=Access(
                    writable=(support.reports,),
                    readable=(support.programs, *program.files),
                    hosts=tuple(config.allow_hosts),
                    any_host=config.network and not config.allow_hosts,
                ),
                linger=in_setup,
                shares_tmpdir=bool(config.setup),
            )
            kept = self._access_of_setup(sandbox, support, program) if in_setup else Access()
            refused = sandbox.refused_hosts()
            try:
                with sandbox.granting(kept):
                    ended = sandbox.run(command, deadline)
            except TrialError as error:
                if error.kind is not Failure.LIMIT:
                    raise
                ended = _TOO_MUCH_OUTPUT
            if kept.open_network == "all but forges":
                for host, times in (sandbox.refused_hosts() - refused).items():
                    if auto.holds_code(sandbox.spec, host):
                        setup.refused_forges[host] += times
            if not ended.ok:
                setup.failed_with = kept if in_setup else None
                break
        # What the setup left running must not write to the log or the report any more.
        sandbox.close()
        return ended, in_setup

    def _variables(self, sandbox: Sandbox, support: Support) -> dict[str, str]:
        subject, tree = self.subject, sandbox.inside(sandbox.site.tree)
        own = {n: v for n, v in subject.variables.own.items() if n not in NOT_FOR_AGENTS_CODE}
        agent_tree = subject.sandbox.inside(subject.path)
        places = {"WORKSPACE_DIR": tree, "REPO_DIR": tree}
        return own | places | support.variables(sandbox, agent_tree)

    def _can_ask_for_junit(self) -> bool:
        if self.config.junit:
            return False
        files = [path for path in self.builder.files if PYTEST_SETTINGS.fullmatch(path)]
        settings = read_files(self.subject.workspace.trees, self.builder.files, files).values()
        return not any(b"no:junitxml" in text for text in (self.config.command.encode(), *settings))

    def _named_junit(self, folder: Path) -> list[Path]:
        found = (path for pattern in self.config.junit for path in folder.glob(pattern))
        inside = (path for path in found if path.parent.resolve().is_relative_to(folder.resolve()))
        return sorted({path for path in inside if not is_real_folder(path)})

    def _read_reports(self, support: Support, folder: Path, tree: str) -> Report:
        trees = self.subject.workspace.trees
        entries = trees.entries(tree)
        reader = ReportReader(self.subject.redactor, entries, partial(read_files, trees, entries))
        report = reader.report
        # With `junit`, the ids are those of that report, as they are in a stored must_pass.
        events = "pytest-*.jsonl" if self.config.junit else "*.jsonl"
        try:
            for pattern, read in (
                (events, reader.read_events),
                ("go-*.txt", reader.read_go),
                ("cargo-*.txt", reader.read_cargo),
                ("ctest-*.xml", reader.read_junit),
                ("bun-*.xml", reader.read_junit),
            ):
                for path in sorted(support.reports.glob(pattern)):
                    read(path)
            for path in self._named_junit(folder):
                reader.read_junit(path)
            if not report.runners:
                reader.read_junit(support.fallback_report)
            if not report.runners and not self.config.junit:
                for path in _new_junit(folder, support.clock.stat().st_mtime_ns):
                    if str(path.relative_to(folder)) not in entries:
                        reader.read_junit(path)
        except OSError as error:
            report.flaw = f"the report cannot be read: {error.strerror}"
        return report

    def _ending(
        self, ended: Exit, report: Report, in_setup: bool, seconds: float
    ) -> tuple[Ending, str]:
        who = "the setup" if in_setup else "the command"
        if ended.timed_out:
            return "timed_out", f"{who} was still running after {seconds:.3g} s"
        if ended is _TOO_MUCH_OUTPUT:
            return "crashed", f"{who} was stopped for printing too much"
        if ended.out_of_memory and not ended.ok:
            return "crashed", f"{who} was killed at the memory limit"
        if in_setup:
            return "setup_failed", f"the setup exited with {ended.code}"
        if ended.code in _SIGNALS and not report.is_counted_by(ended.code):
            return "crashed", f"the command was killed by signal {ended.code - 128}"
        if ended.code in _NOT_STARTED and not report.is_counted_by(ended.code):
            return "not_started", f"the command could not be started (exit {ended.code})"
        if report.flaw:
            return "incomplete", f"{report.flaw} (exit {ended.code})"
        if lacking := self._lacking(report):
            return "no_report", f"the command exited with {ended.code} and wrote {lacking}"
        if report.runners and not report.outcomes:
            return "no_tests", f"the command ran no test (exit {ended.code})"
        return "finished", ""

    def _lacking(self, report: Report) -> str | None:
        config = self.config
        if config.junit and "junit" not in report.runners:
            return f"no {', '.join(config.junit)}"
        expected = config.must_pass or MENTIONS_PYTEST.search(config.command)
        return "no report of its tests" if expected and not report.runners else None


def _new_junit(folder: Path, since_ns: int) -> Iterator[Path]:
    """Yield the junit files that the command wrote, such as Maven's and Gradle's."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            name for name in folders if name != ".git" and not is_cache_folder(name)
        )
        for name in sorted(name for name in names if name.endswith(".xml")):
            path = Path(parent, name)
            is_new = (
                not path.is_symlink() and path.is_file() and path.stat().st_mtime_ns >= since_ns
            )
            if is_new and is_junit(path):
                yield path


def _check_space(tree: Path, log: Path) -> bool:
    """Raise if the disk is full. Otherwise say whether the output speaks of a full disk."""
    with log.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as output:
        is_spoken_of = any(output.find(words) >= 0 for words in _NO_SPACE)
    for folder in (tree.parent, Path(tempfile.gettempdir())):
        free = disk.free_bytes(folder)
        if disk.is_full(folder) or (is_spoken_of and free and free < _NEARLY_FULL_BYTES):
            raise full_disk(f"the disk of {folder} is full")
    return is_spoken_of


def full_disk(what: str) -> TrialError:
    advice = "Free some space. --yb-resume then scores the agent's work without running it again"
    return TrialError(Failure.DISK_FULL, f"{what}, so the tests could not run. {advice}")
