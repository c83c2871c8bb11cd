"""Runs a project's tests with a recipe on one commit, and writes the recipe into config.yaml."""

import posixpath
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_youbencha.authoring import commands
from pytest_youbencha.authoring.editing import Quoted, document, write_value
from pytest_youbencha.authoring.history import History
from pytest_youbencha.authoring.recipe import builds, ci
from pytest_youbencha.authoring.recipe.find import ProjectRecipe, recipes
from pytest_youbencha.authoring.validation.run import Validator
from pytest_youbencha.authoring.validation.validity import SingleRun
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError, shown
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.shell import read_shell
from pytest_youbencha.core.words import count, duration
from pytest_youbencha.environments.auto import find_packages
from pytest_youbencha.environments.config import EnvironmentConfig
from pytest_youbencha.environments.recipe import BuildError
from pytest_youbencha.evaluators.verifier.file_kinds import defines_tests, is_test_module
from pytest_youbencha.formats.berbench import reading
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.documents import ProjectVerify
from pytest_youbencha.formats.berbench.tasks import BenchTask, load_tasks

_SAMPLE_FILES = 3
_RECENT_FILES = 30
_LONG_FILE = 15_000
_SAMPLE_SECONDS = 120
_SECONDS_TO_FORECAST = 30
_REMEDIES = {
    r"^the build ": "environment.build",
    r"connection|could not connect|ECONNREFUSED": "environment.services",
    r"No module named|Cannot find (module|package)|not found": "environment.setup",
    r"ImproperlyConfigured|KeyError|ValidationError|environment variable": "environment.env",
}


@dataclass(frozen=True)
class Attempt:
    recipe: ProjectRecipe
    tests: Sequence[str]
    run: SingleRun


class Prover:
    """Proves recipes on the commit `revision`, with a few of the tests that changed last."""

    def __init__(
        self, bench: Bench, revision: str, validator: Validator, tell: Callable[[str], None]
    ) -> None:
        self._bench, self._revision, self._validator, self._tell = bench, revision, validator, tell
        self._history = History.of(bench)
        if not (commit := self._history.git.commit_of(revision)):
            raise ConfigError(f"the repository has no commit or branch '{revision}'")
        self._commit = commit
        self._files = self._history.files(commit)
        self._tests = self._recent_tests()

    def candidates(self, command: str | None = None) -> list[ProjectRecipe]:
        """Return the recipes to try. What the user wrote, or gave as `command`, always holds."""
        config = self._bench.config
        own = ProjectVerify(command=command) if command else config.verify
        if not self._tests:
            self._tell(
                f"No recipe is proven first: {self._revision} has no test file of a known kind"
            )
            return []
        if own:
            return [ProjectRecipe("--command" if command else shown(self._config_file), own)]
        if not (config.environment.auto if config.environment else not self._bench.dockerfile):
            return []
        files, tests = self._files, self._tests[:_SAMPLE_FILES]
        found = recipes(files, tests)
        for job in ci.jobs(files) if found else ():
            is_its_job = found[0].origin == f"{job.file}, job {job.name}"
            if is_its_job and builds.are_needless(files, job, tests):
                unbuilt = replace(found[0], environment={**found[0].environment, "build": "none"})
                return [unbuilt, *found]
        return found

    def prove(self, candidates: Sequence[ProjectRecipe]) -> Attempt:
        """Return the first attempt that works, or else the one that came closest."""
        attempts = []
        for start in (0, _SAMPLE_FILES):
            for recipe in candidates:
                fitting = [test for test in self._tests if self._commands(recipe, [test])]
                tests = fitting[start : start + _SAMPLE_FILES]
                if not (found := self._commands(recipe, tests)):
                    continue
                self._tell(f"Trying the recipe from {recipe.origin}: {found.hidden}")
                run = self._run(recipe, tests, found.setup, found.hidden, _SAMPLE_SECONDS)
                attempts.append(Attempt(recipe, tests, run))
                if run.timed_out and run.passed > run.failed:
                    # The tests are slow, which says nothing against the recipe.
                    summary = f"{count(run.passed, 'test')} passed, before the time was up"
                    run = replace(run, problem="", summary=summary)
                    attempts[-1] = Attempt(recipe, tests, run)
                if not run.problem:
                    self._tell(f"  It works on {self._revision}: {run.summary}")
                    return attempts[-1]
                self._tell(f"  It does not work: {run.problem}")
                # Other recipes would wait as long, lack the same, or do without a service.
                is_known = sum(earlier.run.problem == run.problem for earlier in attempts) > 2
                if run.timed_out or run.is_unbuilt or is_known:
                    return _closest(attempts)
            # The first files may be the only ones that need something special.
            candidates = candidates[:1]
        if not attempts:
            raise self._bench.node["verify"].error(
                f"this command runs none of the tests at {self._revision}. Check its folder"
            )
        return _closest(attempts)

    def whole_suite(self, proven: Attempt) -> dict[str, str]:
        """Run all tests once. If they cannot serve, return their command with the reason."""
        found = self._commands(proven.recipe, proven.tests)
        assert found
        if found.whole == found.hidden:
            return {}
        limit = self._bench.config.harvest.max_suite_time
        seconds = limit
        if _tells_its_progress(found.whole):
            seconds = min(limit, _SECONDS_TO_FORECAST)
        self._tell(f"Running the whole suite once, for at most {duration(seconds)}: {found.whole}")
        run = self._run(proven.recipe, proven.tests, found.setup, found.whole, seconds)
        if not run.problem:
            self._tell(f"  {run.summary}")
            return {}
        why = f"the whole suite does not work on {self._revision}: {run.problem}"
        if run.timed_out:
            why = f"the whole suite takes more than {duration(limit)} (harvest.max_suite_time)"
        if run.timed_out and seconds < limit:
            progress = f"{run.share_done:.0%} of its tests ran in {duration(seconds)}"
            # Before the first test has ended, there is no pace to go by.
            if not run.share_done or run.share_done * limit >= seconds:
                self._tell(
                    "  It may end in time, and each task then runs it at least twice. A lower "
                    "harvest.max_suite_time is quicker, but leaves tasks only their hidden tests"
                )
                return {}
            why = (
                f"the whole suite would take more than {duration(limit)} "
                f"(harvest.max_suite_time): {progress}"
            )
        self._tell(f"  Tasks will run only their hidden tests' files, since {why}")
        return {found.whole: why}

    def error(self, failed: Attempt) -> TrialError:
        """Return the error for a recipe that does not work: its cause, its log and a key to set."""
        run, config = failed.run, shown(self._config_file)
        key = next(
            (key for words, key in _REMEDIES.items() if re.search(words, run.problem, re.I)),
            "verify.command",
        )
        lines = [f"the project's tests do not run on {self._revision}: {run.problem}", *run.details]
        if run.is_unbuilt:
            lines.append(f"The recipe is 'environment' in {config}")
        else:
            lines += [f"The whole log: {shown(run.log)}", f"Set {key} in {config}"]
        lines[-1] += ". `yb environment --check` tries it again."
        return TrialError(Failure.ENVIRONMENT, "\n".join(lines))

    def write(self, attempt: Attempt) -> Bench:
        """Add a recipe's keys to config.yaml, and return the project as new tasks must see it."""
        bench, recipe, file = self._bench, attempt.recipe, self._config_file
        if recipe.origin in ("--command", shown(file)):
            return bench
        written = bench.node["environment"].value
        given = dict(written) if isinstance(written, dict) else {"auto": True}
        added = {key: value for key, value in recipe.environment.items() if key not in given}
        inheriting = self.inheriting_tasks()
        if inheriting and (added or not written):
            self._tell(
                f"{shown(file)} is left as it is, since {count(len(inheriting), 'task')} would "
                f"have to be validated again. Each new task gets the recipe in its own file."
            )
            return self._with(recipe)
        if not file.exists():
            write_atomically(file, document("Project", {}))
        if recipe.is_whole:
            write_atomically(_unused_backup(file), file.read_bytes())
            write_value(file, ("environment",), dict(recipe.environment))
        elif isinstance(written, dict):
            for key, value in added.items():
                write_value(file, ("environment", key), value)
        elif added or not written:
            write_value(file, ("environment",), given | added if added else "auto")
        if recipe.verify:
            outcome = "It did not work" if attempt.run.problem else "It worked"
            comment = f"From {recipe.origin}. {outcome} on {self._commit[:8]}."
            write_value(file, ("verify",), recipe.verify.model_dump(exclude_defaults=True), comment)
        if recipe.verify or added:
            self._tell(f"wrote the recipe into {shown(file)}")
        return Bench.at(bench.folder)

    def inheriting_tasks(self) -> list[BenchTask]:
        """Return the tasks that an edit of the project's `environment` would invalidate."""
        return [task for task in load_tasks(self._bench) if not task.values.environment]

    @property
    def _config_file(self) -> Path:
        return reading.find(self._bench.folder, "config") or self._bench.folder / "config.yaml"

    def _with(self, recipe: ProjectRecipe) -> Bench:
        """Return the project with a recipe below the keys that it has. No file is changed."""
        bench = self._bench
        keys: dict[str, object] = {"verify": recipe.verify}
        if recipe.is_whole:
            keys["environment"] = EnvironmentConfig.model_validate(recipe.environment)
        elif recipe.origin not in ("--command", shown(self._config_file)):
            written = bench.node["environment"].value
            given = written if isinstance(written, dict) else {"auto": True}
            keys["environment"] = EnvironmentConfig.model_validate({**recipe.environment, **given})
        values = bench.config.model_copy(update=keys)
        return replace(bench, project=replace(bench.project, values=values))

    def _commands(
        self, recipe: ProjectRecipe, tests: Sequence[str]
    ) -> commands.TestCommands | None:
        if not tests:
            return None
        if recipe.verify:
            return commands.of_recipe(recipe.verify, self._files, tests)
        return commands.in_environment(self._files, tests)

    def _run(
        self,
        recipe: ProjectRecipe,
        tests: Sequence[str],
        setup: Sequence[str],
        command: str,
        seconds: float,
    ) -> SingleRun:
        verify = {"command": command, "setup": list(setup), "timeout": f"{seconds:g}s"}
        with self.task(recipe, tests, verify) as task:
            return self._validator.run_once(task)

    @contextmanager
    def task_to_mend(self, failed: Attempt) -> Iterator[BenchTask]:
        """Yield a task with as much of a failed recipe's environment as can be had."""
        with self.task(failed.recipe, failed.tests, {"command": "true"}) as task:
            environment = EnvironmentConfig()
            if not failed.run.is_unbuilt and not failed.run.problem.startswith("the build"):
                environment = task.bench.config.environment or environment
            if environment.auto and not environment.folder:
                folders = (package.folder for package in find_packages(self._files, failed.tests))
                environment = environment.model_copy(update={"folder": next(folders, None)})
            yield replace(task, values=task.values.model_copy(update={"environment": environment}))

    @contextmanager
    def task(
        self, recipe: ProjectRecipe, tests: Sequence[str], verify: Mapping[str, object]
    ) -> Iterator[BenchTask]:
        """Yield a temporary task that starts from the commit."""
        # The reference is never applied. Its one empty file says which package is to be installed.
        stem, suffix = posixpath.splitext(tests[0])
        marker = f"{stem}_proof{suffix}"
        fields = {
            "source": {"base_commit": Quoted(self._commit)},
            "prompt": "prompt.md",
            "verify": verify,
            "reference_patch": "reference.patch",
        }
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary, "recipe")
            patch = f"diff --git a/{marker} b/{marker}\nnew file mode 100644\n"
            write_atomically(folder / "reference.patch", patch)
            write_atomically(folder / "prompt.md", "Change nothing.\n")
            write_atomically(folder / "task.yaml", document("Task", fields))
            yield BenchTask.at(folder / "task.yaml", self._with(recipe))

    def _recent_tests(self) -> list[str]:
        """Return test files, newest first. The most tested package's and short ones come first."""
        files, by_package = self._files, {}
        for path in dict.fromkeys(self._history.recent_paths(self._commit)):
            is_test = is_test_module(path) or path.endswith("_test.go")
            if not (is_test and path in files and defines_tests(files.text(path).encode())):
                continue
            if commands.needs_a_browser(path, files.text(path)):
                continue
            try:
                by_package[path] = tuple(find_packages(files, [path]))
            except BuildError:
                by_package[path] = ()
            if len(by_package) == _RECENT_FILES:
                break
        sizes = Counter(by_package.values())
        ranks = {package: rank for rank, (package, _) in enumerate(sizes.most_common())}
        return sorted(
            by_package,
            key=lambda path: (ranks[by_package[path]], len(files.text(path)) > _LONG_FILE),
        )


def _tells_its_progress(code: str) -> bool:
    """Say whether a command's report tells how much of a run is done."""
    runners = map(commands.runner_of, read_shell(code).all_commands())
    return not {"pytest", "django", "unittest", "vitest", "jest", "mocha"}.isdisjoint(runners)


def _unused_backup(file: Path) -> Path:
    backup = file.with_name(f"{file.name}.orig")
    return _unused_backup(backup) if backup.exists() else backup


def _closest(attempts: Sequence[Attempt]) -> Attempt:
    return max(attempts, key=lambda attempt: attempt.run.passed)
