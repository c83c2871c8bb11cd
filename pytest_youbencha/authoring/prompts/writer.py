"""Has an agent write a task's prompt as a user would have reported the problem."""

from dataclasses import dataclass, replace

from pytest_youbencha.agents.command import CommandAgent
from pytest_youbencha.authoring.editing import edit_text, write_key
from pytest_youbencha.authoring.prompts.lint import Linter
from pytest_youbencha.authoring.validation.run import carry_over
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError, unknown
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.trial import AgentSpec, Setup, Step, Trial
from pytest_youbencha.core.usage import Tokens, Usage
from pytest_youbencha.core.words import count, dollars
from pytest_youbencha.formats.berbench import fingerprint
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.evaluation import TaskFormat
from pytest_youbencha.formats.berbench.tasks import BenchTask
from pytest_youbencha.formats.berbench.tools import load_catalogue
from pytest_youbencha.options import Options
from pytest_youbencha.planning.planner import Planner
from pytest_youbencha.results.prices import price
from pytest_youbencha.runner.run import TrialRun
from pytest_youbencha.session.trials import TrialRunner

ORIGINAL = "prompt.original.md"
_CHARACTERS_PER_TOKEN = 4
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


@dataclass(frozen=True)
class Written:
    task: BenchTask
    usd: float | None


class Writer:
    """An agent that is asked for a text, in a checkout of a task's base commit."""

    option: str
    """The option that names it."""

    def __init__(self, bench: Bench, options: Options, choice: str) -> None:
        """`choice` is `AGENT`, `AGENT:MODEL`, or `command:CODE`."""
        self._options = options
        self._planner = Planner(options)
        name, _, detail = choice.partition(":")
        if name == CommandAgent.name and detail:
            self._agent = AgentSpec(name, config={"command": detail})
            return
        tools = load_catalogue(bench, options.registry).tools
        writers = {name: tool for name, tool in tools.items() if not tool.agent.costless}
        if name not in writers:
            raise ConfigError(unknown("agent", name, [*writers, "command:CODE"]), key=self.option)
        tool = writers[name]
        self._agent = AgentSpec(
            tool.name,
            model=tool.models[detail].id if detail in tool.models else detail or None,
            credential_env=tool.credential_env,
            credential_file=tool.credential_file,
        )

    def _cost_of(self, work: str, task: BenchTask, requests: list[str]) -> str:
        agent, model = self._agent.type, self._agent.model
        tokens = sum(map(len, requests)) // _CHARACTERS_PER_TOKEN
        notice = (
            f"{work} takes {count(len(requests), 'call')} of {agent}. "
            f"The requests are about {count(tokens, 'token')}"
        )
        usd = price(Usage({"": Tokens(input=tokens)}), model, self._trial(task, "").rates).usd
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

    def cost_notice(self, tasks: list[BenchTask]) -> str:
        work = f"Writing {count(len(tasks), 'prompt')}"
        return self._cost_of(work, tasks[0], [_request_for(task) for task in tasks])

    def write(self, task: BenchTask) -> Written:
        """Write a task's prompt. The earlier one is kept, and a valid task stays valid."""
        text, run = self._ask(task, _request_for(task))
        original = task.values.prompt.with_name(ORIGINAL)
        if not original.exists():
            write_atomically(original, task.values.prompt.read_bytes())
        with carry_over(task):
            edit_text(task.values.prompt, lambda old: Linter(task).mended(f"{text}\n"))
            model = run.work.agent_result.model or self._agent.model
            author = f"{self._agent.type} ({model})" if model else self._agent.type
            write_key(task.file, ("prompt_written_by",), author)
        return Written(BenchTask.at(task.file, task.bench), run.work.spend.usd)


def _request_for(task: BenchTask) -> str:
    reference, tests = (
        fingerprint.of_file(path).decode(errors="replace")[:_LONGEST_PATCH]
        for path in (task.values.reference_patch, task.values.verify.tests_patch)
    )
    return _REQUEST.format(prompt=task.prompt.strip(), reference=reference, tests=tests)
