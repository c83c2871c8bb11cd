"""The effect of each section, the judge's sorts, and what is pruned."""

import json
import random
from dataclasses import asdict, replace

import pytest

from benchmarks import ablation_simulation as simulation
from pytest_youbencha.analysis.ablation import ablation_of
from pytest_youbencha.analysis.adherence import Sort, sort_sections
from pytest_youbencha.analysis.answer import answer_of
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.analysis.run import Rules, Run
from pytest_youbencha.analysis.summary import Summary
from pytest_youbencha.core.trial import Draw
from pytest_youbencha.planning.edits import group_of, half_of
from pytest_youbencha.reports import terminal
from pytest_youbencha.reports.markdown import markdown
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.store.entries import record_of

TITLES = dict.fromkeys("ABC", 10)


def run_of(passes=lambda had: True, cost=lambda had: 1.0, tasks=8, attempts=4):
    """Both functions are given the titles of the sections that an attempt had."""
    records = []
    for task in range(tasks):
        for attempt in range(1, attempts + 1):
            group = group_of(attempt, attempts)
            had = [title for title in TITLES if attempt in half_of(group, f"{task}{title}")]
            draw = Draw("AGENTS.md", TITLES, [t for t in TITLES if t not in had], group.start)
            outcome = "passed" if passes(had) else "failed"
            about = f"t{task}-{attempt}", f"t{task}", "agent-ablated", attempt, outcome, cost(had)
            records.append(TrialRecord(*about, identity={"file AGENTS.md": str(had)}, draw=draw))
    return records


def verdicts(records):
    return [section.verdict for section in ablation_of(records).sections]


@pytest.mark.parametrize(
    ("passes", "cost", "verdict"),
    [
        (1, 0, "keep"),
        (1, 1, "keep"),
        (0, -1, "keep"),
        (-1, 0, "drop"),
        (0, 1, "drop"),
        (-1, -1, "drop"),
        (0, 0, "unknown"),
    ],
)
def test_passes_decide_the_verdict_and_then_cost_does(passes, cost, verdict):
    records = run_of(
        lambda had: not passes or ("A" in had) == (passes > 0),
        lambda had: 2.0**cost if "A" in had else 1.0,
    )

    assert verdicts(records) == [verdict, "unknown", "unknown"]


def test_errors_are_no_failures_and_tokens_stand_in_for_an_unknown_cost():
    records = [
        replace(r, cost_usd=None, tokens=100 if "B" in r.draw.withheld else 200) for r in run_of()
    ]
    records += [replace(r, outcome="error") for r in records if "A" in r.draw.withheld]

    assert verdicts(records) == ["unknown", "drop", "unknown"]
    assert ablation_of(records).cost_measure == "tokens"


def test_a_run_that_was_extended_needs_more_evidence():
    records = run_of(lambda had: "A" in had, tasks=1, attempts=12)
    extended = [replace(r, planned_attempts=8 if r.attempt <= 8 else 12) for r in records]

    assert (verdicts(records)[0], verdicts(extended)[0]) == ("keep", "unknown")


def test_every_report_has_one_setup_and_the_sections_and_calls_no_cut_safe(tmp_path):
    report = Report.of(Run(run_of(lambda had: "A" in had, lambda had: 1 + ("B" in had))), Rules())
    written = json.loads(Summary.of(report, tmp_path).text())
    again = Report.of(Summary.read(written, tmp_path).run(tmp_path), Rules())

    assert [(s["title"], s["verdict"]) for s in written["sections"]] == [
        *(("A", "keep"), ("B", "drop"), ("C", "unknown"))
    ]
    assert [setup["id"] for setup in written["setups"]] == ["agent-ablated"]
    assert written["notes"] == []
    lines = [line.text for _, lines in terminal.sections(again, 200) for line in lines]
    for text in ("\n".join(lines), markdown(again)):
        assert "1 is shown to help, and 1 to do harm" in text
        assert 'With "B", 100% more.' in text
        assert "Tokens (est.)" in text
        assert "safe" not in text
    record = report.run.records[0]
    assert record_of(json.loads(json.dumps(asdict(record)))).draw == record.draw


def test_a_run_too_small_to_show_anything_says_so():
    report = Report.of(Run(run_of(lambda had: "A" in had, tasks=1)), Rules())

    assert "too small to show any effect" in answer_of(report).parts[0].text


def sorted_a(judge, **effects):
    """Sort the section A, whose rules `judge` judges, given whether an attempt had it."""
    records = run_of(**effects)
    judged = [(r, judge("A" not in r.draw.withheld, n)) for n, r in enumerate(records)]
    numbers = {"A": [1, 2], "B": [3], "C": [4]}
    use = sort_sections(ablation_of(records).sections, numbers, judged)[0]
    return use.sort, [rule.number for rule in use.to_prune]


@pytest.mark.parametrize(
    ("judge", "sort", "pruned"),
    [
        (lambda had, n: {1: had}, Sort.WORKS, []),
        (lambda had, n: {1: True, 2: True}, Sort.ANYWAY, [1, 2]),
        (lambda had, n: {1: False, 2: False}, Sort.IGNORED, [1, 2]),
        (lambda had, n: {}, Sort.NEVER, []),
        (lambda had, n: {1: True}, Sort.ANYWAY, [1]),
        (lambda had, n: {1: had, 2: True}, Sort.WORKS, [2]),
        (lambda had, n: {1: True} if n < 8 else {}, Sort.UNCLEAR, []),
        (lambda had, n: {1: n % 8 < 4}, Sort.UNCLEAR, []),
    ],
)
def test_only_rules_that_came_up_often_and_do_nothing_are_pruned(judge, sort, pruned):
    assert sorted_a(judge) == (sort, pruned)


def test_a_skill_that_was_loaded_is_not_called_ignored():
    records = [replace(record, actions={"skill A": 1}) for record in run_of()]
    judged = [(record, {1: False, 2: False}) for record in records]

    uses = sort_sections(ablation_of(records).sections, {"A": [1], "B": [2], "C": [3]}, judged)

    assert [use.sort for use in uses] == [Sort.UNCLEAR, Sort.IGNORED, Sort.NEVER]


def test_a_section_that_helps_stays_and_one_that_harms_loses_the_rules_that_came_up():
    assert sorted_a(lambda had, n: {1: True}, passes=lambda had: "A" in had)[1] == []
    assert sorted_a(lambda had, n: {1: had}, cost=lambda had: 1 + ("A" in had))[1] == [1]


def test_simulated_sections_are_found_and_false_alarms_are_rare():
    rng = random.Random(1)

    gain, cost, _ = simulation.power(rng, 0.3, 20)

    assert gain >= simulation.FINDS_GAIN
    assert cost >= simulation.FINDS_COST
    assert max(simulation.false_alarms(rng, 0.3, 40)) <= simulation.FALSE_ALARMS
    assert simulation.confirmed(rng, 0.3, 0.1, 20) <= simulation.FALSE_ALARMS
