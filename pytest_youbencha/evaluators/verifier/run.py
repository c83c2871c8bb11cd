"""One run of the setup and the command on one tree."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.folders import is_real_folder, remove
from pytest_youbencha.core.trial import slug
from pytest_youbencha.core.variables import NOT_FOR_AGENTS_CODE
from pytest_youbencha.evaluators.base import Subject
from pytest_youbencha.evaluators.verifier import dependencies
from pytest_youbencha.evaluators.verifier.commands import PYTEST_SETTINGS
from pytest_youbencha.evaluators.verifier.config import TestsConfig
from pytest_youbencha.evaluators.verifier.python import (
    MENTIONS_PYTEST,
    PythonSupport,
    fence_in,
    supported,
)
from pytest_youbencha.evaluators.verifier.report import Report
from pytest_youbencha.evaluators.verifier.tree import TreeBuilder
from pytest_youbencha.sandbox.base import Access, Command, Exit, Sandbox
from pytest_youbencha.sandbox.processes.output import OutputFile
from pytest_youbencha.sandbox.processes.program import Program

_SIGNALS = range(129, 160)
_NOT_STARTED = (126, 127)
_TOO_MUCH_OUTPUT = Exit(137)


@dataclass(frozen=True)
class Run:
    exit: Exit
    report: Report
    ending: str
    """`finished` if the tests came to a result, whether good or bad. Else what broke."""
    problem: str
    """The same in words."""
    seconds: float
    log: Path
    tail: str

    @property
    def finished(self) -> bool:
        return self.ending == "finished"


@dataclass(frozen=True)
class Runner:
    config: TestsConfig
    subject: Subject
    builder: TreeBuilder
    programs: Sequence[Program]
    """Those of the setup, then the command."""

    def run(self, tree: str, label: str, deadline: Deadline, seconds: float | None = None) -> Run:
        subject, builder = self.subject, self.builder
        support = PythonSupport(subject.workspace.folder.scratch / f"{slug(subject.name)}-{label}")
        log = subject.output / ("output.log" if label == "agent" else f"output-{label}.log")
        report, allowed = Report(subject.redactor), seconds or self.config.timeout_ms / 1000
        try:
            with subject.own_tree(tree, label) as sandbox:
                dependencies.install(subject.workspace, sandbox, builder.environments, deadline)
                support.write({*builder.files, *builder.by_reference})
                fence_in(sandbox.site.tree.parent)
                began, limit = time.monotonic(), deadline.within(allowed)
                with OutputFile(log, subject.redactor) as output:
                    ended, in_setup = self._run_all(sandbox, support, output, limit)
                took = time.monotonic() - began
                if not in_setup:
                    self._read(report, support, sandbox.site.tree, tree)
        finally:
            remove(support.folder)
        if deadline.cancelled:
            deadline.require("the tests ran")
        ending, problem = self._ending(ended, report, in_setup, took)
        return Run(ended, report, ending, problem, took, log, output.tail())

    def _run_all(
        self, sandbox: Sandbox, support: PythonSupport, output: OutputFile, deadline: Deadline
    ) -> tuple[Exit, bool]:
        """The last exit, and whether it is that of a setup command."""
        config, texts = self.config, [*self.config.setup, self.config.command]
        env = self._environment(sandbox, support)
        for index, (text, program) in enumerate(zip(texts, self.programs, strict=True)):
            in_setup = index < len(config.setup)
            if not in_setup:
                for stale in self._junit_files(sandbox.site.tree):
                    remove(stale)
                env = env | support.reporting(sandbox, fallback=self._can_ask_for_junit())
            output(f"$ {text.strip()}\n".encode())
            command = Command(
                supported(program.argv(sandbox)),
                env=env,
                stdout=output,
                stderr=output,
                access=Access(
                    writable=(support.reports,),
                    readable=(support.modules, *program.files),
                    hosts=tuple(config.allow_hosts),
                    any_host=config.network and not config.allow_hosts,
                ),
                linger=in_setup,
            )
            try:
                ended = sandbox.run(command, deadline)
            except TrialError as error:
                if error.kind is not Failure.LIMIT:
                    raise
                ended = _TOO_MUCH_OUTPUT
            if not ended.ok:
                break
        # What the setup left running must not write to the log or the report any more.
        sandbox.close()
        return ended, in_setup

    def _environment(self, sandbox: Sandbox, support: PythonSupport) -> dict[str, str]:
        subject, tree = self.subject, sandbox.inside(sandbox.site.tree)
        own = {n: v for n, v in subject.variables.own.items() if n not in NOT_FOR_AGENTS_CODE}
        agent_tree = subject.sandbox.inside(subject.path)
        places = {"WORKSPACE_DIR": tree, "REPO_DIR": tree}
        return own | places | support.environment(sandbox, agent_tree)

    def _can_ask_for_junit(self) -> bool:
        if self.config.junit:
            return False
        subject = self.subject
        files = [path for path in self.builder.files if PYTEST_SETTINGS.fullmatch(path)]
        texts = [self.config.command.encode(), *(subject.change.before(f) or b"" for f in files)]
        return not any(b"no:junitxml" in text for text in texts)

    def _junit_files(self, tree: Path) -> list[Path]:
        found = (path for pattern in self.config.junit for path in tree.glob(pattern))
        inside = (path for path in found if path.parent.resolve().is_relative_to(tree.resolve()))
        return sorted({path for path in inside if not is_real_folder(path)})

    def _read(self, report: Report, support: PythonSupport, folder: Path, tree: str) -> None:
        try:
            for path in sorted(support.reports.glob("pytest-*.jsonl")):
                report.read_pytest(path)
            junit = self._junit_files(folder)
            if not report.sources and not junit and support.fallback_report.exists():
                junit = [support.fallback_report]
            files = self.subject.workspace.trees.entries(tree) if junit else ()
            for path in junit:
                report.read_junit(path, files)
        except OSError as error:
            report.flaw = f"the report cannot be read: {error.strerror}"

    def _ending(
        self, ended: Exit, report: Report, in_setup: bool, seconds: float
    ) -> tuple[str, str]:
        who = "the setup" if in_setup else "the command"
        if ended.timed_out:
            return "timed_out", f"{who} was still running after {seconds:.3g} s"
        if ended is _TOO_MUCH_OUTPUT:
            return "crashed", f"{who} was stopped for printing too much"
        if ended.out_of_memory and not ended.ok:
            return "crashed", f"{who} was killed at the memory limit"
        if in_setup:
            return "setup_failed", f"the setup exited with {ended.code}"
        if ended.code in _SIGNALS:
            return "crashed", f"the command was killed by signal {ended.code - 128}"
        if ended.code in _NOT_STARTED:
            return "not_started", f"the command could not be started (exit {ended.code})"
        if report.flaw:
            return "incomplete", f"{report.flaw} (exit {ended.code})"
        if lacking := self._lacking(report):
            return "no_report", f"the command exited with {ended.code} and wrote {lacking}"
        if report.sources and not report.outcomes:
            return "no_tests", f"the command ran no test (exit {ended.code})"
        return "finished", ""

    def _lacking(self, report: Report) -> str | None:
        config = self.config
        if config.junit and "junit" not in report.sources:
            return f"no {', '.join(config.junit)}"
        expected = config.must_pass or MENTIONS_PYTEST.search(config.command)
        return "no report of its tests" if expected and not report.sources else None
