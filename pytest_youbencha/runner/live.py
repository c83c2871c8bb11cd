"""Calls of an agent with no task: to try its login before a run, or to ask it a question."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.agents.cli import CliAgent
from pytest_youbencha.agents.mcp import servers_copied_in
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.core.trial import (
    AgentSpec,
    McpServer,
    SandboxSpec,
    Setup,
    Source,
    Step,
    Task,
    Trial,
    setup_id,
)
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.evaluators.base import Plan
from pytest_youbencha.registry import Registry
from pytest_youbencha.sandbox import auto
from pytest_youbencha.store.identity import PLACES

PROMPT = "This is a test of the connection. Reply with the word OK, and use no tools."
_ANSWER_SECONDS = 180


def live_trials(trials: Iterable[Trial], registry: Registry, folder: Path) -> list[Trial]:
    """Return one trial for each way in which `trials` call a paid agent, judges included.

    The new trials work in `folder`.
    """
    found: dict[str, Trial] = {}
    judged: set[Path] = set()
    for trial in trials:
        setup = trial.setup
        calls = [replace(setup, steps=(Step(step.agent),)) for step in setup.steps]
        if len(calls) > 1:
            named = zip(calls, setup.steps, strict=True)
            calls = [replace(call, id=f"{setup.id}-{step.name}") for call, step in named]
        if trial.task.file not in judged:
            judged.add(trial.task.file)
            for spec in _judges(trial, registry):
                calls.append(Setup(setup_id("judge", spec.type, spec.model), (Step(spec),)))
        for call in calls:
            spec = call.steps[0].agent
            key = repr((spec, servers_of(call, registry), _walls(trial)))
            if registry.agent(spec.type).paid and key not in found:
                found[key] = smallest(trial, call, registry, folder)
    return list(found.values())


def servers_of(setup: Setup, registry: Registry) -> list[McpServer | str]:
    """Return the MCP servers that must start for a setup's first agent."""
    variant, kind = setup.variant, registry.agent(setup.steps[0].agent.type)
    if not variant:
        return []
    files = kind.mcp_files if issubclass(kind, CliAgent) else ()
    return [*variant.mcp_servers, *servers_copied_in(variant, files, None)]


def plain_trial(kind: str, project: Path, folder: Path) -> Trial:
    """Return a trial of a CLI with its default model and sandbox, for a user with no suite."""
    task = Task("doctor", project / "doctor", project, Source(str(folder)), PROMPT, checks=())
    sandbox = auto.resolve(SandboxSpec(), None)
    return Trial(task, Setup(kind, (Step(AgentSpec(kind)),)), folder, sandbox=sandbox)


def _walls(trial: Trial) -> object:
    """Tasks differ in their Dockerfiles and limits, which do not decide whether a login works."""
    return trial.sandbox.backend, trial.sandbox.allow_hosts, trial.sandbox.pass_env


def _judges(trial: Trial, registry: Registry) -> Iterator[AgentSpec]:
    variables = Variables(dict.fromkeys(PLACES, "") | dict(trial.variables))

    def make_agent(spec: AgentSpec) -> Agent:
        return registry.agent(spec.type)(spec, variables)

    plan = Plan(trial, variables, Redactor(), Deadline(60), lambda _, ask: ask(), make_agent)
    for check in trial.task.checks:
        kind = registry.evaluator(check.evaluator)
        specs = [AgentSpec(name) for name in kind.agents_used(check.config)]
        if specs:
            # A judge that cannot get ready tells why in its own trial.
            with suppress(TrialError):
                evaluator = kind(kind.Config.expanded(check.config, variables))
                evaluator.get_ready(plan)
                specs = [judge.spec for judge in evaluator.agents()]
        yield from specs


def smallest(trial: Trial, setup: Setup, registry: Registry, folder: Path) -> Trial:
    """Return one call of a setup's first agent in the sandbox of `trial`, with no task."""
    spec, variant = setup.steps[0].agent, setup.variant
    kind = registry.agent(spec.type)
    env = {**dict(kind.fail_fast), **spec.env} if issubclass(kind, CliAgent) else spec.env
    task = replace(trial.task, prompt=PROMPT, checks=(), reference=None, post_hooks=())
    # An image is built from the checkout, and an MCP server may be part of it.
    if trial.sandbox.backend != "container" and not servers_of(setup, registry):
        empty = folder / "source"
        empty.mkdir(parents=True, exist_ok=True)
        (empty / "README.md").write_text("A test of the connection.\n")
        task = Task(task.name, task.file, task.project, Source(str(empty)), PROMPT, checks=())
        variant = variant and replace(variant, copy_in=())
    step = Step(replace(spec, agent_name=None, env=env))
    return Trial(
        task,
        Setup(setup.id, (step,), variant),
        folder / "runs",
        agent_timeout_s=_ANSWER_SECONDS,
        sandbox=trial.sandbox,
        rates=trial.rates,
        variables=trial.variables,
    )
