"""`yb suggest` from end to end, with scripts for the agent and the writer."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support import trials
from tests.support.clis import model_server, use_cli  # noqa: F401
from tests.support.repos import Repo
from tests.support.sandboxes import require_backend

TASKS = ("apple", "birch", "cedar", "daisy")
SMALL = ("suites", "--yes", "--yb-attempts", "3", "-n", "0")
EXAMPLES = Path(__file__).parents[2] / "example_suites"


@pytest.fixture
def tasks(project, monkeypatch):
    """Four tasks at $0.10 an attempt, which pass only if AGENTS.md has `hello`."""
    require_backend("bubblewrap", monkeypatch)
    repo = Repo(project.path, {"AGENTS.md": "Be brief.\n", "app.py": "", ".gitignore": "suites\n"})
    for name in TASKS:
        agent = trials.counted(project, "cat AGENTS.md", usd=0.1, prompt=f"Plant the {name}.")
        check = {"name": "response", "config": {"matches": "hello"}}
        commit = repo.git("rev-parse", "HEAD")
        project.suite(name, repo=str(project.path), commit=commit, agent=agent, evaluators=[check])
    return repo


def writer(script):
    return "--writer", f"command:{script}"


def interrupt(run):
    raise KeyboardInterrupt


def writers_calls(project):
    return [folder for folder in project.run_folders() if folder.name.startswith("suggest-")]


def test_a_confirmed_edit_becomes_a_patch_and_the_writer_cannot_reach_the_rest(project, yb, tasks):
    elsewhere = f"{project.path} {os.environ['YB_DATA_DIR']} {os.environ['YB_CACHE_DIR']}"
    spy = f"cat; git log --all -p; grep -r '' . {elsewhere} --exclude-dir=.git; env"
    spying = writer(f"{spy}; echo 'Say hello.' >> AGENTS.md")

    said = yb("suggest", *SMALL, *spying, "--output", "out.patch")

    assert (said.code, len(trials.calls(project))) == (0, 6 + 12), said.text
    assert "Confirmed: the edit passes more, on 2 tasks" in said.text
    assert "has been used once" in said.text
    assert "To take it: git apply out.patch" in said.text
    [call] = writers_calls(project)
    seen = (call / "artifacts/youbencha.log.json").read_text()
    first_half = {line.split()[0] for line in trials.calls(project)[:6]}
    assert {name for name in TASKS if name in seen} == first_half
    assert first_half.isdisjoint(line.split()[0] for line in trials.calls(project)[6:])
    assert "app.py" not in seen
    assert (project.path / "AGENTS.md").read_text() == "Be brief.\n"

    again = yb("suggest", *SMALL, *spying, "--output", "out.patch")

    assert (len(trials.calls(project)), len(writers_calls(project))) == (18, 1)
    assert "has been used once" in again.text
    tasks.git("apply", "out.patch")
    assert (project.path / "AGENTS.md").read_text() == "Be brief.\nSay hello.\n"


def test_a_run_that_broke_off_pays_nothing_twice_and_another_try_is_counted(
    project, yb, tasks, monkeypatch
):
    usage = """echo '{"cost_usd": 0.1}' > $YB_USAGE_FILE"""
    useless = writer(f"{usage}; echo Rule $(date +%N) >> AGENTS.md")

    with monkeypatch.context() as patched:
        # This is the stage that follows the writer's call.
        patched.setattr("pytest_youbencha.session.trials.check", interrupt)
        assert yb("suggest", *SMALL, *useless).code == 3

    stopped = yb("suggest", *SMALL, *useless, "--yb-max-cost", "0.25")

    assert (stopped.code, len(trials.calls(project))) == (1, 6 + 2), stopped.text
    assert "no suggestion yet" in stopped.text

    said = yb("suggest", *SMALL, *useless, "--again")

    assert (said.code, len(trials.calls(project)), len(writers_calls(project))) == (0, 18, 1)
    assert "Not confirmed" in said.text
    assert "has been used once" in said.text
    assert list(project.path.glob(".youbencha-workspace/*.patch")) == []

    again = yb("suggest", *SMALL, *useless, "--again")

    assert (len(trials.calls(project)), len(writers_calls(project))) == (30, 2)
    assert "has been used 2 times" in again.text


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--output", "AGENTS.md"], "is no patch"),
        (["--output", "app.py/new.patch"], "cannot be written"),
        (["-k", "not apple"], "each half needs at least 2 tasks"),
        (["--yb-attempts", "1"], "could confirm no edit"),
        (["--writer", "claud-code"], "claude-code"),
    ],
)
def test_it_refuses_before_it_pays(project, yb, tasks, more, cause):
    said = yb("suggest", *SMALL, *writer("true"), *more)

    assert (said.code, trials.calls(project), cause in said.text) == (2, [], True), said.text


def test_an_option_in_addopts_counts_as_typed(project, yb, tasks):
    project.write({"pytest.ini": "[pytest]\naddopts = -q --yb-baseline main.json\n"})

    said = yb("suggest", *SMALL, *writer("true"))

    assert (said.code, trials.calls(project)) == (2, [])
    assert "Leave out --yb-baseline" in said.text


def test_the_first_half_is_under_no_baseline_and_replaces_no_summary(project, yb, tasks):
    keys = "youbencha_baseline = main.json\nyoubencha_summary = last.json"
    project.write({"pytest.ini": f"[pytest]\n{keys}\n", "last.json": "kept"})

    said = yb("suggest", *SMALL, *writer("true"))

    assert (said.code, "the writer made no edit" in said.text) == (0, True), said.text
    assert (project.path / "last.json").read_text() == "kept"


def test_the_example_rejects_an_edit_that_quotes_a_task(project, yb, monkeypatch):
    require_backend("bubblewrap", monkeypatch)
    for name in ("project", "suggest-rule"):
        shutil.copytree(EXAMPLES / name, project.path / "example_suites" / name)
    folder = "example_suites/suggest-rule"

    said = yb("suggest", folder, *SMALL[1:], *writer(f"python3 {folder}/scripted_writer.py"))

    assert "Rejected, since it quotes the prompt of add-" in said.text
    assert "It adds a function and does not document it." in said.text
    workspace = project.path / ".youbencha-workspace"
    added = re.findall(r"(?m)^\+(\w.*)", (workspace / "suggest.patch").read_text())
    assert added == ["Mention every new function in README.md."]
    page = (workspace / "suggest.html").read_text()
    links = re.findall(r'href="suggest-attempts.html#(.*?)"', page)
    attempts = (workspace / "suggest-attempts.html").read_text()
    assert [f'id="yb-trial-{link}"' in attempts for link in links] == [True] * 6


def test_one_budget_holds_for_both_halves_and_the_writer(project, yb, tasks):
    costly = writer("""echo '{"cost_usd": 0.3}' > $YB_USAGE_FILE; echo Rule. >> AGENTS.md""")

    said = yb("suggest", *SMALL, *costly, "--yb-max-cost", "1.05")

    assert (said.code, len(trials.calls(project))) == (1, 6 + 1), said.text
    assert "This command spent $1.00." in said.text


@pytest.mark.real_tools
def test_an_edit_that_the_agent_would_not_read_is_not_paid_for(project, yb, tasks, use_cli):  # noqa: F811
    options = ("--yb-agent", "codex", "--yb-model", use_cli("codex")["model"])

    said = yb("suggest", *SMALL, *options, *writer("echo 'Say hello.' > GEMINI.md"))

    assert (said.code, len(project.run_folders())) == (0, 6 + 1), said.text
    assert "codex never reads the change to GEMINI.md" in said.text
    assert "every edit of the writer was rejected" in said.text
