"""`trajectory.json`: how it is written, and what is read back."""

import json
import tracemalloc

import pytest

from pytest_youbencha import Action, ActionRecorder, Message, Trajectory
from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.core.usage import Spend
from pytest_youbencha.trajectories.atif import AgentCall, write_trajectory
from tests.agents.parsing import ending, parse, saying
from tests.support.clis import AGENTS
from tests.trajectories.atif import valid_trajectory

SECRET = 'sk-"quoted"-0123456789'


def written(folder, *recorders):
    calls = [AgentCall(f"step{n}", "cli", "1", "m", one) for n, one in enumerate(recorders)]
    redactor = Redactor({"KEY": SECRET})
    write_trajectory(folder / "trajectory.json", calls, Spend(), "/tree", redactor)
    return Trajectory.read(folder)


def test_late_results_and_subagents_are_put_beside_their_calls(tmp_path):
    recorder = ActionRecorder()
    recorder.say("user", "Go.")
    recorder.turn("a")
    recorder.add(Action("subagent", "helper", status="unfinished"), "1")
    recorder.turn("a")
    recorder.add(Action("command", "make", status="unfinished"), "2")
    recorder.turn("b")
    recorder.say("agent", "Waiting.")
    recorder.delegate("1", "x")
    recorder.turn(subagent="x")
    recorder.add(Action("read", "/tree/a", status="unfinished"), "2", subagent="x")
    recorder.settle("2", "failed", subagent="x")
    recorder.settle("2", "ok", "Built.", exit_code=2)
    recorder.settle("1", "ok")

    trajectory = written(tmp_path, recorder)

    steps = valid_trajectory(tmp_path / "trajectory.json")["steps"]
    assert [len(step.get("tool_calls", ())) for step in steps] == [0, 2, 0]
    assert [
        entry.text if isinstance(entry, Message) else (entry.target, entry.status, entry.exit_code)
        for entry in trajectory.entries()
    ] == ["Go.", ("helper", "ok", None), ("a", "failed", None), ("make", "ok", 2), "Waiting."]
    assert (trajectory.turns, trajectory.gaps) == (2, {})


def test_a_subagent_that_reported_nothing_is_a_gap(tmp_path):
    recorder = ActionRecorder()
    recorder.turn()
    recorder.add(Action("subagent", "helper"))

    trajectory = written(tmp_path, recorder)

    assert "sub-agent" in trajectory.gaps["command"]
    assert (trajectory.turns, trajectory.counts) == (1, None)


def test_the_steps_of_a_workflow_follow_each_other_and_share_their_gaps(tmp_path):
    plan, build = ActionRecorder(), ActionRecorder(shows=["command", "turns"])
    for recorder in (plan, build):
        recorder.turn()
        recorder.add(Action("command", "ls"))

    trajectory = written(tmp_path, plan, build)

    steps = valid_trajectory(tmp_path / "trajectory.json")["steps"]
    assert [step["extra"]["workflow_step"] for step in steps] == ["step0", "step1"]
    assert (trajectory.turns, "command" in trajectory.gaps, "mcp" in trajectory.gaps) == (2, 0, 1)


@pytest.mark.parametrize(("keeps_folder", "path"), [(True, "docs/a"), (False, "a")])
def test_a_shell_may_stay_in_its_folder(tmp_path, keeps_folder, path):
    recorder = ActionRecorder(keeps_folder=keeps_folder)
    for command in ("cd docs", "cat a", "cd /tmp", "cat b"):
        recorder.add(Action("command", command))

    reads = [action.reads for action in written(tmp_path, recorder).actions()]

    assert reads == [(), (path,), (), ("b",)]


def test_any_text_is_kept_and_no_secret(tmp_path):
    odd = '\n{"step_id": 9}\n], "final_metrics"\u2028é'
    recorder = ActionRecorder()
    recorder.say("agent", SECRET + "\ud800", reasoning=SECRET)
    arguments = {SECRET: [SECRET]}
    recorder.add(Action("mcp", SECRET, tool=SECRET, arguments=arguments, output=odd), SECRET)
    recorder.add(Action("other", arguments={"x": float("nan")}))

    trajectory = written(tmp_path, recorder)

    assert "0123456789" not in json.dumps(valid_trajectory(tmp_path / "trajectory.json"))
    assert [action.output for action in trajectory.actions()] == [odd, ""]


@pytest.mark.parametrize(
    "damage", [lambda text: text[:-30], lambda text: json.dumps(json.loads(text), indent=2)]
)
def test_a_damaged_file_is_all_gaps(tmp_path, damage):
    written(tmp_path, ActionRecorder())
    path = tmp_path / "trajectory.json"
    valid_trajectory(path)
    path.write_text(damage(path.read_text()))

    trajectory = Trajectory.read(tmp_path)

    assert (len(trajectory.gaps), trajectory.turns, list(trajectory.entries())) == (7, None, [])


def test_a_long_run_is_kept_whole_in_bounded_memory(tmp_path):
    recorder, output = ActionRecorder(), "a line\n" * 20_000
    tracemalloc.start()
    try:
        for number in range(200):
            recorder.add(Action("read", f"{number}.txt", output=output))
        size = sum(len(action.output) for action in written(tmp_path, recorder).actions())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert size == 28_000_000
    assert peak < 10_000_000


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.parametrize(("more", "timed_out"), [(['{"type": "cut sh'], False), ([], True)])
def test_output_that_broke_off_leaves_a_gap_in_every_kind(kind, more, timed_out):
    start = {"type": "system", "subtype": "init"}
    whole = [start, saying(kind, "Done."), ending(kind)]

    assert "mcp" not in parse(kind, whole).recorder.gaps
    assert len(parse(kind, [*more, *whole], timed_out=timed_out).recorder.gaps) == 7


def test_adapters_evaluators_and_python_tests_get_objects(project):
    conftest = """
        from pytest_youbencha import Action, ActionRecorder, Agent, AgentResult, Check, Evaluator

        class Own(Agent):
            name, paid = "own", False

            def run(self, job):
                recorder = ActionRecorder(shows=["command"])
                recorder.add(Action("command", "make", exit_code=2))
                return AgentResult("Done.", recorder=recorder)

        class Silent(Own):
            name = "silent"

            def run(self, job):
                return AgentResult("Done.")

        class Built(Evaluator):
            name = "built"

            def evaluate(self, subject):
                return Check.of([a.exit_code for a in subject.trajectory.actions()] == [2], "")

        def pytest_youbencha_agents():
            return [Own, Silent]

        def pytest_youbencha_evaluators():
            return [Built]
    """
    tests = f"""
        def test_own(run_agent):
            run = run_agent(repo={str(project.repo.path)!r}, agent="own", prompt="Go.")
            assert [action.target for action in run.trajectory.actions()] == ["make"]
            assert run.evaluate("built")
            assert run.evaluate("actions", never=[{{"command": "push"}}])

        def test_silent(run_agent):
            run = run_agent(repo={str(project.repo.path)!r}, agent="silent", prompt="Go.")
            assert [entry.text for entry in run.trajectory.entries()] == ["Done."]
            assert "command" in run.trajectory.gaps
    """
    project.pytester.makeconftest(conftest)
    project.pytester.makepyfile(test_agents=tests)

    project.run(path="test_agents.py").assert_outcomes(passed=2)
