"""From a task's `environment` key and its commit to the recipe, and the key that caches it."""

import hashlib
import json
import platform
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import yaml

from pytest_youbencha.core.trial import EnvironmentSpec, SandboxSpec, ServiceSpec, Task
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.core.words import some
from pytest_youbencha.environments import auto, rebuild
from pytest_youbencha.environments.python.recipe import interpreter_only, required_uv
from pytest_youbencha.environments.recipe import (
    BuildError,
    BuildStep,
    Commit,
    Files,
    Package,
    Recipe,
)
from pytest_youbencha.environments.validated import Validated
from pytest_youbencha.sandbox.processes.program import Program, resolve_program
from pytest_youbencha.workspace.change import Entry, Globs
from pytest_youbencha.workspace.git import GitError
from pytest_youbencha.workspace.origin import Origin
from pytest_youbencha.workspace.trees import Trees

_LAYOUT = 2
"""Raise it when entries that an earlier release built must not be used."""


@dataclass(frozen=True)
class BuildPlan:
    task: Task
    spec: EnvironmentSpec
    commit: Commit
    recipe: Recipe
    """The automatic part. The user's `setup` follows it."""
    setup: tuple[Program, ...]
    inputs: Mapping[str, str]
    """What decides whether a built one can be used again, by file."""
    tree: str
    """The id of the tree that it is built in."""
    added: Mapping[str, Entry | None]
    """The reference's versions of the inputs. The build sees them, and nothing else of the fix."""

    @classmethod
    def of(cls, task: Task, origin: Origin, trees: Trees, head: str, solved: str) -> "BuildPlan":
        """The agent starts from the commit `head`. The tree `solved` has the answer."""
        spec = task.environment
        assert spec
        before, after = trees.entries(head), trees.entries(solved)
        touched = [path for path in {*before, *after} if before.get(path) != after.get(path)]
        base = Files(before, partial(trees.read, head))
        later = Files(after, partial(trees.read, solved)) if touched else base
        date = task.packages_as_of or Validated.read(task.installed).as_of
        last_release = partial(_last_release, origin, trees)
        date = date or _date_of(origin, trees)
        commit = Commit(base, later, touched, date, last_release, spec.extras)
        recipe = auto.recipe_for(commit, spec.folder) if spec.auto else Recipe()
        if spec.python:
            recipe = replace(recipe, pythons=(spec.python,), distant_pythons=(), why_python="")
        elif _would_install_into_the_host(spec.setup):
            recipe = recipe.then(interpreter_only(commit))
        if not spec.auto and any(re.search(r"\buvx?\b", code) for code in spec.setup):
            recipe = recipe.then(required_uv(later, ""))
        named = _matching(spec.inputs, after, later)
        inputs = {**recipe.inputs, **{path: after[path].blob for path in named}}
        added = {path: after.get(path) for path in touched if path in inputs}
        setup = tuple(_program(code, task.file.parent, base) for code in spec.setup)
        tree = trees.git.text("rev-parse", f"{head}^{{tree}}")
        return cls(task, spec, commit, recipe, setup, inputs, tree, added)

    @property
    def env(self) -> dict[str, str]:
        """Still with its `${NAME}` references."""
        return {**self.recipe.env, **self.spec.env}

    @property
    def reasons(self) -> list[str]:
        reasons = [reason for reason in (self.recipe.why_python, *self.recipe.reasons) if reason]
        if self.spec.setup and self.spec.inputs:
            reasons.append(f"'setup' runs again when {some(self.spec.inputs)} changes.")
        elif self.spec.setup:
            reasons.append("'setup' runs again for each commit, since no 'inputs' are named.")
        for one in self.rebuilds():
            what = "the project's extensions" if one.compiles else some(one.outputs)
            reasons.append(f"Each tree builds {what} from its own source.")
        if self.added:
            reasons.append(
                f"The build reads {some(sorted(self.added))} as the reference leaves it."
            )
        return reasons

    @property
    def packages(self) -> list[Package]:
        """The task's own, which a user's commands may install too."""
        with suppress(BuildError):
            return auto.find_packages(self.commit.base, self.commit.touched, self.spec.folder)
        return []

    def program(self, code: str) -> Program:
        """Return the program for the user's shell code, which may name a script by the suite."""
        return _program(code, self.task.file.parent, self.commit.base)

    def rebuilds(self, made: Collection[str] = ()) -> list[rebuild.Rebuild]:
        """Return what `auto` builds in each tree. `made` are the environment's paths there."""
        if not self.spec.auto:
            return []
        builds = rebuild.of_python(self.commit, self.packages)
        if not self.spec.build:
            builds += rebuild.of_node(self.commit, self.packages, made)
        return builds

    def key(self, sandbox: SandboxSpec, toolchains: Mapping[str, str], variables: Variables) -> str:
        dockerfile = sandbox.dockerfile if sandbox.backend == "container" else None
        scripts = [file for program in self.setup for file in program.files]
        facts = [
            _LAYOUT,
            [sys.platform, platform.machine(), sandbox.backend, toolchains],
            [step.command for step in self.recipe.steps],
            self.spec.setup,
            variables.expand_all(self.env, keep_unset=True),
            self.inputs,
            [_digest(file) for file in (*scripts, *filter(None, [dockerfile]))],
            self.tree if self.spec.setup and not self.spec.inputs else None,
            bool(self.task.pre_hooks) and "node" in self.recipe.tools,
        ]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:20]

    def as_yaml(self, commands: Iterable[str] | None = None, python: str | None = None) -> str:
        """The same environment with nothing automatic, for a user to paste and edit."""
        steps: list[BuildStep] = [step for step in self.recipe.steps if not step.is_check]
        keys = {
            "python": python or next(iter(self.recipe.pythons), None),
            "setup": list(commands or [*(step.command for step in steps), *self.spec.setup]),
            "inputs": [*self.recipe.inputs, *self.spec.inputs],
            "build": [*(one.command for one in self.rebuilds()), *self.spec.build],
            "services": [_as_written(service) for service in self.spec.services],
            "env": self.env,
            "allow_hosts": list(self.spec.allow_hosts),
        }
        if self.spec.setup and not self.spec.inputs:
            del keys["inputs"]
        given = {key: value for key, value in keys.items() if value} or "none"
        comments = "".join(f"# {reason}\n" for reason in self.reasons)
        return comments + yaml.safe_dump(
            {"environment": given}, sort_keys=False, width=10_000, allow_unicode=True
        )


def _as_written(service: ServiceSpec) -> str | dict[str, object]:
    if not service.start:
        return service.name
    env = {str(name): str(value) for name, value in service.env.items()}
    return {service.name: {"start": service.start, "ready": service.ready, "env": env}}


def _would_install_into_the_host(setup: Iterable[str]) -> bool:
    code = "\n".join(setup)
    return bool(re.search(r"\bpip3?\b", code)) and not re.search("venv|virtualenv|conda", code)


def _matching(patterns: Iterable[str], paths: Iterable[str], files: Files) -> list[str]:
    """Patterns start at the repository's root, so `package.json` means that one alone."""
    found: list[str] = []
    for pattern in patterns:
        globs = Globs([f"/{pattern}"])
        matched = [pattern] if pattern in files else [path for path in paths if path in globs]
        if not matched:
            raise BuildError(
                f"'{pattern}' in 'environment.inputs' matches no file of this commit",
                "Correct it. Paths start at the repository's root, and `**/` stands for any folder",
            )
        found += matched
    return found


def _program(code: str, folder: Path, checkout: Files) -> Program:
    program = resolve_program(code, None, folder, Variables())
    return program.unless_in(checkout, code, folder).stopping_at_failure()


def _digest(file: Path) -> str:
    files = sorted(file.rglob("*")) if file.is_dir() else [file]
    return hashlib.sha256(b"\0".join(f.read_bytes() for f in files if f.is_file())).hexdigest()


def _date_of(origin: Origin, trees: Trees) -> datetime | None:
    if origin.is_folder:
        return None
    seconds = trees.git.text("show", "--no-patch", "--format=%ct", origin.base)
    return datetime.fromtimestamp(int(seconds), UTC)


def _last_release(origin: Origin, trees: Trees) -> str | None:
    source = replace(trees.git, git_dir=origin.objects.parent, work_tree=None)
    with suppress(GitError):
        tag = source.text("describe", "--tags", "--abbrev=0", "--match=*[0-9].[0-9]*", origin.base)
        return found[0] if (found := re.search(r"\d+(\.\d+)+", tag)) else None
    return None
