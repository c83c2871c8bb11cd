"""What holds for every page: its YAML is valid, its links lead somewhere, its options exist."""

import re
import tomllib
from pathlib import Path

import click
import pytest
import yaml

import pytest_youbencha
from pytest_youbencha.cli import main
from pytest_youbencha.core.errors import ConfigError, Failure
from pytest_youbencha.core.settings import ValidationContext
from pytest_youbencha.formats import loader, rc
from pytest_youbencha.formats.berbench.documents import KINDS
from pytest_youbencha.formats.suite import SuiteFormat
from pytest_youbencha.formats.suite_schema import EvalFile, SuiteFile
from pytest_youbencha.formats.validation import validate
from pytest_youbencha.options import Options
from pytest_youbencha.planning.planner import Planner
from tests.cli.support import as_an_editor_reads, schema_errors
from tests.manual.pages import PAGES, ROOT, blocks, prose, sections_of
from tests.release.interface import schema_keys
from tests.support.repos import write_files

MANUAL = "".join(page.read_text() for page in PAGES)
# Those of these pages have tests of their own: the recipes and the tutorials.
YAML_BLOCKS = [
    block
    for page in PAGES
    for block in blocks(page)
    if block.language == "yaml" and page.name not in ("ci.md", "history.md", "extending.md")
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
    options = Options(path.parent, path.parent)
    if kind == "suite":
        return Planner(options).plan(SuiteFormat(path, options)).warnings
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


def links_of(page):
    """The words, file and anchor of each link into the project."""
    for words, link in re.findall(r"\[([^\[\]]*)\]\((?!https?:)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        yield words, page.parent / name if name else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_to_a_file_and_heading(page):
    broken = [
        f"{target.name}#{anchor}"
        for _, target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in sections_of(target))
    ]
    assert broken == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_link_on_a_name_leads_to_text_that_has_the_name(page):
    astray = []
    for words, target, anchor in links_of(page):
        code = re.fullmatch(r"`\.?([\w-]+)[^`]*`", words)
        if code and target.suffix == ".md" and code[1] not in sections_of(target)[anchor]:
            astray.append(f"{words} in {target.name}#{anchor}")
    assert astray == []


def unfinished_places(text):
    """The placeholders, conflict markers and empty blocks that a page should not be left with."""
    marks = r"@@\w+@@|\b(?:TBD|XXX)\b|\bTODO:|^(?:<{7}|>{7}) |^```\w*\n\s*```$|^#+ .*\n*\Z"
    return re.findall(marks, text, re.MULTILINE)


@pytest.mark.parametrize(
    "text", ["```text\n@@SAMPLE@@\n```", "It takes TBD s.", "```text\n```", "a\n## Limits\n"]
)
def test_an_unfinished_place_is_found(text):
    assert unfinished_places(text)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_page_is_unfinished(page):
    assert unfinished_places(page.read_text()) == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?\]\((docs/.*?)\)", (ROOT / "README.md").read_text())
    assert sorted(listed) == [name_of(page) for page in PAGES if page.parent == ROOT / "docs"]


def test_the_manual_names_every_pytest_option_and_no_other(project):
    pattern = r"--yb-[a-z]+(?:-[a-z]+)*"
    offered = set(re.findall(pattern, project.pytester.runpytest_inprocess("--help").stdout.str()))
    assert set(re.findall(pattern, MANUAL)) == offered


def test_the_table_of_options_says_which_have_an_ini_key(project):
    printed = project.pytester.runpytest_inprocess("--help").stdout.str()
    section = sections_of(ROOT / "docs/running.md")["options"]
    unmarked = re.findall(r"`--yb-([a-z-]+)[^`]*`(?! †)(?=,| \|)", first_column(section))
    named = {name.replace("-", "_") for name in unmarked}
    named |= set(re.findall(r"`youbencha_(\w+)`", section))
    assert named == set(re.findall(r"(?m)^  youbencha_(\w+) \(", printed))


def first_column(text):
    return "".join(re.findall(r"(?m)^\| [^|]*\|", text))


def commands(group=main.yb, path="yb"):
    """Each command, by the words that call it."""
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def test_the_manual_names_every_command_of_yb_and_its_options():
    words = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", MANUAL))
    options = [p for _, c in commands() for p in c.params if isinstance(p, click.Option)]
    assert [name for name, _ in commands() if name not in MANUAL] == []
    assert [option.opts for option in options if not words & set(option.opts)] == []


def test_the_page_of_yb_lists_every_command():
    listed = re.findall(r"(?m)^\| \[`(\w+)`\]", (ROOT / "docs/cli.md").read_text())
    assert listed == main.yb.list_commands(click.Context(main.yb))


def test_the_suite_reference_names_every_key():
    text = (ROOT / "docs/suites.md").read_text()
    assert [key for key in SuiteFile.model_fields if f"`{key}`" not in text] == []


def test_the_manual_names_every_key_of_every_file():
    keys = {path.rpartition("/")[2] for paths in schema_keys().values() for path in paths}
    written = set(re.findall(r"(?<=[`.])[\w$]+(?=[`.])|\w+(?=:)", MANUAL))
    assert keys - written == set()


def test_the_manual_names_every_export():
    assert [name for name in pytest_youbencha.__all__ if f"`{name}`" not in MANUAL] == []


def test_the_page_of_reports_names_every_kind_of_failure_once():
    [listed] = re.findall(
        r"(?s)`failure` is null or one of (.*?)\.", prose(ROOT / "docs/reports.md")
    )
    assert sorted(re.findall(r"`(\w+)`", listed)) == sorted(Failure)


def test_the_architecture_names_every_layer_in_order_and_only_files_that_exist():
    page, package = ROOT / "docs/architecture.md", ROOT / "pytest_youbencha"
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    layers = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    listed = re.findall(r"`(\w+)(?:/|\.py)`", first_column(sections_of(page)["layout"]))
    assert listed == " | ".join(layers).split(" | ")
    paths = re.findall(r"`([\w./-]+/(?:\w+\.(?:py|html))?)`", prose(page))
    assert [
        path for path in paths if not ((package / path).exists() or (ROOT / path).exists())
    ] == []
