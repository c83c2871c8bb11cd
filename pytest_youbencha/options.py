"""Everything that a user can set for a run, and the one rule for which source of it wins.

From the strongest to the weakest: the command line, a file and its project, ini keys, the user's
own defaults for that kind of file, `.youbencharc`, and the value written here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pytest_youbencha.core.trial import WORKING_TREE, SandboxChoice, Variant
from pytest_youbencha.registry import Registry

DEFAULT_WORKSPACE_DIR = ".youbencha-workspace"

Given = Mapping[str, Any]
"""What one source sets, by the name of the field. None counts as not set."""

_FIELD_OF_INI_KEY = {"model": "default_model", "copy_in": "default_copy_in"}


@dataclass(frozen=True)
class Options:
    """A field is named for its option: `max_cost` is `--yb-max-cost`, or `youbencha_max_cost`."""

    project: Path
    """pytest's root folder."""
    started_in: Path = field(default_factory=Path.cwd)
    registry: Registry = field(default_factory=Registry.builtin)

    # What a file may set too. These are final only in the result of `for_file`.
    attempts: int = 1
    timeout: float | None = None
    agent_timeout: float | None = None
    """A shorter limit for the agent alone. It holds only where its source's `timeout` does."""
    sandbox: SandboxChoice | None = None
    workspace_dir: Path | None = None
    delete_workspace: bool = False
    min_pass_rate: float | None = None
    max_parallel_checks: int | None = None
    variants: tuple[Variant, ...] | None = None
    default_model: str | None = None
    """It is used where a file names none."""

    # What trials are made of.
    agent: str | None = None
    models: tuple[str, ...] = ()
    """Each `--yb-model`. They replace a file's models, and each makes a setup."""
    copy_in: Sequence[str] = ()
    default_copy_in: Sequence[str] = ()
    """A file's own `copy_in` lies over these paths, and under those of the command line."""
    instructions: bool | None = None
    """Whether checkouts get today's instruction files. With None, the project's own commits do."""
    instruction_files: Sequence[str] = ()
    against: str | None = None
    """A revision. With `patch`, it is what reports call the files without that."""
    patch: Path | None = None
    ablate: Path | None = None
    allow_repo_hosts: tuple[str, ...] = ()

    # Which trials run, and what is kept of them.
    shard: tuple[int, int] | None = None
    rescore: Path | None = None
    dry_run: bool = False
    max_cost: float | None = None
    store: Path | None = None
    resume: bool = False
    fresh: bool = False
    pay_again: bool = False
    delete_passed: bool = False

    # The gate.
    summary: Path | None = None
    baseline: Path | None = None
    stop_early: bool = False
    max_cost_increase: float | None = None
    max_errors: int = 0
    margin: float | None = None
    """The drop in pass rate that still counts as good enough, as a share. None is the default."""

    # What pytest's own options mean for trials.
    preview: bool = False
    """No trial will run, as in a dry run or with `--collect-only`."""
    gate_required: bool = False
    """The command line asks for a gate. An ini key must not fail a run of other tests."""
    max_failures: int = 0
    """pytest's `--maxfail`, where 0 means no limit."""
    last_failed: bool = False
    """`--lf` has dropped items during collection, where the plan cannot see it."""
    dist_each: bool = False
    """xdist gives every item to every worker."""

    command_line: Given = field(default_factory=dict, repr=False)
    ini: Given = field(default_factory=dict, repr=False)
    unused_baseline: Path | None = None
    """The ini file's baseline, if this run is not judged by it."""

    def given(self, command_line: Given, ini: Given) -> Self:
        """Return these options with those of a run's command line and ini file."""
        ini = {_FIELD_OF_INI_KEY.get(key, key): value for key, value in ini.items()}
        command_line = dict(command_line)
        if models := command_line.pop("model", None):
            named = [models] if isinstance(models, str) else models
            command_line["models"] = tuple(dict.fromkeys(named))
        unused_baseline = None
        if command_line.get("patch"):
            command_line = {**command_line, "against": WORKING_TREE}
        if any(map(command_line.get, ("rescore", "ablate", "patch"))):
            # None of these is the run that the project keeps a summary of.
            ini.pop("summary", None)
        if any(map(command_line.get, ("rescore", "ablate", "against"))):
            unused_baseline = ini.pop("baseline", None)
        run = replace(self, command_line=command_line, ini=ini, unused_baseline=unused_baseline)
        return run.for_file({})

    def for_file(self, own: Given, *defaults: Given) -> Self:
        """Return the options that hold for a file, given what it and weaker sources set."""
        values: dict[str, Any] = {}
        for source in reversed((self.command_line, own, self.ini, *defaults)):
            if source.get("timeout"):
                values["agent_timeout"] = None
            values |= {name: value for name, value in source.items() if value is not None}
        return replace(self, **values)

    @property
    def budget(self) -> float | None:
        """This shard's part of `max_cost`."""
        if self.max_cost and self.shard:
            return self.max_cost / self.shard[1]
        return self.max_cost
