"""What an evaluator is, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.folders import remove, write_atomically
from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.core.settings import Settings
from pytest_youbencha.core.trial import AgentSpec, Pin, Trial, slug
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.results.check import Artifact, Check
from pytest_youbencha.results.transcript import AgentResult
from pytest_youbencha.sandbox.base import Sandbox
from pytest_youbencha.trajectories.trajectory import Trajectory
from pytest_youbencha.workspace.trees import Change
from pytest_youbencha.workspace.workspace import Workspace

if TYPE_CHECKING:
    from pytest_youbencha.environments.environment import Environment


@dataclass(frozen=True)
class Plan:
    """What an evaluator may look at before the agent runs."""

    trial: Trial
    variables: Variables
    redactor: Redactor
    deadline: Deadline
    pin: Pin
    make_agent: Callable[[AgentSpec], Agent]
    """An adapter of any registered type, for a judge."""


@dataclass(frozen=True)
class Subject:
    """A finished agent run, as one evaluator sees it."""

    name: str
    """This check's name, unique within the trial."""
    trial: Trial
    prompt: str
    change: Change
    agent: AgentResult
    workspace: Workspace
    sandbox: Sandbox
    deadline: Deadline
    redactor: Redactor
    variables: Variables
    max_cost_usd: float | None = None
    environment: "Environment | None" = None
    """The task's. Each tree from `own_tree` has it."""
    private: bool = False
    """An agent is yet to run, so `output` lies where it cannot look."""

    @property
    def path(self) -> Path:
        """The agent's checkout. Other evaluators read it at the same time: do not write to it."""
        return self.workspace.path

    @property
    def reference(self) -> Change | None:
        return self.workspace.reference

    @property
    def trajectory(self) -> Trajectory:
        """What the agent said and did. Its `gaps` say what it may lack."""
        return Trajectory.read(self.workspace.folder.artifacts)

    @property
    def output(self) -> Path:
        """This check's own folder among the artifacts. It is made by whoever first writes there."""
        folder = self.workspace.folder
        root = folder.scratch if self.private else folder.artifacts
        return root / "evaluators" / slug(self.name)

    def artifact(self, path: Path, type: str, description: str) -> Artifact:
        return Artifact(type, str(path.relative_to(self.workspace.folder.artifacts)), description)

    def save(self, filename: str, text: str, description: str = "") -> Artifact:
        """Write a redacted artifact. List it in `Check.artifacts`."""
        write_atomically(self.output / filename, self.redactor.text(text))
        return self.artifact(self.output / filename, Path(filename).suffix[1:], description)

    @contextmanager
    def own_tree(
        self, tree: str | None = None, label: str = "tree", path: Path | None = None
    ) -> Iterator[Sandbox]:
        """Yield a sandbox on a fresh copy of `tree`, by default the agent's, for running programs.

        The copy is at `sandbox.site.tree`: `path`, or by default in the run folder. Calls that
        overlap need different labels.
        """
        name = f"{slug(self.name)}-{label}"
        path = path or self.workspace.folder.work / name
        scratch = self.workspace.folder.scratch / "sandboxes" / name
        try:
            self.workspace.lay_tree(tree or self.change.end, path)
            scratch.mkdir(parents=True)
            with self.sandbox.beside(path, scratch) as sandbox:
                if environment := self.environment:
                    # What the hooks changed is restored into a copy.
                    as_built = set(environment.dependency_folders) - set(
                        self.workspace.dependencies
                    )
                    environment.attach(sandbox, self.deadline, overlays=as_built)
                yield sandbox
        finally:
            remove(path)
            remove(scratch)


class Evaluator(ABC):
    """Gives one check. Evaluators of a trial run at the same time, each in its own thread."""

    name: ClassVar[str]
    Config: ClassVar[type[Settings]] = Settings
    revision: ClassVar[int] = 1
    """Raise it when the same change may get another verdict: stored trials are scored again."""
    takes_suffix: ClassVar[bool] = False
    """A suite may also call it `NAME-anything`, as it may call any evaluator `NAME:anything`."""
    needs_reference: ClassVar[bool] = False
    """A task with none is refused, as it is for any check with `reference: true` in its config."""
    needs_trajectory: ClassVar[bool] = False
    """It scores what the agent did, so it cannot score a change by itself, as an audit asks."""
    needs_dependencies: ClassVar[bool] = False
    """It calls `Workspace.restore_dependencies`, so they are kept before the agent runs."""
    runs_programs: ClassVar[bool] = False
    """It takes time, so it does not run for a trial that has already run out of it."""
    reads_message: ClassVar[bool] = False
    """The agent's final message can sway it, so the audit tries false claims of success."""
    applies_to_reference: ClassVar[bool] = True
    """False if it asks for what a reference need not have, such as a final message."""

    def __init__(self, config: Any) -> None:
        self.config = config

    @classmethod
    def settle(
        cls,
        config: dict[str, Any],
        agents: Sequence[AgentSpec],
        agent_class: Callable[[str], type[Agent]],
    ) -> dict[str, Any]:
        """Complete a valid config from the suite's agents at collection, or raise ValueError."""
        return config

    @classmethod
    def agents_used(cls, config: Mapping[str, Any]) -> list[str]:
        """Return the types of the agents that it will call, and that may have to be paid for."""
        return []

    @classmethod
    def test_commands(cls, config: Mapping[str, Any]) -> list[str]:
        """Return the shell code with which it runs a project's tests.

        The audit tries to get round it.
        """
        return []

    def get_ready(self, plan: Plan) -> None:  # noqa: B027
        """Raise now for whatever would keep it from a verdict, before anything is paid for."""

    def accept_start(self, workspace: Workspace) -> None:  # noqa: B027
        """Raise as `get_ready` does, once the starting tree and the reference are known."""

    def check_reference(self, subject: Subject) -> None:  # noqa: B027
        """Raise TrialError if not even the reference, which is the subject's change, would pass.

        It is called before each agent starts, so it must be free, and quick after the first time.
        """

    def agents(self) -> list[Agent]:
        """Return the agents that it will call, for the budget and its identity."""
        return []

    def overtime_s(self) -> float:
        """Return how long past the trial's deadline it may need, to find whose fault a hang was."""
        return 0.0

    def identity_files(self) -> list[Path]:
        """Return the files that decide the verdict, besides any `Path` in the config."""
        return []

    @abstractmethod
    def evaluate(self, subject: Subject) -> Check:
        """Return the check. An exception, like `Check("error", ...)`, means no verdict."""
