"""One trial in a line: what summaries, leaderboards and gates work on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from pytest_youbencha.core.trial import Draw

Outcome = Literal["passed", "failed", "error", "not_run"]
"""Only `passed` and `failed` enter pass rates. `not_run` is a trial that was held back."""


@dataclass(frozen=True, slots=True)
class TrialRecord:
    id: str
    """The pytest item id."""
    task: str
    setup: str
    attempt: int
    outcome: Outcome
    cost_usd: float | None = None
    """The agent's, retries included."""
    judge_cost_usd: float | None = 0.0
    tokens: int | None = None
    """The agent's. None when not reported, or reported in part."""
    seconds: float | None = None
    lines_changed: int | None = None
    results: str | None = None
    """Where its `results.json` is."""
    failure: str | None = None
    """A `Failure` value: why there is no verdict."""
    message: str = ""
    reused: bool = False
    min_pass_rate: float | None = None
    identity: Mapping[str, str] = field(default_factory=dict)
    """What could affect the trial, facet by facet: `commit`, `prompt`, `file AGENTS.md`, ...

    Each value is short: the thing itself or a digest of it.
    """
    run: str = ""
    """The name of the run folder in which the agent really ran. Reuse keeps it."""
    finished_at: str = ""
    files_changed: int | None = None
    causes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each check that failed, with what it says failed in it."""
    checks: Mapping[str, bool] = field(default_factory=dict)
    """Whether each check that gave a verdict passed."""
    turns: int | None = None
    actions: Mapping[str, int] | None = None
    """How often the agent did each thing: `tests`, `skill NAME`, `tool NAME`, `mcp SERVER/TOOL`.

    None when the record of its actions is not whole.
    """
    ran_at: str = ""
    """When the agent finished. Reuse keeps it."""
    control: str | None = None
    """The setup that this trial's variant is compared with."""
    changes: Sequence[str] = field(default_factory=list)
    """How that variant differs from its control, such as "AGENTS.md edited"."""
    draw: Draw | None = None
    """The sections that it had, in a run of `--yb-ablate`."""
    agent: str | None = None
    """The type of the last step's agent."""
    model: str | None = None
    """Its model, as the agent reported it. An alias may stand for another one tomorrow."""
    variant: str | None = None
    """The name of its setup's variant."""
    behaviour: Sequence[str] | None = None
    """The commands and files that the agent used: `command git commit`, `read PATH`, `edit PATH`.

    None when the record of its actions is not whole, or is that of an older release.
    """
    planned_attempts: int | None = None
    """The attempts a task of the run that paid for it. They differ in a run that was extended."""


@dataclass(frozen=True, slots=True)
class PlannedTrial:
    """A collected trial, before anything has run."""

    id: str
    task: str
    setup: str
    attempt: int
    min_pass_rate: float | None = None
    selected: bool = True
    """False when `-k`, `-m`, `--lf` or the like left it out. Another shard's trial is selected."""
    in_shard: bool = True
    """False when it is another shard's to run."""
    attempts: int = 0
    """How many its file asks for. An attempt that is named by its id is collected alone."""
    control: str | None = None
    is_stored: bool = False
    """It is a control that is expected to come from the store."""


class TrialKey(NamedTuple):
    """Names one trial of a run."""

    setup: str
    task: str
    attempt: int

    @classmethod
    def of(cls, trial: PlannedTrial | TrialRecord) -> Self:
        return cls(trial.setup, trial.task, trial.attempt)
