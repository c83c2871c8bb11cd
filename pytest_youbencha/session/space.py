"""Foresees that a run will fill the disk, while there is time to do something about it."""

from pathlib import Path

from pytest_youbencha.core import disk
from pytest_youbencha.core.errors import shown
from pytest_youbencha.core.words import count


class SpaceForecast:
    def __init__(self) -> None:
        self._seen = 0
        self._sizes: list[int] = []
        self._has_warned = False

    def after_trial(self, run_folder: Path, trials_left: int) -> str | None:
        """Return a warning, once, if the trials that are left would not fit."""
        self._seen += 1
        # Measuring a large tree takes time, so it is done for trials 1, 2, 4, 8 and so on.
        if self._seen.bit_count() == 1 and trials_left > 0:
            self._sizes.append(disk.used_bytes(run_folder))
        free = disk.free_bytes(run_folder)
        if self._has_warned or not self._sizes or free is None:
            return None
        each = sum(self._sizes) / len(self._sizes)
        if each * trials_left <= free:
            return None
        self._has_warned = True
        return (
            f"this run is about to fill the disk: {shown(run_folder.parent)} has "
            f"{disk.megabytes(free)} free, and {count(trials_left, 'more trial')} would leave "
            f"{disk.megabytes(each * trials_left)}. `yb clean` frees room while it runs. "
            f"--yb-delete-passed and --yb-delete-workspace keep fewer source trees"
        )
