"""Scores lint against commit messages that were labelled before it saw them (model-labelled).

python -m benchmarks.prompt_lint FOLDER [--set NAME] [-v]

FOLDER holds a clone of each repository in `prompt_labels.csv`, under the repository's own name.
Exits 1 if lint marks under two in three bad prompts, or over one in five fair ones.

A label is for the message, and grants the names, signatures and texts that an Interface section can
list. Each set is a sample of a harvest's candidates, by `random.Random(23)` from their sorted ids:

- `tuning` and `held-out`: the even and the odd draws of ten from each of six products. `held-out`
  was scored once, and lint was then tuned on it too.
- `second-held-out`: five from the last 1,000 commits of six other products, scored once.
- `first-picks` is no sample, but what a harvest took first from three of those.
"""

import argparse
import csv
import sys
from collections import Counter
from pathlib import Path

from pytest_youbencha.authoring.harvest.create import cleaned_prompt, pointers_to
from pytest_youbencha.authoring.harvest.fixes import fix_of_commit
from pytest_youbencha.authoring.harvest.split import Splitter
from pytest_youbencha.authoring.prompts.change import Change
from pytest_youbencha.authoring.prompts.lint import Finding, Linter
from pytest_youbencha.formats.berbench.bench import BENCH_FOLDER, Bench

LABELS = ("fair", "unpassable", "telling", "trivial")


def findings(clone: Path, commit: str) -> list[Finding]:
    """Return what lint finds in the prompt that a harvest would write."""
    bench = Bench.at(clone.resolve() / BENCH_FOLDER)
    fix = fix_of_commit(bench, commit)
    history = fix.history
    splitter = Splitter(bench.config.harvest, history.paths(commit))
    split = splitter.split(history.changes([(fix.base, commit)])[commit])
    patches = [history.patch(fix.base, commit, files) for files in (split.reference, split.tests)]
    linter = Linter(Change(*patches, history, fix.base), pointers_to(bench, fix))
    return list(linter.findings(linter.mended(cleaned_prompt(bench, fix))))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", default="second-held-out", help="one of the sets in the labels")
    parser.add_argument("-v", "--verbose", action="store_true", help="show each prompt's findings")
    options = parser.parse_args()
    with Path(__file__).with_name("prompt_labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["set"] == options.set]
    total, marked = Counter(), Counter()
    for row in rows:
        name = row["repository"].partition("/")[2]
        found = findings(options.folder / name, row["commit"])
        total[row["label"]] += 1
        marked[row["label"]] += bool(found)
        if options.verbose:
            print(name, row["commit"][:8], row["label"], *(f"\n    {each}" for each in found))
    print("| Label | Prompts | Marked |\n|---|--:|--:|")
    for label in LABELS:
        print(f"| {label} | {total[label]} | {marked[label]} |")
    bad, caught = total.total() - total["fair"], marked.total() - marked["fair"]
    return int(3 * caught < 2 * bad or 5 * marked["fair"] > total["fair"])


if __name__ == "__main__":
    sys.exit(main())
