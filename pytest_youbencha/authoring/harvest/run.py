"""Makes and validates tasks from a project's history until there are enough."""

import hashlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from pytest_youbencha.authoring.harvest.create import TaskOverrides, create_task
from pytest_youbencha.authoring.harvest.ledger import Ledger
from pytest_youbencha.authoring.harvest.picks import QUARTER_SECONDS, Pick, Picker
from pytest_youbencha.authoring.harvest.scan import Candidate
from pytest_youbencha.authoring.history import History
from pytest_youbencha.authoring.validation.run import Validator
from pytest_youbencha.authoring.validation.validity import ValidationResult, ValidationStatus
from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.folders import remove, write_atomically
from pytest_youbencha.environments.auto import recipe_for
from pytest_youbencha.environments.recipe import BuildError, Commit
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.tasks import BenchTask, load_tasks

PATIENCE = 10
"""If this many fixes are lost before any is valid, the cause is unlikely to be the fixes."""


class Loss(BaseModel):
    status: ValidationStatus
    summary: str


class Journal(BaseModel):
    """It lies in the cache, since a loss may be due to this machine. Losing it costs only time."""

    settings: str = ""
    """What the losses were found with. Under other settings the same fixes may be valid."""
    lost: dict[str, Loss] = {}
    """By the fix's commit."""
    made: list[str] = []
    """The ids of the tasks that a harvest made."""
    unfit_suites: dict[str, str] | None = None
    """Why a whole suite cannot serve, by its command. None until it has been run."""
    declined_prompts: bool = False
    """The user was offered written prompts, and said no."""

    @classmethod
    def of(cls, bench: Bench, settings: str) -> Self:
        journal = cls()
        with suppress(FileNotFoundError, ValidationError):
            journal = cls.model_validate_json(journal_file(bench).read_bytes())
        if journal.settings != settings:
            journal.settings, journal.lost, journal.unfit_suites = settings, {}, None
        return journal

    def save(self, bench: Bench) -> None:
        write_atomically(journal_file(bench), self.model_dump_json(indent=1))


def journal_file(bench: Bench) -> Path:
    name = hashlib.sha256(os.fsencode(bench.folder.resolve())).hexdigest()[:16]
    return Cache.HARVESTS.path / f"{name}.json"


@dataclass(frozen=True)
class Draft:
    """A task that is not among the project's until it is valid."""

    candidate: Candidate
    task: BenchTask
    needs_a_prompt: bool = False


class Harvester:
    def __init__(
        self,
        bench: Bench,
        candidates: list[Candidate],
        validator: Validator,
        journal: Journal,
        overrides: TaskOverrides,
        tell: Callable[[str], None],
        *,
        use_forge: bool,
    ) -> None:
        self._bench = bench
        self._validator = validator
        self._journal = journal
        self._overrides = overrides
        self._tell = tell
        self._drafts = bench.folder / "tasks" / ".drafts"
        self._newest = max((each.commit.committed for each in candidates), default=0)
        taken = [each for each in candidates if each.task and each.split.code]
        untried = [
            each for each in candidates if not each.rejection and each.commit.id not in journal.lost
        ]
        self.picker = Picker(bench, untried, taken, tell, use_forge=use_forge)
        self._needing_a_prompt: Iterator[Pick] = iter(())
        self._write_prompt: Callable[[BenchTask], str | None] | None = None
        self.valid = self._count_valid()
        self.made = 0
        self.dropped = 0
        self.gave_up = False

    def run(self, count: int) -> Iterator[tuple[Draft, ValidationResult]]:
        """Yield each fix as it is decided, until the project has `count` valid tasks.

        A task that is dropped for its prompt is not replaced, since nobody agreed to pay for more.
        """
        undecided: dict[Future[ValidationResult], Draft] = {}
        lost = 0
        while (needed := count - self.valid - self.dropped) > 0:
            self._keep_busy(undecided, needed)
            if not undecided:
                return
            # A spare takes only the place of a pick that is lost, however early it ends.
            picks = list(undecided)[:needed]
            if not any(future.done() for future in picks):
                watched = [f for f in undecided if f in picks or not f.done()]
                wait(watched, return_when=FIRST_COMPLETED)
            for future in filter(Future.done, picks):
                draft, validity = undecided.pop(future), future.result()
                self._record(draft, validity)
                lost += validity.status != "valid"
                self.gave_up = lost >= PATIENCE and not self.valid
                yield draft, validity

    def write_prompts_with(self, write: Callable[[BenchTask], str | None]) -> None:
        """Let `run` take the fixes that only lack a fair prompt.

        `write` gives a valid draft its prompt, or returns why it must be dropped.
        """
        self._needing_a_prompt = self.picker.needing_a_prompt()
        self._write_prompt = write

    def drop(self, task_id: str, why: str) -> None:
        """Remove a task for which no fair prompt was written, so that none is paid for again."""
        Ledger(self._bench).drop(task_id, why)
        self.valid = self._count_valid()
        self.dropped += 1

    def _count_valid(self) -> int:
        # `bench` may hold a recipe that is for new tasks only.
        return sum(not task.why_skipped() for task in load_tasks(Bench.at(self._bench.folder)))

    def _keep_busy(self, undecided: dict[Future[ValidationResult], Draft], needed: int) -> None:
        """Start validations. Near the end, idle cores try spares for those that may be lost."""
        runner = self._validator.runner
        while not self.gave_up:
            running = sum(not future.done() for future in undecided)
            valid = sum(f.done() and f.result().status == "valid" for f in undecided)
            if running >= runner.jobs or valid >= needed or not (draft := self._next_draft()):
                return
            undecided[runner.submit(self._validate, draft)] = draft

    def _validate(self, draft: Draft) -> ValidationResult:
        """Validate a fix with the packages of its quarter's end, or else with those of its day."""
        if as_of := self._shared_date(draft):
            validity = self._validator.validate(replace(draft.task, packages_as_of=as_of))
            if validity.reference_passed or validity.status in ("flaky", "not checked"):
                return validity
        return self._validator.validate(draft.task)

    def _shared_date(self, draft: Draft) -> datetime | None:
        """Return a date that lets fixes share an environment, if a date decides what it holds."""
        spec, commit = draft.task.environment, draft.candidate.commit
        if not (spec and spec.auto):
            return None
        quarters = max(0, self._newest - commit.committed) // QUARTER_SECONDS
        shared = datetime.fromtimestamp(self._newest - quarters * QUARTER_SECONDS, UTC)
        files = History.of(self._bench).files(commit.id)
        touched = [file.path for file in draft.candidate.split.code]

        def commands_at(date: datetime) -> list[str]:
            recipe = recipe_for(Commit(files, files, touched, date), spec.folder)
            return [step.command for step in recipe.steps]

        with suppress(BuildError):
            if commands_at(shared) != commands_at(shared - timedelta(seconds=1)):
                return shared
        return None

    @contextmanager
    def working(self) -> Iterator[None]:
        """Hold the project's lock and the workers, for any number of calls of `run`."""
        lock = FileLock(journal_file(self._bench).with_suffix(".lock"), blocking=False)
        journal_file(self._bench).parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise ConfigError("another harvest is at work in this project. Let it end") from None
        try:
            remove(self._drafts)
            with self._validator.runner:
                yield
        finally:
            remove(self._drafts)
            lock.release()

    def _next_draft(self) -> Draft | None:
        """Return the next fix to try. One with a lint finding waits for a prompt to be written."""
        picker = self.picker
        while True:
            if picker.untried:
                candidate, pick = picker.next_candidate(), None
            elif pick := next(self._needing_a_prompt, None):
                candidate = pick.candidate
                picker.passed_over.remove(pick)
            else:
                return None
            try:
                if not pick and (pick := picker.linted(candidate)).finding:
                    picker.passed_over.append(pick)
                    continue
                created = create_task(self._bench, pick.fix, self._overrides, into=self._drafts)
            except ConfigError as error:
                self._lose(candidate, ValidationResult("invalid", error.message))
                self._tell(f"{candidate.commit.id[:8]} is passed over: {error.message}")
            else:
                picker.taken.append(candidate)
                return Draft(candidate, created.task, needs_a_prompt=bool(pick.finding))

    def _record(self, draft: Draft, validity: ValidationResult) -> None:
        if validity.status != "valid":
            self.picker.taken.remove(draft.candidate)
            self._lose(draft.candidate, validity)
            return
        why_dropped = None
        if draft.needs_a_prompt and self._write_prompt:
            why_dropped = self._write_prompt(BenchTask.at(draft.task.file, draft.task.bench))
        os.rename(draft.task.file.parent, self._drafts.with_name(draft.task.id))
        self.valid += 1
        self.made += 1
        self._journal.made.append(draft.task.id)
        self._journal.save(self._bench)
        if why_dropped:
            self.drop(draft.task.id, why_dropped)

    def _lose(self, candidate: Candidate, validity: ValidationResult) -> None:
        loss = Loss(status=validity.status, summary=validity.summary)
        self._journal.lost[candidate.commit.id] = loss
        self._journal.save(self._bench)
