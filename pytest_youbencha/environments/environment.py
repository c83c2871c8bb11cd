"""A built environment, and how a tree and its sandbox get it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_youbencha.core.folders import is_real_folder, remove
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.environments import rust, shells, toolchains
from pytest_youbencha.environments.cache import CacheEntry, Record
from pytest_youbencha.environments.contents import BuiltFiles, BuiltPath, DamagedError, Use
from pytest_youbencha.environments.errors import BuildError
from pytest_youbencha.environments.plan import BuildPlan
from pytest_youbencha.environments.products import OWN_FOLDER, TOOL_CACHES
from pytest_youbencha.sandbox.base import Additions, Mount, Sandbox


@dataclass(frozen=True)
class Environment:
    """It stays in the cache at least until it is closed."""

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
        return [part.path for part in self.contents.parts]

    def attach(self, sandbox: Sandbox, use: Use = "checks") -> None:
        """Put it into the sandbox's tree, and give it to every command that runs there."""
        tree = sandbox.site.tree
        mounts: list[Mount] = []
        for part in self.contents.parts:
            if not _make_room(tree, part):
                continue
            if sandbox.has_mounts and part.shared:
                mounts += self._mounts(part, sandbox)
            else:
                self._lay(part, "agent" if sandbox.confines else use, sandbox)
        _hide_from_git(tree, self.paths)
        record = self.record
        additions = additions_for(
            sandbox, record.venvs, record.node_modules, self.plan.env, self.variables
        )
        # `uv run` would otherwise want an index, to bring the environment up to date.
        variables = {"UV_NO_SYNC": "1", **additions.variables}
        variables = shells.keep_first(additions.path, sandbox) | variables
        if (self.contents.root("agent") / OWN_FOLDER / rust.FOLDER).exists():
            variables.setdefault("CARGO_HOME", sandbox.inside(tree / OWN_FOLDER / rust.FOLDER))
            variables.setdefault("CARGO_NET_OFFLINE", "true")
        sandbox.additions = replace(
            additions,
            variables=variables,
            mounts=(*additions.mounts, *mounts),
            programs=tuple(map(Path, record.interpreters)),
        )

    def detach(self, tree: Path, use: Use = "checks") -> None:
        """Leave no copy in a tree. `use` is what it was attached for."""
        for part in self.contents.parts:
            is_folder = part.shared or part.folders
            if is_folder and _is_reached_without_links(tree, part.path):
                self.contents.take_back(part, use, tree)

    def close(self) -> None:
        os.close(self._hold)

    def _lay(self, part: BuiltPath, use: Use, sandbox: Sandbox) -> None:
        try:
            self.contents.lay(part, use, sandbox.site.tree, sandbox.inside(sandbox.site.tree))
        except DamagedError as damage:
            self.entry.set_aside()
            raise BuildError(
                f"both cached copies of {damage} were written to while trials ran",
                "Run again, which builds the environment anew. In a sandbox it is read-only",
            ) from None

    def _mounts(self, part: BuiltPath, sandbox: Sandbox) -> Iterator[Mount]:
        target = sandbox.site.tree / part.path
        target.mkdir()
        yield Mount((self.contents.root("agent") / part.path).resolve(), sandbox.inside(target))
        for name in TOOL_CACHES if part.path in self.record.node_modules else ():
            own = sandbox.site.scratch / "tool-caches" / part.path / name
            own.mkdir(parents=True, exist_ok=True)
            yield Mount(own.resolve(), sandbox.inside(target / name), writable=True)


def additions_for(
    sandbox: Sandbox,
    venvs: Sequence[str],
    node_modules: Sequence[str],
    env: Mapping[str, str],
    variables: Variables,
) -> Additions:
    """The PATH and variables that a build and the users of its result have in common."""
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


def _make_room(tree: Path, part: BuiltPath) -> bool:
    """A folder of dependencies takes its place. Any other part gives way to the tree's own file."""
    target = tree / part.path
    if not _is_reached_without_links(tree, part.path):
        return False
    is_empty_folder = is_real_folder(target) and not any(target.iterdir())
    if os.path.lexists(target) and not (part.shared or is_empty_folder):
        return False
    remove(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    return True


def _is_reached_without_links(tree: Path, path: str) -> bool:
    above = (tree / path).parents[: path.count("/")]
    return all(is_real_folder(folder) or not os.path.lexists(folder) for folder in above)


def _hide_from_git(tree: Path, paths: Iterable[str]) -> None:
    """So that the agent's `git status` and `git add -A` pass over it."""
    escaped = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) for path in paths if path != OWN_FOLDER)
    with (tree / ".git/info/exclude").open("ab") as file:
        file.writelines(os.fsencode(f"/{path}\n") for path in escaped)
