"""Which trials of a run will be reused, as far as is known before any of them starts."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.core.words import some
from pytest_youbencha.registry import PRE_EXECUTION, Registry
from pytest_youbencha.results.record import TrialKey
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.runner import checkout
from pytest_youbencha.runner.act import facets_of_work
from pytest_youbencha.session.session import Session
from pytest_youbencha.store import new_defaults, reuse
from pytest_youbencha.store.entries import Entry
from pytest_youbencha.store.identity import PLACES, IdentityBuilder, key_of, known_differences
from pytest_youbencha.store.new_defaults import Outdated, Reason


@dataclass(frozen=True)
class ReuseForecast:
    """What the store seems to hold of a trial."""

    is_likely: bool = False
    obstacle: str | None = None
    """Why the trial runs again although it is stored."""
    outdated: Outdated | None = None
    """Set if that is none of the user's doing."""


class Forecast:
    """By default it starts no program of an agent, so it cannot see a new version of a CLI."""

    def __init__(self, session: Session, allowed_repo_hosts: tuple[str, ...] = ()) -> None:
        self.asks_for_versions = False
        self._session = session
        self._allowed_repo_hosts = allowed_repo_hosts
        self._alike: dict[tuple[str, int], list[tuple[Trial, Registry]]] = defaultdict(list)
        """The run's trials, by prompt and attempt."""
        self._facets: dict[tuple[Path, TrialKey], dict[str, str]] = {}
        self._tasks: set[str] = set()
        self._of_other_tasks: dict[tuple[Path | None, int], list[Entry]] = {}

    def add(self, trial: Trial, registry: Registry) -> None:
        """Take note of a collected trial, whether or not this run or shard will start it."""
        self._alike[trial.task.prompt, trial.attempt].append((trial, registry))
        self._tasks.add(trial.task.name)

    def twins(self, trial: Trial, identity: Mapping[str, str]) -> list[TrialKey]:
        """Return the collected trials that could have an identity which `trial` has."""
        keys = []
        for other, registry in self._alike[trial.task.prompt, trial.attempt]:
            place = other.task.file, key_of(other)
            with suppress(TrialError):
                if place not in self._facets:
                    self._facets[place], _ = self._likely_identity(other, registry, fetch=False)
                if not known_differences(self._facets[place], identity):
                    keys.append(key_of(other))
        return sorted(keys)

    def of(self, trial: Trial, registry: Registry, *, fetch: bool = False) -> ReuseForecast:
        """Without `fetch`, a remote repository is read only from the cache."""
        if not trial.reuse or trial.rescore:
            return ReuseForecast()
        # The trial itself will report whatever is wrong with it.
        with suppress(TrialError):
            entries = self._session.store(trial.store).similar(key_of(trial))
            if entries := entries or self._under_other_names(trial):
                return self._compare(trial, registry, entries, fetch)
        return ReuseForecast()

    def outdated(self, trial: Trial, registry: Registry, *, fetch: bool) -> Outdated | None:
        """Return the stored trial that an upgrade would make the user pay for again."""
        if not trial.reuse or all(agent.costless for agent in registry.agents_of(trial)):
            return None
        entries = self._session.store(trial.store).similar(key_of(trial))
        if entries and new_defaults.not_accepted(trial, entries):
            return self.of(trial, registry, fetch=fetch).outdated
        return None

    def _under_other_names(self, trial: Trial) -> list[Entry]:
        """Return what is stored for tasks that this run lacks. One may be this task, renamed."""
        key = trial.store, trial.attempt
        if key not in self._of_other_tasks:
            entries = self._session.store(trial.store).of_attempt(trial.attempt)
            self._of_other_tasks[key] = [e for e in entries if e.key.task not in self._tasks]
        return self._of_other_tasks[key]

    def _compare(
        self, trial: Trial, registry: Registry, entries: Sequence[Entry], fetch: bool
    ) -> ReuseForecast:
        store = self._session.store(trial.store)
        facets, agents = self._likely_identity(trial, registry, fetch=fetch)
        matching = [e for e in entries if not known_differences(facets, e.record.identity)]
        if entry := next(filter(store.verify, reuse.share_of(trial, matching, self.twins)), None):
            with tempfile.TemporaryDirectory() as scratch:
                artifacts = store.fetch(entry, Path(scratch))
                return _inspect(trial, registry, facets, agents, entry, artifacts)
        former = facets
        if setup := trial.setup.former:
            former, _ = self._likely_identity(replace(trial, setup=setup), registry, fetch=fetch)
        obstacle = None
        own = next((entry for entry in entries if entry.key == key_of(trial)), None)
        if own and (changed := known_differences(facets, own.record.identity)):
            obstacle = f"it differs from the stored trial in {some(changed, 4)}"
        return ReuseForecast(False, obstacle, new_defaults.outdated(trial, facets, former, entries))

    def _likely_identity(
        self, trial: Trial, registry: Registry, *, fetch: bool
    ) -> tuple[dict[str, str], list[Agent]]:
        task, folder, pin = trial.task, trial.task.file.parent, self._session.pin
        places = dict.fromkeys(PLACES, "") | {"SUITE_DIR": str(folder), "TEST_CASE_NAME": ""}
        variables = Variables({**trial.variables, **places})
        agents = []
        for step in trial.setup.steps:
            agent = registry.agent(step.agent.type)(step.agent, variables)
            agent.variant = trial.setup.variant
            if self.asks_for_versions or not agent.paid:
                agent.get_ready(folder, Deadline(), pin)
            agents.append(agent)
        hooks = [PRE_EXECUTION[h.name](h.config, variables, folder) for h in task.pre_hooks]
        origin = None
        with suppress(TrialError):
            deadline, hosts = Deadline(trial.timeout_s), self._allowed_repo_hosts
            origin = checkout.origin_of(trial, variables, pin, deadline, hosts, offline=not fetch)
        builder = IdentityBuilder(trial, variables, Redactor(os.environ, trial.variables).named)
        return facets_of_work(builder, agents, hooks, origin), agents


def _inspect(
    trial: Trial,
    registry: Registry,
    facets: Mapping[str, str],
    agents: Sequence[Agent],
    entry: Entry,
    artifacts: Path,
) -> ReuseForecast:
    """Look in a stored trial with the right identity for a reason to run it again."""
    result = TrialResult.read(artifacts / "results.json")
    if not reuse.is_same_task(trial, result):
        return ReuseForecast()
    if not reuse.fits_timeout(trial, facets, result):
        return ReuseForecast(obstacle="the agent would not have ended so under today's timeout")
    reason = None
    if fault := reuse.why_outdated(trial, agents, artifacts):
        reason = Reason(f"in the stored trial {fault}")
    elif not entry.label.checks:
        # An entry of an earlier release is scored again if the rules of a check have changed.
        revised = any(registry.evaluator(c.evaluator).revision != 1 for c in trial.task.checks)
        redactor = Redactor(os.environ, trial.variables)
        if revised and not reuse.has_whole_patch(result, artifacts, redactor):
            reason = reuse.SECRET_IS_GONE
    if reason:
        return ReuseForecast(False, reason.cause, Outdated(entry.record, [reason]))
    return ReuseForecast(is_likely=True)
