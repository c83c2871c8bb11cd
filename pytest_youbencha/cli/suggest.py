"""`yb suggest`: an agent edits the instructions from what went wrong, and one edit is tested."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import click

from pytest_youbencha.analysis import change, forecast
from pytest_youbencha.analysis.confirmation import Confirmation, attempts_for_the_test
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.analysis.run import Rules, Run, causes, has_verdict
from pytest_youbencha.authoring.agent_choice import agent_named
from pytest_youbencha.authoring.suggest import evidence
from pytest_youbencha.authoring.suggest.edits import Edit, InstructionFiles
from pytest_youbencha.authoring.suggest.leaks import Leaks
from pytest_youbencha.authoring.suggest.ledger import Ledger, Proposal, digest, marks_of
from pytest_youbencha.authoring.suggest.writer import EditWriter, Mistake, mistakes_in
from pytest_youbencha.cli.driver import PART_OF_A_RUN, CommandWithPytestOptions, rest_argument
from pytest_youbencha.cli.experiment import (
    Experiment,
    Plan,
    Round,
    options_to_confirm,
    output_option,
    say,
    say_row,
    verbose_option,
    yes_option,
)
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError, shown
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.trial import AgentSpec, Task, Trial
from pytest_youbencha.core.words import capped, count, one_line, some
from pytest_youbencha.formats.berbench.bench import BENCH_FOLDER, Bench, bench_folder_of
from pytest_youbencha.planning.edits import root_of
from pytest_youbencha.planning.variants import reads_files
from pytest_youbencha.reports.diffs import FileDiff
from pytest_youbencha.reports.html.page import page
from pytest_youbencha.reports.suggestion import EditView, SuggestionView
from pytest_youbencha.reports.timeline import read_artifact
from pytest_youbencha.store.store import default_stores
from pytest_youbencha.workspace import outputs
from pytest_youbencha.workspace.file_patches import patch_of
from pytest_youbencha.workspace.run_folder import prepare_workspace_dir

_TODAYS_FILES = ("--yb-instructions", "--yb-min-pass-rate=0", "--yb-attempts=3", *PART_OF_A_RUN)
"""These trials are among those of the control of `yb compare`, so the store may have them."""
_FEWEST_TASKS = 2
"""In each half. A mistake cannot recur in fewer."""
_NOT_FOR_US = ("against", "baseline", "patch", "ablate", "shard", "stop-early", "rescore")
_LINES_SHOWN = 12


@click.command("suggest", cls=CommandWithPytestOptions)
@click.option(
    "--writer",
    metavar="AGENT",
    help="AGENT, AGENT:MODEL or command:CODE. Default: the agent that works on the tasks.",
)
@output_option
@click.option("--again", is_flag=True, help="Ask the writer anew, though nothing has changed.")
@yes_option
@verbose_option
@rest_argument()
def command(
    writer: str | None,
    output: Path | None,
    again: bool,
    yes: bool,
    verbose: bool,
    rest: Sequence[str],
) -> None:
    """Find what your instruction files lack, from the mistakes that an agent makes.

    A writer reads the failed and costly attempts at half of the tasks, and edits a copy of the
    files. One edit is tested on the other half, and written as a patch only if it is confirmed.
    The paths default to .ber/bench, and other options go to pytest, as with `yb compare`.

    It exits with 0 whether or not the edit is confirmed.
    """
    experiment = Experiment(rest, yes=yes, verbose=verbose)
    for name in _NOT_FOR_US:
        if experiment.given(f"--yb-{name}"):
            raise click.UsageError(f"yb suggest plans its own comparison. Leave out --yb-{name}")
    _Suggester(experiment, writer, output).run(again=again)


class _Suggester:
    def __init__(self, experiment: Experiment, writer: str | None, output: Path | None) -> None:
        """Plan the whole command, and raise for all that would keep it from an answer."""
        self._experiment = experiment
        self._whole = whole = experiment.plan(_TODAYS_FILES)
        like = _one_setup(whole)
        self._output = experiment.patch_file(output, whole, "suggest")
        self._files = InstructionFiles.of(whole.trials, whole.options)
        store = whole.options.store or like.store or default_stores(whole.options.project)[0]
        self._ledger = Ledger(store)
        self._tasks = list({trial.task.name: trial.task for trial in whole.trials}.values())
        self._halves = halves = self._ledger.split(self._tasks)
        if min(len(halves.first), len(halves.second)) < _FEWEST_TASKS:
            raise ConfigError(
                f"each half needs at least {_FEWEST_TASKS} tasks, and they have "
                f"{len(halves.first)} and {len(halves.second)}. `yb task harvest` makes more"
            )
        self._margin = whole.margin
        self._attempts = attempts_for_the_test(len(halves.second), self._margin)
        if experiment.given("--yb-attempts"):
            self._attempts = whole.attempts
        if why := forecast.too_small(len(halves.second), self._attempts, setups=2):
            raise ConfigError(f"the second half could confirm no edit: {why}")
        agent = _writer_agent(writer, experiment, whole)
        self._writer = EditWriter(agent, like, whole.options, store)
        self._view = SuggestionView(
            self._writer.name,
            _names(halves.first),
            _names(halves.second),
            self._writer.is_confined,
            root=root_of(whole.options),
        )

    def run(self, *, again: bool) -> None:
        first_half = sorted(marks_of(self._halves.first))
        key = digest(self._writer.agent, self._whole.agents, self._files.texts, first_half)
        proposal = self._ledger.proposal(key, again=again) or self._propose(key)
        tested = self._test_one_edit(proposal)
        if proposal.evidence:
            self._ledger.conclude(proposal)
        self._view.uses = self._ledger.uses(self._halves.second)
        report = self._write_pages(proposal, tested)
        _tell(self._view)
        if not self._view.patch and self._output.exists():
            say(f"{shown(self._output)} is from an earlier run.", fg="yellow")
        say(self._experiment.spending())
        say_row("Report", shown(report))

    # The first half

    def _propose(self, key: str) -> Proposal:
        experiment, halves = self._experiment, self._halves
        first = experiment.plan([*_TODAYS_FILES, *self._whole.leaving_out(_names(halves.second))])
        self._announce(first)
        experiment.ask()
        experiment.try_logins(first, more=[self._writer.trial])
        finished = experiment.run(first, "suggest-attempts")
        records = finished.report.run.records
        if not finished.is_whole or not any(map(has_verdict, records)):
            self._stop(finished)
        chosen = evidence.choose(records)
        proposal = Proposal(
            key=key,
            first_half=sorted(marks_of(halves.first)),
            second_half=sorted(marks_of(halves.second)),
            attempts=list(records),
            evidence={name: record.id for name, record in chosen.items()},
        )

        def keep(reply: str, files: dict[str, str]) -> None:
            proposal.reply, proposal.files = reply, files
            self._ledger.keep(proposal)

        if chosen:
            click.echo()
            say(f"The writer is reading {count(len(chosen), 'attempt')}.")
            prompts = {task.name: task.prompt for task in halves.first}
            self._writer.ask(self._files, chosen, prompts, experiment.budget, keep)
        return proposal

    def _announce(self, first: Plan) -> None:
        """Say what all three steps run and cost."""
        second = self._halves.second
        one_each = {trial.task.name: trial for trial in self._whole.trials}
        test = [one_each[task.name] for task in second] * 2 * self._attempts
        self._experiment.announce(first, later=test)
        say_row("Writer", f"{self._writer.name}, in one call whose unknown cost comes on top.")
        detects = change.reach(len(second), self._attempts).detects
        gain = f"of about {detects * 100:.0f} points" if detects < 1 else "only from none to all"
        uses = self._ledger.uses(second)
        used = f"have been used {count(uses, 'time')}" if uses else "are unused"
        say_row("Shows", f"a gain in passes {gain}. The held-back tasks {used}.")

    # The second half

    def _test_one_edit(self, proposal: Proposal) -> Round | None:
        """Test the first edit that is not rejected. Those for widespread mistakes come first."""
        view, by_id = self._view, {record.id: record for record in proposal.attempts}
        read = {name: by_id[record_id] for name, record_id in proposal.evidence.items()}
        mistakes = mistakes_in(proposal.reply, read)
        view.attempts_read, view.reply = len(read), proposal.reply
        view.mistakes = [(mistake.text, mistake.attempts) for mistake in mistakes]
        references = {}
        for record in read.values():
            patch = Path(record.results or "").parent / "reference.patch"
            references[record.task] = read_artifact(patch) or b""
        leaks = Leaks(self._tasks, references, "\n".join(self._files.texts.values()))
        tested = None
        for edit in sorted(self._files.edits_in(proposal.files), key=lambda e: _rank(e, mistakes)):
            if why := self._files.why_unfit(edit) or leaks.found_in(edit.text):
                view.edits.append(EditView("rejected", _diffs(edit), why))
            elif tested:
                view.edits.append(EditView("not tested", _diffs(edit)))
            else:
                tested = self._test(edit, proposal)
        return tested

    def _test(self, edit: Edit, proposal: Proposal) -> Round | None:
        """Test an edit, and write its patch if it is confirmed. With None it is rejected."""
        view, whole = self._view, self._whole
        patch = patch_of(self._files.with_edit(edit), root_of(whole.options))
        prepare_workspace_dir(whole.folder)
        draft = whole.folder / f"untested-{digest(patch)[:6]}.patch"
        write_atomically(draft, patch)
        options = options_to_confirm(draft, self._attempts)
        with ExitStack() as cleanup:
            cleanup.callback(draft.unlink, missing_ok=True)
            try:
                plan = self._experiment.plan([*options, *whole.leaving_out(view.first_half)])
            except ConfigError as error:
                # The agent may never read it, as with text past the end of what Codex loads.
                why = f"it cannot be tested: {error.message.splitlines()[0]}"
                view.edits.append(EditView("rejected", _diffs(edit), why))
                return None
            click.echo()
            say("Testing this edit on the tasks that the writer has not seen:")
            _tell_diffs(_diffs(edit))
            finished = self._run_test(plan, patch, proposal)
        report = finished.report
        view.confirmation = Confirmation.of(report.comparisons[0], self._margin, report.gate)
        if view.confirmation.gain:
            write_atomically(self._output, patch)
            outputs.remember([self._output])
            view.patch = self._output
        view.edits.insert(0, EditView("confirmed" if view.patch else "unconfirmed", _diffs(edit)))
        return finished

    def _run_test(self, plan: Plan, patch: bytes, proposal: Proposal) -> Round:
        """Count the test as a use of the second half, and run it to its end."""
        experiment, ledger, second = self._experiment, self._ledger, self._halves.second
        experiment.announce(plan)
        if plan.to_pay or experiment.given("--yb-dry-run"):
            experiment.ask()
        key = digest(patch, plan.agents, plan.tasks, plan.attempts, self._margin)
        use = ledger.begin_use(key, second, runs_anew=bool(plan.to_run), fresh=plan.options.fresh)
        finished = experiment.run(plan, "suggest")
        if not finished.is_whole:
            self._stop(finished)
        # An edit that always ends in errors must not keep --again from asking for another.
        ledger.conclude(proposal)
        report = finished.report
        if report.totals.errors > plan.options.max_errors or not report.comparisons:
            self._stop(finished)
        ledger.conclude(use)
        return finished

    def _stop(self, finished: Round) -> None:
        lacking = [record for record in finished.report.run.records if not has_verdict(record)]
        say(self._experiment.spending())
        raise TrialError(
            Failure.NO_VERDICT,
            f"{count(len(lacking), 'attempt')} gave no verdict ({causes(lacking)}), so there is no "
            f"suggestion yet. {self._experiment.to_go_on}",
        )

    def _write_pages(self, proposal: Proposal, tested: Round | None) -> Path:
        """Write the report, and beside it the first half's attempts. Return the report's path."""
        folder = self._whole.folder
        prepare_workspace_dir(folder)
        attempts = Report.of(Run(proposal.attempts), Rules())
        path = Path(next(reversed(self._experiment.given("--html")), folder / "suggest.html"))
        if tested:
            other = folder / "suggest-attempts.html"
            write_atomically(other, page(attempts))
            self._view.attempts_page = quote(os.path.relpath(other, path.parent))
        write_atomically(path, page(tested.report if tested else attempts, suggestion=self._view))
        return path


def _one_setup(whole: Plan) -> Trial:
    """Return any trial of the plan. Raise unless all have one agent, which reads instructions."""
    setups = sorted({trial.setup.id for trial in whole.trials})
    if len(setups) > 1:
        raise ConfigError(
            f"an edit is tested with one agent and today's files, and these tasks have "
            f"{some(setups)}. Choose with --yb-agent and --yb-model, or write 'variants: {{}}'"
        )
    if not reads_files(whole.trials[0].setup, whole.options.registry):
        raise ConfigError(f"{setups[0]} reads no instruction file. Choose an agent with --yb-agent")
    return whole.trials[0]


def _writer_agent(choice: str | None, experiment: Experiment, whole: Plan) -> AgentSpec:
    registry = whole.options.registry
    if choice:
        folder = bench_folder_of(Path(experiment.paths[0]).absolute())
        bench = Bench.at(folder or whole.options.project / BENCH_FOLDER)
        return agent_named(choice, "--writer", bench, registry)
    agent = whole.trials[0].setup.steps[0].agent
    if not registry.agent(agent.type).paid:
        raise ConfigError(
            f"the tasks' agent, {agent.type}, may not be able to write an edit. Name one that can "
            f"with --writer, as in --writer claude-code"
        )
    # Its limits and arguments were meant for the tasks.
    return replace(agent, agent_name=None, config={})


def _rank(edit: Edit, mistakes: Sequence[Mistake]) -> int:
    text = one_line(edit.text)
    for place, mistake in enumerate(mistakes):
        if mistake.quoted.strip() and one_line(mistake.quoted) in text:
            return place
    return len(mistakes)


def _names(tasks: Sequence[Task]) -> list[str]:
    return sorted(task.name for task in tasks)


def _diffs(edit: Edit) -> list[FileDiff]:
    lines = [*(f"-{line}" for line in edit.removed), *(f"+{line}" for line in edit.added)]
    return [
        FileDiff(path, len(edit.added), len(edit.removed), "\n".join(lines), f"line {start + 1}")
        for path, start in edit.starts.items()
    ]


def _tell_diffs(diffs: Sequence[FileDiff]) -> None:
    say("  " + "; ".join(f"{diff.path}, {diff.note}" for diff in diffs))
    for line in capped(diffs[0].hunks.split("\n"), _LINES_SHOWN):
        say(f"    {line}", indent=" " * 5)


def _tell(view: SuggestionView) -> None:
    click.echo()
    if view.mistakes:
        say(f"Mistakes that recur, as {view.writer} reads them:", bold=True)
    for text, attempts in view.mistakes:
        say(f"  {one_line(text)}", indent="  ")
        say(f"    in {some((f'{r.task} #{r.attempt}' for r in attempts), 4)}", indent=" " * 7)
    for edit in reversed(view.edits):
        say(f"{edit.status.capitalize()}{f', since {edit.why}' if edit.why else ':'}", bold=True)
        if not edit.why:
            _tell_diffs(edit.diffs)
    click.echo()
    say(view.sentence, bold=True, fg="green" if view.patch else None)
    for line in view.support():
        say(line)
    for warning in view.warnings():
        say(warning, fg="yellow")
