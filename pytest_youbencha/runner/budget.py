"""What one trial may spend, and what it has spent."""

import time
from collections.abc import Callable, Iterable

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.core.usage import Spend, total
from pytest_youbencha.runner.clock import Clock

_POLL_SECONDS = 0.05


class Account:
    """Counts the calls that were made now, so nothing that came from the store."""

    def __init__(
        self, trial: Trial, clock: Clock, admit: Callable[[], float | None] | None
    ) -> None:
        """`admit` is as in `Context`."""
        self._trial = trial
        self._clock = clock
        self._admit = admit
        self._allowance: float | None = None
        self._spends: list[Spend] = []

    @property
    def spent(self) -> Spend:
        return total(self._spends)

    @property
    def left(self) -> float | None:
        """The dollars that remain of the trial's share, or None with no budget."""
        if self._allowance is None:
            return None
        return max(0.0, self._allowance - self.spent.known_usd)

    def charge(self, spend: Spend) -> None:
        self._spends.append(spend)

    def wait_for_turn(self, agents: Iterable[Agent]) -> None:
        """Return once the budget has room for calling `agents`."""
        paid = [agent for agent in agents if not agent.costless]
        if not self._admit or not paid or self._allowance is not None:
            return
        for agent in paid:
            self._require_price(agent)
        with self._clock.paused():
            while (allowance := self._admit()) is None:
                time.sleep(_POLL_SECONDS)
        self._allowance = allowance

    def _require_price(self, agent: Agent) -> None:
        if not agent.can_be_priced(self._trial.rates):
            raise ConfigError(
                f"{' '.join(filter(None, (agent.name, agent.spec.model)))} has no price, so "
                f"--yb-max-cost cannot count it. Name its model and add rates to pricing.yaml; "
                f"a command needs 'reports_usage: true'",
                Place(self._trial.task.file),
            )
