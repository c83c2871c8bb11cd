"""The recipe for a Node project: npm, pnpm, yarn or bun by its lock file, or else npm by date."""

import json
import os
import posixpath
import re
import shlex
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import takewhile
from pathlib import Path
from typing import Any

from pytest_youbencha.core.words import some
from pytest_youbencha.environments import node_unavailable, node_workspaces
from pytest_youbencha.environments.node_scripts import TestScript, read_test_script
from pytest_youbencha.environments.node_workspaces import DEPENDENCY_KEYS, dependencies
from pytest_youbencha.environments.recipe import (
    BuildStep,
    Commit,
    Fallback,
    Files,
    Package,
    Recipe,
    command_in,
    join,
    options,
    table,
    timestamp,
    upwards,
)

MANIFESTS = ("package.json",)
SUFFIXES = (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts", ".vue", ".svelte")

LOCKS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "npm-shrinkwrap.json": "npm",
    "package-lock.json": "npm",
}
_SETTINGS = (
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    ".pnpmfile.cjs",
    ".pnpmfile.mjs",
    "pnpm-workspace.yaml",
    "bunfig.toml",
)
_OTHER_DECISIVE_KEYS = (
    "name",
    "bin",
    "workspaces",
    "packageManager",
    "overrides",
    "resolutions",
    "pnpm",
    "devEngines",
    "allowScripts",
    "dependenciesMeta",
    "trustedDependencies",
    "patchedDependencies",
    "catalog",
    "catalogs",
)
INSTALL_SCRIPTS = ("preinstall", "install", "postinstall", "prepare", "prepublish")
_SCRIPT_FAILED = "the install script of {names} failed, so what it builds or fetches is missing"
_NAMES_OF_FAILED = r"(?m)^install script failed: (.+)"
_PACKAGES_WITH_SCRIPTS = (
    """find node_modules -type f \\( -name binding.gyp -o -name package.json \\) """
    """-exec grep -lE '"(pre|post)?install" *:|target_name' {} + """
    """| sed -nE 's#^(.*/)?node_modules/((@[^/]+/)?[^/]+)/[^/]+$#\\2#p' | sort -u"""
)
# Within a project, npm stops at a `devEngines` that names another package manager.
_REGISTRY = "$(npm config get registry --global)"
_RUNNER_SETTINGS = re.compile(r"package\.json|(vite|vitest|jest)\.config\.\w+")
_COVERAGE = {
    "vitest": (r"\bcoverage: *\{[^{}]*\benabled: *true", "--coverage.enabled=false"),
    "jest": (r"""\bcollectCoverage["']?: *true""", "--coverage=false"),
}
"""The setting that measures coverage in every run, and the option that overrules it."""


def package(files: Files, folder: str) -> Package:
    manifest = files.json(join(folder, "package.json"))
    uses_bun = files.nearest(folder, "bun.lock", "bun.lockb")
    default = TestScript("bun", "bun test") if uses_bun else TestScript("node", "node --test")
    script = started_by(files, folder) or default
    name, version = (str(manifest.get(key, "")) for key in ("name", "version"))
    return Package("node", folder, script.runner, script.command, name, version, script.paths)


def started_by(files: Files, folder: str, code: str | None = None) -> TestScript | None:
    """Return the test runner that some shell code starts in a package, or that its scripts do."""
    above = [files.json(join(place, "package.json")) for place in upwards(folder)]
    start = f"{folder}/" if folder else ""
    own = [path.removeprefix(start) for path in files.paths if path.startswith(start)]
    declared = ChainMap(*map(dependencies, above))
    script = read_test_script(table(above[0], "scripts"), declared, own, code)
    if not script or script.runner not in _COVERAGE:
        return script
    # A threshold for the whole suite would fail every run of a few files.
    setting, switch = _COVERAGE[script.runner]
    texts = (files.text(join(folder, name)) for name in own if _RUNNER_SETTINGS.fullmatch(name))
    if any(re.search(setting, text) for text in texts):
        return replace(script, command=f"{script.command} {switch}")
    return script


def recipe(commit: Commit, folder: str) -> Recipe:
    root = _workspace_root(commit.base, folder)
    manifests = _manifests(commit.base, root)
    # A change that only drops dependencies must leave them there for the code before it.
    files = commit.base if _only_drops(commit, manifests) else commit.solved
    manager, version = _named_manager(files.json(manifests[0]))
    locks = [name for name in LOCKS if join(root, name) in files]
    lock = next((name for name in locks if LOCKS[name] == manager), locks[0] if locks else None)
    version = version if lock and LOCKS[lock] == manager else ""
    if not lock:
        installing = _by_date(files, root, commit.date)
    elif LOCKS[lock] == "pnpm":
        installing = _pnpm(files, root, version, node_workspaces.unneeded(commit, root))
    elif LOCKS[lock] == "yarn":
        installing = _yarn(files, root, version)
    elif LOCKS[lock] == "bun":
        installing = _bun(files, root, lock, version)
    else:
        installing = _npm(files, root, lock, commit.date)
    patches = [
        path
        for path in files.paths
        if path.startswith((join(root, "patches") + "/", join(root, ".yarn/patches")))
    ]
    others = [path for name in (*_SETTINGS, *locks) if (path := join(root, name)) in files]
    inputs = {path: _decisive(files.json(path)) for path in manifests}
    inputs |= {path: files.text(path) for path in (*others, *patches)}
    if files is commit.base:
        steps = tuple(replace(step, at_base=True) for step in installing.steps)
        installing = replace(installing, steps=steps)
    checks = tuple(_node_is_new_enough(files.json(manifests[0])))
    return installing.then(Recipe(checks, inputs=inputs, tools=("node",)))


def installed(modules: Path) -> Iterator[tuple[str, str]]:
    """The name and version of each package in a `node_modules`, at any depth."""
    for entry in os.scandir(modules) if modules.is_dir() else ():
        if entry.is_symlink() or not entry.is_dir():
            continue
        if entry.name.startswith("@") or entry.name in (".pnpm", ".bun"):
            yield from installed(Path(entry))
            continue
        found = name_and_version(Path(entry))
        if found and found[0] != node_unavailable.STAND_IN:
            yield found
        yield from installed(Path(entry, "node_modules"))


def name_and_version(folder: Path) -> tuple[str, str] | None:
    """Return what the manifest in a folder says, if it says both."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads((folder / "package.json").read_bytes())
        return str(manifest["name"]), str(manifest["version"])
    return None


def is_other_release(installed: Sequence[Path], own: Sequence[Path]) -> bool:
    """Say whether an installed package was published from the project, and is no copy of it.

    Each is given as the folders above one of its files, the closest first.
    """
    theirs = next(_releases(installed), None)
    ours = list(_releases(own))
    if theirs is None or theirs in ours:
        return False
    return any(theirs[0] == repository for repository, _, _ in ours)


def _releases(folders: Sequence[Path]) -> Iterator[tuple[str, str, str]]:
    """Yield the repository, name and version in each folder's manifest, up to a node_modules."""
    for folder in takewhile(lambda folder: folder.name != "node_modules", folders):
        with suppress(OSError, ValueError, KeyError, TypeError):
            manifest = json.loads((folder / "package.json").read_bytes())
            url = str(table(manifest, "repository").get("url") or manifest["repository"])
            repository = "/".join(re.split("[/:]", url.removesuffix(".git"))[-2:])
            yield repository, manifest.get("name"), manifest.get("version")


def _workspace_root(files: Files, folder: str) -> str:
    for place in upwards(folder):
        is_workspace = "workspaces" in files.json(join(place, "package.json"))
        if is_workspace or join(place, "pnpm-workspace.yaml") in files:
            return place
        if place == folder and any(join(place, name) in files for name in LOCKS):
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


def _only_drops(commit: Commit, manifests: list[str]) -> bool:
    before, after = (
        {
            (path, name, str(wish))
            for path in manifests
            for name, wish in dependencies(files.json(path)).items()
        }
        for files in (commit.base, commit.solved)
    )
    return after < before


def _decisive(manifest: dict[str, Any]) -> str:
    """A new version number or lint script is no reason to build again."""
    kept = {key: manifest.get(key) for key in (*DEPENDENCY_KEYS, *_OTHER_DECISIVE_KEYS)}
    scripts = [table(manifest, "scripts").get(name) for name in INSTALL_SCRIPTS]
    return json.dumps([kept, scripts], sort_keys=True)


def _named_manager(manifest: dict[str, Any]) -> tuple[str, str]:
    """Return the package manager that a manifest asks for, and its version or range."""
    if named := manifest.get("packageManager"):
        name, _, version = str(named).partition("@")
        return name, version.partition("+")[0]
    wanted = table(manifest, "devEngines").get("packageManager")
    if isinstance(wanted, list) and wanted:
        wanted = wanted[0]
    return str(table(wanted).get("name", "")), str(table(wanted).get("version", ""))


def _node_is_new_enough(manifest: dict[str, Any]) -> Iterator[BuildStep]:
    """Yield a check of Node's major version, since tests fail on an old one in obscure ways."""
    wanted = str(table(manifest, "engines").get("node", ""))
    majors = [re.match(r"[\^~>=v ]*(\d+)", choice) for choice in wanted.split("||")]
    if all(majors):
        least = min(int(major[1]) for major in majors if major)
        check = f"node -e 'process.exitCode = +(parseInt(process.versions.node) < {least})'"
        warning = f"the project asks for Node.js {wanted}. Put such a one first on PATH"
        yield BuildStep(check, (Fallback("true", warning),), is_check=True)


def _fetch_manager(release: str) -> BuildStep:
    # The install script of pnpm 12, and that of bun, puts the program itself in place.
    scripts = "npm_config_ignore_scripts=false npm_config_dangerously_allow_all_scripts=true"
    install = 'npm install --global --prefix "$ENVIRONMENT_DIR"'
    return BuildStep(f"{scripts} {install} {shlex.quote(release)}")


def _sparing_other_scripts(
    command: str, fallbacks: Sequence[Fallback], manager: str, when: str
) -> BuildStep:
    """Return a step in which an install script that fails costs only its own package.

    Each way to install is followed by one that runs the scripts package by package.
    """
    rebuild = f'{manager} rebuild "$name" || echo "install script failed: $name"'
    own = (
        'grep -q "\\"$name\\"" package.json || continue; '
        f'{manager} run --if-present $name || echo "install script failed: the project ($name)"'
    )
    one_by_one = (
        f"--ignore-scripts && for name in $({_PACKAGES_WITH_SCRIPTS}); do {rebuild}; done "
        f"&& for name in preinstall install postinstall prepare; do {own}; done"
    )
    ways = [Fallback(f"{command} {one_by_one}", _SCRIPT_FAILED, when, _NAMES_OF_FAILED)]
    for way in fallbacks:
        warning = f"{way.warning}, and {_SCRIPT_FAILED}"
        ways += [way, Fallback(f"{way.command} {one_by_one}", warning, when, _NAMES_OF_FAILED)]
    return BuildStep(command, tuple(ways))


def _sparing_other_packages(
    step: BuildStep, files: Files, root: str, manager: str, unlocked: BuildStep
) -> BuildStep:
    """Return a step in which a package that is gone costs no other.

    `unlocked` installs the same, but may depart from the lock file.
    """
    manifests = _manifests(files, root)
    declared = {name for path in manifests for name in dependencies(files.json(path))}
    project = node_unavailable.Project(manager, manifests, declared, unlocked)
    return replace(step, instead=project.without)


def _outdated(lock: str) -> str:
    return f"{lock} does not match package.json, so some packages are today's"


def _pnpm(files: Files, root: str, named: str, unneeded: Sequence[str]) -> Recipe:
    lock = join(root, "pnpm-lock.yaml")
    version, why = _pnpm_version(files, root, named)
    reasons = [f"Packages are those of {lock}, installed by pnpm {version}, since {why}."]
    if unneeded:
        reasons.append(f"No test needs {some(unneeded)}, so their dependencies are not installed.")
    but = (f"!./{posixpath.relpath(folder, root or '.')}" for folder in unneeded)
    install = command_in(root, "pnpm install", options("--filter", but))
    unfrozen = Fallback(
        f"{install} --no-frozen-lockfile",
        _outdated(lock),
        "OUTDATED_LOCKFILE|LOCKFILE_CONFIG_MISMATCH|LOCKFILE_BREAKING_CHANGE",
    )
    failed = "(?i)LIFECYCLE"
    step = _sparing_other_scripts(f"{install} --frozen-lockfile", [unfrozen], "pnpm", failed)
    hooked = f"{unfrozen.command} {node_unavailable.WITH_PNPM_HOOK}"
    unlocked = _sparing_other_scripts(hooked, [], "pnpm", failed)
    return Recipe(
        (
            _fetch_manager(f"pnpm@{version}"),
            _sparing_other_packages(step, files, root, "pnpm", unlocked),
        ),
        tuple(reasons),
        # Later releases would otherwise install again before each script, in a moved folder.
        env={"pnpm_config_verify_deps_before_run": "false"},
    )


def _pnpm_version(files: Files, root: str, named: str) -> tuple[str, str]:
    """Return the version to fetch, and why. pnpm 9 to 12 all write the lock format 9.0."""
    lock = files.text(join(root, "pnpm-lock.yaml"))
    if own := re.search(r"packageManagerDependencies:(?:\n {6}.*)*?\n +version: (\S+)", lock):
        return own[1], "the lock file names it"
    if (exact := re.match(r"(\d+)\.", named)) and int(exact[1]) < 9:
        # Earlier releases fail on Node 20, and these majors do not insist on their own version.
        return str(max(int(exact[1]), 7)), f"package.json names {named}"
    if named:
        return named, "package.json names it"
    written = re.search(r"lockfileVersion: ['\"]?([56])\b", lock)
    if written:
        return {"5": "7", "6": "8"}[written[1]], "it reads that format"
    if re.search(r"(?m)^---$|^patchedDependencies:\n.*: \w{64}$", lock):
        return "12", "it reads that format"
    if re.search(r"Checksum: sha256-|hash: \w{64}", lock):
        return "10", "it reads that format"
    settings = files.text(join(root, "pnpm-workspace.yaml"))
    if re.search(r"(?m)^(?!packages:|catalogs?:)\w+:", settings):
        return "10", "it reads the settings in pnpm-workspace.yaml"
    engine = table(files.json(join(root, "package.json")), "engines").get("pnpm", "")
    if least := re.match(r"[\^~>= ]*(\d\d)\b", str(engine)):
        return least[1], "package.json asks for it"
    return "9", "it reads that format"


def _yarn(files: Files, root: str, version: str) -> Recipe:
    lock = join(root, "yarn.lock")
    if "__metadata:" in files.text(lock):
        return _yarn_berry(files, root, version)
    # The lock file holds whole addresses, which would pass by a user's mirror.
    to_mirror = (
        f'registry={_REGISTRY} && sed -E "s#https://registry.(yarnpkg.com|npmjs.org)'
        '/#${registry%/}/#" yarn.lock > "$ENVIRONMENT_DIR/yarn.lock" && '
        'mv "$ENVIRONMENT_DIR/yarn.lock" yarn.lock'
    )
    install = command_in(
        root,
        f'yarn install --ignore-engines --registry "{_REGISTRY}"',
        # Two of them at once would spoil the cache that they share.
        '--mutex "file:$YARN_CACHE_FOLDER.lock"',
        # Its default of 30 s runs out while it unpacks on a busy machine.
        "--network-timeout 600000",
    )
    unfrozen = Fallback(f"{install} --pure-lockfile", _outdated(lock), "needs to be updated")
    # Yarn 1 has no `rebuild`, and npm can work in its node_modules.
    step = _sparing_other_scripts(
        f"{install} --frozen-lockfile", [unfrozen], "npm", "Command failed"
    )
    unlocked = _sparing_other_scripts(unfrozen.command, [], "npm", "Command failed")
    return Recipe(
        (
            _fetch_manager("yarn@1"),
            BuildStep(command_in(root, to_mirror)),
            _sparing_other_packages(step, files, root, "yarn", unlocked),
        ),
        (f"Packages are those of {lock}, installed by yarn 1.",),
    )


def _yarn_berry(files: Files, root: str, version: str) -> Recipe:
    """Yarn 2 and later."""
    lock = join(root, "yarn.lock")
    if not version:
        version = "4" if re.search(r"(?m)^  version: ([89]|\d\d)$", files.text(lock)) else "3"
    # It does not read .npmrc, whose mirror holds unless yarn has been told of another.
    to_mirror = (
        '{ [ "$(yarn config get npmRegistryServer)" != https://registry.yarnpkg.com ] || '
        f'export YARN_NPM_REGISTRY_SERVER="{_REGISTRY}"; }} &&'
    )

    def install(*ways: str) -> str:
        return command_in(root, to_mirror, " || ".join(f"yarn install {way}" for way in ways))

    # It goes on with the other packages' scripts after one has failed.
    failed = r"YN0009: \W*?(@?\w[^@\s]*)@"
    fallbacks = (
        Fallback(install("--no-immutable"), _outdated(lock), "YN0028"),
        Fallback(
            install("--immutable", "--immutable --mode=skip-build"),
            _SCRIPT_FAILED,
            "YN0009",
            failed,
        ),
    )
    step = BuildStep(install("--immutable"), fallbacks)
    unlocked = BuildStep(install("--no-immutable"))
    return Recipe(
        (
            _fetch_manager(f"@yarnpkg/cli-dist@{version}"),
            _sparing_other_packages(step, files, root, "yarn", unlocked),
        ),
        (f"Packages are those of {lock}, installed into node_modules by yarn {version}.",),
        env={"YARN_NODE_LINKER": "node-modules"},
    )


def _bun(files: Files, root: str, lock: str, version: str) -> Recipe:
    install = command_in(root, "bun install --backend copyfile")
    path, version = join(root, lock), version or "1"
    unfrozen = Fallback(f"{install} --no-save", _outdated(path), "lockfile is frozen")
    step = BuildStep(f"{install} --frozen-lockfile", (unfrozen,))
    step = _sparing_other_packages(step, files, root, "bun", BuildStep(unfrozen.command))
    return Recipe(
        (_fetch_manager(f"bun@{version}"), step),
        (f"Packages are those of {path}, installed by bun {version}.",),
    )


def _npm(files: Files, root: str, lock: str, date: datetime | None) -> Recipe:
    command = command_in(root, "npm ci")
    loosely = command_in(root, "npm install --no-save --legacy-peer-deps", _before(date))
    fallbacks = (
        Fallback(
            f"{command} --legacy-peer-deps", "peer dependencies were not checked", "ERESOLVE|EUSAGE"
        ),
        Fallback(loosely, f"{lock} does not match package.json, and was not kept to", "EUSAGE"),
    )
    step = _sparing_other_scripts(command, fallbacks, "npm", "command failed")
    install = command_in(root, "npm install --no-save")
    lenient = replace(fallbacks[0], command=f"{install} --legacy-peer-deps")
    unlocked = _sparing_other_scripts(install, [lenient], "npm", "command failed")
    steps = [_sparing_other_packages(step, files, root, "npm", unlocked)]
    if lock != "package-lock.json":
        # npm 12 reads the lock under this name only.
        steps.insert(0, BuildStep(command_in(root, f"cp {lock} package-lock.json")))
    return Recipe(tuple(steps), (f"Packages are those of {join(root, lock)}, installed by npm.",))


def _by_date(files: Files, root: str, date: datetime | None) -> Recipe:
    def install(limit: datetime | None, *flags: str) -> str:
        return command_in(root, "npm install --no-package-lock", _before(limit), *flags)

    lenient = "--legacy-peer-deps"
    fallbacks = [
        Fallback(install(date, lenient), "peer dependencies were not checked", "ERESOLVE|ETARGET")
    ]
    if date:
        # Some releases of npm 11 refuse a date beside this setting, and the command line wins.
        age = f"--min-release-age=$((($(date +%s) - {int(date.timestamp())}) / 86400))"
        warning = "npm takes no date beside min-release-age, so packages may be up to a day newer"
        fallbacks.insert(0, Fallback(install(None, age), warning, "min-release-age cannot be"))
        for days in (30, 365):
            limit = date + timedelta(days=days)
            warning = (
                f"nothing works as of the commit's date, so packages are as of {limit:%Y-%m-%d}"
            )
            fallbacks.append(Fallback(install(limit, lenient), warning, "ETARGET|ENOVERSIONS"))
    step = _sparing_other_scripts(install(date), fallbacks, "npm", "command failed")
    steps = [_sparing_other_packages(step, files, root, "npm", step)]
    if not date:
        return Recipe(tuple(steps), ("Packages are today's, since a plain folder has no date.",))
    wishes = dependencies(files.json(join(root, "package.json")))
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
    reason = f"There is no lock file, so packages are as of {date:%Y-%m-%d}."
    return Recipe(tuple(steps), (reason,))


def _before(date: datetime | None) -> str:
    return f"--before {timestamp(date)}" if date else ""
