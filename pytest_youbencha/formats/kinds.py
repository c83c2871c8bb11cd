"""Tells a file for `yb eval -c` from a suite. Sniffing asks too, so this imports little."""

from collections.abc import Set


def scores_a_folder(keys: Set[str]) -> bool:
    return "directory" in keys and keys.isdisjoint(("repo", "agent"))
