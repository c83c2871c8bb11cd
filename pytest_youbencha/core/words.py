"""Numbers and lists in words, the same in every message and report."""

import re
from collections.abc import Iterable

UNKNOWN = "unknown"
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Remove what could steer a terminal, reorder a line or fail to be encoded."""
    return _UNPRINTABLE.sub("\ufffd", _COLOUR.sub("", text.replace("\r\n", "\n")))


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def count(number: int, singular: str, plural: str | None = None) -> str:
    """Give a number with its noun: `1 trial`, `2,000 trials`, `3 entries`."""
    if number == 1:
        return f"1 {singular}"
    return f"{number:,} {plural or singular + 's'}"


def and_more(number: int) -> str:
    return f"and {number:,} more"


def some(names: Iterable[str], limit: int = 8) -> str:
    """List names in one line, and count those beyond the limit: `a, b and 3 more`."""
    listed = list(names)
    if len(listed) <= limit:
        return ", ".join(listed)
    return f"{', '.join(listed[:limit])} {and_more(len(listed) - limit)}"


def joined(names: Iterable[str]) -> str:
    """List names as a sentence does: `a, b and c`."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def capped(lines: Iterable[str], limit: int = 20) -> list[str]:
    """Keep the first lines, and count the others in a last one: `and 3 more`."""
    listed = list(lines)
    if len(listed) <= limit:
        return listed
    return [*listed[:limit], and_more(len(listed) - limit)]


def percent(share: float) -> str:
    """Round a share, but never up to 100% or down to 0%."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def points(drop: float) -> str:
    return f"{drop * 100:.{0 if drop >= 0.1 else 1}f} points"


def p_value(value: float) -> str:
    return "p < 0.0001" if value < 0.0001 else f"p = {value:.3g}"


def by_chance(p: float, what: str) -> str:
    """Say what a small p value means. `what` is `gap`, or `drop` or `rise` if one-sided."""
    runs = "fewer than 1 run in 10,000" if p < 0.0001 else f"1 run in {float(f'{1 / p:.2g}'):,.0f}"
    return f"If they were equally good, a {what} this large would come up in {runs}."


def dollars(amount: float | None) -> str:
    """Give an amount in cents, or to two significant digits where that is finer."""
    if amount is None:
        return UNKNOWN
    if 0 < amount < 0.0001:
        return "<$0.0001"
    if 0 < amount < 0.0995:
        return f"${amount:.2g}"
    return f"${amount:,.2f}"


def amount(number: float | None) -> str:
    if number is None:
        return UNKNOWN
    if number >= 999_500:
        return f"{number / 1e6:.1f}M"
    if number >= 10_000:
        return f"{number / 1e3:.0f}k"
    return f"{number:,.0f}" if number >= 10 else f"{round(number, 1):g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 59.5:
        return f"{seconds:.1f}s" if seconds < 10 else f"{seconds:.0f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
