"""The plan of a trial, as frozen plain data. Every file format ends up here.

Text still holds its `${NAME}` references: they are expanded when the trial runs.
"""

import hashlib
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pytest_youbencha.core.errors import Place
from pytest_youbencha.core.variables import Variables

Backend = Literal["none", "bubblewrap", "landlock", "seatbelt", "container"]
SandboxChoice = Literal["auto", Backend]
Rates = Mapping[str, Mapping[str, float]]
"""A user's prices: model id -> rate name -> USD (per million tokens, credit or request)."""
Pin = Callable[[str, Callable[[], str]], str]
"""`pin(key, compute)`: one value for the whole run, the same on every worker."""

BEFORE, AFTER = "before", "after"
"""The names of the two variants of `--yb-against`."""
WORKING_TREE = "the working tree"
"""What a run of `--yb-patch` is against. No revision can have this name."""


@dataclass(frozen=True)
class AgentSpec:
    """One way to call an agent."""

    type: str
    model: str | None = None
    effort: str | None = None
    agent_name: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    """Validated against the adapter's `Config`."""
    version: str | None = None
    """A CLI version to install and use, or `latest`. None takes the CLI on PATH."""
    env: Mapping[str, str] = field(default_factory=dict)
    required_env: Mapping[str, str] = field(default_factory=dict)
    """Host variables that must be set and are passed in, each with a hint for when it is not."""
    allow_hosts: tuple[str, ...] = ()
    credential_env: str | None = None
    """Of the adapter's credential variables, the one to use."""
    credential_file: Path | None = None
    """A login file to use in place of the adapter's default."""


@dataclass(frozen=True)
class Step:
    """One agent call. A suite has one step and a workflow several."""

    agent: AgentSpec
    name: str = "agent"
    prompt: str = "{prompt}"
    """A template over `{prompt}`, `{workdir}` and `{handover}`."""
    timeout_s: float | None = None
    pre: tuple[str, ...] = ()
    """Shell commands run before the starting tree is recorded."""
    post: tuple[str, ...] = ()
    """Shell commands run after the step, before the change is taken."""


@dataclass(frozen=True)
class CopyIn:
    source: Path
    target: str
    """Relative to the checkout."""


@dataclass(frozen=True)
class McpServer:
    """An MCP server for the agent: a program that the CLI starts, or a URL that it calls."""

    name: str
    command: str | None = None
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    url: str | None = None
    """A streamable HTTP endpoint. A server has either this or `command`."""
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Draw:
    """Which sections of a file fell to one trial of `--yb-ablate`."""

    file: str
    tokens: Mapping[str, int]
    """Every section's title, with an estimate of its tokens."""
    withheld: Sequence[str]
    group: int
    """The first of the task's attempts among which the halves were drawn."""


@dataclass(frozen=True)
class Variant:
    """The instruction files, skills and MCP servers that a setup is given."""

    name: str
    """The setup's id ends in it. It is empty for today's instruction files alone."""
    control: str | None = None
    """The id of the setup that this one is compared with. The control itself has None."""
    remove: tuple[str, ...] = ()
    """Patterns, as in `.gitignore`, of what leaves the checkout before anything is copied in."""
    copy_in: tuple[CopyIn, ...] = ()
    mcp_servers: tuple[McpServer, ...] = ()
    differences: tuple[str, ...] = field(default=(), compare=False)
    """How it differs from its control, for reports: "AGENTS.md edited", "MCP server docs added"."""
    left_out: tuple[Path, ...] = ()
    """Files that the snapshot of a plain folder leaves out, since every variant replaces them."""
    today_by_default: bool = field(default=False, compare=False)
    """Today's instruction files lie under it, and no option or ini key asked for them."""
    former: "Variant | None" = field(default=None, compare=False)
    """The variant as release 1.1.0 made it, if that is another. Stored trials may have it."""
    edited: tuple[str, ...] | None = field(default=None, compare=False)
    """For a side of an edit to today's files, the paths that the edit changes."""
    draw: Draw | None = None
    series: str = ""
    """If set, only a trial of the same series may take this one's place."""


@dataclass(frozen=True)
class Setup:
    """Tool, model, effort and options: what a leaderboard compares."""

    id: str
    steps: tuple[Step, ...]
    variant: Variant | None = None
    """With a variant, the user's own instruction files stay out of the trial."""

    @property
    def former(self) -> "Setup | None":
        """The setup as release 1.1.0 made it, if that is another. Stored trials may have it."""
        if not (self.variant and (variant := self.variant.former)):
            return None
        return Setup(self.id, self.steps, None if variant == Variant("") else variant)

    def output_of(self, step: Step) -> str:
        """Return the artifacts' folder for the prompt, the command and the raw output of a step."""
        return "agent" if len(self.steps) == 1 else f"steps/{slug(step.name)}"


@dataclass(frozen=True)
class Source:
    repo: str
    """An HTTP(S) URL, or a path (relative to the task's file) to a repository, bundle or folder."""
    branch: str | None = None
    commit: str | None = None
    history: int = 0
    local_clone: Path | None = None
    """A repository to take the commits from when it has them."""
    trusted: bool = False
    """`repo` is the project's own remote: any git transport, and no host guard."""


@dataclass(frozen=True)
class Reference:
    kind: Literal["branch", "commit", "patch", "folder"]
    value: str
    """A branch, a commit, or a path relative to the task's file."""


@dataclass(frozen=True)
class CheckSpec:
    name: str
    """Unique within the task: the name of the report row."""
    evaluator: str
    """The registered evaluator that gives the check."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """Validated against the evaluator's `Config`, with absolute paths."""


@dataclass(frozen=True)
class HookSpec:
    name: str
    config: Mapping[str, Any]
    required: bool = False


@dataclass(frozen=True)
class SandboxSpec:
    backend: Backend = "none"
    allow_hosts: tuple[str, ...] = ()
    pass_env: tuple[str, ...] = ()
    dockerfile: Path | None = None
    cpus: float | None = None
    memory_bytes: int | None = None
    pids: int | None = None
    auto: bool = False
    """The back end was not named, but chosen by `sandbox: auto`."""
    why_unconfined: str = ""
    """`auto` found no sandbox, for this reason. Only agents that run nothing may then start."""
    repositories: tuple[str, ...] = ()
    """The URLs of the task's own repository. Their hosts count as code forges."""

    @property
    def is_loose(self) -> bool:
        """Whether it leaves open what `sandbox/auto.py` lists. A container never does."""
        return self.auto and self.backend not in ("none", "container")


@dataclass(frozen=True)
class ServiceSpec:
    """A server that the agent and the tests need."""

    name: str
    start: str = ""
    """Shell code, as is `ready`. Empty for a service that is known by its name."""
    ready: str = ""
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class EnvironmentSpec:
    """What a task needs installed."""

    auto: bool = False
    """Work out a recipe from the commit's own files. `setup` then runs after it."""
    setup: tuple[str, ...] = ()
    """Shell code, run once in a checkout of the base commit."""
    inputs: tuple[str, ...] = ()
    """Patterns for the files that decide whether a built one can be used again."""
    python: str | None = None
    folder: str | None = None
    """The package that `auto` is for, in a repository with several."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables for the build, and for every command that gets the environment."""
    allow_hosts: tuple[str, ...] = ()
    """What a build in a sandbox may reach besides package indexes."""
    timeout_s: float = 1800
    build: tuple[str, ...] = ()
    """Shell code, run in each tree after the change and before its tests."""
    services: tuple[ServiceSpec, ...] = ()
    extras: tuple[str, ...] = ()
    """Python extras, dependency groups and requirements files that `auto` installs too."""

    def optional_keys(self) -> list[dict[str, Any]]:
        """Describe the keys that are part of a fingerprint only where they are used."""
        services = [[s.name, s.start, s.ready, sorted(s.env.items())] for s in self.services]
        keys: list[dict[str, Any]] = []
        if self.build or services:
            keys.append({"build": self.build, "services": services})
        if self.extras:
            keys.append({"extras": self.extras})
        return keys


@dataclass(frozen=True)
class Task:
    """Repository, prompt and checks."""

    name: str
    """A slug. Runs are compared by it."""
    file: Path
    project: Path
    """The root of the project that the file belongs to."""
    source: Source
    prompt: str
    checks: tuple[CheckSpec, ...]
    title: str = ""
    """The name as the user wrote it."""
    description: str = ""
    config_hash: str = ""
    prompt_has_variables: bool = False
    """True for an inline prompt. Prompt files are not expanded."""
    reference: Reference | None = None
    start_patch: Path | None = None
    copy_in: tuple[CopyIn, ...] = ()
    pre_hooks: tuple[HookSpec, ...] = ()
    post_hooks: tuple[HookSpec, ...] = ()
    tags: tuple[str, ...] = ()
    min_pass_rate: float | None = None
    variable_places: Mapping[str, Place] = field(default_factory=dict)
    """Where each `${NAME}` is first used, for the error when it is unset."""
    environment: EnvironmentSpec | None = None
    installed: Path | None = None
    """The list of what its environment held when the task was validated."""
    packages_as_of: datetime | None = None
    """The date for packages that no lock file decides, if it is not the commit's."""
    has_validation: bool = False
    """Its format validates it before it runs, which settles the tests that count."""

    @property
    def has_answer(self) -> bool:
        """Whether there is a reference or there are hidden tests, which an agent could look for."""
        return bool(self.reference) or any(c.config.get("tests_patch") for c in self.checks)

    @property
    def reference_path(self) -> Path | None:
        """The reference, if it is a patch or a folder."""
        if self.reference and self.reference.kind in ("patch", "folder"):
            return self.file.parent / self.reference.value
        return None

    def prompt_with(self, variables: Variables) -> str:
        """Return the prompt as the agent gets it."""
        if self.prompt_has_variables:
            return variables.expand(self.prompt, keep_unset=True)
        return self.prompt

    def nearest(self, folder: str) -> Path | None:
        """A folder such as `.github/agents`, from the task's file up to the project's root."""
        above = (home for home in self.file.parent.parents if home.is_relative_to(self.project))
        return next((h / folder for h in (self.file.parent, *above) if (h / folder).is_dir()), None)


@dataclass(frozen=True)
class Trial:
    task: Task
    setup: Setup
    workspace_dir: Path
    attempt: int = 1
    attempts: int = 1
    """How many the run makes of this task and setup."""
    label: str = ""
    """What follows the task's name in brackets; empty for a task's only trial."""
    timeout_s: float | None = None
    """For the whole trial. An agent that is still working then has failed."""
    agent_timeout_s: float | None = None
    """For the agent's steps alone."""
    grade_after_timeout: bool = False
    """Let the checks decide on what an agent left when its time ran out."""
    sandbox: SandboxSpec = field(default_factory=SandboxSpec)
    workspace_name: str = "run"
    delete_workspace: bool = False
    read_only: bool = False
    """The agent is a judge, and gets no tool that writes or runs programs."""
    reuse: bool = False
    """Take a finished trial with the same identity from the store."""
    store: Path | None = None
    """The project's own choice of store."""
    rates: Rates = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    """From `.youbencharc`."""
    max_parallel_checks: int | None = None
    rescore: Path | None = None
    """The artifacts of an earlier run, whose change is scored in place of running the agent."""

    @property
    def name(self) -> str:
        return f"{self.task.name}[{self.label}]" if self.label else self.task.name


def slug(text: str) -> str:
    """Text as a name that is safe in an item id, a junit name and a folder name."""
    kept = "-"
    for character in unicodedata.normalize("NFC", text.lower()):
        kind = unicodedata.category(character)[0]
        # An accent stays with its letter. The marks that style an emoji go with the emoji.
        if kind in "LN" or character in "._" or (kind == "M" and kept[-1] != "-"):
            kept += character
        elif kept[-1] != "-":
            kept += "-"
    return kept.strip("-.")


def short_slug(text: str, size: int = 100) -> str:
    """Cut by bytes, which is how a file system measures a name."""
    return slug(text[: 4 * size]).encode()[:size].decode(errors="ignore").rstrip("-.")


def setup_id(*values: str | None) -> str:
    """The id of a setup from every value given for it, and from nothing else."""
    text = "-".join(value for value in values if value)
    # No slug has two dashes in a row, so `a/b` cannot meet another value.
    parts = text.split("/")
    if len(text.encode("utf-8", "replace")) <= 80 and all(p and slug(p) == p for p in parts):
        return "--".join(parts)
    # The slug drops something, and two setups must never share an id.
    name = short_slug(text, 68)
    digest = hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()
    return f"{name}-{digest[: 6 if name == slug(text) else 12]}"


def trial_label(setup: Setup, attempt: int) -> str:
    return f"{setup.id}-attempt{attempt}"
