"""The parts of a suite whose `config` is validated by the agent, evaluator or hook it names."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.errors import ConfigError, Place, unknown
from pytest_youbencha.core.settings import LocatedDict, LocatedList, Reading
from pytest_youbencha.core.textfile import read_text
from pytest_youbencha.core.trial import AgentSpec, CheckSpec, HookSpec, slug
from pytest_youbencha.formats import loader
from pytest_youbencha.formats import suite_schema as schema
from pytest_youbencha.formats.validation import validate
from pytest_youbencha.hooks.base import Hook
from pytest_youbencha.hooks.kinds import POST_EVALUATION
from pytest_youbencha.registry import Registry

MAX_NAME_BYTES = 150
"""Of an evaluator, since folders are named after it."""

_PROMPT_KEYS = ("prompt", "prompt_file")


@dataclass(slots=True)
class Spot:
    """A value in a loaded file, with the place and dotted name that an error about it needs."""

    value: Any
    place: Place
    key: str = ""

    def __getitem__(self, step: str | int) -> "Spot":
        value, place = self.value, self.place
        if isinstance(step, int):
            if not isinstance(value, list):
                return self
            if isinstance(value, LocatedList):
                place = Place(place.file, value.lines[step])
            return Spot(value[step], place, f"{self.key}[{step}]")
        if isinstance(value, LocatedDict):
            inner = value.get(step)
            place = value.place_of(step) if step in value else place
        else:
            inner = value.get(step) if isinstance(value, Mapping) else None
        return Spot(inner, place, f"{self.key}.{step}".lstrip("."))

    def error(self, cause: str) -> ConfigError:
        return ConfigError(cause, self.place, self.key)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this place to a complaint that has none."""
        try:
            yield
        except ConfigError as error:
            raise (error if error.place else self.error(error.cause)) from None
        except ValueError as error:
            raise self.error(str(error)) from None

    def without(self, *keys: str) -> "Spot":
        return self._keeping(lambda key: key not in keys)

    def only(self, *keys: str) -> "Spot":
        return self._keeping(lambda key: key in keys)

    def _keeping(self, wanted: Callable[[str], bool]) -> "Spot":
        if not isinstance(self.value, Mapping):
            return self
        kept = LocatedDict({key: value for key, value in self.value.items() if wanted(key)})
        kept.place = getattr(self.value, "place", self.place)
        kept.lines = getattr(self.value, "lines", {})
        return Spot(kept, self.place, self.key)


def keys_elsewhere(registry: Registry) -> dict[str, str]:
    """Where each key of a suite belongs, for the error when it stands somewhere else."""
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


def read_prompt(agents: Sequence[Spot], reading: Reading) -> tuple[str, bool]:
    """The task's prompt, and whether it is inline. Agents of a matrix share it."""
    found: tuple[str, bool] | None = None
    for agent in agents:
        spot = agent["config"].only(*_PROMPT_KEYS)
        given = validate(schema.Prompt, spot.value, reading, spot.place, spot.key)
        if given.prompt is None and given.prompt_file is None:
            continue
        text = read_text(given.prompt_file) if given.prompt_file else given.prompt or ""
        if not text.strip():
            raise spot["prompt_file" if given.prompt_file else "prompt"].error(
                "the prompt is empty"
            )
        if found and found[0] != text:
            raise spot.error(
                "agents in one suite are compared on one task, so they need the same prompt. "
                "Give it once, or use two suites"
            )
        found = text, given.prompt_file is None
    return found or ("", False)


def read_agents(
    entry: schema.AgentEntry, spot: Spot, registry: Registry, reading: Reading
) -> list[AgentSpec]:
    """One spec for each model and effort of an entry."""
    with spot["type"].blamed():
        agent = registry.agent(reading.variables.expand(entry.type))
    _refuse_unsupported(agent, entry, spot)
    own = spot["config"].without(*_PROMPT_KEYS)
    nearby = replace(reading, taken_out=_PROMPT_KEYS)
    config = validate(agent.Config, own.value, nearby, own.place, own.key).plain()
    models: list[str | None] = [*entry.model] if entry.model else [None]
    efforts: list[str | None] = [*entry.effort] if entry.effort else [None]
    return [
        AgentSpec(agent.name, model, effort, entry.agent_name, config)
        for model, effort in itertools.product(models, efforts)
    ]


def _refuse_unsupported(agent: type[Agent], entry: schema.AgentEntry, spot: Spot) -> None:
    if entry.effort and not agent.has_effort:
        raise spot["effort"].error(f"{agent.name} has no effort setting. Remove this key")
    if entry.agent_name and not agent.definition_folders:
        raise spot["agent_name"].error(f"{agent.name} has no named agents. Remove this key")


def read_checks(
    entries: Sequence[schema.EvaluatorEntry],
    spots: Spot,
    registry: Registry,
    reading: Reading,
    agents: Sequence[AgentSpec],
    *,
    has_reference: bool,
    files_read: list[Spot] | None = None,
) -> tuple[CheckSpec, ...]:
    """Evaluators' own files are added to `files_read`."""
    checks = []
    seen: Counter[str] = Counter()
    for index, entry in enumerate(entries):
        spot, name, here = spots[index], entry.name or "", reading
        if entry.file:
            document = loader.load(entry.file)
            spot = Spot(document, document.place)
            # The original tool reads such a file's paths from the suite's folder.
            here = replace(reading, folder=entry.file.parent, other_folder=reading.folder)
            name = validate(schema.EvaluatorFile, document, here).name
            if files_read is not None:
                files_read.append(spot)
        with spot["name"].blamed():
            evaluator = registry.evaluator(name := reading.variables.expand(name))
            if len(name.encode(errors="replace")) > MAX_NAME_BYTES:
                raise ValueError(f"this is longer than {MAX_NAME_BYTES} bytes. Shorten it")
        if evaluator.needs_reference and not has_reference:
            raise spot["name"].error(
                f"{name} needs a reference. Add 'expected_source' and 'expected'"
            )
        given = spot["config"]
        config = validate(evaluator.Config, given.value, here, given.place, given.key).plain()
        with given.blamed():
            config = evaluator.settle(config, agents, registry.agent)
        # Rows and artifact folders are named after the check, so no two may look alike.
        unique = name
        while seen[slug(unique)]:
            seen[slug(name)] += 1
            unique = f"{name}-{seen[slug(name)]}"
        seen[slug(unique)] += 1
        checks.append(CheckSpec(unique, evaluator.name, config))
    return tuple(checks)


def read_hooks(
    entries: Sequence[schema.HookEntry],
    spots: Spot,
    kinds: Mapping[str, type[Hook]],
    reading: Reading,
) -> tuple[HookSpec, ...]:
    hooks = []
    for index, entry in enumerate(entries):
        if entry.name not in kinds:
            later = f"a {entry.name} hook reports results. Move it to 'post_evaluation'"
            cause = later if entry.name in POST_EVALUATION else unknown("hook", entry.name, kinds)
            raise spots[index]["name"].error(cause)
        given = spots[index]["config"]
        config = validate(kinds[entry.name].Config, given.value, reading, given.place, given.key)
        hooks.append(HookSpec(entry.name, config.plain(), entry.required or config.required))
    return tuple(hooks)
