"""The recipe for a Node project: npm, pnpm or yarn by its lock file, or else npm by date."""

import json
import os
import posixpath
import re
import shlex
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from pytest_youbencha.environments.node_scripts import read_test_script
from pytest_youbencha.environments.recipe import (
    BuildStep,
    Commit,
    Fallback,
    Files,
    Package,
    Recipe,
    command_in,
    join,
    table,
    timestamp,
    upwards,
)

MANIFESTS = ("package.json",)
SUFFIXES = (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts", ".vue", ".svelte")

_LOCKS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "npm-shrinkwrap.json": "npm",
    "package-lock.json": "npm",
}
_SETTINGS = (".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", "pnpm-workspace.yaml")
_DEPENDENCY_KEYS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_OTHER_DECISIVE_KEYS = (
    "name",
    "bin",
    "workspaces",
    "packageManager",
    "overrides",
    "resolutions",
    "pnpm",
)
_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall", "prepare", "prepublish")
_WITHOUT_SCRIPTS = "an install script failed, so none was run. What they build or fetch is missing"


def package(files: Files, folder: str) -> Package:
    manifest = files.json(join(folder, "package.json"))
    above = (files.json(join(place, "package.json")) for place in upwards(folder))
    declared = ChainMap(*map(_dependencies, above))
    start = f"{folder}/" if folder else ""
    own = [path.removeprefix(start) for path in files.paths if path.startswith(start)]
    script = read_test_script(table(manifest, "scripts"), declared, own)
    name, version = (str(manifest.get(key, "")) for key in ("name", "version"))
    return Package("node", folder, script.runner, script.command, name, version, script.paths)


def recipe(commit: Commit, folder: str) -> Recipe:
    root = _workspace_root(commit.base, folder)
    manifests = _manifests(commit.base, root)
    # A change that only drops dependencies must leave them there for the code before it.
    files = commit.base if _only_drops(commit, manifests) else commit.solved
    manager, _, version = str(files.json(manifests[0]).get("packageManager", "")).partition("@")
    locks = [name for name in _LOCKS if join(root, name) in files]
    lock = next((name for name in locks if _LOCKS[name] == manager), locks[0] if locks else None)
    version = version.partition("+")[0] if lock and _LOCKS[lock] == manager else ""
    if not lock:
        installing = _by_date(files, root, commit.date)
    elif _LOCKS[lock] == "pnpm":
        installing = _pnpm(files, root, version)
    elif _LOCKS[lock] == "yarn":
        installing = _yarn(files, root, version)
    else:
        installing = _npm(root, lock, commit.date)
    patches = [
        path
        for path in files.paths
        if path.startswith((join(root, "patches") + "/", join(root, ".yarn/patches")))
    ]
    others = [path for name in (*_SETTINGS, *locks) if (path := join(root, name)) in files]
    inputs = {path: _decisive(files.json(path)) for path in manifests}
    inputs |= {path: files.text(path) for path in (*others, *patches)}
    if files is commit.base:
        steps = tuple(BuildStep(s.command, s.fallbacks, True, s.is_check) for s in installing.steps)
        installing = Recipe(steps, installing.reasons, env=installing.env)
    return installing.then(Recipe(inputs=inputs, tools=("node",)))


def installed(modules: Path) -> Iterator[tuple[str, str]]:
    """The name and version of each package in a `node_modules`, at any depth."""
    for entry in os.scandir(modules) if modules.is_dir() else ():
        if entry.is_symlink() or not entry.is_dir():
            continue
        if entry.name.startswith("@") or entry.name == ".pnpm":
            yield from installed(Path(entry))
            continue
        with suppress(OSError, ValueError, KeyError, TypeError):
            manifest = json.loads(Path(entry, "package.json").read_bytes())
            yield str(manifest["name"]), str(manifest["version"])
        yield from installed(Path(entry, "node_modules"))


def _workspace_root(files: Files, folder: str) -> str:
    for place in upwards(folder):
        is_workspace = "workspaces" in files.json(join(place, "package.json"))
        if is_workspace or join(place, "pnpm-workspace.yaml") in files:
            return place
        if place == folder and any(join(place, name) in files for name in _LOCKS):
            break
    return folder


def _manifests(files: Files, root: str) -> list[str]:
    """The root's first, and then those of a workspace's packages."""
    own = join(root, "package.json")
    if "workspaces" not in files.json(own) and join(root, "pnpm-workspace.yaml") not in files:
        return [own]
    below = (path for path in files.paths if not root or path.startswith(f"{root}/"))
    found = (path for path in below if posixpath.basename(path) == "package.json" and path != own)
    # Tests keep broken manifests on purpose.
    return [
        own,
        *sorted(p for p in found if not re.search(r"fixture|(^|/)(__)?tests?(__)?/|template", p)),
    ]


def _dependencies(manifest: dict[str, Any]) -> dict[str, Any]:
    return {name: wish for key in _DEPENDENCY_KEYS for name, wish in table(manifest, key).items()}


def _only_drops(commit: Commit, manifests: list[str]) -> bool:
    before, after = (
        {
            (path, name, str(wish))
            for path in manifests
            for name, wish in _dependencies(files.json(path)).items()
        }
        for files in (commit.base, commit.solved)
    )
    return after < before


def _decisive(manifest: dict[str, Any]) -> str:
    """A new version number or lint script is no reason to build again."""
    kept = {key: manifest.get(key) for key in (*_DEPENDENCY_KEYS, *_OTHER_DECISIVE_KEYS)}
    scripts = [table(manifest, "scripts").get(name) for name in _INSTALL_SCRIPTS]
    return json.dumps([kept, scripts], sort_keys=True)


def _fetch_manager(release: str) -> BuildStep:
    return BuildStep(f'npm install --global --prefix "$ENVIRONMENT_DIR" {shlex.quote(release)}')


def _pnpm(files: Files, root: str, version: str) -> Recipe:
    lock = join(root, "pnpm-lock.yaml")
    written = re.search(r"lockfileVersion: ['\"]?(\d+)", files.text(lock))
    why = "packageManager names it"
    if not re.match(r"\d+\.", version):
        version = {"5": "7", "6": "8"}.get(written[1] if written else "", "9")
        why = "it reads that format"
    elif (major := int(version.partition(".")[0])) < 9:
        # Earlier releases fail on Node 20, and these majors do not insist on their own version.
        version, why = str(max(major, 7)), f"packageManager names {version}"
    command = command_in(root, "pnpm install --frozen-lockfile")
    fallbacks = (
        Fallback(
            command_in(root, "pnpm install --no-frozen-lockfile"),
            f"{lock} does not match package.json, so some packages are today's",
            "OUTDATED_LOCKFILE|LOCKFILE_CONFIG_MISMATCH|LOCKFILE_BREAKING_CHANGE",
        ),
        Fallback(f"{command} --ignore-scripts", _WITHOUT_SCRIPTS, "ELIFECYCLE"),
    )
    return Recipe(
        (_fetch_manager(f"pnpm@{version}"), BuildStep(command, fallbacks)),
        (f"Packages are those of {lock}, installed by pnpm {version}, since {why}.",),
        # Later releases would otherwise install again before each script, in a moved folder.
        env={"pnpm_config_verify_deps_before_run": "false"},
    )


def _yarn(files: Files, root: str, version: str) -> Recipe:
    lock = join(root, "yarn.lock")
    if "__metadata:" in files.text(lock):
        version = version or (
            "4" if re.search(r"(?m)^  version: ([89]|\d\d)$", files.text(lock)) else "3"
        )
        registry = (
            'YARN_NPM_REGISTRY_SERVER="${YARN_NPM_REGISTRY_SERVER:-$(npm config get registry)}"'
        )
        command = command_in(root, registry, "yarn install --immutable")
        fallback = Fallback(f"{command} --mode=skip-build", _WITHOUT_SCRIPTS, "YN0009")
        return Recipe(
            (_fetch_manager(f"@yarnpkg/cli-dist@{version}"), BuildStep(command, (fallback,))),
            (f"Packages are those of {lock}, installed into node_modules by yarn {version}.",),
            env={"YARN_NODE_LINKER": "node-modules"},
        )
    # The lock file holds whole addresses, which would pass by a user's mirror.
    to_mirror = (
        'registry=$(npm config get registry) && sed -E "s#https://registry.(yarnpkg.com|npmjs.org)'
        '/#${registry%/}/#" yarn.lock > "$ENVIRONMENT_DIR/yarn.lock" && '
        'mv "$ENVIRONMENT_DIR/yarn.lock" yarn.lock'
    )
    # Two of them at once would spoil the cache that they share.
    alone = '--mutex "file:$YARN_CACHE_FOLDER.lock"'
    install = f"yarn install --pure-lockfile --ignore-engines {alone}"
    command = command_in(root, install, '--registry "$(npm config get registry)"')
    fallback = Fallback(f"{command} --ignore-scripts", _WITHOUT_SCRIPTS, "Command failed")
    return Recipe(
        (
            _fetch_manager("yarn@1"),
            BuildStep(command_in(root, to_mirror)),
            BuildStep(command, (fallback,)),
        ),
        (f"Packages are those of {lock}, installed by yarn 1.",),
    )


def _npm(root: str, lock: str, date: datetime | None) -> Recipe:
    command = command_in(root, "npm ci")
    loosely = command_in(root, "npm install --no-save --legacy-peer-deps", _before(date))
    fallbacks = (
        Fallback(
            f"{command} --legacy-peer-deps", "peer dependencies were not checked", "ERESOLVE|EUSAGE"
        ),
        Fallback(loosely, f"{lock} does not match package.json, and was not kept to", "EUSAGE"),
        Fallback(f"{loosely} --ignore-scripts", _WITHOUT_SCRIPTS, "command failed"),
    )
    return Recipe(
        (BuildStep(command, fallbacks),),
        (f"Packages are those of {join(root, lock)}, installed by npm.",),
    )


def _by_date(files: Files, root: str, date: datetime | None) -> Recipe:
    def install(limit: datetime | None, *flags: str) -> str:
        return command_in(root, "npm install --no-package-lock", _before(limit), *flags)

    lenient = "--legacy-peer-deps"
    fallbacks = [
        Fallback(install(date, lenient), "peer dependencies were not checked", "ERESOLVE|ETARGET")
    ]
    for days in (30, 365):
        if date:
            limit = date + timedelta(days=days)
            warning = (
                f"nothing works as of the commit's date, so packages are as of {limit:%Y-%m-%d}"
            )
            fallbacks.append(Fallback(install(limit, lenient), warning, "ETARGET|ENOVERSIONS"))
    fallbacks.append(
        Fallback(install(date, lenient, "--ignore-scripts"), _WITHOUT_SCRIPTS, "command failed")
    )
    steps = [BuildStep(install(date), tuple(fallbacks))]
    if not date:
        return Recipe(tuple(steps), ("Packages are today's, since a plain folder has no date.",))
    wishes = _dependencies(files.json(join(root, "package.json")))
    if name := next((n for n, wish in wishes.items() if not re.search("[:/]", str(wish))), None):
        warning = (
            "the npm registry gives no upload dates, so packages are today's and may be too new "
            "for this commit. Use a registry that gives them, or commit a lock file"
        )
        # npm does not say when it has no dates to go by.
        check = command_in(
            root, f"npm view {shlex.quote(name)} time --json | grep -q '\"[0-9].*\": '"
        )
        steps.append(BuildStep(check, (Fallback("true", warning),), is_check=True))
    reason = f"There is no lock file, so packages are as of {date:%Y-%m-%d}, the commit's date."
    return Recipe(tuple(steps), (reason,))


def _before(date: datetime | None) -> str:
    return f"--before {timestamp(date)}" if date else ""
