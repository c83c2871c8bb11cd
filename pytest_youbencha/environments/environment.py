"""A built environment, and how a tree and its sandbox get it."""

import os
import posixpath
import re
import shlex
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.folders import is_real_folder, remove, write_atomically
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.core.words import some
from pytest_youbencha.environments import rebuild, rust, services, toolchains
from pytest_youbencha.environments.build_cache import CachedBuild
from pytest_youbencha.environments.cache import CacheEntry, Record
from pytest_youbencha.environments.outputs import BUILD_OUTPUT, OWN_FOLDER, BuiltFiles
from pytest_youbencha.environments.plan import BuildPlan
from pytest_youbencha.sandbox.base import Access, Additions, Command, Exit, Mount, Sandbox, Sink
from pytest_youbencha.workspace.change import Entry
from pytest_youbencha.workspace.dependencies import is_reached_without_links

_SHELL_FILES = ".git/environment-shells"


@dataclass(frozen=True)
class SetupFailure:
    """Why a tree could not be made ready for its tests."""

    exit: Exit
    problem: str


@dataclass(frozen=True)
class Environment:
    """A built environment. It stays in the cache at least until it is closed."""

    plan: BuildPlan
    entry: CacheEntry
    record: Record
    contents: BuiltFiles
    variables: Variables
    was_built: bool
    """False if it was in the cache."""
    _hold: int

    @property
    def id(self) -> str:
        """The same for two trials only if they have the same recipe, inputs and toolchains."""
        return self.entry.path.name

    @property
    def paths(self) -> list[str]:
        """What it takes up in a tree. None of that is part of a change."""
        return self.contents.listing.paths

    @property
    def dependency_folders(self) -> list[str]:
        """Those of `paths` that hold installed packages."""
        return [OWN_FOLDER, *self.record.venvs, *self.record.node_modules]

    def attach(self, sandbox: Sandbox, deadline: Deadline, overlays: Collection[str] = ()) -> None:
        """Give the sandbox's tree its own writable copy, and every command there the programs.

        `overlays` are mounted instead where the sandbox can, which is quicker. The time for
        copying is added to `deadline`.
        """
        tree, began = sandbox.site.tree, time.monotonic()
        copied, mounts = [], []
        for path in self.paths:
            if not self._make_room(tree, path):
                continue
            if path in overlays and sandbox.can_overlay:
                (tree / path).mkdir()
                source = (self.contents.root / path).resolve()
                mounts.append(Mount(source, sandbox.inside(tree / path), overlay=True))
            else:
                copied.append(path)
        self.contents.copy(copied, tree, sandbox.inside(tree), Deadline())
        deadline.extend(time.monotonic() - began)
        _hide_from_git(tree, self.paths)
        record = self.record
        additions = additions_for(
            sandbox, record.venvs, record.node_modules, self.plan.env, self.variables
        )
        # `uv run` would otherwise want an index, to bring the environment up to date.
        variables = {"UV_NO_SYNC": "1", **additions.variables}
        variables = _keep_first_in_login_shells(additions.path, sandbox) | variables
        if (self.contents.root / OWN_FOLDER / rust.FOLDER).exists():
            variables.setdefault("CARGO_HOME", sandbox.inside(tree / OWN_FOLDER / rust.FOLDER))
            variables.setdefault("CARGO_NET_OFFLINE", "true")
        variables |= services.unreachable(self.plan.spec, self.variables)
        sandbox.additions = replace(
            additions,
            variables=variables,
            mounts=(*additions.mounts, *mounts),
            programs=tuple(map(Path, record.interpreters)),
        )

    @property
    def builds_each_tree(self) -> bool:
        return bool(self.plan.spec.build or self._automatic_builds)

    def build(
        self,
        sandbox: Sandbox,
        deadline: Deadline,
        log: Sink,
        by_hooks: Collection[str],
        files: Mapping[str, Entry] | None = None,
    ) -> SetupFailure | None:
        """Build the sandbox's tree from its own source, with nothing built from any other.

        `by_hooks` are the paths that hooks have left in it, and that git ignores. With the tree's
        `files`, a Node package is not built again from source that it has been built from.
        """
        plan, tree = self.plan, sandbox.site.tree
        automatic, given = self._automatic_builds, {*self.paths, *by_hooks}
        outputs = [path for one in automatic for path in one.outputs]
        if plan.spec.build:
            outputs += [path for path in given if BUILD_OUTPUT.fullmatch(posixpath.basename(path))]
        compiles = bool(plan.spec.build) or any(one.compiles for one in automatic)
        modules = rebuild.remove_outputs(tree, plan.commit, outputs, extensions=compiles)
        place = sandbox.inside(tree)
        env = {"WORKSPACE_DIR": place, "REPO_DIR": place}
        if "CARGO_TARGET_DIR" in os.environ:
            # cargo would take what it built from another tree for this tree's.
            env["CARGO_TARGET_DIR"] = f"{place}/target"
        env["SUITE_DIR"] = sandbox.inside(plan.task.file.parent)
        cached = self._cached_builds(files) if files and not by_hooks else {}
        for code in (*(one.command for one in automatic), *plan.spec.build):
            program = plan.program(code)
            log(f"$ {code.strip()}\n".encode())
            access = Access(readable=program.files)
            command = Command(program.argv(sandbox), env=env, stdout=log, stderr=log, access=access)
            run = partial(sandbox.run, command, deadline)
            if code in cached:
                ended = cached[code].restore_or_run(run, sandbox, deadline, log)
            else:
                ended = run()
            if ended.timed_out:
                return SetupFailure(ended, "the build ran out of time")
            if not ended.ok:
                return SetupFailure(ended, f"the build exited with {ended.code}")
        # A build that takes an extension for optional exits with 0 when it does not compile.
        lost = [path for path in modules if path in given and not (tree / path).exists()]
        if lost and not self._reference_drops_compiled_source():
            return SetupFailure(Exit(1), f"the build did not make {some(sorted(lost))}")
        return None

    def services(
        self, sandbox: Sandbox, deadline: Deadline, log: Sink
    ) -> AbstractContextManager[None]:
        """Return a context in which the sandbox has fresh services. See `services.running`."""
        if not self.plan.spec.services:
            return nullcontext()
        return services.running(self.plan.spec, self.variables, sandbox, deadline, log)

    def detach(self, tree: Path) -> None:
        """Free the room that its folders take in a tree."""
        for path in self.paths:
            if is_real_folder(self.contents.root / path) and is_reached_without_links(tree, path):
                remove(tree / path)

    def close(self) -> None:
        os.close(self._hold)

    @cached_property
    def _automatic_builds(self) -> list[rebuild.Rebuild]:
        return self.plan.rebuilds(self.paths)

    def _cached_builds(self, files: Mapping[str, Entry]) -> dict[str, CachedBuild]:
        conditions = [self.id, self.variables.own]
        builds = (one for one in self._automatic_builds if not one.compiles)
        return {one.command: CachedBuild.of(one, files, conditions) for one in builds}

    def _reference_drops_compiled_source(self) -> bool:
        commit = self.plan.commit
        dropped = (path for path in commit.touched if path not in commit.solved)
        return any(path.endswith(rebuild.COMPILED_SOURCE) for path in dropped)

    def _make_room(self, tree: Path, path: str) -> bool:
        """Clear the place of a folder of packages. Any other path gives way to the tree's file."""
        target = tree / path
        if not is_reached_without_links(tree, path):
            return False
        is_empty_folder = is_real_folder(target) and not any(target.iterdir())
        if os.path.lexists(target) and not (path in self.dependency_folders or is_empty_folder):
            return False
        remove(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        return True


def additions_for(
    sandbox: Sandbox,
    venvs: Sequence[str],
    node_modules: Sequence[str],
    env: Mapping[str, str],
    variables: Variables,
) -> Additions:
    """Return the PATH and variables that a build and the users of its result have in common."""
    tree = sandbox.inside(sandbox.site.tree)
    own = {"ENVIRONMENT_DIR": f"{tree}/{OWN_FOLDER}"}
    if venvs:
        own |= dict.fromkeys(("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"), f"{tree}/{venvs[0]}")
    known = variables.including({**own, "WORKSPACE_DIR": tree, "REPO_DIR": tree})
    uv = toolchains.with_uv(sandbox)
    path = (
        *(f"{tree}/{venv}/bin" for venv in venvs),
        *(f"{tree}/{modules}/.bin" for modules in sorted(set(node_modules), key=len)),
        f"{tree}/{OWN_FOLDER}/bin",
        *uv.path,
    )
    return Additions(path, own | known.expand_all(env), uv.mounts)


def _hide_from_git(tree: Path, paths: Iterable[str]) -> None:
    """Make the agent's `git status` and `git add -A` pass over these paths."""
    escaped = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) for path in paths if path != OWN_FOLDER)
    with (tree / ".git/info/exclude").open("ab") as file:
        file.writelines(os.fsencode(f"/{path}\n") for path in escaped)


def _keep_first_in_login_shells(path: Sequence[str], sandbox: Sandbox) -> dict[str, str]:
    """Write start-up files that put `path` first, and return the variables that lead to them.

    Agent CLIs start login shells, whose profiles set PATH afresh. These files are read after them.
    """
    folder = sandbox.site.tree / _SHELL_FILES
    users = {} if sandbox.confines else os.environ
    prepend = f'export PATH={shlex.quote(":".join(path))}:"$PATH"\n'
    bash = _read_if_there(shlex.quote(users.get("BASH_ENV", "")))
    files = {"bash": f"{bash}if shopt -q login_shell; then\n{prepend}fi\n"}
    home = shlex.quote(users["ZDOTDIR"]) if users.get("ZDOTDIR") else '"$HOME"'
    for name in (".zshenv", ".zprofile", ".zshrc", ".zlogin"):
        files[name] = _read_if_there(f"{home}/{name}")
    files[".zlogin"] += prepend
    for name, code in files.items():
        write_atomically(folder / name, os.fsencode(code))
    return {"BASH_ENV": sandbox.inside(folder / "bash"), "ZDOTDIR": sandbox.inside(folder)}


def _read_if_there(file: str) -> str:
    return f"if [ -f {file} ]; then . {file}; fi\n"
