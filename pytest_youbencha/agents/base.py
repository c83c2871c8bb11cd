"""What an agent adapter is, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from pytest_youbencha.agents.instructions import InstructionFiles
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.core.settings import Settings
from pytest_youbencha.core.trial import AgentSpec, Pin, Rates, SandboxSpec, Variant
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.results.transcript import AgentResult
from pytest_youbencha.sandbox.base import Sandbox, Sink
from pytest_youbencha.workspace.workspace import Workspace


class AgentConfig(Settings):
    """What a suite may put under `agent.config`, besides the prompt."""


@dataclass(frozen=True)
class Job:
    """One call of an agent."""

    prompt: str
    sandbox: Sandbox
    deadline: Deadline
    output: Path
    """The folder, among the artifacts, for the prompt, the command and the raw output."""
    scratch: Path
    """An empty folder outside the tree that the agent's process can write to."""
    redactor: Redactor = field(default_factory=Redactor)
    attempt: int = 1
    read_only: bool = False
    """The agent is a judge: it must get no tool that writes or runs programs."""
    env: Mapping[str, str] = field(default_factory=dict)
    writable: tuple[Path, ...] = ()
    """Folders outside the tree that the agent's tools may use, such as a handover."""
    max_cost_usd: float | None = None
    """To pass on to a CLI that has a spending limit of its own."""
    rates: Rates = field(default_factory=dict)
    echo: Sink | None = None
    workspace: Workspace | None = None
    """For agents that apply a recorded change. A judge has none."""

    @property
    def tree(self) -> Path:
        return self.sandbox.site.tree


class Agent(ABC):
    """An adapter. One instance serves one setup of one trial."""

    name: ClassVar[str]
    Config: ClassVar[type[AgentConfig]] = AgentConfig
    paid: ClassVar[bool] = True
    """It needs an account, so a bare `pytest` skips it."""
    costless: ClassVar[bool] = False
    """It is certain to call no model. Any other agent's unreported cost is unknown."""
    runs_programs: ClassVar[bool] = True
    """False if it only edits files. Its tree is then not built, and gets no services."""
    needs_sandbox: ClassVar[bool] = True
    """False if it only applies a known change. It may then run where there is no sandbox."""
    has_unknown_needs: ClassVar[bool] = True
    """Under `sandbox: auto` it keeps the user's variables, and the network less code forges."""
    needs_prompt: ClassVar[bool] = True
    needs_reference: ClassVar[bool] = False
    can_judge: ClassVar[bool] = False
    has_effort: ClassVar[bool] = False
    instruction_files: ClassVar[InstructionFiles | None] = None
    """What it loads from a checkout by itself. None means that this is not known."""
    definition_folders: ClassVar[tuple[str, ...]] = ()
    """The project's folders that `agent_name` copies into the checkout. Empty: no named agents."""

    def __init__(self, spec: AgentSpec, variables: Variables | None = None) -> None:
        self.spec = spec
        self.variant: Variant | None = None
        """That of the setup, set before `get_ready`. A judge has none."""
        self.variables = variables or Variables()
        self.config: Any = self.Config.expanded(spec.config, self.variables)
        self.version: str | None = None

    @classmethod
    def effort_sent(cls, model: str | None, effort: str | None) -> str | None:
        """Return the effort that a model is really asked for, which may be another or none."""
        return effort

    def get_ready(self, folder: Path, deadline: Deadline, pin: Pin) -> None:  # noqa: B027
        """Find the program and set `version`, before anything is cloned or paid for.

        `folder` is that of the suite. Raise `Failure.AGENT_MISSING` with how to install it.
        """

    def require_login(self, sandbox: SandboxSpec, deadline: Deadline) -> None:  # noqa: B027
        """Raise `Failure.LOGIN` if its login cannot enter the sandbox. Nothing has been paid."""

    def identity_files(self) -> list[Path]:
        """Return the files whose content decides what the agent does, such as its script."""
        return []

    def why_outdated(self, output: Path, sandbox: SandboxSpec) -> str | None:
        """Say why a stored call, with this `Job.output`, would go otherwise today.

        It is for a corrected adapter: only the trials that the fault touched are paid for again.
        """
        return None

    def secrets(self) -> list[str]:
        """Return the credentials that the agent can see, to be redacted."""
        return []

    def can_be_priced(self, rates: Rates) -> bool:
        """Whether a call will have a cost, so that a budget can count it."""
        return self.costless

    @abstractmethod
    def run(self, job: Job) -> AgentResult:
        """Do the work in `job.tree`. Trouble that is not the agent's work is a `fault`."""
