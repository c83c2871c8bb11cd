"""Recorded failures, and the ways in which a CLI's output has misled other harnesses."""

import json
import os
import tracemalloc

import pytest

from pytest_youbencha.agents.faults import api_fault
from pytest_youbencha.core.errors import Failure
from pytest_youbencha.core.usage import Tokens
from pytest_youbencha.results.prices import price
from pytest_youbencha.sandbox.base import Exit
from tests.agents.parsing import as_bytes, ending, parse, parser, recorded, saying
from tests.support.clis import AGENTS

every_cli = pytest.mark.parametrize("kind", AGENTS)


def replay(kind, case, **more):
    run = recorded(kind, case)
    return parse(kind, run["stdout"], run["exit"], run["stderr"], **more)


@every_cli
@pytest.mark.parametrize(
    ("case", "failure"),
    [
        ("401", Failure.LOGIN),
        ("404", Failure.CONFIG),
        ("429", Failure.RATE_LIMIT),
        ("500", Failure.SERVER),
        ("no-login", Failure.LOGIN),
    ],
)
def test_a_recorded_failure_is_told_apart(kind, case, failure):
    result = replay(kind, case, logged_in=case != "no-login")
    assert result.fault.kind is failure
    assert (result.final_message, result.limit_reached) == ("", None)


@pytest.mark.parametrize("kind", ["claude-code", "gemini-cli"])
def test_a_recorded_turn_limit_is_no_fault_and_keeps_its_usage(kind):
    result = replay(kind, "max-turns")
    assert (result.fault, result.limit_reached) == (None, "turns")
    assert result.usage.tokens == Tokens(600, 1200, 0, 100)


@every_cli
def test_a_rate_limit_is_a_fault_even_when_the_cli_exits_with_0(kind):
    run = recorded(kind, "429")
    assert parse(kind, run["stdout"], 0, run["stderr"]).fault.kind is Failure.RATE_LIMIT


def test_claude_codes_rate_limit_calls_itself_a_success():
    result = ending("claude-code") | {"is_error": True, "result": "API Error: Rate limit reached"}
    assert parse("claude-code", [result]).fault.kind is Failure.RATE_LIMIT


@every_cli
def test_an_api_error_that_the_cli_got_over_is_no_fault(kind):
    run = recorded(kind, "500")
    retries = [e for e in run["stdout"] if json.loads(e)["type"] not in ("result", "turn.failed")]
    result = parse(kind, [*retries, saying(kind, "Done."), ending(kind)], 0, run["stderr"])
    assert (result.fault, result.final_message) == (None, "Done.")


@every_cli
@pytest.mark.parametrize("code", [0, 137])
def test_output_that_breaks_off_is_a_crash_whatever_the_tools_printed(kind, code):
    result = parse(kind, [saying(kind, "All done!")], code, ["tool: 429 rate limit"])
    assert result.fault.kind is Failure.CRASH
    assert price(result.usage, "gpt-5", {}).usd is None


@every_cli
def test_a_run_with_no_counts_has_unknown_tokens_and_cost(kind):
    result = parse(kind, ["not JSON", saying(kind, "Done."), ending(kind)])
    spend = price(result.usage, "gpt-5", {})
    assert (result.fault, spend.tokens, spend.usd) == (None, None, None)
    assert not spend.tokens_complete


def test_codexs_cached_tokens_are_part_of_its_input():
    usage = {"input_tokens": 10, "cached_input_tokens": 5, "output_tokens": 20}
    result = parse("codex", [saying("codex", "Done."), ending("codex") | {"usage": usage}])
    spend = price(result.usage, "m", {"m": {"input": 1e6, "cache_read": 1e3, "output": 0}})
    assert (spend.tokens, spend.tokens.total) == (Tokens(5, 5, 0, 20), 30)
    assert spend.usd == pytest.approx(5.005)


def test_codexs_printed_count_is_incomplete_if_a_subagent_ran():
    spawn = {"type": "item.completed", "item": {"id": "1", "type": "collab_tool_call"}}
    end = ending("codex") | {"usage": {"input_tokens": 10, "output_tokens": 20}}
    assert price(parse("codex", [spawn, end]).usage, "gpt-5", {}).usd is None


@pytest.mark.parametrize("finished", [True, False])
def test_claudes_repeated_message_is_counted_once_at_its_last_value(finished):
    events = [saying("claude-code", "Part") for _ in range(3)]
    for event, output in zip(events, (1, 1, 40), strict=True):
        event["message"]["usage"] = {"input_tokens": 9, "output_tokens": output}
    end = ending("claude-code") | {"usage": {"input_tokens": 9, "output_tokens": 40}}

    result = parse("claude-code", events + [end] * finished, timed_out=not finished)

    assert (result.usage.tokens, result.usage.complete) == (Tokens(9, 0, 0, 40), finished)


COPILOT_RUN = [saying("copilot-cli", "Done."), {"type": "result", "usage": {"premiumRequests": 1}}]


def test_copilot_without_its_usage_file_has_requests_but_no_tokens(tmp_path):
    spend = price(parse("copilot-cli", COPILOT_RUN, folder=tmp_path).usage, "gpt-5", {})
    assert (spend.tokens, spend.usd, spend.credits, spend.premium_requests) == (None, None, None, 1)


@pytest.mark.parametrize(("status", "credits"), [("complete", 12.5), ("partial", None)])
def test_copilots_usage_file_gives_tokens_and_credits(tmp_path, status, credits):
    used = {"inputTokens": 100, "cacheReadTokens": 60, "cacheWriteTokens": 10, "outputTokens": 5}
    report = {
        "modelMetrics": {"claude-sonnet-4.5": {"usage": used}, "gpt-5-mini": {"usage": used}},
        "totalNanoAiu": 12_500_000_000,
        "aiCreditsStatus": status,
        "totalPremiumRequestCost": 0.33,
    }
    (tmp_path / "usage.json").write_text(json.dumps(report))

    usage = parse("copilot-cli", COPILOT_RUN, folder=tmp_path).usage

    assert usage.by_model["gpt-5-mini"] == Tokens(30, 60, 10, 5)
    assert (usage.tokens.total, usage.credits, usage.premium_requests) == (210, credits, 0.33)


def test_copilots_credit_limit_is_a_limit_and_not_a_rate_limit():
    message = "Session limit reached. Increase or unset the session limit to continue."
    error = {"type": "session.error", "data": {"message": message}}
    result = parse("copilot-cli", [COPILOT_RUN[0], error, COPILOT_RUN[1]], 1)
    assert (result.limit_reached, result.fault) == ("cost", None)


@pytest.mark.parametrize("plant", ["link", "pipe", "garbage"])
@pytest.mark.parametrize(
    ("kind", "name"), [("copilot-cli", "usage.json"), ("opencode", "opencode.db")]
)
def test_a_usage_file_that_the_agent_replaced_is_not_read(tmp_path, kind, name, plant):
    outside, folder = tmp_path / "outside.json", tmp_path / "scratch"
    outside.write_text('{"modelMetrics": {"m": {"usage": {"inputTokens": 1, "outputTokens": 1}}}}')
    folder.mkdir()
    {
        "link": lambda path: path.symlink_to(outside),
        "pipe": os.mkfifo,
        "garbage": lambda path: path.write_bytes(b"\xff[" * 9999),
    }[plant](folder / name)
    assert parse(kind, [saying(kind, "Done."), ending(kind)], folder=folder).usage.tokens is None


@pytest.mark.parametrize(
    ("message", "status", "failure"),
    [
        ("API key not valid. Please pass a valid API key.", 400, Failure.LOGIN),
        ("You've hit your usage limit. Try again next week.", None, Failure.LIMIT),
        ("Credit balance is too low", 400, Failure.LIMIT),
        ("You exceeded your current quota, retry in 20s", 429, Failure.RATE_LIMIT),
        ("stream disconnected before completion", None, Failure.SERVER),
        ("Overloaded", 529, Failure.SERVER),
        ("Prompt is too long: 429000 tokens > 401000", 400, Failure.LIMIT),
    ],
)
def test_errors_are_sorted_by_status_and_then_by_words(message, status, failure):
    assert api_fault(message, status).kind is failure


@every_cli
def test_memory_does_not_grow_with_the_output(kind):
    reader, event = parser(kind), as_bytes([saying(kind, "word " * 20_000)])
    tracemalloc.start()
    try:
        for _ in range(500):
            reader.feed(event)
        for chunk in (b'{"type": "', *[b"x" * 100_000] * 500, b"\n"):
            reader.feed(chunk)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    reader.feed(as_bytes([saying(kind, "The end."), ending(kind)]))
    result = reader.finish(Exit(0), "")

    assert peak < 45 << 20
    assert result.final_message.endswith("The end.")
    assert any("too long to read" in message["content"] for message in result.messages)


def test_a_closing_event_alone_counts_if_it_shows_that_the_model_worked():
    answer = ending("claude-code") | {"result": "Done."}
    result = parse("claude-code", [answer])
    assert (result.fault, result.messages[-1]["content"]) == (None, "Done.")
    assert parse("claude-code", [answer | {"usage": {"output_tokens": 0}}]).fault

    end = ending("copilot-cli")
    assert parse("copilot-cli", [end | {"usage": {"premiumRequests": 1}}]).fault is None
    assert parse("copilot-cli", [end | {"usage": {"premiumRequests": 0}}]).fault


@pytest.mark.parametrize(("logged_in", "failure"), [(False, Failure.LOGIN), (True, Failure.SERVER)])
def test_opencode_without_a_key_is_not_retried_as_a_server_fault(logged_in, failure):
    events = recorded("opencode", "no-login")["stdout"]
    assert parse("opencode", events, 1, logged_in=logged_in).fault.kind is failure


@pytest.mark.parametrize(
    ("kind", "words"), [("copilot-cli", "No authentication"), ("gemini-cli", "Invalid auth")]
)
def test_the_first_line_of_a_missing_login_is_its_cause(kind, words):
    assert words in replay(kind, "no-login").fault.message.splitlines()[0]


def test_copilots_unpacking_is_not_given_as_the_cause_of_its_failure():
    stderr = ["Package extraction took 420ms", "No such agent: mine"]
    assert parse("copilot-cli", [], code=1, stderr=stderr).fault.message == "No such agent: mine"
