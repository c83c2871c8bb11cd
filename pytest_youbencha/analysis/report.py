"""Everything that the reports of a run show, worked out once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pytest_youbencha.analysis.ablation import Ablation, ablation_of
from pytest_youbencha.analysis.change import margin_or_default
from pytest_youbencha.analysis.choice import Choice, choose
from pytest_youbencha.analysis.comparison import Comparison, of_variants
from pytest_youbencha.analysis.gate import Gate, apply_gate
from pytest_youbencha.analysis.leaderboard import Leaderboard, Totals, leaderboard
from pytest_youbencha.analysis.run import Rules, Run, by_cell, facet_values, has_verdict, in_order
from pytest_youbencha.core import words
from pytest_youbencha.results.inputs import texts_of
from pytest_youbencha.results.record import TrialRecord


@dataclass(frozen=True)
class Report:
    """A run with its totals, leaderboard, comparisons and gate."""

    run: Run
    rules: Rules
    totals: Totals
    leaderboard: Leaderboard
    gate: Gate | None
    comparisons: Sequence[Comparison] = ()
    """Those that the gate judged, then those of variants that are under no gate."""

    @classmethod
    def of(cls, run: Run, rules: Rules) -> "Report":
        records = in_order(run.records)
        notes = list(dict.fromkeys([*run.notes, *mixed_inputs(records)]))
        run = replace(run, records=records, notes=notes)
        gate = apply_gate(run, rules)
        comparisons = list(gate.comparisons) if gate else []
        if rules.against is None and not run.shard:
            comparisons += of_variants(records)
        return cls(run, rules, Totals.of(records), leaderboard(records), gate, comparisons)

    @property
    def margin(self) -> float:
        return margin_or_default(self.rules.margin)

    @cached_property
    def choice(self) -> Choice | None:
        """The cheapest setup that is good enough, if the run has several agents or models."""
        if self.ablation:
            # A model is not chosen by what it does with half of its instructions.
            return None
        records = self.run.records
        uncontrolled = {record.setup for record in records if record.setup and not record.control}
        is_biased = any(comparison.stopped_early for comparison in self.comparisons)
        is_wanted = self.rules.margin or any(record.cost_usd or record.tokens for record in records)
        if self.run.shard or len(uncontrolled) < 2 or is_biased or not is_wanted:
            return None
        board = self.leaderboard
        if self.rules.against is not None:
            # The instructions of an earlier revision are not on offer.
            records = [record for record in records if record.control]
            board = leaderboard(records)
        return choose(records, board, self.margin)

    @cached_property
    def ablation(self) -> Ablation | None:
        """The effect of each section, in a run of `--yb-ablate`. One shard cannot tell it."""
        if self.run.shard or self.comparisons:
            return None
        return ablation_of(self.run.records)

    @cached_property
    def texts(self) -> dict[str, str]:
        """The texts behind the identities of the run and of its baseline, by digest."""
        baseline = self.rules.baseline
        return {
            **(baseline.texts if baseline else {}),
            **texts_of(self.run.records, self.run.texts),
        }

    @property
    def has_leaderboard(self) -> bool:
        """Whether the run has more than one trial."""
        return sum(s.totals.trials + s.totals.not_run for s in self.leaderboard.standings) > 1


def mixed_inputs(records: Sequence[TrialRecord]) -> Iterator[str]:
    """Yield a note if attempts with different inputs are counted together, as in pooled runs."""
    names: set[str] = set()
    tasks: set[str] = set()
    for cells in by_cell(r for r in records if has_verdict(r) and not r.draw).values():
        for task, cell in cells.items():
            if any(record.identity != cell[0].identity for record in cell):
                mixed = [name for name, values in facet_values(cell).items() if len(values) > 1]
                names.update(mixed)
                tasks.update([task] if mixed else ())
    if names:
        yield (
            f"Attempts that differ in {words.some(sorted(names))} are counted together in "
            f"{words.some(sorted(tasks))}."
        )
