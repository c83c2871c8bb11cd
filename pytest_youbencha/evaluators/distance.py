"""Levenshtein distance in bounded time: exact where that is quick, else a range that holds it."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass

from rapidfuzz.distance import Levenshtein, Postfix, Prefix

MAX_CELLS = 5_000_000_000
"""Length times distance that an exact comparison may take: about a quarter of a second."""

_MAX_LINES = 100_000


@dataclass(frozen=True)
class Distance:
    low: int
    high: int

    @classmethod
    def exactly(cls, value: int) -> "Distance":
        return cls(value, value)

    def __add__(self, other: "Distance") -> "Distance":
        return Distance(self.low + other.low, self.high + other.high)


def distance(a: str, b: str) -> Distance:
    start = Prefix.similarity(a, b)
    a, b = a[start:], b[start:]
    end = Postfix.similarity(a, b)
    a, b = a[: len(a) - end], b[: len(b) - end]
    shorter, longer = sorted((len(a), len(b)))
    # Text beyond Latin-1 is looked up in a hash table, which is several times slower.
    cells = MAX_CELLS if a.isascii() and b.isascii() else MAX_CELLS // 4
    if shorter * longer <= cells:
        return Distance.exactly(Levenshtein.distance(a, b, score_hint=longer - shorter + 64))
    cutoff = cells // longer
    if longer - shorter <= cutoff:
        found = Levenshtein.distance(a, b, score_cutoff=cutoff, score_hint=longer - shorter + 64)
        if found <= cutoff:
            return Distance.exactly(found)
    return Distance(max(cutoff + 1, longer - shorter), min(longer, _hunk_by_hunk(a, b, cells // 4)))


def _hunk_by_hunk(a: str, b: str, cells: int) -> int:
    """Return the cost of one way to edit `a` into `b`, so never less than the distance."""
    if max(a.count("\n"), b.count("\n")) > _MAX_LINES:
        return max(len(a), len(b))
    old, new = a.split("\n"), b.split("\n")
    total = i = j = 0
    for next_i, next_j in [*_anchors(old, new), (len(old), len(new))]:
        if old[i:next_i] != new[j:next_j]:
            x, y = ("\n".join([*lines, ""]) for lines in (old[i:next_i], new[j:next_j]))
            affordable = len(x) * len(y) <= cells
            cells -= len(x) * len(y) if affordable else 0
            total += Levenshtein.distance(x, y) if affordable else max(len(x), len(y))
        i, j = next_i + 1, next_j + 1
    return total


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Return the longest run, in order, of lines that stand exactly once on each side."""
    in_old, in_new = Counter(old), Counter(new)
    position = {line: j for j, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    pairs = [(i, position[line]) for i, line in enumerate(old) if line in position]
    ends: list[int] = []
    last: list[int] = []
    previous: list[int] = []
    for index, (_, j) in enumerate(pairs):
        length = bisect_left(ends, j)
        previous.append(last[length - 1] if length else -1)
        ends[length : length + 1], last[length : length + 1] = [j], [index]
    chain, index = [], last[-1] if last else -1
    while index >= 0:
        chain.append(pairs[index])
        index = previous[index]
    return chain[::-1]
