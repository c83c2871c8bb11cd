"""The file of `yb eval -c`: a trial whose change is what a folder already holds."""

import os
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_youbencha.core.errors import ConfigError, shown
from pytest_youbencha.core.folders import cache_folder, repository_around
from pytest_youbencha.core.settings import Reading, resolve_path
from pytest_youbencha.core.trial import AgentSpec, Reference, Setup, Source, Step, Task
from pytest_youbencha.formats import entries, loader
from pytest_youbencha.formats.entries import Spot
from pytest_youbencha.formats.kinds import scores_a_folder
from pytest_youbencha.formats.request import Choices, Loaded
from pytest_youbencha.formats.suite import SuiteReader
from pytest_youbencha.formats.suite_schema import EvalFile
from pytest_youbencha.formats.suite_task import config_hash, name_of, variable_places
from pytest_youbencha.formats.validation import validate
from pytest_youbencha.hooks.kinds import POST_EVALUATION
from pytest_youbencha.workspace.git import Git
from pytest_youbencha.workspace.trees import Trees

DEFAULT_OUTPUT_DIR = ".youbencha-eval"
_NO_START = (
    "{folder} is in no git commit, so every file in it counts as added, and expected-diff compares "
    "whole trees. Set 'base' to a folder that holds the files as they were before"
)


def is_eval_file(path: Path) -> bool:
    try:
        keys = loader.load(path).keys()
    except ConfigError:
        return False
    return scores_a_folder(keys)


def load_eval_file(path: Path, reader: SuiteReader) -> Loaded:
    document, request = loader.load(path), reader.request
    root, reading = Spot(document, document.place), reader.reading(path)
    given = validate(EvalFile, document, reading)
    directory = _folder(root["directory"], reading)
    expected = _folder(root["expected_directory"], reading) if given.expected_directory else None
    task = Task(
        name=name_of(path, given.name),
        title=given.name or name_of(path),
        description=given.description,
        file=path,
        project=request.project,
        config_hash=config_hash(document),
        source=_start_of(directory, root, reading),
        prompt="",
        reference=Reference("folder", str(expected)) if expected else None,
        checks=entries.read_checks(
            given.evaluators, root["evaluators"], request.registry, reading, (), has_reference=True
        ),
        post_hooks=entries.read_hooks(
            given.post_evaluation, root["post_evaluation"], POST_EVALUATION, reading
        ),
        variable_places=variable_places(root),
    )
    for check in task.checks:
        if request.registry.evaluator(check.evaluator).needs_reference and not expected:
            raise root["evaluators"].error(f"{check.name} needs 'expected_directory'. Add it")
    # A suite with no agent of its own gives the run's sandbox, limits, prices and variables.
    plain = SuiteReader(replace(request, options=replace(request.options, agent=None, model=None)))
    template = plain.read({"repo": ".", "agent": {"type": "noop"}}, path, with_checks=False)
    trial = replace(
        template.trials[0],
        task=task,
        setup=Setup("folder", (Step(AgentSpec("replay", config={"directory": directory})),)),
        label="",
        reuse=False,
        workspace_name="eval",
        workspace_dir=_output_dir(request.options, given, root, reader),
    )
    return Loaded([trial], warnings=reading.warnings)


def _output_dir(options: Choices, given: EvalFile, root: Spot, reader: SuiteReader) -> Path:
    named = reader.folder(given.output_dir or reader.rc.output_dir, root["output_dir"])
    return options.workspace_dir or named or reader.request.started_in / DEFAULT_OUTPUT_DIR


def _found(spot: Spot, reading: Reading) -> Path | None:
    """From the current folder, as youBencha has it, and else from beside the file."""
    with spot.blamed():
        text = reading.variables.expand(str(spot.value))
    places = (resolve_path(text, start) for start in (Path.cwd(), reading.folder))
    return next((place for place in places if place.is_dir()), None)


def _folder(spot: Spot, reading: Reading) -> Path:
    if found := _found(spot, reading):
        return found
    raise spot.error(f"there is no folder '{spot.value}', in the current folder or by this file")


def _start_of(directory: Path, root: Spot, reading: Reading) -> Source:
    """The starting tree: `base`, else the folder as HEAD has it, else nothing."""
    base, top = root["base"], repository_around(directory)
    git = Git(top / ".git", top) if top else None
    commit = git.commit_of("HEAD") if git else None
    if base.value:
        with base.blamed():
            named = git.commit_of(reading.variables.expand(base.value)) if git and commit else None
        if git and named:
            # What happened on `base` after the work began is no part of the change.
            commit = git.text("merge-base", named, "HEAD", ok=(0, 1)) or named
        elif folder := _found(base, reading):
            return Source(str(folder))
        else:
            raise base.error(f"'{base.value}' is neither a folder nor a revision of 'directory'")
    if top and git and commit:
        if directory == top:
            return Source(str(top), commit=commit)
        inner = f"{commit}:{directory.relative_to(top).as_posix()}"
        if tree := git.text("rev-parse", "-q", "--verify", inner, ok=(0, 1)):
            return Source(str(_exported(tree, git)))
    reading.warnings.append((root["directory"].place, _NO_START.format(folder=shown(directory))))
    (nothing := cache_folder() / "starts" / "empty").mkdir(parents=True, exist_ok=True)
    return Source(str(nothing))


def _exported(tree: str, git: Git) -> Path:
    target = cache_folder() / "starts" / tree
    if not target.is_dir():
        target.parent.mkdir(parents=True, exist_ok=True)
        objects = git.text("rev-parse", "--path-format=absolute", "--git-path", "objects")
        with tempfile.TemporaryDirectory(dir=target.parent) as draft:
            Trees(Path(draft, "trees"), Path(objects)).export(tree, Path(draft, "files"))
            # Another process may have been quicker.
            with suppress(OSError):
                os.rename(Path(draft, "files"), target)
    return target
