"""The calls of one judge on one change, and what they cost."""

import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_youbencha.agents.base import Agent, Job
from pytest_youbencha.agents.jsonvalue import is_plain_file
from pytest_youbencha.agents.runner import run_agent
from pytest_youbencha.core.errors import MEANINGS, Failure, TrialError
from pytest_youbencha.core.folders import remove, replacing, write_atomically
from pytest_youbencha.core.redaction import Masking, RedactingStream
from pytest_youbencha.core.trial import slug
from pytest_youbencha.core.usage import Spend, total
from pytest_youbencha.evaluators.base import Subject
from pytest_youbencha.evaluators.judging import prompt
from pytest_youbencha.evaluators.judging.reply import Reply, UnusableReplyError, read_reply
from pytest_youbencha.results.check import Artifact
from pytest_youbencha.results.transcript import AgentResult


@dataclass
class Session:
    judge: Agent
    subject: Subject
    tree: str
    patch: Path
    seconds: float
    """For each call."""
    reference: Path | None = None
    """The reference's patch, for a judge that may see it."""
    results: list[AgentResult] = field(default_factory=list)
    artifacts: list[Artifact] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _calling: bool = False

    @property
    def spend(self) -> Spend:
        # A call that broke off left no account of what it cost.
        unknown = [Spend()] if self._calling else []
        return total([*(result.spend for result in self.results), *unknown])

    def sample(self, question: str, keys: Collection[str]) -> Reply:
        """One verdict. A reply that cannot be used is asked for once more."""
        try:
            return self._reply(question, keys)
        except UnusableReplyError as error:
            first = str(error)
        self.warnings.append(f"the judge was asked again, as its reply could not be used: {first}")
        try:
            return self._reply(prompt.ask_again(question, first), keys)
        except UnusableReplyError as second:
            causes = first if first == str(second) else f"first {first}; then {second}"
            message = f"the judge's reply could not be used, twice: {causes}"
            raise TrialError(Failure.NO_VERDICT, message) from None

    def _reply(self, question: str, keys: Collection[str]) -> Reply:
        result = self._call(question)
        if result.fault and result.fault.kind == Failure.INTERRUPTED:
            raise TrialError(Failure.INTERRUPTED, "stopped while the judge worked")
        if result.timed_out:
            own = f"its timeout ({self.seconds:g} s)"
            limit = "the trial's timeout" if self.subject.deadline.expired else own
            cause = f" {result.fault.message}" if result.fault else ""
            raise TrialError(Failure.TIMEOUT, f"the judge reached {limit}{cause}")
        if result.fault:
            label = MEANINGS[result.fault.kind].label.replace("agent", "judge")
            raise TrialError(Failure.NO_VERDICT, f"{label}: {result.fault.message}")
        if result.limit_reached:
            raise TrialError(
                Failure.NO_VERDICT, f"the judge reached its {result.limit_reached} limit"
            )
        return read_reply(result.final_message, keys, self._agent_text)

    def _call(self, question: str) -> AgentResult:
        subject, label = self.subject, f"call-{len(self.results) + 1}"
        subject.deadline.require("the judge worked")
        allowance = self._allowance()
        scratch = subject.workspace.folder.work / f"{slug(subject.name)}-{label}-scratch"
        with subject.own_tree(self.tree, label) as sandbox:
            self._redact_changed_files(sandbox.site.tree)
            message = subject.redactor.text(subject.agent.final_message)
            write_atomically(sandbox.site.tree / prompt.MESSAGE_FILE, message)
            shutil.copyfile(self.patch, sandbox.site.tree / prompt.PATCH_FILE)
            if self.reference:
                shutil.copyfile(self.reference, sandbox.site.tree / prompt.REFERENCE_FILE)
            places = dict.fromkeys(("WORKSPACE_DIR", "REPO_DIR"), sandbox.inside(sandbox.site.tree))
            self.judge.variables = self.judge.variables.including(places)
            job = Job(
                question,
                sandbox,
                subject.deadline.within(self.seconds),
                subject.output / label,
                scratch,
                subject.redactor,
                attempt=subject.trial.attempt,
                read_only=True,
                max_cost_usd=allowance,
                rates=subject.trial.rates,
            )
            self._calling = True
            self.results.append(run_agent(self.judge, job, start_over=lambda: None))
            self._calling = False
        remove(scratch)
        self.warnings += self.results[-1].warnings
        reply = self.results[-1].final_message
        self.artifacts += [
            subject.artifact(job.output / "prompt.md", "md", "What the judge was asked"),
            subject.save(f"{label}/reply.md", reply, "What the judge replied"),
        ]
        return self.results[-1]

    def _redact_changed_files(self, tree: Path) -> None:
        """Keep a secret that the agent wrote into a file from the judge's model."""
        for changed in self.subject.change.files:
            path = tree / changed.path
            if is_plain_file(path, tree) and not path.is_symlink():
                mode = path.stat().st_mode
                with path.open("rb") as source, replacing(path) as target:
                    stream = RedactingStream(self.subject.redactor, target.write, Masking.KNOWN)
                    while chunk := source.read(1 << 20):
                        stream.write(chunk)
                    stream.flush()
                path.chmod(mode)

    def _allowance(self) -> float | None:
        if self.subject.max_cost_usd is None:
            return None
        left = self.subject.max_cost_usd - self.spend.known_usd
        if left <= 0 and not self.judge.costless:
            raise TrialError(Failure.BUDGET, "the budget was spent before the judge had finished")
        return left

    def _agent_text(self) -> Iterator[bytes]:
        yield self.subject.redactor.text(self.subject.agent.final_message).encode(errors="replace")
        with self.patch.open("rb") as file:
            yield from iter(lambda: file.read(1 << 20), b"")
