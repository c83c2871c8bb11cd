"""How long an HTTP server asks its client to wait."""

import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that `Retry-After` asks for, or None if it says nothing that can be read."""
    value = headers.get("retry-after", "").strip()
    if value.isdecimal():
        return float(value)
    if (moment := _time_of(value)) is None:
        return None
    return max(0.0, moment - server_time(headers))


def server_time(headers: Mapping[str, str]) -> float:
    """The server's own time, since its clock and ours may differ."""
    return _time_of(headers.get("date", "")) or time.time()


def _time_of(http_date: str) -> float | None:
    try:
        return parsedate_to_datetime(http_date).timestamp()
    except ValueError:
        return None
