"""A trial's identity, as far as it can be known with no agent started and nothing fetched."""

import os
from contextlib import suppress

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.core.trial import Pin, Trial
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.hooks.kinds import PRE_EXECUTION
from pytest_youbencha.registry import Registry
from pytest_youbencha.runner import checkout, identity, programs


def likely_identity(trial: Trial, registry: Registry, pin: Pin) -> dict[str, str]:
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
    return describer.work(agents, scripts, origin) | programs.facets_of(trial, agents)
