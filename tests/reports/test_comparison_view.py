"""How the terminal, the pull request comment and the HTML show one side against another."""

import html
import re
from dataclasses import replace

import pytest

from pytest_youbencha.analysis.report import Report
from pytest_youbencha.analysis.run import Rules, Run, StopEarly
from pytest_youbencha.reports import terminal
from pytest_youbencha.reports.html.page import page
from pytest_youbencha.reports.markdown import markdown
from pytest_youbencha.reports.view import RunView
from pytest_youbencha.results.record import TrialKey
from tests.reports.samples import of, trials
from tests.support.project import shell

TEXTS = {"old": "Be careful.\nRun the tests.\n", "new": "Be careful.\nBe quick.\n"}


def sides(before, after, tasks="xyz", **changed):
    """A control and its variant, each passing so many of four attempts at every task."""
    usual = {"cost_usd": 0.5, "tokens": 1000, "actions": {"tests": 2}}
    control = trials(
        "cli-ruled", dict.fromkeys(tasks, of(before, 4)), identity={"file A.md": "old"}, **usual
    )
    variant = trials(
        "cli-short",
        dict.fromkeys(tasks, of(after, 4)),
        identity={"file A.md": "new"},
        control="cli-ruled",
        changes=["A.md edited"],
        **usual | changed,
    )
    return [
        replace(r, checks={"tests": r.outcome == "passed"}, variant=r.setup.removeprefix("cli-"))
        for r in control + variant
    ]


def report(records, **rules):
    return Report.of(Run(records, texts=TEXTS), Rules(**rules))


def as_words(report, form):
    """The report's text, with its markup and spacing taken out."""
    if form == "terminal":
        text = "\n".join(x.text for _, lines in terminal.sections(report, 200) for x in lines)
    elif form == "markdown":
        text = re.sub(r"[|*\\]", "", markdown(report))
    else:
        text = page(report).partition("<main")[2].replace("</dt>", ":")
        text = html.unescape(re.sub("<[^>]*>", " ", text))
    return " ".join(text.split())


@pytest.mark.parametrize("form", ["terminal", "markdown", "html"])
def test_every_report_shows_passes_checks_ratios_actions_and_the_changed_lines(form):
    records = sides(4, 1, cost_usd=1.0, actions={"skill notes": 1})
    stored = {"reused": True, "ran_at": "2026-01-01T00:00:00Z"}
    records = [
        replace(r, finished_at="2026-01-04T00:00:00Z", **({} if r.control else stored))
        for r in records
    ]
    said = as_words(report(records), form)
    for part in (
        "short is worse than ruled: it passes 25% against 100% on 3 tasks",
        "a drop this large would come up in 1 run in 2,700.",
        "It costs 100% more.",
        "Passes: 75 points fewer (26 to 100).",
        "Cost: 100% more",
        "Behaviour: it runs the tests in 0% of attempts, against 100%; uses the skill notes in",
        "Pass rate 100% 25% -75 points (p = 0.000364)",
        "tests 100% 25% -75 points",
        "Cost $0.50 $1.00 2.00x (2.00 to 2.00)",
        "Tokens 1,000 1,000 1.00x",
        "ran the tests 100% 0% -100 points (2 -> 0 times)",
        "used the skill notes 0% 100% +100 points",
        "A.md edited.",
        "-Run the tests. +Be quick.",
        "12 of the 12 trials of ruled came from the store. The oldest ran 3 days earlier.",
    ):
        assert part in said
    assert ("x 4/4 1/4 2.00x 1.00x" in said) == (form != "terminal")


def test_a_cost_that_moved_is_in_the_answer_when_passes_did_not():
    answer = RunView(report(sides(3, 3, cost_usd=0.75), against="main")).answer
    assert answer.sentence.startswith("This change cannot be told from main in passes")
    assert answer.sentence.endswith("but it costs 50% more.")
    assert answer.tone == "error"


def test_the_worst_news_comes_first():
    long = {"setup": "cli-long", "variant": "long"}
    better = [replace(r, id=f"long {r.id}", **long) for r in sides(2, 4) if r.control]
    answer = RunView(report(sides(2, 0) + better)).answer
    assert answer.sentence.startswith("With cli, short is worse than ruled")
    assert answer.support[-1].startswith("With cli, long is better than ruled")


def test_a_run_that_stopped_early_says_so_in_place_of_a_p_value():
    planned = sorted(sides(4, 0, tasks="abcdefghij"), key=lambda r: (r.attempt, r.task))
    rule = StopEarly([TrialKey.of(r) for r in planned], {"cli-short": "cli-ruled"})
    view = RunView(report(planned[:40], against="main", stop_early=rule))
    assert view.answer.sentence.endswith("0% against 100% on 10 tasks (stopped early).")
    assert re.match(r"the drop was clear after \d+ of 80 trials.", view.answer.parts[0].text)


def test_a_summary_keeps_the_lines_of_instructions_but_no_secret_and_no_other_file(
    project, monkeypatch
):
    monkeypatch.setenv("HOUSE_TOKEN", "from-the-environment")
    project.write(
        {
            "suites/demo/AGENTS.md": "Be careful with from-the-environment.",
            "suites/demo/settings.json": "a private setting",
        }
    )
    agent = shell("true", env={"API_KEY": "written-in-the-suite"})
    project.suite(agent=agent, copy_in=["AGENTS.md", "settings.json"])
    project.run("--yb-summary=s.json").assert_outcomes(passed=1)
    summary = (project.path / "s.json").read_text()
    assert "Be careful with [REDACTED]." in summary
    assert "env.API_KEY: [REDACTED]" in summary
    for private in ("from-the-environment", "written-in-the-suite", "a private setting"):
        assert private not in summary + project.artifact("inputs.json")
