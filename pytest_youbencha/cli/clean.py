"""`yb clean`: free disk space. What was paid for goes only when it is asked for by name."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import click

from pytest_youbencha.cli.pytest_args import config_option
from pytest_youbencha.cli.session import Project, read_project, trials_of
from pytest_youbencha.core.durations import parse_duration
from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.folders import STORE_MARKER, cache_folder, remove
from pytest_youbencha.core.settings import resolve_path
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.formats.folder import DEFAULT_OUTPUT_DIR
from pytest_youbencha.formats.rc import load_rc
from pytest_youbencha.formats.request import DEFAULT_WORKSPACE_DIR
from pytest_youbencha.results.jsonfile import read_json
from pytest_youbencha.results.store import default_store, is_store
from pytest_youbencha.workspace.run_folder import RunFolder
from pytest_youbencha.workspace.scan import LOCK_FILE

# By name, since these folders may be ones that the user keeps other things in too.
_IN_CACHE = ("clis", "images", "layers", "packs", "repos", "scratch", "starts")
_IN_STORE = ("trials", "history.jsonl", STORE_MARKER)
_DAY = 86_400


def _age(_context: click.Context, _option: click.Parameter, text: str | None) -> float:
    try:
        return parse_duration(text) if text else 0
    except ValueError:
        raise click.BadParameter(f"'{text}' is not an age. Write it like 7d or 12h.") from None


@click.command("clean")
@config_option("Clean where these suites or evaluations write. Repeatable.")
@click.option("-w", "--workspace-dir", type=click.Path(path_type=Path), help="Clean this one.")
@click.option("--older-than", callback=_age, metavar="AGE", help="Only older runs: 7d, 12h.")
@click.option("--artifacts", is_flag=True, help="Remove whole run folders, with their results.")
@click.option("--cache", is_flag=True, help="Remove fetched repositories and installed CLIs too.")
@click.option("--store", is_flag=True, help="Remove the project's stored trials too. Asks first.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
def command(
    configs: Sequence[str],
    workspace_dir: Path | None,
    older_than: float,
    artifacts: bool,
    cache: bool,
    store: bool,
    yes: bool,
    dry_run: bool,
) -> None:
    """Remove the source trees of finished runs. Artifacts, the store and running trials stay."""
    if older_than and (cache or store):
        raise click.UsageError("--older-than is for run folders. Drop --cache and --store.")
    project = read_project(configs)
    runs = _runs_in([workspace_dir.absolute()] if workspace_dir else _workspaces(project))
    busy = [run for run in runs if _is_running(run)]
    for run in busy:
        click.echo(f"kept {shown(run.path)}: it is running")
    ended = [run for run in runs if run not in busy]
    old = [run for run in ended if time.time() - run.lock.stat().st_mtime >= older_than]
    doomed = [path for run in old for path in _removable(run, artifacts)]
    if cache or store:
        _refuse_while_running(bool(busy), ended)
    doomed += [cache_folder() / name for name in _IN_CACHE] if cache else []
    for folder in _stores(project) if store else ():
        if not (yes or dry_run):
            click.confirm(f"{folder} holds results that were paid for. Remove them?", abort=True)
        doomed += [folder / name for name in _IN_STORE]
    _remove(list(filter(os.path.lexists, dict.fromkeys(doomed))), dry_run)


def _workspaces(project: Project) -> list[Path]:
    if trials := trials_of(project):
        return [trial.workspace_dir for trial in trials]
    request = project.request
    rc = load_rc(request.started_in, request.project).values
    texts = filter(
        None, (rc.workspace_dir, rc.output_dir, DEFAULT_WORKSPACE_DIR, DEFAULT_OUTPUT_DIR)
    )
    named = [resolve_path(Variables(rc.variables).expand(t), request.started_in) for t in texts]
    return [*filter(None, (request.options.workspace_dir, request.defaults.workspace_dir)), *named]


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
    yield from (run.work, run.expected)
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
    with suppress(ConfigError, KeyError, TypeError):
        return bool(read_json(run.results)["change"]["redacted"])
    return False


def _refuse_while_running(busy_here: bool, ended: Sequence[RunFolder]) -> None:
    """Other projects share the cache. Each running trial has a scratch folder there."""
    dead = {run.scratch for run in ended}
    for scratch in set((cache_folder() / "scratch").glob("*")) - dead:
        if time.time() - scratch.stat().st_mtime < _DAY:
            cause = "a trial seems to be running. Wait for it, or if none is, delete this folder"
            raise ConfigError(cause, Place(scratch))
    if busy_here:
        raise ConfigError("a trial is running, and needs the cache and the store. Wait for it")


def _stores(project: Project) -> list[Path]:
    chosen = {project.options.store or trial.store for trial in trials_of(project)}
    usual = default_store(project.request.project)
    return sorted(filter(is_store, {store or usual for store in chosen or [project.options.store]}))


def _remove(paths: Sequence[Path], dry_run: bool) -> None:
    total = 0
    for path in paths:
        total += _size(path)
        if not dry_run:
            remove(path)
        click.echo(f"{'would remove' if dry_run else 'removed'} {shown(path)}")
    freed = f"{total / 2**20:,.1f} MiB {'would be ' if dry_run else ''}freed"
    click.echo(freed if paths else "nothing to remove")


def _size(path: Path) -> int:
    inside = (Path(top, name) for top, _, names in os.walk(path) for name in names)
    return sum(
        file.lstat().st_blocks * 512 for file in (path, *(() if path.is_symlink() else inside))
    )
