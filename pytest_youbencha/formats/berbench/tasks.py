"""A task's folder: its document, whether it may run, and the `Task` that it becomes."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.settings import ValidationContext, resolve_path
from pytest_youbencha.core.textfile import read_text
from pytest_youbencha.core.trial import CheckSpec, EnvironmentSpec, Reference, Source, Task, slug
from pytest_youbencha.formats.berbench import fingerprint, reading
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.documents import TaskFile
from pytest_youbencha.formats.entries import config_hash
from pytest_youbencha.formats.validation import YamlNode, validate
from pytest_youbencha.options import Options
from pytest_youbencha.workspace.origin import is_remote

MUST_PASS = "must-pass.txt"


@dataclass(frozen=True)
class BenchTask:
    bench: Bench
    file: Path
    values: TaskFile
    node: YamlNode
    packages_as_of: datetime | None = None
    """As in `Task`, for a task that is being validated. Afterwards `installed` has it."""

    @classmethod
    def at(cls, file: Path, bench: Bench) -> Self:
        document = reading.read(file, TaskFile)
        task = cls(bench, file, document.values, document.node)
        if not task.prompt.strip():
            raise task.node["prompt"].error(f"{shown(task.values.prompt)} is empty. Write the task")
        remote = task.node["source"]["remote"]
        bench.refuse_forge(bench.config.agent.allow_hosts, remote, task.source.repo)
        hosts = task.node["verify"]["allow_hosts"]
        bench.refuse_forge(task.values.verify.allow_hosts, hosts, task.source.repo)
        return task

    @property
    def id(self) -> str:
        return self.file.parent.name

    @cached_property
    def name(self) -> str:
        return slug(self.id) or "task"

    @cached_property
    def prompt(self) -> str:
        return read_text(self.values.prompt)

    @property
    def must_pass(self) -> Path:
        return self.file.with_name(MUST_PASS)

    @property
    def installed(self) -> Path:
        """Validation writes it. It is no input, so a task without one stays validated."""
        return self.file.with_name("installed.txt")

    @property
    def dockerfile(self) -> Path | None:
        return self.values.dockerfile or self.bench.dockerfile

    @cached_property
    def environment(self) -> EnvironmentSpec | None:
        written = self.values.environment or self.bench.config.environment
        return written.spec() if written else None

    @cached_property
    def source(self) -> Source:
        given, bench = self.values.source, self.bench
        repo = given.remote or bench.remote or str(bench.clone or bench.root)
        if not is_remote(repo):
            repo = str(resolve_path(repo, self.file.parent))
        if given.base_commit:
            return Source(repo, commit=given.base_commit, local_clone=bench.clone, trusted=True)
        folder = Path(repo)
        is_repository = (folder / ".git").exists() or (folder / "HEAD").exists()
        if not given.remote or is_remote(repo) or not folder.is_dir() or is_repository:
            raise self.node["source"]["base_commit"].error(
                "this key is required, unless 'remote' is a plain folder. Add the id of the "
                "commit that the agent starts from"
            )
        if bench.folder.resolve().is_relative_to(folder):
            raise self.node["source"]["remote"].error(
                "this folder holds the tasks too, and with them the answers. Name a folder beside "
                ".ber, or commit the project and add 'base_commit'"
            )
        return Source(repo)

    def inputs(self) -> dict[str, bytes]:
        """Return what validation vouches for, by the name that a user knows it by."""
        values, verify = self.values, self.values.verify
        folder = None if self.source.commit else Path(self.source.repo)
        return {
            "its source": fingerprint.of_folder(folder)
            if folder
            else f"{self.source.commit}".encode(),
            "its prompt": self.prompt.strip().encode(),
            "'verify'": fingerprint.of_verify(verify),
            "the hidden tests": fingerprint.of_file(verify.tests_patch),
            "the reference patch": fingerprint.of_file(values.reference_patch),
            "the Dockerfile": fingerprint.of_file(self.dockerfile),
            MUST_PASS: fingerprint.of_file(self.must_pass),
            "its environment": fingerprint.of_environment(self.environment),
        }

    @property
    def validated_elsewhere(self) -> bool:
        """By BERBench itself, whose fingerprint we cannot check."""
        block = self.values.validation
        passed = block is not None and block.base_failed and block.reference_passed
        return passed and self.validated_in is None

    @property
    def validated_in(self) -> str | None:
        block = self.values.validation
        return fingerprint.backend_of(block.fingerprint) if block else None

    def changes_since_validation(self) -> list[str]:
        block = self.values.validation
        if block is None or not self.validated_in:
            return []
        return fingerprint.changes(block.fingerprint, self.inputs())

    def why_skipped(self) -> str | None:
        block, command = self.values.validation, f"`yb task validate {self.id}`"
        if block is None:
            return f"not validated. Run {command}"
        if self.validated_elsewhere:
            return f"validated by another tool, and not yet by this one. Run {command}"
        if changed := self.changes_since_validation():
            return f"changed since it was validated ({', '.join(changed)}). Run {command}"
        if not block.reference_passed:
            return f"failed validation: its tests do not pass with the reference. Run {command}"
        if not block.base_failed:
            return f"failed validation: its tests do not fail without the fix. Run {command}"
        return None

    def task(self, options: Options, *, with_must_pass: bool = True) -> Task:
        written = self.node.without("validation").value
        return Task(
            name=self.name,
            title=self.id,
            file=self.file,
            project=self.bench.root,
            config_hash=config_hash(written),
            source=self.source,
            prompt=self.prompt,
            checks=(self._check(options, with_must_pass),),
            environment=self.environment,
            installed=self.installed if with_must_pass and self.installed.is_file() else None,
            packages_as_of=self.packages_as_of,
            has_validation=True,
            reference=Reference("patch", str(self.values.reference_patch)),
        )

    def _check(self, options: Options, with_must_pass: bool) -> CheckSpec:
        verify, node = self.values.verify, self.node["verify"]
        given: dict[str, Any] = verify.model_dump(exclude={"timeout"}, exclude_defaults=True)
        if verify.timeout:
            given["timeout_ms"] = verify.timeout * 1000
        if with_must_pass and self.must_pass.is_file():
            given["must_pass"] = self.must_pass
        evaluator = options.registry.evaluator("tests")
        config = validate(
            evaluator.Config, given, ValidationContext(self.file.parent), node.place, node.key
        )
        return CheckSpec("tests", evaluator.name, config.plain())


def task_files(bench: Bench) -> dict[str, Path]:
    """Return the tasks' files by id, with numbers in their natural order."""
    folder = bench.folder / "tasks"
    for path in reading.yaml_files(folder):
        raise reading.misplaced(reading.open_document(path)[1])
    folders = [p for p in folder.iterdir() if p.is_dir()] if folder.is_dir() else []
    found: dict[str, Path] = {}
    names: dict[str, str] = {}
    for entry in sorted(folders, key=lambda p: (len(p.name) if p.name.isdigit() else 999, p.name)):
        if entry.name.startswith("."):
            continue
        if file := reading.find(entry, "task"):
            found[entry.name] = file
        elif others := reading.yaml_files(entry):
            raise ConfigError("a task's file is called task.yaml. Rename it", Place(others[0]))
        if file and (other := names.setdefault(slug(entry.name), entry.name)) != entry.name:
            cause = f"reports could not tell this task from '{other}'. Rename one of the folders"
            raise ConfigError(cause, Place(file))
    return found


def load_tasks(bench: Bench) -> list[BenchTask]:
    return [BenchTask.at(file, bench) for file in task_files(bench).values()]
