"""`{prompt}`, `{workdir}` and `{handover}` in a step's prompt, arguments and commands."""

import re
import shlex
from pathlib import Path

from pytest_youbencha.core.trial import Step, Task
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.runner.run import TrialRun

_PLACEHOLDER = re.compile(r"(?<!\$)\{(prompt|workdir|handover)\}")


def task_prompt(task: Task, variables: Variables) -> str:
    return (
        variables.expand(task.prompt, keep_unset=True) if task.prompt_has_variables else task.prompt
    )


def in_prompt(run: TrialRun, step: Step) -> str:
    """In one pass, so that braces in the task's own prompt stay text."""
    return _filled(
        step.prompt, _paths(run) | {"prompt": task_prompt(run.trial.task, run.variables)}
    )


def in_argument(run: TrialRun, text: str) -> str:
    return _filled(text, _paths(run))


def in_shell_code(run: TrialRun, code: str) -> str:
    return _filled(code, {name: shlex.quote(path) for name, path in _paths(run).items()})


def shared_folders(run: TrialRun) -> tuple[Path, ...]:
    """The handover folder, for a setup that has a use for one."""
    steps = run.trial.setup.steps
    if len(steps) == 1 and "{handover}" not in repr(steps[0]) and steps[0].name == "agent":
        return ()
    run.folder.handover.mkdir(parents=True, exist_ok=True)
    return (run.folder.handover,)


def environment(run: TrialRun) -> dict[str, str]:
    return {"BERBENCH_HANDOVER": _paths(run)["handover"]} if shared_folders(run) else {}


def _paths(run: TrialRun) -> dict[str, str]:
    inside = run.sandbox.inside
    return {"workdir": inside(run.folder.modified), "handover": inside(run.folder.handover)}


def _filled(text: str, values: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)
