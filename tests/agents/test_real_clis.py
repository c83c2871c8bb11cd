"""The pinned CLIs at work against the scripted model server."""

import json
import threading

import pytest

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure
from pytest_youbencha.core.usage import Tokens
from tests.agents.bench import write_home
from tests.support.clis import AGENTS, DUMMY_KEY
from tests.support.model_server import Call, Fail, Hang, Read, Run, Say, Write

pytestmark = pytest.mark.real_tools

ALARMING = "API Error: 429 rate limit exceeded. Not logged in. unexpected status 401 Unauthorized"


@pytest.mark.parametrize("kind", AGENTS)
def test_a_huge_prompt_arrives_whole_and_error_words_in_a_file_are_no_error(
    bench, model_server, monkeypatch, kind
):
    monkeypatch.setenv("COPILOT_PROVIDER_MAX_PROMPT_TOKENS", "100000")
    prompt = "--version " + " ".join(f"ö{n}" + " information" * 25 for n in range(1000))
    assert len(prompt.encode()) > 300_000
    bench.repo.commit({"log.txt": ALARMING})
    handover = bench.folder / "handover"
    handover.mkdir()
    model_server.script(
        Run(f"cat log.txt; cat log.txt >&2; echo {DUMMY_KEY}; exit 3"),
        Write(f"{handover}/plan.md", "plan\n"),
        Say(ALARMING),
    )

    result = bench.run(kind, prompt=prompt, writable=(handover,))

    assert (result.fault, result.final_message) == (None, ALARMING)
    assert prompt in model_server.requests[0].text
    assert (handover / "plan.md").read_text() == "plan\n"
    assert bench.changed == []
    roles = [message["role"] for message in result.messages if message["role"] != "system"]
    assert roles == ["user", "assistant", "tool", "assistant", "tool", "assistant"]
    call, answer = [m for m in result.messages if "tool_calls" in m or m["role"] == "tool"][:2]
    assert "cat log.txt" in call["tool_calls"][0]["function"]["arguments"]
    assert answer["tool_call_id"] == call["tool_calls"][0]["id"]
    assert ALARMING in answer["content"]
    assert not any(DUMMY_KEY in path.read_text() for path in bench.output.iterdir())


@pytest.mark.parametrize("kind", ["claude-code", "codex"])
def test_cache_writes_are_counted_apart(bench, model_server, kind):
    model_server.tokens = Tokens(input=7, cache_read=500, cache_write=90, output=30)
    model_server.script(Run("true"), Say("Done."))
    assert bench.run(kind).spend.tokens == Tokens(14, 1000, 180, 60)


@pytest.mark.parametrize(
    ("kind", "delegate"),
    [
        ("copilot-cli", Call("task", {"name": "n", "agent_type": "general-purpose"})),
        ("claude-code", Call("Agent", {"subagent_type": "general-purpose"})),
        ("opencode", Call("task", {"subagent_type": "general"})),
        ("codex", Call("multi_agent_v1.spawn_agent", {"message": "the child's task"})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_subagents_use_is_counted(bench, model_server, kind, delegate):
    def wait_for_child(request):
        child = json.loads(json.loads(request.results[0])["output"])["agent_id"]
        return Call("multi_agent_v1.wait_agent", {"targets": [child]})

    steps = [delegate, wait_for_child]
    if kind != "codex":
        arguments = {"description": "Help", "prompt": "the child's task", **delegate.arguments}
        steps = [Call(delegate.name, arguments)]
    model_server.script(Say("From the child.", tokens=Tokens(input=70_000, output=5)))
    model_server.script(*steps, Say("From the parent."), when="the parent's task")

    result = bench.run(kind, prompt="the parent's task")

    assert model_server.used.input > 70_000
    assert result.spend.tokens == model_server.used
    assert result.spend.tokens_complete
    assert result.final_message == "From the parent."


def over_when(condition):
    """A deadline that passes once `condition` holds, however slow the machine is."""
    deadline = Deadline(240)

    def watch():
        while not deadline.expired and not condition():
            deadline.sleep(0.05)
        deadline.extend(-240)

    threading.Thread(target=watch, daemon=True).start()
    return deadline


@pytest.mark.parametrize("kind", AGENTS)
def test_after_a_timeout_the_usage_so_far_is_kept_as_a_lower_bound(bench, model_server, kind):
    model_server.script(Run("touch begun"), Run("true"), Hang())

    result = bench.run(kind, deadline=over_when(lambda: len(model_server.requests) == 3))

    assert (result.timed_out, result.fault) == (True, None)
    assert bench.changed == ["begun"]
    assert 0 < result.spend.tokens.prompt <= model_server.used.prompt
    assert (result.spend.usd, result.spend.tokens_complete) == (None, False)
    assert result.spend.known_usd > 0


@pytest.mark.parametrize("kind", AGENTS)
def test_a_timeout_while_the_api_fails_is_not_the_agents_failure(
    bench, model_server, monkeypatch, kind
):
    agent = bench.agent(kind)
    monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", "10")
    # Codex is silent about its first five tries.
    failures = 10 if kind == "codex" else 1
    model_server.script(Fail(503, times=failures, then=Hang()))

    def reported():
        logs = "".join(path.read_text() for path in bench.folder.glob("*/output/std*.log"))
        return any(word in logs for word in ("api_retry", "scripted failure"))

    result = bench.run(agent, deadline=over_when(reported))

    assert result.timed_out
    assert result.fault.kind is Failure.TIMEOUT
    assert "while the agent's API was failing" in result.fault.message


@pytest.mark.parametrize("kind", ["claude-code", "codex"])
def test_a_rate_limit_is_retried_from_a_clean_tree_and_every_try_is_paid_for(
    bench, model_server, kind
):
    own_tries = 6 if kind == "codex" else 1
    model_server.script(Run("true"), Fail(429, times=own_tries, then=Say("Done.")))

    result = bench.run(kind)

    assert (result.fault, bench.fresh_starts) == (None, 1)
    assert [fault.kind for fault in result.earlier_faults] == [Failure.RATE_LIMIT]
    assert result.spend.tokens == model_server.used == Tokens(900, 1800, 0, 150)
    assert result.spend.usd > 0
    assert (bench.output.with_name("output-try1") / "stdout.log").exists()


def test_retries_are_bounded(bench, model_server):
    model_server.script(Fail(429))
    result = bench.run("claude-code")
    assert (result.fault.kind, len(model_server.requests)) == (Failure.RATE_LIMIT, 3)
    assert (result.spend.tokens, result.spend.usd) == (Tokens(), 0)


def test_a_refused_key_is_not_retried_and_the_message_names_the_variable(bench, model_server):
    model_server.script(Fail(401))
    result = bench.run("claude-code")
    assert (result.fault.kind, bench.fresh_starts) == (Failure.LOGIN, 0)
    assert "$ANTHROPIC_API_KEY" in result.fault.message


@pytest.mark.parametrize("kind", ["claude-code", "gemini-cli"])
def test_max_turns_stops_the_agent_and_leaves_the_verdict_to_the_checks(bench, model_server, kind):
    settings = '{\n  // mine\n  "general": {"vimMode": true},\n}'
    write_home({".gemini/settings.json": settings})
    model_server.script(*(Run(f"touch {n}") for n in range(6)))

    result = bench.run(bench.agent(kind, config={"max_turns": 2}))

    assert (result.limit_reached, result.fault) == ("turns", None)
    assert bench.changed == ["0", "1"]
    assert result.spend.tokens == model_server.used
    assert result.spend.usd > 0


def test_claude_code_stops_at_the_spending_limit_that_it_is_given(bench, model_server):
    model_server.tokens = Tokens(input=100_000, output=10)
    model_server.script(*(Run(f"echo {n}") for n in range(9)))

    result = bench.run("claude-code", max_cost_usd=0.5)

    assert (result.limit_reached, result.fault, len(model_server.requests)) == ("cost", None, 2)
    assert result.spend.usd == pytest.approx(2 * (0.3 + 10 * 15e-6))


def test_claude_codes_price_for_a_model_that_it_does_not_know_is_not_believed(bench):
    result = bench.run(bench.agent("claude-code", model="in-house-7b"))
    assert '"total_cost_usd":0.0' in (bench.output / "stdout.log").read_text()
    assert (result.fault, result.spend.usd) == (None, None)


def test_a_prompt_that_the_cli_answers_by_itself_is_an_error(bench, model_server):
    result = bench.run("claude-code", prompt="/help me fix this")
    assert model_server.requests == []
    assert "the model never replied" in result.fault.message


def test_a_provider_that_counts_nothing_gives_unknown_tokens_and_not_zero(bench, model_server):
    model_server.tokens = Tokens()
    spend = bench.run("copilot-cli").spend
    assert (spend.tokens, spend.usd, spend.tokens_complete) == (None, None, False)


def test_the_model_that_codex_picks_by_itself_is_named_and_priced(bench, model_server):
    model_server.script(Read("hello.txt"), Say("Done."))
    result = bench.run(bench.agent("codex", model=None))
    assert "hello" in model_server.requests[1].results[0]
    assert result.model == model_server.requests[0].model
    assert result.spend.sources == ("builtin",)


def test_bypass_permissions_works_for_root_too(bench, model_server):
    model_server.script(Run("touch made"), Say("Done."))
    result = bench.run(bench.agent("claude-code", config={"permission_mode": "bypassPermissions"}))
    assert (result.fault, bench.changed) == (None, ["made"])
