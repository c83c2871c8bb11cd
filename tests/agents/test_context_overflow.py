"""An agent that fills its context, or whose replies are cut off, is scored on what it left.

A context that cannot hold the first request is an error of the setup.
"""

import pytest

from pytest_youbencha.agents.faults import api_fault
from pytest_youbencha.core.errors import Failure
from tests.cli.support import yb  # noqa: F401
from tests.support.clis import AGENTS
from tests.support.model_server import Fail, Run, Say

OPENAI = (
    "This model's maximum context length is 128000 tokens. However, your messages resulted in "
    "140000 tokens."
)
REFUSALS = {
    "claude-code": "prompt is too long: 429000 tokens > 200000 maximum",
    "codex": "Your input exceeds the context window of this model.",
    "copilot-cli": OPENAI,
    "gemini-cli": "The input token count (1200000) exceeds the maximum number of tokens allowed.",
    "opencode": OPENAI,
}
LLAMA_CPP = {
    "code": 400,
    "message": "request (9120 tokens) exceeds the available context size (512 tokens)",
    "type": "exceed_context_size_error",
}


def refuse_all_but_compaction(request):
    return Fail(400, body={"error": LLAMA_CPP}) if request.tools else Say("A summary.")


@pytest.mark.real_tools
@pytest.mark.parametrize("kind", AGENTS)
def test_an_overflow_is_no_fault_and_the_work_so_far_stays(bench, model_server, kind):
    refusal = Fail(400, message=REFUSALS[kind])

    def work_or_refuse(request):
        # A request to compact the conversation looks like a new one, and is refused too.
        return refusal if (bench.tree / "made").exists() else Run("touch made")

    model_server.script(work_or_refuse, refusal)

    result = bench.run(kind)

    assert (result.fault, result.limit_reached) == (None, "context")
    assert (bench.changed, bench.fresh_starts) == (["made"], 0)


@pytest.mark.real_tools
@pytest.mark.parametrize("kind", AGENTS)
def test_a_refused_first_request_is_an_error_of_the_setup(bench, model_server, kind):
    model_server.script(refuse_all_but_compaction)

    result = bench.run(kind)

    assert (result.fault.kind, result.limit_reached) == (Failure.MODEL, None)
    assert not result.timed_out
    assert "512 tokens" in result.fault.message or kind == "claude-code"


@pytest.mark.real_tools
def test_it_stops_that_setups_other_trials_and_the_doctor_says_so(
    project,
    yb,  # noqa: F811
    use_cli,
    model_server,
):
    model_server.script(refuse_all_but_compaction, when="A very long file.")
    project.write({"suites/demo/long.md": "A very long file.\n"})
    variants = {"bare": {}, "long": {"copy_in": [{"from": "long.md", "to": "AGENTS.md"}]}}
    project.suite(agent=use_cli("codex"), attempts=2, variants=variants)

    project.run()

    outcomes = sorted((r["trial"]["outcome"], r["trial"]["failure"]) for r in project.all_results())
    assert outcomes == [("error", "model"), ("passed", None), ("passed", None)]
    assert len(model_server.requests) == 3

    model_server.script(refuse_all_but_compaction)
    said = yb("doctor", "--live", "suites")
    assert (said.code, "context cannot hold the CLI's first request" in said.text) == (3, True)


@pytest.mark.real_tools
def test_a_trial_that_was_scored_on_a_refused_first_request_is_not_reused(
    project, use_cli, model_server, monkeypatch
):
    model_server.script(refuse_all_but_compaction)
    project.suite(agent=use_cli("codex"))
    with monkeypatch.context() as as_in_the_release:
        as_in_the_release.setattr(
            "pytest_youbencha.agents.events.context_too_small", lambda _: None
        )
        project.run().assert_outcomes(passed=1)

    project.run("--yb-resume").assert_outcomes(errors=1)


@pytest.mark.real_tools
def test_opencode_is_stopped_when_compacting_does_not_help(bench, model_server):
    def work_or_refuse(request):
        if (bench.tree / "made").exists():
            return refuse_all_but_compaction(request)
        return Run("touch made")

    model_server.script(work_or_refuse, work_or_refuse)

    result = bench.run("opencode")

    assert (result.fault, result.limit_reached, result.timed_out) == (None, "context", False)
    assert "media attachments" not in result.final_message


@pytest.mark.real_tools
@pytest.mark.parametrize("kind", AGENTS)
def test_replies_that_are_cut_off_are_no_crash(bench, model_server, kind):
    model_server.script(Run("touch made"), Say("", cut_off=True))

    result = bench.run(kind)

    assert (result.fault, bench.changed) == (None, ["made"])
    # Copilot's events do not tell of it.
    assert result.limit_reached == (None if kind == "copilot-cli" else "output")


@pytest.mark.real_tools
def test_the_terminal_names_a_limit_also_for_a_reused_trial(
    project, use_cli, model_server, monkeypatch
):
    monkeypatch.setenv("CLAUDE_CODE_MAX_OUTPUT_TOKENS", "32")
    model_server.script(Say("I was about to", cut_off=True))
    project.suite(agent=use_cli("claude-code"))

    for _ in range(2):
        result = project.run("--yb-resume")
        result.assert_outcomes(passed=1)
        result.stdout.fnmatch_lines(["*the agent stopped at its output limit*"])
    assert project.results()["trial"]["reused"]


@pytest.mark.parametrize(
    ("message", "status"),
    [
        ("Request too large: the input is too long for your tokens per minute", 429),
        ("context deadline exceeded", None),
        ("max_tokens exceeds the maximum for this model", 400),
    ],
)
def test_other_errors_are_not_taken_for_one(message, status):
    assert not api_fault(message, status).overflow
