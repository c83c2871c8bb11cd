import json
from pathlib import Path

import pytest

from pytest_youbencha.cli.schema import MODELS
from tests.cli.support import EXTENSIONS, as_an_editor_reads, schema_errors

ROOT = Path(__file__).parents[2]
VALID = {"repo": ".", "agent": {"type": "noop"}, "evaluators": ["git-diff"]}


def test_every_kind_of_file_gets_a_schema(project, yb):
    assert yb("schema", "--builtin", "-o", "made").code == 0
    made = {file.name: json.loads(file.read_text()) for file in (project.path / "made").iterdir()}
    assert made.keys() == {f"{kind}.schema.json" for kind in MODELS}
    assert all(schema["properties"] for schema in made.values())


def test_the_examples_fit_the_schemas(yb, monkeypatch):
    monkeypatch.chdir(ROOT)
    own = json.loads(yb("schema").text)
    files = [f for f in (ROOT / "example_suites").rglob("*.yaml") if "project" not in f.parts[-2:]]
    assert len(files) > 6
    for file in files:
        document = as_an_editor_reads(file.read_text())
        schema = f"berbench-{document['kind'].lower()}" if "kind" in document else own
        assert schema_errors(document, schema) == [], file


@pytest.mark.parametrize(
    "keys",
    [
        {"commit": 1234567, "timeout": "5m", "sandbox": "bubblewrap", "tags": "auth"},
        {"agent": [{"type": "codex", "model": ["a", "b"], "config": {"prompt": "Go."}}]},
        {"evaluators": [{"file": "mine.yaml"}, {"name": "git-diff:size", "config": None}]},
        {"evaluators": [{"name": "agentic-judge-docs", "config": {"assertions": ["Good."]}}]},
        {"pre_execution": [{"name": "script", "config": {"command": "sleep", "args": [1]}}]},
    ],
)
def test_the_forms_that_the_loader_takes_are_not_underlined(keys):
    assert schema_errors(VALID | keys, "suite") == []


@pytest.mark.parametrize(
    "keys",
    [
        {"evaluators": ["git-dif"]},
        {"agent": {"type": "claude"}},
        {"agent": {"type": "codex", "config": {"permission_mode": "plan"}}},
        {"evaluators": [{"name": "git-diff", "config": {"assertions": {"max_files": 1}}}]},
        {"evaluators": [{"name": "agentic-judge:x", "config": {"samples": "many"}}]},
        {"post_evaluation": [{"name": "webhook", "config": {"method": "POST"}}]},
    ],
)
def test_mistakes_are_underlined_down_to_each_config(keys):
    assert schema_errors(VALID | keys, "suite")


def test_the_projects_own_evaluator_is_in_its_schema(project, yb):
    project.write({"suites/conftest.py": EXTENSIONS})
    suite = VALID | {"evaluators": ["shouting"]}
    assert schema_errors(suite, json.loads(yb("schema", "suite", "-c", "suites").text)) == []
    assert schema_errors(suite, "suite")
