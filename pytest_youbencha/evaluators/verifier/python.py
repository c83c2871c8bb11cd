"""What is put beside a project's Python: a report from pytest, and imports from the right tree."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_youbencha.core.folders import remove, write_atomically
from pytest_youbencha.evaluators.verifier import patterns
from pytest_youbencha.sandbox.base import Sandbox

MENTIONS_PYTEST = re.compile(r"(?<![\w.-])py\.?test(?![\w./-])")

_GUEST = Path(__file__).with_name("guest")
_PLUGIN = "youbencha_report"
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_SETS_PATH = re.compile(r"(?<![\w$-])(?<!\$\{)PYTHONPATH=")
# In the shell, because only there is an image's own PYTHONPATH known.
_PRELUDE = """\
export PYTHONPATH="$YB_TESTS_SUPPORT${PYTHONPATH:+:$PYTHONPATH}"
export PYTEST_ADDOPTS="$YB_TESTS_FALLBACK $YB_TESTS_OPTIONS $PYTEST_ADDOPTS"
exec "$@"
"""


@dataclass(frozen=True)
class PythonSupport:
    folder: Path

    @property
    def modules(self) -> Path:
        return self.folder / "modules"

    @property
    def reports(self) -> Path:
        return self.folder / "reports"

    @property
    def fallback_report(self) -> Path:
        """junit from a pytest that does not load the plugin."""
        return self.reports / "fallback.xml"

    def write(self, project_files: Collection[str]) -> None:
        self.reports.mkdir(parents=True)
        # An entry point, unlike `-p`, does no harm where a script sets PYTHONPATH afresh.
        about = self.modules / f"{_PLUGIN}-1.dist-info"
        write_atomically(
            about / "METADATA", f"Metadata-Version: 2.1\nName: {_PLUGIN}\nVersion: 1\n"
        )
        write_atomically(about / "entry_points.txt", f"[pytest11]\n{_PLUGIN} = {_PLUGIN}\n")
        for name in (f"{_PLUGIN}.py", "sitecustomize.py"):
            shutil.copyfile(_GUEST / name, self.modules / name)
        rows = sorted(_own_modules(project_files), key=lambda row: row[2] == "main")
        listing = "".join("\t".join(row) + "\n" for row in rows)
        write_atomically(self.modules / "modules.txt", os.fsencode(listing))

    def environment(self, sandbox: Sandbox, agent_tree: str) -> dict[str, str]:
        # Installed editable, we are a plugin of the user's pytest whose source a sandbox hides.
        unloadable = sandbox.isolated and f"-packages{os.sep}" not in __file__
        return {
            "YB_TESTS_OPTIONS": "-p no:youbencha" if unloadable else "",
            "YB_TESTS_FALLBACK": "",
            "YB_TESTS_SUPPORT": sandbox.inside(self.modules),
            "YB_TESTS_TREE": sandbox.inside(sandbox.site.tree),
            "YB_TESTS_AGENT_TREE": agent_tree,
        }

    def reporting(self, sandbox: Sandbox, *, fallback: bool) -> dict[str, str]:
        """More variables, for the command whose tests count."""
        folder = sandbox.inside(self.reports)
        option = shlex.quote(f"--junitxml={folder}/{self.fallback_report.name}")
        return {"YB_TESTS_REPORTS": folder, "YB_TESTS_FALLBACK": option if fallback else ""}


def fence_in(folder: Path) -> None:
    """Keep a pytest in a tree below `folder` from what an agent with no sandbox left above."""
    for name in ("conftest.py", "pytest.toml", ".pytest.toml"):
        remove(folder / name)
    write_atomically(folder / "pytest.ini", "[pytest]\n")


def supported(argv: list[str]) -> list[str]:
    """A command line that runs with the support, even if it sets PYTHONPATH itself."""
    if argv[:2] == ["sh", "-c"]:
        argv = ["sh", "-c", _SETS_PATH.sub('PYTHONPATH="$YB_TESTS_SUPPORT":', argv[2]), *argv[3:]]
    return ["sh", "-c", _PRELUDE, "sh", *argv]


def _own_modules(files: Collection[str]) -> Iterator[tuple[str, str, str]]:
    """Name, folder and kind of each top-level module. `main` ones are surely the project's."""
    projects = {os.path.dirname(p) for p in files if os.path.basename(p) in _PROJECT_FILES}
    roots = {
        root: project
        for project in {"", *projects}
        for root in (project, os.path.join(project, "src"), os.path.join(project, "lib"))
        if not root or f"{root}/__init__.py" not in files
    }
    for path in files:
        is_package = path.endswith("/__init__.py")
        root, name = os.path.split(path.removesuffix("/__init__.py" if is_package else ".py"))
        if not path.endswith(".py") or root not in roots or not root.isprintable():
            continue
        foreign = name in sys.stdlib_module_names or patterns.is_configuration(path)
        if name.isidentifier() and not foreign and path not in patterns.TEST_FILES:
            yield name, root, "main" if is_package and not roots[root] else "other"
