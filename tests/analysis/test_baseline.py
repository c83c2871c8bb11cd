"""Only a green and whole run may replace the baseline that judged it."""

import json
import os
from pathlib import Path

import pytest

from tests.reports.samples import original_results, trials, write_summary, yb_report
from tests.support.project import shell
from tests.support.repos import Repo
from tests.support.trials import calls, counted

NO_CHANGE = [{"name": "git-diff", "config": {"assertions": {"max_files_changed": 0}}}]
SAME = ("--yb-baseline=kept/main.json", "--yb-summary=kept/main.json")
STOPS = "import pytest\ndef test(): pytest.exit('stop', returncode=2)"


@pytest.fixture
def main(project):
    return write_summary(project.path / "kept/main.json", trials("command", {"x": "PPP"}))


def test_a_red_run_is_red_again_and_its_summary_is_kept(project, main):
    project.suite("x", agent=counted(project, "touch x"), evaluators=NO_CHANGE, attempts=3)
    stored = main.read_bytes()
    os.symlink("kept", "linked")
    os.link(main, "hard.json")
    for baseline, summary in [
        ("kept/main.json", "kept/main.json"),
        ("linked/main.json", "suites/../kept/main.json"),
        ("hard.json", "kept/main.json"),
        ("kept", "kept/new.json"),
        ("kept/*.json", "kept/newer.json"),
    ]:
        done = project.run(f"--yb-baseline={baseline}", f"--yb-summary={summary}", "--yb-resume")
        assert (done.ret, main.read_bytes()) == (1, stored)
        assert list(main.parent.glob("*.json")) == [main]
        assert json.loads(Path(f"{summary}.rejected").read_text())["totals"]["failed"] == 3
        assert ".rejected (the baseline stays, since this run is red)" in done.stdout.str()
    assert len(calls(project)) == 3


@pytest.mark.parametrize(
    ("args", "why"),
    [
        (["-k", "not beta"], "has no verdict for beta [command]"),
        (["--yb-stop-early"], "stopped early"),
        (["test_other.py"], "is red"),
        (["test_stops.py"], "is red"),
    ],
)
def test_nor_does_a_partial_or_interrupted_run_replace_it(project, main, args, why):
    for name in ("alpha", "beta"):
        project.suite(name, agent=shell("true"), evaluators=NO_CHANGE, attempts=4)
    project.write({"test_other.py": "def test(): assert 0", "test_stops.py": STOPS})
    stored = write_summary(main, trials("command", {"alpha": "PPPP", "beta": "PPPP"})).read_bytes()
    done = project.run(*SAME, *args)
    assert main.read_bytes() == stored
    assert f"the baseline stays, since this run {why}" in done.stdout.str()


@pytest.mark.parametrize(
    ("args", "says"),
    [
        ([*SAME, "--yb-shard=1/2"], "a shard cannot replace the baseline"),
        ([*SAME, "--yb-attempts=1"], "too few attempts"),
        (["--yb-baseline=runs"], "a baseline must be a summary"),
    ],
)
def test_a_refused_run_leaves_it(project, main, args, says):
    project.suite("x", agent=counted(project, "true"), evaluators=NO_CHANGE, attempts=3)
    original_results(project.path / "runs/run-1")
    stored = main.read_bytes()
    done = project.run(*args)
    assert (done.ret != 0, calls(project), main.read_bytes()) == (True, [], stored)
    assert says in done.stdout.str()


def test_a_run_against_a_revision_leaves_the_baseline_of_the_ini_file(project, main):
    Repo(project.path, {"AGENTS.md": "One.\n"})
    project.suite("x", agent=shell("true"), evaluators=NO_CHANGE, attempts=3)
    keys = "youbencha_baseline = kept/main.json\nyoubencha_summary = kept/main.json"
    project.write({"AGENTS.md": "Two.\n", "pytest.ini": f"[pytest]\n{keys}\n"})
    stored = main.read_bytes()
    assert (project.run("--yb-against=HEAD").ret, main.read_bytes()) == (0, stored)
    assert Path("kept/main.json.rejected").exists()


def test_yb_report_follows_the_same_rule(project, main):
    stored, before = main.read_bytes(), trials("command", {"x": "PPP"})
    write_summary("red.json", trials("command", {"x": "FFF"}))
    onto = ("--baseline", "kept/main.json", "-o", "kept/../kept/main.json")
    assert (yb_report("red.json", *onto).exit_code, main.read_bytes()) == (1, stored)
    Path("kept/main.json.rejected").rename("judged.json")
    assert yb_report("judged.json", "-o", main).exit_code == 1
    write_summary("green.json", before + trials("command", {"y": "P"}))
    assert yb_report("green.json", *onto, "-f", "markdown").exit_code == 2
    assert main.read_bytes() == stored
    assert yb_report("green.json", *onto).exit_code == 0
    assert json.loads(main.read_text())["totals"]["passed"] == 4


def test_yesterdays_passes_do_not_outweigh_todays_failures_in_yb_report(project, main):
    write_summary("runs/1.json", trials("command", {"x": "P" * 9}, identity={"prompt": "old"}))
    write_summary("runs/2.json", trials("command", {"x": "FFF"}, identity={"prompt": "new"}))
    done = yb_report("runs", "--baseline", main)
    assert (done.exit_code, "differ in prompt" in done.stderr) == (2, True)
    assert yb_report("runs").exit_code == 0
