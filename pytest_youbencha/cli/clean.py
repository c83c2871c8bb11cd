"""`yb clean`: free disk space. What was paid for goes only when it is asked for by name."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import click
from pydantic import TypeAdapter

from pytest_youbencha.cli.driver import config_option
from pytest_youbencha.cli.project import Project, read_project, trials_of
from pytest_youbencha.core import disk
from pytest_youbencha.core.cache import Cache, cache_to_oneself
from pytest_youbencha.core.durations import parse_duration
from pytest_youbencha.core.errors import ConfigError, shown
from pytest_youbencha.core.folders import DISCARDED, cache_folder, discard
from pytest_youbencha.core.nesting import LOCK_FILE, is_locked
from pytest_youbencha.core.settings import Size, resolve_path
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.formats.folder import DEFAULT_OUTPUT_DIR
from pytest_youbencha.formats.rc import load_rc
from pytest_youbencha.options import DEFAULT_WORKSPACE_DIR
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.sandbox import leftovers
from pytest_youbencha.store.claims import CLAIMS
from pytest_youbencha.store.entries import CONTENTS, is_store
from pytest_youbencha.store.store import default_stores
from pytest_youbencha.workspace.run_folder import RunFolder

_KEPT_IN_CACHE = (Cache.HARVESTS, Cache.OUTPUTS, Cache.SANDBOXES)
"""Small records that cannot be made again."""


@dataclass(frozen=True)
class _Item:
    """What is kept or removed as a whole: a run, a stored trial, or one thing in the cache."""

    paths: Sequence[Path]
    last_used: float


@dataclass(frozen=True)
class _Limits:
    older_than: float
    max_size: int | None

    def __bool__(self) -> bool:
        return bool(self.older_than) or self.max_size is not None

    def beyond(self, items: Iterable[_Item]) -> list[Path]:
        """Return what is too old, and the least recently used of what does not fit."""
        doomed: list[Path] = []
        size = 0
        for item in sorted(items, key=lambda item: item.last_used, reverse=True):
            if self.max_size is not None:
                size += sum(map(disk.used_bytes, item.paths))
            too_old = 0 < self.older_than <= time.time() - item.last_used
            too_large = self.max_size is not None and size > self.max_size
            if too_old or too_large or not self:
                doomed += item.paths
        return doomed


def _size(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    try:
        return TypeAdapter(Size).validate_python(text)
    except ValueError:
        raise click.BadParameter(f"'{text}' is not a size. Write it like 500MiB or 2GiB.") from None


def _age(_context: click.Context, _option: click.Parameter, text: str | None) -> float:
    try:
        return parse_duration(text) if text else 0
    except ValueError:
        raise click.BadParameter(f"'{text}' is not an age. Write it like 7d or 12h.") from None


@click.command("clean")
@config_option("Clean where these suites or evaluations write. Repeatable.")
@click.option("-w", "--workspace-dir", type=click.Path(path_type=Path), help="Clean this one.")
@click.option("--older-than", callback=_age, metavar="AGE", help="Only what is unused this long.")
@click.option(
    "--max-size",
    callback=_size,
    metavar="SIZE",
    help="Keep this much of the runs, and of the cache and the store: what was used last.",
)
@click.option("--artifacts", is_flag=True, help="Remove whole run folders, with their results.")
@click.option(
    "--cache", is_flag=True, help="Remove fetched repositories, CLIs and environments too."
)
@click.option("--store", is_flag=True, help="Remove the project's stored trials too. Asks first.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
def command(
    configs: Sequence[str],
    workspace_dir: Path | None,
    older_than: float,
    max_size: int | None,
    artifacts: bool,
    cache: bool,
    store: bool,
    yes: bool,
    dry_run: bool,
) -> None:
    """Remove the source trees of finished runs. Artifacts, the store and running trials stay."""
    limits = _Limits(older_than, max_size)
    project = read_project(configs)
    if not dry_run:
        leftovers.tidy_up()
    runs = _runs_in([workspace_dir.absolute()] if workspace_dir else _workspaces(project))
    busy = [run for run in runs if _is_running(run)]
    for run in busy:
        click.echo(f"kept {shown(run.path)}: it is running")
    ended = [run for run in runs if run not in busy]
    doomed = limits.beyond(
        _Item(list(_removable(run, artifacts)), run.lock.stat().st_mtime) for run in ended
    )
    if not (cache or store):
        _remove(doomed, dry_run)
        return
    stores = _stores(project) if store else []
    # The lock is not held during the question, which may wait for hours.
    with cache_to_oneself():
        _refuse_while_running(runs, stores)
        asked_about = _trials_in(stores)
    for folder in stores:
        paid_for = _beyond_limits_in_store(folder, limits)
        if paid_for and not (yes or dry_run):
            what = f"{len(paid_for):,} of them" if limits else "them"
            click.confirm(f"{folder} holds results that were paid for. Remove {what}?", abort=True)
        doomed += paid_for
    with cache_to_oneself():
        _refuse_while_running(runs, stores)
        if _trials_in(stores) != asked_about:
            raise ConfigError("a run has used the store meanwhile, so nothing was removed")
        if cache:
            doomed += _beyond_limits_in_cache(limits)
        _remove(doomed, dry_run)


def _beyond_limits_in_cache(limits: _Limits) -> list[Path]:
    """Go by the names of our folders, since the user may keep other things in the cache too."""
    parts = [part for part in Cache if part not in _KEPT_IN_CACHE]
    interrupted = list(cache_folder().glob(f"{DISCARDED}*"))
    if not limits:
        return [*interrupted, *(part.path for part in parts)]
    items = []
    for part in parts:
        # Each version of a CLI is a thing of its own.
        for path in part.path.glob("*/*" if part == Cache.CLIS else "*"):
            if path.suffix != ".lock" and path.name != "locks":
                items.append(_Item([path], path.lstat().st_mtime))
    return [*interrupted, *limits.beyond(items)]


def _trials_in(stores: Iterable[Path]) -> dict[Path, int]:
    """Return each stored trial with the time of its last use."""
    return {path: path.lstat().st_mtime_ns for store in stores for path in store.glob("trials/*/*")}


def _beyond_limits_in_store(folder: Path, limits: _Limits) -> list[Path]:
    if not limits:
        return [*folder.glob(f"{DISCARDED}*"), *(folder / name for name in CONTENTS)]
    entries = (folder / "trials").glob("*/*")
    return limits.beyond(_Item([path], path.lstat().st_mtime) for path in entries)


def _workspaces(project: Project) -> list[Path]:
    if trials := trials_of(project):
        return [trial.workspace_dir for trial in trials]
    options = project.options
    rc = load_rc(options.started_in, options.project).values
    texts = filter(
        None, (rc.workspace_dir, rc.output_dir, DEFAULT_WORKSPACE_DIR, DEFAULT_OUTPUT_DIR)
    )
    named = [resolve_path(Variables(rc.variables).expand(t), options.started_in) for t in texts]
    given = (options.workspace_dir, options.ini.get("workspace_dir"))
    return [*filter(None, given), *named]


def _runs_in(workspaces: Sequence[Path]) -> list[RunFolder]:
    locks = sorted({lock for folder in set(workspaces) for lock in folder.glob(f"*/{LOCK_FILE}")})
    return [RunFolder(lock.parent) for lock in locks if not lock.parent.is_symlink()]


def _is_running(run: RunFolder) -> bool:
    """A trial writes to its lock file only once it has locked it."""
    status = run.lock.stat()
    return run.in_use() or (not status.st_size and time.time() - status.st_mtime < 60)


def _removable(run: RunFolder, artifacts: bool) -> Iterator[Path]:
    yield run.scratch
    if artifacts:
        yield run.path
        return
    yield from (run.work, run.expected, *run.path.glob(f"{DISCARDED}*"))
    if _is_the_only_copy(run):
        click.echo(f"kept {shown(run.modified)}: no patch has all of the agent's work")
    else:
        yield run.modified


def _is_the_only_copy(run: RunFolder) -> bool:
    """As after a kill, a change over the size limit, or a patch that had to be redacted."""
    if not run.modified.exists():
        return False
    if not run.patch.exists():
        return any((run.artifacts / name).exists() for name in ("agent", "steps"))
    with suppress(ConfigError):
        change = TrialResult.read(run.results).change
        return change is not None and change.redacted
    return False


def _refuse_while_running(runs: Sequence[RunFolder], stores: Sequence[Path]) -> None:
    """Look for trials that hold no lock on this cache, as those of a run with another one."""
    claims = [path for store in stores for path in (store / CLAIMS).glob("*/*")]
    if any(map(_is_running, runs)) or any(map(is_locked, claims)):
        raise ConfigError("a trial is running, and needs the cache and the store. Wait for it")


def _stores(project: Project) -> list[Path]:
    chosen = {project.options.store or trial.store for trial in trials_of(project)}
    stores = set()
    for store in chosen or [project.options.store]:
        stores.update([store] if store else default_stores(project.options.project))
    return sorted(filter(is_store, stores))


def _remove(paths: Sequence[Path], dry_run: bool) -> None:
    paths = list(filter(os.path.lexists, dict.fromkeys(paths)))
    total = 0
    for path in paths:
        total += disk.used_bytes(path)
        if not dry_run:
            discard(path)
        click.echo(f"{'would remove' if dry_run else 'removed'} {shown(path)}")
    freed = f"{disk.megabytes(total)} {'would be ' if dry_run else ''}freed"
    click.echo(freed if paths else "nothing to remove")
