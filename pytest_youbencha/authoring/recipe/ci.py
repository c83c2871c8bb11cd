"""Reads the jobs of a project's CI: their shell code, folders, variables and services."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from pytest_youbencha.environments.recipe import Files, join, table, texts

_WORKFLOW = re.compile(r"\.(github|gitea|forgejo)/workflows/[^/]+\.ya?ml")
_EXPRESSION = re.compile(r"\$\{\{\s*(.*?)\s*\}\}", re.DOTALL)
_COMPARISON = re.compile(r"((?:matrix|inputs)\.[\w-]+|runner\.os)\s*([=!]=)\s*'([^']*)'")
_SERVICE_PORT = re.compile(r"job\.services\.[\w-]+\.ports\['?(\d+)'?\]")
_SIMPLEST = re.compile(r"sqlite|ubuntu|linux", re.IGNORECASE)
_NOT_THE_USUAL_TESTS = re.compile(
    r"e2e|playwright|cypress|release|publish|deploy|nightly|bench|docs|lint|coverage|pyodide",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Step:
    code: str
    folder: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    name: str = ""


@dataclass(frozen=True)
class Job:
    file: str
    name: str
    steps: list[Step]
    servers: list[tuple[str, dict[str, str]]] = field(default_factory=list)
    """The images of its services and the actions that it uses, each with its variables."""


def jobs(files: Files) -> list[Job]:
    """Return the jobs, with those first whose names speak of the usual tests."""
    found = list(_gitlab_jobs(read_yaml(files, ".gitlab-ci.yml")))
    workflows = {p: read_yaml(files, p) for p in sorted(filter(_WORKFLOW.fullmatch, files.paths))}
    for path, workflow in workflows.items():
        inputs = _inputs_of(path, workflows)
        for name, job in table(workflow, "jobs").items():
            found.append(_github_job(path, name, workflow, table(job), inputs))

    def rank(job: Job) -> tuple[bool, bool, int]:
        names = f"{posixpath.basename(job.file)} {job.name}"
        return bool(_NOT_THE_USUAL_TESTS.search(names)), "test" not in job.name, len(names)

    return sorted(found, key=rank)


def read_yaml(files: Files, path: str) -> dict[str, Any]:
    """Return a file's mapping, with every scalar as text. One that is not YAML says nothing."""
    try:
        return table(yaml.load(files.text(path), _TextLoader))
    except yaml.YAMLError:
        return {}


class _TextLoader(yaml.SafeLoader):
    """Keeps `3.10` and `true` as they are written, and passes over tags such as `!reference`."""


for _tag in ("bool", "int", "float", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)
_TextLoader.add_multi_constructor("!", lambda loader, tag, node: None)


def _inputs_of(path: str, workflows: Mapping[str, dict[str, Any]]) -> dict[str, str]:
    """Return a reusable workflow's inputs: those of its first caller, or the defaults."""
    declared = table(workflows[path], "on", "workflow_call", "inputs")
    inputs = {name: table(about).get("default", "") for name, about in declared.items()}
    every_job = (table(job) for one in workflows.values() for job in table(one, "jobs").values())
    caller = next((job for job in every_job if job.get("uses") == f"./{path}"), {})
    values = _variables(inputs | table(caller, "with"), _matrix(caller))
    return {f"inputs.{name}": value for name, value in values.items()}


def _matrix(job: dict[str, Any]) -> dict[str, str]:
    return {f"matrix.{key}": value for key, value in _one_row(job).items()}


def _github_job(
    path: str, name: str, workflow: dict[str, Any], job: dict[str, Any], inputs: dict[str, str]
) -> Job:
    known = {"runner.os": "Linux"} | inputs | _matrix(job)
    shared = _variables(table(workflow, "env") | table(job, "env"), known)
    known |= {f"env.{key}": value for key, value in shared.items()}
    defaults = table(workflow, "defaults", "run") | table(job, "defaults", "run")
    servers = [
        (_filled(service.get("image"), known), _variables(table(service, "env"), known))
        for service in map(table, table(job, "services").values())
    ]
    steps = []
    for step in map(table, _list(job.get("steps"))):
        if not _runs(str(step.get("if", "")), known):
            continue
        servers.append((str(step.get("uses", "")), {}))
        folder = _filled((defaults | step).get("working-directory"), known)
        env = shared | _variables(table(step, "env"), known)
        code = _filled(step.get("run"), known)
        steps.append(Step(code, join("", folder), env, str(step.get("name", ""))))
    return Job(path, str(name), steps, servers)


def _one_row(job: dict[str, Any]) -> dict[str, str]:
    """Return the row of the job's matrix that needs the least: the first, or Linux and SQLite."""
    matrix = table(job, "strategy", "matrix")
    row = {}
    for key, values in matrix.items():
        if choices := texts(values):
            row[key] = next(filter(_SIMPLEST.search, choices), choices[0])
    for extra in map(table, _list(matrix.get("include"))):
        if all(row.get(key, value) == value for key, value in extra.items()):
            row |= {key: value for key, value in extra.items() if isinstance(value, str)}
    return row


def _runs(condition: str, known: Mapping[str, str]) -> bool:
    """Say whether a step may run in that row, when all steps before it have passed."""
    if "failure()" in condition:
        return False
    holds = [
        (known.get(name, "") == value) == (operator == "==")
        for name, operator, value in _COMPARISON.findall(condition)
    ]
    return any(holds) if holds and "||" in condition else all(holds)


def _filled(text: object, known: Mapping[str, str]) -> str:
    """Fill in the expressions that are known. A secret or any other becomes a shell variable."""

    def value(expression: re.Match[str]) -> str:
        if port := _SERVICE_PORT.fullmatch(expression[1]):
            return port[1]
        return known.get(expression[1], "$UNKNOWN")

    return _EXPRESSION.sub(value, text) if isinstance(text, str) else ""


def _variables(written: Mapping[str, object], known: Mapping[str, str]) -> dict[str, str]:
    return {str(name): _filled(value, known) for name, value in written.items()}


def _gitlab_jobs(pipeline: dict[str, Any]) -> Iterator[Job]:
    for name, own in pipeline.items():
        job = pipeline | table(pipeline, "default")
        variables = table(pipeline, "variables")
        for parent in texts(_list(table(own).get("extends"))):
            job |= table(pipeline, parent)
            variables = variables | table(pipeline, parent, "variables")
        job |= table(own)
        if "script" not in job or str(name).startswith("."):
            continue
        env = _variables(variables | table(own, "variables"), {})
        lines = texts([*_list(job.get("before_script")), *_list(job["script"])])
        images = (table(entry).get("name", entry) for entry in _list(job.get("services")))
        servers: list[tuple[str, dict[str, str]]] = [(str(image), {}) for image in images]
        yield Job(".gitlab-ci.yml", str(name), [Step("\n".join(lines), env=env)], servers)


def _list(value: object) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []
