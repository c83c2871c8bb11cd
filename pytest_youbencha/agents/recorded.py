"""Agents that call no model: they apply a change that is already known, or none."""

from abc import abstractmethod
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from pytest_youbencha.agents import instructions
from pytest_youbencha.agents.base import Agent, AgentConfig, Job
from pytest_youbencha.core.settings import ExistingFile, key_error
from pytest_youbencha.results.transcript import AgentResult, Transcript
from pytest_youbencha.trajectories.recorder import ActionRecorder
from pytest_youbencha.workspace.workspace import Workspace


class _Recorded(Agent):
    paid = False
    instruction_files = instructions.NONE
    costless = True
    runs_programs = False
    needs_sandbox = False
    has_unknown_needs = False
    needs_prompt = False
    does_nothing = False

    @abstractmethod
    def change(self, workspace: Workspace) -> str:
        """Make the change, and return the final message."""

    def run(self, job: Job) -> AgentResult:
        assert job.workspace
        transcript = Transcript()
        transcript.say("user", job.prompt)
        message = self.change(job.workspace)
        transcript.say("assistant", message)
        recorder = ActionRecorder()
        recorder.say("user", job.prompt)
        recorder.say("agent", message)
        if not self.does_nothing:
            recorder.gap(f"the {self.name} agent applies a change without the actions that made it")
        return AgentResult(message, transcript.messages, recorder=recorder)


class ReplayConfig(AgentConfig):
    patch: ExistingFile | None = Field(None, description="Such as an earlier run's git-diff.patch.")
    directory: Path | None = Field(None, description="Set by `yb eval`: a folder to score.")
    message: str = Field("", description="Stands in for the agent's final message.")

    @model_validator(mode="after")
    def _has_a_change(self) -> Self:
        if not self.patch and not self.directory:
            raise key_error("patch", "the replay agent needs the path of a patch here")
        return self


class Replay(_Recorded):
    name = "replay"
    Config = ReplayConfig
    config: ReplayConfig

    def change(self, workspace: Workspace) -> str:
        if self.config.patch:
            workspace.apply_patch(self.config.patch)
        elif self.config.directory:
            tree = workspace.tree_of(self.config.directory)
            workspace.apply(workspace.trees.diff(workspace.start, tree))
        return self.config.message


class ReferenceAgent(_Recorded):
    name = "reference"
    needs_reference = True

    def change(self, workspace: Workspace) -> str:
        assert workspace.reference
        workspace.apply(workspace.reference)
        return ""


class Noop(_Recorded):
    name = "noop"
    does_nothing = True

    def change(self, workspace: Workspace) -> str:
        return ""
