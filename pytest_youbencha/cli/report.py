"""`yb report`: a leaderboard, gates or one trial's checks, from results that exist."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from pytest_youbencha.analysis.conclusion import is_part_of, set_aside, why_no_baseline
from pytest_youbencha.analysis.report import Report, mixed_inputs
from pytest_youbencha.analysis.sources import (
    Source,
    load_baseline,
    merge,
    read_result,
    read_sources,
    recorded_rules,
)
from pytest_youbencha.analysis.summary import Summary
from pytest_youbencha.cli.output import deliver, form_of, output_option
from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.percentages import parse_rate
from pytest_youbencha.reports import terminal
from pytest_youbencha.reports.html.page import page
from pytest_youbencha.reports.markdown import markdown
from pytest_youbencha.reports.spreadsheet import spreadsheet
from pytest_youbencha.results.result import TrialResult

_FORMATS = ("markdown", "json", "csv", "html")


def _rate(_context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        return parse_rate(text, may_exceed_one=option.name == "max_cost_increase")
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("report")
@click.option(
    "--from",
    "origins",
    multiple=True,
    metavar="PATH...",
    help="Results: results.json, summary or history files, run folders, a store, or a glob.",
)
@click.argument("more", nargs=-1, metavar="")
@click.option(
    "-f",
    "--format",
    "form",
    type=click.Choice(_FORMATS, case_sensitive=False),
    help="By default the ending of --output decides, and else it is markdown.",
)
@output_option
@click.option(
    "--baseline",
    type=click.Path(path_type=Path),
    help="Fail if a setup regressed against this summary file.",
)
@click.option(
    "--min-pass-rate", callback=_rate, metavar="RATE", help="Fail if a task is below this rate."
)
@click.option(
    "--max-errors",
    type=click.IntRange(min=0),
    metavar="N",
    help="Under a gate, allow this many trials with no verdict.",
)
@click.option(
    "--max-cost-increase",
    callback=_rate,
    metavar="PERCENT",
    help="Fail if an attempt is shown to cost this much more than in the baseline.",
)
def command(
    origins: tuple[str, ...],
    more: tuple[str, ...],
    form: str | None,
    output: Path | None,
    baseline: Path | None,
    min_pass_rate: float | None,
    max_errors: int | None,
    max_cost_increase: float | None,
) -> None:
    """Report on finished trials, and merge and gate the shards of a run.

    Exits 1 if a gate does not hold or the run is incomplete, and 2 if the input cannot be used.
    """
    if not (origins or more):
        raise click.UsageError("Name the results, as in: yb report --from .youbencha-workspace")
    form = form or form_of(output, "markdown")
    sources = read_sources([*origins, *more])
    report = _report(sources, baseline, min_pass_rate, max_errors, max_cost_increase)
    if output and report.rules.baseline:
        output = _sparing_the_baseline(output, form, report)
    if output and output.exists() and any(output.samefile(source.path) for source in sources):
        raise ConfigError("is one of the results that were read. Write elsewhere", Place(output))
    deliver(_rendered(report, _only_result(report, sources), form, output), output)
    if faults := _faults(report):
        click.echo("\n".join(faults), err=True)
        raise SystemExit(1)


def _report(
    sources: Sequence[Source],
    baseline: Path | None,
    floor: float | None,
    max_errors: int | None,
    max_cost_increase: float | None,
) -> Report:
    run = merge(sources)
    if not run.records and not run.gaps:
        raise ConfigError("there is no finished trial in what --from names")
    if floor is not None:
        run = replace(run, records=[replace(record, min_pass_rate=floor) for record in run.records])
    rules = recorded_rules(sources, load_baseline(baseline) if baseline else None)
    if max_errors is not None:
        rules = replace(rules, max_errors=max_errors)
    if max_cost_increase is not None:
        if not rules.has_baseline:
            raise ConfigError("--max-cost-increase needs something to compare with. Add --baseline")
        rules = replace(rules, max_cost_increase=max_cost_increase)
    is_one_run = all(s.run.shard for s in sources) or (len(sources) == 1 and sources[0].rules)
    if rules.cover_any(run.records) and not is_one_run:
        # Yesterday's passes would outweigh the failures of today's edit.
        for mixed in mixed_inputs(run.records):
            raise ConfigError(f"{mixed} A gate cannot judge such a mix. Name one run's summary")
    return Report.of(run, rules)


def _sparing_the_baseline(output: Path, form: str, report: Report) -> Path:
    """Return where to write: only a green and whole run's summary may replace its baseline."""
    assert report.rules.baseline
    if not is_part_of(output, Path(report.rules.baseline.name)):
        return output
    if form != "json":
        if Path(report.rules.baseline.name).is_dir():
            return output
        raise ConfigError("is the baseline. Write the report elsewhere", Place(output))
    if why := why_no_baseline(report, is_red=bool(_faults(report))):
        click.echo(f"The baseline stays, since {why}", err=True)
        return set_aside(output)
    return output


def _only_result(report: Report, sources: Sequence[Source]) -> TrialResult | None:
    if len(report.run.records) != 1:
        return None
    return sources[0].result or read_result(report.run.records[0])


def _rendered(report: Report, only: TrialResult | None, form: str, output: Path | None) -> str:
    if form == "json":
        # The original tool prints a trial's results here, and users' scripts read their keys.
        summary = Summary.of(report, output.parent if output else Path())
        return summary.text(only.to_json() if only else None)
    if form == "csv":
        return spreadsheet(report)
    return page(report, only) if form == "html" else markdown(report, only)


def _faults(report: Report) -> list[str]:
    if report.gate is None:
        return [f"Incomplete: {reason}" for reason in report.run.shortfalls()]
    return [line for row in report.gate.red_rows for line in terminal.gate_lines(row)]
