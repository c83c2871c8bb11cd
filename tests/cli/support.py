"""The `yb` command, run in this process to save the second that starting Python takes."""

import json
from dataclasses import dataclass
from functools import cache

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from pytest_youbencha.cli import main
from pytest_youbencha.cli.schema import schema_text
from pytest_youbencha.registry import Registry

EXTENSIONS = """
from pytest_youbencha import Check, Evaluator

class Shouting(Evaluator):
    'The final message is in capitals.'
    name = "shouting"

    def evaluate(self, subject):
        return Check.of(subject.agent.final_message.isupper(), "capitals")

def pytest_youbencha_evaluators():
    return [Shouting]
"""


@dataclass
class Said:
    code: int
    text: str
    """Standard output and standard error, as a terminal shows them."""


@pytest.fixture
def yb(project, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:hypothesispytest -p no:anyio")

    def run(*args, stdin=None):
        ended = CliRunner().invoke(main.yb, list(map(str, args)), stdin, catch_exceptions=False)
        return Said(ended.exit_code, ended.output)

    return run


def results_in(workspace):
    """Of every run folder, oldest first."""
    files = sorted(workspace.glob("*/artifacts/results.json"), key=lambda f: f.stat().st_mtime_ns)
    return [json.loads(file.read_text()) for file in files]


@cache
def _builtin_schema(name):
    return json.loads(schema_text(name, Registry.builtin()))


def schema_errors(document, schema):
    """`schema` may be the name of a built-in one."""
    if isinstance(schema, str):
        schema = _builtin_schema(schema)
    jsonschema.Draft7Validator.check_schema(schema)
    return [error.message for error in jsonschema.Draft7Validator(schema).iter_errors(document)]


def as_an_editor_reads(text):
    """In YAML 1.2 a date is text."""
    return json.loads(json.dumps(yaml.safe_load(text), default=str))
