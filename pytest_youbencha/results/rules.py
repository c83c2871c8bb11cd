"""The gates that a run is under, as its summary records them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pytest_youbencha.results.record import PlannedTrial, TrialRecord
from pytest_youbencha.results.run import Facets, Tallies, facets, tallies
from pytest_youbencha.stats.exact import Pair


@dataclass(frozen=True)
class Baseline:
    """All that a comparison needs of an earlier run."""

    name: str
    tallies: Tallies
    facets: Facets

    @classmethod
    def of(cls, name: str, records: Sequence[TrialRecord]) -> "Baseline":
        return cls(name, tallies(records), facets(records))

    def pairs(self, now: Tallies) -> dict[str, dict[str, Pair]]:
        """By setup and task, for the setups that have a task with a verdict in both runs."""
        return {
            setup: {task: Pair(self.tallies[setup][task], tasks[task]) for task in sorted(shared)}
            for setup, tasks in sorted(now.items())
            if (shared := tasks.keys() & self.tallies.get(setup, {}).keys())
        }


@dataclass(frozen=True)
class Rules:
    """Besides these, each record carries its task's `min_pass_rate`."""

    baseline: Baseline | None = None
    max_errors: int = 0

    def cover(self, min_pass_rate: float | None) -> bool:
        """Say whether a trial with this floor is under a gate. Nothing else decides that."""
        return self.baseline is not None or min_pass_rate is not None

    def cover_any(self, trials: Iterable[PlannedTrial | TrialRecord]) -> bool:
        """Say whether a run of these trials is gated."""
        return self.cover(None) or any(self.cover(trial.min_pass_rate) for trial in trials)
