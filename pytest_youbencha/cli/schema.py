"""`yb schema`: JSON Schemas for editors, made from the models that validate users' files."""

import copy
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from pytest_youbencha.cli.driver import config_option
from pytest_youbencha.cli.project import read_project
from pytest_youbencha.core.errors import shown
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.formats import suite_schema
from pytest_youbencha.formats.berbench.documents import KINDS
from pytest_youbencha.formats.rc import RcFile
from pytest_youbencha.registry import POST_EVALUATION, Registry

Schema = dict[str, Any]

MODELS: dict[str, type[BaseModel]] = {
    "suite": suite_schema.SuiteFile,
    "evaluator": suite_schema.EvaluatorFile,
    "eval": suite_schema.EvalFile,
    "youbencharc": RcFile,
    **{f"berbench-{kind.lower()}": model for kind, model in KINDS.items()},
}

_PARTS = (
    suite_schema.AgentEntry,
    suite_schema.EvaluatorEntry,
    suite_schema.EvaluatorFile,
    suite_schema.HookEntry,
    suite_schema.Prompt,
    suite_schema.SandboxEntry,
)
_A_VARIABLE = r"\$\{"


class _AsTyped(GenerateJsonSchema):
    """The loader reads a scalar as it was typed, where an editor sees a number in `commit: 123`."""

    def str_schema(self, schema: Any) -> Schema:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def dict_schema(self, schema: Any) -> Schema:
        any_keys: Any = {key: value for key, value in schema.items() if key != "keys_schema"}
        return super().dict_schema(any_keys)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def file_name(name: str) -> str:
    return f"{name}.schema.json"


def schema_text(name: str, registry: Registry) -> str:
    return json.dumps(_Builder(MODELS[name], registry).build(), indent=2) + "\n"


class _Builder:
    def __init__(self, model: type[BaseModel], registry: Registry) -> None:
        self._model = model
        self._registry = registry
        kinds: list[Any] = [*registry.agents.values(), *registry.evaluators.values()]
        configs = [kind.Config for kind in (*kinds, *POST_EVALUATION.values())]
        models = dict.fromkeys([model, *_PARTS, *configs])
        references, whole = models_json_schema(
            [(each, "validation") for each in models],
            ref_template="#/definitions/{model}",
            schema_generator=_AsTyped,
        )
        self._references = {each: found["$ref"] for (each, _), found in references.items()}
        self._definitions: Schema = whole["$defs"]

    def build(self) -> Schema:
        self._fill_in_configs()
        for model, key in (
            (suite_schema.EvaluatorEntry, "name"),
            (suite_schema.SandboxEntry, "type"),
        ):
            self._allow_shorthand(model, key)
        top = self._definition(self._model)
        top["properties"]["$schema"] = {"type": "string"}
        # Draft 7 is the newest that every editor reads.
        dialect = {"$schema": "http://json-schema.org/draft-07/schema#"}
        return dialect | top | {"definitions": self._used_by(top)}

    def _fill_in_configs(self) -> None:
        prompt = self._definition(suite_schema.Prompt)["properties"]
        agents = {}
        for name, agent in self._registry.agents.items():
            config = agents[f"^{name}$"] = copy.deepcopy(self._definition(agent.Config))
            config["properties"] = prompt | config["properties"]
        self._choose(suite_schema.AgentEntry, "type", agents, list(self._registry.agents))
        evaluators = {
            f"^{name}({'[-:]' if kind.takes_suffix else ':'}|$)": self._reference(kind.Config)
            for name, kind in self._registry.evaluators.items()
        }
        for model in (suite_schema.EvaluatorEntry, suite_schema.EvaluatorFile):
            self._choose(model, "name", evaluators, list(self._registry.evaluators))
        hooks = {f"^{name}$": self._reference(h.Config) for name, h in POST_EVALUATION.items()}
        self._choose(suite_schema.HookEntry, "name", hooks, list(POST_EVALUATION))

    def _choose(
        self, model: type[BaseModel], key: str, configs: Mapping[str, Schema], names: list[str]
    ) -> None:
        """Make the schema of `config` depend on the value of `key`. `configs` go by pattern."""
        entry = self._definition(model)
        others = {"type": "string", "pattern": "|".join([*configs, _A_VARIABLE])}
        entry["properties"][key] = {"anyOf": [{"enum": names}, others]}
        entry["allOf"] = [
            {
                "if": {"properties": {key: {"pattern": pattern}}, "required": [key]},
                "then": {"properties": {"config": {"anyOf": [config, {"type": "null"}]}}},
            }
            for pattern, config in configs.items()
        ]

    def _allow_shorthand(self, model: type[BaseModel], key: str) -> None:
        whole = self._definition(model)
        self._definitions[self._name(model)] = {"anyOf": [whole["properties"][key], whole]}

    def _used_by(self, top: Schema) -> Schema:
        used: Schema = {}
        pending = [top]
        while pending:
            text = json.dumps(pending.pop())
            for name, definition in self._definitions.items():
                if name not in used and json.dumps(f"#/definitions/{name}") in text:
                    used[name] = definition
                    pending.append(definition)
        return dict(sorted(used.items()))

    def _reference(self, model: type[BaseModel]) -> Schema:
        return {"$ref": self._references[model]}

    def _name(self, model: type[BaseModel]) -> str:
        return str(self._references[model].rpartition("/")[2])

    def _definition(self, model: type[BaseModel]) -> Schema:
        definition: Schema = self._definitions[self._name(model)]
        return definition


@click.command("schema", epilog=f"KIND is one of: {', '.join(MODELS)}.")
@click.argument("kind", type=click.Choice(list(MODELS)), required=False, metavar="[KIND]")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write KIND.schema.json in this folder. With no KIND, write them all.",
)
@config_option("Include the agents and evaluators of the conftests on the way to this path.")
@click.option("--builtin", is_flag=True, help="Leave out the project's agents and evaluators.")
def command(kind: str | None, output: Path | None, configs: tuple[str, ...], builtin: bool) -> None:
    """Print the JSON Schema of a kind of file, by default a suite."""
    registry = Registry.builtin() if builtin else read_project(configs).options.registry
    if output is None:
        click.echo(schema_text(kind or "suite", registry), nl=False)
        return
    for name in [kind] if kind else MODELS:
        write_atomically(output / file_name(name), schema_text(name, registry))
        click.echo(f"wrote {shown(output / file_name(name))}")
