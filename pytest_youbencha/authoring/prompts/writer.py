"""Has an agent write a task's prompt as a user would have reported it, and then check it."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from pydantic import ValidationError

from pytest_youbencha.authoring.agent_choice import agent_named
from pytest_youbencha.authoring.editing import edit_text, write_key
from pytest_youbencha.authoring.prompts import check
from pytest_youbencha.authoring.prompts.lint import Linter
from pytest_youbencha.authoring.validation.run import carry_over
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.folders import data_folder, write_atomically
from pytest_youbencha.core.trial import Setup, Step, Trial
from pytest_youbencha.core.usage import CHARACTERS_PER_TOKEN, Tokens, Usage
from pytest_youbencha.core.words import count, dollars
from pytest_youbencha.formats.berbench import fingerprint
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.documents import user_rates
from pytest_youbencha.formats.berbench.evaluation import TaskFormat
from pytest_youbencha.formats.berbench.tasks import BenchTask
from pytest_youbencha.options import Options
from pytest_youbencha.planning.planner import Planner
from pytest_youbencha.results.prices import price
from pytest_youbencha.runner.run import TrialRun
from pytest_youbencha.session.trials import TrialRunner

ORIGINAL = "prompt.original.md"
_LONGEST_PATCH = 40_000
_REQUEST = """\
This folder holds a project just before the change below was made. Write the issue that a user of \
the project could have filed to ask for that change. Another developer will get only your text and \
this folder, and their work must pass the new tests.

- Say what happens today and what should happen, with a short example if that helps.
- Cover every behaviour that the new tests check. Give each new name and message that they rely \
on exactly as it is written.
- Do not say how to do it. Do not quote the change, and do not mention the tests or a commit.
- Change no file. Reply with the issue alone, in Markdown, with its title on the first line.

What the authors wrote about the change:

{prompt}

The change:

{reference}

The new tests:

{tests}
"""
_AGAIN = """
You wrote the issue below before, and it was found unfair. Write it anew, without these faults:

{faults}

{prompt}
"""
_MOST_ATTEMPTS = 2


@dataclass(frozen=True)
class Material:
    """What a prompt is written from."""

    prompt: str
    reference: bytes
    tests: bytes

    @classmethod
    def of(cls, task: BenchTask) -> Self:
        patches = (task.values.reference_patch, task.values.verify.tests_patch)
        return cls(task.prompt, *map(fingerprint.of_file, patches))

    def request_to_write(self) -> str:
        reference, tests = (
            patch.decode(errors="replace")[:_LONGEST_PATCH]
            for patch in (self.reference, self.tests)
        )
        return _REQUEST.format(prompt=self.prompt.strip(), reference=reference, tests=tests)

    def request_to_check(self, written: str) -> str:
        """It holds all of the tests, and nothing of the reference or of the earlier prompt."""
        return check.REQUEST.format(prompt=written, tests=self.tests.decode(errors="replace"))


@dataclass(frozen=True)
class Written:
    task: BenchTask
    usd: float | None
    faults: list[str]
    """Why the last attempt is unfair. If there are any, the task has its earlier prompt still."""


class Writer:
    """An agent that is asked for a text, in a checkout of a task's base commit."""

    option: str
    """The option that names it."""

    def __init__(self, bench: Bench, options: Options, choice: str) -> None:
        """`choice` is `AGENT`, `AGENT:MODEL`, or `command:CODE`."""
        self._options = options
        self._planner = Planner(options)
        self._agent = agent_named(choice, self.option, bench, options.registry)

    def _cost_of(self, work: str, requests: list[str]) -> str:
        agent, model = self._agent.type, self._agent.model
        tokens = sum(map(len, requests)) // CHARACTERS_PER_TOKEN
        notice = (
            f"{work} takes {count(len(requests), 'call')} of {agent}. "
            f"The requests are about {count(tokens, 'token')}"
        )
        usd = price(Usage({"": Tokens(input=tokens)}), model, user_rates()).usd
        if usd is None:
            return f"{notice}, at a price that is not known here. AGENT:MODEL names the model."
        return (
            f"{notice}, or {dollars(usd)} with {model}. What the agent reads and writes comes on "
            f"top of that, and is usually more."
        )

    def _ask(self, task: BenchTask, request: str) -> tuple[str, TrialRun]:
        runner = TrialRunner.for_command(self._options)
        run = runner.run(self._trial(task, request), self._options.registry)
        if run.error:
            raise run.error
        reply = run.work.agent_result
        text = run.redactor.text(reply.final_message).strip()
        if reply.timed_out or reply.limit_reached or not (text and reply.message_is_whole):
            raise TrialError(Failure.NO_VERDICT, f"{self._agent.type} gave no whole reply")
        return text, run

    def _trial(self, task: BenchTask, request: str) -> Trial:
        trial = self._planner.trial(TaskFormat(task, self._options, "noop"))
        return replace(
            trial,
            task=replace(trial.task, prompt=request, checks=(), copy_in=(), environment=None),
            setup=Setup(self._agent.type, (Step(self._agent),)),
            workspace_name=self.option.removeprefix("--write-"),
            delete_workspace=True,
        )


class PromptWriter(Writer):
    option = "--write-prompt"

    def cost_notice(self, materials: Sequence[Material]) -> str:
        requests: list[str] = []
        for material in materials:
            requests += (material.request_to_write(), material.request_to_check(material.prompt))
        notice = self._cost_of(f"Writing and checking {count(len(materials), 'prompt')}", requests)
        return f"{notice} A prompt that fails its check takes two calls more."

    def write(self, task: BenchTask) -> Written:
        """Write a task's prompt and check it. The earlier one is kept.

        A valid task stays valid. Each reply is saved as it comes, so work that was cut short is
        not paid for again.
        """
        material, linter = Material.of(task), Linter.of(task)
        key = hashlib.sha256(f"{self._agent}{material.request_to_write()}".encode()).hexdigest()
        unfinished, record = data_folder() / "prompts" / f"{key}.json", check.Record()
        with suppress(FileNotFoundError, ValidationError):
            record = check.Record.model_validate_json(unfinished.read_bytes())
        costs = []
        while not record.label:
            costs.append(self._advance(record, task, material, linter))
            record.save(unfinished)
        last = record.attempts[-1]
        if record.label == "fair":
            self._replace_prompt(task, last.prompt, record.by)
        record.save(check.record_file(task))
        unfinished.unlink()
        usd = None if None in costs else sum(filter(None, costs))
        return Written(BenchTask.at(task.file, task.bench), usd, last.faults())

    def _advance(
        self, record: check.Record, task: BenchTask, material: Material, linter: Linter
    ) -> float | None:
        """Make the next call, and return its cost. Each call starts a new session of the agent."""
        last = record.attempts[-1] if record.attempts else None
        if last and not last.verdict:
            reply, run = self._ask(task, material.request_to_check(last.prompt))
            last.verdict = check.Verdict.in_reply(reply)
            if not last.faults():
                record.label = "fair"
            elif len(record.attempts) == _MOST_ATTEMPTS:
                record.label = "unfair"
        else:
            request = material.request_to_write()
            if last:
                faults = "\n".join(f"- {fault}" for fault in last.faults())
                request += _AGAIN.format(faults=faults, prompt=last.prompt)
            reply, run = self._ask(task, request)
            prompt = linter.mended(f"{reply}\n")
            told = [str(each) for each in linter.findings(prompt) if each.kind == "telling"]
            record.attempts.append(check.Attempt(prompt=prompt, lint=told))
        model = run.work.agent_result.model or self._agent.model
        record.by = f"{self._agent.type} ({model})" if model else self._agent.type
        return run.work.spend.usd

    def _replace_prompt(self, task: BenchTask, prompt: str, author: str) -> None:
        original = task.values.prompt.with_name(ORIGINAL)
        if not original.exists():
            write_atomically(original, task.values.prompt.read_bytes())
        with carry_over(task):
            edit_text(task.values.prompt, lambda old: prompt)
            write_key(task.file, ("prompt_written_by",), author)


def was_written(task: BenchTask) -> bool:
    """Say whether a prompt for this task was paid for, even one that was dropped."""
    return bool(task.values.prompt_written_by) or check.record_file(task).exists()
