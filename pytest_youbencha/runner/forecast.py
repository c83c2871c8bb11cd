"""Whether a trial will be reused, as far as is known with nothing started or fetched."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.core.trial import Pin, Trial
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.core.words import some
from pytest_youbencha.hooks.kinds import PRE_EXECUTION
from pytest_youbencha.registry import Registry
from pytest_youbencha.runner import checkout, identity, programs
from pytest_youbencha.runner.reuse import why_outdated
from pytest_youbencha.session.client import ControllerClient

_CANNOT_BE_SCORED = "a check's rules have changed, and the stored patch lacks a redacted secret"


@dataclass(frozen=True)
class ReuseForecast:
    """What the store seems to hold of a trial."""

    is_likely: bool = False
    obstacle: str | None = None
    """Why the trial runs again although it is stored."""


def likely_reuse(trial: Trial, registry: Registry, client: ControllerClient) -> ReuseForecast:
    with suppress(TrialError):
        if trial.reuse and (stored := client.stored_identities(trial)):
            now, agents = _likely_identity(trial, registry, client.pin)
            matching = [earlier for earlier in stored if identity.may_match(now, earlier)]
            if not matching:
                changed = some(identity.known_differences(now, stored[0]), 4)
                return ReuseForecast(obstacle=f"it differs from the stored trial in {changed}")
            entry = client.find(trial, identity.fingerprint(matching[0]))
            if entry and (reason := why_outdated(trial, agents, Path(entry.artifacts))):
                return ReuseForecast(obstacle=f"in the stored trial {reason}")
            if entry and entry.is_redacted_for_good and _has_revised_checks(trial, registry):
                return ReuseForecast(obstacle=_CANNOT_BE_SCORED)
            return ReuseForecast(is_likely=True)
    return ReuseForecast()


def _has_revised_checks(trial: Trial, registry: Registry) -> bool:
    """Say whether the rules of an evaluator have changed since release 1.0.0."""
    return any(registry.evaluator(check.evaluator).revision != 1 for check in trial.task.checks)


def _likely_identity(
    trial: Trial, registry: Registry, pin: Pin
) -> tuple[dict[str, str], list[Agent]]:
    task, folder = trial.task, trial.task.file.parent
    places = dict.fromkeys(identity.PLACES, "") | {"SUITE_DIR": str(folder), "TEST_CASE_NAME": ""}
    variables = Variables({**trial.variables, **places})
    agents = [registry.agent(step.agent.type)(step.agent, variables) for step in trial.setup.steps]
    for agent in agents:
        agent.variant = trial.setup.variant
        if not agent.paid:
            agent.get_ready(folder, Deadline(), pin)
    hooks = [PRE_EXECUTION[hook.name](hook.config, variables, folder) for hook in task.pre_hooks]
    origin = None
    with suppress(TrialError):
        origin = checkout.origin_of(trial, variables, pin, Deadline(), offline=True)
    describer = identity.Describer(trial, variables, Redactor(os.environ, trial.variables).named)
    scripts = [file for hook in hooks for file in hook.identity_files()]
    return describer.work(agents, scripts, origin) | programs.facets_of(trial, agents), agents
