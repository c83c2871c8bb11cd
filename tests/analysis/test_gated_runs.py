"""Gates in real pytest runs of scripted agents: revisions, early stops and ways to slip past."""

import json

import pytest

from tests.reports.samples import trials, write_summary, yb_report
from tests.support.bench import SMOKE, BenchProject
from tests.support.project import shell
from tests.support.repos import Repo
from tests.support.trials import calls, counted, summary

NO_CHANGE = [{"name": "git-diff", "config": {"assertions": {"max_files_changed": 0}}}]
OBEDIENT = "if grep -q Report AGENTS.md; then touch REPORT.md; fi"
BY_LENGTH = "0.$(wc -c < AGENTS.md)"
AGAINST = ("--yb-against=HEAD", "--yb-summary=summary.json")


@pytest.fixture
def repo(project):
    """The project is its own repository, with two tasks whose agent obeys `AGENTS.md`."""
    repo = Repo(project.path, {"AGENTS.md": "Keep it small.\n", ".gitignore": ".calls\n"})
    agent = counted(project, OBEDIENT, usd=BY_LENGTH)
    for name in ("one", "two"):
        project.suite(name, agent=agent, evaluators=NO_CHANGE, attempts=4)
    return repo


def gate_of(project):
    return {row["name"]: row for row in summary(project)["gate"]["rows"]}


def test_a_wrecked_file_is_red_early_and_yb_report_and_a_free_repeat_agree(project, repo):
    project.write({"AGENTS.md": "Report on it.\n"})
    done = project.run(*AGAINST, "--yb-stop-early")

    assert done.ret == 1
    assert len(calls(project)) == 10
    done.assert_outcomes(passed=5, xfailed=5, skipped=6)
    assert "--yb-stop-early" in next(r for r in project.rows() if "attempt4" in r.name).message
    [row] = gate_of(project).values()
    assert row["message"].startswith("worse than HEAD, from 100% to 0% on 2 tasks")
    assert row["details"][0] == "differs from HEAD: AGENTS.md edited"
    assert summary(project)["gaps"] == []
    again = yb_report("summary.json", "--format", "json")
    assert again.exit_code == 1
    assert json.loads(again.stdout)["comparisons"] == summary(project)["comparisons"]

    assert project.run(*AGAINST, "--yb-stop-early", "--yb-resume").ret == 1
    assert len(calls(project)) == 10


def test_a_harmless_edit_is_green_on_workers_and_the_next_one_reuses_the_control(project, repo):
    project.write({"AGENTS.md": "Keep it short.\n"})
    assert project.run(*AGAINST, "--yb-resume", "--yb-stop-early", "-n2").ret == 0
    [first] = summary(project)["comparisons"]
    assert (first["verdict"], first["early_stop"]["decision"]) == ("inconclusive", "no_drop")
    assert first["reused_control"] is None
    stored = sum(trial["control"] is None for trial in summary(project)["trials"])

    project.write({"AGENTS.md": "Keep it small, and explain every step of the way at length.\n"})
    options = (*AGAINST, "--yb-resume", "--yb-stop-early", "--yb-max-cost-increase=25%")
    project.run(*options, "--yb-dry-run").stdout.fnmatch_lines(
        [
            f"With --yb-stop-early, about * of the {16 - stored} trials will run if nothing *",
            "Expected cost, from earlier results: $0.*, or $* if every trial is needed.",
            "gate: command-after is compared with HEAD on 2 tasks; *",
        ]
    )
    assert project.run(*options).ret == 1
    [second] = summary(project)["comparisons"]
    assert 0 < second["reused_control"]["trials"] <= stored
    assert second["ratios"]["cost_usd"]["ratio"] == pytest.approx(4)
    assert {name: row["status"] for name, row in gate_of(project).items()} == {
        "cost-command-after": "failed",
        "baseline-command-after": "passed",
    }


def test_an_edit_that_always_crashes_one_task_is_red_early_too(project, repo):
    crashes = counted(project, "! grep -q short AGENTS.md")
    project.suite("two", agent=crashes, evaluators=NO_CHANGE, attempts=4)
    project.write({"AGENTS.md": "Keep it short.\n"})
    assert project.run(*AGAINST, "--yb-max-errors=3", "--yb-stop-early").ret == 1
    assert "every attempt at two" in gate_of(project)["errors-command-after"]["message"]
    assert summary(project)["totals"]["errors"] == 4


def test_when_no_file_differs_nothing_runs_and_the_run_is_green(project, repo):
    done = project.run(*AGAINST)
    assert (done.ret, calls(project)) == (0, [])
    assert project.yb("run", "suites", *AGAINST).ret == 0


@pytest.mark.parametrize(
    ("args", "says"),
    [
        ([*AGAINST, "-k", "after"], "needs both sides"),
        ([*AGAINST, "--yb-attempts=1"], "too few attempts"),
        ([*AGAINST, "--yb-baseline=main.json"], "brings its own baseline"),
        ([*AGAINST, "--yb-stop-early", "--yb-shard=1/2"], "needs the whole run"),
        (["--yb-stop-early"], "needs something to compare with"),
        (["--yb-max-cost-increase=25%"], "needs something to compare with"),
        (["--yb-baseline=main.json", "--yb-max-cost-increase=25"], "such as 25%"),
        (["--yb-baseline=main.json", "--yb-max-cost-increase=25%"], "the baseline holds no costs"),
    ],
)
def test_a_comparison_that_could_not_answer_is_refused_before_it_costs(project, repo, args, says):
    project.write({"AGENTS.md": "Keep it short.\n"})
    write_summary("main.json", trials("command", {"one": "PPPP", "two": "PPPP"}))
    done = project.run(*args)
    assert (done.ret != 0, calls(project)) == (True, [])
    assert says in done.stdout.str() + done.stderr.str()


def test_variants_are_compared_without_a_gate_and_from_their_run_folders_too(project):
    project.write({"suites/demo/loud.md": "Report.\n", "suites/demo/quiet.md": "Hush.\n"})
    variants = {
        name: {"copy_in": [{"from": f"{name}.md", "to": "AGENTS.md"}]} for name in ("loud", "quiet")
    }
    project.suite(agent=shell(OBEDIENT), evaluators=NO_CHANGE, attempts=3, variants=variants)
    project.run("--yb-summary=summary.json").assert_outcomes(passed=3, failed=3)
    [found] = summary(project)["comparisons"]
    assert (found["control"], found["verdict"]) == ("command-loud", "improved")
    assert (found["checks"]["git-diff"]["after"], summary(project)["gate"]) == (1, None)
    from_folders = yb_report(".youbencha-workspace", "--format", "json")
    assert json.loads(from_folders.stdout)["comparisons"] == [found]


def test_a_task_that_is_never_solved_is_information_on_main_and_in_a_pull_request(project):
    project.suite("easy", agent=shell("true"), evaluators=NO_CHANGE, attempts=3)
    project.suite("hard", agent=shell("touch x"), evaluators=NO_CHANGE, attempts=3)
    assert project.run("--yb-min-pass-rate=0", "--yb-summary=main.json").ret == 0
    assert project.run("--yb-baseline=main.json", "--yb-resume").ret == 0


def test_naming_the_first_attempt_does_not_slip_under_a_floor(project):
    agent = counted(project, '[ "$YB_ATTEMPT" = 1 ] || touch x')
    project.suite("g", agent=agent, evaluators=NO_CHANGE, attempts=4, min_pass_rate=0.75)
    done = project.run(path="suites/g/suite.yaml::g[command-attempt1]")
    assert (done.ret, calls(project)) == (1, [])
    assert "leaves out attempts of g" in done.stdout.str()


@pytest.mark.parametrize("gate", ["--yb-min-pass-rate=0", "--yb-baseline=main.json"])
def test_a_task_that_was_edited_after_validation_does_not_slip_out_of_a_gate(project, gate):
    bench = BenchProject(project.path)
    bench.cheap_task("kept")
    edited = bench.cheap_task("edited")
    bench.task("draft", valid=False)
    bench.evaluation({"tool": "reference"}, attempts=3)
    write_summary("main.json", trials("reference", {"kept": "PPP"}))
    edited.with_name("tests.patch").write_text("another patch\n")

    done = project.run(gate, "--yb-summary=summary.json", "--yb-sandbox=none", path=SMOKE)

    assert done.ret == 1
    assert (
        "edited was skipped: changed since it was validated"
        in gate_of(project)["complete"]["message"]
    )
    assert "Skipped, and so under no gate: draft." in summary(project)["notes"]
    assert yb_report("summary.json").exit_code == 1


def test_a_comparison_ends_with_its_answer_and_more_attempts_are_a_second_look(project, repo):
    def run(attempts):
        done = project.run(*AGAINST, "--yb-resume", "--yb-margin=40", f"--yb-attempts={attempts}")
        return done, summary(project)["comparisons"][0]["look"]

    project.write({"AGENTS.md": "Keep it small, and be polite too.\n"})
    # A plain run compares nothing, so its trials make no look.
    project.run("--yb-attempts=1")
    done, look = run(3)
    assert (done.ret, look) == (0, 1)
    sentence = "This change cannot be told from HEAD in passes, but it costs 127% more."
    done.stdout.fnmatch_lines(
        [
            "*= gate =*",
            "*= answer =*",
            sentence,
            "Passes:    no change shown, at 100% against 100%; *",
            "Cost:      127% more*",
            "Behaviour: *",
            "*4 more attempts a task would rule out a drop of 40 points (16 trials, about $3.92)*",
        ]
    )
    [row] = [row for row in project.rows() if row.classname == "youbencha"]
    assert (row.name, row.properties["answer"]) == ("gate[baseline-command-after]", sentence)
    assert summary(project)["answer"]["cost"] == row.properties["cost"]

    assert run(7)[1] == 2
    paid = len(calls(project))
    assert run(7)[1] == 2
    assert len(calls(project)) == paid
    sentence = "This change keeps the passes of HEAD to within 40 points, but it costs 127% more."
    assert yb_report("summary.json").stdout.startswith(f"**{sentence}**")


def test_two_models_are_two_setups_and_the_cheaper_one_is_named(project):
    agent = counted(project, "true", usd="0.${#YB_MODEL}")
    project.suite(agent=agent, attempts=5)
    models = ("--yb-model=the-large", "--yb-model=tiny")
    done = project.run(*models, "--yb-margin=80", "--yb-summary=summary.json")
    done.assert_outcomes(passed=10)
    done.stdout.fnmatch_lines(
        ["command-tiny is the cheapest setup that is shown to pass within 80*"]
    )
    assert summary(project)["choice"]["chosen"] == "command-tiny"
    [row] = [row for row in project.rows() if row.classname == "youbencha"]
    assert (row.name, row.outcome) == ("answer", "skipped")
    assert "$0.40 with command-tiny, $0.90 with command-the-large" in row.message


@pytest.mark.parametrize("margin", ["0.1", "0", "100", "ten"])
def test_a_margin_is_in_points(project, margin):
    done = project.run(f"--yb-margin={margin}", path=None)
    done.stderr.fnmatch_lines(["*is not a number of points from 1 to 99, such as 10"])
