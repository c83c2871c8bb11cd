"""`yb task harvest` makes, validates and picks tasks with no hand work."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pytest_youbencha.authoring.harvest.scan import Limits, scan
from pytest_youbencha.formats.berbench.bench import Bench
from tests.support.bench import BenchProject
from tests.support.clis import model_server, use_cli  # noqa: F401
from tests.support.repos import GIT_ENV


@pytest.fixture
def bench(project):
    """A repository with no `.ber/bench` yet. Its tests are shell scripts, which start quickly."""
    bench = BenchProject(project.path)
    bench.repo.commit({"README.md": "A project.\n"})
    bench.folder.rmdir()
    return bench


@pytest.fixture
def fix(bench, monkeypatch):
    def commit(name, date="2025-01-01", *, file=None, test=None, message=None):
        for variable in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):
            monkeypatch.setitem(GIT_ENV, variable, f"{date}T12:00:00Z")
        file = file or f"{name}.txt"
        files = {file: f"{name}\n", f"tests/{name}.sh": test or f"grep -q {name} {file}\n"}
        return bench.repo.commit(files, message or f"Show the word {name} on the page")[:8]

    return commit


def harvest(bench, *args):
    return bench.yb("harvest", "--sandbox", "none", "--repeat", 1, *args)


def tasks(bench):
    return {path.name for path in (bench.folder / "tasks").iterdir()}


def funnel(result):
    return [" ".join(line.split()) for line in result.output.splitlines()]


def test_it_goes_on_past_losses_and_ends_with_tasks_that_run(bench, fix, project):
    good = {fix("a", "2024-01-01"), fix("b", "2024-06-01")}
    fix("moot", "2025-01-01", test="true\n")
    fix("unmet", "2025-02-01", test="no-such-program\n")

    result = harvest(bench, "--count", 3, "-j", 2)

    assert (result.exit_code, tasks(bench)) == (1, good), result.output
    for line in ("4 could be tasks", "-1 invalid", "-1 broken environment"):
        assert line in funnel(result)
    assert "1: the tests pass without the fix" in funnel(result)
    assert "2 became tasks. The project has 2 valid tasks." in funnel(result)
    assert "\n  yb compare" in result.output
    project.run("--yb-sandbox", "none", path=".ber/bench").assert_outcomes(passed=2)
    noop = project.run("--yb-sandbox", "none", "--yb-agent", "noop", path=".ber/bench")
    noop.assert_outcomes(failed=2)


def test_a_second_harvest_tries_nothing_twice_unless_it_is_asked_to(bench, fix):
    first, lost = fix("a", "2024-01-01"), fix("moot", test="true\n")
    assert harvest(bench, "--count", 1).exit_code == 0
    second = fix("b", "2024-06-01")

    result = harvest(bench, "--count", 2)

    assert (result.exit_code, tasks(bench)) == (0, {first, second})
    assert (first in result.output, lost in result.output) == (False, False)
    assert "-1 invalid" in funnel(result)
    assert lost in harvest(bench, "--count", 3, "--retry").output


def test_ctrl_c_keeps_what_is_valid_and_leaves_no_draft(bench, fix, tmp_path):
    started, go = tmp_path / "started", tmp_path / "go"
    test = f"echo $$ > {started}; test -e {go} || sleep 300; grep -q slow slow.txt\n"
    slow, quick = fix("slow", "2024-01-01", test=test), fix("quick")
    command = [sys.executable, "-m", "pytest_youbencha.cli.main", "task", "harvest", "-j1"]
    with subprocess.Popen(
        [*command, "--sandbox=none", "--count=2", "--repeat=1"],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (started.exists() and started.read_text()) and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert "The same command goes on" in process.communicate(timeout=120)[0]

    assert tasks(bench) == {quick}
    with pytest.raises(ProcessLookupError):
        os.kill(int(started.read_text()), 0)
    go.touch()
    assert (harvest(bench, "--count", 2).exit_code, tasks(bench)) == (0, {quick, slow})


def test_recent_fixes_come_first_and_are_spread_over_files(bench, fix):
    fix("old", "2022-03-01")
    other = fix("other", "2025-04-01")
    fix("same", "2025-05-01", file="core.txt")
    newest = fix("newest", "2025-06-01", file="core.txt")

    harvest(bench, "--count", 2)

    assert tasks(bench) == {newest, other}


def test_a_lost_fix_has_its_cause_in_one_line_and_its_log(bench, fix):
    fix("a", test="echo 'ValueError: the true cause'; exit 1\n")

    lines = funnel(harvest(bench, "--count", 1))

    at = lines.index("the tests fail with the reference: ValueError: the true cause")
    logs = Path(lines[at + 1].removeprefix("output: ")).rglob("output.log")
    assert "the true cause" in next(logs).read_text()


def test_upkeep_is_tried_last(bench, fix):
    real = fix("a", "2024-01-01")
    fix("b", "2025-01-01", message="chore(deps): tidy up")
    renamed = {"a.txt": "z\n", "tests/a.sh": "# Renamed.\ngrep -q z a.txt\n"}
    bench.repo.commit(renamed, "Call it otherwise")

    harvest(bench, "--count", 1)

    assert tasks(bench) == {real}


@pytest.mark.parametrize(
    ("change", "is_upkeep"),
    [
        ({"package.json": '{"dependencies": {"fresh": "2.0.0"}}'}, True),
        ({".github/workflows/ci.yml": "on: push\n"}, True),
        ({"tox.ini": "[testenv]\nsetenv = THREADS=1\n"}, True),
        ({"lib.js": "/**\n * Why.\n */\n// So.\n", "uv.lock": "version = 1\n"}, True),
        ({"lib.c": "#include <stdio.h>\n"}, False),
        ({"lib.c": "*pointer = 1;\n", "package.json": "{}"}, False),
        ({"logo.png": "\0\1"}, False),
    ],
)
def test_a_change_around_the_program_is_upkeep(bench, change, is_upkeep):
    bench.repo.commit({**change, "tests/new.sh": "grep -q x y\n"}, "Make it work")

    newest = scan(Bench.at(bench.path / ".ber/bench"), "HEAD", Limits())[0]

    assert (newest.rejection, newest.is_upkeep) == (None, is_upkeep)


def test_a_fix_with_a_finding_is_not_taken_and_too_few_are_said_to_be_left(bench, fix):
    fair = fix("a", "2024-01-01")
    fix("thin", message="fix bug")
    line = "a line that is long enough to tell"
    bench.repo.commit({"b.txt": f"{line}\n", "tests/b.sh": "grep -q long b.txt\n"}, f"Write {line}")
    bench.repo.commit({"a.txt": "a\n# Why.\n", "tests/up.sh": "true\n"}, "chore: explain the word")

    result = harvest(bench, "--count", 2)

    assert (result.exit_code, tasks(bench)) == (1, {fair})
    for line in ("-1 its prompt is too thin", "-1 its prompt tells the fix"):
        assert line in funnel(result)
    assert "Too few fixes have a fair prompt for 2 tasks. --write-prompt" in result.output
    assert "not tried" not in result.output


def test_only_the_fixes_whose_turn_comes_are_linted(bench, fix):
    fix("thin", "2024-01-01", message="fix bug")
    fair = fix("a")

    result = harvest(bench, "--count", 1, "-j1")

    assert (tasks(bench), "-1 not tried" in funnel(result)) == ({fair}, True)


def test_a_small_fix_that_says_what_happens_comes_before_a_newer_doubtful_one(bench, fix):
    clear = fix("a", "2025-01-01", message="The page should show the word when it is opened")
    fix("b", "2025-02-01", message="Welcome page wording")

    harvest(bench, "--count", 1, "-j1")

    assert tasks(bench) == {clear}


def test_it_gives_up_when_nothing_can_run(bench, fix, monkeypatch):
    monkeypatch.setattr("pytest_youbencha.authoring.harvest.run.PATIENCE", 2)
    for name in "abcd":
        fix(name, test=f"no-such-program {name}\n")

    result = harvest(bench, "-j", 1)

    assert (result.exit_code, "-2 not tried" in funnel(result)) == (1, True)
    assert "Mend the cause above" in result.output


def test_a_merge_and_a_commit_that_hold_one_change_are_one_task(bench, fix):
    bench.repo.git("checkout", "-q", "-b", "side")
    own = fix("a")
    bench.repo.git("checkout", "-q", "-")
    bench.repo.git("merge", "-q", "--no-ff", "-m", "Merge pull request #7 from x/side", "side")
    bench.repo.git("revert", "--no-edit", "-m1", "HEAD")
    again = fix("a", "2025-03-01")
    bench.folder.mkdir()

    changes = json.loads(bench.yb("scan", "--json").stdout)
    assert [c["commit"][:8] for c in changes if not c["rejected"]] == [again]
    assert [c["pull_request"] for c in changes if c["same_as"] == again] == [7]
    result = bench.yb("create", "--commit", own, "--commit", "HEAD~2")
    assert (result.exit_code, tasks(bench)) == (0, {own})
    assert f"the same change as the task {own}" in result.output


def test_scan_shows_dates_and_leaves_out_older_changes(bench, fix):
    old, new = fix("a", "2023-12-31"), fix("b", "2024-01-01")
    bench.folder.mkdir()

    output = bench.yb("scan", "--since", "2024").output

    assert (f"{new}  2024-01-01" in output, old in output) == (True, False)
