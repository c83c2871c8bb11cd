"""`yb compare` chooses the options for pytest, and pays for nothing that was not agreed to."""

# ruff: noqa: F811

import os
import pty
import subprocess
import sys

import pytest

from tests.support.bench import SMOKE, BenchProject
from tests.support.clis import BIN, DUMMY_KEY, EXECUTABLES, model_server, use_cli  # noqa: F401
from tests.support.model_server import Fail, Say
from tests.support.project import shell
from tests.support.repos import Repo, write_files

SMALL = ("suites", "--yb-attempts", "2", "-n", "0")
GOOD, BAD = "Always say hello.\n", "Say nothing.\n"


@pytest.fixture
def calls(project):
    """Three tasks, whose agent passes if AGENTS.md has `hello`. Returns how often it has run."""
    log = project.path.parent / f"{project.path.name}.calls"
    log.write_text("")
    repo = Repo(project.path, {"AGENTS.md": GOOD, ".gitignore": "suites\n"})
    script = f"echo >> {log}; grep hello AGENTS.md; true"
    for name in ("a", "b", "c"):
        project.suite(
            name,
            repo=str(project.path),
            commit=repo.git("rev-parse", "HEAD"),
            agent=shell(script, prompt=f"Task {name}."),
            evaluators=[{"name": "response", "config": {"matches": ["hello"]}}],
        )
    project.git = repo.git
    return lambda: len(log.read_text())


@pytest.fixture
def harvested(project, monkeypatch, tmp_path):
    """A project as a harvest leaves it, and a function that installs agents' CLIs."""
    bench = BenchProject(project.path)
    bench.repo.commit({"AGENTS.md": GOOD, "CLAUDE.md": GOOD}, "Add instructions")
    bench.config()
    for name in ("a", "b", "c"):
        bench.cheap_task(name)
    bench.evaluation({"tool": "reference"}, attempts=1)
    others = [
        folder
        for folder in os.get_exec_path()
        if not any(os.path.exists(f"{folder}/{name}") for name in EXECUTABLES.values())
    ]

    def install(*names):
        for name in names:
            (tmp_path / name).symlink_to(BIN / name)
        monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path), *others]))

    install()
    return install


def test_an_edit_is_compared_with_head_and_a_second_run_pays_nothing(project, yb, calls):
    project.write({"AGENTS.md": BAD})

    said = yb("compare", "--yes", *SMALL)

    assert (said.code, calls()) == (1, 12), said.text
    assert said.text.count("against HEAD (") == 1
    assert "Cost    unknown" in said.text
    assert "worse than HEAD" in "\n".join(said.text.splitlines()[-20:])
    assert "worse than HEAD" in (project.path / ".youbencha-workspace/compare.html").read_text()
    assert "gate[baseline" in (project.path / ".youbencha-workspace/compare.xml").read_text()

    # With nothing to pay there is nothing to ask.
    again = yb("compare", *SMALL)

    assert (again.code, calls()) == (1, 12), again.text
    assert "All are in the store" in again.text
    assert "This command spent nothing." in again.text


def test_without_a_terminal_nothing_is_paid_for_without_yes(project, yb, calls):
    project.write({"AGENTS.md": BAD})

    said = yb("compare", "suites")

    assert (said.code, calls()) == (2, 0)
    assert "30 attempts at 3 tasks" in said.text
    assert "To pay, add --yes" in said.text


def test_at_a_terminal_it_asks_and_no_is_the_default(project, calls):
    project.write({"AGENTS.md": BAD})
    ours, theirs = pty.openpty()
    os.write(ours, b"\n")
    command = [sys.executable, "-m", "pytest_youbencha.cli.main", "compare", *SMALL]

    ended = subprocess.run(command, stdin=theirs, capture_output=True, text=True)

    os.close(ours)
    os.close(theirs)
    assert (ended.returncode, calls()) == (1, 0)
    assert "Go ahead? [y/N]" in ended.stdout


def test_a_clean_branch_is_compared_with_where_it_left_main(project, yb, calls):
    base = project.git("rev-parse", "HEAD")
    project.git("checkout", "-qb", "edit")
    project.write({"AGENTS.md": BAD})
    project.git("commit", "-qam", "Edit")

    said = yb("compare", *SMALL, "--yb-dry-run")

    assert (said.code, calls()) == (0, 0)
    assert f"against main... ({base[:12]}): AGENTS.md edited" in said.text

    project.write({"AGENTS.md": "Another edit.\n"})
    assert "against HEAD (" in yb("compare", *SMALL, "--yb-dry-run").text


def test_after_an_interrupt_it_gives_no_answer_and_goes_on_from_there(project, yb, calls):
    stop = "def pytest_runtest_logfinish():\n    raise KeyboardInterrupt\n"
    project.write({"AGENTS.md": BAD, "suites/conftest.py": stop})

    said = yb("compare", "--yes", *SMALL)

    assert (said.code, calls(), "= answer =" in said.text) == (3, 1, False)
    assert "Stopped after 1 attempt." in said.text
    assert "!!!" not in said.text
    assert (project.path / ".youbencha-workspace/compare.xml").is_file()
    assert "11 to run" in yb("compare", *SMALL, "--yb-dry-run").text


def test_the_way_on_after_an_interrupt_is_not_to_repeat_a_fresh_run(project, yb, calls):
    stop = "def pytest_runtest_logfinish():\n    raise KeyboardInterrupt\n"
    project.write({"AGENTS.md": BAD, "suites/conftest.py": stop})

    said = yb("compare", "--yes", *SMALL, "--yb-fresh")

    assert "Stopped after 1 attempt. To go on from there, leave out --yb-fresh" in said.text
    assert "same command" not in said.text


def test_two_models_need_no_edit_and_a_failed_attempt_is_no_fault(project, yb, calls):
    project.write({"AGENTS.md": BAD})
    models = ("--yb-model", "small", "--yb-model", "large", "--yb-margin", "20")

    said = yb("compare", "suites/a", "--yes", *SMALL[1:], *models)

    assert (said.code, calls()) == (0, 4), said.text
    assert "Agent   command-small and command-large" in said.text
    assert "= answer =" in said.text


def test_with_no_edit_it_says_what_to_do(yb, calls):
    said = yb("compare", "--yes", *SMALL)

    assert (said.code, calls()) == (0, 0)
    assert "Nothing to compare, and nothing was paid for" in said.text


def test_the_control_that_is_stored_alone_serves_the_next_edit(project, yb, calls):
    assert yb("compare", "--yes", "--control-only", *SMALL).code == 0
    project.write({"AGENTS.md": BAD})

    said = yb("compare", *SMALL, "--yb-dry-run")

    assert calls() == 6
    assert "6 in the store, and 6 to run" in said.text


def test_a_file_that_cannot_be_read_stops_it_before_it_pays(project, yb, calls):
    project.write({"AGENTS.md": BAD, "suites/d/suite.yaml": "repo: .\nagent: 3\n"})

    said = yb("compare", "--yes", *SMALL)

    assert (said.code, calls()) == (2, 0)
    assert "suites/d/suite.yaml" in said.text


def test_with_no_tasks_it_points_to_the_harvest(yb):
    said = yb("compare")

    assert (said.code, "yb task harvest" in said.text) == (2, True)


def test_with_no_agent_installed_it_names_those_it_looked_for(project, yb, harvested):
    project.write({"AGENTS.md": BAD})

    said = yb("compare", "--yes")

    assert (said.code, "none is installed" in said.text) == (3, True)
    assert "claude" in said.text


@pytest.mark.real_tools
def test_it_takes_the_installed_agent_that_reads_the_edit(project, yb, use_cli, harvested):
    use_cli("claude-code")
    use_cli("codex")
    harvested("claude", "codex")
    project.write({"AGENTS.md": BAD})

    said = yb("compare", "--yb-dry-run")

    assert "claude-code never reads the change to AGENTS.md" in said.text
    assert "Agent   codex-" in said.text


@pytest.mark.real_tools
def test_a_login_that_fails_starts_no_task(project, yb, use_cli, model_server, harvested):
    use_cli("claude-code")
    harvested("claude")
    model_server.script(Fail(401, message=f"{DUMMY_KEY} was revoked"))
    project.write({"CLAUDE.md": BAD})

    said = yb("compare", "--yes")

    assert (said.code, project.run_folders()) == (3, [])
    assert "agent not logged in" in said.text
    assert DUMMY_KEY not in said.text


def test_the_cost_of_stored_attempts_allows_for_their_judge(project, yb, calls):
    project.write({"AGENTS.md": BAD})
    yb("compare", "--yes", *SMALL)
    assert "judge" not in yb("compare", *SMALL, "--yb-dry-run").text
    suite = project.path / "suites/a/suite.yaml"
    judge = "{name: agentic-judge, config: {type: command, command: 'true', assertions: [Good.]}}"
    suite.write_text(suite.read_text().replace("evaluators:\n", f"evaluators:\n- {judge}\n"))

    said = yb("compare", *SMALL, "--yb-dry-run")

    assert "nothing. A judge whose check has changed is also paid" in said.text


@pytest.mark.real_tools
def test_a_server_that_cannot_start_matters_only_to_an_edit_that_names_it(
    project, yb, use_cli, model_server, harvested
):
    use_cli("claude-code")
    harvested("claude")
    model_server.script(Say("Done."))
    Repo(project.path).commit({".mcp.json": '{"mcpServers": {"browser": {"command": "false"}}}'})
    one = ("--yes", "--yb-attempts=4", "-n0", *(f"--deselect={SMOKE}::{task}" for task in "bc"))

    project.write({"CLAUDE.md": "Look at the page with the browser tool.\n"})
    said = yb("compare", *one)
    assert (said.code, project.run_folders()) == (3, []), said.text
    assert "MCP server did not start: browser" in said.text

    project.write({"CLAUDE.md": BAD})
    said = yb("compare", *one)
    assert {results["trial"]["outcome"] for results in project.all_results()} == {"failed"}
    assert "The MCP server browser did not start" in said.text


@pytest.mark.real_tools
def test_a_new_version_of_the_cli_is_not_taken_for_stored(
    project,
    yb,
    use_cli,
    model_server,
    harvested,
    tmp_path,
):
    use_cli("claude-code")
    harvested("claude")
    model_server.script(Say("Done."))
    one = ("--control-only", "--yb-attempts", "1", "--deselect", f"{SMOKE}::b", "-n", "0")
    one += ("--deselect", f"{SMOKE}::c")
    assert yb("compare", "--yes", *one).code == 0
    (tmp_path / "claude").unlink()
    write_files(tmp_path, {"claude": "#!/bin/sh\necho 99.0.0\n"})

    said = yb("compare", *one)

    assert (said.code, "To pay, add --yes" in said.text) == (2, True)
    assert "Cost    about $0.0" in said.text
