"""What holds for every page: its YAML is valid, its links lead somewhere, its options exist."""

import re
from pathlib import Path

import click
import pytest
import yaml

from pytest_youbencha.cli import main
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.settings import ValidationContext
from pytest_youbencha.formats import loader, rc
from pytest_youbencha.formats.berbench.documents import KINDS
from pytest_youbencha.formats.planner import Planner
from pytest_youbencha.formats.request import Request
from pytest_youbencha.formats.suite import SuiteFormat
from pytest_youbencha.formats.suite_schema import EvalFile, SuiteFile
from pytest_youbencha.formats.validation import validate
from pytest_youbencha.registry import Registry
from tests.cli.support import as_an_editor_reads, schema_errors
from tests.manual.pages import PAGES, ROOT, blocks, prose
from tests.support.repos import write_files

# Those of these two pages are run: see test_ci_recipes.py and test_tutorials.py.
YAML_BLOCKS = [
    block
    for page in PAGES
    for block in blocks(page)
    if block.language == "yaml" and page.name not in ("ci.md", "extending.md")
]
REST_OF_A_SUITE = {
    "repo": ".",
    "agent": {"type": "claude-code", "config": {"prompt": "Go."}},
    "evaluators": ["git-diff"],
}
A_REFERENCE = {"expected_source": "branch", "expected": "fixed"}


def name_of(page):
    return str(page.relative_to(ROOT))


def as_a_whole_file(block):
    """The kind of file that a block is or is a part of, and that file."""
    keys = set(yaml.safe_load(block.text))
    if "apiVersion" in keys:
        return f"berbench-{yaml.safe_load(block.text)['kind'].lower()}", block.text
    if "directory" in keys:
        return "eval", block.text
    if keys <= set(rc.RcFile.model_fields) and not keys <= {"workspace_dir", "agent", "evaluators"}:
        return "youbencharc", block.text
    if "config" in keys:
        return "evaluator", block.text
    rest = REST_OF_A_SUITE | ({} if keys & A_REFERENCE.keys() else A_REFERENCE)
    missing = {key: value for key, value in rest.items() if key not in keys}
    return "suite", block.text + (yaml.safe_dump(missing) if missing else "")


def warnings_from_reading(kind, path):
    request = Request(Registry.builtin(), path.parent, path.parent)
    if kind == "suite":
        return Planner(request).plan(SuiteFormat(path, request)).warnings
    if kind == "evaluator":
        suite = REST_OF_A_SUITE | A_REFERENCE | {"evaluators": [{"file": path.name}]}
        path.with_name("uses.yaml").write_text(yaml.safe_dump(suite))
        return warnings_from_reading("suite", path.with_name("uses.yaml"))
    models = {f"berbench-{name.lower()}": model for name, model in KINDS.items()}
    reading = ValidationContext(path.parent)
    validate(
        {"eval": EvalFile, "youbencharc": rc.RcFile, **models}[kind], loader.load(path), reading
    )
    return reading.warnings


def make_what_is_missing(error, project):
    """An example may name files that the reader is to bring."""
    named = re.search(
        r"there is no (?:file or folder|file) '?([^\s']+?)'?[.,]?(?:\s|$)", error.message
    )
    if not named or (path := Path(named[1]).absolute()).exists():
        raise error
    assert path.is_relative_to(project.path), error.message
    write_files(project.path, {path: "name: git-diff\n"})


@pytest.mark.parametrize("block", YAML_BLOCKS, ids=str)
def test_a_yaml_example_loads_with_no_warning_and_fits_its_schema(project, block):
    kind, text = as_a_whole_file(block)
    path = project.path / "a/b/c/example.yaml"
    write_files(project.path, {path: text, "a/b/c/Dockerfile": ""})
    while True:
        try:
            assert warnings_from_reading(kind, path) == []
            break
        except ConfigError as error:
            make_what_is_missing(error, project)
    assert schema_errors(as_an_editor_reads(text), kind) == []


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_to_a_file_and_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?\]\((docs/.*?)\)", (ROOT / "README.md").read_text())
    assert sorted(listed) == [name_of(page) for page in PAGES if page.parent.name == "docs"]


def test_the_manual_names_every_pytest_option_and_no_other(project):
    pattern = r"--yb-[a-z]+(?:-[a-z]+)*"
    offered = set(re.findall(pattern, project.pytester.runpytest_inprocess("--help").stdout.str()))
    named = {option for page in PAGES for option in re.findall(pattern, page.read_text())}
    assert named == offered


def commands(group=main.yb):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield from commands(command) if isinstance(command, click.Group) else [command]


def test_the_manual_names_every_option_of_yb():
    words = {word for page in PAGES for word in re.findall(r"--[a-z-]+", page.read_text())}
    options = (p for c in commands() for p in c.params if isinstance(p, click.Option))
    assert [option.opts for option in options if not words & set(option.opts)] == []


def test_the_suite_reference_names_every_key():
    text = (ROOT / "docs/suites.md").read_text()
    assert [key for key in SuiteFile.model_fields if f"`{key}`" not in text] == []
