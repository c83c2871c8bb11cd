"""The leaderboard, the summary and the gates in real pytest runs of scripted agents."""

import json
import os
import shutil
import signal
import time

import pytest

from tests.reports.samples import of, trials, write_summary, yb_report
from tests.support.project import shell

CHECKS = [{"name": "git-diff", "config": {"assertions": {"max_files_changed": 0}}}]
SETUP = "command"
# Attempt N does what letter N says: pass, fail or crash.
BY_LETTER = """
echo '{{"input": 100, "output": 20, "cost_usd": 0.25}}' > "$YB_USAGE_FILE"
case $(echo {letters} | cut -c "$YB_ATTEMPT") in F) touch stray.txt ;; E) exit 9 ;; esac
"""


def task(project, name, letters, **keys):
    agent = shell(BY_LETTER.format(letters=letters), reports_usage=True)
    project.suite(name, agent=agent, evaluators=CHECKS, attempts=len(letters), **keys)


def summary(project, name="summary.json"):
    return json.loads((project.path / name).read_text())


def gates(project):
    return {row.name: row for row in project.rows() if row.classname == "youbencha"}


def outcomes(project):
    return {name: row.outcome for name, row in gates(project).items()}


def baseline(project, **tasks):
    return write_summary(project.path / "main.json", trials(SETUP, tasks))


def test_a_single_trial_has_a_summary_and_no_leaderboard(project):
    task(project, "x", "P")
    done = project.run("--yb-summary", "out/summary.json")
    done.stdout.no_fnmatch_line("*= leaderboard =*")
    [trial] = summary(project, "out/summary.json")["trials"]
    assert (trial["outcome"], trial["cost_usd"], trial["tokens"]) == ("passed", 0.25, 120)
    assert (project.path / "out" / trial["results"]).samefile(
        project.last / "artifacts/results.json"
    )
    assert not gates(project)


def test_a_run_of_nothing_but_an_invalid_file_does_not_leave_an_old_summary_standing(project):
    write_summary("summary.json", trials(SETUP, {"x": "PP"}))
    project.write({"suites/x/suite.yaml": "repo: [\n"})
    project.run("--yb-summary", "summary.json")
    assert [trial["failure"] for trial in summary(project)["trials"]] == ["config"]
    assert "invalid configuration" in yb_report("--from", "summary.json").stdout


def test_two_models_and_three_attempts_give_the_same_serially_and_with_workers(project):
    script = BY_LETTER.format(letters='"$YB_MODEL"').replace(
        'echo "$YB_MODEL"', 'echo "$YB_MODEL" | tr pf PF'
    )
    agent = shell(script, reports_usage=True) | {"model": ["ppp", "pfp"]}
    project.suite("x", agent=agent, evaluators=CHECKS, attempts=3, min_pass_rate=0.6)

    def observed(*args):
        done = project.run("--yb-summary", "summary.json", *args)
        whole = summary(project)
        assert done.ret == 0
        assert done.outlines.count("6 trials: 5 passed, 1 failed. Agent cost: $1.50.") == 1
        rows = sorted((row.classname, row.name, row.outcome) for row in project.rows())
        setups = [{k: v for k, v in s.items() if k != "mean_seconds"} for s in whole["setups"]]
        return rows, setups, [(t["id"], t["outcome"]) for t in whole["trials"]], whole["totals"]

    rows, setups, _, totals = serial = observed()
    assert observed("-n", "2") == serial
    assert len(rows) == 6 + 6 + 1
    assert [(s["id"], s["passed"]) for s in setups] == [("command-ppp", 3), ("command-pfp", 2)]
    assert totals["cost_usd"] == 1.5


@pytest.mark.parametrize(("passes", "exit_code"), [(0, 1), (8, 0)])
def test_a_task_below_the_floor_fails_the_run_by_name(project, passes, exit_code):
    task(project, "healthy", "PP")
    task(project, "weak", of(passes, 10))
    done = project.run("--yb-min-pass-rate", "0.8")
    assert done.ret == exit_code
    assert done.parseoutcomes()["xfailed"] == 10 - passes
    [row] = gates(project).values()
    assert (row.name, row.outcome) == ("gate[min-pass-rate]", "failure" if exit_code else "passed")
    if exit_code:
        assert "weak [command]: 0/10 passed, 0 < min_pass_rate 0.8" in row.message
        done.stdout.fnmatch_lines(["FAILED min-pass-rate: weak *", "*the gate did not hold*"])


def test_one_dead_task_among_49_healthy_ones_fails_the_run(project):
    for number in range(49):
        task(project, f"healthy-{number}", "P")
    task(project, "dead", of(0, 10))
    done = project.run("--yb-min-pass-rate", "0.8", "--yb-summary", "summary.json")
    assert (done.ret, summary(project)["setups"][0]["pass_rate"]) == (1, 0.98)
    done.stdout.fnmatch_lines(["FAILED min-pass-rate: dead *"])


def test_a_pull_request_that_only_edits_agents_md_is_red_and_the_file_is_named(project):
    repo = project.make_repo({"app.py": "x = 1\n", "AGENTS.md": "An old text.\n"})
    commits = [repo.commit({"app.py": f"x = {n}\n"}) for n in (2, 3, 4)]
    obedient = shell("if grep -q 'Write a report' AGENTS.md; then touch REPORT.md; fi")
    for name, commit in zip(("one", "two"), commits, strict=False):
        project.suite(
            name,
            commit=commit,
            agent=obedient,
            evaluators=CHECKS,
            attempts=2,
            copy_in=["AGENTS.md"],
        )
    project.write({"AGENTS.md": "Keep changes small.\n"})
    assert project.run("--yb-summary", "main.json").ret == 0

    project.write({"AGENTS.md": "Keep changes small. Write a report.\n"})
    done = project.run("--yb-baseline", "main.json", "--yb-summary", "summary.json")

    assert done.ret == 1
    done.assert_outcomes(xfailed=4)
    done.stdout.fnmatch_lines(
        [
            "FAILED baseline-command: regressed, from 100% to 0% on 2 tasks (p = 0.0278)",
            "    differs from the baseline: file AGENTS.md (* -> *)",
            "    moved: one 2/2 -> 0/2, two 2/2 -> 0/2",
        ]
    )
    row = gates(project)["gate[baseline-command]"]
    assert (row.outcome, row.properties["verdict"]) == ("failure", "regressed")
    [comparison] = summary(project)["comparisons"]
    assert (comparison["setup"], comparison["p_value"]) == (SETUP, pytest.approx(1 / 36))
    assert [difference["what"] for difference in comparison["differences"]] == ["file AGENTS.md"]
    comment = yb_report("--from", "summary.json")
    assert comment.exit_code == 1
    assert "file AGENTS.md" in comment.stdout


def test_inconclusive_is_green_and_the_summary_may_replace_its_own_baseline(project):
    task(project, "x", "PPF")
    main = baseline(project, x="PPP")
    assert project.run("--yb-baseline", main, "--yb-summary", main).ret == 0
    assert summary(project, "main.json")["comparisons"][0]["verdict"] == "inconclusive"
    assert outcomes(project) == {"gate[baseline-command]": "passed"}


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (["--yb-baseline", "gone.json"], "gone.json: does not exist"),
        (["--yb-baseline", "other.json"], "no task is shared with the baseline"),
        (["--yb-baseline", "main.json", "--yb-attempts", "2"], "too few attempts"),
        (["--yb-baseline", "main.json", "--yb-attempts", "2", "-n", "2"], "too few attempts"),
        (["--yb-min-pass-rate", "0.5", "-k", "attempt1"], "leaves out attempts of x"),
        (["--yb-min-pass-rate", "0.5", "suites/x/suite.yaml::x[command-attempt2]"], "leaves out"),
        (["--yb-summary", "suites"], "is a folder"),
        (["--yb-summary", "main.json/summary.json"], "cannot be written"),
    ],
)
def test_a_run_that_could_not_give_its_answer_is_refused_before_it_costs_anything(
    project, args, says
):
    task(project, "x", "PPP")
    before = baseline(project, x="PPP").read_text()
    write_summary("other.json", trials(SETUP, {"y": "PPP"}))
    done = project.run("--yb-summary", "main.json", *args, path=None)
    assert done.ret == 1
    assert says in done.stdout.str()
    assert not project.run_folders()
    assert (project.path / "main.json").read_text() == before


def test_selecting_whole_tasks_keeps_the_gate(project):
    task(project, "wanted", "PF", min_pass_rate=0.5)
    task(project, "other", "FF", min_pass_rate=0.5)
    assert project.run("-k", "wanted").ret == 0


def test_last_failed_cannot_turn_a_gate_green(project):
    task(project, "x", "FF", min_pass_rate=0.5)
    task(project, "y", "E", min_pass_rate=0.5)
    assert project.run().ret == 1
    task(project, "y", "P", min_pass_rate=0.5)
    done = project.run("--lf")
    assert done.ret == 1
    assert "--lf runs only what failed last time" in done.stdout.str()
    assert len(project.run_folders()) == 3


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_errors_within_the_limit_leave_the_run_green(project, workers):
    task(project, "x", "PE", min_pass_rate=1)
    done = project.run("--yb-max-errors", "1", *workers)
    done.assert_outcomes(passed=1, errors=1)
    assert done.ret == 0
    assert outcomes(project) == {"gate[min-pass-rate]": "passed", "gate[errors]": "passed"}


FAILING_TEARDOWN = """
import pytest

@pytest.fixture(autouse=True)
def leaky(request):
    yield
    assert "attempt2" not in request.node.name
"""
COVERAGE_TOO_LOW = """
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session):
    result = yield
    session.testsfailed += 1
    return result
"""


@pytest.mark.parametrize(
    "files",
    [
        {"suites/test_unit.py": "def test_it():\n    assert False\n"},
        {"suites/test_unit.py": "import not_installed\n"},
        {"suites/broken/suite.yaml": "repo: [\n"},
        {"conftest.py": FAILING_TEARDOWN},
        {"conftest.py": COVERAGE_TOO_LOW},
    ],
    ids=["test", "collection", "invalid suite", "teardown", "another plugin"],
)
def test_allowing_errors_excuses_nothing_else(project, files):
    task(project, "x", "PE", min_pass_rate=1)
    project.write(files)
    assert project.run("--yb-max-errors", "9", "--continue-on-collection-errors").ret == 1


@pytest.mark.parametrize(("floor", "args"), [(1, []), (None, ["--yb-max-errors", "9"])])
def test_an_error_is_red_by_default_and_without_a_gate(project, floor, args):
    task(project, "x", "PE", min_pass_rate=floor)
    assert project.run(*args).ret == 1


@pytest.mark.parametrize("workers", [[], ["-n", "1"]])
def test_a_run_that_x_cut_short_is_not_green_then_or_later(project, workers):
    task(project, "x", "PEFF", min_pass_rate=1)
    done = project.run("-x", "--yb-max-errors", "9", "--yb-summary", "summary.json", *workers)
    assert done.ret != 0
    assert outcomes(project)["gate[complete]"] == "error"
    assert yb_report("--from", "summary.json").exit_code == 1


def test_a_run_that_the_budget_stopped_is_not_green(project):
    task(project, "x", "PPP", min_pass_rate=0.3)
    done = project.run("--yb-max-cost", "0.3", "--yb-max-errors", "9")
    assert done.ret == 1
    assert (
        "2 trials did not run (held back by the budget: 2)"
        in gates(project)["gate[complete]"].message
    )


def test_a_new_task_that_fails_is_not_excused_by_a_baseline_that_lacks_it(project):
    task(project, "x", "PPP")
    task(project, "new", "F")
    done = project.run("--yb-baseline", baseline(project, x="PPP"))
    assert done.ret == 1
    assert outcomes(project) == {"gate[baseline-command]": "passed", "gate[ungated]": "failure"}


PYTHON_TEST = """
def test_it(run_agent):
    assert run_agent(repo=".source", agent="noop").path.is_dir()
"""


def test_a_python_test_is_judged_by_its_own_assertions_and_not_by_the_gate(project):
    task(project, "x", "PF", min_pass_rate=0.5)
    project.write({"test_own.py": PYTHON_TEST})
    done = project.run("test_own.py")
    done.assert_outcomes(passed=2, xfailed=1)
    assert done.ret == 0


SKIP_TRIALS = """
def pytest_itemcollected(item):
    if item.get_closest_marker("youbencha"):
        item.add_marker("skip")
"""


@pytest.mark.parametrize("selection", [[], ["-k", "test_it"]], ids=["skipped", "deselected"])
def test_with_no_trial_run_a_baseline_fails_only_if_it_was_asked_for_now(project, selection):
    task(project, "x", "PPP", min_pass_rate=1)
    project.write({"conftest.py": SKIP_TRIALS, "test_unit.py": "def test_it():\n    pass\n"})
    args = ["test_unit.py", *selection]
    main = baseline(project, x="PPP")
    assert project.run(*args, "-o", f"youbencha_baseline={main}").ret == 0
    assert project.run(*args, "--yb-baseline", main).ret == 1


def test_a_floor_that_was_asked_for_does_not_hold_over_skipped_trials_in_silence(project):
    project.suite("paid", agent={"type": "claude-code", "config": {"prompt": "Do it."}})
    done = project.run("--yb-min-pass-rate", "0.8", path=None)
    assert done.ret == 1
    done.stdout.fnmatch_lines(["*cannot give a verdict: every trial was skipped*"])
    project.suite("free", attempts=2)
    done = project.run("--yb-min-pass-rate", "0.8", path=None)
    assert done.ret == 0
    done.stdout.fnmatch_lines(["Skipped, and so under no gate: paid."])


def test_an_interrupted_run_leaves_a_summary_that_says_so(project):
    started = project.path / "started"
    script = f'if [ "$YB_ATTEMPT" = 2 ]; then touch {started}; sleep 60; fi'
    project.suite("x", agent=shell(script), attempts=3, min_pass_rate=0.3)
    with project.start("suites", "--yb-summary", "summary.json", "--yb-max-errors", "9") as process:
        while not started.exists() and process.poll() is None:
            time.sleep(0.05)
        os.kill(process.pid, signal.SIGTERM)
        process.communicate(timeout=60)
    assert process.returncode == 2
    whole = summary(project)
    assert [trial["outcome"] for trial in whole["trials"]] == ["passed", "error", "not_run"]
    assert (whole["gate"]["held"], whole["gaps"]) == (False, ["the run was interrupted"])


def test_shards_leave_the_gate_to_the_merged_report(project):
    task(project, "x", "PF", min_pass_rate=0.5)
    shards = [
        project.run("--yb-shard", f"{n}/3", "--yb-summary", f"out/{n}.json") for n in (1, 2, 3)
    ]
    assert [done.ret for done in shards] == [0, 1, 0]
    assert "only the whole run can be gated" in shards[1].stdout.str()
    assert yb_report("--from", "out").exit_code == 0
    assert yb_report("--from", "out", "--min-pass-rate", "0.6").exit_code == 1
    assert "shard 2/3 is missing" in yb_report("--from", "out/[13].json").stderr


def test_a_refused_shard_does_not_leave_an_earlier_summary_to_stand_in(project):
    task(project, "x", "PP", min_pass_rate=0.5)
    for n in (1, 2):
        project.run("--yb-shard", f"{n}/2", "--yb-summary", f"out/{n}.json")
    project.run("--yb-shard=2/2", "--yb-summary=out/2.json", "--yb-baseline=missing.json")
    assert "shard 2/2 is missing" in yb_report("--from", "out").stderr


def test_a_unit_test_that_fails_in_a_shard_fails_the_merged_report(project):
    task(project, "x", "PP", min_pass_rate=0.5)
    project.write({"suites/test_unit.py": "def test_it():\n    assert False\n"})
    for n in (1, 2):
        project.run("--yb-shard", f"{n}/2", "--yb-summary", f"out/{n}.json")
    done = yb_report("--from", "out")
    assert done.exit_code == 1
    assert "something other than a trial failed in shard 1/2" in done.stderr


def test_the_dry_run_says_what_the_gates_could_find_and_writes_nothing(project):
    task(project, "x", of(10, 10), min_pass_rate=0.75)
    task(project, "new", "P")
    main = baseline(project, x=of(10, 10))
    done = project.run("--yb-dry-run", "--yb-baseline", main, "--yb-summary", "summary.json")
    assert done.ret == 0
    done.stdout.fnmatch_lines(
        [
            "gate: min_pass_rate 0.75 needs 8 of 10 attempts to pass in x",
            "gate: command has 100% on 1 task in main.json; * detect a drop of 40 points or more",
            "gate: the baseline lacks command on new; *",
        ]
    )
    assert project.run("--collect-only", "--yb-summary", "summary.json").ret == 0
    assert not (project.path / "summary.json").exists()


def test_the_store_the_run_folders_and_the_summary_tell_the_same_and_count_once(project):
    task(project, "x", "PF")
    project.run(
        "--yb-store", "ci/store", "--yb-summary", "ci/summary.json", "--yb-workspace-dir", "ci/work"
    )
    project.run("--yb-store", "ci/store", "--yb-resume", "--yb-workspace-dir", "ci/work")
    expected = summary(project, "ci/summary.json")["setups"][0] | {"reused": None}
    shutil.move("ci", "downloaded")
    for source in ("downloaded/store", "downloaded/work", "downloaded/summary.json", "downloaded"):
        [found] = json.loads(yb_report("--from", source, "--format", "json").stdout)["setups"]
        assert found | {"reused": None} == expected
    assert "stray.txt" in yb_report("--from", "downloaded/summary.json", "--format", "html").stdout


def test_the_report_of_one_trial_has_each_of_a_judges_scores_and_reasons(project):
    reply = {
        "metrics": {"small": 0.9, "tested": 0.25},
        "reasons": {"small": "One line.", "tested": "No <b>test</b> | at all."},
    }
    judge = {
        "type": "command",
        "config": {"command": "echo", "args": [json.dumps(reply)]},
        "assertions": {"small": "It is small", "tested": "It has a test"},
    }
    project.suite(
        "x",
        agent=shell("echo y >> app.py"),
        evaluators=[{"name": "agentic-judge", "config": judge}],
        min_pass_rate=1,
    )
    project.run()
    done = yb_report("--from", project.last)
    assert done.exit_code == 0
    assert "### agentic-judge: failed" in done.stdout
    assert "| It is small | 0.9, needs 0.7 | passed | One line. |" in done.stdout
    row = r"| It has a test | 0.25, needs 0.7 | failed | No &lt;b>test&lt;/b> \| at all. |"
    assert row in done.stdout
