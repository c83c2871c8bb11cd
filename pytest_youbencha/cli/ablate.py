"""`yb ablate`: which sections of an instruction file earn their tokens, and a tested cut."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from pytest_youbencha.analysis.ablation import Ablation
from pytest_youbencha.analysis.adherence import Judgement, attempts_to_confirm, sort_sections
from pytest_youbencha.analysis.forecast import too_small
from pytest_youbencha.analysis.run import has_verdict
from pytest_youbencha.authoring.ablation.judge import RuleJudge
from pytest_youbencha.authoring.ablation.question import MOST_EVIDENCE_CHARS, Questions
from pytest_youbencha.authoring.agent_choice import agent_named
from pytest_youbencha.cli.driver import CommandWithPytestOptions, rest_argument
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
from pytest_youbencha.core.errors import ConfigError, Failure, Place, TrialError, shown
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.trial import AgentSpec
from pytest_youbencha.core.usage import CHARACTERS_PER_TOKEN
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.core.words import amount, count, dollars
from pytest_youbencha.formats.berbench.bench import BENCH_FOLDER, Bench
from pytest_youbencha.planning.edits import GROUP, root_of
from pytest_youbencha.planning.planner import Planner
from pytest_youbencha.planning.sections import Instructions
from pytest_youbencha.reports import terminal
from pytest_youbencha.reports.ablation_view import PruningView
from pytest_youbencha.reports.html.page import page
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.workspace import outputs
from pytest_youbencha.workspace.file_patches import patch_of

_USUAL_FILES = (
    *("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "GEMINI.md"),
    ".github/copilot-instructions.md",
)
_TRIALS = 160
"""So many find a section that is worth 25 points, or that costs 25% more, in most runs."""
_LEAST_JUDGED = 0.8


@click.command("ablate", cls=CommandWithPytestOptions)
@click.option(
    "--file",
    type=click.Path(path_type=Path),
    help="An instruction file, or a folder of skills. Default: the file that the agent reads.",
)
@output_option
@click.option(
    "--judge",
    metavar="AGENT",
    help="AGENT, AGENT:MODEL or command:CODE. Default: the tasks' agent.",
)
@click.option(
    "--confirm-attempts",
    type=click.IntRange(min=1),
    metavar="N",
    help="Attempts at each task, with each file, in the confirming run.",
)
@yes_option
@verbose_option
@rest_argument()
def command(
    file: Path | None,
    output: Path | None,
    judge: str | None,
    confirm_attempts: int | None,
    yes: bool,
    verbose: bool,
    rest: Sequence[str],
) -> None:
    """Find which sections of AGENTS.md earn their tokens, and test the file without the others.

    Each attempt gets half of the sections, and a judge says which rules it followed. Fresh attempts
    then test the pruned file, and a patch is written if that confirms it. No file of yours is
    edited. The paths default to .ber/bench. It says what it will pay for, and asks. Other options
    go to pytest: --yb-agent, --yb-attempts, --yb-margin, --yb-max-cost, --yb-dry-run, -n, -k.
    """
    experiment = Experiment(rest, yes=yes, verbose=verbose)
    ablate = _Ablate(experiment, _first_round(experiment, file), judge, confirm_attempts, output)
    ablate.announce()
    if judge and ablate.plan.to_pay:
        experiment.ask()
        experiment.try_logins(ablate.plan, more=[ablate.judge.trial])
    screening = experiment.run(ablate.plan, "ablate")
    if screening.exit_code or not screening.report.ablation:
        say(f"The run lacks verdicts, so nothing was judged. {experiment.to_go_on}")
        _end(experiment, screening, screening.exit_code or 1)
        return
    pruning = ablate.judged(screening.report.ablation)
    click.echo()
    for line in terminal.table([pruning.head, *pruning.rows], left=1):
        click.echo(line)
    for note in pruning.notes():
        say(note)
    # The report has the judge's part even if the confirming run is declined or cut short.
    write_atomically(screening.html, page(screening.report, pruning=pruning))
    exit_code = 0
    if pruning.patch:
        # This round has a price of its own, which the user has not seen yet.
        experiment.has_consent = yes
        pruning, exit_code = ablate.confirmed(pruning, screening)
        write_atomically(screening.html, page(screening.report, pruning=pruning))
    click.echo()
    say(pruning.sentence, bold=True)
    for sentence in pruning.support():
        say(sentence)
    _end(experiment, screening, exit_code)


def _end(experiment: Experiment, screening: Round, exit_code: int) -> None:
    say(experiment.spending())
    say_row("Report", shown(screening.html))
    raise SystemExit(exit_code)


def _first_round(experiment: Experiment, file: Path | None) -> Plan:
    """Plan the run of the named file, or of the first usual one that the agent can be tested on."""
    if given := experiment.given("--yb-ablate"):
        raise click.UsageError(f"Name the file with --file {given[0]}")
    if experiment.given("--yb-shard"):
        raise click.UsageError("yb ablate needs the whole run. Use -n in place of --yb-shard")
    root = root_of(experiment.as_written.options)
    files = [file] if file else _usual_files(experiment, root)
    refusals = []
    for path in files:
        _require_inside(root, path)
        try:
            return experiment.plan([f"--yb-ablate={path}"], _usual_attempts)
        except ConfigError as error:
            refusals.append(error.message)
    raise ConfigError("\n".join(dict.fromkeys(refusals)))


def _require_inside(root: Path, path: Path) -> None:
    if not path.resolve().is_relative_to(root):
        raise ConfigError(f"is outside {shown(root)}, where the patch would apply", Place(path))


def _usual_files(experiment: Experiment, root: Path) -> list[Path]:
    """Return those that the first task copies in or works on, or else the project's own."""
    written = experiment.as_written
    folders, places = [written.options.project, root], []
    for item in written.collected[:1]:
        task = item.trial.task
        places.append([copy.source for copy in task.copy_in if copy.target in _USUAL_FILES])
        folders.insert(0, task.file.parent / task.source.repo)
    places += [[folder / name for name in _USUAL_FILES] for folder in folders]
    for paths in places:
        found = [path.resolve() for path in paths if path.is_file()]
        if inside := [path for path in found if path.is_relative_to(root)]:
            return list(dict.fromkeys(inside))
    raise ConfigError(f"{shown(root)} has no AGENTS.md or CLAUDE.md. Name a file with --file")


def _usual_attempts(tasks: int) -> int:
    return GROUP * max(1, round(_TRIALS / GROUP / max(1, tasks)))


class _Ablate:
    """The steps after the first round: the judge, the cut, and the confirming run."""

    def __init__(
        self,
        experiment: Experiment,
        plan: Plan,
        judge: str | None,
        confirm_attempts: int | None,
        output: Path | None,
    ) -> None:
        self.plan = plan
        self._experiment = experiment
        self._trials = [t for t in plan.trials if t.setup.variant and t.setup.variant.draw]
        self._tasks = {trial.task.name: trial for trial in self._trials}
        if not self._trials:
            raise ConfigError("none of these tasks takes instruction files. Name suites, or none")
        edits = Planner(plan.options).edits
        self._instructions = edits.instructions
        self._copies = sorted({path for trial in self._trials for path in edits.copies(trial)})
        self._rules = [rule for section in self._instructions.sections for rule in section.rules]
        for path in self._instructions.without(self._rules, self._copies):
            # A cut also reaches the file's copies, and the folders of linked skills.
            _require_inside(root_of(plan.options), path)
        names = [path.name for path in (self._instructions.path, *self._copies) if path.is_file()]
        self._questions = Questions(self._rules, names)
        self.judge = RuleJudge(self._agent(judge), self._questions, self._trials[0], plan.options)
        self._margin = plan.margin
        self._confirm_attempts = confirm_attempts or attempts_to_confirm(
            len(self._tasks), self._margin
        )
        if why := too_small(len(self._tasks), self._confirm_attempts, len(plan.agents)):
            why = why.replace("--yb-attempts", "--confirm-attempts")
            raise ConfigError(f"the last step could confirm no cut: {why}")
        self._output = experiment.patch_file(output, plan, "ablate")

    def _agent(self, choice: str | None) -> AgentSpec:
        """Return the judge. By default it is the tasks' agent, less the options meant for them."""
        options, agent = self.plan.options, self._trials[0].setup.steps[-1].agent
        if choice:
            bench = Bench.at(options.project / BENCH_FOLDER)
            agent = agent_named(choice, "--judge", bench, options.registry)
        kind = options.registry.agent(agent.type)
        if not kind.can_judge:
            raise ConfigError(f"{agent.type} cannot judge. Name another, as in --judge claude-code")
        needs_config = any(field.is_required() for field in kind.Config.model_fields.values())
        return replace(agent, agent_name=None, config=agent.config if needs_config else {})

    def announce(self) -> None:
        """Say what all three steps may cost, before the first."""
        self._experiment.announce(self.plan)
        calls, least = len(self._trials), len(self._questions.with_evidence(""))
        sizes = least, least + MOST_EVIDENCE_CHARS
        tokens = " to ".join(amount(size // CHARACTERS_PER_TOKEN) for size in sizes)
        prices = [self.judge.price(calls * size) for size in sizes]
        price = "at a price that is not known here"
        if None not in prices:
            price = f"or {' to '.join(map(dollars, prices))}, besides its own prompt and replies"
        say_row(
            "Judge",
            f"up to {count(calls, 'call')} of {self.judge.name}, each of about {tokens} tokens, "
            f"{price}.",
        )
        firsts = [trial for trial in self._trials if trial.attempt == 1]
        times = 2 * self._confirm_attempts
        known = [usd for usd, _ in map(self.plan.expected, firsts) if usd is not None]
        cost = f", for about {dollars(times * sum(known))}" if len(known) == len(firsts) else ""
        say_row(
            "Then",
            f"if there is something to cut, {count(times * len(firsts), 'fresh attempt')} test "
            f"that{cost}. They are priced again before they start.",
        )

    # The judge

    def judged(self, ablation: Ablation) -> PruningView:
        """Have every attempt judged, sort the rules, and make the patch that cuts the idle ones."""
        records = [record for record in ablation.records if has_verdict(record)]
        judged = self._judgements(records)
        if len(judged) < _LEAST_JUDGED * len(records):
            raise TrialError(
                Failure.NO_VERDICT,
                f"{self.judge.name} gave a usable reply on only {len(judged):,} of "
                f"{count(len(records), 'attempt')}. Name another judge with --judge",
            )
        numbers = {
            section.title: [self._rules.index(rule) + 1 for rule in section.rules]
            for section in self._instructions.sections
        }
        path = self._instructions.path
        if Instructions(path).sections != self._instructions.sections:
            cause = "was edited during the run. Put it back, and the same command goes on"
            raise ConfigError(cause, Place(path))
        uses = sort_sections(ablation.sections, numbers, judged)
        patch = b""
        if cut := [self._rules[rule.number - 1] for use in uses for rule in use.to_prune]:
            edits = self._instructions.without(cut, self._copies)
            patch = patch_of(edits, root_of(self.plan.options))
        return PruningView(
            ablation.file,
            self.judge.name,
            len(judged),
            len(records),
            uses,
            [rule.text for rule in self._rules],
            self._margin,
            patch,
        )

    def _judgements(self, records: Sequence[TrialRecord]) -> list[tuple[TrialRecord, Judgement]]:
        questions = []
        for record in records:
            trial = self._tasks[record.task]
            assert record.results
            prompt = trial.task.prompt_with(Variables(trial.variables))
            questions.append(self._questions.about(prompt, Path(record.results).parent))
        if unanswered := self.judge.unanswered(questions):
            price = self.judge.price(sum(map(len, unanswered)))
            cost = "" if price is None else f", for {dollars(price)} or somewhat more"
            say(f"Judging takes {count(len(unanswered), 'call')} of {self.judge.name}{cost}.")
            self._experiment.ask()
            with click.progressbar(length=len(unanswered), hidden=not os.isatty(1)) as bar:
                try:
                    self.judge.answer(unanswered, self._experiment.budget, lambda: bar.update(1))
                except (TrialError, KeyboardInterrupt):
                    say(f"Its replies so far are stored. {self._experiment.spending()}")
                    raise
        found = zip(records, map(self.judge.judgement, questions), strict=True)
        return [(record, judgement) for record, judgement in found if judgement is not None]

    # The confirming run

    def confirmed(self, pruning: PruningView, screening: Round) -> tuple[PruningView, int]:
        """Test the cut in fresh attempts, and write it if it holds. Return an exit code too."""
        experiment = self._experiment
        click.echo()
        say(f"Testing {pruning.file} without {pruning.cut} against the whole.", bold=True)
        candidate = self.plan.folder / "ablate-unconfirmed.patch"
        write_atomically(candidate, pruning.patch)
        # These were meant for the first round, whose reports must stay.
        first_only = ("--yb-attempts=", "--yb-summary=", "--html=", "--junitxml=")
        experiment.user_options = [
            o for o in experiment.user_options if not o.startswith(first_only)
        ]
        try:
            options = options_to_confirm(candidate, self._confirm_attempts)
            plan = experiment.plan(options, self._confirm_attempts)
            experiment.announce(plan)
            finished = experiment.run(plan, "ablate-confirm")
        finally:
            candidate.unlink()
        pruning = replace(
            pruning,
            confirming=finished.report,
            output=shlex.quote(os.path.relpath(self._output, root_of(plan.options))),
            confirming_report=os.path.relpath(finished.html, screening.html.parent),
        )
        if pruning.is_confirmed:
            write_atomically(self._output, pruning.patch)
            outputs.remember([self._output])
        elif self._output.exists():
            say(f"warning: {shown(self._output)} is from an earlier run", fg="yellow")
        return pruning, (finished.exit_code or 1) if pruning.faults else 0
