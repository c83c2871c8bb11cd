"""How large a change may be. Git needs time for each file and memory for each line."""

import stat
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.workspace.scan import Status

MAX_FILES = 50_000
MAX_BYTES = 256 << 20
MAX_LINES = 10_000_000
MAX_LISTED = 500_000
"""New files that are looked at, ignored ones too, before the listing is given up."""


def refuse_if_huge(folder: Path, files: Mapping[str, Status]) -> None:
    """`files` are those that are new or have another size."""
    sizes = {path: status[1] for path, status in files.items()}
    _require(dict.fromkeys(files, 1), MAX_FILES, "files")
    _require(sizes, MAX_BYTES, "MiB", 1 << 20)
    if sum(sizes.values()) > MAX_LINES:
        regular = (path for path, status in files.items() if stat.S_ISREG(status[0]))
        _require({path: _lines(folder / path) for path in regular}, MAX_LINES, "lines")


def too_many_to_list(paths: Iterable[str]) -> TrialError:
    return _refusal(f"over {MAX_LISTED:,} files", dict.fromkeys(paths, 1), MAX_FILES)


def _require(amounts: Mapping[str, int], limit: int, unit: str, scale: int = 1) -> None:
    if (total := sum(amounts.values())) > limit:
        raise _refusal(f"{-(-total // scale):,} {unit}", amounts, limit // scale)


def _refusal(size: str, amounts: Mapping[str, int], limit: int) -> TrialError:
    by_top: Counter[str] = Counter()
    for path, amount in amounts.items():
        by_top[path.partition("/")[0]] += amount
    return TrialError(
        Failure.LIMIT,
        f"the agent's change has {size}, mostly in '{by_top.most_common(1)[0][0]}', and a change "
        f"may have {limit:,}. Add generated files to the repository's .gitignore, if need be from "
        f"a pre-execution hook",
    )


def _lines(path: Path) -> int:
    try:
        with path.open("rb") as file:
            return sum(chunk.count(b"\n") for chunk in iter(lambda: file.read(1 << 20), b""))
    except PermissionError:
        return 0
