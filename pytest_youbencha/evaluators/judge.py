"""`agentic-judge`: an agent with read-only tools scores the change against assertions."""

import shutil
import statistics
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_youbencha.agents.base import Agent, Job
from pytest_youbencha.agents.definitions import find_definition
from pytest_youbencha.agents.jsonvalue import is_plain_file
from pytest_youbencha.agents.runner import run_agent
from pytest_youbencha.core.errors import MEANINGS, ConfigError, Failure, TrialError
from pytest_youbencha.core.folders import remove, replacing, write_atomically
from pytest_youbencha.core.redaction import Masking, RedactingStream, Redactor
from pytest_youbencha.core.textfile import read_text
from pytest_youbencha.core.trial import AgentSpec, slug
from pytest_youbencha.core.usage import Spend, total
from pytest_youbencha.core.words import one_line
from pytest_youbencha.evaluators.base import Evaluator, Plan, Subject
from pytest_youbencha.evaluators.judging import review
from pytest_youbencha.evaluators.judging.config import BUILT_IN_AGENT, JudgeConfig, settled
from pytest_youbencha.evaluators.judging.reply import Reply, UnusableReplyError, read_reply
from pytest_youbencha.results.check import Artifact, Check, Score
from pytest_youbencha.results.transcript import AgentResult, shorten
from pytest_youbencha.workspace.trees import Change
from pytest_youbencha.workspace.workspace import Workspace

_LONGEST_REASON = 2000


class AgenticJudge(Evaluator):
    name = "agentic-judge"
    Config = JudgeConfig
    takes_suffix = True
    runs_programs = True
    config: JudgeConfig

    @classmethod
    def settle(
        cls,
        config: dict[str, Any],
        agents: Sequence[AgentSpec],
        agent_class: Callable[[str], type[Agent]],
    ) -> dict[str, Any]:
        return settled(config, agents, agent_class)

    @classmethod
    def agents_used(cls, config: Mapping[str, Any]) -> list[str]:
        return [config["type"]]

    def get_ready(self, plan: Plan) -> None:
        config, task = self.config, plan.trial.task
        assert config.type
        if config.reference and not task.reference:
            raise ConfigError("the judge has 'reference: true', and the task has no reference")
        spec = AgentSpec(config.type, config.model, config.effort, config=config.config)
        self._judge, self._definitions = plan.make_agent(spec), {}
        if name := config.agent_name:
            found = review.definitions_of(task, self._judge.definition_folders)
            if name != BUILT_IN_AGENT or review.defines(found, name):
                self._judge = plan.make_agent(replace(spec, agent_name=name))
                self._definitions = found
        file = config.prompt_file
        self._instructions = read_text(file) if file else config.prompt or ""
        try:
            self._judge.get_ready(task.file.parent, plan.deadline, plan.pin)
        except TrialError as error:
            raise TrialError(error.kind, f"for the judge: {error.message}") from None

    def accept_start(self, workspace: Workspace) -> None:
        name = self._judge.spec.agent_name
        if name and not review.defines(self._definitions, name):
            folders = [f for f in self._judge.definition_folders if f not in self._definitions]
            try:
                find_definition(name, workspace.path, folders)
            except ConfigError:
                raise ConfigError(
                    f"the judge's agent_name '{name}' is defined neither in the project nor in "
                    f"the repository. Add {self._judge.definition_folders[0]}/{name}.md"
                ) from None

    def agents(self) -> list[Agent]:
        return [self._judge]

    def identity_files(self) -> list[Path]:
        return [*self._definitions.values(), *self._judge.identity_files()]

    def evaluate(self, subject: Subject) -> Check:
        config, change = self.config, subject.change
        review_tree, set_back = review.review_tree(change, self._definitions)
        patch = subject.workspace.folder.scratch / f"{slug(subject.name)}.patch"
        _write_patch(change, patch, subject.redactor)
        reference = None
        if config.reference:
            assert subject.reference
            reference = review.Patch(subject.reference, patch.with_suffix(".reference"))
            _write_patch(reference.change, reference.file, subject.redactor)
        question = review.ask(
            task=subject.prompt,
            assertions=config.to_score,
            instructions=self._instructions,
            work=review.Patch(change, patch),
            reference=reference,
            message=subject.redactor.text(subject.agent.final_message),
            set_back=set_back,
        )
        seconds, shown = config.timeout / 1000, reference.file if reference else None
        calls = _JudgeCalls(self._judge, subject, review_tree, patch, seconds, shown)
        try:
            replies = [calls.sample(question, config.to_score) for _ in range(config.samples)]
            check = self._verdict(replies, subject.redactor.text)
        except TrialError as error:
            message, *details = error.message.splitlines()
            check = Check("error", message, details=details, failure=error.kind)
        check.spend, check.artifacts = calls.spend, calls.artifacts
        check.warnings = [*check.warnings, *dict.fromkeys(calls.warnings)]
        check.metrics |= {"judge": self._about(calls), "set_back": set_back[:50]}
        return check

    def _verdict(self, replies: list[Reply], redacted: Callable[[str], str]) -> Check:
        scores = {key: self._score(key, replies, redacted) for key in self.config.to_score}
        low = [score for score in scores.values() if not score.passed]
        split = [
            key
            for key, score in scores.items()
            if min(score.samples) < self.config.threshold_of(key) <= max(score.samples)
        ]
        return Check.of(
            not low,
            "; ".join(map(_against_threshold, low or scores.values())),
            causes=[score.text for score in low],
            scores=list(scores.values()),
            assertions={key: score.value for key, score in scores.items()},
            metrics={
                "lowest_score": min(score.value for score in scores.values()),
                "thresholds": {key: score.threshold for key, score in scores.items()},
                "reasons": {key: score.reason for key, score in scores.items()},
                "samples": {key: score.samples for key, score in scores.items()},
                "spread": {
                    k: round(max(s.samples) - min(s.samples), 12) for k, s in scores.items()
                },
            },
            details=[_explained(key, score) for key, score in scores.items()],
            warnings=[f"the samples fall on both sides of the threshold of {key}" for key in split],
        )

    def _score(self, key: str, replies: list[Reply], redacted: Callable[[str], str]) -> Score:
        samples = [reply.scores[key] for reply in replies]
        # Rounded, since the mean of 0.6 and 0.8 must reach 0.7.
        median = round(statistics.median(samples), 12)
        typical = min(replies, key=lambda reply: abs(reply.scores[key] - median))
        reason = shorten(redacted(typical.reasons[key] or typical.message), _LONGEST_REASON)
        threshold, text = self.config.threshold_of(key), self.config.to_score[key].text
        return Score(key, median, median >= threshold, text, threshold, reason, samples)

    def _about(self, calls: "_JudgeCalls") -> dict[str, Any]:
        last = calls.results[-1] if calls.results else None
        return {
            "type": self._judge.name,
            "model": last.model if last else self._judge.spec.model,
            "version": last.version if last else self._judge.version,
            "calls": len(calls.results),
        }


@dataclass
class _JudgeCalls:
    """The calls of one judge on one change, and what they cost."""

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
        """Return one verdict. A reply that cannot be used is asked for once more."""
        try:
            return self._reply(question, keys)
        except UnusableReplyError as error:
            first = str(error)
        self.warnings.append(f"the judge was asked again, as its reply could not be used: {first}")
        try:
            return self._reply(review.ask_again(question, first), keys)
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
            write_atomically(sandbox.site.tree / review.MESSAGE_FILE, message)
            shutil.copyfile(self.patch, sandbox.site.tree / review.PATCH_FILE)
            if self.reference:
                shutil.copyfile(self.reference, sandbox.site.tree / review.REFERENCE_FILE)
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


def _write_patch(change: Change, path: Path, redactor: Redactor) -> None:
    with replacing(path) as file:
        stream = RedactingStream(redactor, file.write, Masking.KNOWN)
        change.write_patch(stream.write, binary=False)
        stream.flush()


def _against_threshold(score: Score) -> str:
    sign = ">=" if score.passed else "<"
    return f"{score.name} {score.value:.12g} {sign} threshold {score.threshold:.12g}"


def _explained(key: str, score: Score) -> str:
    low, high, count = min(score.samples), max(score.samples), len(score.samples)
    spread = f" (median of {count}, from {low:g} to {high:g})" if count > 1 else ""
    return f"{key} {score.value:g}{spread}: {one_line(score.reason) or 'no reason was given'}"
