"""The verdict of one evaluator."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pytest_youbencha.core.errors import Failure
from pytest_youbencha.core.usage import FREE, Spend


@dataclass(frozen=True)
class Artifact:
    type: str
    path: str
    """Relative to the `artifacts` folder."""
    description: str


@dataclass(frozen=True)
class Score:
    """One thing that an evaluator rated, such as a judge's assertion. Reports list these."""

    name: str
    value: float
    passed: bool | None = None
    text: str = ""
    """What was asked, in the user's words."""
    threshold: float | None = None
    reason: str = ""
    samples: list[float] = field(default_factory=list)
    """The ratings that `value` is the median of, when there were several."""


@dataclass
class Check:
    status: Literal["passed", "failed", "error"]
    """`error` means that the evaluator could not give a verdict."""
    message: str
    """One line that reads like an assertion: `files_changed 12 > max_files_changed 10`."""
    metrics: dict[str, Any] = field(default_factory=dict)
    details: list[str] = field(default_factory=list)
    """Lines that explain the message, such as the failing tests or a judge's reasons."""
    assertions: dict[str, Any] | None = None
    artifacts: list[Artifact] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    spend: Spend = FREE
    failure: Failure = Failure.NO_VERDICT
    """With the status `error`, the cause."""

    ran: bool = True
    """False when the trial ended before the evaluator was started."""
    evaluator: str = ""
    duration_ms: int = 0
    timestamp: str = ""

    causes: list[str] = field(default_factory=list, kw_only=True)
    """What failed, in words that are the same whenever it fails: a test's id, a broken rule.

    Reports group attempts by these, so they hold no measured value.
    """
    scores: list[Score] = field(default_factory=list, kw_only=True)

    @classmethod
    def of(cls, passed: bool, message: str, **more: Any) -> Self:
        return cls("passed" if passed else "failed", message, **more)

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    def __bool__(self) -> bool:
        """So that `assert run.evaluate(...)` can fail."""
        return self.passed

    def __repr__(self) -> str:
        """What pytest shows for a failed `assert`."""
        return f"<{self.evaluator or 'check'} {self.status}: {self.message}>"
