"""`yb compare`: an edit against its base, or models against each other, with no option needed."""

from collections.abc import Sequence
from pathlib import Path

import click

from pytest_youbencha.analysis import change
from pytest_youbencha.cli.driver import CommandWithPytestOptions, rest_argument
from pytest_youbencha.cli.experiment import (
    Experiment,
    Plan,
    say,
    say_row,
    verbose_option,
    yes_option,
)
from pytest_youbencha.core.errors import ConfigError, shown
from pytest_youbencha.core.folders import repository_around
from pytest_youbencha.planning.instructions import ProjectInstructions
from pytest_youbencha.workspace.project_files import project_git

_MEASURE_ONLY = "--yb-min-pass-rate=0"
"""Without a gate, each failed attempt would be a failed test."""
_MAIN_BRANCHES = (
    *("upstream/HEAD", "origin/HEAD", "origin/main", "origin/master"),
    *("main", "master", "develop", "trunk"),
)


@click.command("compare", cls=CommandWithPytestOptions)
@yes_option
@click.option(
    "--control-only",
    is_flag=True,
    help="Run today's files alone, so that later comparisons find their control in the store.",
)
@verbose_option
@rest_argument()
def command(yes: bool, control_only: bool, verbose: bool, rest: Sequence[str]) -> None:
    """Compare your edit of the instruction files with HEAD, or a clean branch with its base.

    With --yb-model A --yb-model B, it compares those models. The paths default to .ber/bench. It
    says what it will pay for, and asks. Other options go to pytest, and win over its own choices:
    --yb-against REV, --yb-agent, --yb-attempts, --yb-max-cost, --yb-dry-run, -n, -k.

    It exits with 1 if the edit is shown to be worse, and otherwise as `yb run` does.
    """
    experiment = Experiment(rest, yes=yes, verbose=verbose)
    if control_only:
        plan = experiment.plan(["--yb-instructions", _MEASURE_ONLY])
    else:
        plan = experiment.plan(_sides(experiment))
    if not plan.collected:
        experiment.say_notes(plan)
        say(
            "Nothing to compare, and nothing was paid for. Edit an instruction file, or name a "
            "base with --yb-against REV, or two models with --yb-model A --yb-model B."
        )
        return
    experiment.announce(plan)
    if not control_only:
        say_row("Shows", _reach(plan))
    finished = experiment.run(plan, "compare")
    say(experiment.spending())
    say_row("Report", shown(finished.html))
    say_row("junit", shown(finished.junit))
    raise SystemExit(finished.exit_code)


def _sides(experiment: Experiment) -> list[str]:
    """Return the options that say what is compared with what."""
    if any(map(experiment.given, ("--yb-against", "--yb-baseline", "--yb-patch"))):
        return []
    if len(experiment.given("--yb-model")) > 1:
        return [_MEASURE_ONLY]
    written = experiment.as_written
    repository = repository_around(written.options.project)
    if repository and (base := _base(repository, written.options.instruction_files)):
        return [f"--yb-against={base}"]
    if any(trial.control for trial in written.session.plan.trials):
        # With no edit, the variants that the files declare are all there is to compare.
        return [_MEASURE_ONLY]
    if repository is None:
        raise ConfigError(
            f"{shown(written.options.project)} is in no git repository, so an edit has no base. "
            f"Commit the instruction files, and then edit them"
        )
    return ["--yb-against=HEAD"]


def _base(repository: Path, more_files: Sequence[str]) -> str | None:
    """Return the revision whose instruction files differ from today's: HEAD, or where it forked."""
    project = ProjectInstructions(repository, more_files)
    today = project.snapshot(repository).without(())
    for revision in filter(None, ("HEAD", _fork_point(project))):
        commit = project.commit_of(revision)
        if commit and project.snapshot(repository, commit).without(()) != today:
            return revision
    return None


def _fork_point(project: ProjectInstructions) -> str | None:
    """Return the main branch that HEAD left last, as a revision for its merge base."""
    git = project_git(project.root)
    current = git.text("symbolic-ref", "--short", "--quiet", "HEAD", ok=(0, 1))
    distances = {}
    for branch in _MAIN_BRANCHES:
        if branch != current and (commit := project.commit_of(f"{branch}...")):
            distances[f"{branch}..."] = int(git.text("rev-list", "--count", f"{commit}..HEAD"))
    return min(distances, key=distances.__getitem__, default=None)


def _reach(plan: Plan) -> str:
    """Say what a run of this size can show."""
    reach = change.reach(len(plan.tasks), plan.attempts)
    if reach.detects < 1:
        passes = (
            f"a drop in passes of about {reach.detects * 100:.0f} points. If nothing has changed, "
            f"it rules out a drop of more than about {reach.rules_out * 100:.0f}."
        )
    else:
        passes = "next to nothing about passes. That takes more tasks, or --yb-attempts."
    if reach.cost is None:
        return passes
    return f"{passes} It shows a rise in cost of about {reach.cost:.0%}."
