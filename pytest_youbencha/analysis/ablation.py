"""What each section of an instruction file does to passes and to cost."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pytest_youbencha.analysis import change, looks, stats
from pytest_youbencha.analysis.change import CostChange, PassChange
from pytest_youbencha.analysis.run import has_verdict
from pytest_youbencha.analysis.stats import Pair, Tally
from pytest_youbencha.results.record import TrialRecord

SectionVerdict = Literal["keep", "drop", "unknown"]


@dataclass(frozen=True)
class SectionEffect:
    """The attempts that had a section (after), against those that did not (before).

    Its intervals and p values allow for the number of sections.
    """

    title: str
    tokens: int
    """Estimated from its length."""
    passes: PassChange | None
    cost: CostChange | None
    passes_p_value: float = 1.0
    cost_p_value: float = 1.0
    moves_passes: bool = False
    moves_cost: bool = False

    @property
    def verdict(self) -> SectionVerdict:
        """Passes decide first, since a section that makes an agent give up is cheap."""
        if self.passes and self.moves_passes:
            return "keep" if self.passes.p.rise < self.passes.p.drop else "drop"
        if self.cost and self.moves_cost:
            return "keep" if self.cost.ratio < 1 else "drop"
        return "unknown"


@dataclass(frozen=True)
class Ablation:
    file: str
    sections: Sequence[SectionEffect]
    records: Sequence[TrialRecord]
    cost_measure: str
    """`cost_usd`, or `tokens` for an agent that reports only those."""

    @property
    def could_show_passes(self) -> bool:
        """Whether a section that decided every attempt would have been marked."""
        grouped = by_group(self.records)
        for section in self.sections:
            pairs = change.pairs_of(*halves(grouped, section.title)).values()
            best = [Pair(Tally(old.attempts, old.attempts), new) for old, new in pairs]
            if stats.shows_total_loss(best, stats.TAIL / len(self.sections)):
                return True
        return False


def ablation_of(records: Iterable[TrialRecord]) -> Ablation | None:
    """Return the effects in a run of `--yb-ablate`. None for any other, or for several files."""
    drawn = [record for record in records if record.draw]
    draws = [record.draw for record in drawn if record.draw]
    if not any(map(has_verdict, drawn)):
        return None
    if any((d.file, d.tokens) != (draws[0].file, draws[0].tokens) for d in draws):
        return None
    has_only_tokens = any(r.tokens for r in drawn) and not any(r.cost_usd for r in drawn)
    measure = "tokens" if has_only_tokens else "cost_usd"
    seen = [*(looks.seen_at(look, drawn) for look in looks.earlier(drawn)), drawn]
    history = [_effects(part, draws[0].tokens, measure, looks.tail(len(seen))) for part in seen]
    sections = [_marked(at_looks) for at_looks in zip(*history, strict=True)]
    return Ablation(draws[0].file, sections, drawn, measure)


def _effects(
    records: Sequence[TrialRecord], tokens: Mapping[str, int], measure: str, tail: float
) -> list[SectionEffect]:
    """Estimate each effect, with Holm's p values and Bonferroni's intervals."""
    grouped, tail, found = by_group(records), tail / len(tokens), []
    for title, size in tokens.items():
        without, having = halves(grouped, title)
        pairs = change.pairs_of(without, having)
        passes = change.in_passes(pairs.values(), tail) if pairs else None
        cost = change.in_cost(change.sides_of(without, having), tail, measure)
        found.append(SectionEffect(title, size, passes, cost))
    of_passes = stats.holm([one.passes.p.two_sided if one.passes else 1.0 for one in found])
    of_costs = stats.holm([one.cost.p_value if one.cost else 1.0 for one in found])
    return [
        replace(one, passes_p_value=first, cost_p_value=second)
        for one, first, second in zip(found, of_passes, of_costs, strict=True)
    ]


def _marked(at_looks: Sequence[SectionEffect]) -> SectionEffect:
    """Decide what is shown of one section, given its effect at each look at the run."""
    passes = at_looks[-1].passes
    moves_passes = looks.is_shown([one.passes_p_value for one in at_looks], stats.LEVEL)
    moves_cost = looks.is_shown([one.cost_p_value for one in at_looks])
    if passes and moves_passes:
        # The exact test is sharper than the interval, and has ruled out the other direction.
        low, high = passes.interval
        rose = passes.p.rise < passes.p.drop
        passes = replace(passes, interval=(max(0.0, low), high) if rose else (low, min(0.0, high)))
    return replace(at_looks[-1], passes=passes, moves_passes=moves_passes, moves_cost=moves_cost)


def by_group(records: Iterable[TrialRecord]) -> list[TrialRecord]:
    """Make a task of each group of attempts in which halves were drawn. Tests stay within those."""
    return [replace(r, task=f"{r.task} {r.setup} {r.draw.group}") for r in records if r.draw]


def halves(
    records: Iterable[TrialRecord], title: str
) -> tuple[list[TrialRecord], list[TrialRecord]]:
    """Return the attempts that lacked a section, and those that had it."""
    without, having = [], []
    for record in records:
        if record.draw and title in record.draw.withheld:
            without.append(record)
        else:
            having.append(record)
    return without, having
