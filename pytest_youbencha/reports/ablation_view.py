"""What the terminal, Markdown and HTML say about a file's sections, and about pruning it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_youbencha.analysis.ablation import Ablation, SectionEffect
from pytest_youbencha.analysis.adherence import RuleUse, SectionUse, Sort, confirms
from pytest_youbencha.analysis.comparison import Comparison
from pytest_youbencha.analysis.stats import Tally
from pytest_youbencha.core import words
from pytest_youbencha.core.usage import CHARACTERS_PER_TOKEN
from pytest_youbencha.reports.columns import NOTHING
from pytest_youbencha.reports.diffs import Diff

_TONES = {"keep": "passed", "drop": "failed", "unknown": ""}
_ROOM_FOR_THE_PATCH = 200_000


class Effect(NamedTuple):
    """One figure of a section."""

    change: str
    interval: str = ""
    tone: str = ""
    """Set if the change is shown."""
    plot: tuple[float, float, float] | None = None
    """The interval and the estimate, as shares of a track whose middle is no change."""

    def __str__(self) -> str:
        return f"{self.change} ({self.interval})" if self.interval else self.change


class SectionRow(NamedTuple):
    title: str
    tokens: str
    passes: Effect
    cost: Effect
    verdict: str
    tone: str

    @property
    def cells(self) -> list[str]:
        return [self.title, self.tokens, str(self.passes), str(self.cost), self.verdict]


@dataclass(frozen=True)
class AblationView:
    ablation: Ablation

    @property
    def title(self) -> str:
        return f"Sections of {self.ablation.file}"

    @property
    def head(self) -> list[str]:
        cost = "Cost" if self.ablation.cost_measure == "cost_usd" else "Tokens used"
        return ["Section", "Tokens (est.)", "Passes, in points", cost, "Verdict"]

    @property
    def rows(self) -> list[SectionRow]:
        return [
            SectionRow(s.title, f"{s.tokens:,}", _passes(s), _cost(s), s.verdict, _TONES[s.verdict])
            for s in self.ablation.sections
        ]

    def notes(self) -> Iterator[str]:
        yield (
            "Each figure is the change with the section, against the same tasks without it. The "
            f"95% intervals hold for all {len(self.ablation.sections):,} sections together."
        )
        yield (
            f"Tokens are estimated at {CHARACTERS_PER_TOKEN} characters each, without the files "
            f"that a section imports or links to."
        )
        if len(setups := sorted({record.setup for record in self.ablation.records})) > 1:
            yield f"Each figure is a mean over {words.some(setups)}."


def _passes(section: SectionEffect) -> Effect:
    if not (found := section.passes):
        return Effect(NOTHING)
    low, high = found.interval
    tone = _TONES[section.verdict] if section.moves_passes else ""
    plot = _on_track(low), _on_track(found.change), _on_track(high)
    return Effect(_signed(found.change), f"{_signed(low)} to {_signed(high)}", tone, plot)


def _cost(section: SectionEffect) -> Effect:
    if not (found := section.cost):
        return Effect(NOTHING)
    change = f"{_signed(found.ratio - 1)}%"
    if found.interval is None:
        return Effect(change, "too few attempts")
    low, high = found.interval
    tone = ""
    if section.moves_cost:
        tone = "passed" if found.ratio < 1 else "failed"
    first, middle, last = (_on_track(math.log(r) / 1.4) for r in (low, found.ratio, high))
    interval = f"{_signed(low - 1)}% to {_signed(high - 1)}%"
    return Effect(change, interval, tone, (first, middle, last))


def _signed(share: float) -> str:
    hundredths = round(share * 100)
    return f"{hundredths:+,}" if hundredths else "0"


def _on_track(change: float) -> float:
    return min(1.0, max(0.0, 0.5 + change))


@dataclass(frozen=True)
class PruningView:
    """What `yb ablate` adds: the judge's sorts, the pruned file, and its test."""

    file: str
    judge: str
    judged: int
    attempts: int
    uses: Sequence[SectionUse]
    rules: Sequence[str]
    """The text of each rule, in the order of their numbers."""
    margin: float
    patch: bytes = b""
    comparisons: Sequence[Comparison] = ()
    """Of the pruned file with the whole one. It is empty until that run is whole."""
    output: str = ""
    """Where the patch goes if it is confirmed."""
    confirming_report: str = ""

    head = ("Section", "Followed with it", "Without it", "A model's judgement", "Cut")
    rule_head = ("Rule", *head[1:])

    @property
    def is_confirmed(self) -> bool:
        return bool(self.comparisons) and all(confirms(c, self.margin) for c in self.comparisons)

    @property
    def tone(self) -> str:
        if self.is_confirmed:
            return "passed"
        return "error" if self.patch else ""

    @property
    def diff(self) -> Diff:
        return Diff.of(self.patch, _ROOM_FOR_THE_PATCH)

    @property
    def cut(self) -> str:
        """What the pruned file lacks, such as "3 rules (about 120 tokens)"."""
        texts = [self.rules[rule.number - 1] for use in self.uses for rule in use.to_prune]
        tokens = math.ceil(sum(map(len, texts)) / CHARACTERS_PER_TOKEN)
        return f"{words.count(len(texts), 'rule')} (about {words.count(tokens, 'token')})"

    @property
    def rows(self) -> list[list[str]]:
        rows = []
        for use in self.uses:
            cut = NOTHING
            if len(use.to_prune) == len(use.rules):
                cut = "all"
            elif use.to_prune:
                cut = f"{len(use.to_prune)} of {len(use.rules)} rules"
            rows.append([use.effect.title, *_shares(use.rules), use.sort.value, cut])
        return rows

    @property
    def rule_rows(self) -> list[list[str]]:
        return [
            [
                f"{use.effect.title}: {words.one_line(self.rules[rule.number - 1])[:160]}",
                *_shares([rule]),
                rule.sort.value,
                "yes" if rule in use.to_prune else NOTHING,
            ]
            for use in self.uses
            for rule in use.rules
        ]

    def notes(self) -> Iterator[str]:
        yield (
            f"This is a model's judgement, and no measurement: {self.judge} read the actions and "
            f"the change of {words.count(self.judged, 'attempt')}, and was not told which sections "
            f"they had. Each figure counts the times that a rule came up."
        )
        if unjudged := self.attempts - self.judged:
            yield f"Left out: {words.count(unjudged, 'attempt')} on which its reply was unusable."
        if any(rule.sort is Sort.NEVER for use in self.uses for rule in use.rules):
            yield "A rule that never came up is not cut: these tasks say nothing about it."
        if any(rule.sort is Sort.IGNORED for use in self.uses for rule in use.rules):
            yield "If an ignored rule matters, reword it or enforce it with a hook."
        if costly := [u.effect.title for u in self.uses if u.sort is Sort.WORKS and u.to_prune]:
            if_wanted = "If you want what it asks for at that price, keep it"
            yield f"Cut in whole or part although it works: {words.some(costly)}. {if_wanted}."

    @property
    def sentence(self) -> str:
        if not self.patch:
            return f"Nothing in {self.file} was shown to be idle or harmful and fit to cut."
        if self.is_confirmed:
            return f"Confirmed on these tasks: {self.file} can do without {self.cut}."
        return f"Not confirmed: {self.file} without {self.cut}. No patch was written."

    def support(self) -> Iterator[str]:
        for comparison in self.comparisons:
            found = comparison.findings
            attempts = sum(a.attempts + b.attempts for a, b in comparison.tasks.values())
            who = f"{comparison.setup}: in" if len(self.comparisons) > 1 else "In"
            yield (
                f"{who} {words.count(attempts, 'fresh attempt')}, the pruned file passed "
                f"{words.percent(found.passes.after)}, and the whole one "
                f"{words.percent(found.passes.before)}."
            )
            if comparison.verdict == "regressed":
                yield "That drop is shown."
            yield (
                f"A drop of more than {math.ceil(found.largest_drop * 1000 - 1e-6) / 10:g} points "
                f"is ruled out, and the margin is {self.margin * 100:g}."
            )
            if found.cost and found.cost_is_shown:
                verb = "costs" if found.measure == "cost_usd" else "uses, in tokens,"
                direction = "more" if found.cost.ratio > 1 else "less"
                yield f"It {verb} {abs(found.cost.ratio - 1):.0%} {direction}."
            elif found.cost:
                yield "No change in cost was shown."
        if self.is_confirmed:
            yield f"To take it: git apply {self.output}"
        elif self.patch and not self.comparisons:
            yield "The confirming run is not whole. The same command goes on with it."
        elif self.comparisons and all(confirms(one, 1.0) for one in self.comparisons):
            yield "It was not shown to be worse either. More --confirm-attempts may settle it."


def _shares(rules: Sequence[RuleUse]) -> list[str]:
    cells = []
    for tallies in ([rule.having for rule in rules], [rule.without for rule in rules]):
        known = [one for one in tallies if one]
        total = Tally(sum(one.passed for one in known), sum(one.attempts for one in known))
        cells.append(f"{words.percent(total.rate)} of {total.attempts:,}" if known else NOTHING)
    return cells
