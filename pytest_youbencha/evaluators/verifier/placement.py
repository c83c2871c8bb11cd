"""Lays a tree out so that nothing around it, and nothing built earlier, runs in its place."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.folders import repository_around
from pytest_youbencha.evaluators.base import Subject
from pytest_youbencha.sandbox.base import Sandbox
from pytest_youbencha.workspace.change import LINK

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


@contextmanager
def laid_out(
    subject: Subject, tree: str, label: str, build_folders: Collection[str], deadline: Deadline
) -> Iterator[Sandbox]:
    """A sandbox on `tree`, with what was installed before the agent ran."""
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
                _lend_node_modules(subject, parent, sandbox.site.tree)
            yield sandbox


def _outside_the_project(subject: Subject) -> Path | None:
    """cargo, go, node and others look for manifests in every folder above their own."""
    scratch = subject.workspace.folder.scratch
    if subject.sandbox.confines:
        return scratch
    is_inside = scratch.is_relative_to(subject.trial.task.project) or repository_around(scratch)
    return None if is_inside else scratch


def _stop_pytest_at(folder: Path) -> None:
    """Only if it would find something above, since this moves the root of a project with no ini."""
    if any((above / name).exists() for above in folder.resolve().parents for name in _PYTEST_SEEKS):
        (folder / "pytest.ini").write_text("[pytest]\n")


def _make_old(path: Path) -> None:
    if path.is_file():
        os.utime(path, (_LONG_AGO, _LONG_AGO))


def _lend_node_modules(subject: Subject, parent: Path, tree: Path) -> None:
    """Node finds the packages that are installed above the agent's checkout. So do the tests.

    A link to one of the project's own packages is pointed at the tested tree.
    """
    above = subject.workspace.folder.path.resolve().parents
    lender = next((folder for folder in above if (folder / "node_modules").is_dir()), None)
    if lender is None or not (tree / "package.json").exists():
        return
    modules = lender / "node_modules"
    for package in (*modules.glob("[!@]*"), *modules.glob("@*/*")):
        target = package.resolve()
        if target.is_relative_to(lender) and not target.is_relative_to(modules):
            target = tree / target.relative_to(lender)
        link = parent / package.relative_to(lender)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
