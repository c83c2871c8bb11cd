"""The options that concern a whole run, and no single file."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    store: Path | None = None
    """It overrides each project's own choice."""
    summary: Path | None = None
    baseline: Path | None = None
    against: str | None = None
    stop_early: bool = False
    max_cost_increase: float | None = None
    max_errors: int = 0
    max_cost: float | None = None
    shard: tuple[int, int] | None = None
    rescore: Path | None = None
    dry_run: bool = False
    preview: bool = False
    """No trial will run, as in a dry run or with `--collect-only`."""
    gate_required: bool = False
    """The command line asks for a gate. An ini key must not fail a run of other tests."""
    max_failures: int = 0
    """pytest's `--maxfail`, where 0 means no limit."""
    last_failed: bool = False
    """`--lf` has dropped items during collection, where the plan cannot see it."""
    dist_each: bool = False
    """xdist gives every item to every worker."""

    @property
    def budget(self) -> float | None:
        """This shard's part of `max_cost`."""
        return self.max_cost and self.max_cost / (self.shard[1] if self.shard else 1)
