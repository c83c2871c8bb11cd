"""Writes the trial's `trajectory.json` from what its steps recorded."""

from pytest_youbencha.core.folders import remove
from pytest_youbencha.results.transcript import AgentResult
from pytest_youbencha.runner.run import Prepared, Work
from pytest_youbencha.trajectories.atif import AgentCall, write_trajectory
from pytest_youbencha.trajectories.recorder import ActionRecorder
from pytest_youbencha.trajectories.trajectory import FILE_NAME


def write(prepared: Prepared, work: Work) -> None:
    """A record that cannot be written costs a warning, and not the work that was paid for."""
    path = prepared.folder.artifacts / FILE_NAME
    calls = [
        AgentCall(step.name, step.agent, step.result.version, step.result.model, _of(step.result))
        for step in work.steps
    ]
    # The agent may have been able to write a file of this name.
    remove(path)
    try:
        checkout = prepared.sandbox.inside(prepared.folder.modified)
        write_trajectory(path, calls, work.spend, checkout, prepared.redactor)
    except Exception as error:
        prepared.warn(f"{FILE_NAME} could not be written: {error}")
    for step in work.steps:
        # That frees the recorder's temporary database.
        step.result.recorder = None


def _of(result: AgentResult) -> ActionRecorder:
    """Of an adapter that records no actions, only what was said is known."""
    if result.recorder:
        return result.recorder
    recorder = ActionRecorder(shows=())
    for message in result.messages:
        if message.get("role") == "user":
            recorder.say("user", str(message.get("content")))
    recorder.say("agent", str(result.final_message))
    return recorder
