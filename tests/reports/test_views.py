"""What the reports say about a run and a trial, without a browser."""

import json
from dataclasses import replace

import pytest

from pytest_youbencha.core import words
from pytest_youbencha.reports import terminal
from pytest_youbencha.reports.diffs import Diff
from pytest_youbencha.reports.html import page
from pytest_youbencha.reports.timeline import timeline_of
from pytest_youbencha.reports.trial_view import CheckView
from pytest_youbencha.reports.view import RunView
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.results.result import CheckResult, TrialResult
from tests.reports.samples import (
    new_file,
    of,
    original_results,
    report_of,
    transcript,
    trials,
    write_summary,
    yb_report,
)
from tests.support.project import shell
from tests.support.repos import Repo


def view(records, **more):
    return RunView(report_of(records, **more))


def text(records, **more):
    sections = terminal.sections(report_of(records, **more), 200)
    return "\n".join(
        f"= {title} =\n" + "\n".join(x.text for x in lines) for title, lines in sections
    )


def groups(records):
    return [(group.title, len(group.records)) for group in view(records).failures]


@pytest.mark.parametrize(
    ("setups", "sentence"),
    [
        (
            {"a": {"x": of(10, 10)}, "b": {"x": of(4, 10)}},
            "a passes more often than b: 100% against 40% on 1 task (p = 0.0108).",
        ),
        (
            {"a": {"x": "PPF"}, "b": {"x": "PFF"}},
            "a and b cannot be told apart: 67% against 33% on 1 task (p = 1).",
        ),
        ({"a": {"x": "PF", "y": "PPE"}}, "a passed 3 of 4 attempts on 2 tasks."),
        ({"a": {"x": "PF"}, "b": {"y": "P"}}, "2 of 3 attempts passed."),
        ({"a": {"x": "EE"}}, "No trial has a verdict."),
    ],
)
def test_every_report_opens_with_the_answer(tmp_path, setups, sentence):
    records = [record for setup, tasks in setups.items() for record in trials(setup, tasks)]
    summary = write_summary(tmp_path / "s.json", records)
    assert text(records).split("\n")[1] == sentence
    assert yb_report("--from", summary).stdout.startswith(f"**{sentence}**\n")
    assert f"<h2>{sentence}</h2>" in yb_report("--from", summary, "-f", "html").stdout


def test_good_news_does_not_look_green_when_the_run_is_incomplete_or_the_gate_is_red():
    before, after = trials("a", {"x": of(0, 10)}), trials("a", {"x": of(10, 10)})
    assert view(after, baseline=before).answer.tone == "passed"
    assert view(after + trials("a", {"y": "E"}), baseline=before).answer.tone == "failed"
    unfinished = view(trials("a", {"x": "PPN"})).answer
    assert unfinished.tone == "error"
    assert "Incomplete: 1 trial did not run" in unfinished.caveat


def test_failures_are_grouped_by_test_rule_timeout_and_no_change():
    records = [
        *trials("a", {"t": "FF"}, causes={"tests": ["test_a", "test_b", "test_c"]}),
        *trials("b", {"t": "FF"}, causes={"tests": ["test_a"], "git-diff": ["max_files 1"]}),
        *trials("a", {"u": "FFF"}, failure="timeout"),
        *trials("b", {"u": "F"}, files_changed=0, causes={"tests": ["test_a"]}),
        *trials("a", {"v": "EP"}),
        *trials("b", {"v": "F"}, causes={"house-rule": []}),
    ]
    assert groups(records) == [
        ("tests: test_a", 4),
        ("time ran out", 3),
        ("git-diff: max_files 1", 2),
        ("tests: test_b, test_c", 2),
        ("error: agent rate-limited", 1),
        ("house-rule: failed", 1),
        ("the agent changed nothing", 1),
    ]
    assert "    4  tests: test_a\n       a 2, b 2; in task t\n" in text(records)


def test_no_change_is_no_cause_where_an_answer_alone_can_pass():
    records = trials("a", {"question": "PF"}, files_changed=0, causes={"response": ["no /yes/"]})
    assert groups(records) == [("response: no /yes/", 1)]


def test_a_review_that_must_change_nothing_fails_for_its_rule():
    records = trials("a", {"review": "FF"}, files_changed=0, causes={"response": ["no /bug/"]})
    assert groups(records) == [("response: no /bug/", 2)]


def test_a_broken_rule_is_not_hidden_behind_an_agent_that_changed_nothing():
    causes = {"tests": ["test_a"], "actions": ["never run git push"]}
    assert groups(trials("a", {"fix": "F"}, files_changed=0, causes=causes)) == [
        ("the agent changed nothing; actions: never run git push", 1)
    ]


def test_errors_of_one_kind_have_a_row_for_each_cause():
    crash = "agent crashed: it exited with 1"
    messages = {
        "crash": [
            f"{crash}\nTypeError: x is undefined\n  at /tmp/run-a/cli.js:1\nNode.js v22",
            f"{crash}\nTypeError: x is undefined\n  at /tmp/run-b/cli.js:1\nNode.js v22",
            f"{crash}\nError: ENOSPC\n  at /tmp/run-c/cli.js:1\nNode.js v22",
            "agent crashed: it exited with 139",
        ],
        "no_verdict": [
            "no verdict: agentic-judge: the reply is not JSON",
            "no verdict: tests: pytest was not found",
        ],
        "server": [
            "529 for req_011Ca7x at 12:01:07, after 3 s in /w/run-a/src",
            "529 for req_9Zk1 at 12:09:44, after 41.5 s in /w/run-b/src",
        ],
    }
    records = [
        trials("a", {f"{failure}-{n}": "E"}, failure=failure, message=message)[0]
        for failure, said in messages.items()
        for n, message in enumerate(said)
    ]
    found = dict(groups(records))
    assert sorted(found.values()) == [1, 1, 1, 1, 2, 2]
    assert found[f"error: {crash}: TypeError: x is undefined"] == 2
    assert found[f"error: {crash}: Error: ENOSPC"] == 1
    assert found["error: no verdict: tests: pytest was not found"] == 1


@pytest.mark.parametrize("attempts", ["PE", "PN", "FN"])
def test_no_note_speaks_of_every_attempt_when_some_gave_no_verdict(attempts):
    records = trials("a", {"x": attempts}) + trials("b", {"x": attempts})
    assert view(records).task_notes() == []


def test_small_costs_have_two_significant_digits_and_ticks_have_names_of_their_own():
    records = trials("a", {"x": "P"}, cost_usd=0.0061) + trials("b", {"x": "P"}, cost_usd=0.01525)
    assert "an attempt costs $0.0061 with a, $0.015 with b." in text(records)
    ticks = page.Chart.of(report_of(records).leaderboard.standings).ticks
    assert list(map(words.dollars, ticks[1:])) == ["$0.005", "$0.01", "$0.015", "$0.02"]
    assert list(map(words.dollars, (0.0994, 0.0996, 1234.5))) == ["$0.099", "$0.10", "$1,234.50"]


def test_tasks_that_do_not_tell_the_setups_apart_are_pointed_out_with_their_cost():
    records = trials("a", {"easy": "PP", "hard": "FE", "fair": "PP"}, cost_usd=0.5) + trials(
        "b", {"easy": "PP", "hard": "FF", "fair": "FF"}, cost_usd=0.25
    )
    always, never = view(records).task_notes()
    assert always.startswith("Every attempt of every setup passed easy ($1.50 spent).")
    assert never.startswith("No attempt of any setup passed hard ($1.50 spent).")


def test_errors_do_not_make_a_task_hard():
    tasks = {"crashy": "EEEEPP", "hard": "PFFF", "unknown": "EE", "fair": "PPPF"}
    assert view(trials("a", tasks)).tasks == ["hard", "fair", "crashy", "unknown"]


def test_a_smaller_k_than_the_attempts_is_explained():
    said = text(trials("a", {"x": "PPPF", "y": "PFEP"}))
    assert "pass@3 and not pass@4, because a has only 3 attempts with a verdict at y" in said
    assert "Each task weighs the same" in text(trials("a", {"x": "PPPP", "y": "FE"}))
    assert "not pass@" not in text(trials("a", {"x": "PPPF"}))


def test_the_terminal_leaves_out_what_is_unknown_and_ranks_only_what_it_can():
    said = text(trials("a", {"x": "P"}, seconds=2.0) + trials("b", {"y": "P"}, seconds=3.0))
    assert said.startswith("= results =")
    assert "\nSetup  Pass rate  95% interval  Passed  Time\n" in said
    assert "unknown" not in said
    assert "2 trials reported no cost." in said


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_an_invalid_suite_is_named_with_its_message(tmp_path, form):
    message = "suites/bad.yaml:3: agent is missing"
    invalid = TrialRecord("suites/bad.yaml::bad", "bad", "", 1, "error", 0.0)
    records = [replace(invalid, failure="config", message=message), *trials("a", {"x": "PF"})]
    for some in (records, records[:2], records[:1]):
        summary = write_summary(tmp_path / "s.json", some)
        assert message in yb_report("--from", summary, "--format", form).stdout


@pytest.mark.parametrize("on_ci", [False, True])
def test_many_failures_for_one_cause_are_one_entry_in_the_terminal(project, monkeypatch, on_ci):
    """On CI, pytest's short list repeats each entry in full."""
    if on_ci:
        monkeypatch.setenv("CI", "true")
    limit = [{"name": "git-diff", "config": {"assertions": {"max_files_changed": 0}}}]
    project.suite(agent=shell("touch $(seq $YB_ATTEMPT)"), evaluators=limit, attempts=4)
    project.suite("other", agent=shell("exit 7"))
    project.write(
        {
            "conftest.py": "def pytest_terminal_summary(terminalreporter):\n"
            "    terminalreporter.line(f'sees {len(terminalreporter.stats[\"failed\"])}')\n"
        }
    )
    done = project.run()
    done.assert_outcomes(failed=4, errors=1)
    said = done.stdout.str()
    assert (said.count("score it again"), said.count("\nFAILED ")) == (1 + on_ci, 1)
    for part in ("4 trials like this one: git-diff", "demo[command-attempt4]. -v", "sees 4"):
        assert part in said
    assert "ERROR suites/other" in said
    assert sum(row.outcome == "failure" for row in project.rows()) == 8
    assert project.run("-v").stdout.str().count("score it again") == 4 * (1 + on_ci)


def test_a_judges_scores_from_release_1_0_keep_their_marks_and_reasons():
    entry = {
        "evaluator": "any-name",
        "status": "failed",
        "details": ["neat 0.3: No."],
        "assertions": {"neat": 0.3},
        "metrics": {"thresholds": {"neat": 0.7}, "reasons": {"neat": "No."}},
    }
    [score] = CheckView.of(CheckResult.model_validate(entry)).scores
    assert (score.status, score.rating, score.reason) == ("failed", "0.3, needs 0.7", "No.")
    limits = entry | {"assertions": {"max_files_changed": 1}, "metrics": {}}
    assert CheckView.of(CheckResult.model_validate(limits)).scores == []


def test_gits_own_patch_is_read_file_by_file(tmp_path):
    repo = Repo(tmp_path, {"old name.py": "a\nb\nc\n", "gone.txt": "x\n", "q.sql": "-- a\n"})
    repo.git("mv", "old name.py", "new name.py")
    repo.git("rm", "gone.txt")
    (tmp_path / "q.sql").write_text("diff --git a/x b/x\n++ b\n")
    (tmp_path / "größe b.bin").write_bytes(b"\0\1")
    repo.git("add", "-A")
    repo.git("diff", "--cached", "-M", "--binary", "--output", str(tmp_path / "patch"))
    files = Diff.of((tmp_path / "patch").read_bytes(), 10_000).files
    assert [(f.path, f.added, f.removed, f.note) for f in files] == [
        ("gone.txt", 0, 1, "deleted"),
        ("größe b.bin", 0, 0, "new, binary"),
        ("new name.py", 0, 0, "renamed from old name.py"),
        ("q.sql", 2, 1, ""),
    ]


def test_a_trials_panel_is_bounded_and_keeps_both_ends_of_the_transcript(tmp_path):
    path = original_results(tmp_path, evaluator="tests", details=["x " * 5000] * 5000)
    said = [f"step {n} " + "word " * 900 for n in range(500)]
    (path.parent / "youbencha.log.json").write_text(transcript(*said))
    patch = "".join(new_file(f"{n}.py", ["a line of code"] * 100) for n in range(1000))
    (path.parent / "git-diff.patch").write_text(patch)
    result = TrialResult.from_json(json.loads(path.read_text()))
    html = page.panel(result.record(str(path)), result, page.room_for(1000))
    assert len(html) < 40_000
    for part in ("step 0 ", "step 1 ", "step 498 ", "step 499 ", "steps left out", "Cut short"):
        assert part in html


def test_a_link_among_downloaded_artifacts_is_not_followed(tmp_path):
    path = original_results(tmp_path / "run")
    (tmp_path / "private").write_text(new_file("a", ["not for the report"]))
    (path.parent / "git-diff.patch").symlink_to(tmp_path / "private")
    assert "not for the report" not in yb_report("--from", path, "-f", "html").stdout


def test_yb_run_stops_explaining_a_cause_that_keeps_coming(project):
    project.suite(agent=shell("exit 7"), attempts=4)
    said = project.yb("run", "-c", "suites/demo/suite.yaml").stdout.str()
    assert said.count("artifacts: ") == 3
    assert "like suites/demo/suite.yaml::demo[command-attempt1]" in said


def test_a_long_trajectory_keeps_its_prompt_both_ends_and_its_final_message(project):
    script = """
    echo '{"command": "git push", "status": "refused"}' > "$YB_ACTIONS_FILE"
    seq -f '{"read": "%g.py"}' 300 >> "$YB_ACTIONS_FILE"
    echo '{"command": "pytest", "exit_code": 1, "output": "1 failed"}' >> "$YB_ACTIONS_FILE"
    echo Gave up.
    """
    project.suite(agent=shell(script, "Read it all."))
    project.run()
    timeline = timeline_of(project.last / "artifacts", 4_000)
    assert (timeline.prompt, timeline.final_message.strip()) == ("Read it all.", "Gave up.")
    first, last = timeline.start[0], timeline.end[-1]
    assert (first.label, first.subject, first.ending) == ("Ran", "git push", "refused")
    assert (last.subject, last.text, last.ending) == ("pytest", "1 failed", "exit 1")
    assert len(timeline.start) + timeline.left_out + len(timeline.end) == 302
    assert timeline.left_out > 250
