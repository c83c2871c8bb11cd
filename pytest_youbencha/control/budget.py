"""`--yb-max-cost`: which trial may start, across all workers."""

from dataclasses import dataclass

from pytest_youbencha.errors import Failure, TrialError

_ROUNDING = 1e-9


@dataclass(frozen=True)
class _Claim:
    setup: str
    expected: float | None
    """None for a setup's first trial, which runs alone so that its cost becomes known."""


class Budget:
    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.charged = 0.0
        """What was spent; for a trial whose cost is unknown, what it was expected to cost."""
        self._running: dict[str, _Claim] = {}
        self._waiting: list[str] = []
        self._unpriced: set[str] = set()
        self._exhausted = False

    def admit(self, trial: str, setup: str, expected: float | None) -> float | None:
        """What the trial may spend, or None if it should ask again shortly. Raises to refuse."""
        if trial not in self._waiting:
            self._waiting.append(trial)
        if setup in self._unpriced:
            raise self._refusal(trial, f"{setup} reported no cost, so a budget cannot count it")
        left = self.limit - self.charged - sum(c.expected or 0 for c in self._running.values())
        alone = expected is None or any(c.expected is None for c in self._running.values())
        fits = left > _ROUNDING and (expected or 0) <= left + _ROUNDING
        if not self._exhausted:
            # First come, first served: that keeps the setups interleaved.
            if self._waiting[0] != trial or (self._running and (alone or not fits)):
                return None
            if fits:
                self._waiting.remove(trial)
                self._running[trial] = _Claim(setup, expected)
                return left
        # Letting cheaper setups go on would leave them with more attempts than the others.
        self._exhausted = True
        guess = "" if expected is None else f", and this trial may cost ${expected:.2f}"
        raise self._refusal(
            trial, f"${self.charged:.2f} of the ${self.limit:.2f} budget is spent{guess}"
        )

    def settle(self, trial: str, usd: float | None, at_least: float, *, whole: bool) -> None:
        """`whole`: the trial ran to its end, so a missing cost will be missing next time too."""
        if trial in self._waiting:
            self._waiting.remove(trial)
        claim = self._running.pop(trial, None)
        if claim and usd is None:
            self.charged += max(at_least, claim.expected or 0)
            if whole:
                self._unpriced.add(claim.setup)
        elif claim and usd is not None:
            self.charged += usd

    def _refusal(self, trial: str, why: str) -> TrialError:
        self._waiting.remove(trial)
        return TrialError(Failure.BUDGET, why)
