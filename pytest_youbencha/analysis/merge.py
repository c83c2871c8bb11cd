"""Joins results from several places into one run, in which each paid trial counts once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_youbencha.analysis.rules import Baseline, Rules
from pytest_youbencha.analysis.run import Run, has_verdict
from pytest_youbencha.analysis.sources import Source, read_sources
from pytest_youbencha.core import words
from pytest_youbencha.core.errors import ConfigError, Failure, Place, shown
from pytest_youbencha.results.inputs import texts_of
from pytest_youbencha.results.record import TrialRecord


def load_baseline(path: Path, *, summaries_only: bool = False) -> Baseline:
    """Read a baseline.

    `summaries_only` is for a run, which would add its own trials to a store or a workspace.
    """
    sources = read_sources([str(path)])
    if summaries_only and not all(source.rules for source in sources):
        raise ConfigError(
            "a baseline must be a summary, since later runs change other results. "
            f"Make one with: yb report --from {shown(path)} -o baseline.json",
            Place(path),
        )
    run = merge(sources)
    if not any(map(has_verdict, run.records)):
        raise ConfigError("this baseline has no trial with a verdict to compare with", Place(path))
    stopped_early = any(
        len(source.run.records) < len(source.rules.stop_early.order)
        for source in sources
        if source.rules and source.rules.stop_early
    )
    baseline = Baseline.of(shown(path), run.records)
    return replace(baseline, stopped_early=stopped_early, texts=texts_of(run.records, run.texts))


def merge(sources: Sequence[Source]) -> Run:
    """Join sources into one run. Several runs of one task and setup become its attempts."""
    # Of one trial's records, the one that knows its gate is kept, and else the latest.
    found = [record for source in sources for record in _records(source)]
    found.sort(key=lambda record: (record.min_pass_rate is not None, record.finished_at))
    records = list({_key(record): record for record in found}.values())
    gaps = [*(gap for source in sources for gap in source.run.gaps), *_missing_shards(sources)]
    notes = [note for source in sources for note in source.run.notes]
    if copies := len(found) - len(records):
        notes.append(f"Left out {words.count(copies, 'repeated record')}: each trial counts once.")
    return Run(
        records,
        gaps=list(dict.fromkeys(gaps)),
        notes=list(dict.fromkeys(notes)),
        texts={digest: text for source in sources for digest, text in source.run.texts.items()},
    )


def recorded_rules(sources: Sequence[Source], baseline: Baseline | None) -> Rules:
    """Return the gates that the summaries were written under, so that merging drops none."""
    recorded = [source.rules for source in sources if source.rules]
    baselines = [rules.baseline for rules in recorded if rules.baseline]
    if baseline is None and baselines:
        baseline = baselines[0]
        if any(other.tallies != baseline.tallies for other in baselines):
            raise ConfigError("these runs had different baselines. Choose one with --baseline")
    revisions = list(dict.fromkeys(rules.against for rules in recorded if rules.against))
    limits = [rules.max_cost_increase for rules in recorded if rules.max_cost_increase is not None]
    return Rules(
        baseline,
        min((rules.max_errors for rules in recorded), default=0),
        against=", ".join(revisions) if revisions and baseline is None else None,
        max_cost_increase=min(limits, default=None),
        # The stopping rule follows the order of one run, which pooled runs do not have.
        stop_early=recorded[0].stop_early if len(recorded) == 1 else None,
    )


def _records(source: Source) -> Sequence[TrialRecord]:
    """Return a source's records.

    Loose trials may be any part of a run, so their `min_pass_rate` is not applied to them.
    """
    if source.rules:
        return source.run.records
    return [
        record if record.min_pass_rate is None else replace(record, min_pass_rate=None)
        for record in source.run.records
    ]


def _key(record: TrialRecord) -> object:
    """Return what is the same for a trial in its run folder, the store and a summary."""
    if record.run:
        return record.run, record.task, record.setup, record.attempt, record.seconds
    # Every shard reports an invalid file.
    return record.id if record.failure == Failure.CONFIG else object()


def _missing_shards(sources: Sequence[Source]) -> Iterator[str]:
    shards = [(source.run.shard, shown(source.path)) for source in sources if source.run.shard]
    if not shards:
        return
    first, first_path = shards[0]
    seen: dict[int, str] = {}
    for shard, path in shards:
        if (shard.of, shard.plan) != (first.of, first.plan):
            raise ConfigError(
                f"{first_path} (shard {first}) and {path} (shard {shard}) are parts of different "
                "runs. Give every shard the same paths, selection and number of shards"
            )
        if seen.setdefault(shard.number, path) != path:
            raise ConfigError(
                f"shard {shard} is repeated: in {seen[shard.number]} and in {path}. Leave one out"
            )
    if missing := [f"{n}/{first.of}" for n in range(1, first.of + 1) if n not in seen]:
        yield f"the summary of shard {words.some(missing)} is missing"
