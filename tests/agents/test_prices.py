"""A cost is the tool's, the user's or the built-in one, and is whole or unknown."""

import pytest

from pytest_youbencha.core.usage import FREE, Tokens, Usage, total
from pytest_youbencha.results.prices import price
from tests.agents.bench import adapter

MILLION = 1_000_000
EACH = Tokens(MILLION, MILLION, MILLION, MILLION)
PLAIN = Tokens(input=MILLION, output=MILLION)


def cost(usage, rates=None, model=None):
    spend = price(usage, model, rates or {})
    return None if spend.usd is None else round(spend.usd, 9), spend.sources


def test_the_tools_own_figure_comes_first():
    usage = Usage({"m": PLAIN}, reported_usd=0.25)
    assert cost(usage, {"m": {"input": 9, "output": 9}}) == (0.25, ("tool",))


def test_the_users_rates_replace_built_in_ones_one_by_one():
    usage = Usage({"claude-haiku-4-5": EACH})
    assert cost(usage) == (1 + 0.1 + 1.25 + 5, ("builtin",))
    assert cost(usage, {"claude-haiku-4-5": {"output": 0}}) == (2.35, ("user", "builtin"))
    own = dict.fromkeys(("input", "cache_read", "cache_write", "output"), 2)
    assert cost(usage, {"claude-haiku-4-5": own}) == (8, ("user",))


def test_a_long_run_is_not_priced_as_one_huge_request():
    assert cost(Usage({"claude-sonnet-4-5": PLAIN})) == (3 + 15, ("builtin",))


@pytest.mark.parametrize(
    "model",
    [
        *("claude-sonnet-4.5", "claude-sonnet-4", "claude-haiku-4.5", "gemini-3-pro-preview"),
        *("gpt-5", "gpt-5.1", "gpt-5.1-codex", "gpt-5.1-codex-mini", "gpt-5.6-terra"),
        *("claude-sonnet-5", "claude-opus-4-8", "anthropic/claude-opus-5", "gateway/gpt-5"),
    ],
)
def test_the_models_that_suites_name_have_a_price(model):
    usd, sources = cost(Usage({"": PLAIN}), model=model)
    assert (usd > 0, sources) == (True, ("builtin",))


@pytest.mark.parametrize("model", ["claude-sonnet-4.5", "anthropic/claude-sonnet-4-5"])
def test_the_users_rate_for_an_api_id_holds_for_each_clis_spelling(model):
    rates = {"claude-sonnet-4-5": {"input": 1, "output": 1}}
    assert cost(Usage({model: PLAIN}), rates) == (2, ("user",))


def test_a_missing_rate_matters_only_if_such_tokens_were_used():
    rates = {"m": {"input": 1, "output": 2}}
    assert cost(Usage({"m": PLAIN}), rates) == (3, ("user",))
    assert cost(Usage({"m": PLAIN + Tokens(cache_read=1)}), rates) == (None, ())


def test_one_unpriced_model_makes_the_cost_unknown_and_the_rest_still_counts_for_the_budget():
    spend = price(Usage({"claude-haiku-4-5": PLAIN, "in-house": PLAIN}), None, {})
    assert (spend.usd, spend.known_usd, spend.tokens.total) == (None, 6, 4 * MILLION)


def test_a_call_that_was_cut_short_has_a_lower_bound_and_no_cost():
    spend = price(Usage({"claude-haiku-4-5": PLAIN}, complete=False), None, {})
    assert (spend.usd, spend.known_usd, spend.tokens_complete) == (None, 6, False)


def test_copilots_units_are_recorded_and_priced_only_at_the_users_rate():
    usage = Usage({"claude-haiku-4.5": PLAIN}, credits=50, premium_requests=2)
    model, both = "claude-haiku-4.5", {"copilot-cli": {"credit": 0.01, "premium_request": 0.04}}
    spend = price(usage, model, {})
    assert (spend.credits, spend.premium_requests, spend.sources) == (50, 2, ("builtin",))
    assert cost(usage, both, model) == (0.5, ("user",))
    assert cost(usage, both | {model: {"credit": 0.02}}, model) == (1, ("user",))
    assert cost(Usage(premium_requests=2), both, model) == (0.08, ("user",))


def test_a_total_is_unknown_if_a_part_is():
    known, unknown = price(Usage({"m": PLAIN}, 2.0), None, {}), price(Usage(), None, {})
    assert total([known, FREE, known]).usd == 4
    both = total([known, unknown])
    assert (both.usd, both.known_usd, both.tokens, both.tokens_complete) == (None, 2, PLAIN, False)


@pytest.mark.parametrize(
    ("kind", "model", "rates", "expected"),
    [
        ("claude-code", None, {}, True),
        ("claude-code", "opus", {}, True),
        ("claude-code", "in-house", {}, False),
        ("claude-code", "in-house", {"in-house": {"input": 1, "output": 1}}, True),
        ("codex", "gpt-5", {}, True),
        ("codex", "in-house", {"in-house": {"input": 1}}, False),
        ("gemini-cli", None, {}, False),
        ("opencode", "anthropic/claude-sonnet-4-5", {}, True),
        ("copilot-cli", "claude-sonnet-4.5", {}, True),
        ("copilot-cli", "auto", {}, False),
        ("copilot-cli", "auto", {"copilot-cli": {"credit": 0.01}}, True),
    ],
)
def test_a_budget_can_tell_beforehand_what_has_a_price(kind, model, rates, expected):
    assert adapter(kind, model=model).can_be_priced(rates) is expected


@pytest.mark.parametrize(
    "model", ["claude-opus-4.8-fast", "gpt-5.6-terra-priority", "openai/gpt-5.4-fast"]
)
def test_a_fast_tier_costs_twice_its_models_price(model):
    standard, _ = cost(Usage({model.rpartition("-")[0]: PLAIN}))
    assert cost(Usage({model: PLAIN})) == (2 * standard, ("builtin",))


def test_a_tier_without_a_price_has_no_cost_and_a_model_named_fast_has_its_own():
    own = {"claude-haiku-4-5": {"input": 1, "output": 1}}
    assert cost(Usage({"claude-haiku-4.5-fast": PLAIN}), own) == (None, ())
    assert cost(Usage({"grok-4-fast": PLAIN})) < cost(Usage({"grok-4": PLAIN}))
