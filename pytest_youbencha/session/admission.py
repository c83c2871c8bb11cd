"""Which trials may start. The budget has its own say later, when a trial is about to pay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pytest_youbencha.analysis.rules import Dealt, Rules
from pytest_youbencha.core.errors import MEANINGS, Failure
from pytest_youbencha.results.record import PlannedTrial, TrialRecord

if TYPE_CHECKING:
    from pytest_youbencha.analysis.early_stop import StoppingRule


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


class Admission:
    def __init__(self, rules: Rules, records: Mapping[str, TrialRecord]) -> None:
        """`records` is the controller's own, and grows as trials end."""
        self.rules = rules
        self._records = records
        self._failed_agents: dict[str, Refusal] = {}
        self._rule: StoppingRule | None = None
        self._withdrawn: set[tuple[str, str]] = set()

    def refusal(self, trial: PlannedTrial, agent: str | None) -> Refusal | None:
        """`agent` tells apart the ways to call an agent. A trial that will call none has None."""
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
            from pytest_youbencha.analysis.early_stop import StoppingRule

            self._rule = StoppingRule(self.final_rules(), self._records.values())
        return self._rule.needs(Dealt.of(trial))

    def chances_of_running(self, trials: Sequence[PlannedTrial]) -> list[float] | None:
        """Estimate how likely each is to be needed if nothing has changed. None means all are."""
        if self.rules.stop_early is None:
            return None
        from pytest_youbencha.analysis.early_stop import chances_of_running

        chances = chances_of_running(self.rules)
        return [chances[Dealt.of(t)] if t.min_pass_rate is None else 1.0 for t in trials]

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
        """Return the rules with the order of the trials that were really dealt."""
        if (stop_early := self.rules.stop_early) is None:
            return self.rules
        order = [t for t in stop_early.order if (t.setup, t.task) not in self._withdrawn]
        return replace(self.rules, stop_early=replace(stop_early, order=order))
