"""The file of `yb eval -c`: one trial, whose change is what a folder already holds."""

import tempfile
from pathlib import Path

from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.errors import shown
from pytest_youbencha.core.folders import publishing, repository_around
from pytest_youbencha.core.settings import ValidationContext, resolve_path
from pytest_youbencha.core.trial import AgentSpec, Reference, Setup, Source, Step, Task
from pytest_youbencha.formats import entries, loader
from pytest_youbencha.formats.base import Reuse
from pytest_youbencha.formats.suite import YoubenchaFormat
from pytest_youbencha.formats.suite_schema import EvalFile
from pytest_youbencha.formats.validation import YamlNode
from pytest_youbencha.options import Options
from pytest_youbencha.registry import POST_EVALUATION
from pytest_youbencha.workspace.git import Git
from pytest_youbencha.workspace.trees import Trees

DEFAULT_OUTPUT_DIR = ".youbencha-eval"
_NO_START = (
    "{folder} is in no git commit, so every file in it counts as added, and expected-diff compares "
    "whole trees. Set 'base' to a folder that holds the files as they were before"
)


class FolderFormat(YoubenchaFormat):
    runs_an_agent = False
    compares_variants = False
    reuse = Reuse.NEVER
    workspace_name = "eval"

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path, options, loader.load(path))
        self._values = self.root.validated(EvalFile, self.context)
        self._directory = _folder(self.root["directory"], self.context)
        named = self._values.output_dir or self.rc.values.output_dir
        output_dir = self.folder(named, self.root["output_dir"])
        self.settings = {"workspace_dir": output_dir or options.started_in / DEFAULT_OUTPUT_DIR}

    def setups(self, options: Options) -> list[Setup]:
        replay = AgentSpec("replay", config={"directory": self._directory})
        return [Setup("folder", (Step(replay),))]

    def tasks(self) -> list[Task]:
        values, root, context = self._values, self.root, self.context
        registry = self.options.registry
        reference = None
        if values.expected_directory:
            reference = Reference("folder", str(_folder(root["expected_directory"], context)))
        task = Task(
            name=entries.name_of(self.path, values.name),
            title=values.name or entries.name_of(self.path),
            description=values.description,
            file=self.path,
            project=self.options.project,
            config_hash=entries.config_hash(root.value),
            source=_start_of(self._directory, root, context),
            prompt="",
            reference=reference,
            checks=entries.read_checks(
                values.evaluators, root["evaluators"], registry, context, (), has_reference=True
            ),
            post_hooks=entries.read_hooks(
                values.post_evaluation, root["post_evaluation"], POST_EVALUATION, context
            ),
            variable_places=entries.variable_places(root),
        )
        for check in task.checks:
            evaluator = registry.evaluator(check.evaluator)
            if entries.needs_reference(evaluator, check.config) and not reference:
                raise root["evaluators"].error(f"{check.name} needs 'expected_directory'. Add it")
        return [task]


def _found(node: YamlNode, context: ValidationContext) -> Path | None:
    """Look in the current folder first, as youBencha does, and then beside the file."""
    with node.locate_errors():
        text = context.variables.expand(str(node.value))
    places = (resolve_path(text, start) for start in (Path.cwd(), context.folder))
    return next((place for place in places if place.is_dir()), None)


def _folder(node: YamlNode, context: ValidationContext) -> Path:
    if found := _found(node, context):
        return found
    raise node.error(f"there is no folder '{node.value}', in the current folder or by this file")


def _start_of(directory: Path, root: YamlNode, context: ValidationContext) -> Source:
    """Return the starting tree: `base`, else the folder as HEAD has it, else nothing."""
    base, top = root["base"], repository_around(directory)
    git = Git(top / ".git", top) if top else None
    commit = git.commit_of("HEAD") if git else None
    if base.value:
        with base.locate_errors():
            named = git.commit_of(context.variables.expand(base.value)) if git and commit else None
        if git and named:
            # What happened on `base` after the work began is no part of the change.
            commit = git.text("merge-base", named, "HEAD", ok=(0, 1)) or named
        elif folder := _found(base, context):
            return Source(str(folder))
        else:
            raise base.error(f"'{base.value}' is neither a folder nor a revision of 'directory'")
    if top and git and commit:
        if directory == top:
            return Source(str(top), commit=commit)
        inner = f"{commit}:{directory.relative_to(top).as_posix()}"
        if tree := git.text("rev-parse", "-q", "--verify", inner, ok=(0, 1)):
            return Source(str(_exported(tree, git)))
    context.warnings.append((root["directory"].place, _NO_START.format(folder=shown(directory))))
    (nothing := Cache.STARTS.path / "empty").mkdir(parents=True, exist_ok=True)
    return Source(str(nothing))


def _exported(tree: str, git: Git) -> Path:
    target = Cache.STARTS.path / tree
    if not target.is_dir():
        objects = git.text("rev-parse", "--path-format=absolute", "--git-path", "objects")
        with tempfile.TemporaryDirectory() as scratch, publishing(target) as draft:
            Trees(Path(scratch), Path(objects)).export(tree, draft)
    return target
