"""The entries that several kinds of file share: agents, evaluators, hooks, variants and files.

An entry's `config` is validated by the agent, evaluator or hook that the entry names.
"""

import hashlib
import itertools
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.errors import Place, shown, unknown
from pytest_youbencha.core.settings import LocatedDict, LocatedList, ValidationContext, resolve_path
from pytest_youbencha.core.textfile import read_text
from pytest_youbencha.core.trial import (
    AgentSpec,
    CheckSpec,
    CopyIn,
    HookSpec,
    McpServer,
    Variant,
    short_slug,
    slug,
)
from pytest_youbencha.core.variables import names_in
from pytest_youbencha.evaluators.base import Evaluator
from pytest_youbencha.formats import loader
from pytest_youbencha.formats import suite_schema as schema
from pytest_youbencha.formats.validation import YamlNode, validate
from pytest_youbencha.hooks.base import Hook
from pytest_youbencha.registry import POST_EVALUATION, Registry

MAX_NAME_BYTES = 150
"""The limit on an evaluator's name, since folders are named after it."""

_PROMPT_KEYS = ("prompt", "prompt_file")
_PROSE = frozenset({"description", "prompt"})


def keys_elsewhere(registry: Registry) -> dict[str, str]:
    """Return where each key of a suite belongs, for the error when it stands somewhere else."""
    homes: list[tuple[type[BaseModel], str]] = [
        (schema.SuiteFile, "at the top level"),
        (schema.AgentEntry, "under 'agent'"),
        (schema.Prompt, "under 'agent.config'"),
        (schema.EvaluatorEntry, "in an entry of 'evaluators'"),
        *((e.Config, f"under the 'config' of {name}") for name, e in registry.evaluators.items()),
        *((a.Config, f"under 'agent.config' for {name}") for name, a in registry.agents.items()),
        *(
            (h.Config, f"under the 'config' of a {name} hook")
            for name, h in POST_EVALUATION.items()
        ),
    ]
    if git_diff := registry.evaluators.get("git-diff"):
        limits = getattr(git_diff.Config.model_fields.get("assertions"), "annotation", None)
        homes += [(limits, "under the 'config.assertions' of git-diff")] if limits else []
    places: dict[str, list[str]] = {}
    for model, where in homes:
        for name, field in model.model_fields.items():
            places.setdefault(field.alias or name, []).append(where)
    # These two are prose or labels wherever they stand, and switch nothing off.
    harmless = ("description", "message")
    return {key: ", or ".join(where[:3]) for key, where in places.items() if key not in harmless}


def read_prompt(agents: Sequence[YamlNode], context: ValidationContext) -> tuple[str, bool]:
    """Return the task's prompt, and whether it is inline. Agents of a matrix share it."""
    found: tuple[str, bool] | None = None
    for agent in agents:
        node = agent["config"].only(*_PROMPT_KEYS)
        given = node.validated(schema.Prompt, context)
        if given.prompt is None and given.prompt_file is None:
            continue
        text = read_text(given.prompt_file) if given.prompt_file else given.prompt or ""
        if not text.strip():
            raise node["prompt_file" if given.prompt_file else "prompt"].error(
                "the prompt is empty"
            )
        if found and found[0] != text:
            raise node.error(
                "agents in one suite are compared on one task, so they need the same prompt. "
                "Give it once, or use two suites"
            )
        found = text, given.prompt_file is None
    return found or ("", False)


def read_agents(
    entry: schema.AgentEntry, node: YamlNode, registry: Registry, context: ValidationContext
) -> list[AgentSpec]:
    """Return one spec for each model and effort of an entry."""
    with node["type"].locate_errors():
        agent = registry.agent(context.variables.expand(entry.type))
    _refuse_unsupported(agent, entry, node)
    own = node["config"].without(*_PROMPT_KEYS)
    nearby = replace(context, taken_out=_PROMPT_KEYS)
    config = own.validated(agent.Config, nearby).plain()
    models: list[str | None] = [*entry.model] if entry.model else [None]
    efforts: list[str | None] = [*entry.effort] if entry.effort else [None]
    return [
        AgentSpec(agent.name, model, effort, entry.agent_name, config)
        for model, effort in itertools.product(models, efforts)
    ]


def _refuse_unsupported(agent: type[Agent], entry: schema.AgentEntry, node: YamlNode) -> None:
    if entry.effort and not agent.has_effort:
        raise node["effort"].error(f"{agent.name} has no effort setting. Remove this key")
    if entry.agent_name and not agent.definition_folders:
        raise node["agent_name"].error(f"{agent.name} has no named agents. Remove this key")


def read_checks(
    entries: Sequence[schema.EvaluatorEntry],
    nodes: YamlNode,
    registry: Registry,
    context: ValidationContext,
    agents: Sequence[AgentSpec],
    *,
    has_reference: bool,
    files_read: list[YamlNode] | None = None,
) -> tuple[CheckSpec, ...]:
    """Evaluators' own files are added to `files_read`."""
    checks = []
    for index, entry in enumerate(entries):
        node, name, here = nodes[index], entry.name or "", context
        if entry.file:
            document = loader.load(entry.file)
            node = YamlNode(document, document.place)
            # The original tool reads such a file's paths from the suite's folder.
            here = replace(context, folder=entry.file.parent, other_folder=context.folder)
            name = validate(schema.EvaluatorFile, document, here).name
            if files_read is not None:
                files_read.append(node)
        with node["name"].locate_errors():
            evaluator = registry.evaluator(name := context.variables.expand(name))
            if len(name.encode(errors="replace")) > MAX_NAME_BYTES:
                raise ValueError(f"this is longer than {MAX_NAME_BYTES} bytes. Shorten it")
        given = node["config"]
        config = given.validated(evaluator.Config, replace(here, in_a_check=True)).plain()
        if needs_reference(evaluator, config) and not has_reference:
            raise node["name"].error(
                f"{name} needs a reference. Add 'expected_source' and 'expected'"
            )
        with given.locate_errors():
            config = evaluator.settle(config, agents, registry.agent)
        checks.append(CheckSpec(name, evaluator.name, config))
    return with_unique_names(checks)


def needs_reference(evaluator: type[Evaluator], config: Mapping[str, Any]) -> bool:
    return evaluator.needs_reference or config.get("reference") is True


def read_more_checks(
    document: YamlNode,
    registry: Registry,
    context: ValidationContext,
    agents: Sequence[AgentSpec],
    files_read: list[YamlNode],
) -> tuple[CheckSpec, ...]:
    """Read the `evaluators` of a BERBench document, whose tasks always have a reference."""
    if document["evaluators"].value is None:
        return ()
    written = document.only("evaluators")
    files_read.append(written)
    return read_checks(
        written.validated(schema.EvaluatorsKey, context).evaluators,
        written["evaluators"],
        registry,
        context,
        agents,
        has_reference=True,
        files_read=files_read,
    )


def with_unique_names(checks: Iterable[CheckSpec]) -> tuple[CheckSpec, ...]:
    """Number the checks whose names look alike, since rows and folders are named after them."""
    named = []
    seen: Counter[str] = Counter()
    for check in checks:
        unique = check.name
        while seen[slug(unique)]:
            seen[slug(check.name)] += 1
            unique = f"{check.name}-{seen[slug(check.name)]}"
        seen[slug(unique)] += 1
        named.append(check if unique == check.name else replace(check, name=unique))
    return tuple(named)


def read_variants(
    document: YamlNode, context: ValidationContext, project: Path
) -> tuple[Variant, ...] | None:
    """Read the `variants` of a suite, an evaluation or `.youbencharc`. None if it has none."""
    if document["variants"].value is None:
        return None
    written = document.only("variants").validated(schema.VariantsKey, context).variants
    variants: dict[str, Variant] = {}
    for name, entry in written.items():
        node, entry = document["variants"][name], entry or schema.VariantEntry()
        if slug(name) in variants:
            raise node.error("another variant has this name, but for its capitals. Rename one")
        variants[slug(name)] = Variant(
            slug(name),
            remove=tuple(entry.remove),
            copy_in=tuple(read_copy_in(entry.copy_in, node["copy_in"], context, project)),
            mcp_servers=tuple(
                McpServer(key, s.command, tuple(s.args), s.env, s.url, s.headers)
                for key, s in entry.mcp_servers.items()
            ),
        )
    return tuple(variants.values())


def read_hooks(
    entries: Sequence[schema.HookEntry],
    nodes: YamlNode,
    kinds: Mapping[str, type[Hook]],
    context: ValidationContext,
) -> tuple[HookSpec, ...]:
    hooks = []
    for index, entry in enumerate(entries):
        if entry.name not in kinds:
            later = f"a {entry.name} hook reports results. Move it to 'post_evaluation'"
            cause = later if entry.name in POST_EVALUATION else unknown("hook", entry.name, kinds)
            raise nodes[index]["name"].error(cause)
        given = nodes[index]["config"]
        config = given.validated(kinds[entry.name].Config, context)
        hooks.append(HookSpec(entry.name, config.plain(), entry.required or config.required))
    return tuple(hooks)


def read_copy_in(
    entries: Sequence[object], nodes: YamlNode, context: ValidationContext, project: Path
) -> Iterator[CopyIn]:
    for index, entry in enumerate(entries):
        node = nodes[index]
        with node.locate_errors():
            if isinstance(entry, str):
                yield copy_in_of(context.variables.expand(entry), project, context.folder)
                continue
            given = node.validated(schema.CopyEntry, context)
            source = resolve_path(context.variables.expand(given.source), context.folder)
            if not os.path.exists(source):
                raise ValueError(f"there is no {shown(source)} to copy in")
        with node["to"].locate_errors():
            yield CopyIn(source, schema.checkout_path(context.variables.expand(given.to)))


def copy_in_of(text: str, project: Path, nearby: Path) -> CopyIn:
    """Copy a path of the project to the same place in the checkout. `nearby` is searched first."""
    beside = resolve_path(text, nearby)
    leaves = Path(text).is_absolute() or ".." in text.replace("\\", "/").split("/")
    if leaves and beside.is_relative_to(project.resolve()):
        text = str(beside.relative_to(project.resolve()))
    target = schema.checkout_path(text)
    for source in (beside, resolve_path(target, project)):
        if os.path.exists(source):
            return CopyIn(source, target)
    raise ValueError(
        f"there is no {target} to copy in, in {shown(nearby)} or in the project's root"
    )


def name_of(path: Path, given: object = None) -> str:
    """Return the suite's `name` as a slug, else its folder or file name."""
    stem = path.stem.removesuffix(".suite")
    from_path = path.parent.name if stem == "suite" else stem
    return short_slug(given if isinstance(given, str) else "") or short_slug(from_path) or "suite"


def config_hash(document: Mapping[str, Any]) -> str:
    """Hash the values, so that the same file saved another way has the same hash."""
    values = json.dumps(document, sort_keys=True, default=str)
    return hashlib.sha256(values.encode()).hexdigest()[:16]


def variable_places(*files: YamlNode) -> dict[str, Place]:
    """Return where each variable is first used, but for prose, which may name an unset one."""
    places: dict[str, Place] = {}
    for node in files:
        for name, place in _uses(node.value, node.place.file, node.place.line):
            places.setdefault(name, place)
    return places


def _uses(value: Any, file: Path, line: int | None) -> Iterator[tuple[str, Place]]:
    if isinstance(value, str):
        yield from ((name, Place(file, line)) for name in names_in(value))
    elif isinstance(value, LocatedDict):
        for key, item in value.items():
            if key not in _PROSE:
                yield from _uses(item, file, value.lines[key])
    elif isinstance(value, LocatedList):
        for item, item_line in zip(value, value.lines, strict=True):
            yield from _uses(item, file, item_line)
