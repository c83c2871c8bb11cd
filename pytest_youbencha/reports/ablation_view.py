"""What the terminal, Markdown and HTML say about a file's sections, and about pruning it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_youbencha.analysis.ablation import Ablation, SectionEffect
from pytest_youbencha.analysis.adherence import RuleUse, SectionUse, Sort, confirms
from pytest_youbencha.analysis.answer import of_comparison
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.analysis.stats import Tally
from pytest_youbencha.core import words
from pytest_youbencha.core.usage import CHARACTERS_PER_TOKEN
from pytest_youbencha.reports.columns import NOTHING
from pytest_youbencha.reports.diffs import Diff

_TONES = {"keep": "passed", "drop": "failed", "unknown": ""}
_TITLE_CHARS = 44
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
        return [_short(self.title), self.tokens, str(self.passes), str(self.cost), self.verdict]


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
    first, middle, last = (_on_track(math.log2(r)) for r in (low, found.ratio, high))
    interval = f"{_signed(low - 1)}% to {_signed(high - 1)}%"
    return Effect(change, interval, tone, (first, middle, last))


def _short(title: str) -> str:
    """Cut from the middle, since a title that is repeated differs at its end."""
    return title if len(title) <= _TITLE_CHARS else f"{title[: _TITLE_CHARS - 15]}...{title[-12:]}"


def _signed(share: float) -> str:
    hundredths = round(share * 100)
    return f"{hundredths:+,}" if hundredths else "0"


def _on_track(change: float) -> float:
    """The ends of a track are 100 points, or half and double the cost."""
    return min(1.0, max(0.0, (1 + change) / 2))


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
    confirming: Report | None = None
    """The run of the pruned file against the whole one."""
    output: str = ""
    """Where the patch goes if it is confirmed."""
    confirming_report: str = ""

    head = ("Section", "Followed with it", "Without it", "A model's judgement", "Cut")
    rule_head = ("Rule", *head[1:])

    @property
    def faults(self) -> list[str]:
        """Why the confirming run has no verdict."""
        if not (self.confirming and self.confirming.gate):
            return ["it has not ended"]
        return [row.message for row in self.confirming.gate.rows if row.status == "error"]

    @property
    def is_confirmed(self) -> bool:
        return self._holds_within(self.margin)

    def _holds_within(self, margin: float) -> bool:
        run = self.confirming
        if not (run and run.gate and run.gate.held and run.comparisons):
            return False
        return all(confirms(comparison, margin) for comparison in run.comparisons)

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
            rows.append([_short(use.effect.title), *_shares(use.rules), use.sort.value, cut])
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
        obeyed = [u.effect.title for u in self.uses if Sort.WORKS in {r.sort for r in u.to_prune}]
        if obeyed:
            yield (
                f"Followed, and cut because it costs more or passes less: {words.some(obeyed)}. "
                f"If what it asks for is worth that to you, keep it."
            )

    @property
    def sentence(self) -> str:
        if not self.patch:
            return (
                f"Nothing to cut from {self.file}: no tested rule was seen to be idle or harmful."
            )
        if self.is_confirmed:
            return f"Confirmed on these tasks: {self.file} can do without {self.cut}."
        return f"Not confirmed: {self.file} without {self.cut}. No patch was written."

    def support(self) -> Iterator[str]:
        if not self.patch:
            return
        if self.faults or not self.confirming:
            yield f"The confirming run has no verdict: {words.some(self.faults, 2)}."
            return
        comparisons = self.confirming.comparisons
        attempts = words.count(self.confirming.totals.trials, "fresh attempt")
        margin = f"{self.margin * 100:g} points"
        yield f"The pruned file against the whole one, in {attempts}, with a margin of {margin}:"
        for comparison in comparisons:
            who = f" of {comparison.setup}" if len(comparisons) > 1 else ""
            for title, text in of_comparison(comparison, self.confirming).parts[:2]:
                yield f"{title}{who}: {text}"
        if self.is_confirmed:
            yield f"To take it, at the top of the project: git apply {self.output}"
        elif self.confirming.gate and not self.confirming.gate.held:
            yield self.confirming.gate.objection
        elif self._holds_within(1.0):
            yield "It was not shown to be worse either. More --confirm-attempts may settle it."


def _shares(rules: Sequence[RuleUse]) -> list[str]:
    cells = []
    for tallies in ([rule.having for rule in rules], [rule.without for rule in rules]):
        known = [one for one in tallies if one]
        total = Tally(sum(one.passed for one in known), sum(one.attempts for one in known))
        cells.append(f"{words.percent(total.rate)} of {total.attempts:,}" if known else NOTHING)
    return cells
