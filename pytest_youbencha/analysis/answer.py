"""A run's answer in words: passes, cost and behaviour, and what is still open.

Every report and the summary give these same sentences.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pytest_youbencha.analysis import behaviour, findings, looks, measures
from pytest_youbencha.analysis.ablation import Ablation
from pytest_youbencha.analysis.behaviour import Habit
from pytest_youbencha.analysis.change import PassChange, is_within
from pytest_youbencha.analysis.choice import Candidate, Choice
from pytest_youbencha.analysis.comparison import PLAIN_WORDS, Comparison, level_for
from pytest_youbencha.analysis.findings import Findings
from pytest_youbencha.analysis.leaderboard import Standing, TopTwo
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.core import words
from pytest_youbencha.core.trial import WORKING_TREE

_THIS_RUN, _THIS_CHANGE = "this run", "this change"
_TONES = {"regressed": "failed", "improved": "passed", "inconclusive": ""}
_HABITS_SHOWN = 3
_SETUPS_SHOWN = 4
_STRIKING_GAP = 0.5
"""A gap in behaviour of this size is named even if it may be chance."""
_LITTLE_ROOM = 0.1
"""A pass rate this near to 0% or 100% makes the tasks too hard or too easy."""
_DOES = {
    "tests": "runs the tests",
    "skill": "uses the skill {}",
    "mcp": "calls {}",
    "command": "runs `{}`",
    "read": "reads {}",
    "edit": "edits {}",
}


class Part(NamedTuple):
    """One of the three parts of an answer."""

    title: str
    text: str


@dataclass(frozen=True)
class Answer:
    """Which side is better, in what, and how sure that is."""

    sentence: str
    support: Sequence[str] = ()
    """More sentences, with what the answer holds for and what is still open."""
    tone: str = ""
    """`passed`, `failed` or `error`, for its colour. It is empty when the news is neither."""
    caveat: str = ""
    """Why this may not be the answer of the whole run."""
    parts: Sequence[Part] = ()
    """Passes, cost and behaviour. A run that compares nothing has none."""

    def lines(self) -> list[str]:
        """Return all of it as plain text."""
        parts = [f"{title}: {text}" for title, text in self.parts]
        return list(filter(None, [self.sentence, *parts, *self.support, self.caveat]))


class Names(NamedTuple):
    """What a reader calls the two sides of a comparison."""

    side: str
    control: str
    shared: str = ""
    """The agent and model that both have."""


def answer_of(report: Report) -> Answer:
    """Return the answer of a whole run."""
    if report.comparisons:
        first, *others = (of_comparison(one, report) for one in worst_first(report.comparisons))
        more = words.capped([other.sentence for other in others], _SETUPS_SHOWN)
        if report.choice and report.choice.chosen:
            more.append(_choice_sentence(report.choice))
        found = replace(first, support=[*first.support, *more])
    elif report.ablation:
        found = _of_ablation(report.ablation)
    else:
        found = _of_leaderboard(report)
    caveats = []
    if shortfalls := report.run.shortfalls():
        caveats.append(f"Incomplete: {'; '.join(shortfalls)}.")
    if report.run.shard:
        caveats.append(f"This is shard {report.run.shard} alone.")
    tone = found.tone
    if caveats and tone != "failed":
        tone = "error"
    if report.gate and not report.gate.held:
        tone = "failed"
        # The terminal ends with the answer, so it must not read better than the gate above it.
        if found.parts and found.tone != "failed":
            rows = words.some((row.name for row in report.gate.red_rows), 4)
            caveats.append(f"The gate did not hold: {rows}.")
    return replace(found, tone=tone, caveat=" ".join(caveats))


def worst_first(comparisons: Sequence[Comparison]) -> list[Comparison]:
    order = list(PLAIN_WORDS)

    def rank(comparison: Comparison) -> tuple[bool, int, bool, float]:
        is_bad = comparison.verdict == "regressed" or comparison.errors.one_sided
        is_dearer = _cost_direction(comparison.findings) > 0
        return not is_bad, order.index(comparison.verdict), not is_dearer, comparison.p_value

    return sorted(comparisons, key=rank)


def names_of(comparison: Comparison, report: Report) -> Names:
    """Name the sides by their variants, or by their whole ids if the records name none."""
    rules, setup = report.rules, comparison.setup
    if comparison.control is None:
        assert rules.baseline
        return Names(_THIS_RUN, rules.baseline.name, setup)
    if rules.against is not None:
        return Names(_THIS_CHANGE, rules.against, setup.removesuffix("-after"))
    if comparison.variant and comparison.control_variant:
        shared = setup.removesuffix(f"-{comparison.variant}")
        return Names(comparison.variant, comparison.control_variant, shared)
    return Names(setup, comparison.control)


def tone_of(comparison: Comparison) -> str:
    return "failed" if comparison.errors.one_sided else _TONES[comparison.verdict]


def certainty(comparison: Comparison) -> str:
    """Give the p value, unless the run stopped early: it would then mislead."""
    if comparison.stopped_early:
        return "stopped early"
    return words.p_value(comparison.adjusted_p_value)


def doing(label: str) -> str:
    """Say what an agent does that has this label, as in "runs the tests"."""
    kind, _, name = label.partition(" ")
    return _DOES[kind].format(name)


# One side against another


def of_comparison(comparison: Comparison, report: Report) -> Answer:
    """Return the answer for one variant, or for one setup against its baseline."""
    found, margin = comparison.findings, report.margin
    parts = [
        Part("Passes", _passes(comparison)),
        Part("Cost", _cost(found)),
        Part("Behaviour", _behaviour(found, "it")),
    ]
    support = [_scope(found), *_other_causes(comparison, report)]
    # A run that was cut short must first be finished.
    if comparison.verdict == "inconclusive" and not report.run.shortfalls():
        support += [*_room(found), *_open_question(comparison, report, margin)]
    tone = tone_of(comparison)
    if not tone and _cost_direction(found) > 0:
        tone = "error"
    return Answer(_headline(comparison, report, margin), support, tone, parts=parts)


def _headline(comparison: Comparison, report: Report, margin: float) -> str:
    names, found = names_of(comparison, report), comparison.findings
    subject = names.side
    others = {s.id for s in report.leaderboard.standings} - {comparison.setup, comparison.control}
    if names.shared and others:
        subject = f"With {names.shared}, {subject}"
    elif subject in (_THIS_RUN, _THIS_CHANGE):
        subject = subject.capitalize()
    news = []
    if found.cost and found.cost_is_shown:
        news.append(_spends(found, found.cost.ratio))
    if comparison.verdict != "inconclusive":
        sentence = (
            f"{subject} is {PLAIN_WORDS[comparison.verdict]} than {names.control}: it passes "
            f"{_rates(found.passes)} on {words.count(len(comparison.tasks), 'task')} "
            f"({certainty(comparison)})"
        )
        return f"{sentence}. It {news[0]}." if news else f"{sentence}."
    if comparison.errors.one_sided:
        return f"{subject} gives no verdict more often than {names.control}: {comparison.errors}."
    if found.shown_habits:
        news.append("behaves differently")
    sentence, joint = f"{subject} cannot be told from {names.control} in passes", "but"
    if _is_within(comparison, margin):
        sentence = f"{subject} keeps the passes of {names.control} to within {_points(margin)}"
        joint = "but" if _cost_direction(found) > 0 else "and"
    return f"{sentence}, {joint} it {words.joined(news)}." if news else f"{sentence}."


def _is_within(comparison: Comparison, margin: float) -> bool:
    return not comparison.stopped_early and is_within(comparison.findings.largest_drop, margin)


def _passes(comparison: Comparison) -> str:
    found, errors, stop = comparison.findings, comparison.errors, comparison.early_stop
    if errors.one_sided and comparison.verdict == "inconclusive":
        assert found.with_errors
        return (
            "not comparable, since the attempts that ended in errors may be those that would have "
            f"failed. With errors as failures, it passes {_rates(found.with_errors)}."
        )
    if stop and comparison.stopped_early:
        why = "the drop was clear" if stop.decision == "drop" else "no drop was likely to show"
        return (
            f"{why} after {stop.used:,} of {words.count(stop.planned, 'trial')}. "
            f"The rates of a run that stopped early are biased: {_rates(found.passes)}."
        )
    if comparison.verdict == "inconclusive":
        text = f"no change shown, at {_rates(found.passes)}; {_ruled_out(found)}."
    else:
        move = "drop" if comparison.verdict == "regressed" else "rise"
        text = f"{_size(found.passes)}. {words.by_chance(comparison.adjusted_p_value, move)}"
    if found.with_errors:
        text += f" With errors as failures, it passes {_rates(found.with_errors)}."
    return text


def _size(passes: PassChange) -> str:
    """Give a change that is shown. Its one-sided test may be met while its interval has 0."""
    direction = "more" if passes.change > 0 else "fewer"
    low, high = passes.interval
    if passes.change < 0:
        low, high = -high, -low
    size = f"{_points(round(abs(passes.change), 2))} {direction}"
    if low < 0.01:
        return f"{size} (at most {_ceiling(high)})"
    return f"{size} ({math.floor(100 * low)} to {_ceiling(high)})"


def _ruled_out(found: Findings) -> str:
    drop = found.largest_drop
    if not drop:
        return "any drop is ruled out"
    if drop >= found.passes.before:
        return "not even a total loss is ruled out" if found.passes.before else "none could be lost"
    return f"a drop of more than {words.count(_ceiling(drop), 'point')} is ruled out"


def _cost(found: Findings) -> str:
    cost = found.cost
    if cost is None:
        return "unknown, since one side reported none, or only zero."
    lead = "" if found.measure == "cost_usd" else "unknown in dollars. In tokens, "
    if cost.interval is None:
        return f"{lead}too few attempts to show a change."
    low, high = cost.interval
    # The interval is never narrower than the finding, which allows for more.
    if found.cost_is_shown:
        text = f"{_more(cost.ratio)} {_between(low, high)}."
    else:
        text = f"no change shown {_between(min(low, 1), max(high, 1))}."
    sides = found.evidence.sides
    before, after = measures.error_overheads(sides, found.measure)
    if abs(after / before - 1) >= 0.05:
        text += f" Errors alone make it {_more(after / before)}."
    every_side = (side for task in sides.values() for side in task)
    if unknown := measures.values(every_side, found.measure).count(None):
        text += f" {words.count(unknown, 'attempt')} reported none."
    return lead + text


def _behaviour(found: Findings, subject: str) -> str:
    text = _habits(found, subject)
    has_commands = any(
        all(any(one.behaviour is not None for one in side.verdicts) for side in task)
        for task in found.evidence.sides.values()
    )
    if found.habits and not has_commands:
        text += " Commands and files were not compared, since older releases did not list them."
    return text


def _habits(found: Findings, subject: str) -> str:
    if shown := found.shown_habits:
        text = f"{subject} {'; '.join(map(_habit, shown[:_HABITS_SHOWN]))}."
        if rest := len(shown[_HABITS_SHOWN:]):
            text += f" The table has {words.count(rest, 'more difference')}."
        return text
    if not found.habits:
        return "no command, file or skill is on record for both sides."
    seen = words.count(len(found.habits), "command, file or skill", "commands, files and skills")
    text = f"no change shown in {seen}."
    striking = [habit for habit in found.habits if habit.gap >= _STRIKING_GAP]
    if striking := behaviour.without_repeats(striking):
        text += f" The largest gap may be chance: {subject} {_habit(striking[0])}."
    return text


def _habit(habit: Habit) -> str:
    after, before = words.percent(habit.after), words.percent(habit.before)
    return f"{doing(habit.label)} in {after} of attempts, against {before}"


def _scope(found: Findings) -> str:
    tasks = len(found.evidence.pairs)
    these = "this task" if tasks == 1 else f"these {tasks:,} tasks"
    text = f"This holds for {these}, and others may differ."
    if found.look > 1:
        earlier = words.count(found.look - 1, "earlier one")
        text += f" This run extends {earlier}, so a new finding needs stronger evidence."
    return text


def _room(found: Findings) -> Iterator[str]:
    """Say so if the tasks are too easy or too hard to show a gain."""
    they_are = "The task is" if len(found.evidence.pairs) == 1 else "The tasks are"
    before, after = found.passes.before, found.passes.after
    if before >= 1 - _LITTLE_ROOM:
        rate = words.percent(before)
        yield f"{they_are} too easy to show a gain, since {rate} pass already. Add harder ones."
    elif max(before, after) <= _LITTLE_ROOM:
        yield (
            f"{they_are} too hard to show a small gain or any loss, since next to nothing passes. "
            "Check the prompts, or add easier ones."
        )


def _other_causes(comparison: Comparison, report: Report) -> Iterator[str]:
    """Warn that a finding may be the provider's doing, if the control did not run alongside."""
    found, reused = comparison.findings, comparison.reused_control
    has_finding = comparison.verdict != "inconclusive" or found.cost_is_shown or found.shown_habits
    # In a run that is repeated or extended, the stored trials of both sides ran together.
    own = [record for record in report.run.records if record.setup == comparison.setup]
    if has_finding and reused and not any(record.reused for record in own):
        yield (
            f"{names_of(comparison, report).control} ran up to {reused.age} earlier, so a change "
            "at the provider could be the cause too. --yb-fresh runs both sides together."
        )


def _open_question(comparison: Comparison, report: Report, margin: float) -> Iterator[str]:
    """Say how many attempts would settle what the passes leave open."""
    if comparison.errors.one_sided:
        return
    if comparison.stopped_early:
        yield "To learn how large a drop is ruled out, run it without --yb-stop-early."
        return
    if report.rules.against == WORKING_TREE:
        # This is the test of a patch. `yb ablate` and `yb suggest` say what may follow it.
        return
    found = comparison.findings
    evidence, change = found.evidence, found.passes.change
    to_show = findings.attempts_to_show(
        evidence, level_for(len(report.comparisons), found.look + 1)
    )
    ways = []
    if not _is_within(comparison, margin):
        to_rule_out = findings.attempts_to_rule_out(evidence, margin, looks.tail(found.look + 1))
        ways.append((to_rule_out, f"rule out a drop of {_points(margin)}"))
        if change < 0:
            ways.append((to_show, "show the drop"))
    elif change >= margin / 2:
        ways.append((to_show, "show the gain"))
    if ways:
        attempts, goal = min(ways, key=lambda way: way[0] or math.inf)
        sentence = _would_take(goal, attempts, found, report)
        if attempts and comparison.control is None:
            sentence += " The baseline needs as many."
        yield sentence


def _would_take(goal: str, attempts: int | None, found: Findings, report: Report) -> str:
    """Say what extending the run to so many attempts a task would take. Every setup would run."""
    if attempts is None:
        most = findings.MOST_ATTEMPTS
        return f"To {goal} would take over {most} attempts a task. Add tasks, or widen --yb-margin."
    made = findings.attempts_made(found.evidence)
    more = max(1, attempts - made)
    trials = more * len({(r.setup, r.task) for r in report.run.records if r.setup})
    size = words.count(trials, "trial")
    totals = report.totals
    if totals.cost_usd is not None and (spent := totals.cost_usd + (totals.judge_cost_usd or 0)):
        size += f", about {words.dollars(trials * spent / totals.trials)}"
        if totals.judge_cost_usd is None:
            size += " without the judges"
    return (
        f"If these rates hold, {words.count(more, 'more attempt')} a task would {goal} ({size}): "
        f"run again with --yb-attempts {made + more} --yb-resume."
    )


# Several setups


def _of_ablation(ablation: Ablation) -> Answer:
    sections = ablation.sections
    kept, dropped, unknown = (
        sum(section.verdict == verdict for section in sections)
        for verdict in ("keep", "drop", "unknown")
    )
    sentence = (
        f"Of the {len(sections):,} sections of {ablation.file}, {kept or 'none'} "
        f"{'are' if kept > 1 else 'is'} shown to help, and {dropped or 'none'} to do harm."
    )
    passes, costs = [], []
    for section in sections:
        if section.passes and section.moves_passes:
            rates = map(words.percent, (section.passes.after, section.passes.before))
            passes.append(f'With "{section.title}", {" pass, against ".join(rates)}.')
        if section.cost and section.moves_cost:
            ratio = section.cost.ratio
            costs.append(
                f'With "{section.title}", {abs(ratio - 1):.0%} {"more" if ratio > 1 else "less"}.'
            )
    if not passes and not ablation.could_show_passes:
        passes.append("The run is too small to show any effect. That takes more --yb-attempts.")
    if not any(section.cost for section in sections):
        costs.append("Unknown: the attempts reported none.")
    nothing = "No section is shown to change it."
    title = "Cost" if ablation.cost_measure == "cost_usd" else "Tokens"
    parts = [Part("Passes", " ".join(passes) or nothing), Part(title, " ".join(costs) or nothing)]
    support = ["This holds for these tasks."]
    if unknown:
        support.append(
            f"No effect was shown for {words.count(unknown, 'section')}, which does not show that "
            f"there is none. Test any cut against the whole file, as `yb ablate` does."
        )
    return Answer(sentence, support, parts=parts)


def _of_leaderboard(report: Report) -> Answer:
    board, totals = report.leaderboard, report.totals
    scored = [standing for standing in board.standings if standing.score.tasks]
    if not scored:
        return Answer("No trial has a verdict.", tone="error")
    unranked = [_why_unranked(standing) for standing in scored if standing.has_too_many_errors]
    scored = [standing for standing in scored if not standing.has_too_many_errors] or scored
    if report.choice:
        found = _of_choice(report.choice, report)
        if board.top_two and all(one.cost_usd is None for one in report.choice.candidates):
            found = replace(found, sentence=_of_top_two(board.top_two, *scored[:2]).sentence)
    elif board.top_two:
        found = _of_top_two(board.top_two, *scored[:2])
    elif len(scored) > 1:
        verdicts = words.count(totals.passed + totals.failed, "attempt")
        found = Answer(
            f"{totals.passed:,} of {verdicts} passed.",
            ["No task is shared by all setups, so they are not ranked."],
        )
    else:
        found = _of_one(scored[0])
    return replace(found, support=[*unranked, *found.support])


def _why_unranked(standing: Standing) -> str:
    attempts = words.count(standing.totals.trials, "attempt")
    return (
        f"{standing.id} has no rank, since {standing.totals.errors:,} of its {attempts} ended in "
        "an error."
    )


def _of_one(standing: Standing) -> Answer:
    score = standing.score
    assert score.interval
    low, high = map(words.percent, score.interval)
    rate = _rate(standing)
    return Answer(
        f"{standing.id} passed {score.scored_passes:,} of "
        f"{words.count(score.scored_attempts, 'attempt')} on {words.count(score.tasks, 'task')}.",
        [f"Its pass rate is {rate}, and very likely from {low} to {high} (95% interval)."],
    )


def _of_top_two(top: TopTwo, first: Standing, second: Standing) -> Answer:
    figures = (
        f"{_rate(first)} against {_rate(second)} on {words.count(first.score.tasks, 'task')} "
        f"({words.p_value(top.p_value)})"
    )
    if top.told_apart:
        sentence = f"{first.id} passes more often than {second.id}: {figures}."
        return Answer(sentence, [words.by_chance(top.p_value, "gap")])
    sentence = f"{first.id} and {second.id} cannot be told apart: {figures}."
    return Answer(sentence, ["That does not make them equal: more attempts may show a gap."])


def _of_choice(choice: Choice, report: Report) -> Answer:
    found = choice.findings
    by_passes = sorted(choice.candidates, key=lambda c: (c.setup != choice.best, -c.pass_rate))
    passes = words.capped((_standing(one, choice) for one in by_passes), _SETUPS_SHOWN)
    cost = _cost(found)
    if priced := [one for one in choice.candidates if one.cost_usd is not None]:
        each = (f"{words.dollars(one.cost_usd)} with {one.setup}" for one in priced)
        cost = (
            f"an attempt costs {words.some(each, _SETUPS_SHOWN)}. "
            f"{choice.rival} against {choice.best}: {cost}"
        )
    parts = [
        Part("Passes", f"{'; '.join(passes)}."),
        Part("Cost", cost),
        Part("Behaviour", _behaviour(found, choice.rival)),
    ]
    support = [_scope(found)]
    if not report.run.shortfalls():
        if not any(one.is_too_weak for one in choice.candidates):
            support += _room(found)
        support += _open_choice(choice, report)
    return Answer(_choice_sentence(choice), support, parts=parts)


def _choice_sentence(choice: Choice) -> str:
    within = f"shown to pass within {_points(choice.margin)} of the best"
    unpriced = [one.setup for one in choice.candidates if one.cost_usd is None]
    if chosen := choice.chosen:
        known = f", but the cost of {words.some(unpriced, 2)} is unknown" if unpriced else ""
        return f"{chosen.setup} is the cheapest setup that is {within}{known}."
    if good := [one.setup for one in choice.candidates if one.is_good_enough]:
        return f"{good[0]} is {within}, but its cost is unknown."
    return f"No setup is yet {within}."


def _standing(candidate: Candidate, choice: Choice) -> str:
    said = f"{candidate.setup} {words.percent(candidate.pass_rate)}"
    if candidate.setup == choice.best:
        return said
    if candidate.is_too_weak:
        return f"{said}, shown to be more than {_points(choice.margin)} behind"
    return f"{said}, at most {words.count(_ceiling(candidate.largest_drop), 'point')} behind"


def _open_choice(choice: Choice, report: Report) -> Iterator[str]:
    """Say what it would take to settle a setup that is cheaper than the chosen one."""
    undecided = []
    for candidate in choice.candidates:
        if candidate is choice.chosen:
            break
        if not candidate.is_too_weak and not candidate.is_good_enough:
            undecided.append(candidate)
    hopeful = [candidate for candidate in undecided if candidate.attempts_needed]
    for candidate in undecided[:1]:
        if candidate.pass_rate <= choice.candidate(choice.best).pass_rate - choice.margin + 1e-9:
            yield f"If these rates hold, {candidate.setup} is not good enough."
        elif not hopeful:
            hopeful = [candidate]
    for candidate in hopeful[:1]:
        goal = f"show that {candidate.setup} is good enough"
        yield _would_take(goal, candidate.attempts_needed, choice.findings, report)


# Figures in words


def _cost_direction(found: Findings) -> int:
    """Return 1 if the second side is shown to be dearer, -1 if cheaper, and else 0."""
    if not (found.cost and found.cost_is_shown):
        return 0
    return 1 if found.cost.ratio > 1 else -1


def _spends(found: Findings, ratio: float) -> str:
    if found.measure == "cost_usd":
        return f"costs {_more(ratio)}"
    return f"uses {_more(ratio).replace('less', 'fewer')} tokens"


def _more(ratio: float) -> str:
    return f"{_share(ratio)} {'more' if ratio >= 1 else 'less'}"


def _share(ratio: float) -> str:
    change = round(abs(ratio - 1), 9)
    return words.percent(change) if change < 1 else f"{change:,.0%}"


def _between(low: float, high: float) -> str:
    if _more(low) == _more(high) or _share(low) == _share(high) == _share(1):
        return "(with no spread between attempts)"
    if low > 1:
        return f"({_share(low)} to {_share(high)})"
    if high < 1:
        return f"({_share(high)} to {_share(low)})"
    return f"(from {_share(low)} less to {_share(high)} more)"


def _rates(passes: PassChange) -> str:
    return f"{words.percent(passes.after)} against {words.percent(passes.before)}"


def _rate(standing: Standing) -> str:
    assert standing.score.pass_rate is not None
    return words.percent(standing.score.pass_rate)


def _points(share: float) -> str:
    number = round(100 * share, 1)
    return "1 point" if number == 1 else f"{number:g} points"


def _ceiling(share: float) -> int:
    """Return a bound in whole points. Rounding it down would claim too much."""
    return math.ceil(100 * share - 1e-9)
