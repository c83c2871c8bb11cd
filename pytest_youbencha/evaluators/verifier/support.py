"""Lays a tree out for its tests, with what makes their runners report.

Nothing around the tree, built earlier or installed elsewhere, runs in its place.
"""

import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.folders import repository_around, write_atomically
from pytest_youbencha.evaluators.base import Subject
from pytest_youbencha.evaluators.verifier.file_kinds import TestFiles, is_configuration
from pytest_youbencha.sandbox.base import Sandbox
from pytest_youbencha.workspace import dependencies
from pytest_youbencha.workspace.change import LINK
from pytest_youbencha.workspace.scan import folders_of

_LONG_AGO = 946_684_800
_PYTEST_SEEKS = (
    "pytest.toml",
    ".pytest.toml",
    "pytest.ini",
    ".pytest.ini",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
    "setup.py",
    "conftest.py",
)
_GUEST = Path(__file__).with_name("guest")
_PLUGIN = "youbencha_report"
_VITEST_REPORTER = "vitest_reporter.mjs"
_PYTHON_SHIMS = ("python", "python3", "pytest")
_OTHER_SHIMS = ("node", "bun", "go", "cargo", "ctest")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_SURER_LAST = ("other", "module", "package")
_SETS_PATH = re.compile(r"(?<![\w$-])(?<!\$\{)PYTHONPATH=")
# In the shell, because only there are an image's own variables and programs known.
_PRELUDE = """\
export PYTHONPATH="$YB_TESTS_SUPPORT${PYTHONPATH:+:$PYTHONPATH}"
export PYTEST_ADDOPTS="$YB_TESTS_FALLBACK $YB_TESTS_OPTIONS $PYTEST_ADDOPTS"
for name in $YB_TESTS_SHIMS; do
    if command -v "$name" >/dev/null; then PATH="$YB_TESTS_SUPPORT/shims/$name:$PATH"; fi
done
case $YB_TESTS_SHIMS in *node*)
    export NODE_OPTIONS="--require \\"$YB_TESTS_SUPPORT/node_preload.cjs\\" $NODE_OPTIONS"
esac
# cargo would take what it built from another tree for this tree's.
case $CARGO_TARGET_DIR in "$YB_TESTS_TREE"/*) ;; /*) CARGO_TARGET_DIR="$YB_TESTS_TREE/target"; esac
exec "$@"
"""


@contextmanager
def laid_out(
    subject: Subject, tree: str, label: str, build_folders: Collection[str], deadline: Deadline
) -> Iterator[Sandbox]:
    """Yield a sandbox on `tree`, with what was installed before the agent ran."""
    workspace = subject.workspace
    with tempfile.TemporaryDirectory(prefix="yb-tests-", dir=_outside_the_project(subject)) as name:
        parent = Path(name)
        with subject.own_tree(tree, label, parent / "workspace") as sandbox:
            built = tuple(f"{folder}/" for folder in build_folders)
            by_hooks = workspace.trees.diff(workspace.head, workspace.start).paths
            generated = [path for path in by_hooks if not path.startswith(built)]
            hooks_tree = subject.sandbox.inside(workspace.path)
            installed = [*build_folders, *generated]
            workspace.install_dependencies(sandbox, hooks_tree, installed, deadline)
            # A build tool must find its products older than their sources.
            for file in workspace.trees.diff(workspace.head, tree).files:
                is_product = file.binary or file.path.startswith(built)
                if is_product and file.new and file.new.mode != LINK:
                    _make_old(sandbox.site.tree / file.path)
            if not sandbox.confines:
                _stop_pytest_at(parent)
                _lend_node_modules(subject, parent, sandbox.site.tree, deadline)
            yield sandbox


def _outside_the_project(subject: Subject) -> Path | None:
    """Return a folder for the tree. Tools look for manifests in every folder above it."""
    scratch = subject.workspace.folder.scratch
    if subject.sandbox.confines:
        return scratch
    is_inside = scratch.is_relative_to(subject.trial.task.project) or repository_around(scratch)
    return None if is_inside else scratch


def _stop_pytest_at(folder: Path) -> None:
    """Keep pytest from settings above, if there are any: this can move a project's root."""
    if any((above / name).exists() for above in folder.resolve().parents for name in _PYTEST_SEEKS):
        (folder / "pytest.ini").write_text("[pytest]\n")


def _make_old(path: Path) -> None:
    if path.is_file():
        os.utime(path, (_LONG_AGO, _LONG_AGO))


def _lend_node_modules(subject: Subject, parent: Path, tree: Path, deadline: Deadline) -> None:
    """Give the tests a copy of the packages that Node finds above the agent's checkout.

    A link to one of the project's own packages is pointed at the tested tree.
    """
    above = subject.workspace.folder.path.resolve().parents
    lender = next((folder for folder in above if (folder / "node_modules").is_dir()), None)
    if lender is None or not (tree / "package.json").exists():
        return
    modules, copy = (lender / "node_modules").resolve(), parent / "node_modules"
    dependencies.copy(os.listdir(modules), modules, copy, deadline)
    for file in map(Path, dependencies.naming_their_place(str(copy))):
        if not file.is_symlink():
            dependencies.relocate(file, [str(modules)], str(copy))
            continue
        target = Path(os.path.realpath(modules / file.relative_to(copy)))
        if target.is_relative_to(modules):
            target = copy / target.relative_to(modules)
        elif target.is_relative_to(lender):
            target = tree / target.relative_to(lender)
        file.unlink()
        file.symlink_to(target)


@dataclass(frozen=True)
class Support:
    folder: Path

    @property
    def programs(self) -> Path:
        return self.folder / "programs"

    @property
    def reports(self) -> Path:
        return self.folder / "reports"

    @property
    def clock(self) -> Path:
        """Touched as the command starts, to tell the files that it writes from older ones."""
        return self.folder / "clock"

    @property
    def fallback_report(self) -> Path:
        """junit from a pytest that does not load the plugin."""
        return self.reports / "fallback.xml"

    def write(self, files: Collection[str], edited: Collection[str], tests: TestFiles) -> None:
        """Write the programs. `files` are the project's, and `edited` the reference's."""
        self.reports.mkdir(parents=True)
        shutil.copytree(_GUEST, self.programs, ignore=shutil.ignore_patterns("__*"))
        # An entry point, unlike `-p`, does no harm where the plugin cannot be imported.
        plugin = self.programs / "pytest-plugin"
        about = plugin / f"{_PLUGIN}-1.dist-info"
        about.mkdir(parents=True)
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {_PLUGIN}\nVersion: 1\n")
        (about / "entry_points.txt").write_text(f"[pytest11]\n{_PLUGIN} = {_PLUGIN}\n")
        (self.programs / f"{_PLUGIN}.py").rename(plugin / f"{_PLUGIN}.py")
        # Anywhere else, vite would refuse to load a file from outside the project.
        (self.programs / "node_modules").mkdir()
        (self.programs / _VITEST_REPORTER).rename(self.programs / "node_modules" / _VITEST_REPORTER)
        # Each has a folder of its own, to be put on PATH only if the real program is there.
        for name in (*_PYTHON_SHIMS, *_OTHER_SHIMS):
            shim = self.programs / "shims" / name / name
            shim.parent.mkdir(parents=True)
            shutil.copyfile(_GUEST / "shim.sh", shim)
            shim.chmod(0o755)
        rows = sorted(_own_modules(files, edited, tests), key=lambda row: _SURER_LAST.index(row[2]))
        listing = "".join("\t".join(row) + "\n" for row in rows)
        write_atomically(self.programs / "modules.txt", os.fsencode(listing))

    def variables(self, sandbox: Sandbox, agent_tree: str) -> dict[str, str]:
        # Installed editable, we are a plugin of the user's pytest whose source a sandbox hides.
        unloadable = sandbox.confines and f"-packages{os.sep}" not in __file__
        return {
            "YB_TESTS_OPTIONS": "-p no:youbencha" if unloadable else "",
            "YB_TESTS_FALLBACK": "",
            "YB_TESTS_SHIMS": "",
            "YB_TESTS_SUPPORT": sandbox.inside(self.programs),
            "YB_TESTS_TREE": sandbox.inside(sandbox.site.tree),
            "YB_TESTS_AGENT_TREE": agent_tree,
        }

    def reporting(self, sandbox: Sandbox, *, only_python: bool, fallback: bool) -> dict[str, str]:
        """Return more variables, for the command whose tests count."""
        folder = sandbox.inside(self.reports)
        option = shlex.quote(f"--junitxml={folder}/{self.fallback_report.name}")
        shims = _PYTHON_SHIMS if only_python else (*_PYTHON_SHIMS, *_OTHER_SHIMS)
        return {
            "YB_TESTS_REPORTS": folder,
            "YB_TESTS_FALLBACK": option if fallback else "",
            "YB_TESTS_SHIMS": " ".join(shims),
        }


def supported(argv: list[str]) -> list[str]:
    """Return a command line that runs with the support, even if it sets PYTHONPATH itself."""
    if argv[:2] == ["sh", "-c"]:
        argv = ["sh", "-c", _SETS_PATH.sub('PYTHONPATH="$YB_TESTS_SUPPORT":', argv[2]), *argv[3:]]
    return ["sh", "-c", _PRELUDE, "sh", *argv]


def _own_modules(
    files: Collection[str], edited: Collection[str], tests: TestFiles
) -> Iterator[tuple[str, str, str]]:
    """Yield the name, folder and kind of each module that is in no package.

    A `package` is always imported from the tree. A `module` is if it is installed anywhere else.
    An `other` may be a vendored library, so it does not replace one in site-packages.
    """
    projects = {os.path.dirname(p) for p in files if os.path.basename(p) in _PROJECT_FILES}
    roots = {
        root: project
        for project in {"", *projects}
        for root in (project, os.path.join(project, "src"), os.path.join(project, "lib"))
        if not root or f"{root}/__init__.py" not in files
    }
    yield from _deeper_packages(files, edited, tests, roots)
    for path in files:
        is_package = path.endswith("/__init__.py")
        stem = path.removesuffix("/__init__.py" if is_package else ".py")
        root, name = os.path.split(stem)
        if not path.endswith(".py") or root not in roots or not root.isprintable():
            continue
        if name in sys.stdlib_module_names or not name.isidentifier():
            continue
        if path in tests or is_configuration(path):
            continue
        project = roots[root]
        is_edited = any(other == path or other.startswith(f"{stem}/") for other in edited)
        if is_package and not project:
            yield name, root, "package"
        elif not project or root != project or is_edited:
            yield name, root, "module"
        else:
            yield name, root, "other"


def _deeper_packages(
    files: Collection[str], edited: Collection[str], tests: TestFiles, roots: Collection[str]
) -> Iterator[tuple[str, str, str]]:
    """Yield those in a namespace, such as `zope/event`, and edited ones in unusual roots."""
    packages = {os.path.dirname(path) for path in files if path.endswith("/__init__.py")}
    for package in sorted(packages):
        if os.path.dirname(package) in roots or f"{package}/__init__.py" in tests:
            continue
        if not package.isprintable() or not packages.isdisjoint(folders_of([package])):
            continue
        is_edited = any(path.startswith(f"{package}/") for path in edited)
        parts = package.split("/")
        for start, top in enumerate(parts):
            root = "/".join(parts[:start])
            if (is_edited or root in roots) and top not in sys.stdlib_module_names:
                yield ".".join(parts[start:]), root, "module"
