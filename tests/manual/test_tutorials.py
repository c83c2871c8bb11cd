"""Pages that give steps, followed from top to bottom as a reader would."""

import json
import os
import shlex
import shutil
import subprocess

import pytest

from tests.manual.pages import ROOT, blocks
from tests.support.model_server import Edit, Read, Run, Say
from tests.support.repos import Repo, write_files
from tests.support.sandboxes import require_backend

EXAMPLES = ROOT / "example_suites"
LOSES_CENTS = "return [cents // parts] * parts"
KEEPS_CENTS = "return [cents // parts + (n < cents % parts) for n in range(parts)]"


@pytest.fixture
def follow(project, yb, programs):
    def follow(page, commit="3f2a9c1"):
        for block in blocks(page):
            if block.file:
                text = block.text.replace("3f2a9c1", commit)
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
def test_a_repository_gets_a_verdict_on_its_agents_md(
    project, yb, use_cli, model_server, monkeypatch
):
    require_backend("bubblewrap", monkeypatch)
    use_cli("claude-code")
    check = "require('node:test')('adds', () => require('assert').equal(require('..')(2, 3), 5))\n"
    fixed = "module.exports = (a, b) => a + b\n"
    start = {"package.json": "{}", "index.js": fixed.replace("+", "-"), "AGENTS.md": "Take care.\n"}
    repo = Repo(project.path, start)
    repo.commit({"index.js": fixed, "test/add.test.js": check}, "Sums are wrong")
    project.write({"AGENTS.md": "Hurry.\n"})
    model_server.script(Say("I gave up."))
    model_server.script(Run("sed -i 's/a - b/b + a/' index.js"), Say("Fixed."), when="Take care.")

    harvest, compare, export, local = [
        shlex.split(line, comments=True)[1:] for line in lines_of("docs/getting-started.md")
    ]
    assert [shlex.split(line)[1:] for line in lines_of("README.md")] == [harvest, compare]
    # This history has one fix, and workers would only make the test slower.
    assert yb(*harvest, "--count=1").code == 0
    said = yb(*compare, "--yes", "-n0")

    assert said.code == 1, said.text
    verdict = "This change is worse than HEAD: it passes 0% against 100%"
    assert verdict in said.text
    assert verdict in (project.path / ".youbencha-workspace/compare.html").read_text()

    server = os.environ["ANTHROPIC_BASE_URL"]
    for setting in export:
        name, value = setting.replace("http://127.0.0.1:8080", server).split("=")
        monkeypatch.setenv(name, value)
    said = yb(*local, "--yes", "-n0", "--yb-attempts=3")

    assert (said.code, verdict in said.text) == (1, True), said.text
    assert "unknown in dollars. In tokens," in said.text
    assert model_server.requests[-1].model == "local"


def lines_of(page):
    return [line for b in blocks(page) if b.language == "sh" for line in b.text.splitlines()]


@pytest.mark.real_tools
def test_a_suite_by_hand_calls_the_agent_once(project, follow, before_the_fix, model_server):
    follow("docs/first-suite.md", before_the_fix)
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
