"""An evaluation's `tasks`: which of the project's tasks it runs."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pytest_youbencha.core.errors import Place, unknown
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.documents import EvaluationFile
from pytest_youbencha.formats.berbench.reading import Parsed
from pytest_youbencha.formats.berbench.tasks import task_files


def selected_tasks(
    bench: Bench, evaluation: Parsed[EvaluationFile], warnings: list[tuple[Place | None, str]]
) -> list[Path]:
    """Return the files of the tasks that an evaluation selects. The last pattern to match wins."""
    files = task_files(bench)
    patterns: Sequence[str] = evaluation.values.tasks or ["*"]
    chosen = set(files) if patterns[0].startswith("!") else set()
    for index, pattern in enumerate(patterns):
        name = pattern.removeprefix("!")
        matching = {task for task in files if task == name or fnmatchcase(task, name)}
        if name == pattern:
            chosen |= matching
        else:
            chosen -= matching
        if files and not matching:
            node = evaluation.node["tasks"][index]
            if name == pattern:
                raise node.error(unknown("task", name, files))
            # The task that it left out may have been dropped since.
            warnings.append((node.place, f"'{pattern}' leaves out no task"))
    if files and not chosen:
        raise evaluation.node["tasks"].error("this leaves out every task")
    return [file for task, file in files.items() if task in chosen]
