"""A youBencha suite: one task, and the agents that try it."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.settings import ValidationContext, existing_file
from pytest_youbencha.core.trial import (
    AgentSpec,
    Reference,
    SandboxChoice,
    SandboxSpec,
    Setup,
    Source,
    Step,
    Task,
    setup_id,
    short_slug,
)
from pytest_youbencha.formats import entries, loader
from pytest_youbencha.formats.base import Format
from pytest_youbencha.formats.discovery import scores_a_folder
from pytest_youbencha.formats.suite_schema import SuiteFile, valid_tag
from pytest_youbencha.formats.validation import YamlNode, uses_a_secret, validate
from pytest_youbencha.options import Options
from pytest_youbencha.registry import POST_EVALUATION, PRE_EXECUTION, Registry
from pytest_youbencha.sandbox import auto
from pytest_youbencha.workspace import url_guard
from pytest_youbencha.workspace.origin import is_remote

DEFAULT_TIMEOUT_S = 300.0

_STAND_INS = ("command", "replay")
"""What these run or replay may differ from task to task, so their `model` is their label."""

_EFFORTS = frozenset({"none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"})


class YoubenchaFormat(Format):
    """What youBencha's kinds of file share: variables, and the limits in `.youbencharc`."""

    def __init__(self, path: Path, options: Options, document: Mapping[str, Any]) -> None:
        super().__init__(path, options)
        self.root = YamlNode.root(document, path)
        self.context = self.context_for(path)
        self.warnings = self.context.warnings
        rc = self.rc.values
        for_agent = _seconds(rc.agent.timeout_ms)
        self.fallbacks = {
            "timeout": _seconds(rc.timeout_ms) or DEFAULT_TIMEOUT_S + (for_agent or 0),
            "agent_timeout": for_agent,
            "max_parallel_checks": rc.evaluators.max_concurrent,
        }

    @classmethod
    def name_and_tags(cls, path: Path) -> tuple[str, list[str]]:
        try:
            document = loader.load(path)
        except ConfigError:
            return entries.name_of(path), []
        given, tags = document.get("tags"), []
        for tag in given if isinstance(given, list) else [given]:
            if isinstance(tag, str):
                with suppress(ValueError):
                    tags.append(valid_tag(tag))
        return entries.name_of(path, document.get("name")), tags

    def sandbox(self, task: Task, backend: SandboxChoice | None) -> SandboxSpec:
        spec = auto.resolve(self._sandbox_as_written(), backend)
        if spec.backend != "container" or spec.dockerfile:
            return spec
        for folder in (self.path.parent, self.options.project):
            if (folder / "Dockerfile").is_file():
                return replace(spec, dockerfile=folder / "Dockerfile")
        raise self.root["sandbox"].error(
            "a container needs a Dockerfile. Put one beside the suite or in the project's "
            "root, or name it: sandbox: {type: container, dockerfile: PATH}"
        )

    def _sandbox_as_written(self) -> SandboxSpec:
        return SandboxSpec()


class SuiteFormat(YoubenchaFormat):
    def __init__(self, path: Path, options: Options, keys: Mapping[str, Any] | None = None) -> None:
        """A Python test gives `keys` in place of a file, and calls its evaluators itself."""
        document = loader.load(path) if keys is None else keys
        super().__init__(path, options, document)
        root, context = self.root, self.context
        if scores_a_folder(document.keys()):
            cause = "this file scores a folder and is not a suite. Run it with `yb eval -c`"
            raise root["directory"].error(cause)
        self._has_checks = self.compares_variants = keys is None
        if not self._has_checks:
            context.warnings_are_errors = True
            document = {**document, "evaluators": ["git-diff"]}
        suite = self._suite = validate(SuiteFile, document, context)
        agent_nodes = [root["agent"][index] for index in range(len(suite.agent))]
        self._prompt, self._prompt_is_inline = entries.read_prompt(agent_nodes, context)
        self._agents = self._read_agents(agent_nodes)
        self._reference = self._read_reference()
        self.copy_in = list(
            entries.read_copy_in(suite.copy_in, root["copy_in"], context, options.project)
        )
        self.settings = {
            "attempts": suite.attempts,
            "timeout": _seconds(suite.timeout),
            "sandbox": suite.sandbox.type if suite.sandbox else None,
            "workspace_dir": self.folder(suite.workspace_dir, root["workspace_dir"]),
            "min_pass_rate": suite.min_pass_rate,
            "variants": entries.read_variants(root, context, options.project),
        }
        if suite.workspace_name:
            with root["workspace_name"].locate_errors():
                name = context.variables.expand(suite.workspace_name)
            self.workspace_name = short_slug(name) or self.workspace_name

    def setups(self, options: Options) -> list[Setup]:
        node, registry = self.root["agent"], self.options.registry
        with node.locate_errors():
            listed = isinstance(node.value, list)
            setups = _setups_of(self._agents, options, self.context, listed=listed)
            agents = {registry.agent(setup.steps[0].agent.type) for setup in setups}
            for agent in agents:
                self._refuse_unfit(agent)
        if any(agent.paid for agent in agents):
            self._refuse_short_timeout()
        return setups

    def tasks(self) -> list[Task]:
        suite, root, context = self._suite, self.root, self.context
        files = [root]
        checks = entries.read_checks(
            suite.evaluators if self._has_checks else [],
            root["evaluators"],
            self.options.registry,
            context,
            self._agents,
            has_reference=self._reference is not None,
            files_read=files,
        )
        task = Task(
            name=entries.name_of(self.path, suite.name),
            title=suite.name or entries.name_of(self.path),
            description=suite.description,
            file=self.path,
            project=self.options.project,
            config_hash=entries.config_hash(root.value),
            source=self._source(),
            prompt=self._prompt,
            prompt_has_variables=self._prompt_is_inline,
            checks=checks,
            reference=self._reference,
            start_patch=suite.start_patch,
            environment=suite.environment.spec() if suite.environment else None,
            pre_hooks=entries.read_hooks(
                suite.pre_execution, root["pre_execution"], PRE_EXECUTION, context
            ),
            post_hooks=entries.read_hooks(
                suite.post_evaluation, root["post_evaluation"], POST_EVALUATION, context
            ),
            tags=tuple(dict.fromkeys(suite.tags)),
            variable_places=entries.variable_places(*files),
        )
        return [task]

    def error_in_size(self, cause: str) -> ConfigError:
        return self.root["attempts" if self._suite.attempts else "agent"].error(cause)

    def _sandbox_as_written(self) -> SandboxSpec:
        suite, given = self._suite, self._suite.sandbox
        spec = SandboxSpec(allow_hosts=tuple(suite.allow_hosts), pass_env=tuple(suite.pass_env))
        if not given:
            return spec
        return replace(
            spec,
            dockerfile=given.dockerfile,
            cpus=given.cpus,
            memory_bytes=given.memory,
            pids=given.pids,
        )

    def _read_agents(self, nodes: Sequence[YamlNode]) -> list[AgentSpec]:
        written = self._suite.agent
        # The size is checked first, since making a huge matrix would take all the memory.
        self.refuse_too_many(sum(len(e.model or [None]) * len(e.effort or [None]) for e in written))
        return [
            spec
            for entry, node in zip(written, nodes, strict=True)
            for spec in entries.read_agents(entry, node, self.options.registry, self.context)
        ]

    def _read_reference(self) -> Reference | None:
        kind, value = self._suite.expected_source, self._suite.expected
        if kind is None or value is None:
            return None
        if kind == "patch":
            with self.root["expected"].locate_errors():
                value = str(existing_file(value, self.context))
        return Reference(kind, value)

    def _source(self) -> Source:
        suite = self._suite
        # A variable may hold a token or the whole URL. The guard runs again before any fetch.
        if is_remote(suite.repo) and "${" not in suite.repo.rpartition("@")[2]:
            allowed = self.options.allow_repo_hosts
            if why := url_guard.refusal(suite.repo, allowed, url_guard.no_resolver):
                raise self.root["repo"].error(why)
        return Source(suite.repo, suite.branch, suite.commit, suite.history)

    def _refuse_unfit(self, agent: type[Agent]) -> None:
        if agent.needs_prompt and not self._prompt:
            raise ValueError(
                f"{agent.name} needs a task. Add 'prompt' or 'prompt_file' under 'config'"
            )
        if agent.needs_reference and not self._reference:
            raise ValueError(
                f"{agent.name} needs a reference. Add 'expected_source' and 'expected'"
            )

    def _refuse_short_timeout(self) -> None:
        """Refuse `timeout: 1800`, which would pay for an agent and stop it after 1.8 s."""
        given = self.root["timeout"]
        if str(given.value).isdecimal() and (self._suite.timeout or 0) < 10_000:
            raise given.error(
                f"a bare number is in milliseconds, so the agent would be paid for and stopped at "
                f"once. Write {given.value}s for seconds, or {given.value}ms if that was meant"
            )


def _seconds(milliseconds: float | None) -> float | None:
    return None if milliseconds is None else milliseconds / 1000


def _setups_of(
    written: Sequence[AgentSpec],
    options: Options,
    context: ValidationContext,
    *,
    listed: bool,
) -> list[Setup]:
    """Return one setup for each agent. `listed` says that the suite's `agent` is a list."""
    if len(written) > 1 and len({_described(s, context.folder) for s in written}) < len(written):
        raise ValueError(
            "the same agent, model and options are listed twice. Use 'attempts' to repeat"
        )
    registry = options.registry
    by_id: dict[str, list[AgentSpec]] = {}
    chosen = [spec for spec in written if spec.type == options.agent] or written
    for spec, wanted in product(chosen, options.models or [None]):
        spec = _overridden(spec, options.agent, registry, context)
        model = wanted or _expanded_early(spec.model, context)
        if model is None and registry.agent(spec.type).paid:
            model = _expanded_early(options.default_model, context)
        effort, agent_name = (
            _expanded_early(spec.effort, context),
            _expanded_early(spec.agent_name, context),
        )
        spec = AgentSpec(spec.type, model, effort, agent_name, spec.config)
        with_options = spec.type not in _STAND_INS or (listed and model is None)
        by_id.setdefault(_id(spec, context, with_options=with_options), []).append(spec)
    return _told_apart(by_id, context)


def _told_apart(by_id: dict[str, list[AgentSpec]], context: ValidationContext) -> list[Setup]:
    setups: dict[str, Setup] = {}
    for usual, specs in by_id.items():
        # An option such as --yb-model can make several entries the same.
        alike = all(spec == specs[0] for spec in specs)
        for spec in specs:
            name = usual if alike else _id(spec, context, with_options=True)
            setup = Setup(name, (Step(spec),))
            if setups.setdefault(name, setup) != setup:
                raise ValueError(f"two different agents would both be called {name}. Rename one")
    return list(setups.values())


def _overridden(
    spec: AgentSpec, wanted: str | None, registry: Registry, context: ValidationContext
) -> AgentSpec:
    """Apply `--yb-agent`. The model and options that were meant for another type are dropped."""
    if wanted is None or wanted == spec.type:
        return spec
    try:
        agent = registry.agent(wanted)
        shared = {
            k: v for k, v in spec.config.items() if k in agent.Config.model_fields and k != "args"
        }
        config = validate(agent.Config, shared, context, key="config").plain()
    except ConfigError as error:
        raise ValueError(f"with --yb-agent {wanted}: {error.message}") from None
    return AgentSpec(
        wanted,
        effort=spec.effort if agent.has_effort else None,
        agent_name=spec.agent_name if agent.definition_folders else None,
        config=config,
    )


def _expanded_early(text: str | None, context: ValidationContext) -> str | None:
    """Expand the text now if that is possible, since a setup's id should name the real model."""
    if text is None or "${" not in text or uses_a_secret(text, context.variables):
        return text
    expanded = context.variables.expand(text, keep_unset=True)
    return text if "${" in expanded else expanded or None


def _id(spec: AgentSpec, context: ValidationContext, *, with_options: bool) -> str:
    """Make a setup's id of words, and add a digest unless they can be read in one way only."""
    options = spec.config if with_options else {}
    spelt = [
        f"{key}-{str(value).lower()}"
        for key, value in sorted(options.items())
        if "_" in key and re.fullmatch(r"True|False|(?!true$|false$)[a-z0-9.]{1,20}", str(value))
    ]
    named = ["agent", spec.agent_name] if spec.agent_name else []
    effort = spec.effort
    if effort and not spec.model:
        effort = f"effort-{effort}"
    words = [spec.type, spec.model, effort, *named, *spelt]
    if len(spelt) < len(options) or _could_be_misread(spec):
        values = [context.variables.expand(word or "", keep_unset=True) for word in words]
        described = _described(replace(spec, config=options), context.folder) + json.dumps(values)
        words.append(hashlib.sha256(described.encode()).hexdigest()[:8])
    return setup_id(*words)


def _could_be_misread(spec: AgentSpec) -> bool:
    """Whether an id is ambiguous, as the model `codex-max` is with `codex` at the effort `max`."""
    model_words = (spec.model or "").split("-")
    ends_like_an_effort = len(model_words) > 1 and model_words[-1] in _EFFORTS
    if spec.effort and spec.effort not in _EFFORTS:
        return True
    if ends_like_an_effort and not spec.effort:
        return True
    if not {"agent", "effort"}.isdisjoint(model_words):
        return True
    return bool(re.search(r"_|\$\{", f"{spec.model} {spec.agent_name}"))


def _described(spec: AgentSpec, folder: Path) -> str:
    def portable(value: Any) -> str:
        inside = isinstance(value, Path) and value.is_relative_to(folder)
        return str(value.relative_to(folder) if inside else value)

    values = [spec.type, spec.model, spec.effort, spec.agent_name, spec.config]
    return json.dumps(values, sort_keys=True, default=portable)
