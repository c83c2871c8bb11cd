"""Runs a task's hidden tests without and with the reference, and records the evidence."""

from dataclasses import replace
from datetime import UTC, datetime

from pytest_youbencha.authoring.editing import write_validation
from pytest_youbencha.authoring.history import History
from pytest_youbencha.authoring.prompts.lint import lint
from pytest_youbencha.authoring.validation.verdict import Phase, Verdict, judge
from pytest_youbencha.core.errors import Failure, TrialError, shown
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.trial import AgentSpec, Setup, Step
from pytest_youbencha.formats.berbench import fingerprint
from pytest_youbencha.formats.berbench.cells import Cells
from pytest_youbencha.formats.berbench.tasks import BenchTask
from pytest_youbencha.runner import pipeline


def validate_task(
    task: BenchTask, cells: Cells, repeat: int = 1, *, record_failure: bool = True
) -> Verdict:
    """A task that could not be checked at all keeps the block that it has."""
    inputs = task.inputs()
    try:
        verdict = _run_phases(task, cells, repeat)
    except TrialError as error:
        summary, *details = error.message.splitlines()
        return Verdict(
            "invalid" if error.kind == Failure.CONFIG else "not checked", summary, details
        )
    if BenchTask.at(task.file, task.bench).inputs() != inputs:
        return Verdict("not checked", "it was edited meanwhile. Validate it again")
    if verdict.finding == "valid" or record_failure:
        try:
            _record(task, cells.sandbox(task).backend, verdict)
        except OSError as error:
            return Verdict(
                "not checked", f"cannot write in {shown(task.file.parent)}: {error.strerror}"
            )
    verdict.warnings.extend(map(str, lint(task)))
    return verdict


def _run_phases(task: BenchTask, cells: Cells, repeat: int) -> Verdict:
    if answer := _answer_in_base(task):
        summary = f"the base commit holds {answer}, so an agent could read it"
        return Verdict("invalid", summary, ["Start from a commit from before the task was added"])
    bases = [_phase(task, cells, "noop", n + 1) for n in range(repeat)]
    references = [_phase(task, cells, "reference", n + 1) for n in range(repeat)]
    base, reference = bases[0], references[0]
    # An id that was seen only once may hold a time or a random value, and never come again.
    if repeat == 1 and reference.check.passed and reference.passed - base.passed - base.failed:
        references.append(_phase(task, cells, "reference", 2))
    return judge(bases, references)


def _answer_in_base(task: BenchTask) -> str | None:
    clone, base = task.bench.clone, task.source.commit
    if not clone or not base:
        return None
    root = clone.resolve()
    patches = filter(None, (task.values.reference_patch, task.values.verify.tests_patch))
    paths = (str(patch.relative_to(root)) for patch in patches if patch.is_relative_to(root))
    return next((path for path in paths if History.at(clone).text(base, path)), None)


def _phase(task: BenchTask, cells: Cells, agent: str, attempt: int) -> Phase:
    request = cells.request
    setup = Setup(agent, (Step(AgentSpec(agent)),))
    trial = cells.trial(
        task.task(request, with_must_pass=False), cells.sandbox(task), setup, attempt
    )
    trial = replace(trial, workspace_name="validate", delete_workspace=True, reuse=False)
    run = pipeline.run_alone(trial, request.registry)
    if run.error:
        raise run.error
    return Phase.of(run.checks[0], run.folder.artifacts)


def _record(task: BenchTask, backend: str, verdict: Verdict) -> None:
    if verdict.must_pass:
        write_atomically(task.must_pass, "".join(f"{name}\n" for name in sorted(verdict.must_pass)))
    elif verdict.finding == "valid":
        task.must_pass.unlink(missing_ok=True)
    block = {
        "at": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "fingerprint": fingerprint.make(backend, task.inputs()),
        "base_failed": str(verdict.base_failed).lower(),
        "reference_passed": str(verdict.reference_passed).lower(),
    }
    write_validation(task.file, block)
