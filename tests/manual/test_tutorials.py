"""Pages that give steps, followed from top to bottom as a reader would."""

import json
import shlex
import shutil
import subprocess

import pytest

from tests.manual.pages import ROOT, blocks
from tests.support.model_server import Edit, Read, Say
from tests.support.repos import Repo, write_files

EXAMPLES = ROOT / "example_suites"
LOSES_CENTS = "return [cents // parts] * parts"
KEEPS_CENTS = "return [cents // parts + (n < cents % parts) for n in range(parts)]"


@pytest.fixture
def follow(project, yb, programs):
    def follow(page, commit="3f2a9c1"):
        for block in blocks(page):
            if block.file:
                text = block.text.replace("3f2a9c1", commit).replace("8be41d7", "${FIX}")
                project.write({block.file: text})
            elif block.language == "sh":
                for line in block.text.splitlines():
                    assert run(line) == 0, f"{block}: {line}"

    def run(line):
        program, *args = shlex.split(line, comments=True)
        if program == "yb":
            said = yb(*args)
            print(said.text)
            return said.code
        if program == "pytest":
            return project.pytester.runpytest_inprocess(*args).ret
        return subprocess.run(line, shell=True).returncode

    return follow


@pytest.fixture
def before_the_fix(project, use_cli, model_server, monkeypatch):
    """The example project with a fix in its history, and a real CLI whose model knows another."""
    shutil.copytree(EXAMPLES / "project", project.path, dirs_exist_ok=True)
    repo = Repo(project.path)
    repo.git("add", "-A")
    base = repo.commit({}, "Start")
    for patch in ("reference.patch", "hidden-tests.patch"):
        repo.git("apply", "--index", EXAMPLES / "lost-cents" / patch)
    monkeypatch.setenv("FIX", repo.commit({}, "Fix"))
    use_cli("claude-code")
    money = "splitbill/money.py"
    model_server.script(Read(money), Edit(money, LOSES_CENTS, KEEPS_CENTS), Say("Fixed."))
    return base[:7]


@pytest.mark.real_tools
def test_the_readme_leads_to_reports_of_a_real_agent(project, follow, before_the_fix):
    hidden = (EXAMPLES / "lost-cents/hidden-tests.patch").read_text()
    project.write({"suites/lost-cents/hidden-tests.patch": hidden})
    follow("README.md", before_the_fix)
    assert [row.outcome for row in project.rows()] == ["passed"] * 6
    assert "lost-cents" in (project.path / "report.html").read_text()


@pytest.mark.real_tools
def test_getting_started_calls_the_agent_once(project, follow, before_the_fix, model_server):
    follow("docs/getting-started.md", before_the_fix)
    real = [r for r in project.all_results() if r["agent"]["type"] == "claude-code"]
    assert [results["trial"]["reused"] for results in real] == [False, True]
    assert real[0]["metrics"]["total_tokens"] == model_server.used.total


def test_every_command_on_the_page_of_yb_works(project, follow):
    Repo(project.path, {"app.py": "x = 1\n"})
    follow("docs/cli.md")
    assert json.loads((project.path / ".schemas/suite.schema.json").read_text())["properties"]


def test_the_extensions_work_as_written(project, follow, programs, yb, monkeypatch):
    Repo(project.path, {"app.py": "x = 1\n"})
    reply = json.dumps({"text": "Done.", "model": "ours", "input": 7, "output": 2})
    write_files(programs, {"inhouse-agent": f"#!/bin/sh\necho ${{NOTE:-2}} > a; echo '{reply}'"})
    follow("docs/extending.md")
    assert project.all_results()[1]["metrics"]["total_tokens"] == 9
    assert project.rows()[0].properties["messages"] == "2"
    assert "suites/tidy.suite.yaml::tidy passed" in (project.path / "outcomes.txt").read_text()
    monkeypatch.setenv("NOTE", "TODO")
    assert "no-mention: 1 changed files mention TODO" in yb("run", "suites/inhouse").text
