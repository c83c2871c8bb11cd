"""The answer in three parts, runs that are extended, and the cheapest setup that is good enough."""

import json
import re
from dataclasses import replace

import pytest

from pytest_youbencha.analysis import looks
from pytest_youbencha.analysis.answer import answer_of
from pytest_youbencha.analysis.run import Baseline, Rules, StopEarly
from pytest_youbencha.reports import terminal
from pytest_youbencha.reports.view import RunView
from pytest_youbencha.results.record import TrialKey
from tests.analysis.samples import report, rows, sides, written
from tests.reports.samples import of, trials, yb_report


def tasks(attempts, always=0, never=0, half=0):
    outcomes = ["P" * attempts] * always + ["F" * attempts] * never
    outcomes += ["PF" * (attempts // 2)] * half
    return {f"t{number}": letters for number, letters in enumerate(outcomes)}


USUAL = tasks(6, always=12, never=6, half=2)


def said(records, **rules):
    return "\n".join(answer_of(report(records, **rules)).lines())


def differing(before, after, passes=USUAL):
    """Two sides with the same passes, and these fields."""
    return trials("before", passes, **before) + trials("after", passes, control="before", **after)


def spread(records):
    """Make each attempt's cost differ a little."""
    return [replace(r, cost_usd=r.cost_usd * (0.8 + r.attempt % 3 * 0.2)) for r in records]


def extended(records, *sizes):
    """Mark the trials as those of runs with so many attempts, one after the other."""
    return [replace(r, planned_attempts=min(n for n in sizes if n >= r.attempt)) for r in records]


class TestThreeParts:
    def test_an_ordinary_edit_gets_a_bound_a_cost_and_a_habit_on_one_screen(self):
        records = differing(
            {"cost_usd": 1, "actions": {}, "behaviour": []},
            {"cost_usd": 1.21, "actions": {"tests": 1}, "behaviour": []},
        )
        *_, (title, lines) = terminal.sections(report(spread(records), against="HEAD"), 80)
        assert title == "answer"
        assert [line.text for line in lines] == [
            "This change keeps the passes of HEAD to within 10 points, but it costs 21% more and "
            "behaves differently.",
            "",
            "Passes:    no change shown, at 65% against 65%; a drop of more than 7 points is",
            "           ruled out.",
            "Cost:      21% more (16% to 26%).",
            "Behaviour: it runs the tests in 100% of attempts, against 0%.",
            "",
            "This holds for these 20 tasks, and others may differ.",
        ]

    @pytest.mark.parametrize(
        ("agent", "judge", "each", "end"),
        [(1, 0.5, 1.5, ")"), (0, 0.5, 0.5, ")"), (1, None, 1, " without the judges)")],
    )
    def test_the_price_of_more_attempts_has_the_judges(self, agent, judge, each, end):
        records = sides(*[tasks(4, always=6, half=4)] * 2, cost_usd=agent, judge_cost_usd=judge)
        size = re.search(r"\((\d+) trials, about \$([\d.]+)(.*?):", said(records))
        assert (float(size[2]), size[3]) == (int(size[1]) * each, end)

    def test_tokens_stand_in_for_unknown_dollars_and_are_called_tokens(self):
        text = said(differing({"tokens": 1000}, {"tokens": 500}))
        assert "it uses 50% fewer tokens." in text
        assert "Cost: unknown in dollars. In tokens, 50% less" in text
        assert "Cost: unknown, since" in said(differing({}, {"cost_usd": 1}))

    @pytest.mark.parametrize(
        ("passes", "says"),
        [
            (tasks(4, always=19, half=1), "too easy to show a gain, since 98% pass already"),
            (tasks(4, never=19, half=1), "too hard to show a small gain or any loss"),
        ],
    )
    def test_it_says_when_the_tasks_leave_no_room(self, passes, says):
        assert says in said(sides(passes, passes))
        assert " too " not in said(sides(USUAL, USUAL))

    def test_the_attempts_that_it_asks_for_settle_the_question(self):
        def run(attempts):
            passes = tasks(attempts, always=12, never=4, half=4)
            return said(extended(sides(passes, passes, cost_usd=0.5), 2, attempts))

        asked = re.search(r"\((\d+) trials, about \$(.*)\).*--yb-attempts (\d+)", run(2))
        count, usd, attempts = map(float, asked.groups())
        assert (count, usd) == (2 * 20 * (attempts - 2), count / 2)
        settled = run(int(attempts))
        assert "keeps the passes of before to within 10 points" in settled
        assert "--yb-attempts" not in settled

    def test_errors_cannot_hide_a_drop(self):
        before = tasks(6, always=20)
        after = before | {f"t{n}": "PPPPPE" for n in range(6)}
        [comparison] = report(sides(before, after)).comparisons
        assert (
            comparison.findings.passes.largest_drop < 0.05 < 0.1 < comparison.findings.largest_drop
        )
        assert "With errors as failures, it passes 95% against 100%." in said(sides(before, after))

    def test_a_run_that_was_cut_short_gets_no_advice_and_no_empty_bound(self):
        text = said(sides({"x": "FNNN"}, {"x": "FNNN"}))
        assert "at 0% against 0%; none could be lost." in text
        assert "too hard" not in text
        assert "--yb-attempts" not in text

    def test_a_red_gate_is_part_of_an_answer_that_would_read_well(self):
        records = sides(USUAL, USUAL | {"t0": "PPPPPE"})
        assert said(records, against="HEAD").endswith("The gate did not hold: errors.")

    def test_a_finding_against_a_stored_control_may_be_the_providers(self):
        stored = {"cost_usd": 1, "reused": True, "ran_at": "2030-01-01T00:00:00Z"}
        today = {"cost_usd": 2, "finished_at": "2030-01-04T00:00:00Z"}
        assert "HEAD ran up to 3 days earlier" in said(differing(stored, today), against="HEAD")
        assert "earlier" not in said(differing(stored, stored | today), against="HEAD")


class TestBehaviour:
    def test_tests_a_file_and_an_option_are_in_the_answer(self):
        commit = ["command git commit"]
        records = differing(
            {"actions": {"tests": 2, "tool Bash": 3}, "behaviour": ["read docs/style.md", *commit]},
            {"actions": {"tool Bash": 1}, "behaviour": [*commit, "command git commit --no-verify"]},
            {"x": "PPPPP"},
        )
        assert (
            "Behaviour: it runs the tests in 0% of attempts, against 100%; runs `git commit "
            "--no-verify` in 100% of attempts, against 0%; reads docs/style.md in 0% of attempts, "
            "against 100%."
        ) in said(records)

    def test_what_only_repeats_another_habit_is_left_out(self):
        did = ["command git push", "command git push --force", "read .agents/skills/go/SKILL.md"]
        records = differing(
            {"actions": {}, "behaviour": []}, {"actions": {"skill go": 1}, "behaviour": did}
        )
        [comparison] = json.loads(written(records))["comparisons"]
        labels = [habit["label"] for habit in comparison["behaviour"]]
        assert labels == ["skill go", "command git push --force"]

    def test_a_gap_that_would_stand_alone_does_not_among_many(self):
        def run(others):
            records = []
            for number, record in enumerate(differing({}, {}, {"x": "PPPPP"})):
                did = [f"read {n}" for n in range(others) if (number + n) % 10 < 5 and n % 5]
                did += ["command make"] if record.control else []
                records.append(replace(record, behaviour=did))
            return report(records).comparisons[0].findings.habits[0].p_value

        assert run(0) == pytest.approx(2 / 252)
        # Eight other files split the attempts in four other ways.
        assert run(10) == pytest.approx(5 * 2 / 252)

    def test_a_large_gap_in_a_small_run_is_named_as_possible_chance(self):
        records = differing({"behaviour": []}, {"behaviour": ["command make"]}, {"x": "PPP"})
        assert "no change shown in 1 command, file or skill. The largest gap may be" in said(
            records
        )

    def test_a_control_of_an_older_release_did_not_skip_every_command(self):
        ran = {"actions": {"tests": 1}}
        text = said(differing(ran, ran | {"behaviour": ["command make"]}))
        assert "make" not in text
        assert "Commands and files were not compared" in text


class TestAnExtendedRun:
    BEFORE = dict.fromkeys("ab", "PPPPPPPP")
    LATE = dict.fromkeys("ab", "PPPFPFFP") | {"a": "PPPFPFPP"}

    def verdict(self, after, *sizes):
        return report(extended(sides(self.BEFORE, after), *sizes)).comparisons[0].verdict

    def test_needs_stronger_evidence_than_the_same_trials_in_one_run(self):
        assert self.verdict(self.LATE, 8) == "regressed"
        assert self.verdict(self.LATE, 4, 8) == "inconclusive"
        assert self.verdict(dict.fromkeys("ab", "PPPFFFFF"), 4, 8) == "regressed"

    def test_keeps_what_its_first_look_showed(self):
        assert self.verdict({"a": "FFFPPPPP", "b": "FFPPPPPP"}, 4, 8) == "regressed"

    def test_is_held_to_the_same_against_a_baseline_and_the_gate_says_so(self):
        baseline = Baseline.of("main.json", trials("s", self.BEFORE))
        row = rows(extended(trials("s", self.LATE), 4, 8), baseline=baseline)["baseline-s"]
        assert row.status == "passed"
        assert "a run that was extended needs 0.005" in row.message

    def test_that_could_show_no_loss_is_not_green(self):
        records = extended(sides({"a": "PPPP"}, {"a": "PFFF"}), 3, 4)
        assert rows(records, against="HEAD")["baseline-after"].status == "error"

    def test_does_not_stop_early(self):
        records = sides(tasks(8, always=10), tasks(8, never=10))
        records.sort(key=lambda record: (record.attempt, record.task))
        rule = StopEarly([TrialKey.of(record) for record in records], {"after": "before"})

        def decision(*sizes):
            found = report(extended(records[:80], *sizes), against="HEAD", stop_early=rule)
            return found.comparisons[0].early_stop.decision

        assert (decision(8), decision(4, 8)) == ("drop", None)

    def test_is_told_from_one_that_was_resumed_or_that_mixes_suites(self):
        four, eight = (extended(trials("s", {f"t{n}": "P" * n}), n) for n in (4, 8))
        assert looks.earlier(four + eight) == []
        of_an_older_release = [replace(r, planned_attempts=None) for r in eight[:4]]
        assert looks.earlier(of_an_older_release + eight[4:]) == [{"t8": 4}]

    def test_all_looks_together_stay_within_five_percent(self):
        assert sum(map(looks.level, range(1, 50))) <= 0.05
        assert sum(map(looks.tail, range(1, 25))) <= 0.05


class TestTheCheapestSetup:
    def setups(self, **costs_and_passes):
        return [
            record
            for name, (usd, passes) in costs_and_passes.items()
            for record in trials(name, passes, cost_usd=usd)
        ]

    def test_is_the_cheapest_that_is_shown_good_enough_and_no_stand_in(self):
        weak = tasks(6, always=4, never=16)
        records = self.setups(large=(2, USUAL), small=(0.5, USUAL), tiny=(0.1, weak))
        records += trials("reference", tasks(6, always=20), cost_usd=0)
        text = said(spread(records))
        assert text.startswith("small is the cheapest setup that is shown to pass within 10 points")
        assert "tiny 20%, shown to be more than 10 points behind" in text
        assert "an attempt costs $0.10 with tiny, $0.50 with small, $2.00 with large." in text
        assert "reference" not in text

    def test_what_it_would_take_for_a_cheaper_one(self):
        records = self.setups(large=(2, USUAL), small=(0.5, USUAL | {"t0": "FFFFFF"}))
        text = said(records)
        assert text.startswith("large is the cheapest setup that is shown")
        assert "small 60%, at most 12 points behind" in text
        assert re.search(r"more attempts a task would show that small is good enough", text)
        assert said(records, margin=0.15).startswith("small is the cheapest")

    def test_the_one_that_passed_most_is_not_named_on_too_little(self):
        text = said(self.setups(large=(2, {"x": "PF"}), small=(1, {"x": "PP"})))
        assert text.startswith("No setup is yet shown to pass within 10 points of the best.")

    def test_an_unknown_cost_is_never_the_cheapest(self):
        sentence = answer_of(report(self.setups(new=(None, USUAL), old=(2, USUAL)))).sentence
        assert sentence.startswith("old is the cheapest")
        assert sentence.endswith("but the cost of new is unknown.")

    def test_a_setup_that_crashes_is_not_chosen(self):
        crashing = dict.fromkeys(USUAL, "PEEEEE")
        text = said(self.setups(large=(2, USUAL), small=(1, USUAL), tiny=(0.1, crashing)))
        assert text.startswith("small is the cheapest")
        assert "tiny has no rank, since 100 of its 120 attempts ended in an error." in text

    def test_the_margin_is_kept_in_the_summary(self, tmp_path):
        records = self.setups(large=(2, USUAL), small=(0.5, USUAL | {"t0": "FFFFFF"}))
        (tmp_path / "s.json").write_text(written(records, Rules(margin=0.15)))
        assert "small is the cheapest" in yb_report(tmp_path / "s.json").stdout


def table(records):
    [view] = RunView(report(records)).comparisons
    return {row.name: row for group in view.measures.values() for row in group}


def test_a_variant_that_crashes_in_4_of_5_attempts_has_no_rank_and_no_gain():
    records = sides({"x": of(3, 5)}, {"x": "EEPEE"})
    ranks = {standing.id: standing.rank for standing in report(records).leaderboard.standings}
    assert ranks == {"before": 1, "after": None}
    assert (table(records)["Pass rate"].change, table(records)["Errors"].after) == (
        "unknown",
        "80%",
    )
    assert "With errors as failures, it passes 20% against 60%." in said(records)


def test_equal_figures_have_one_p_value():
    records = sides({"x": of(5, 5)}, {"x": of(1, 5)})
    records = [replace(r, checks={"tests": r.outcome == "passed"}) for r in records]
    assert (
        table(records)["tests"].certainty == table(records)["Pass rate"].certainty == "p = 0.0238"
    )


def test_variants_have_their_whole_names():
    records = trials("cli-no-skills", {"x": "FFFF"}, variant="no-skills")
    records += trials("cli-no-mcp", {"x": "PPPP"}, variant="no-mcp", control="cli-no-skills")
    assert said(records).startswith("no-mcp is better than no-skills")
    of_an_older_release = [replace(record, variant=None) for record in records]
    assert said(of_an_older_release).startswith("cli-no-mcp is better than cli-no-skills")
