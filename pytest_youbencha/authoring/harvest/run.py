"""Makes and validates tasks from a project's history until there are enough."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass

from filelock import FileLock, Timeout

from pytest_youbencha.authoring.forge.api import ForgeError
from pytest_youbencha.authoring.harvest import fixes
from pytest_youbencha.authoring.harvest.create import TaskOverrides, create_task
from pytest_youbencha.authoring.harvest.journal import Journal, Loss, journal_file
from pytest_youbencha.authoring.harvest.scan import Candidate
from pytest_youbencha.authoring.harvest.spread import next_pick
from pytest_youbencha.authoring.prompts.lint import lint
from pytest_youbencha.authoring.validation.run import Validator
from pytest_youbencha.authoring.validation.verdict import ValidationResult
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.folders import remove
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.tasks import BenchTask, load_tasks

PATIENCE = 10
"""If this many fixes are lost before any is valid, the cause is unlikely to be the fixes."""
_MOST_SET_ASIDE = 30


@dataclass(frozen=True)
class Draft:
    """A task that is not among the project's until it is valid."""

    candidate: Candidate
    task: BenchTask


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
        self._use_forge = use_forge and fixes.has_forge(bench)
        self._drafts = bench.folder / "tasks" / ".drafts"
        self._taken = [each for each in candidates if each.task and each.split.code]
        self._set_aside: list[Draft] = []
        self.untried = [
            each for each in candidates if not each.rejection and each.commit.id not in journal.lost
        ]
        self.valid = sum(not task.why_skipped() for task in load_tasks(bench))
        self.made = 0
        self.gave_up = False

    def run(self, count: int) -> Iterator[tuple[Draft, ValidationResult]]:
        """Yield each fix as it is decided, until the project has `count` valid tasks."""
        undecided: dict[Future[ValidationResult], Draft] = {}
        runner, lost = self._validator.runner, 0
        with self._drafts_folder(), runner:
            while self.valid < count:
                self._keep_busy(undecided, count - self.valid)
                if not undecided:
                    return
                # A spare takes only the place of a pick that is lost, however early it ends.
                picks = list(undecided)[: count - self.valid]
                if not any(future.done() for future in picks):
                    watched = [f for f in undecided if f in picks or not f.done()]
                    wait(watched, return_when=FIRST_COMPLETED)
                for future in filter(Future.done, picks):
                    draft, verdict = undecided.pop(future), future.result()
                    self._record(draft, verdict)
                    lost += verdict.status != "valid"
                    self.gave_up = lost >= PATIENCE and not self.valid
                    yield draft, verdict

    def _keep_busy(self, undecided: dict[Future[ValidationResult], Draft], needed: int) -> None:
        """Near the end, idle cores try spares, so that each loss is not waited for in turn."""
        runner = self._validator.runner
        while not self.gave_up:
            running = sum(not future.done() for future in undecided)
            valid = sum(f.done() and f.result().status == "valid" for f in undecided)
            if running >= runner.jobs or valid >= needed or not (draft := self._next_draft()):
                return
            undecided[runner.submit(self._validator.validate, draft.task)] = draft

    @contextmanager
    def _drafts_folder(self) -> Iterator[None]:
        lock = FileLock(journal_file(self._bench).with_suffix(".lock"), blocking=False)
        journal_file(self._bench).parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise ConfigError("another harvest is at work in this project. Let it end") from None
        try:
            remove(self._drafts)
            yield
        finally:
            remove(self._drafts)
            lock.release()

    def _next_draft(self) -> Draft | None:
        """Fixes whose prompt has a lint finding wait until no others are left, or many wait."""
        while self.untried and len(self._set_aside) < _MOST_SET_ASIDE:
            candidate = next_pick(self.untried, self._taken)
            self.untried.remove(candidate)
            try:
                draft = self._draft(candidate)
            except ConfigError as error:
                self._lose(candidate, ValidationResult("invalid", error.message))
                continue
            if not lint(draft.task):
                self._taken.append(candidate)
                return draft
            self._set_aside.append(draft)
        if not self._set_aside:
            return None
        draft = self._set_aside.pop(0)
        self._taken.append(draft.candidate)
        return draft

    def _draft(self, candidate: Candidate) -> Draft:
        fix = fixes.fix_of_commit(self._bench, candidate.commit.id)
        if self._use_forge and fix.number:
            try:
                fix = fixes.with_forge_prompt(self._bench, fix, self._tell)
            except ForgeError as error:
                self._use_forge = False
                self._tell(f"Prompts are made of commit messages from here on: {error.message}")
        created = create_task(self._bench, fix, self._overrides, into=self._drafts)
        return Draft(candidate, created.task)

    def _record(self, draft: Draft, verdict: ValidationResult) -> None:
        if verdict.status != "valid":
            self._taken.remove(draft.candidate)
            self._lose(draft.candidate, verdict)
            return
        os.rename(draft.task.file.parent, self._drafts.with_name(draft.task.id))
        self.valid += 1
        self.made += 1
        self._journal.made.append(draft.task.id)
        self._journal.save(self._bench)

    def _lose(self, candidate: Candidate, verdict: ValidationResult) -> None:
        loss = Loss(status=verdict.status, summary=verdict.summary)
        self._journal.lost[candidate.commit.id] = loss
        self._journal.save(self._bench)
