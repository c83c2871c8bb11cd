"""Calls the judge once for each question, and keeps each reply in the store as it comes."""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import as_completed
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_youbencha.agents.instructions import INSTRUCTION_FILES
from pytest_youbencha.analysis.adherence import Judgement
from pytest_youbencha.authoring.ablation.question import Questions
from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.errors import MEANINGS, Failure, TrialError
from pytest_youbencha.core.folders import remove, write_atomically
from pytest_youbencha.core.trial import AgentSpec, Setup, Step, Trial, Variant, setup_id
from pytest_youbencha.core.usage import CHARACTERS_PER_TOKEN, Tokens, Usage
from pytest_youbencha.evaluators.judging.reply import UnusableReplyError
from pytest_youbencha.evaluators.judging.review import ask_again
from pytest_youbencha.options import Options
from pytest_youbencha.results.prices import price
from pytest_youbencha.runner.live import smallest
from pytest_youbencha.session.budget import Budget
from pytest_youbencha.session.trials import TrialRunner
from pytest_youbencha.store.entries import JUDGEMENTS, UNREADABLE
from pytest_youbencha.store.store import default_stores

_CALLS_AT_ONCE = 4
_SECONDS = 300


class RuleJudge:
    """An agent with no instruction file and no tool that writes, in a folder with no attempt."""

    def __init__(
        self, agent: AgentSpec, questions: Questions, like: Trial, options: Options
    ) -> None:
        """It gets the sandbox, the prices and the store of the trial `like`."""
        self.name = setup_id(agent.type, agent.model)
        self._agent = agent
        self._questions = questions
        bare = Variant("", remove=INSTRUCTION_FILES)
        self.trial = replace(like, setup=Setup(f"judge-{self.name}", (Step(agent),), bare))
        self._options = options
        store = options.store or like.store or default_stores(options.project)[0]
        self._folder = store / JUDGEMENTS

    def price(self, characters: int) -> float | None:
        """Return what it costs to send so much text. The CLI's own and the replies come on top."""
        usage = Usage({"": Tokens(input=characters // CHARACTERS_PER_TOKEN)})
        return price(usage, self._agent.model, self.trial.rates).usd

    def unanswered(self, questions: Iterable[str]) -> list[str]:
        """Return the questions that would be paid for. Equal ones are asked once."""
        return [question for question in dict.fromkeys(questions) if self._next_call(question)]

    def judgement(self, question: str) -> Judgement | None:
        """Return the stored judgement. None if there is none, or both replies were unusable."""
        return self._follow_replies(question)[0]

    def answer(
        self, questions: Iterable[str], budget: Budget, on_answer: Callable[[], None]
    ) -> None:
        """Ask these questions. A call that fails ends it, and the others' replies are kept."""
        scratch = Cache.DOCTOR.path / uuid.uuid4().hex[:8]
        setup = self.trial.setup
        trial = smallest(self.trial, setup, self._options.registry, scratch)
        trial = replace(
            trial, setup=setup, agent_timeout_s=_SECONDS, read_only=True, delete_workspace=True
        )
        failures: list[TrialError] = []

        def ask(runner: TrialRunner, question: str) -> None:
            # The calls that are under way when another fails are paid for, so they may finish.
            while not failures and (text := self._next_call(question)):
                try:
                    self._call(runner, trial, text)
                except TrialError as error:
                    failures.append(error)

        try:
            with TrialRunner.for_command(self._options, _CALLS_AT_ONCE, budget) as runner:
                for call in as_completed([runner.submit(ask, runner, one) for one in questions]):
                    call.result()
                    if not failures:
                        on_answer()
        finally:
            remove(scratch)
        if failures:
            raise failures[0]

    def _call(self, runner: TrialRunner, trial: Trial, text: str) -> None:
        task = replace(trial.task, prompt=text, prompt_has_variables=False)
        run = runner.run(replace(trial, task=task), self._options.registry)
        if run.error or run.work.timed_out:
            error = run.error or TrialError(Failure.TIMEOUT, "it did not answer")
            label = MEANINGS[error.kind].label.replace("agent", "judge")
            raise TrialError(
                error.kind, f"{self.name}: {label}: {run.redactor.text(error.message)}"
            )
        result = run.work.agent_result
        reply = run.redactor.text(result.final_message)
        kept = {"judge": self.name, "model": result.model, "cost_usd": run.work.spend.usd}
        write_atomically(self._file_of(text), json.dumps({**kept, "reply": reply}, indent=2))

    def _next_call(self, question: str) -> str | None:
        return self._follow_replies(question)[1]

    def _follow_replies(self, question: str) -> tuple[Judgement | None, str | None]:
        """Return the judgement, or else the text to send next. An unusable reply gets one more."""
        text = question
        for _ in range(2):
            if (reply := self._stored_reply(text)) is None:
                return None, text
            try:
                return self._questions.read(reply), None
            except UnusableReplyError as problem:
                text = ask_again(question, str(problem))
        return None, None

    def _stored_reply(self, text: str) -> str | None:
        with suppress(*UNREADABLE):
            return str(json.loads(self._file_of(text).read_bytes())["reply"])
        return None

    def _file_of(self, text: str) -> Path:
        agent = self._agent
        asked = json.dumps([agent.type, agent.model, agent.effort, agent.config, text], default=str)
        return self._folder / f"{hashlib.sha256(asked.encode()).hexdigest()[:32]}.json"
