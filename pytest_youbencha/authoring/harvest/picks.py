"""Chooses the fixes that a harvest tries: the most promising of those with no lint finding."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rapidfuzz import fuzz

from pytest_youbencha.authoring.forge.api import ForgeError
from pytest_youbencha.authoring.harvest import fixes
from pytest_youbencha.authoring.harvest.create import cleaned_prompt, pointers_to
from pytest_youbencha.authoring.harvest.fixes import Fix
from pytest_youbencha.authoring.harvest.scan import Candidate
from pytest_youbencha.authoring.prompts.change import Change
from pytest_youbencha.authoring.prompts.lint import Finding, Linter
from pytest_youbencha.authoring.prompts.writer import Material
from pytest_youbencha.formats.berbench.bench import Bench

QUARTER_SECONDS = 91 * 86400
_ALIKE_PERCENT = 70
_WEIGHT_OF_A_TWIN = 4


@dataclass(frozen=True)
class Pick:
    candidate: Candidate
    fix: Fix
    finding: Finding | None
    """The first that `create` would not mend."""

    def material(self) -> Material:
        return Material(self.fix.prompt, *_patches(self.candidate, self.fix))


def most_promising(pool: Sequence[Candidate], taken: Sequence[Candidate]) -> Candidate:
    """Return the fix with the least age and the fewest doubts, whose files are in the fewest tasks.

    Recent fixes share today's environment and resemble today's work. A doubt weighs as much as a
    quarter of a year, and a task with nearly the same title as a year, since one change that was
    made in many places shows no more than it does once. Upkeep comes last.
    """
    newest = max(each.commit.committed for each in (*pool, *taken))
    uses = Counter(file.path for each in taken for file in each.split.code)

    def rank(candidate: Candidate) -> tuple[bool, int, int, int]:
        age = newest - candidate.commit.committed
        repeats = min(uses[file.path] for file in candidate.split.code)
        alike = sum(fuzz.ratio(candidate.title, each.title) >= _ALIKE_PERCENT for each in taken)
        weight = age // QUARTER_SECONDS + candidate.doubts + _WEIGHT_OF_A_TWIN * alike
        return candidate.is_upkeep, weight, repeats, age

    return min(pool, key=rank)


class Picker:
    """It lints a fix only when its turn comes."""

    def __init__(
        self,
        bench: Bench,
        untried: list[Candidate],
        taken: list[Candidate],
        tell: Callable[[str], None],
        *,
        use_forge: bool,
    ) -> None:
        self._bench = bench
        self._tell = tell
        self._use_forge = use_forge and fixes.has_forge(bench)
        self.untried = untried
        self.taken = taken
        self.passed_over: list[Pick] = []
        """Those with a finding, the most promising first."""

    def next_candidate(self) -> Candidate:
        candidate = most_promising(self.untried, self.taken)
        self.untried.remove(candidate)
        return candidate

    def linted(self, candidate: Candidate) -> Pick:
        """Raises ConfigError if the fix has no prompt of the kind that the project asks for."""
        fix = fixes.fix_of_commit(self._bench, candidate.commit.id)
        linter = self._linter(candidate, fix)
        if self._use_forge and fix.number:
            # A forge allows few requests, so none is spent on a change that no prompt can save.
            for finding in linter.findings_about_the_change(candidate.title):
                return Pick(candidate, fix, finding)
            fix = self._with_forge_prompt(fix)
        found = linter.findings(cleaned_prompt(self._bench, fix))
        return Pick(candidate, fix, next((each for each in found if not each.fixable), None))

    def needing_a_prompt(self) -> Iterator[Pick]:
        """Yield the fixes that were passed over, but could be fair with another prompt."""
        for pick in list(self.passed_over):
            if pick.finding and not pick.finding.is_about_the_change:
                linter = self._linter(pick.candidate, pick.fix)
                if not any(linter.findings_about_the_change(pick.candidate.title)):
                    yield pick

    def _linter(self, candidate: Candidate, fix: Fix) -> Linter:
        change = Change(*_patches(candidate, fix), fix.history, fix.base)
        return Linter(change, pointers_to(self._bench, fix))

    def _with_forge_prompt(self, fix: Fix) -> Fix:
        try:
            return fixes.with_forge_prompt(self._bench, fix, self._tell)
        except ForgeError as error:
            self._use_forge = False
            self._tell(f"Prompts are made of commit messages from here on: {error.message}")
            return fix


def _patches(candidate: Candidate, fix: Fix) -> tuple[bytes, bytes]:
    """Return the reference and the hidden tests."""
    patch = fix.history.patch
    split = candidate.split
    return patch(fix.base, fix.commit, split.reference), patch(fix.base, fix.commit, split.tests)
