"""Which trials may start. The budget has its own say later, when a trial is about to pay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_youbencha.analysis.early_stop import StoppingRule, chances_of_running
from pytest_youbencha.analysis.run import Rules
from pytest_youbencha.core.errors import MEANINGS, Failure
from pytest_youbencha.results.record import PlannedTrial, TrialKey, TrialRecord


@dataclass(frozen=True)
class Refusal:
    """Why a trial must not start. It is skipped, unless this is an error."""

    reason: str
    is_error: bool = False
    failure: Failure | None = None
    """Set when the trial's agent is known to fail in this way."""
    unless_stored: bool = False
    """A result can still be taken from the store."""
    because_of: str | None = None
    """The id of the trial in which the agent failed."""


REPEATED = Refusal("it was started once already, and is not paid for twice", is_error=True)
STOPPING = Refusal("not started: the run is stopping")
NOT_NEEDED = Refusal("not needed: the gate's verdict is settled (--yb-stop-early)")


@dataclass
class Running:
    """A trial that has begun and not ended."""

    folder: Path | None = None
    """Its run folder on the controller's machine, once it has one."""
    store: Path | None = None
    """The store that its project names."""
    budgeted_as: TrialKey | None = None
    """Set once it has asked the budget."""


class Admission:
    def __init__(self, rules: Rules, records: Mapping[str, TrialRecord]) -> None:
        """`records` is the session's own, and grows as trials end."""
        self.rules = rules
        self.running: dict[str, Running] = {}
        self.refused: dict[str, Refusal] = {}
        """The planned trials that were refused, until pytest reports them as skipped."""
        self.lost: set[str] = set()
        """The trials whose worker died."""
        self.is_stopping = False
        self._records = records
        self._failed_agents: dict[str, Refusal] = {}
        self._rule: StoppingRule | None = None
        self._withdrawn: set[tuple[str, str]] = set()

    def begin(self, trial_id: str, trial: PlannedTrial | None, agent: str | None) -> Refusal | None:
        """Count a trial as running, or say why it must not start.

        `agent` tells apart the ways to call an agent. A trial that will call none has None.
        """
        if trial_id in self.lost or trial_id in self.running:
            return REPEATED
        if self.is_stopping:
            return STOPPING
        self.refused.pop(trial_id, None)
        if trial and (refusal := self._refusal(trial, agent)):
            self.refused[trial_id] = refusal
            return refusal
        self.running[trial_id] = Running()
        return None

    def _refusal(self, trial: PlannedTrial, agent: str | None) -> Refusal | None:
        if not self.needs(trial):
            return NOT_NEEDED
        if agent is None or agent not in self._failed_agents:
            return None
        if self._failed_agents[agent].because_of == trial.id:
            # pytest-rerunfailures is trying that trial again, and its new result decides.
            del self._failed_agents[agent]
        return self._failed_agents.get(agent)

    def needs(self, trial: PlannedTrial) -> bool:
        # A floor needs all attempts, and all attempts are compared with the whole control.
        if self.rules.stop_early is None or trial.min_pass_rate is not None:
            return True
        if self._rule is None:
            self._rule = StoppingRule(self.final_rules(), self._records.values())
        return self._rule.needs(TrialKey.of(trial))

    def chances_of_running(self, trials: Sequence[PlannedTrial]) -> list[float] | None:
        """Estimate how likely each is to be needed if nothing has changed. None means all are."""
        if self.rules.stop_early is None:
            return None
        chances = chances_of_running(self.rules)
        return [chances[TrialKey.of(t)] if t.min_pass_rate is None else 1.0 for t in trials]

    def agent_failed(self, trial_id: str, agent: str, kind: Failure, *, was_called: bool) -> None:
        """Refuse the agent's other trials, with a pointer to the one that gives the cause."""
        reason = f"not started: {MEANINGS[kind].label} in {trial_id}"
        refusal = Refusal(reason, failure=kind, unless_stored=was_called, because_of=trial_id)
        self._failed_agents.setdefault(agent, refusal)

    def trial_ended(self, record: TrialRecord, *, again: bool) -> None:
        if again:
            # pytest-rerunfailures has replaced an error that the rule had taken in.
            self._rule = None
        elif self._rule:
            self._rule.add(record)

    def withdraw(self, trial: PlannedTrial) -> None:
        """pytest has skipped a trial, so the rule must not wait for any attempt of its kind."""
        if (trial.setup, trial.task) not in self._withdrawn:
            self._withdrawn.add((trial.setup, trial.task))
            self._rule = None

    def final_rules(self) -> Rules:
        """Return the rules with the order of the trials that really took part."""
        if (stop_early := self.rules.stop_early) is None:
            return self.rules
        order = [t for t in stop_early.order if (t.setup, t.task) not in self._withdrawn]
        return replace(self.rules, stop_early=replace(stop_early, order=order))
