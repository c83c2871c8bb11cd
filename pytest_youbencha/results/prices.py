"""What an agent call cost: the tool's own figure, else by the user's and the built-in rates."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING

from pytest_youbencha.core.trial import Rates
from pytest_youbencha.core.usage import Spend, Tokens, Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

ANY_COPILOT_MODEL = "copilot-cli"
"""The key, in the user's table, of the credit and request rates that hold for every model."""

_TIERS = ("fast", "ultrafast", "priority", "flex")

_Cost = tuple[float, tuple[str, ...]]


def price(usage: Usage, model: str | None, rates: Rates) -> Spend:
    """Return what a call cost.

    `model` is that of the call, for counts that name none. A cost is whole or it is None.
    """
    cost = _reported(usage) or _by_units(usage, model, rates) or _by_tokens(usage, model, rates)
    usd, sources = cost if cost and usage.complete else (None, ())
    return Spend(
        tokens=usage.tokens,
        usd=usd,
        sources=sources,
        tokens_complete=usage.complete and usage.tokens is not None,
        known_usd=cost[0] if cost else _priceable_part(usage, model, rates),
        credits=usage.credits,
        premium_requests=usage.premium_requests,
        by_model=usage.by_model or {},
    )


def at_todays_rates(spend: Spend, model: str | None, rates: Rates) -> Spend:
    """Price stored usage again, so that a new or corrected rate takes no paid run."""
    if not (spend.by_model and spend.tokens_complete) or "tool" in spend.sources:
        return spend
    today = price(Usage(spend.by_model, None, spend.credits, spend.premium_requests), model, rates)
    return spend if today.usd is None else today


def has_rates(model: str | None, rates: Rates) -> bool:
    return _cost_of(Tokens(input=1, output=1), model or "", rates) is not None


def are_different_models(one: str, other: str) -> bool:
    """Whether the built-in table knows both names, and as two models."""
    first, second = _look_up(one), _look_up(other)
    return bool(first and second and first.model.id != second.model.id)


def unit_rate(unit: str, model: str | None, rates: Rates) -> float | None:
    """The user's price for one `credit` or `premium_request`."""
    return {**rates.get(ANY_COPILOT_MODEL, {}), **_user_rates(model or "", rates)}.get(unit)


def _reported(usage: Usage) -> _Cost | None:
    if usage.reported_usd is not None:
        return usage.reported_usd, ("tool",)
    return (0.0, ("tool",)) if usage.tokens == Tokens() and not usage.premium_requests else None


def _by_units(usage: Usage, model: str | None, rates: Rates) -> _Cost | None:
    """Price credits or premium requests.

    An account is billed in one of the two, so they are never added.
    """
    for unit, used in (("credit", usage.credits), ("premium_request", usage.premium_requests)):
        if used is not None and (rate := unit_rate(unit, model, rates)) is not None:
            return used * rate, ("user",)
    return None


def _by_tokens(usage: Usage, model: str | None, rates: Rates) -> _Cost | None:
    costs = _costs_by_model(usage, model, rates)
    known = [cost for cost in costs if cost]
    if not known or len(known) < len(costs):
        return None
    used = {source for _, sources in known for source in sources}
    return sum(usd for usd, _ in known), tuple(s for s in ("user", "builtin") if s in used)


def _priceable_part(usage: Usage, model: str | None, rates: Rates) -> float:
    return sum(cost[0] for cost in _costs_by_model(usage, model, rates) if cost)


def _costs_by_model(usage: Usage, model: str | None, rates: Rates) -> list[_Cost | None]:
    counts = (usage.by_model or {}).items()
    return [_cost_of(tokens, name or model or "", rates) for name, tokens in counts]


def _cost_of(tokens: Tokens, model: str, rates: Rates) -> _Cost | None:
    own, usd, sources = _user_rates(model, rates), 0.0, set()
    for name, count in asdict(tokens).items():
        if count:
            rate = own[name] if name in own else _builtin_rates(model).get(name)
            if rate is None:
                return None
            usd += count * rate / 1e6
            sources.add("user" if name in own else "builtin")
    return usd, tuple(sources)


def _user_rates(model: str, rates: Rates) -> Mapping[str, float]:
    """Return the user's rates for a model.

    Copilot's `claude-sonnet-4.5` and opencode's `anthropic/claude-sonnet-4-5` are one model.
    """
    by_plain_name = {_plain(name): value for name, value in rates.items()}
    for name in (model, model.partition("/")[2]):
        if found := rates.get(name) or by_plain_name.get(_plain(name)):
            return found
    return {}


def _plain(model: str) -> str:
    return model.lower().replace(".", "-")


@cache
def _builtin_rates(model: str) -> Mapping[str, float]:
    """Return a model's rates from the table that ships with genai-prices."""
    found = _look_up(model)
    base_name, _, tier = model.rpartition("-")
    base = _look_up(base_name) if tier in _TIERS else None
    # `grok-4-fast` is a model of its own.
    if base and (not found or found.model is base.model):
        offered = [variant.when for variant in base.model.price_variants or ()]
        contexts = [{key: tier} for key in ("service_tier", "speed") if {key: tier} in offered]
        found = _look_up(base_name, contexts[0]) if contexts else None
    if not found:
        return {}
    rates = {name: getattr(found.model_price, f"{name}_mtok", None) for name in asdict(Tokens())}
    return {k: float(getattr(v, "base", v)) for k, v in rates.items() if v is not None}


def _look_up(model: str, context: Mapping[str, str] | None = None) -> "PriceCalculation | None":
    # Its table takes longer to load than all else that collecting a suite needs.
    import genai_prices

    for provider, name in _spellings(model):
        with suppress(LookupError):
            usage = genai_prices.Usage()
            return genai_prices.calc_price(usage, name, provider_id=provider, price_context=context)
    return None


def _spellings(model: str) -> Iterator[tuple[str | None, str]]:
    provider, _, name = model.partition("/")
    if name:
        yield provider, name
    if model:
        yield None, name or model
    if (name or model).startswith("claude-"):
        yield None, _plain(name or model)
