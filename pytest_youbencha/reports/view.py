"""One view of a run: what the terminal, Markdown and HTML all say about it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from pytest_youbencha.analysis import run
from pytest_youbencha.analysis.answer import Answer, answer_of
from pytest_youbencha.analysis.gate import Gate
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.analysis.stats import Tally
from pytest_youbencha.core import words
from pytest_youbencha.reports import causes, columns
from pytest_youbencha.reports.ablation_view import AblationView
from pytest_youbencha.reports.comparison_view import ComparisonView
from pytest_youbencha.results.record import TrialRecord


@dataclass(frozen=True)
class RunView:
    report: Report

    @property
    def records(self) -> Sequence[TrialRecord]:
        return self.report.run.records

    @cached_property
    def setups(self) -> list[str]:
        """The setups' ids, best first."""
        return [standing.id for standing in self.report.leaderboard.standings]

    @cached_property
    def tallies(self) -> run.Tallies:
        return run.tallies(self.records)

    @cached_property
    def answer(self) -> Answer:
        return answer_of(self.report)

    @cached_property
    def comparisons(self) -> list[ComparisonView]:
        return ComparisonView.all_of(self.report)

    @cached_property
    def ablation(self) -> AblationView | None:
        return AblationView(self.report.ablation) if self.report.ablation else None

    @property
    def gate(self) -> Gate | None:
        """An ablation's gate only guards against errors, so that it held is no news."""
        gate = self.report.gate
        return None if gate and gate.held and self.ablation else gate

    @cached_property
    def failures(self) -> list[causes.Group]:
        return causes.by_cause(self.records)

    @cached_property
    def invalid_files(self) -> list[TrialRecord]:
        """The records of the files that could not be read."""
        return [record for record in self.records if not record.setup]

    @property
    def board_title(self) -> str:
        return "Leaderboard" if self.report.leaderboard.is_ranked else "Results"

    @cached_property
    def tasks(self) -> list[str]:
        """The tasks, hardest first. Errors are left out, and tasks with no verdict come last."""

        def rate(task: str) -> float:
            return fmean([tally.rate for tally in self._tallies_at(task)] or [math.inf])

        names = {record.task for record in self.records if record.setup}
        return sorted(names, key=lambda task: (rate(task), task))

    @cached_property
    def always_passed(self) -> list[str]:
        unsure = {record.task for record in self.records if record.outcome == "error"}
        return [task for task in self._tasks_with_rate(1) if task not in unsure]

    @cached_property
    def never_passed(self) -> list[str]:
        return self._tasks_with_rate(0)

    def totals(self) -> str:
        totals = self.report.totals
        outcomes = [f"{totals.passed:,} passed", f"{totals.failed:,} failed"]
        if totals.errors:
            outcomes.append(words.count(totals.errors, "error"))
        if totals.reused:
            outcomes.append(f"{totals.reused:,} reused from the store")
        parts = [f"{words.count(totals.trials, 'trial')}: {', '.join(outcomes)}."]
        if totals.known_cost_usd:
            parts.append(f"Agent cost: {columns.total_cost(totals)}.")
        if judges := math.fsum(record.judge_cost_usd or 0 for record in self.records):
            at_least = "at least " if totals.judge_cost_usd is None else ""
            parts.append(f"Judge cost: {at_least}{words.dollars(judges)}.")
        return " ".join(parts)

    def notes(self) -> list[str]:
        """Say what a reader must know to take the leaderboard the right way."""
        return [
            *self._scope(),
            *self._uneven_tasks(),
            *self._fewer_attempts(),
            *self._absences(),
            *self.report.run.notes,
        ]

    def task_notes(self) -> list[str]:
        """Point out the tasks that cost money and do not tell the setups apart."""
        notes = []
        if tasks := self.always_passed:
            notes.append(
                f"Every attempt of every setup passed {self._priced(tasks)}. "
                "Such a task can show a regression, but not an improvement."
            )
        if tasks := self.never_passed:
            notes.append(
                f"No attempt of any setup passed {self._priced(tasks)}. "
                "Such a task tells little: check that its prompt says what its checks need."
            )
        return notes

    def _tallies_at(self, task: str) -> list[Tally]:
        return [tasks[task] for tasks in self.tallies.values() if task in tasks]

    def _tasks_with_rate(self, rate: float) -> list[str]:
        """Return the finished tasks at which each of several setups has this pass rate."""
        if not self.report.leaderboard.is_ranked:
            return []
        unfinished = {record.task for record in self.records if record.outcome == "not_run"}
        return [
            task
            for task in self.report.leaderboard.shared_tasks
            if task not in unfinished
            and all(tally.rate == rate for tally in self._tallies_at(task))
        ]

    def _priced(self, tasks: Sequence[str]) -> str:
        chosen = set(tasks)
        costs = [r.cost_usd for r in self.records if r.task in chosen and r.outcome != "not_run"]
        spent = math.fsum(cost or 0 for cost in costs)
        named = words.some(tasks, 5)
        if not spent:
            return named
        return f"{named} ({'at least ' if None in costs else ''}{words.dollars(spent)} spent)"

    def _scope(self) -> Iterator[str]:
        board = self.report.leaderboard
        if board.is_ranked and board.other_tasks:
            yield (
                f"Ranked on the {words.count(len(board.shared_tasks), 'task')} that the setups "
                f"share. Left out: {words.some(board.other_tasks)}."
            )

    def _uneven_tasks(self) -> Iterator[str]:
        scores = [standing.score for standing in self.report.leaderboard.standings]
        if any(
            abs(score.pass_rate - score.scored_passes / score.scored_attempts) > 0.005
            for score in scores
            if score.pass_rate is not None
        ):
            yield "Each task weighs the same in a pass rate, however many verdicts it has."

    def _fewer_attempts(self) -> Iterator[str]:
        board = self.report.leaderboard
        most = max((record.attempt for record in self.records), default=0)
        if not 1 < board.k < most:
            return
        for setup, tasks in self.tallies.items():
            for task in board.shared_tasks or tasks:
                if task in tasks and tasks[task].attempts == board.k:
                    yield (
                        f"The table has pass@{board.k} and not pass@{most}, because {setup} has "
                        f"only {board.k} attempts with a verdict at {task}."
                    )
                    return

    def _absences(self) -> Iterator[str]:
        ran = [record for record in self.records if record.outcome != "not_run"]
        if errors := [record for record in ran if record.outcome == "error"]:
            counted = words.count(len(errors), "error")
            yield f"Pass rates leave out {counted} ({run.causes(errors)})."
        if unpriced := sum(record.cost_usd is None for record in ran):
            yield f"{words.count(unpriced, 'trial')} reported no cost."
        if unpriced := sum(record.judge_cost_usd is None for record in ran):
            yield f"The judges of {words.count(unpriced, 'trial')} reported no cost."
