"""What a harvest aims at when it is run again: the fixes that were merged since the last one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from pytest_youbencha.authoring.harvest.ledger import Ledger
from pytest_youbencha.authoring.harvest.scan import Candidate
from pytest_youbencha.authoring.history import History
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.tasks import load_tasks

USUAL_COUNT = 20
_OLDER = "it was there for the last harvest (a higher --count takes more of those)"


@dataclass(frozen=True)
class Goal:
    changes: list[Candidate]
    """What the harvest may choose from."""
    enough: int
    """The number of valid tasks below which it has fallen short."""
    most: int
    """The number at which it stops."""
    merged_since: int
    """How many fixes were merged since the last harvest."""
    takes_only_new: bool
    tip: str

    @classmethod
    def of(
        cls, bench: Bench, revision: str, changes: Sequence[Candidate], asked: int | None
    ) -> Self:
        """`asked` is the number of tasks that the user wants to end with."""
        history, tasks = History.of(bench), load_tasks(bench)
        tip = history.git.commit_of(revision)
        assert tip
        valid = sum(not task.why_skipped() for task in tasks)
        read = list(filter(history.git.commit_of, Ledger(bench).harvested))
        if not read and valid >= USUAL_COUNT:
            # Release 1.1.0 kept no ledger, and a rebase takes away the commit that one names.
            fixes = filter(None, (task.values.source.fix_commit for task in tasks))
            read = list(filter(history.git.commit_of, fixes))
        later = set(history.git.text("rev-list", tip, "--not", *read).split()) if read else set()
        new = sum(each.commit.id in later and not each.rejection for each in changes)
        enough = asked or USUAL_COUNT
        if asked or not new or valid + new < enough:
            return cls(list(changes), enough, enough, new, False, tip)
        offered = [
            each if each.rejection or each.commit.id in later else replace(each, rejection=_OLDER)
            for each in changes
        ]
        return cls(offered, min(valid, enough), valid + min(new, USUAL_COUNT), new, True, tip)

    def record(self, bench: Bench, made: int) -> None:
        """Note how far history has been harvested, unless new fixes are still waiting there."""
        ledger, git = Ledger(bench), History.of(bench).git
        is_first = not (self.merged_since or any(map(git.commit_of, ledger.harvested)))
        if is_first or (self.takes_only_new and made):
            ledger.harvested = [self.tip]
        ledger.save()
