"""Lengths of time."""

import re

SECONDS = {"s": 1, "m": 60, "h": 3600}


def parse(text):
    """The seconds in a span such as `1h30m`."""
    if not re.fullmatch(r"(\d+[smh])+", text):
        raise ValueError(f"not a span: {text!r}")
    return sum(int(count) * SECONDS[unit] for count, unit in re.findall(r"(\d+)([smh])", text))


def days_in(year):
    return 366 if year % 4 == 0 else 365
