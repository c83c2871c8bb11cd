"""Durations as people write them. Options need this in every pytest run, so it imports little."""

import re

_UNITS = {
    1e-9: "ns",
    1e-6: "us \u00b5s \u03bcs",
    1e-3: "ms millisecond milliseconds",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
}
_PART = r"(\d++\.?+\d*+|\.\d++)\s*+([^\W\d]++)\s*+"


def parse_duration(text: str) -> float:
    """Seconds in a Go duration such as `90s` or `1h30m`, or in one such as `5 minutes`."""
    seconds_in = {name: seconds for seconds, names in _UNITS.items() for name in names.split()}
    tidy = text.strip().lower()
    parts = re.findall(_PART, tidy) if re.fullmatch(f"(?:{_PART})+", tidy) else []
    if not parts or any(unit not in seconds_in for _, unit in parts):
        raise ValueError(f"'{text[:60]}' is not a duration. Write it like 90s, 20m or 1h30m")
    return sum(float(number) * seconds_in[unit] for number, unit in parts)
