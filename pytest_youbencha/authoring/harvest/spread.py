"""Picks fixes that are spread over time and over the parts of the code."""

from collections import Counter
from collections.abc import Sequence

from pytest_youbencha.authoring.harvest.scan import Candidate

_RECENT_SECONDS = 5 * 365 * 86400


def next_pick(pool: Sequence[Candidate], taken: Sequence[Candidate]) -> Candidate:
    """The fix that adds most: its files are in few tasks, and its date is far from theirs.

    Upkeep comes last. Fixes of the last five years come first, since older code says little about
    today's.
    """
    newest = max(each.commit.committed for each in (*pool, *taken))
    uses = Counter(file.path for each in taken for file in each.split.code)

    def worth(candidate: Candidate) -> tuple[bool, bool, float, int]:
        date = candidate.commit.committed
        gap = min((abs(date - each.commit.committed) for each in taken), default=_RECENT_SECONDS)
        repeats = min(uses[file.path] for file in candidate.split.code)
        is_recent = newest - date <= _RECENT_SECONDS
        return not candidate.is_upkeep, is_recent, gap / (1 + repeats) ** 2, date

    return max(pool, key=worth)
