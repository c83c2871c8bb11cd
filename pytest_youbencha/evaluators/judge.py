"""`agentic-judge`: an agent with read-only tools scores the change against assertions."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.agents.definitions import find_definition
from pytest_youbencha.core.errors import ConfigError, TrialError
from pytest_youbencha.core.folders import replacing
from pytest_youbencha.core.redaction import Masking, RedactingStream, Redactor
from pytest_youbencha.core.textfile import read_text
from pytest_youbencha.core.trial import AgentSpec, slug
from pytest_youbencha.core.words import one_line
from pytest_youbencha.evaluators.base import Evaluator, Plan, Subject
from pytest_youbencha.evaluators.judging import prompt, tree
from pytest_youbencha.evaluators.judging.config import BUILT_IN_AGENT, JudgeConfig, settled
from pytest_youbencha.evaluators.judging.reply import Reply
from pytest_youbencha.evaluators.judging.session import Session
from pytest_youbencha.results.check import Check, Score
from pytest_youbencha.results.transcript import shorten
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
    def uses_reference(cls, config: Mapping[str, Any]) -> bool:
        return bool(config.get("reference"))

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
            found = tree.definitions_of(task, self._judge.definition_folders)
            if name != BUILT_IN_AGENT or tree.defines(found, name):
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
        if name and not tree.defines(self._definitions, name):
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
        review_tree, set_back = tree.review_tree(change, self._definitions)
        patch = subject.workspace.folder.scratch / f"{slug(subject.name)}.patch"
        _write_patch(change, patch, subject.redactor)
        reference = None
        if config.reference:
            assert subject.reference
            reference = prompt.Patch(subject.reference, patch.with_suffix(".reference"))
            _write_patch(reference.change, reference.file, subject.redactor)
        question = prompt.ask(
            task=subject.prompt,
            assertions=config.to_score,
            instructions=self._instructions,
            work=prompt.Patch(change, patch),
            reference=reference,
            message=subject.redactor.text(subject.agent.final_message),
            set_back=set_back,
        )
        seconds, shown = config.timeout / 1000, reference.file if reference else None
        session = Session(self._judge, subject, review_tree, patch, seconds, shown)
        try:
            replies = [session.sample(question, config.to_score) for _ in range(config.samples)]
            check = self._verdict(replies, subject.redactor.text)
        except TrialError as error:
            message, *details = error.message.splitlines()
            check = Check("error", message, details=details, failure=error.kind)
        check.spend, check.artifacts = session.spend, session.artifacts
        check.warnings = [*check.warnings, *dict.fromkeys(session.warnings)]
        check.metrics |= {"judge": self._about(session), "set_back": set_back[:50]}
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

    def _about(self, session: Session) -> dict[str, Any]:
        last = session.results[-1] if session.results else None
        return {
            "type": self._judge.name,
            "model": last.model if last else self._judge.spec.model,
            "version": last.version if last else self._judge.version,
            "calls": len(session.results),
        }


def _write_patch(change: Change, path: Path, redactor: Redactor) -> None:
    with replacing(path) as file:
        stream = RedactingStream(redactor, file.write, Masking.KNOWN)
        change.trees.write_patch(change.start, change.end, stream.write, binary=False)
        stream.flush()


def _against_threshold(score: Score) -> str:
    sign = ">=" if score.passed else "<"
    return f"{score.name} {score.value:.12g} {sign} threshold {score.threshold:.12g}"


def _explained(key: str, score: Score) -> str:
    low, high, count = min(score.samples), max(score.samples), len(score.samples)
    spread = f" (median of {count}, from {low:g} to {high:g})" if count > 1 else ""
    return f"{key} {score.value:g}{spread}: {one_line(score.reason) or 'no reason was given'}"
