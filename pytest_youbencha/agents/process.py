"""Agents that are programs: an adapter builds the command and parses the output."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from pytest_youbencha.agents.base import Agent, Job
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.results.transcript import AgentResult, Fault, iso_time
from pytest_youbencha.sandbox.base import Access, Command, Exit, Sink, discard
from pytest_youbencha.sandbox.processes.output import Lines, OutputFile, tee
from pytest_youbencha.sandbox.supervisor import RECEIPT_VARIABLE

_RECEIPT = ".exited"


@dataclass(frozen=True)
class Launch:
    """How to start an agent. Its prompt goes to stdin, which is then closed."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    access: Access = field(default_factory=Access)
    """What the program itself needs. The job's folders and `allow_hosts` are added to it."""
    stdin: str | None = None
    """Sent in place of the prompt."""
    cwd: Path | None = None
    """A folder in the job's scratch space, in place of the tree."""
    on_line: Callable[[bytes], None] | None = None
    """Sees each line of stdout and stderr. A `TrialError` from it stops the program."""


class OutputParser(ABC):
    """Reads one call's stdout as it arrives, in bounded memory."""

    @abstractmethod
    def feed(self, chunk: bytes) -> None: ...

    def feed_stderr(self, chunk: bytes) -> None:  # noqa: B027
        """Read stderr too, for a program that tells of trouble only there."""

    @abstractmethod
    def finish(self, ended: Exit, stderr: str) -> AgentResult:
        """Return the result, given stderr's last lines. The caller adds how it exited."""


class ProcessAgent(Agent):
    @abstractmethod
    def launch(self, job: Job) -> Launch: ...

    @abstractmethod
    def parser(self, job: Job) -> OutputParser: ...

    def run(self, job: Job) -> AgentResult:
        launch, parser = self.launch(job), self.parser(job)
        write_atomically(job.output / "command.txt", job.redactor.text(shlex.join(launch.argv)))
        stopped = None
        with (
            OutputFile(job.output / "stdout.log", job.redactor, job.echo) as stdout,
            OutputFile(job.output / "stderr.log", job.redactor, job.echo) as stderr,
        ):
            command = self._command(
                launch,
                job,
                stdout=tee(stdout, parser.feed, _watching(launch)),
                stderr=tee(stderr, parser.feed_stderr, _watching(launch)),
            )
            receipt = {RECEIPT_VARIABLE: f"{job.sandbox.inside(job.scratch)}/{_RECEIPT}"}
            command = replace(command, env={**command.env, **receipt})
            try:
                ended = job.sandbox.run(command, job.deadline)
            except KeyboardInterrupt:
                # What was said and used so far is still wanted. The caller raises it again.
                job.deadline.cancel()
                ended = Exit(130, timed_out=True)
            except TrialError as error:
                ended, stopped = Exit(137, timed_out=True), Fault(error.kind, error.message)
        result = parser.finish(ended, stderr.tail(40))
        result.exit_code, result.timed_out = ended.code, ended.timed_out
        if stopped:
            # A parser also stops a program that has reached a limit and would go on trying.
            result.fault, result.timed_out = None if result.limit_reached else stopped, False
        elif ended.out_of_memory and not ended.ok:
            result.fault = Fault(Failure.LIMIT, "the agent was killed at the memory limit")
        return result

    def recover(self, job: Job) -> AgentResult | None:
        """Read a call from its raw output, if it exited with 0 just as its run was killed."""
        receipt = job.scratch / _RECEIPT
        if not receipt.is_file():
            return None
        parser = self.parser(job)
        try:
            for name, feed in (("stdout.log", parser.feed), ("stderr.log", parser.feed_stderr)):
                with (job.output / name).open("rb") as file:
                    while chunk := file.read(1 << 20):
                        feed(chunk)
        except TrialError:
            return None
        result = parser.finish(Exit(0), "")
        began, ended = (job.output / "command.txt").stat().st_mtime, receipt.stat().st_mtime
        result.started_at, result.completed_at = (
            iso_time(datetime.fromtimestamp(seconds, UTC)) for seconds in (began, ended)
        )
        result.duration_ms = round((ended - began) * 1000)
        # The output is redacted, and its last lines may never have reached the file.
        result.message_is_whole = False
        return result

    def _command(self, launch: Launch, job: Job, *, stdout: Sink, stderr: Sink) -> Command:
        return Command(
            launch.argv,
            cwd=launch.cwd,
            env={**job.env, **self.variables.expand_all(self.spec.env), **launch.env},
            stdin=(launch.stdin or job.prompt).encode("utf-8", "replace"),
            stdout=stdout,
            stderr=stderr,
            access=self._access(launch.access, job),
        )

    def _access(self, own: Access, job: Job) -> Access:
        return replace(
            own,
            writable=(*own.writable, job.scratch, *job.writable),
            hosts=(*own.hosts, *self.spec.allow_hosts, *job.sandbox.spec.allow_hosts),
            variables=(*own.variables, *self.spec.required_env),
        )


def _watching(launch: Launch) -> Sink:
    return Lines(launch.on_line) if launch.on_line else discard
