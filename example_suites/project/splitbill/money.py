"""Amounts are whole cents, so that sums are exact."""

import re


def parse(text: str) -> int:
    found = re.fullmatch(r"(\d+)(?:\.(\d{1,2}))?", text.strip())
    if not found:
        raise ValueError(f"{text!r} is not an amount such as 12.50")
    return int(found[1]) * 100 + int((found[2] or "").ljust(2, "0"))


def show(cents: int) -> str:
    sign = "-" if cents < 0 else ""
    return f"{sign}{abs(cents) // 100}.{abs(cents) % 100:02}"


def split(cents: int, parts: int) -> list[int]:
    if parts < 1:
        raise ValueError("an amount needs at least one part")
    return [cents // parts] * parts
