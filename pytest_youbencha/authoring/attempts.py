"""What the store knows of each task: how often agents passed it, at what cost, and what failed."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean

from pytest_youbencha.agents.recorded import Noop, ReferenceAgent
from pytest_youbencha.evaluators.verifier.results import NO_TEST_NAMED
from pytest_youbencha.formats.berbench.tasks import BenchTask
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.store.entries import UNREADABLE, Entry
from pytest_youbencha.store.identity import prompt_facet
from pytest_youbencha.store.store import Store

_FEWEST_ALIKE = 2


@dataclass(frozen=True)
class Attempts:
    """The attempts at one task that came to a verdict."""

    records: Sequence[TrialRecord]

    @property
    def passed(self) -> int:
        return sum(record.outcome == "passed" for record in self.records)

    @property
    def mean_cost(self) -> float | None:
        """Of those whose cost is known."""
        costs = [record.cost_usd for record in self.records if record.cost_usd is not None]
        return fmean(costs) if costs else None

    @property
    def always_failed(self) -> list[str]:
        """The tests that failed in every attempt, which is the mark of an unfair task."""
        if len(self.records) < _FEWEST_ALIKE:
            return []
        failed = (set(record.causes.get("tests", ())) for record in self.records)
        return sorted(set.intersection(*failed) - {NO_TEST_NAMED})


def attempts_at(tasks: Sequence[BenchTask], store: Store) -> dict[str, Attempts]:
    """Return each task's attempts by its id. Those at another prompt or commit do not count."""
    by_prompt: dict[str | None, list[Entry]] = defaultdict(list)
    for entry in store.entries():
        by_prompt[entry.record.identity.get("prompt")].append(entry)
    found = {}
    for task in tasks:
        # An attempt that was scored again has several entries, and the newest comes first.
        latest: dict[tuple[str, str], TrialRecord] = {}
        for entry in by_prompt[prompt_facet(task.prompt)]:
            record = entry.record
            has_verdict = record.outcome in ("passed", "failed")
            if has_verdict and _is_at(task, record) and not _is_a_control(entry):
                latest.setdefault((record.run or entry.folder, record.ran_at), record)
        found[task.id] = Attempts(list(latest.values()))
    return found


def _is_at(task: BenchTask, record: TrialRecord) -> bool:
    base = (task.source.commit or "")[:12]
    return record.task == task.name and record.identity.get("commit", "").startswith(base)


def _is_a_control(entry: Entry) -> bool:
    """Say whether its agent was one that passes every task, or none."""
    with suppress(*UNREADABLE):
        agent = json.loads((entry.artifacts / "results.json").read_bytes())["agent"]["type"]
        return agent in (Noop.name, ReferenceAgent.name)
    return False
