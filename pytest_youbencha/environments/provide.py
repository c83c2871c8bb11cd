"""Takes a task's environment from the cache, or builds it there: once, under a lock."""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from pytest_youbencha.core.errors import shown
from pytest_youbencha.core.folders import remove, write_atomically
from pytest_youbencha.environments import cache, toolchains
from pytest_youbencha.environments.build import Build, BuildJob, Interpreter
from pytest_youbencha.environments.cache import CacheEntry
from pytest_youbencha.environments.environment import Environment
from pytest_youbencha.environments.outputs import BuiltFiles
from pytest_youbencha.environments.plan import BuildPlan
from pytest_youbencha.environments.python import venv
from pytest_youbencha.environments.recipe import BuildError
from pytest_youbencha.environments.validated import Validated


def provide(plan: BuildPlan, job: BuildJob) -> Environment:
    """Return the environment, which the caller closes. Raises BuildError if it cannot be had."""
    validated = Validated.read(plan.task.installed)
    plan = replace(plan, recipe=validated.with_its_python(plan.recipe))
    environment = _provide(plan, job)
    if plan.recipe.pythons and validated.packages:
        from_index = set(venv.from_index(environment.contents.root / ".venv"))
        if corrections := validated.corrections(environment.record, from_index):
            environment.close()
            environment = _provide(replace(plan, recipe=plan.recipe.then(corrections)), job)
    # The record on disk is written already, so this concerns one trial only.
    if lacking := validated.differences(environment.record):
        environment.record.warnings.append(lacking)
    return environment


def _provide(plan: BuildPlan, job: BuildJob) -> Environment:
    interpreter = _interpreter(plan, job)
    versions = toolchains.versions(plan.recipe.tools, job.sandbox, job.deadline)
    python = {"python": interpreter.path or interpreter.version} if interpreter else {}
    key = plan.key(job.sandbox.spec, versions | python, job.variables)
    shared, own = CacheEntry.named(key), CacheEntry.named(f"{key}-{plan.tree[:12]}")
    try:
        environment = _open(shared, plan, job) or _open(own, plan, job)
        if not environment:
            job.announce()
            with job.deadline.holding(cache.lock_file(key), "another trial built the environment"):
                environment = _open(shared, plan, job) or _open(own, plan, job)
                if not environment:
                    with _giving_up_after_two_failures(key, job):
                        environment = _build(Build(plan, job, interpreter, versions), shared, own)
    except OSError as error:
        raise BuildError(
            f"cannot keep it in {shown(cache.folder())}: {error.strerror or error}",
            "Free some space with `yb clean --cache`, or set YB_CACHE_DIR to another folder",
        ) from error
    for release in _later_releases(environment):
        environment.close()
        raise BuildError(
            f"it holds {release}, a later release of the project itself, which may have the fix",
            "Pin what depends on the project to older versions under 'environment.setup'",
        )
    return environment


@contextmanager
def _giving_up_after_two_failures(key: str, job: BuildJob) -> Iterator[None]:
    """Repeat the error of a build that has failed twice in this run. Once may be the network."""
    file, run_id, failures = cache.folder() / f"{key}.failed", job.run_id(), 0
    with suppress(OSError, ValueError, KeyError):
        earlier = json.loads(file.read_bytes())[run_id]
        failures = earlier["times"]
        if failures >= 2:
            log = Path(earlier["log"]) if earlier["log"] else None
            raise BuildError(**earlier["error"], log=log)
    try:
        yield
    except BuildError as error:
        about = {
            name: getattr(error, name) for name in ("cause", "remedy", "tail", "refused_hosts")
        }
        failure = {"times": failures + 1, "log": str(error.log or ""), "error": about}
        write_atomically(file, job.redactor.text(json.dumps({run_id: failure})))
        raise
    file.unlink(missing_ok=True)


def _interpreter(plan: BuildPlan, job: BuildJob) -> Interpreter | None:
    recipe = plan.recipe
    if not recipe.pythons:
        return None
    present = toolchains.pythons(job.sandbox, job.deadline)
    for version in recipe.pythons:
        if version in present:
            return Interpreter(version, present[version])
    instead = next(((v, present[v]) for v in recipe.distant_pythons if v in present), None)
    # uv has nothing older than 3.8 to download.
    wanted = next((version for version in recipe.pythons if version != "3.7"), recipe.pythons[0])
    return Interpreter(wanted, None, instead)


def _open(
    entry: CacheEntry, plan: BuildPlan, job: BuildJob, *, was_built: bool = False
) -> Environment | None:
    """Return the cached environment, or None if it is not there or can no longer be used."""
    if (hold := entry.hold()) is None:
        return None
    with ExitStack() as on_failure:
        on_failure.callback(os.close, hold)
        record = entry.record()
        if not record or not all(map(os.path.exists, record.interpreters)):
            return None
        try:
            contents = BuiltFiles.load(entry.path)
        except (OSError, ValueError):
            return None
        on_failure.pop_all()
    return Environment(plan, entry, record, contents, job.variables, was_built, hold)


def _build(build: Build, shared: CacheEntry, own: CacheEntry) -> Environment:
    limit = cache.limit()
    cache.remove_unused()
    draft = CacheEntry.named(f"building-{uuid.uuid4().hex[:12]}")
    draft.path.mkdir(parents=True)
    hold = draft.hold()
    try:
        with cache.keeping_downloads():
            entry = shared if build.run(draft) else own
        if entry.path.exists():
            entry.set_aside().remove_if_free()
        draft.path.rename(entry.path)
        environment = _open(entry, build.plan, build.job, was_built=True)
    finally:
        remove(draft.path)
        if hold is not None:
            os.close(hold)
    if not environment:
        raise BuildError(
            "it was built with a Python that is gone now",
            "Make virtual environments with a Python that stays, or with 'environment.python'",
            log=build.job.log,
        )
    if removed := cache.shrink_to(limit):
        environment.record.warnings.append(removed)
    return environment


def _later_releases(environment: Environment) -> Iterator[str]:
    """Yield the releases of the project, later than the commit, that a test tool brought along."""
    plan = environment.plan
    for package in plan.packages:
        # A version such as 0.0.0-development says that releases are numbered elsewhere.
        is_numbered = re.match(r"(?!0\.0\.0)\d+\.\d+", package.version)
        for installed in environment.record.packages.get(package.kind, ()):
            name, _, version = installed.rpartition(" ")
            if name != package.name:
                continue
            if plan.task.packages_as_of:
                # That date is after the fix, so only a lower number shows a release to be older.
                may_have_the_fix = not (is_numbered and _is_later(package.version, version))
            else:
                may_have_the_fix = bool(is_numbered) and _is_later(version, package.version)
            if may_have_the_fix:
                yield installed


def _is_later(version: str, than: str) -> bool:
    try:
        return Version(version.partition("-")[0]) > Version(than.partition("-")[0])
    except InvalidVersion:
        return False
