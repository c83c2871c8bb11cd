"""The recipe for a Python project: from its lock file, or else by the commit's date."""

import json
import posixpath
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from importlib import metadata
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from pytest_youbencha.core.words import some
from pytest_youbencha.environments.python import interpreters
from pytest_youbencha.environments.python.declared import (
    PythonProject,
    TestNeeds,
    installable,
    is_pinned,
    names_of,
)
from pytest_youbencha.environments.python.unavailable import INSTALL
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
    texts,
    timestamp,
    upwards,
)

MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "Pipfile")
SUFFIXES = (".py", ".pyi", ".pyx")

_LOCKED = '"$ENVIRONMENT_DIR/locked.txt"'
_LOCKS = {
    "uv.lock": "pyproject.toml",
    "poetry.lock": "pyproject.toml",
    "pdm.lock": "pyproject.toml",
    "Pipfile.lock": "Pipfile",
    "pylock.toml": "pylock.toml",
}
"""Each with the manifest without which it is a leftover."""
_PYPI = re.compile(r"https://pypi\.(python\.)?org/simple/?")
_FORMER_PYPI = re.compile(r"(-i|--index-url)[ =]+https://pypi\.python\.org/")
_TOOL = "UV_COMPILE_BYTECODE=0 uv tool run --quiet"
# The first setuptools that uv can build with, and one of the last that builds the oldest packages.
_SETUPTOOLS_THAT_BUILDS = datetime(2020, 1, 1, tzinfo=UTC)
BACKENDS_WITH_EDITABLES = datetime(2023, 1, 1, tzinfo=UTC)
_FIRST_WITHOUT_SETUPTOOLS = datetime(2024, 1, 1, tzinfo=UTC)
# When an index is out of reach, trying something else would only take longer to fail.
_ANSWERED = "^(?!.*Request failed after).*"
_BUILD_FAILED = "Failed to (download and )?build|The build backend returned an error"
_UNBUILT = f"{_ANSWERED}({_BUILD_FAILED})"
_UNSOLVED = f"{_ANSWERED}(No solution found|{_BUILD_FAILED})"
_MACHINE_LACKS = r"pkg-config|_config\b.{0,20} not found|\.h: No such file|\.h' file not found"
_VERSION_VARIABLES = {
    r"setuptools[-_]scm|hatch-vcs|flit[-_]scm": "SETUPTOOLS_SCM_PRETEND_VERSION",
    r"pdm-backend": "PDM_BUILD_SCM_VERSION",
    r"poetry-dynamic-versioning": "POETRY_DYNAMIC_VERSIONING_BYPASS",
    r"uv-dynamic-versioning": "UV_DYNAMIC_VERSIONING_BYPASS",
    r"\bpbr\b": "PBR_VERSION",
}
_BUILD_TOOLS = ("uv", "poetry", "pdm", "setuptools", "setuptools_scm", "hatch", "flit", "maturin")


def package(files: Files, folder: str) -> Package:
    project = PythonProject(files, folder)
    name = canonicalize_name(project.name)
    return Package("python", folder, "pytest", "python -m pytest", name, project.version)


def recipe(commit: Commit, folder: str) -> Recipe:
    project, base = PythonProject(commit.solved, folder), PythonProject(commit.base, folder)
    lock = _lock_of(project)
    needs = project.test_needs(locked=bool(lock), also=commit.extras)
    members = [folder] if base.is_installable else []
    if not lock:
        dependencies = _from_declarations(commit, project, needs)
    elif lock.endswith("uv.lock"):
        dependencies = _from_uv_lock(project, lock, needs, commit.date)
        # uv does not install a project that names no build system.
        is_virtual = not folder and 'source = { virtual = "." }' in commit.base.text(lock)
        members = workspace_members(commit.base, lock) or ([] if is_virtual else members)
    else:
        dependencies = _from_other_lock(project, lock, needs, commit.date)
    declared = frozenset(names_of(project.dependencies or ()))
    steps = tuple(replace(step, declared=declared) for step in dependencies.steps)
    dependencies = replace(dependencies, steps=steps)
    read = [*MANIFESTS[:3], "Pipfile", "uv.toml", *project.with_includes(needs.files)]
    paths = [*map(project.path, read), *(join(m, "pyproject.toml") for m in members), lock or ""]
    inputs = {path: _decisive(commit.solved, path) for path in paths if path in commit.solved}
    return (
        _interpreter(commit, project, lock)
        .then(required_uv(commit.solved, folder))
        .then(dependencies)
        .then(_left_out_of(project, base, needs, lock, commit.date))
        .then(_project_itself(commit, base, members))
        .then(_unknown_extras(project, commit.extras))
        .then(Recipe(inputs=inputs))
    )


def interpreter_only(commit: Commit) -> Recipe:
    """For a user's own commands that call pip."""
    return _interpreter(commit, PythonProject(commit.solved, ""), None)


def required_uv(files: Files, folder: str) -> Recipe:
    """Fetch the uv that the project insists on, if ours is another. It comes first on PATH."""
    for place in upwards(folder):
        in_pyproject = table(files.toml(join(place, "pyproject.toml")), "tool", "uv")
        settings = files.toml(join(place, "uv.toml")) or in_pyproject
        if wanted := str(settings.get("required-version", "")):
            break
    else:
        return Recipe()
    if wanted[0].isdigit():
        wanted = f"=={wanted}"
    with suppress(InvalidSpecifier):
        if metadata.version("uv") in SpecifierSet(wanted):
            return Recipe()
    command = f'{INSTALL} --project / --target "$ENVIRONMENT_DIR" {shlex.quote(f"uv{wanted}")}'
    return Recipe(
        (BuildStep(command),),
        (f"uv is fetched, since the project requires its version to be {wanted}.",),
        # Older releases know UV_SYSTEM_CERTS by this name.
        env={"UV_NATIVE_TLS": "true"},
    )


def _lock_of(project: PythonProject) -> str | None:
    """A uv workspace keeps one lock file above its members."""
    for name, manifest in _LOCKS.items():
        # uv writes an empty lock file wherever it is run, also in a project of Poetry's.
        is_stray = name == "uv.lock" and project.poetry and "project" not in project.pyproject
        if project.has(name) and project.has(manifest) and not is_stray:
            return project.path(name)
    lock = project.files.nearest(project.folder, "uv.lock")
    return lock if lock and project.folder in workspace_members(project.files, lock) else None


def workspace_members(files: Files, lock: str) -> list[str]:
    found = re.findall(r'(?m)^source = \{ editable = "([^"]+)"', files.text(lock))
    return [join(posixpath.dirname(lock), folder) for folder in found]


def _interpreter(commit: Commit, project: PythonProject, lock: str | None) -> Recipe:
    requires = project.requires_python
    if lock and (of_lock := re.search(r'(?m)^requires-python = "(.*)"', project.files.text(lock))):
        requires = of_lock[1]
    near, distant = interpreters.suitable(commit.date, requires)
    why = (
        f"it was in common use on {commit.date:%Y-%m-%d}" if commit.date else "it is in common use"
    )
    if near[:1] != interpreters.suitable(commit.date, "")[0][:1]:
        why = f"it is the closest to the commit's time that '{requires}' allows"
    file = project.files.nearest(project.folder, ".python-version")
    named = re.search(r"(?m)^(?:cpython-)?(3\.\d+)", project.files.text(file or ""))
    if not named:
        file = project.path("Pipfile")
        named = re.match(r"(3\.\d+)", str(table(project.pipfile, "requires").get("python_version")))
    if named and named[1] in (*near, *distant):
        others = [version for version in (*near, *distant) if version != named[1]]
        near, distant, why = [named[1]], others, f"{file} names it"
    if not near:
        near, why = ["3.7"], f"it is the oldest that works here, though '{requires}' is asked for"
    reason = f"Python {near[0]} is preferred, since {why}."
    return Recipe(pythons=tuple(near), distant_pythons=tuple(distant), why_python=reason)


def _from_uv_lock(
    project: PythonProject, lock: str, needs: TestNeeds, date: datetime | None
) -> Recipe:
    in_lock = {*table(project.pyproject, "dependency-groups"), "dev"}
    groups = [group for group in needs.groups if group in in_lock]
    selection = [
        "--frozen",
        "--no-default-groups" if project.names_pytest(needs) and groups else "",
        options("--group", groups),
        options("--extra", needs.extras),
        "--all-packages" if len(workspace_members(project.files, lock)) > 1 else "",
    ]
    registries = set(re.findall(r'source = \{ registry = "([^"]+)"', project.files.text(lock)))
    # `uv sync` downloads from the addresses in the lock file, and so passes by a user's mirror.
    if registries <= {"https://pypi.org/simple"}:
        export = ("uv export --quiet", *selection, f"--no-emit-workspace -o {_LOCKED}")
        command = command_in(project.folder, *export, f"&& {INSTALL} --no-deps -r {_LOCKED}")
    else:
        command = command_in(
            project.folder, "uv sync", *selection, "--no-install-workspace --inexact"
        )
    step = BuildStep(command, _with_setuptools_of(command, date))
    return Recipe((step,), (f"Packages are those of {lock}{_with(needs)}.",))


def _from_other_lock(
    project: PythonProject, lock: str, needs: TestNeeds, date: datetime | None
) -> Recipe:
    """Poetry and Pipenv turn their own lock files into pinned requirements, which uv installs."""
    name, files = posixpath.basename(lock), project.files
    steps = []
    if name == "pylock.toml":
        locked = files.toml(lock)
        groups = [
            group for group in needs.groups if group in texts(locked.get("dependency-groups"))
        ]
        extras = [extra for extra in needs.extras if extra in texts(locked.get("extras"))]
        install = f"{INSTALL} -r {name} {options('--group', groups)} {options('--extra', extras)}"
        install = install.strip()
    elif name == "poetry.lock":
        steps.append(_poetry_export(project, needs))
        sources = {
            str(one.get("name")): str(table(one, "source").get("url"))
            for one in files.toml(lock).get("package", ())
            if table(one, "source").get("type") == "legacy"
        }
        install = _install_exported(sources)
    elif name == "pdm.lock":
        install = _install_pdm_lock(project, files.toml(lock), needs)
    else:
        pipenv = f"{_TOOL} --from 'pipenv<2028' pipenv"
        export = f"PIPENV_VERBOSITY=-1 {pipenv} requirements --dev > {_LOCKED}"
        steps.append(BuildStep(command_in(project.folder, export)))
        install = _install_exported(_pipenv_sources(files.json(lock)))
    command = command_in(project.folder, install)
    steps.append(BuildStep(command, _with_setuptools_of(command, date)))
    return Recipe(tuple(steps), (f"Packages are those of {lock}{_with(needs)}.",))


def _poetry_export(project: PythonProject, needs: TestNeeds) -> BuildStep:
    poetry = f"{_TOOL} --with 'poetry-plugin-export<1.11' --from 'poetry<2.6' poetry"
    known = {*table(project.poetry, "group"), *table(project.pyproject, "dependency-groups")}
    if "dev-dependencies" in project.poetry:
        known.add("dev")
    # `poetry install` takes every group that is not optional.
    groups = [
        name
        for name in sorted(known)
        if name in needs.groups or not table(project.poetry, "group", name).get("optional")
    ]
    selection = f"{options('--with', groups)} {options('--extras', needs.extras)}"
    export = f"{poetry} export --without-hashes --without-urls {selection} -o {_LOCKED}"
    relock = Fallback(
        command_in(project.folder, f"{{ {poetry} lock --no-update || {poetry} lock; }} &&", export),
        "poetry.lock does not match pyproject.toml, so some packages are today's",
        "changed significantly",
    )
    return BuildStep(command_in(project.folder, export), (relock,))


def _install_pdm_lock(project: PythonProject, lock: dict[str, Any], needs: TestNeeds) -> str:
    """Return shell code that installs the declared packages, with the lock as constraints."""
    pins = set()
    for one in lock.get("package", ()):
        pin = f"{one.get('name')}=={one.get('version')}"
        pins.add(f"{pin} ; {one['marker']}" if "marker" in one else pin)
    wanted = installable([*(project.dependencies or ()), *project.listed(needs)])
    if not wanted:
        return "true"
    sources = table(project.pyproject, "tool", "pdm").get("source", ())
    indexes = options("--index", [source["url"] for source in sources if "url" in source])
    return (
        f"printf '%s\\n' {shlex.join(sorted(pins))} > {_LOCKED} && "
        f"{INSTALL} -c {_LOCKED} {indexes} {shlex.join(wanted)}"
    )


def _pipenv_sources(lock: dict[str, Any]) -> dict[str, str]:
    urls = {one.get("name"): one.get("url") for one in table(lock, "_meta").get("sources", ())}
    first = next(iter(urls), None)
    sources = {}
    for name, about in (table(lock, "develop") | table(lock, "default")).items():
        url = urls.get(table(about).get("index", first))
        if url and not _PYPI.fullmatch(url):
            sources[name] = url
    return sources


def _install_exported(sources: Mapping[str, str]) -> str:
    """Return shell code that asks an index of the project's only for the packages locked from it.

    `sources` has those packages, each with its index. The others come from the user's own.
    """

    def lines_of(names: Iterable[str]) -> str:
        spellings = (canonicalize_name(name).replace("-", "[-_.]") for name in names)
        return shlex.quote(f"^({'|'.join(spellings)})(==|\\[)")

    install = f"{INSTALL} --no-deps -r -"
    commands = []
    for url in dict.fromkeys(sources.values()):
        own = lines_of(name for name in sources if sources[name] == url)
        commands.append(f"grep -iE {own} {_LOCKED} | {install} --index {shlex.quote(url)}")
    others = f"-e {lines_of(sources)} " if sources else ""
    commands.append(f"grep -viE {others}-e '^(-i|--(extra-)?index-url) ' {_LOCKED} | {install}")
    return " && ".join(commands)


def _from_declarations(commit: Commit, project: PythonProject, needs: TestNeeds) -> Recipe:
    in_groups = [text for name in needs.groups for text in project.groups[name]]
    loose = installable([*needs.requirements, *in_groups])
    if project.manifest:
        own = [f"-r {project.manifest}"]
    else:
        own = list(map(shlex.quote, installable(project.dependencies or ())))
    if not project.names_pytest(needs):
        loose.append("pytest")
    wanted = [*own, options("--extra", needs.extras), options("-r", needs.files), shlex.join(loose)]
    listed, dependencies = project.listed(needs), project.dependencies
    if any(_FORMER_PYPI.match(line) for line in listed):
        # Pipenv wrote this address into many files. It only redirects.
        wanted.append(
            '--default-index "${UV_DEFAULT_INDEX:-${UV_INDEX_URL:-https://pypi.org/simple}}"'
        )
    is_complete = dependencies is not None and names_of(dependencies) <= names_of(listed)
    pins_everything = is_complete and project.names_pytest(needs) and all(map(is_pinned, listed))
    # Pins that were written by hand leave out what the pinned packages need.
    is_compiled = any("# via" in project.text(name) for name in project.with_includes(needs.files))
    if not commit.date or (pins_everything and is_compiled):
        command = command_in(project.folder, INSTALL, *wanted)
        reason = f"Packages have the versions pinned in {some(needs.files)}."
        if not pins_everything:
            reason = f"Packages are today's{_with(needs)}, since a plain folder has no date."
        return Recipe((BuildStep(command, _with_setuptools_of(command, commit.date)),), (reason,))
    editable = any(line.startswith(("-e", "--editable")) for line in listed)
    pinned = names_of(filter(is_pinned, [*listed, *(dependencies or ())]))
    step = _dated(project.folder, wanted, commit.date, editable=editable, pinned=pinned)
    if editable and project.name:
        fallback = _with_editable_setuptools(step.command, project.name)
        step = replace(step, fallbacks=(fallback, *step.fallbacks))
    reason = f"There is no lock file, so packages are as of {commit.date:%Y-%m-%d}{_with(needs)}."
    moving = [f"tox also asks for {url}, which is left out: it has moved on." for url in needs.urls]
    return Recipe((step,), (reason, *moving))


def _dated(
    folder: str,
    wanted: Sequence[str],
    date: datetime,
    *,
    editable: bool = False,
    pinned: Collection[str] = (),
) -> BuildStep:
    # Old projects import pkg_resources without saying so, since every environment had it.
    usual = "setuptools" if date < _FIRST_WITHOUT_SETUPTOOLS else ""

    def as_of(limit: datetime, backends: datetime) -> str:
        later = [
            f"{name}={backends:%Y-%m-%d}" for name in ("setuptools", "wheel") if backends > limit
        ]
        # PyPI lost this dependency of old pytests, and took it in again in July 2022.
        later += ["atomicwrites=2022-08-01"] if limit < BACKENDS_WITH_EDITABLES else []
        limits = (f"--exclude-newer {timestamp(limit)}", options("--exclude-newer-package", later))
        return command_in(folder, INSTALL, *limits, *wanted, usual)

    backends = BACKENDS_WITH_EDITABLES if editable else _SETUPTOOLS_THAT_BUILDS
    # At any date a pinned package is the same, and the machine lacks the same to build it.
    names = "|".join(name.replace("-", "[-_.]") for name in sorted(pinned))
    may_help = f"^(?!.*build `({names})==.*({_MACHINE_LACKS})){_UNSOLVED}"
    fallbacks = []
    if max(date, backends) < BACKENDS_WITH_EDITABLES:
        # Older setuptools adds the `tag_build` of setup.cfg twice, which makes no valid version.
        warning = f"packages were built with the setuptools of {BACKENDS_WITH_EDITABLES:%Y-%m-%d}"
        when = "Failed to parse metadata from built wheel"
        fallbacks.append(Fallback(as_of(date, BACKENDS_WITH_EDITABLES), warning, when))
    for days in (30, 365):
        limit = date + timedelta(days=days)
        warning = f"nothing works as of the commit's date, so packages are as of {limit:%Y-%m-%d}"
        fallbacks.append(Fallback(as_of(limit, backends), warning, may_help))
    undated = Fallback(
        command_in(folder, INSTALL, *wanted),
        "the package index gives no upload dates, so packages are today's and may be too new for "
        "this commit. Use an index that gives them, or pin versions under 'environment.setup'",
        # uv warns of every file without a date, also when something else has gone wrong.
        "^(?=.*No solution found).*(missing an upload date|has no publish time)",
    )
    return BuildStep(as_of(date, backends), (*fallbacks, undated))


def _with_editable_setuptools(command: str, name: str) -> Fallback:
    """For a project that pins a setuptools from before uv's way to install it as editable."""
    limit, name = f"{BACKENDS_WITH_EDITABLES:%Y-%m-%d}", shlex.quote(canonicalize_name(name))
    tools = f"{INSTALL} --exclude-newer {limit} 'setuptools>=64' wheel"
    # This mode puts the project's folder on the path, as the setuptools that it pins did.
    unisolated = (
        f"{INSTALL} --no-build-isolation-package {name} "
        f"--config-settings-package {name}:editable_mode=compat"
    )
    return Fallback(
        f"{tools} && {command.replace(INSTALL, unisolated)}",
        f"the project was installed with the setuptools of {limit}, and not the one that it pins",
        "setuptools.build_meta' has no attribute 'build_editable'",
    )


def _with_setuptools_of(command: str, date: datetime | None) -> tuple[Fallback, ...]:
    if not date:
        return ()
    limit = f"{max(date, _SETUPTOOLS_THAT_BUILDS):%Y-%m-%d}"
    if INSTALL not in command:
        return ()
    older = command.replace(INSTALL, f"{INSTALL} --exclude-newer-package setuptools={limit}")
    return (Fallback(older, f"packages were built with the setuptools of {limit}", _UNBUILT),)


def _unknown_extras(project: PythonProject, wanted: Iterable[str]) -> Recipe:
    declared = {name.lower() for name in (*project.extras, *project.groups)}
    unknown = [name for name in wanted if name.lower() not in declared and not project.has(name)]
    reason = f"'extras' names {some(unknown)}, which this commit does not have."
    return Recipe(reasons=(reason,) if unknown else ())


def _left_out_of(
    project: PythonProject,
    base: PythonProject,
    needs: TestNeeds,
    lock: str | None,
    date: datetime | None,
) -> Recipe:
    """What the reference no longer needs, and a pytest that the lock file lacks."""
    kept = names_of(project.dependencies or ())
    wanted = [text for text in installable(base.dependencies or ()) if not names_of([text]) <= kept]
    reasons = [f"{some(sorted(names_of(wanted)))}: needed before the change."] if wanted else []
    if lock and not project.names_pytest(needs):
        wanted.append("pytest")
        reasons.append(f"pytest is added, since no test dependency in {lock} names it.")
    if not wanted:
        return Recipe()
    words = [shlex.join(wanted)]
    if not date:
        return Recipe((BuildStep(command_in(project.folder, INSTALL, *words)),), tuple(reasons))
    # The commits of one year can then share an environment.
    year = datetime(date.year, 1, 1, tzinfo=UTC) if wanted == ["pytest"] else date
    return Recipe((_dated(project.folder, words, year),), tuple(reasons))


def _project_itself(commit: Commit, base: PythonProject, members: Sequence[str]) -> Recipe:
    has_src = any(path.startswith(base.path("src") + "/") for path in commit.base.paths)
    root = base.path("src") if has_src and not base.has("src/__init__.py") else base.folder
    shown = f'"$PWD"/{shlex.quote(root)}' if root else '"$PWD"'
    on_path = f'echo {shown} >> "$(echo "$VIRTUAL_ENV"/lib/*/site-packages)/checkout.pth"'
    if not members:
        reason = f"The project is no package, so {root or 'its root'} is put on Python's path."
        return Recipe((BuildStep(on_path, at_base=True),), (reason,))
    editables = options("-e", [f"./{member}" if member else "." for member in members])
    command = f"{INSTALL} --no-deps {editables}"
    fallbacks = [_with_editable_setuptools(command, base.name)] if base.name else []
    if commit.date:
        limit = f"{max(commit.date, BACKENDS_WITH_EDITABLES):%Y-%m-%d}"
        warning = f"the project was installed with the build tools of {limit}"
        fallbacks.append(Fallback(f"{command} --exclude-newer {limit}", warning, _UNBUILT))
    warning = "the project cannot be installed, so it is on Python's path without its metadata"
    fallbacks.append(Fallback(on_path, warning, _UNBUILT))
    env = dict(_version_variables(commit, base))
    reasons = [
        f"The project is installed as editable, so each tree imports its own {root or 'code'}."
    ]
    if env:
        reasons.append(
            f"Its version is given as {min(env.values())}, since a checkout has no tags."
        )
    return Recipe((BuildStep(command, tuple(fallbacks), at_base=True),), tuple(reasons), env=env)


def _version_variables(commit: Commit, project: PythonProject) -> Iterator[tuple[str, str]]:
    requires = texts(table(project.pyproject, "build-system").get("requires"))
    written = " ".join([*requires, project.text("setup.py"), project.text("setup.cfg")])
    for pattern, name in _VERSION_VARIABLES.items():
        if re.search(pattern, written) and not project.version:
            yield name, f"{commit.last_release() or '0.1'}.post1"


def _decisive(files: Files, path: str) -> str:
    """A linter's settings in pyproject.toml are no reason to build again."""
    if posixpath.basename(path) != "pyproject.toml":
        return files.text(path)
    data = files.toml(path)
    tools = {name: table(data, "tool", name) for name in _BUILD_TOOLS}
    has_src = any(p.startswith(join(posixpath.dirname(path), "src") + "/") for p in files.paths)
    return json.dumps([data | {"tool": tools}, has_src], sort_keys=True, default=str)


def _with(needs: TestNeeds) -> str:
    return f", with the test dependencies from {some(needs.sources)}" if needs.sources else ""
