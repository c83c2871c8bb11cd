"""A youBencha suite becomes trials: one, or more with a matrix or attempts."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.settings import Reading, resolve_path
from pytest_youbencha.core.trial import Setup, Task, Trial, short_slug, trial_label
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.formats import entries, loader
from pytest_youbencha.formats.berbench.pricing import user_rates
from pytest_youbencha.formats.entries import Spot
from pytest_youbencha.formats.kinds import scores_a_folder
from pytest_youbencha.formats.rc import RcFile, load_rc
from pytest_youbencha.formats.request import (
    DEFAULT_WORKSPACE_DIR,
    Loaded,
    Request,
    first,
)
from pytest_youbencha.formats.suite_schema import SuiteFile
from pytest_youbencha.formats.suite_task import SuiteParts, refuse_too_many
from pytest_youbencha.formats.validation import validate

DEFAULT_TIMEOUT_S = 300.0


class SuiteReader:
    """Reads the suites of one run, with what they all share read once."""

    def __init__(self, request: Request) -> None:
        self.request = request
        rc = load_rc(request.started_in, request.project)
        self.rc: RcFile = rc.values
        self._pending_warnings = rc.warnings
        self._rates = user_rates()
        self._keys = entries.keys_elsewhere(request.registry)

    def reading(self, path: Path) -> Reading:
        warnings, self._pending_warnings = self._pending_warnings, []
        variables = Variables({**self.rc.variables, "SUITE_DIR": str(path.parent)})
        return Reading(path.parent, variables, self._keys, warnings)

    def load(self, path: Path) -> Loaded:
        document = loader.load(path)
        if scores_a_folder(document.keys()):
            cause = "this file scores a folder and is not a suite. Run it with `yb eval -c`"
            raise ConfigError(cause, document.place_of("directory"), "directory")
        return self.read(document, path)

    def read(self, document: Mapping[str, Any], path: Path, *, with_checks: bool = True) -> Loaded:
        """Without checks, for a Python test that will call its evaluators itself."""
        reading = self.reading(path)
        root = Spot(document, getattr(document, "place", Place(path)))
        given = document if with_checks else {**document, "evaluators": ["git-diff"]}
        suite = validate(SuiteFile, given, reading)
        parts = SuiteParts(suite, root, reading, self.request)
        task, setups = parts.task_and_setups(path, self.rc.agent.model, with_checks)
        attempts = (
            first(self.request.options.attempts, suite.attempts, self.request.defaults.attempts)
            or 1
        )
        refuse_too_many(attempts * len(setups), root["attempts"])
        self._warn_of_short_timeout(parts, setups)
        template = self._trial(parts, task, setups[0])
        single = attempts == 1 and len(setups) == 1
        trials = [
            replace(template, setup=setup, attempt=n, label="" if single else trial_label(setup, n))
            for n in range(1, attempts + 1)
            for setup in setups
        ]
        return Loaded(trials, warnings=reading.warnings)

    def _warn_of_short_timeout(self, parts: SuiteParts, setups: list[Setup]) -> None:
        """`timeout: 1800` would pay for an agent and stop it after 1.8 s."""
        given, registry = parts.root["timeout"], self.request.registry
        bare = str(given.value).isdecimal() and (parts.suite.timeout or 0) < 10_000
        if bare and any(registry.agent(setup.steps[0].agent.type).paid for setup in setups):
            cause = f"timeout is in milliseconds. Write {given.value}s if you meant seconds"
            parts.reading.warnings.append((given.place, cause))

    def _trial(self, parts: SuiteParts, task: Task, setup: Setup) -> Trial:
        suite, rc, request = parts.suite, self.rc, self.request
        options, defaults = request.options, request.defaults
        keep = rc.keep_workspace is not False
        limit = first(options.timeout_s, _seconds(suite.timeout), defaults.timeout_s)
        for_agent = None if limit else _seconds(rc.agent.timeout_ms)
        return Trial(
            task,
            setup,
            workspace_dir=options.workspace_dir
            or self.folder(suite.workspace_dir, parts.root["workspace_dir"])
            or defaults.workspace_dir
            or self.folder(rc.workspace_dir, parts.root)
            or request.started_in / DEFAULT_WORKSPACE_DIR,
            timeout_s=limit or _seconds(rc.timeout_ms) or DEFAULT_TIMEOUT_S + (for_agent or 0),
            agent_timeout_s=for_agent,
            sandbox=parts.sandbox(),
            workspace_name=short_slug(parts.expanded("workspace_name") or "") or "run",
            delete_workspace=bool(
                first(options.delete_workspace, defaults.delete_workspace, not keep)
            ),
            reuse=request.resume and not request.fresh,
            rates=self._rates,
            variables=rc.variables,
            max_parallel_checks=rc.evaluators.max_concurrent,
        )

    def folder(self, text: str | None, spot: Spot) -> Path | None:
        """A folder named relative to where the run was started."""
        if text is None:
            return None
        with spot.blamed():
            return resolve_path(Variables(self.rc.variables).expand(text), self.request.started_in)


def _seconds(milliseconds: float | None) -> float | None:
    return None if milliseconds is None else milliseconds / 1000
