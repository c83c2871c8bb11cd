"""One token accounting for every agent. An unknown number is None, never 0."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

CHARACTERS_PER_TOKEN = 4
"""For estimates of English text."""


@dataclass(frozen=True)
class Tokens:
    """Four counts that do not overlap."""

    input: int = 0
    """Fresh input: neither read from a cache nor written to one."""
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    """Reasoning included."""

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.prompt + self.output

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.output + other.output,
        )


@dataclass(frozen=True)
class Usage:
    """What one call of an agent used, as the agent reported it."""

    by_model: Mapping[str, Tokens] | None = None
    """None when it was not reported. The key is empty when the model is not known."""
    reported_usd: float | None = None
    credits: float | None = None
    premium_requests: float | None = None
    complete: bool = True
    """False when the agent stopped before its final count, so these are lower bounds."""

    @property
    def tokens(self) -> Tokens | None:
        return None if self.by_model is None else sum(self.by_model.values(), Tokens())


@dataclass(frozen=True)
class Spend:
    """Tokens and money of one or more agent calls."""

    tokens: Tokens | None = None
    usd: float | None = None
    """None unless all of it is known."""
    sources: tuple[str, ...] = ()
    """Where the cost comes from: `tool`, `user`, `builtin`, or `free` for a call with no model."""
    tokens_complete: bool = True
    known_usd: float = field(default=0.0)
    """The part that is known, for the budget. Never shown as the cost."""
    credits: float | None = None
    premium_requests: float | None = None
    by_model: Mapping[str, Tokens] = field(default_factory=dict, compare=False)
    """So that a stored trial can be priced at later rates."""

    @property
    def free(self) -> bool:
        return self.sources == ("free",)


FREE = Spend(usd=0.0, sources=("free",))


def total(spends: Iterable[Spend]) -> Spend:
    """The sum. Its cost is unknown if any part's is."""
    paid = [spend for spend in spends if not spend.free]
    if not paid:
        return FREE
    counted = [spend.tokens for spend in paid if spend.tokens is not None]
    costs = [spend.usd for spend in paid if spend.usd is not None]
    priced = len(costs) == len(paid)
    return Spend(
        tokens=sum(counted, Tokens()) if counted else None,
        usd=sum(costs) if priced else None,
        sources=tuple(dict.fromkeys(s for spend in paid for s in spend.sources)) if priced else (),
        tokens_complete=len(counted) == len(paid) and all(s.tokens_complete for s in paid),
        known_usd=sum(spend.known_usd for spend in paid),
        credits=_sum_of_known(spend.credits for spend in paid),
        premium_requests=_sum_of_known(spend.premium_requests for spend in paid),
        by_model={
            name: sum((spend.by_model.get(name, Tokens()) for spend in paid), Tokens())
            for name in dict.fromkeys(name for spend in paid for name in spend.by_model)
        },
    )


def _sum_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
