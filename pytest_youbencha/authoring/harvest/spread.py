"""Picks fixes that are spread over time and over the parts of the code."""

from collections import Counter
from collections.abc import Sequence

from pytest_youbencha.authoring.harvest.scan import Candidate

_RECENT_SECONDS = 5 * 365 * 86400


def next_pick(pool: Sequence[Candidate], taken: Sequence[Candidate]) -> Candidate:
    """The fix that adds most: its files are in few tasks, and its date is far from theirs.

    Fixes of the last five years come first, since older code says little about today's.
    """
    newest = max(each.commit.committed for each in (*pool, *taken))
    uses = Counter(file.path for each in taken for file in each.split.code)

    def worth(candidate: Candidate) -> tuple[bool, float, int]:
        date = candidate.commit.committed
        gap = min((abs(date - each.commit.committed) for each in taken), default=_RECENT_SECONDS)
        repeats = min(uses[file.path] for file in candidate.split.code)
        return newest - date <= _RECENT_SECONDS, gap / (1 + repeats) ** 2, date

    return max(pool, key=worth)
