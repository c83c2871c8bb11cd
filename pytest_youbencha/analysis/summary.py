"""The summary file: one JSON document for a run, which later runs read as their baseline."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SkipValidation,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
)

from pytest_youbencha.analysis.ablation import Ablation
from pytest_youbencha.analysis.answer import Answer, answer_of
from pytest_youbencha.analysis.choice import Choice
from pytest_youbencha.analysis.comparison import Comparison
from pytest_youbencha.analysis.findings import Findings
from pytest_youbencha.analysis.gate import Gate
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.analysis.run import STOPPING_RULE, Baseline, Rules, Run, Shard, StopEarly
from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.trial import Draw
from pytest_youbencha.results.inputs import texts_of
from pytest_youbencha.results.record import TrialRecord

VERSION = "1.0.0"

_ON_ONE_LINE = ("baseline", "stop_early")
_ONLY_IN_USE = (
    "choice",
    "against",
    "max_cost_increase",
    "margin",
    "baseline",
    "stop_early",
    "comparisons",
    "sections",
    "texts",
)


def _checked(given: Any, validate: ValidatorFunctionWrapHandler) -> TrialRecord:
    """Refuse a negative number too, and a value that pydantic had to convert, such as `"3"`."""
    record: TrialRecord = validate(given)
    for name in given.keys() & record.__dataclass_fields__.keys():
        value = getattr(record, name)
        if isinstance(value, Draw):
            continue
        if value != given[name] or (isinstance(value, int | float) and value < 0):
            raise ValueError(name)
    return record


class Summary(BaseModel):
    """The keys of the file, in its order.

    Those that skip validation are for users' scripts. We work them out again from the trials.
    """

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    version: str
    totals: SkipValidation[Any] = None
    answer: SkipValidation[Any] = None
    choice: SkipValidation[Any] = None
    setups: SkipValidation[Any] = None
    shared_tasks: SkipValidation[Any] = None
    top_two: SkipValidation[Any] = None
    gate: SkipValidation[Any] = None
    max_errors: int = Field(0, ge=0)
    against: str | None = None
    max_cost_increase: float | None = Field(None, ge=0)
    margin: float | None = Field(None, gt=0, lt=1)
    shard: Shard | None = None
    gaps: list[str] = []
    notes: list[str] = []
    comparisons: SkipValidation[Any] = None
    sections: SkipValidation[Any] = None
    texts: dict[str, str] | None = None
    baseline: Baseline | None = None
    stop_early: StopEarly | None = None
    trials: list[Annotated[TrialRecord, WrapValidator(_checked)]]

    @field_validator("baseline")
    @classmethod
    def _has_possible_tallies(cls, baseline: Baseline | None) -> Baseline | None:
        if baseline:
            for tasks in baseline.tallies.values():
                if not all(t.attempts and 0 <= t.passed <= t.attempts for t in tasks.values()):
                    raise ValueError
        return baseline

    @classmethod
    def of(cls, report: Report, folder: Path) -> "Summary":
        """Sum a run up. Paths start at `folder`, the file's own, so that both can be moved."""
        run, rules, board = report.run, report.rules, report.leaderboard
        comparisons = None
        if report.comparisons or rules.has_baseline:
            comparisons = [_comparison(comparison) for comparison in report.comparisons]
        trials = [
            replace(record, results=record.results and os.path.relpath(record.results, folder))
            for record in run.records
        ]
        # A paid run gets its summary whatever its records hold.
        return cls.model_construct(
            version=VERSION,
            totals=asdict(report.totals),
            answer=_answer(answer_of(report)),
            choice=report.choice and _choice(report.choice),
            setups=[
                {"id": s.id, "rank": s.rank, **asdict(s.totals), **asdict(s.score)}
                for s in board.standings
            ],
            shared_tasks=board.shared_tasks,
            top_two=board.top_two and asdict(board.top_two),
            gate=report.gate and _gate(report.gate),
            max_errors=rules.max_errors,
            against=rules.against,
            max_cost_increase=rules.max_cost_increase,
            margin=rules.margin,
            shard=run.shard,
            gaps=list(run.gaps),
            notes=list(run.notes),
            comparisons=comparisons,
            sections=report.ablation and _sections(report.ablation),
            # Each trial of an ablation has another text.
            texts=texts_of((r for r in run.records if not r.draw), run.texts) or None,
            baseline=rules.baseline,
            stop_early=rules.stop_early,
            trials=trials,
        )

    @classmethod
    def read(cls, document: Mapping[str, Any], path: Path) -> Self:
        """Check the JSON that `path` holds. Raise ConfigError if it cannot be used."""
        version = document.get("version")
        if str(version).partition(".")[0] != VERSION.partition(".")[0]:
            raise ConfigError(
                f"this summary has format version {version}, and this release reads "
                f"{VERSION}. Upgrade pytest-youbencha, or write the summary again",
                Place(path),
            )
        try:
            summary = cls.model_validate(document)
        except ValidationError as error:
            raise _refusal(error, path) from None
        if summary.stop_early and not 1 <= summary.stop_early.rule <= STOPPING_RULE:
            raise ConfigError(
                "this run stopped early by a rule that this release lacks. "
                "Upgrade pytest-youbencha",
                Place(path),
            )
        return summary

    def run(self, folder: Path) -> Run:
        """Return the run of a summary that lies in `folder`."""
        records = [
            replace(record, results=record.results and str(folder / record.results))
            for record in self.trials
        ]
        return Run(records, self.shard, self.gaps, self.notes, self.texts or {})

    def rules(self) -> Rules:
        """Return the gates that the run was under."""
        return Rules(
            self.baseline,
            self.max_errors,
            self.against,
            self.max_cost_increase,
            self.stop_early,
            self.margin,
        )

    def text(self, other_keys: Mapping[str, Any] | None = None) -> str:
        """Return the file's JSON: indented, with one line a trial, which is easy to search."""
        unused = {key for key in _ONLY_IN_USE if getattr(self, key) is None}
        document = {**(other_keys or {}), **self.model_dump(exclude=unused, warnings=False)}
        lines = [
            f'  "{key}": {json.dumps(document.pop(key))}' for key in _ON_ONE_LINE if key in document
        ]
        trials = ",".join(f"\n    {json.dumps(trial)}" for trial in document.pop("trials"))
        head = json.dumps(document, indent=2).removesuffix("\n}")
        return ",\n".join([head, *lines, f'  "trials": [{trials}\n  ]\n}}\n'])


def is_summary(document: object) -> bool:
    return isinstance(document, dict) and isinstance(document.get("trials"), list)


def is_sound(record: TrialRecord) -> bool:
    """Say whether a summary could hold this record."""
    try:
        Summary.model_validate({"version": VERSION, "trials": [asdict(record)]})
    except ValidationError:
        return False
    return True


def _refusal(error: ValidationError, path: Path) -> ConfigError:
    first = error.errors()[0]
    key, *inside = first["loc"]
    if key != "trials":
        return ConfigError(f"this summary is damaged at '{key}'. Write it again", Place(path))
    where = f"trials[{inside[0]}]"
    if len(inside) > 1:
        where += f".{inside[1]}"
    elif first["type"] == "value_error":
        where += f".{first['ctx']['error']}"
    fault = "is missing" if first["type"] == "missing" else "is not valid"
    return ConfigError(f"{fault}. Write the summary again", Place(path), where)


def _answer(answer: Answer) -> dict[str, Any]:
    parts = {title.lower(): text for title, text in answer.parts}
    return {
        "sentence": answer.sentence,
        **parts,
        "support": answer.support,
        "caveat": answer.caveat,
    }


def _choice(choice: Choice) -> dict[str, Any]:
    return {
        "margin": choice.margin,
        "best": choice.best,
        "chosen": choice.chosen and choice.chosen.setup,
        "candidates": [asdict(candidate) for candidate in choice.candidates],
    }


def _findings(found: Findings) -> dict[str, Any]:
    cost = None
    if found.cost:
        cost = {"measure": found.measure, **asdict(found.cost), "is_shown": found.cost_is_shown}
    return {
        "look": found.look,
        "interval": found.passes.interval,
        "largest_drop": found.largest_drop,
        "cost": cost,
        "behaviour": [asdict(habit) for habit in found.shown_habits],
    }


def _gate(gate: Gate) -> dict[str, Any]:
    rows = [
        {"name": row.name, "status": row.status, "message": row.message, "details": row.details}
        for row in gate.rows
    ]
    return {"held": gate.held, "rows": rows}


def _sections(ablation: Ablation) -> list[dict[str, Any]]:
    sections = []
    for section in ablation.sections:
        passes = section.passes and {
            "without": section.passes.before,
            "with": section.passes.after,
            "change": section.passes.change,
            "interval": section.passes.interval,
            "adjusted_p_value": section.passes_p_value,
        }
        cost = section.cost and {
            "measure": ablation.cost_measure,
            "ratio": section.cost.ratio,
            "interval": section.cost.interval,
            "adjusted_p_value": section.cost_p_value,
        }
        about = {"title": section.title, "verdict": section.verdict, "file": ablation.file}
        sections.append(
            about | {"estimated_tokens": section.tokens, "passes": passes, "cost": cost}
        )
    return sections


def _comparison(comparison: Comparison) -> dict[str, Any]:
    return {
        "setup": comparison.setup,
        "verdict": comparison.verdict,
        "p_value": comparison.p_value,
        "adjusted_p_value": comparison.adjusted_p_value,
        "tasks": len(comparison.tasks),
        "baseline_pass_rate": comparison.before,
        "pass_rate": comparison.after,
        "detectable_drop": comparison.detectable_drop,
        **_findings(comparison.findings),
        "moved": [
            {"task": task, "before": pair.before._asdict(), "after": pair.after._asdict()}
            for task, pair in comparison.moved.items()
        ],
        "differences": [asdict(difference) for difference in comparison.differences],
        "baseline_only": comparison.baseline_only,
        "run_only": comparison.run_only,
        "control": comparison.control,
        "changes": comparison.changes,
        "errors": asdict(comparison.errors),
        "checks": {
            name: {"before": rates.before, "after": rates.after, "p_value": rates.p_value}
            for name, rates in comparison.checks.items()
        },
        "ratios": {measure: vars(ratio) for measure, ratio in comparison.ratios.items()},
        "actions": {label: asdict(usage) for label, usage in comparison.actions.items()},
        "early_stop": comparison.early_stop and asdict(comparison.early_stop),
        "reused_control": comparison.reused_control and asdict(comparison.reused_control),
    }
