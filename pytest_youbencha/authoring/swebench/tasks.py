"""Writes SWE-bench records as tasks."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_youbencha.authoring import commands
from pytest_youbencha.authoring.editing import Quoted, document
from pytest_youbencha.authoring.forge.address import Address
from pytest_youbencha.authoring.harvest.ledger import REMOVED, Ledger
from pytest_youbencha.authoring.harvest.split import by_change, change_key
from pytest_youbencha.authoring.history import History
from pytest_youbencha.authoring.swebench.records import LeftOut, Record
from pytest_youbencha.authoring.validation import fail_to_pass
from pytest_youbencha.core.folders import publishing
from pytest_youbencha.core.patch import parse_patch
from pytest_youbencha.core.trial import slug
from pytest_youbencha.core.words import printable
from pytest_youbencha.environments.recipe import Files
from pytest_youbencha.evaluators.verifier.file_kinds import is_test_module
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.tasks import load_tasks
from pytest_youbencha.workspace.git import GitError
from pytest_youbencha.workspace.trees import Trees

EXISTS = "it is a task already"
OTHER_REPOSITORY = "it is of another repository than this clone"
_PYTHON_FILE = re.compile(r"\w[\w./-]*\.py")
# Django's own tests need the settings and the apps that this script sets up.
_DJANGO = "python tests/runtests.py --settings test_sqlite --parallel 1"


class Importer:
    """In a clone of one of the records' repositories, it takes that one's and checks them there."""

    def __init__(self, bench: Bench, records: Sequence[Record]) -> None:
        self._bench = bench
        self._history = History.at(bench.clone) if bench.clone else None
        self._commits = self._commits_in_clone(records)
        address = Address.of(bench)
        cloned = address.path.lower() if address else None
        # A fork or a copy has another address, but the same commits.
        self.repositories = {
            record.repo.lower()
            for record in records
            if record.base_commit in self._commits or record.repo.lower() == cloned
        }
        """Those of the records' repositories that the project is a clone of."""
        self._removed = Ledger(bench).removed()
        tasks = load_tasks(bench)
        self._existing = {task.name for task in tasks}
        self._harvested = by_change(task for task in tasks if task.values.source.fix_commit)

    def run(self, records: Sequence[Record]) -> Iterator[Record | LeftOut]:
        """Yield each record once it is a task, or why it is none."""
        seen: dict[str, Record] = {}
        with TemporaryDirectory() as scratch:
            trees = Trees(Path(scratch), self._objects())
            for record in records:
                first = seen.setdefault(slug(record.id), record)
                cause = self._why_unwanted(record, first) or self._write(record, trees)
                yield LeftOut(record.id, cause) if cause else record
        Ledger(self._bench).save()

    def _commits_in_clone(self, records: Sequence[Record]) -> set[str]:
        if not self._history:
            return set()
        names = sorted({record.base_commit for record in records})
        asked = "".join(f"{name}\n" for name in names).encode()
        kinds = self._history.git.text("cat-file", "--batch-check=%(objecttype)", stdin=asked)
        pairs = zip(names, kinds.splitlines(), strict=True)
        return {name for name, kind in pairs if kind == "commit"}

    def _objects(self) -> Path | None:
        if not self._history:
            return None
        ask = ("rev-parse", "--path-format=absolute", "--git-path", "objects")
        return Path(self._history.git.text(*ask))

    def _why_unwanted(self, record: Record, first: Record) -> str | None:
        if self.repositories and record.repo.lower() not in self.repositories:
            return OTHER_REPOSITORY
        if first is not record:
            if first == record:
                return "it repeats an earlier record"
            return "an earlier record, which differs, has the same 'instance_id'"
        key = change_key(record.test_patch)
        if slug(record.id) in self._existing or key in self._harvested:
            return EXISTS
        for known in self._removed:
            if known.task == record.id or (known.commit and known.is_of(None, key)):
                return REMOVED
        if (self._bench.folder / "tasks" / record.id).exists():
            return "a folder of its name is in the way"
        if self.repositories and record.base_commit not in self._commits:
            assert self._history
            fetch = "git fetch --unshallow" if self._history.git.is_shallow() else "git fetch"
            return f"the clone lacks its base commit. Run `{fetch}`"
        return None

    def _write(self, record: Record, trees: Trees) -> str | None:
        """Write a record's task, or return why it cannot be one."""
        files = None
        if self._history and self.repositories:
            files = self._history.files(record.base_commit)
            for key, patch in (("patch", record.patch), ("test_patch", record.test_patch)):
                try:
                    trees.patched(record.base_commit, patch)
                except GitError:
                    return f"its '{key}' does not apply to its base commit"
        if not (command := _command(record, files)):
            if files:
                return "no test runner is known for the files of its 'test_patch'"
            return "its 'test_patch' has no Python test. Import it in a clone of its repository"
        site = f"https://github.com/{record.repo}"
        number = re.search(r"__.*-(\d+)$", record.id)
        fields = {
            "source": {
                "remote": f"{site}.git",
                "pull_request": f"{site}/pull/{number[1]}" if number else None,
                "base_commit": Quoted(record.base_commit),
            },
            "prompt": "prompt.md",
            "environment": "auto",
            "verify": {"tests_patch": "tests.patch", "command": command},
            "reference_patch": "reference.patch",
        }
        with publishing(self._bench.folder / "tasks" / record.id) as draft:
            (draft / "task.yaml").write_bytes(document("Task", fields).encode())
            (draft / "prompt.md").write_bytes(f"{record.statement}\n".encode(errors="replace"))
            (draft / "tests.patch").write_bytes(record.test_patch)
            (draft / "reference.patch").write_bytes(record.patch)
            if listed := "".join(f"{test}\n" for test in record.fail_to_pass):
                (draft / fail_to_pass.FILE_NAME).write_bytes(printable(listed).encode())
        return None


def _command(record: Record, files: Files | None) -> str | None:
    """Return the command that runs the files of `test_patch`. `files` are the base commit's."""
    changed = [file.path for file in parse_patch(record.test_patch) if not file.is_deleted]
    # A project may name its tests as it likes, but pytest's ids begin with their file.
    listed = _files_in([*record.fail_to_pass, *record.pass_to_pass])
    modules = [
        path
        for path in changed
        if path.endswith(".py") and (is_test_module(path) or path in listed)
    ]
    if record.repo.lower() == "django/django":
        return _django_command(modules, changed)
    if not modules:
        # The patch changes only the data of tests that other files hold.
        modules = [path for path in _files_in(record.fail_to_pass) if not files or path in files]
    if modules:
        paths = [f"./{path}" if path.startswith("-") else path for path in modules]
        return f"python -m pytest {shlex.join(paths)}"
    found = commands.in_environment(files, changed) if files else None
    return found.hidden if found else None


def _files_in(test_ids: Sequence[str]) -> list[str]:
    heads = {test_id.partition("::")[0] for test_id in test_ids if "::" in test_id}
    return sorted(filter(_PYTHON_FILE.fullmatch, heads))


def _django_command(modules: Sequence[str], changed: Sequence[str]) -> str | None:
    """Return the command for the changed modules of tests, or else for their apps."""
    labels = [path.removeprefix("tests/").removesuffix(".py").replace("/", ".") for path in modules]
    apps = {path.split("/")[1] for path in changed if re.match(r"tests/\w+/", path)}
    return f"{_DJANGO} {shlex.join(labels or sorted(apps))}" if labels or apps else None
