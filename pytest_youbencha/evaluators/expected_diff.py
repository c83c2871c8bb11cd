"""`expected-diff`: did the agent make the reference's change?"""

import json
from typing import Any, Literal

from pydantic import Field

from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.settings import Fraction, Settings
from pytest_youbencha.evaluators import similarity
from pytest_youbencha.evaluators.base import Evaluator, Subject
from pytest_youbencha.evaluators.git_diff import Ignore
from pytest_youbencha.evaluators.similarity import Contents, FileTrio
from pytest_youbencha.results.check import Artifact, Check
from pytest_youbencha.results.jsonfile import plain
from pytest_youbencha.workspace.change import SUBMODULE, Entry, Globs
from pytest_youbencha.workspace.workspace import Workspace

_FILES_SHOWN = 20


class ExpectedDiffConfig(Settings):
    threshold: Fraction = 0.85
    scope: Literal["change", "tree"] = Field(
        "change", description="Whether the threshold is for the change or for the whole tree."
    )
    ignore: Ignore = Field([])


class ExpectedDiff(Evaluator):
    name = "expected-diff"
    Config = ExpectedDiffConfig
    needs_reference = True
    config: ExpectedDiffConfig

    def accept_start(self, workspace: Workspace) -> None:
        assert workspace.reference
        ignore = Globs(self.config.ignore)
        if all(path in ignore for path in workspace.reference.edits()):
            but = " but ignored files" if workspace.reference.files else ""
            raise ConfigError(
                f"the reference changes nothing{but}, so there is nothing to compare with. Is it "
                f"merged into the base already? Set 'commit' to one from before it",
                key="expected",
            )

    def evaluate(self, subject: Subject) -> Check:
        assert subject.reference
        ignore = Globs(self.config.ignore)
        trios = similarity.line_up(subject.change, subject.reference, ignore)
        entries = (entry for trio in trios for entry in trio.entries)
        contents = Contents(subject.change.trees, entries, subject.deadline)
        score, at_best, files = similarity.change_similarity(trios, contents)
        exact = score == at_best
        tree, untouched = _tree_similarity(subject, trios, ignore, contents)
        threshold, scope = self.config.threshold, self.config.scope
        metrics = {"change_similarity": score, **tree, "threshold": threshold, "scope": scope}
        warnings = []
        if not exact:
            warnings.append("files too large to compare exactly: the score is a lower bound")
        if scope == "tree" and untouched >= threshold:
            warnings.append(
                f"the untouched starting tree scores {untouched:.5f} and would pass too. "
                f"Remove 'scope: tree' to score the change"
            )
        name = "aggregate_similarity" if scope == "tree" else "change_similarity"
        passed = metrics[name] >= threshold - 1e-12
        sign = ">=" if passed else "<"
        check = Check.of(
            passed,
            f"{name} {_digits(metrics[name], threshold)} {sign} threshold {threshold:g}",
            metrics=metrics | {"exact": exact},
            details=_listing(files),
            artifacts=[_save(subject, {**metrics, "exact": exact, "files": files})],
            warnings=warnings,
        )
        if scope == "change" and not passed and at_best >= threshold:
            check.status = "error"
            check.message = (
                f"change_similarity lies between {score:.3f} and {at_best:.3f}, since some files "
                f"are too large to compare exactly. Leave those out with 'ignore'"
            )
        return check


def _tree_similarity(
    subject: Subject, trios: list[FileTrio], ignore: Globs, contents: Contents
) -> tuple[dict[str, Any], float]:
    """Return the figures of the agent's tree, and the aggregate that doing nothing would get."""
    sides = [[t.base for t in trios], [t.agent for t in trios], [t.reference for t in trios]]
    present = [dict(v for v in side if v and v[1].mode != SUBMODULE) for side in sides]
    paths = {path for side in present for path in side if path not in ignore}
    base, agent, reference = ({path: side.get(path) for path in paths} for side in present)
    files = subject.workspace.paths
    in_agent = sum(path not in ignore for path in files) if ignore else len(files)
    in_base = in_agent - _present(agent) + _present(base)
    untouched = similarity.tree_metrics(base, reference, in_base, contents)["aggregate_similarity"]
    return similarity.tree_metrics(agent, reference, in_agent, contents), untouched


def _present(side: dict[str, Entry | None]) -> int:
    return sum(entry is not None for entry in side.values())


def _digits(score: float, threshold: float) -> str:
    """Return enough digits that a near miss does not read as `0.85 < 0.85`."""
    places = 3
    while places < 12 and score != threshold and round(score, places) in (threshold, 1):
        places += 1
    return f"{round(score, places):.12g}"


def _listing(files: list[dict[str, Any]]) -> list[str]:
    def how(file: dict[str, Any]) -> str:
        if not file["base_to_agent"]:
            return "only the reference changes it"
        if not file["base_to_reference"]:
            return "only the agent changed it"
        return f"{file['agent_to_reference']} characters apart"

    differing = sorted(files, key=lambda file: -file["agent_to_reference"])[:_FILES_SHOWN]
    return [
        f"{f['similarity']:.3f}  {f['path']} ({how(f)})"
        for f in differing
        if f["agent_to_reference"]
    ]


def _save(subject: Subject, report: dict[str, Any]) -> Artifact:
    first = subject.name == ExpectedDiff.name
    path = (subject.workspace.folder.artifacts if first else subject.output) / "expected-diff.json"
    write_atomically(path, json.dumps(plain(subject.redactor.data(report)), indent=2))
    return subject.artifact(path, "json", "Similarity, file by file")
