"""`TrialResult`: the model of `results.json`, with attributes named as its keys are.

A field that was never given is not written, and a key that this release does not know is kept. So
a new field needs a default and nothing else, and a file that is read and written stays as it was.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from pytest_youbencha.core.errors import ConfigError, Failure, Place
from pytest_youbencha.core.trial import Draw, setup_id, slug
from pytest_youbencha.core.usage import FREE, Spend, Tokens, total
from pytest_youbencha.results.check import Artifact, Check, Score
from pytest_youbencha.results.jsonfile import plain, read_json
from pytest_youbencha.results.record import Outcome, TrialRecord
from pytest_youbencha.results.transcript import AgentResult, Fault

FORMAT_VERSION = "1.0.0"
NOT_RUN = "not_run"
"""The `error.kind` of an evaluator that was never started."""

_ARTIFACTS = "artifacts/"
_CAUSES_KEPT, _CAUSE_CHARS = 20, 300

# A project's own evaluator may give any value where text is expected, and that loses no trial.
Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else str(value))]
Values = Annotated[dict[str, Any], BeforeValidator(lambda value: value or {})]


class Part(BaseModel):
    """The base of every object in `results.json`."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True, protected_namespaces=())

    def to_json(self) -> dict[str, Any]:
        """Return the data as it is written to the file and given to hooks."""
        data: dict[str, Any] = plain(self.model_dump(exclude_unset=True, warnings=False))
        return data

    def cleaned(self, clean: Callable[[Any], Any]) -> Self:
        """Return a copy with `clean` applied to every value but None and whole numbers.

        The format's own keys stay.
        """

        def visit(value: Any) -> Any:
            if value is None or isinstance(value, int):
                return value
            if isinstance(value, list):
                return [visit(item) for item in value]
            if isinstance(value, Score):
                return Score(**{name: visit(item) for name, item in vars(value).items()})
            return value.cleaned(clean) if isinstance(value, Part) else clean(value)

        values = vars(self) | (self.model_extra or {})
        return self.model_copy(update={name: visit(values[name]) for name in self.model_fields_set})


class TokenUsage(Part):
    """youBencha's three counts, then ours. All are null if the agent reported none."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    input: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    output: int | None = None
    complete: bool = False

    @classmethod
    def of(cls, spend: Spend) -> Self:
        tokens = spend.tokens
        if tokens is None:
            return cls.model_validate(dict.fromkeys(cls.model_fields) | {"complete": spend.free})
        return cls(
            prompt_tokens=tokens.prompt,
            completion_tokens=tokens.output,
            total_tokens=tokens.total,
            **asdict(tokens),
            complete=spend.free or spend.tokens_complete,
        )

    def tokens(self) -> Tokens | None:
        if self.total_tokens is None:
            return None
        counts = (self.input, self.cache_read, self.cache_write, self.output)
        return Tokens(*(count or 0 for count in counts))


class Cost(Part):
    """A `Spend`, as it is written."""

    usd: float | None = None
    sources: list[str] = []
    at_least_usd: float = 0.0
    credits: float | None = None
    premium_requests: float | None = None
    token_usage: TokenUsage = Field(default_factory=TokenUsage)
    by_model: dict[str, dict[str, int]] = {}

    @classmethod
    def of(cls, spend: Spend) -> Self:
        return cls(
            usd=spend.usd,
            sources=list(spend.sources),
            at_least_usd=spend.known_usd,
            credits=spend.credits,
            premium_requests=spend.premium_requests,
            token_usage=TokenUsage.of(spend),
            by_model={name: asdict(tokens) for name, tokens in spend.by_model.items()},
        )

    def spend(self) -> Spend:
        return Spend(
            tokens=self.token_usage.tokens(),
            usd=self.usd,
            sources=tuple(self.sources),
            tokens_complete=self.token_usage.complete,
            known_usd=self.at_least_usd,
            credits=self.credits,
            premium_requests=self.premium_requests,
            by_model={name: Tokens(**used) for name, used in self.by_model.items()},
        )


class TrialCost(Part):
    usd: float | None = None
    """None unless the cost of the agent and of every judge is known."""
    sources: list[str] = []
    agent: Cost = Field(default_factory=Cost)
    judges: Cost = Field(default_factory=Cost)

    @classmethod
    def of(cls, agent: Spend, judges: Spend) -> Self:
        both = total([agent, judges])
        return cls(
            usd=both.usd, sources=list(both.sources), agent=Cost.of(agent), judges=Cost.of(judges)
        )


class ArtifactFile(Part):
    type: Text = ""
    path: Text = ""
    """Relative to the run folder."""
    description: Text = ""


class Problem(Part):
    """Why an evaluator gave no verdict, or why an agent was called again."""

    message: Text = ""
    kind: str = Failure.NO_VERDICT


class CheckResult(Part):
    """A `Check`, as it is written."""

    evaluator: str
    status: str
    """`passed`, `failed`, or `skipped` when there is no verdict."""
    metrics: Values = {}
    message: Text = ""
    duration_ms: int | float = 0
    timestamp: str = ""
    details: list[Text] = []
    warnings: list[Text] = []
    artifacts: list[ArtifactFile] = []
    assertions: Values = {}
    causes: list[Text] = []
    scores: list[Score] = []
    cost: Cost | None = None
    error: Problem | None = None

    @classmethod
    def of(cls, check: Check) -> Self:
        entry = {
            "evaluator": check.evaluator,
            "status": check.status,
            "metrics": plain(check.metrics),
            "message": check.message,
            "duration_ms": check.duration_ms,
            "timestamp": check.timestamp,
            "details": check.details,
            "warnings": check.warnings,
            "artifacts": [asdict(a) | {"path": f"{_ARTIFACTS}{a.path}"} for a in check.artifacts],
        }
        if check.assertions is not None:
            entry["assertions"] = plain(check.assertions)
        if check.causes:
            entry["causes"] = check.causes
        if check.scores:
            entry["scores"] = check.scores
        if not check.spend.free:
            entry["cost"] = Cost.of(check.spend)
        if check.status == "error":
            entry["status"] = "skipped"
            entry["error"] = Problem(
                message=check.message, kind=check.failure if check.ran else NOT_RUN
            )
        return cls.model_validate(entry)

    @property
    def ran(self) -> bool:
        """False when the trial ended before the evaluator was started."""
        return self.error is None or self.error.kind != NOT_RUN

    def check(self) -> Check:
        check = Check(
            "error",
            self.message,
            metrics=self.metrics,
            details=self.details,
            artifacts=[
                Artifact(a.type, a.path.removeprefix(_ARTIFACTS), a.description)
                for a in self.artifacts
            ],
            warnings=self.warnings,
            spend=self.cost.spend() if self.cost else FREE,
            ran=self.ran,
            evaluator=self.evaluator,
            duration_ms=round(self.duration_ms),
            timestamp=self.timestamp,
            causes=self.causes,
            scores=self.scores,
        )
        if self.status in ("passed", "failed"):
            check.status = "passed" if self.status == "passed" else "failed"
        if "assertions" in self.model_fields_set:
            check.assertions = self.assertions
        if self.error and self.ran:
            check.failure = Failure(self.error.kind)
        return check


def agent_status(result: AgentResult) -> str:
    if result.timed_out and not (result.fault and result.fault.kind == Failure.INTERRUPTED):
        return "timeout"
    return "failed" if result.fault else "success"


class StepResult(Part):
    """One agent call, without what was said. That is in `youbencha.log.json`."""

    name: str
    type: str
    version: Text | None = None
    model: Text | None = None
    provider: Text | None = None
    status: str
    failure: str | None = None
    exit_code: int | None = 0
    limit_reached: str | None = None
    can_reach_forge: bool = False
    started_at: str = ""
    completed_at: str = ""
    duration_ms: int = 0
    retries: list[Problem] = []
    warnings: list[Text] = []
    """How the call differed from what the setup asked for."""
    cost: Cost = Field(default_factory=Cost)

    @classmethod
    def of(cls, name: str, agent: str, result: AgentResult) -> Self:
        return cls(
            name=name,
            type=agent,
            status=agent_status(result),
            failure=result.fault.kind if result.fault else None,
            retries=[Problem(kind=f.kind, message=f.message) for f in result.earlier_faults],
            cost=Cost.of(result.spend),
            **{field: getattr(result, field) for field in _SAME_IN_A_STEP},
        )

    def agent_result(self) -> AgentResult:
        return AgentResult(
            timed_out=self.status == "timeout",
            spend=self.cost.spend(),
            earlier_faults=[Fault(Failure(retry.kind), retry.message) for retry in self.retries],
            **{field: getattr(self, field) for field in _SAME_IN_A_STEP},
        )


_SAME_IN_A_STEP = (
    "version",
    "model",
    "provider",
    "exit_code",
    "limit_reached",
    "can_reach_forge",
    "started_at",
    "completed_at",
    "duration_ms",
    "warnings",
)
"""The fields that `AgentResult` and `StepResult` share. A new one is stored by naming it here."""


class DrawInfo(Part):
    """The fields of `Draw`."""

    file: str
    tokens: dict[str, int]
    withheld: list[str]
    group: int


class TrialInfo(Part):
    """Which trial this is, and how it ended."""

    id: str
    """The pytest item id."""
    task: str
    setup: str
    attempt: int
    outcome: Outcome
    failure: str | None = None
    """A `Failure` value: why there is no verdict."""
    message: str = ""
    reused: bool = False
    """The agent did not run now: its work comes from the store or from an earlier run."""
    rescored: bool = False
    """The work is reused, and the checks ran now."""
    run: str = ""
    """The name of the run folder in which the agent really ran."""
    min_pass_rate: float | None = None
    fingerprint: str | None = None
    identity: dict[str, str] = {}
    control: str | None = None
    """The setup that this trial's variant is compared with."""
    changes: list[str] = []
    """How that variant differs from its control."""
    draw: DrawInfo | None = None
    """The sections that it had, in a run of `--yb-ablate`."""
    variant: str | None = None
    """The name of its setup's variant."""
    planned_attempts: int | None = None
    """The attempts a task of the run that paid for it."""


class TaskInfo(Part):
    name: Text
    description: Text = ""
    config_file: Text = ""
    config_hash: Text = ""
    repo: Text = ""
    branch: Text = ""
    commit: Text = ""
    expected_branch: str | None = None


class Execution(Part):
    started_at: str = ""
    completed_at: str
    duration_ms: int | float
    youbencha_version: str = ""
    environment: Values = {}
    run_folder: str | None = None
    token_usage: TokenUsage = Field(default_factory=TokenUsage)


class AgentInfo(Part):
    """How the last step ended."""

    type: str
    youbencha_log_path: str = ""
    status: str
    """`success`, `failed` or `timeout`."""
    exit_code: int | None = None
    model: Text | None = None
    version: Text | None = None
    limit_reached: str | None = None
    can_reach_forge: bool = False


class CheckCounts(Part):
    total_evaluators: int = 0
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    overall_status: str
    """`passed`, `failed` or `partial`."""


class Metrics(Part):
    files_changed: int | None = None
    lines_added: int | None = None
    lines_removed: int | None = None
    total_changes: int | None = None
    agent_duration_ms: int | None = None
    total_tokens: int | None = None
    cost_usd: float | None = None
    turns: int | None = None
    actions: dict[str, int] | None = None
    """How often the agent did each thing. None when the record of its actions is not whole."""
    behaviour: list[str] | None = None
    """The commands that it ran, and the files that it read or edited."""
    evaluators: dict[str, dict[str, Any]] = {}
    """The numbers among each check's metrics."""


class ChangeInfo(Part):
    start: str
    end: str
    """The ids of the starting tree and of the tree that the agent left."""
    files_changed: int
    lines_added: int
    lines_removed: int
    left_out: list[str] = []
    patch: str = ""
    redacted: bool = False


class DeniedRequest(Part):
    host: str
    port: int
    count: int = 1
    reason: str = ""


class SandboxInfo(Part):
    backend: str = "none"
    limits: dict[str, int | float] = {}
    limits_not_enforced: list[str] = []
    gaps: list[str] = []
    network: str = ""
    can_reach_forge: bool = False
    denied_requests: list[DeniedRequest] = []


class EnvironmentInfo(Part):
    """What was installed for the task."""

    id: str
    built: bool = False
    """This trial built it. If not, it came from the cache."""
    build_seconds: float = 0.0
    python: str | None = None
    toolchains: dict[str, str] = {}
    reasons: list[str] = []
    """What was chosen and why."""
    commands: list[str] = []
    packages: dict[str, list[str]] = {}
    """`name version` for each package, by language."""


class HookResult(Part):
    when: str
    name: str
    status: Literal["passed", "failed", "skipped"]
    message: str = ""
    duration_ms: int = 0
    log: str | None = None


class ArtifactIndex(Part):
    agent_log: str = ""
    reports: list[str] = []
    evaluator_artifacts: list[str] = []


class TrialResult(Part):
    """All that is known of one trial."""

    version: str = FORMAT_VERSION
    trial: TrialInfo
    test_case: TaskInfo
    execution: Execution
    agent: AgentInfo
    evaluators: list[CheckResult]
    summary: CheckCounts
    metrics: Metrics
    cost: TrialCost
    change: ChangeInfo | None = None
    steps: list[StepResult] = []
    sandbox: SandboxInfo = Field(default_factory=SandboxInfo)
    environment: EnvironmentInfo | None = None
    hooks: list[HookResult] = []
    warnings: list[str] = []
    artifacts: ArtifactIndex = Field(default_factory=ArtifactIndex)

    @classmethod
    def from_json(cls, data: Any) -> Self:
        """Take our results or the original tool's. Anything else raises `ValueError`."""
        if not isinstance(data, Mapping) or "trial" in data:
            return cls.model_validate(data)
        added = _OriginalResult.model_validate(data).missing_parts()
        result = cls.model_validate({**data, **added})
        result.model_fields_set.difference_update(added)
        return result

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.from_json(read_json(path))
        except ValueError:
            raise ConfigError("is not the results.json of a trial", Place(path)) from None

    @property
    def outcome(self) -> Outcome:
        return self.trial.outcome

    @property
    def is_from_original_tool(self) -> bool:
        return "trial" not in self.model_fields_set

    @property
    def agent_finished(self) -> bool:
        """The agent ended by itself or at a limit of its own, and its change was taken."""
        return bool(self.steps and self.change) and not any(step.failure for step in self.steps)

    def record(self, where: str | None = None) -> TrialRecord:
        """Return the one line that statistics work on. `where` is the path of the file."""
        trial, usage = self.trial, self.execution.token_usage
        agent_ms, draw = self.metrics.agent_duration_ms, trial.draw
        return TrialRecord(
            id=trial.id,
            task=trial.task,
            setup=trial.setup,
            attempt=trial.attempt,
            outcome=trial.outcome,
            cost_usd=self.cost.agent.usd,
            judge_cost_usd=self.cost.judges.usd,
            tokens=usage.total_tokens if usage.complete else None,
            seconds=None if agent_ms is None else agent_ms / 1000,
            lines_changed=self.metrics.total_changes,
            results=where,
            failure=trial.failure,
            message=trial.message,
            reused=trial.reused,
            min_pass_rate=trial.min_pass_rate,
            identity=trial.identity,
            run=trial.run,
            finished_at=self.execution.completed_at,
            checks={
                c.evaluator: c.status == "passed" for c in self.evaluators if c.status != "skipped"
            },
            turns=self.metrics.turns,
            actions=self.metrics.actions,
            ran_at=self.steps[-1].completed_at if self.steps else "",
            control=trial.control,
            changes=trial.changes,
            draw=Draw(draw.file, draw.tokens, draw.withheld, draw.group) if draw else None,
            variant=trial.variant,
            behaviour=self.metrics.behaviour,
            planned_attempts=trial.planned_attempts,
            agent=self.agent.type,
            model=self.agent.model,
            files_changed=self.metrics.files_changed,
            causes={
                check.evaluator: [cause[:_CAUSE_CHARS] for cause in check.causes[:_CAUSES_KEPT]]
                for check in self.evaluators
                if check.status == "failed"
            },
        )


class _OriginalResult(Part):
    """What the original tool writes. Its token counts are guesses, so they are not taken."""

    test_case: TaskInfo
    execution: Execution
    agent: AgentInfo
    evaluators: list[CheckResult]
    summary: CheckCounts

    def missing_parts(self) -> dict[str, Any]:
        """Work out the parts that only our results have."""
        case, checks = self.test_case, self.evaluators
        name = slug(case.name) or "suite"
        outcome, failure = self._outcome()
        folder = str(self.execution.environment.get("workspace_dir", ""))
        trial = TrialInfo(
            id=f"{case.config_file}::{name}",
            task=name,
            setup=setup_id(self.agent.type),
            attempt=1,
            outcome=outcome,
            failure=failure,
            message="; ".join(
                f"{c.evaluator}: {c.message}" for c in checks if c.status != "passed"
            ),
            identity={"commit": case.commit[:12]} if case.commit else {},
            run=re.split(r"[/\\]", folder)[-1],
        )
        diff = next((check.metrics for check in checks if check.evaluator == "git-diff"), {})
        added, removed = diff.get("lines_added"), diff.get("lines_removed")
        metrics: dict[str, Any] = {"agent_duration_ms": round(self.execution.duration_ms)}
        if isinstance(added, int) and isinstance(removed, int):
            metrics["total_changes"] = added + removed
        judged = any(check.evaluator.startswith("agentic-judge") for check in checks)
        cost = TrialCost.of(Spend(), Spend() if judged else FREE)
        return {"trial": trial, "metrics": metrics, "cost": cost}

    def _outcome(self) -> tuple[Outcome, Failure | None]:
        if self.agent.status == "timeout":
            return "failed", Failure.TIMEOUT
        if self.agent.status != "success":
            return "error", Failure.CRASH
        if self.evaluators and self.summary.overall_status == "passed":
            return "passed", None
        if self.evaluators and self.summary.overall_status == "failed":
            return "failed", None
        return "error", Failure.NO_VERDICT
