"""Refuses an option whose argument is a file that the sandbox hides.

The CLI would run without that plugin or settings file, and be ranked as if it had it.
"""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from pytest_youbencha.core.trial import Setup
from pytest_youbencha.formats.validation import YamlNode
from pytest_youbencha.sandbox.toolchains import homes, search_path


def refuse_hidden_arguments(setups: Iterable[Setup], project: Path, node: YamlNode) -> None:
    private = (*homes(), project.resolve())
    users = {
        arg: setup.id
        for setup in setups
        for step in setup.steps
        for arg in step.agent.config.get("args", ())
    }
    for argument, setup in users.items():
        text = argument.partition("=")[2] if argument.startswith("-") else argument
        if not text.startswith(("/", "~/")) or not os.path.exists(os.path.expanduser(text)):
            continue
        path = Path(os.path.abspath(os.path.expanduser(text)))
        if any(map(path.is_relative_to, private)) and not _may_be_a_toolchains(path, private):
            raise node.error(
                f"an option gives {setup} the path {text}, which the sandbox hides. Put it under "
                f"/opt (for a container, in the image); or keep it in the project, add "
                f"`--yb-copy-in PATH`, and write {{workdir}}/PATH"
            )


def _may_be_a_toolchains(path: Path, private: Sequence[Path]) -> bool:
    prefixes = {folder.parent for folder in search_path()}
    own = (prefix for prefix in prefixes if not any(p.is_relative_to(prefix) for p in private))
    return any(path.is_relative_to(prefix) for prefix in own if prefix.name != ".local")
