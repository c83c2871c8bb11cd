"""`yb history`."""

import csv
import json
import random
import shutil
from pathlib import Path

import pytest

from benchmarks import history_simulation
from pytest_youbencha.analysis.history import mean_cost
from tests.reports.histories import INPUTS, Nights, each
from tests.support.trials import counted

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path / "store")


def test_each_run_has_its_pass_rate_and_cost_on_the_shared_tasks(nights):
    nights.add(each("PPPF") + each("FFFF", tasks="x", cost_usd=9.0))
    nights.add(each("PPFF", tasks="abcd") + each("PPFF", tasks="e", cost_usd=3.0))

    assert nights.json()["shared_tasks"] == list("abcde")
    first, second = nights.points()
    assert (first["pass_rate"], first["mean_cost_usd"]) == (0.75, 0.5)
    assert (second["pass_rate"], second["mean_cost_usd"]) == (0.5, 1.0)
    # The mean of 1 has a standard error of 0.5, and Student's t for 4 degrees is 2.776.
    assert second["cost_interval"] == pytest.approx([0.2496, 4.007], rel=1e-3)
    said = " ".join(nights.yb().stdout.split())
    low, high = (f"{end:.0%}" for end in second["interval"])
    assert f"2026-03-02 03:00:00 cli 5 50% {low} to {high} $1.00 $0.25 to $4.01" in said
    assert "No change is shown in 2 runs." in said


def test_the_interval_of_cost_needs_two_values_and_follows_students_distribution():
    assert mean_cost([[2.0]]) == (2.0, None)
    # scipy: t.ppf(0.975, 9) is 2.2622, and the standard error is a sixth of the mean.
    assert mean_cost([[1.0, 3.0] * 5]).interval[1] == pytest.approx(2.916, rel=1e-3)


def test_a_run_of_one_task_does_not_narrow_what_the_others_share(nights):
    nights.add(each("PF"), times=2).add(each("PP", tasks="a")).add(each("PP", tasks="z"))
    assert [point["tasks"] for point in nights.points()] == [5, 5, 1, 0]
    assert "1 of 5" in nights.yb().stdout
    assert "other tasks" in nights.yb().stdout


@pytest.mark.parametrize(
    ("changed", "differed"),
    [
        ({}, []),
        ({"model": "m2"}, ["the model (m1 to m2)"]),
        ({"model": None}, []),
        ({"setup": "cli-m2", "model": "m2"}, ["the model (m1 to m2)"]),
        ({"identity": INPUTS | {"version of cli": "1.1"}}, ["the CLI version (cli 1.0 to 1.1)"]),
        ({"identity": INPUTS | {"file AGENTS.md": "new"}}, ["the instruction files (AGENTS.md)"]),
    ],
)
def test_a_drop_is_marked_once_with_what_differed(nights, changed, differed):
    nights.add(each("PPPP"), times=3).add(each("PFFF", **changed), times=3)
    assert nights.marks() == {3: ("worse", differed)}
    said = " ".join(nights.yb().stdout.split())
    assert "Worse: it passes 25% against 100% in the 3 runs" in said
    assert f"What differed: {(differed or ['nothing that we can see'])[0]}." in said


def test_a_small_drop_is_marked_when_several_runs_show_it_and_an_earlier_change_is_dated(nights):
    nights.add(each("PPPP", tasks="abcd"), times=3)
    nights.add(each("PPPP", tasks="abcd", model="m2"), times=2)
    nights.add(each("PPPF", tasks="abcd", model="m2"), times=3)
    assert nights.marks() == {6: ("worse", ["the model (m1 to m2) from 2026-03-04 03:00:00"])}
    assert nights.points()[6]["marks"][0]["since"] == nights.ids[5]


def test_an_update_long_before_a_drop_is_not_blamed_for_it(nights):
    updated = INPUTS | {"version of cli": "1.1"}
    nights.add(each("PPPP"), times=2).add(each("PPPP", identity=updated), times=6)
    nights.add(each("PFFF", identity=updated))
    assert nights.marks() == {8: ("worse", [])}
    assert "Longer ago: the CLI version (cli 1.0 to 1.1) from 2026-03-03" in nights.yb().stdout


def test_a_change_in_cost_is_marked_unless_it_is_slight_and_turns_nothing_red(nights):
    for usd in (0.5, 0.5, 0.51, 0.51, 1.0, 1.0, 0.2):
        nights.add(each("PPPF", cost_usd=usd))
    assert nights.marks() == {4: ("dearer", []), 6: ("cheaper", [])}
    assert nights.yb("--check").exit_code == 0


def test_an_unknown_cost_stays_unknown(nights):
    nights.add(each("PF", cost_usd=None)).add(each("PF", cost_usd=0.0))
    nights.add(each("PF", tasks="abcd") + each("PF", tasks="e", cost_usd=None))
    assert [point["mean_cost_usd"] for point in nights.points()] == [None, 0, 0.5]
    assert "2 with no cost" in nights.yb().stdout
    assert nights.marks() == {}


def test_reused_trials_are_no_new_evidence(nights):
    nights.add(each("PPPP"), times=3).add(each("PPPF")).add(each("PPPF", reused=True), times=6)
    assert nights.marks() == {}
    last = nights.points()[-1]
    assert (last["reused"], last["attempts"], last["pass_rate"]) == (20, 0, None)
    checked = nights.yb("--check")
    assert (checked.exit_code, "Use --yb-fresh" in checked.stderr) == (1, True)


def test_an_unfinished_run_is_listed_and_no_mark_rests_on_it(nights):
    nights.add(each("PPPP"), times=3).add(each("FFF"), planned=20)
    assert nights.marks() == {}
    checked = nights.yb("--check")
    assert "unfinished, 15 of 20 trials" in checked.stdout
    assert (checked.exit_code, "is unfinished" in checked.stderr) == (1, True)


def test_errors_are_no_failures(nights):
    nights.add(each("PPPP"), times=3).add(each("PEEE"))
    last = nights.points()[-1]
    assert (last["pass_rate"], last["errors"], last["marks"]) == (1, 15, [])


def test_each_setup_is_compared_with_itself(nights):
    nights.add(each("PPPP", "good") + each("FFFF", "poor"), times=2)
    nights.add(each("FFFF", "poor")).add(each("FFFF", "nothing", agent="noop"))
    assert nights.marks() == {}
    nights.add(each("FFFF", "good") + each("FFFF", "poor"))
    assert [point["still_worse"] for point in nights.points()[-2:]] == [True, False]


@pytest.mark.parametrize("option", ["ablate", "patch"])
def test_a_run_with_partial_files_is_no_point(nights, option):
    nights.add(each("PPPP"), times=2).add(each("FFFF"), **{option: "AGENTS.md"})
    assert len(nights.points()) == 2
    assert "Left out: 1 run with partial" in nights.yb().stdout


def test_the_check_stays_red_until_passes_recover_or_the_drop_is_accepted(nights):
    assert nights.yb("--check").exit_code == 1
    assert nights.add(each("PPPP"), times=3).yb("--check").exit_code == 0
    assert nights.add(each("PFFF")).yb("--check").exit_code == 1
    red = nights.add(each("PFFF"), times=25).yb("--check")
    assert red.exit_code == 1
    assert "cli has got worse, as shown on 2026-03-04" in red.stderr
    assert nights.yb().exit_code == 0
    # With so few passes left, it takes more attempts to show a further drop.
    assert "could not show" in nights.yb("--check", "--since=2026-03-04").stderr
    assert nights.add(each("PFFF" * 3)).yb("--check", "--since=2026-03-04").exit_code == 0
    assert nights.yb("--check").exit_code == 1
    assert nights.add(each("PPPP")).yb("--check").exit_code == 0


def test_a_history_too_small_to_show_a_drop_says_so(nights):
    assert "No run has an earlier one" in nights.add(each("PP", tasks="a")).yb().stdout
    assert "too few attempts" in nights.add(each("FF", tasks="a")).yb().stdout


def test_a_check_that_could_not_fail_is_red_but_for_a_first_run(nights):
    first = nights.add(each("PPPP")).yb("--check")
    assert (first.exit_code, "so it was not checked" in first.stderr) == (0, True)
    for records in (each("PP", tasks="a"), each("PPPP", tasks="az")[3:]):
        small = nights.add(records).yb("--check")
        assert (small.exit_code, "could not show even a total loss" in small.stderr) == (1, True)
    whole = nights.add(each("PPPP")).yb("--check")
    assert (whole.exit_code, whole.stderr) == (0, "")


@pytest.mark.parametrize(("attempts", "could_fail"), [(6, False), (7, True)])
def test_the_check_is_green_at_the_very_size_at_which_a_loss_is_marked(
    tmp_path, attempts, could_fail
):
    passing, failing = (each(letter * attempts, tasks="a") for letter in "PF")
    same = Nights(tmp_path / "same").add(passing, times=2)
    lost = Nights(tmp_path / "lost").add(passing).add(failing)
    assert (same.yb("--check").exit_code == 0, bool(lost.marks())) == (could_fail, could_fail)


def test_the_check_is_green_for_a_setup_that_is_mended_and_red_for_one_with_only_errors(nights):
    assert nights.add(each("FFFF"), times=2).yb("--check").exit_code == 1
    assert nights.add(each("PPPP")).yb("--check").exit_code == 0
    broken = nights.add(each("PPPP") + each("EEEE", "other")).yb("--check")
    assert (broken.exit_code, "other has only errors" in broken.stderr) == (1, True)


def test_names_stay_text_in_a_spreadsheet_and_a_terminal(nights):
    name = '=HYPERLINK("x"),\x1b[2J\nb'
    nights.add(each("PPPP", name), times=2).add(each("FFFF", name, model="@m"))
    rows = list(csv.DictReader(nights.yb("--format=csv").stdout.splitlines()))
    assert [row["setup"] for row in rows] == ['\'=HYPERLINK("x"),\ufffd[2J b'] * 3
    assert (rows[2]["mark"], rows[2]["differed"]) == ("worse", "the model (m1 to @m)")
    assert (rows[2]["pass_rate"], rows[2]["mean_cost_usd"]) == ("0", "0.5")
    assert "\ufffd[2J b" in nights.yb().stdout


def test_a_damaged_line_makes_its_run_unfinished(nights):
    nights.add(each("PP"), times=2)
    file = nights.path / "runs" / f"{nights.ids[1]}.jsonl"
    file.write_text(file.read_text().replace('"cost_usd": 0.5', '"cost_usd": "much"', 1))
    assert [run["complete"] for run in nights.json()["runs"]] == [True, False]


def test_what_cannot_be_found_is_refused(nights, tmp_path):
    nights.add(each("PP"), times=2)
    for args, cause in [
        (["2026-03"], "fits 2 runs"),
        (["2031"], "no run's id or date starts with '2031'"),
        (["--store", tmp_path], "is no store"),
    ]:
        refused = nights.yb(*args)
        assert (refused.exit_code, cause in refused.stderr) == (2, True)
    assert "10 trials: 10 passed" in nights.yb("2026-03-02 03:00").stdout


@pytest.mark.parametrize("release", ["1.0", "1.1"])
def test_trials_of_an_earlier_release_count_once_on_their_own_day(tmp_path, release):
    store = shutil.copytree(FIXTURES / f"recorded-{release}/store", tmp_path / "store")
    records = [json.loads(f.read_text())["record"] for f in store.glob("trials/*/*/entry.json")]
    nights = Nights(store)

    runs = nights.json()["runs"]

    assert {run["date"][:10] for run in runs} == {r["finished_at"][:10] for r in records}
    assert not any(run["recorded"] for run in runs)
    reports = [nights.json(run["run"])["trials"] for run in runs]
    assert sorted(t["run"] for trials in reports for t in trials) == sorted(
        {record["run"] for record in records}
    )
    assert f"stored by release {release}.0" in nights.yb().stdout


def test_real_runs_are_found_in_the_projects_store_and_each_has_its_report(project, yb):
    agent = counted(project, "echo by-the-agent > new.txt", usd=0.25)
    project.suite(agent=agent, attempts=2)
    project.suite("skipped", agent=agent)
    conftest = "import pytest\ndef pytest_runtest_setup(item):\n    if 'skipped' in item.nodeid:"
    project.write({"conftest.py": f"{conftest}\n        pytest.skip()\n"})
    project.run()
    project.run("--yb-resume", "--yb-attempts=3")
    shutil.rmtree(project.path / ".youbencha-workspace")

    runs = json.loads(yb("history", "--format=json").text)["runs"]

    found = [(r["complete"], s["attempts"], s["reused"]) for r in runs for s in r["setups"]]
    assert found == [(True, 2, 0), (True, 1, 2)]
    yb("history", runs[0]["run"], "-o", "run.html")
    assert (project.path / "run.html").read_text().count("+by-the-agent") == 2


@pytest.mark.parametrize(
    "setting",
    [
        "youbencha_store = kept",
        "addopts = --yb-store=../kept --option-of-another-plugin",
        "addopts = -p no:youbencha\nyoubencha_store = kept",
    ],
)
def test_the_store_that_the_project_names_is_read_without_its_conftest(
    project, yb, monkeypatch, setting
):
    Nights(project.path / "kept").add(each("PF"), times=2)
    project.write({"pytest.ini": f"[pytest]\n{setting}\n", "src/conftest.py": "import youbencha"})
    monkeypatch.chdir("src")
    assert "No change is shown in 2 runs." in yb("history").text


def test_few_histories_have_a_false_mark_and_a_large_drop_is_marked_soon():
    rng, design = random.Random(1), history_simulation.Design(tasks=10)
    assert history_simulation.false_marks(rng, design, 100) <= 0.05
    *_, within_four, _, red = history_simulation.power(rng, design, 20, drop=0.25)
    assert min(within_four, red) >= 0.9
