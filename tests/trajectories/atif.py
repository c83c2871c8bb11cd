"""The rules of ATIF v1.8, for the parts that we write. Its validator refuses any unknown key."""

import json
from datetime import datetime

ROOT = {"schema_version", "session_id", "trajectory_id", "agent", "steps", "notes", "extra"}
ROOT |= {"final_metrics", "continued_trajectory_ref", "subagent_trajectories"}
STEP = {"step_id", "source", "message", "timestamp", "observation", "llm_call_count", "extra"}
OF_AN_AGENT = {"model_name", "reasoning_effort", "reasoning_content", "tool_calls", "metrics"}
TOTALS = {"total_prompt_tokens", "total_completion_tokens", "total_cached_tokens", "total_steps"}


def valid_trajectory(path):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    root = json.loads(path.read_bytes().decode(), parse_constant=refuse)
    subagents = root.get("subagent_trajectories", [])
    ids = [subagent["trajectory_id"] for subagent in subagents]
    assert len(set(ids)) == len(ids)
    for one in (root, *subagents):
        _check_root(one, ids)
    return root


def _check_root(root, ids):
    assert root.keys() <= ROOT
    assert root["schema_version"] == "ATIF-v1.8"
    assert {"name", "version"} <= root["agent"].keys() <= {"name", "version", "model_name"}
    assert all(isinstance(value, str) for value in root["agent"].values())
    steps, totals = root["steps"], root.get("final_metrics", {})
    assert steps
    assert [step["step_id"] for step in steps] == list(range(1, len(steps) + 1))
    assert totals.keys() <= TOTALS | {"total_cost_usd", "extra"}
    assert totals.get("total_steps", len(steps)) == len(steps)
    for step in steps:
        _check_step(step, ids)


def _check_step(step, ids):
    assert step["source"] in ("system", "user", "agent")
    assert step.keys() <= (STEP | OF_AN_AGENT if step["source"] == "agent" else STEP)
    assert isinstance(step["message"], str)
    assert step.get("llm_call_count", 1) >= 1
    assert "timestamp" not in step or datetime.fromisoformat(step["timestamp"]).tzinfo
    calls = step.get("tool_calls", [])
    for call in calls:
        assert call.keys() - {"extra"} == {"tool_call_id", "function_name", "arguments"}
        assert isinstance(call["tool_call_id"], str)
        assert isinstance(call["function_name"], str)
        assert isinstance(call["arguments"], dict)
    for result in step.get("observation", {"results": []})["results"]:
        assert result.keys() <= {"source_call_id", "content", "subagent_trajectory_ref", "extra"}
        assert result["source_call_id"] in [call["tool_call_id"] for call in calls]
        assert isinstance(result["content"], str)
        assert all(ref["trajectory_id"] in ids for ref in result.get("subagent_trajectory_ref", []))
