"""Nothing that was paid for is lost or paid twice: not after a kill, an upgrade or a redaction."""

import json
import os
import shutil
import signal
import sys
import time

import psutil
import pytest

from pytest_youbencha.registry import builtin_evaluators
from pytest_youbencha.results.history import write_line
from pytest_youbencha.sandbox.processes.program import programs_on_path
from pytest_youbencha.store import claims, identity, reuse
from pytest_youbencha.store.entries import Label
from pytest_youbencha.workspace.run_folder import RunFolder
from tests.support.repos import write_files
from tests.support.trials import STRICT, calls, counted, pid_in, script_hook, wait_for

HISTORY = {"name": "database", "config": {"output_path": "history.jsonl"}}
KEY = "3f9a1c07be52d4a68c095e17d3b8f264"
PYTEST = f"{sys.executable} -m pytest -p no:hypothesispytest -p no:anyio"


def history(project):
    return [json.loads(line) for line in (project.path / "history.jsonl").read_text().splitlines()]


def test_our_own_outputs_are_no_part_of_a_folder_that_is_the_source(project):
    project.write({"app.py": "x = 1\n", ".gitignore": ".calls\n"})
    project.suite(repo="../..", agent=counted(project), post_evaluation=[HISTORY])
    outputs = ("--html=out/report.html", "--yb-summary=summary.json", "--yb-store=out")
    project.run("--yb-resume", *outputs).assert_outcomes(passed=1)
    project.run("--yb-resume", *outputs).assert_outcomes(passed=1)
    project.run("--yb-resume", "--yb-store=out").assert_outcomes(passed=1)
    assert len(calls(project)) == 1
    project.write({"out/notes.txt": "mine"})
    project.run("--yb-resume", "--yb-store=out").assert_outcomes(passed=1)
    assert len(calls(project)) == 2


@pytest.fixture
def taking_the_change(project):
    """Start a run whose git waits for the file `.go` once the agent has exited."""
    done, go = project.path / ".done", project.path / ".go"
    work = f"echo new > new.txt; rm hello.txt; touch {done}"
    project.suite(agent=counted(project, work, usd=0.25), post_evaluation=[HISTORY])
    wait = f"echo $$ > {project.path}/.pid; until [ -e {go} ]; do sleep 0.05; done"
    git = f'#!/bin/sh\nif [ -e {done} ]; then {wait}; fi\nexec {shutil.which("git")} "$@"\n'
    project.write({"bin/git": git})
    env = os.environ | {"PATH": f"{project.path}/bin:{os.environ['PATH']}"}
    with project.start("suites", "--yb-delete-workspace", env=env) as process:
        pid_in(project.path / ".pid")
        yield process
        go.touch()
        process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_work_is_kept_when_the_run_ends_while_the_change_is_taken(
    project, taking_the_change, number
):
    os.killpg(taking_the_change.pid, number)
    (project.path / ".go").touch()
    taking_the_change.communicate(timeout=100)
    assert project.results()["trial"]["failure"] == "interrupted"
    first = project.last

    result = project.run("--yb-resume")

    result.assert_outcomes(passed=1)
    assert ("was recovered from" in result.stdout.str()) == (number == signal.SIGKILL)
    assert len(calls(project)) == 1
    [line] = history(project)
    assert (line["trial"]["run"], line["cost"]["usd"]) == (first.name, 0.25)
    assert project.check("git-diff")["metrics"]["changed_files"] == ["hello.txt", "new.txt"]
    assert not list(project.path.rglob(".youbencha.unstored"))


@pytest.mark.parametrize(("code", "paid"), [(0, 1), (1, 2)])
def test_an_agent_that_exits_as_its_run_is_killed_counts_if_it_succeeded(project, code, paid):
    """The run is frozen first, so that it never learns of the exit."""
    go, pid = project.path / ".go", project.path / ".pid"
    wait = f"[ -e {go} ] && exit; echo $$ > {pid}; until [ -e {go} ]; do sleep 0.05; done"
    project.suite(agent=counted(project, f"echo new > new.txt; {wait}; exit {code}", usd=0.25))
    with project.start("suites") as process:
        agent = pid_in(pid)
        process.send_signal(signal.SIGSTOP)
        go.touch()
        wait_for(lambda: not psutil.pid_exists(agent))
        process.kill()
    wait_for(lambda: code or list(project.last.glob("work/*/.exited")))
    project.run("--yb-resume").assert_outcomes(passed=1)
    assert len(calls(project)) == paid
    assert project.results()["cost"]["usd"] == 0.25
    assert "+new" in project.artifact("git-diff.patch")
    assert json.loads(project.artifact("trajectory.json"))["steps"]


def test_a_history_line_is_not_written_again_after_a_kill_among_the_hooks(project):
    pause = f'[ -z "$PAUSE" ] || {{ echo $$ > {project.path}/.pid; sleep 300; }}'
    project.suite(agent=counted(project), post_evaluation=[HISTORY, script_hook(pause)])
    with project.start("suites", env=os.environ | {"PAUSE": "1"}) as process:
        pid_in(project.path / ".pid")
        process.kill()
    project.run("--yb-resume").assert_outcomes(passed=1)
    assert [hook["name"] for hook in project.results()["hooks"]] == ["database", "script"]
    assert len(history(project)) == len(calls(project)) == 1


def test_only_the_same_result_counts_as_written(tmp_path):
    path = tmp_path / "history.jsonl"
    for run, started in ("a1", "a1", "a2", "b1"):
        line = json.dumps({"trial": {"run": run}, "execution": {"started_at": started}})
        write_line(path, line, append=True, once=True)
    assert len(path.read_text().splitlines()) == 3


def test_resuming_with_a_store_that_cannot_be_written_is_refused_before_paying(project):
    project.suite(agent=counted(project))
    project.write({"file": ""})
    result = project.run("--yb-resume", "--yb-store=file/store")
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*file/store: the store cannot be written*--yb-store*"])
    assert calls(project) == []


def test_of_two_resumed_runs_one_pays_and_the_other_waits_and_reuses(project):
    go = project.path / ".go"
    agent = counted(project, f"until [ -e {go} ]; do sleep 0.05; done")
    project.suite(agent=agent, post_evaluation=[HISTORY])
    with project.start("suites", "--yb-resume") as first:
        wait_for(lambda: calls(project))
        with project.start("suites", "--yb-resume") as second:
            wait_for(lambda: len(project.run_folders()) == 2)
            time.sleep(1)
            go.touch()
            outputs = [run.communicate(timeout=100)[0] for run in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), outputs
    assert [results["trial"]["reused"] for results in project.all_results()] == [False, True]
    assert len(history(project)) == len(calls(project)) == 1


def test_a_claim_excludes_others_and_leads_to_a_run_that_broke_off(tmp_path):
    first = claims.claim(tmp_path, "key", "runs/one", exclusive=False)
    assert claims.claim(tmp_path, "key", "runs/two", exclusive=True) is None
    first.abandon()
    second = claims.claim(tmp_path, "key", "runs/two", exclusive=True)
    assert list(second.abandoned.values()) == ["runs/one"]
    second.release()
    assert os.listdir(tmp_path / "claims") == [".lock"]


@pytest.mark.parametrize("upgraded", ["bin/house-agent", "RECORD"])
def test_an_upgraded_program_on_path_runs_again(project, tmp_path, monkeypatch, upgraded):
    """pip writes the same launcher for every version of a package."""
    files = {"bin/house-agent": f"#!/bin/sh\necho call >> {project.path}/.calls\n"}
    if upgraded == "RECORD":
        upgraded = "lib/python3.11/site-packages/house-1.dist-info/RECORD"
        files[upgraded] = "../../../bin/house-agent,sha256=a,1\nhouse.py,sha256=b,1\n"
    write_files(tmp_path, files)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    project.suite(agent={"type": "command", "config": {"command": "house-agent"}})
    project.run("--yb-resume")
    fingerprint = project.results()["trial"]["fingerprint"]
    project.run("--yb-resume")
    assert len(calls(project)) == 1

    write_files(tmp_path, {upgraded: files[upgraded] + "#new.py,sha256=c,1\n"})
    project.run("--yb-resume", "--yb-dry-run").stdout.fnmatch_lines(["*0 reused, 1 to run*"])
    project.run("--yb-resume").stdout.fnmatch_lines(["*program has changed*"])
    assert len(calls(project)) == 2
    assert project.results()["trial"]["fingerprint"] == fingerprint


def test_a_trial_stored_without_its_program_is_reused_and_watched_from_then_on(
    project, tmp_path, monkeypatch
):
    script = f"#!/bin/sh\necho call >> {project.path}/.calls\n"
    write_files(tmp_path, {"house-agent": script})
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    agent = {"type": "command", "config": {"command": "house-agent"}}
    project.suite(agent=agent, post_evaluation=[HISTORY])
    with monkeypatch.context() as as_in_the_first_release:
        as_in_the_first_release.setattr(identity, "_programs_on_path", lambda *_: {})
        project.run("--yb-resume")
    project.run("--yb-resume").stdout.fnmatch_lines(["*does not say which program house-agent*"])
    assert len(calls(project)) == len(history(project)) == 1
    write_files(tmp_path, {"house-agent": script + "# upgraded\n"})
    project.run("--yb-resume")
    assert len(calls(project)) == 2


@pytest.mark.parametrize(
    ("command", "counts"),
    [
        ("house --fix", True),
        ("cd src && LEVEL=2 timeout 60 house | cat", True),
        ("echo house; sed s/a/b/ house", False),
        ("python3 house", False),
    ],
)
def test_only_programs_that_a_command_starts_count(tmp_path, command, counts):
    write_files(tmp_path, {"house": "#!/bin/sh\n", "python3": "#!/bin/sh\n"})
    found = programs_on_path(command, True, f"{tmp_path}:/usr/bin:/bin")
    assert found == ([tmp_path / "house"] if counts else [])


def test_an_everyday_password_does_not_damage_a_patch(project, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    agent = counted(project, "echo postgresql://postgres:postgres@db > url.txt")
    project.suite(agent=agent)
    project.run("--yb-resume")
    assert "+postgresql://postgres:postgres@db" in project.artifact("git-diff.patch")
    project.suite(agent=agent, evaluators=STRICT)
    project.run("--yb-resume").assert_outcomes(passed=1)
    assert len(calls(project)) == 1


def test_a_change_with_a_secret_is_scored_again_where_the_secret_is_known(project, monkeypatch):
    monkeypatch.setenv("API_KEY", KEY)
    leak = "printf '%s\\n%.12s' $API_KEY $API_KEY > .env; printf '\\0\\377%s' $API_KEY > key.bin"
    agent = counted(project, leak)
    project.suite(agent=agent)
    project.run("--yb-resume").assert_outcomes(passed=1)
    end = project.results()["change"]["end"]

    project.suite(agent=agent, evaluators=STRICT)
    project.run("--yb-resume").assert_outcomes(failed=1)
    assert (len(calls(project)), project.results()["change"]["end"]) == (1, end)
    assert (project.last / "src-modified/key.bin").read_bytes() == b"\0\xff" + KEY.encode()

    monkeypatch.setenv("API_KEY", KEY[::-1])
    refused = project.run(f"--yb-rescore={project.last}")
    refused.stdout.fnmatch_lines(["*a secret was redacted from this patch, and is not set now*"])

    project.suite(agent=agent)
    refused = project.run("--yb-resume")
    refused.assert_outcomes(errors=1)
    refused.stdout.fnmatch_lines(["*would be paid for again*set the variable*--yb-pay-again*"])
    assert len(calls(project)) == 1


def test_a_redacted_trial_of_the_first_release_runs_again_only_when_the_user_says_so(
    project, monkeypatch
):
    monkeypatch.setenv("API_KEY", KEY)
    check = {"name": "tests", "config": {"command": PYTEST}}
    project.make_repo({"test_it.py": "def test_it(): pass\n"})
    project.suite(agent=counted(project, "echo $API_KEY > .env"), evaluators=[check])
    with monkeypatch.context() as as_in_the_first_release:
        for kind in builtin_evaluators():
            as_in_the_first_release.setattr(kind, "revision", 1)
        as_in_the_first_release.setattr(RunFolder, "masked_patch", project.path / ".not-kept")
        as_in_the_first_release.setattr(reuse, "Label", lambda name="", *_: Label(name))
        project.run().assert_outcomes(passed=1)

    dry_run = ("--yb-resume", "--yb-dry-run")
    project.run(*dry_run).stdout.fnmatch_lines(["*because*secret*is not set now", "*1 paid for"])
    project.run("--yb-resume").stdout.fnmatch_lines(["1 stored trial (*) would be paid for again:"])
    assert len(calls(project)) == 1
    paid = project.run("--yb-resume", "--yb-pay-again")
    paid.stdout.fnmatch_lines(["*the stored patch was redacted*ran again"])
    project.run(*dry_run).stdout.fnmatch_lines(["*1 reused, 0 to run*"])
    assert len(calls(project)) == 2


def test_secrets_that_no_name_gives_away_are_in_no_report(project, monkeypatch):
    monkeypatch.setenv("API_KEY", KEY)
    monkeypatch.setenv("GH_PAT", pat := "9c1d7e22ab40ff31")
    monkeypatch.setenv("DATABASE_URL", "postgres://app:Tr0ub4dor@db/app")
    test = "import os\ndef test_key():\n    assert os.environ['API_KEY'] == 'x' * 32\n"
    project.make_repo({"test_key.py": test})
    project.suite(
        agent=counted(project, "echo $GH_PAT $DATABASE_URL | tee out.txt"),
        evaluators=[{"name": "tests", "config": {"command": PYTEST}}],
    )
    result = project.run("--html=out/report.html", "--yb-store=out/store")
    result.assert_outcomes(failed=1)
    folders = (project.last / "artifacts", project.path / "out")
    files = [project.path / "junit.xml", *(p for f in folders for p in f.rglob("*") if p.is_file())]
    written = result.stdout.str() + "".join(path.read_text(errors="replace") for path in files)
    assert "'[REDACTED]...[REDACTED]'" in written
    assert [part for part in (KEY[:12], KEY[-13:], pat, "Tr0ub4dor") if part in written] == []


def test_a_later_score_replaces_the_stored_one_and_says_so(project, monkeypatch):
    flaky = {"name": "tests", "config": {"command": f"{sys.executable} -m unittest test_it"}}
    test = (
        "import os, unittest\nclass T(unittest.TestCase):\n"
        "    def test_it(self):\n        assert not os.environ.get('FLAKE')\n"
    )
    project.make_repo({"test_it.py": test})
    project.suite(agent=counted(project), evaluators=[flaky], post_evaluation=[HISTORY])
    monkeypatch.setenv("FLAKE", "1")
    project.run("--yb-resume").assert_outcomes(failed=1)
    monkeypatch.delenv("FLAKE")

    scored = project.yb("eval", "--from", project.last)

    assert scored.ret == 0
    scored.stdout.fnmatch_lines(["*'passed', replaces the one in the store, which was 'failed'*"])
    monkeypatch.setenv("FLAKE", "1")
    project.run("--yb-resume").assert_outcomes(passed=1)
    assert len(history(project)) == len(calls(project)) == 1


def test_scoring_other_work_leaves_the_stored_trial_alone(project):
    project.suite(agent=counted(project, "touch a $EXTRA"), evaluators=STRICT)
    project.run().assert_outcomes(passed=1)
    older = project.last
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EXTRA", "b")
        project.run().assert_outcomes(failed=1)
    project.run(f"--yb-rescore={older}").stdout.no_fnmatch_line("*replaces*")
    project.run("--yb-resume").assert_outcomes(failed=1)
