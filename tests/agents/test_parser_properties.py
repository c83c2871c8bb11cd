"""Seeded properties of the five parsers."""

import json
from dataclasses import asdict, astuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.core.usage import Tokens
from pytest_youbencha.results.prices import price
from pytest_youbencha.sandbox.base import Exit
from pytest_youbencha.trajectories.atif import AgentCall, write_trajectory
from tests.agents.parsing import FIXTURES, as_bytes, ending, parse, parser, saying
from tests.support.clis import AGENTS
from tests.trajectories.atif import valid_trajectory

pytestmark = pytest.mark.parametrize("kind", AGENTS)

ODD_VALUES = [None, True, -1, 1.5, 10**400, float("nan"), "", "\ud800", [], [[]], {}, {"type": 1}]


def events_of(kind):
    runs = [json.loads(path.read_text()) for path in sorted(FIXTURES.glob(f"{kind}-*.json"))]
    events = [json.loads(line) for run in runs for line in run["stdout"]]
    by_type = {(event["type"], event.get("subtype"), len(event)): event for event in events}
    return [*by_type.values(), saying(kind, "Hé 🙂\u2028"), ending(kind)]


EVENTS = {kind: events_of(kind) for kind in AGENTS}


def damaged(value, random):
    """With some values, at any depth, missing or of another type."""
    if random.random() < 0.08:
        return random.choice(ODD_VALUES)
    if isinstance(value, dict):
        return {k: damaged(v, random) for k, v in value.items() if random.random() > 0.05}
    return [damaged(item, random) for item in value] if isinstance(value, list) else value


def outcome(result):
    messages = [{**message, "timestamp": ""} for message in result.messages]
    return asdict(result) | {"messages": messages, "recorder": result.recorder.gaps}


@settings(max_examples=60)
@given(random=st.randoms(use_true_random=True), noise=st.binary(), code=st.sampled_from([0, 1]))
def test_any_output_gives_a_result_that_can_be_saved(kind, tmp_path_factory, random, noise, code):
    reader = parser(kind)
    reader.feed(
        as_bytes(json.dumps(damaged(e, random)) for e in random.choices(EVENTS[kind], k=30))
    )
    reader.feed(b'{"a":' * 5000 + b"\n" + noise)
    reader.feed_stderr(noise)

    result = reader.finish(Exit(code), "")

    json.dumps(outcome(result), ensure_ascii=False, allow_nan=False).encode()
    spend = price(result.usage, "gpt-5", {})
    path = tmp_path_factory.getbasetemp() / "trajectory.json"
    calls = [AgentCall("agent", kind, None, result.model, result.recorder)]
    write_trajectory(path, calls, spend, "/tree", Redactor())
    assert valid_trajectory(path)["extra"]["gaps"]
    assert all(type(n) is int and n >= 0 for n in astuple(spend.tokens or Tokens()))
    assert spend.usd is None or spend.usd >= 0
    assert not code or result.fault or result.limit_reached


@settings(max_examples=30)
@given(random=st.randoms(use_true_random=True), size=st.integers(1, 300))
def test_neither_chunks_nor_line_ends_change_the_result(kind, random, size):
    events = random.choices(EVENTS[kind], k=6)
    data = "\r\n".join(json.dumps(event, ensure_ascii=False) for event in events).encode()
    reader = parser(kind)
    for start in range(0, len(data), size):
        reader.feed(data[start : start + size])
    assert outcome(reader.finish(Exit(0), "")) == outcome(parse(kind, events))


@settings(max_examples=30)
@given(data=st.data())
def test_what_the_model_says_is_only_text(kind, data):
    text = data.draw(st.text(min_size=1) | st.sampled_from(EVENTS[kind]).map(json.dumps))
    text = data.draw(st.sampled_from(["", "API Error: 429\n"])) + text
    result = parse(kind, [saying(kind, text), ending(kind)])
    assert (result.fault, result.limit_reached, result.final_message) == (None, None, text)


@settings(max_examples=30)
@given(tokens=st.builds(Tokens, *[st.integers(1, 10**9)] * 4), share=st.floats(0, 1))
def test_every_accounting_comes_to_the_same_four_counts(kind, tmp_path_factory, tokens, share):
    fresh, read, written, output = astuple(tokens)
    thought, prompt = int(output * share), tokens.prompt
    cache = {"read": read, "write": written}
    end = ending(kind) | {
        "usage": {
            "input_tokens": fresh if kind == "claude-code" else prompt,
            "output_tokens": output,
            "reasoning_output_tokens": thought,
            **dict.fromkeys(("cached_input_tokens", "cache_read_input_tokens"), read),
            **dict.fromkeys(("cache_write_input_tokens", "cache_creation_input_tokens"), written),
        },
        "stats": {"total_tokens": tokens.total, "input_tokens": prompt, "cached": read},
        "part": {
            "tokens": {
                "input": fresh,
                "output": output - thought,
                "reasoning": thought,
                "cache": cache,
            }
        },
    }
    used = {"inputTokens": prompt, "outputTokens": output}
    used |= {"cacheReadTokens": read, "cacheWriteTokens": written}
    folder = tmp_path_factory.mktemp("scratch")
    (folder / "usage.json").write_text(json.dumps({"modelMetrics": {"m": {"usage": used}}}))

    counted = parse(kind, [saying(kind, "Done."), end], folder=folder).usage.tokens

    without_writes = Tokens(fresh + written, read, 0, output)
    assert counted == (without_writes if kind == "gemini-cli" else tokens)
