"""Everything that the reports of a run show, worked out once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_youbencha.core import words
from pytest_youbencha.reports.leaderboard import Leaderboard, Totals, leaderboard
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.results.rules import Rules
from pytest_youbencha.results.run import Run, by_cell, causes, facet_values, has_verdict, in_order
from pytest_youbencha.verdicts.gate import Gate, apply_gate


@dataclass(frozen=True)
class Report:
    run: Run
    rules: Rules
    totals: Totals
    leaderboard: Leaderboard
    gate: Gate | None

    @classmethod
    def of(cls, run: Run, rules: Rules) -> "Report":
        records = in_order(run.records)
        notes = list(dict.fromkeys([*run.notes, *_mixed_inputs(records)]))
        run = replace(run, records=records, notes=notes)
        return cls(run, rules, Totals.of(records), leaderboard(records), apply_gate(run, rules))

    @property
    def has_leaderboard(self) -> bool:
        """A single trial gets none."""
        return sum(s.totals.trials + s.totals.not_run for s in self.leaderboard.standings) > 1

    def headline(self) -> str:
        totals = self.totals
        outcomes = [f"{totals.passed:,} passed", f"{totals.failed:,} failed"]
        if totals.errors:
            outcomes.append(words.count(totals.errors, "error"))
        if totals.reused:
            outcomes.append(f"{totals.reused:,} reused from the store")
        parts = [f"{words.count(totals.trials, 'trial')}: {', '.join(outcomes)}."]
        if totals.cost_usd != 0:
            parts.append(f"Agent cost: {total_cost(totals)}.")
        if totals.judge_cost_usd != 0:
            parts.append(f"Judge cost: {words.dollars(totals.judge_cost_usd)}.")
        return " ".join(parts)

    def findings(self) -> list[str]:
        """What a reader must know to take the leaderboard the right way."""
        return [*self._top_two(), *self._scope(), *self._absences(), *self.run.notes]

    def _top_two(self) -> Iterator[str]:
        if top := self.leaderboard.top_two:
            chance = words.p_value(top.p_value)
            if top.told_apart:
                yield f"{top.first} passes more often than {top.second} on these tasks ({chance})."
            else:
                yield (
                    f"The top two, {top.first} and {top.second}, cannot be told apart ({chance})."
                )

    def _scope(self) -> Iterator[str]:
        board = self.leaderboard
        if sum(standing.score.tasks > 0 for standing in board.standings) < 2:
            return
        if not board.shared_tasks:
            yield "Not ranked: no task is shared by all setups. Each is shown on its own tasks."
        elif board.other_tasks:
            yield (
                f"Ranked on the {words.count(len(board.shared_tasks), 'task')} that the setups "
                f"share. Left out: {words.some(board.other_tasks)}."
            )

    def _absences(self) -> Iterator[str]:
        records = self.run.records
        if errors := [record for record in records if record.outcome == "error"]:
            yield f"Pass rates leave out {words.count(len(errors), 'error')} ({causes(errors)})."
        if unpriced := sum(r.cost_usd is None and r.outcome != "not_run" for r in records):
            yield f"Costs are incomplete: that of {words.count(unpriced, 'trial')} is unknown."
        if self.run.shard:
            yield f"This is shard {self.run.shard} alone."
        yield from (f"Incomplete: {reason}." for reason in self.run.shortfalls())


def _mixed_inputs(records: Sequence[TrialRecord]) -> Iterator[str]:
    """As from pooled runs, or from machines whose checkouts or CLIs are not the same."""
    names: set[str] = set()
    tasks: set[str] = set()
    for cells in by_cell(filter(has_verdict, records)).values():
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


def total_cost(totals: Totals) -> str:
    if totals.cost_usd is None and totals.known_cost_usd:
        return f"at least {words.dollars(totals.known_cost_usd)}"
    return words.dollars(totals.cost_usd)
