"""What an agent call cost."""

from pytest_youbencha.results.usage import Spend, Usage
from pytest_youbencha.trial import Rates


def price(usage: Usage, model: str | None, rates: Rates) -> Spend:
    """The tool's own figure, or unknown."""
    usd = usage.reported_usd if usage.complete else None
    return Spend(
        tokens=usage.tokens,
        usd=usd,
        sources=() if usd is None else ("tool",),
        tokens_complete=usage.complete and usage.tokens is not None,
        known_usd=usage.reported_usd or 0.0,
        credits=usage.credits,
        premium_requests=usage.premium_requests,
    )
