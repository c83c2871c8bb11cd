"""`{prompt}`, `{workdir}` and `{handover}` in a step's prompt, arguments and commands."""

import re
import shlex
from pathlib import Path

from pytest_youbencha.core.trial import Step
from pytest_youbencha.runner.run import Prepared

_PLACEHOLDER = re.compile(r"(?<!\$)\{(prompt|workdir|handover)\}")


def in_prompt(prepared: Prepared, step: Step) -> str:
    """Fill it in one pass, so that braces in the task's own prompt stay text."""
    return _filled(
        step.prompt,
        _paths(prepared) | {"prompt": prepared.trial.task.prompt_with(prepared.variables)},
    )


def in_argument(prepared: Prepared, text: str) -> str:
    return _filled(text, _paths(prepared))


def in_shell_code(prepared: Prepared, code: str) -> str:
    return _filled(code, {name: shlex.quote(path) for name, path in _paths(prepared).items()})


def shared_folders(prepared: Prepared) -> tuple[Path, ...]:
    """Return the handover folder, for a setup that has a use for one."""
    steps = prepared.trial.setup.steps
    if len(steps) == 1 and steps[0].name == "agent" and not _names_handover(steps[0]):
        return ()
    prepared.folder.handover.mkdir(parents=True, exist_ok=True)
    return (prepared.folder.handover,)


def environment(prepared: Prepared) -> dict[str, str]:
    return {"BERBENCH_HANDOVER": _paths(prepared)["handover"]} if shared_folders(prepared) else {}


def _names_handover(step: Step) -> bool:
    agent = step.agent
    texts = [step.prompt, *step.pre, *step.post, *agent.env.values()]
    for value in agent.config.values():
        texts += value if isinstance(value, list) else [value]
    return any("{handover}" in str(text) for text in texts)


def _paths(prepared: Prepared) -> dict[str, str]:
    inside = prepared.sandbox.inside
    return {
        "workdir": inside(prepared.folder.modified),
        "handover": inside(prepared.folder.handover),
    }


def _filled(text: str, values: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)
