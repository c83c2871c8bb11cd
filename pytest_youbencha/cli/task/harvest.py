"""`yb task harvest`: from a repository to valid tasks, in one command."""

import textwrap
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import click

from pytest_youbencha.authoring.agent_choice import installed_agents
from pytest_youbencha.authoring.harvest.create import TaskOverrides
from pytest_youbencha.authoring.harvest.init import init_bench
from pytest_youbencha.authoring.harvest.ledger import Ledger
from pytest_youbencha.authoring.harvest.picks import Pick
from pytest_youbencha.authoring.harvest.run import PATIENCE, Harvester, Journal
from pytest_youbencha.authoring.harvest.scan import Candidate, Limits, scan
from pytest_youbencha.authoring.harvest.since import USUAL_COUNT, Goal
from pytest_youbencha.authoring.prompts.lint import lint
from pytest_youbencha.authoring.prompts.writer import PromptWriter, was_written
from pytest_youbencha.authoring.recipe.prove import Prover
from pytest_youbencha.authoring.recipe.writer import RecipeWriter
from pytest_youbencha.authoring.validation.run import Validator
from pytest_youbencha.cli.task import common
from pytest_youbencha.cli.task.common import POSITIVE, say
from pytest_youbencha.core.errors import (
    ConfigError,
    Failure,
    TrialError,
    shown,
)
from pytest_youbencha.core.folders import repository_around
from pytest_youbencha.core.trial import SandboxChoice
from pytest_youbencha.core.words import capped, count, duration, some
from pytest_youbencha.formats.berbench.bench import Bench, nearest_bench_folder
from pytest_youbencha.formats.berbench.tasks import BenchTask, load_tasks
from pytest_youbencha.formats.berbench.tools import MODELS
from pytest_youbencha.options import Options
from pytest_youbencha.sandbox.registry import why_unavailable
from pytest_youbencha.session.trials import TrialRunner

_COMMITS = 3000
_CAUSES_SHOWN = 3
_PASSED_OVER = {
    "thin": "its prompt is too thin",
    "telling": "its prompt tells the fix",
    "private": "its tests rely on private details",
    "trivial": "it is upkeep, or changes only wording, case, comments or formatting",
}


@click.command("harvest", short_help="Make and validate tasks from history until there are enough.")
@click.argument("revision", default="HEAD")
@click.option(
    "--count",
    "asked",
    type=POSITIVE,
    metavar="N",
    help=f"Valid tasks to end with, those that exist included. Default: {USUAL_COUNT}, and beyond "
    f"that what was merged since the last harvest.",
)
@click.option("--limit", type=POSITIVE, metavar="N", default=_COMMITS, help="Commits to read.")
@common.since
@common.max_files
@common.max_lines
@click.option(
    "-j",
    "--jobs",
    type=POSITIVE,
    metavar="N",
    help="Tasks to check at once. Default: one for each core, up to 8.",
)
@click.option(
    "--repeat",
    type=POSITIVE,
    metavar="N",
    default=2,
    help="Runs of each phase, to find flaky tests.",
)
@click.option("--offline", is_flag=True, help="Do not ask the forge for the issues' text.")
@click.option("--retry", is_flag=True, help="Try again the fixes that an earlier harvest lost.")
@common.test_command
@common.sandbox
@common.write_prompt
@common.write_recipe
@common.yes
def command(
    revision: str,
    asked: int | None,
    limit: int,
    since: str | None,
    max_files: int,
    max_lines: int,
    jobs: int | None,
    repeat: int,
    offline: bool,
    retry: bool,
    test_command: str | None,
    sandbox: SandboxChoice | None,
    write_prompt: str | None,
    write_recipe: str | None,
    yes: bool,
) -> None:
    """Make and validate tasks from the project's history until there are enough.

    Stop it at any time: the same command goes on where it ended.
    """
    started = time.monotonic()
    bench = bench_here()
    options = common.options_with(sandbox)
    writer = PromptWriter(bench, options, write_prompt) if write_prompt else None
    recipe_writer = RecipeWriter(bench, options, write_recipe) if write_recipe else None
    spec, sandbox_note = bench.sandbox(options.sandbox, bench.dockerfile)
    if why := why_unavailable(spec):
        raise TrialError(Failure.SANDBOX, f"{why}\nTo harvest with no sandbox, add --sandbox none")
    click.echo(sandbox_note)
    click.echo(f"Reading up to {count(limit, 'commit')} of {revision}")
    changes = scan(bench, revision, Limits(limit, max_files, max_lines, since))
    goal = Goal.of(bench, revision, changes, asked)
    changes, wanted = goal.changes, goal.most
    if goal.merged_since:
        merged = count(goal.merged_since, "fix was", "fixes were")
        click.echo(f"{merged} merged since the last harvest")
    validator = Validator(options, TrialRunner.for_command(options, jobs), repeat)
    click.get_current_context().with_resource(common.showing_work(validator))
    prover = Prover(bench, revision, validator, say)
    proven = None
    is_needed = sum(not task.why_skipped() for task in load_tasks(bench)) < wanted
    has_fixes = any(not change.rejection for change in changes)
    if is_needed and has_fixes and (recipes := prover.candidates(test_command)):
        bench, proven = common.prove_recipe(prover, recipes, recipe_writer, ask=not yes)
    journal = Journal.of(bench, f"{bench.config.model_dump_json()} {spec.backend} {test_command}")
    if retry:
        journal.lost, journal.unfit_suites = {}, None
    if proven and not test_command:
        if journal.unfit_suites is None:
            journal.unfit_suites = prover.whole_suite(proven)
            journal.save(bench)
        validator.unfit_suites = journal.unfit_suites
    overrides = TaskOverrides(command=test_command)
    harvest = Harvester(bench, changes, validator, journal, overrides, say, use_forge=not offline)
    fit = count(len(harvest.picker.untried), "fix", "fixes")
    click.echo(f"{fit} to choose from, in {count(len(changes), 'change')}")
    try:
        with harvest.working():
            _show_progress(harvest, wanted)
            # Without the option, prompts are offered only if the harvest would fall short.
            if waiting := _waiting_for_a_prompt(harvest, wanted if writer else goal.enough):
                if writer:
                    chosen = _agreed(writer, waiting, ask=not yes)
                else:
                    chosen = _offered(bench, options, journal, waiting)
                if chosen:
                    harvest.write_prompts_with(partial(common.write_one_prompt, chosen))
                    _show_progress(harvest, harvest.valid + len(waiting))
    except KeyboardInterrupt:
        _show_funnel(changes, journal, harvest)
        click.echo("\nStopped. The same command goes on from here.")
        raise
    finally:
        Ledger(bench).save()
    goal.record(bench, harvest.made)
    _show_funnel(changes, journal, harvest)
    click.echo(f"That took {duration(time.monotonic() - started)}.")
    status = 0
    if writer:
        unwritten = [task for task in _harvested(bench, journal) if not was_written(task)]
        status = common.write_prompts(writer, unwritten, ask=not yes, drop=harvest.drop)
    _show_next_steps(bench, harvest, journal, goal.enough, sandbox)
    raise SystemExit(status or int(harvest.valid < goal.enough))


def bench_here(*, needs_history: bool = True) -> Bench:
    here = Path.cwd()
    if not nearest_bench_folder(here):
        if needs_history and not repository_around(here):
            raise ConfigError("this folder is not in a git repository. Run this in your project")
        for path in init_bench(here):
            click.echo(f"wrote {shown(path)}")
    return Bench.around(here)


def _harvested(bench: Bench, journal: Journal) -> list[BenchTask]:
    return [task for task in load_tasks(bench) if task.id in journal.made]


def _waiting_for_a_prompt(harvest: Harvester, target: int) -> list[Pick]:
    """Return as many of the fixes that only lack a fair prompt as the harvest is short of."""
    if harvest.gave_up or harvest.valid >= target:
        return []
    return list(islice(harvest.picker.needing_a_prompt(), target - harvest.valid))


def _agreed(writer: PromptWriter, waiting: list[Pick], *, ask: bool) -> PromptWriter | None:
    more = count(len(waiting), "more task")
    click.echo(f"Too few fixes have a fair prompt. With written prompts there may be {more}.")
    click.echo(writer.cost_notice([pick.material() for pick in waiting]))
    return None if ask and common.declines("Have them written?") else writer


def _offered(
    bench: Bench, options: Options, journal: Journal, waiting: list[Pick]
) -> PromptWriter | None:
    """Offer the first agent that is installed. Someone who has said no is not asked again."""
    if journal.declined_prompts or not common.is_at_a_terminal():
        return None
    if not (agents := installed_agents(options.registry)):
        return None
    choice = ":".join([agents[0], *list(MODELS.get(agents[0], ()))[:1]])
    writer = _agreed(PromptWriter(bench, options, choice), waiting, ask=True)
    journal.declined_prompts = not writer
    journal.save(bench)
    return writer


def _show_progress(harvest: Harvester, wanted: int) -> None:
    explained: set[str] = set()
    for draft, verdict in harvest.run(wanted):
        candidate = draft.candidate
        progress = f"[{harvest.valid:>{len(str(wanted))}}/{wanted}]"
        title = textwrap.shorten(candidate.title, 50, placeholder=" ...")
        what = f"{draft.task.id:8}  {candidate.commit.date}  {title:50}"
        say(f"{progress} {what}  {verdict.status}")
        new = (each for each in verdict.warnings if each not in explained)
        lines = [textwrap.shorten(f"warning: {each}", 200, placeholder=" ...") for each in new]
        explained.update(verdict.warnings)
        if verdict.status != "valid":
            lines.append(verdict.summary)
        if (
            verdict.status in ("broken environment", "not checked")
            and verdict.summary not in explained
        ):
            # The user can mend these, so the remedy is shown, but only once.
            explained.add(verdict.summary)
            lines += [line for text in verdict.details for line in text.splitlines()]
        elif verdict.status != "valid" and verdict.log:
            lines.append(f"output: {shown(verdict.log)}")
        for line in lines:
            say(f"{'':{len(progress)}}   {line}")


def _show_funnel(changes: Sequence[Candidate], journal: Journal, harvest: Harvester) -> None:
    click.echo(f"\n{len(changes):6,}  changes were read")
    rejections = Counter(
        change.rejection for change in changes if change.rejection and not change.task
    )
    for reason, number in rejections.most_common():
        click.echo(f"{-number:6,}  {reason}")
    fit = [change for change in changes if change.task or not change.rejection]
    click.echo(f"{len(fit):6,}  could be tasks")
    losses = [
        journal.lost[change.commit.id]
        for change in fit
        if not change.task and change.commit.id in journal.lost
    ]
    for status, number in Counter(loss.status for loss in losses).most_common():
        click.echo(f"{-number:6,}  {status}")
        causes = Counter(loss.summary for loss in losses if loss.status == status)
        for line in capped((f"{n}: {cause}" for cause, n in causes.most_common()), _CAUSES_SHOWN):
            say(f"{'':10}{line}")
    kinds = Counter(pick.finding.kind for pick in harvest.picker.passed_over if pick.finding)
    for kind, number in kinds.most_common():
        click.echo(f"{-number:6,}  {_PASSED_OVER[kind]}")
    if harvest.dropped:
        click.echo(f"{-harvest.dropped:6,}  no fair prompt was written for it")
    made = harvest.made - harvest.dropped + sum(bool(change.task) for change in fit)
    if untried := len(fit) - len(losses) - kinds.total() - harvest.dropped - made:
        click.echo(f"{-untried:6,}  not tried")
    click.echo(f"{made:6,}  became tasks. The project has {count(harvest.valid, 'valid task')}.")


def _show_next_steps(
    bench: Bench, harvest: Harvester, journal: Journal, wanted: int, sandbox: SandboxChoice | None
) -> None:
    if unfair := [task.id for task in _harvested(bench, journal) if lint(task)]:
        say(f"These prompts may be unfair: {some(unfair)}. `yb task lint` says why.")
    if harvest.gave_up:
        click.echo(
            f"The first {PATIENCE} fixes were all lost, so the rest were not tried. Mend the cause "
            f"above, and run this again with --retry."
        )
    elif harvest.dropped and harvest.valid < wanted:
        click.echo(
            f"With no fair prompt, {count(harvest.dropped, 'task was', 'tasks were')} dropped. "
            f"The same command looks for others, and `yb task restore ID` brings one back."
        )
    elif _waiting_for_a_prompt(harvest, wanted):
        click.echo(
            f"Too few fixes have a fair prompt for {count(wanted, 'task')}. --write-prompt AGENT "
            f"pays an agent to write prompts for those that were passed over. To write one "
            f"yourself, start with `yb task scan`."
        )
    elif harvest.valid < wanted:
        click.echo(
            f"History gave fewer than {wanted}. A higher --limit, --max-files or --max-lines may "
            f"give more, and --retry tries the lost ones again."
        )
    if harvest.valid:
        option = f" --yb-sandbox {sandbox}" if sandbox else ""
        click.echo(
            f"\nNext, edit AGENTS.md and compare it with the one that is committed:\n"
            f"  yb compare{option}\n"
            f"It says what it will pay for, and asks."
        )
