"""An agent that fills its context has reached a limit of its own, and the checks decide."""

import pytest

from pytest_youbencha.agents.faults import api_fault
from tests.support.clis import AGENTS
from tests.support.model_server import Fail, Run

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
