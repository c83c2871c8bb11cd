"""`{prompt}`, `{workdir}` and `{handover}` in a step's prompt, arguments and commands."""

import re
import shlex
from pathlib import Path

from pytest_youbencha.core.trial import Step
from pytest_youbencha.runner.run import TrialRun

_PLACEHOLDER = re.compile(r"(?<!\$)\{(prompt|workdir|handover)\}")


def in_prompt(run: TrialRun, step: Step) -> str:
    """Return a step's prompt. It is filled in one pass, so that the task's braces stay text."""
    return _filled(
        step.prompt,
        _paths(run) | {"prompt": run.trial.task.prompt_with(run.variables)},
    )


def in_argument(run: TrialRun, text: str) -> str:
    return _filled(text, _paths(run))


def in_shell_code(run: TrialRun, code: str) -> str:
    return _filled(code, {name: shlex.quote(path) for name, path in _paths(run).items()})


def shared_folders(run: TrialRun) -> tuple[Path, ...]:
    """Return the handover folder, for a setup that has a use for one."""
    steps = run.trial.setup.steps
    if len(steps) == 1 and steps[0].name == "agent" and not _names_handover(steps[0]):
        return ()
    run.folder.handover.mkdir(parents=True, exist_ok=True)
    return (run.folder.handover,)


def environment(run: TrialRun) -> dict[str, str]:
    return {"BERBENCH_HANDOVER": _paths(run)["handover"]} if shared_folders(run) else {}


def _names_handover(step: Step) -> bool:
    agent = step.agent
    texts = [step.prompt, *step.pre, *step.post, *agent.env.values()]
    for value in agent.config.values():
        texts += value if isinstance(value, list) else [value]
    return any("{handover}" in str(text) for text in texts)


def _paths(run: TrialRun) -> dict[str, str]:
    inside = run.sandbox.inside
    return {
        "workdir": inside(run.folder.modified),
        "handover": inside(run.folder.handover),
    }


def _filled(text: str, values: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)
