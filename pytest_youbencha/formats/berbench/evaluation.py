"""The BERBench documents that give trials: an evaluation, and a task by itself."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.trial import (
    AgentSpec,
    CheckSpec,
    SandboxChoice,
    SandboxSpec,
    Setup,
    Step,
    Task,
    Trial,
)
from pytest_youbencha.formats import entries
from pytest_youbencha.formats.base import Format, Reuse
from pytest_youbencha.formats.berbench import reading
from pytest_youbencha.formats.berbench.bench import BENCH_FOLDER, Bench, bench_folder_of
from pytest_youbencha.formats.berbench.documents import Block, EvaluationFile, WorkflowFile
from pytest_youbencha.formats.berbench.matrix import (
    BlockAxes,
    axes_of,
    blocks_of,
    expand,
    runs_tool,
)
from pytest_youbencha.formats.berbench.selection import selected_tasks
from pytest_youbencha.formats.berbench.tasks import BenchTask
from pytest_youbencha.formats.berbench.tools import load_catalogue
from pytest_youbencha.formats.validation import YamlNode
from pytest_youbencha.options import Options
from pytest_youbencha.sandbox.toolchains import homes, search_path

DEFAULT_CELL_TIMEOUT_S = 20 * 60.0
_TASKS_SHOWN = 10
_ANY_AGENT = (AgentSpec("claude-code"),)
"""Stands for an evaluation's agent, which a judge defaults to, while no evaluation is read."""


class BenchFormat(Format):
    """What the documents of a project share: its time limit, its store and its sandbox."""

    reuse = Reuse.UNLESS_FRESH
    labels_every_trial = True
    times_the_agent_only = True

    def __init__(
        self, path: Path, options: Options, bench: Bench, attempts: int | None = None
    ) -> None:
        super().__init__(path, options)
        self.bench = bench
        own, users = bench.config.defaults, bench.user.values.defaults
        self.settings = {"attempts": attempts or own.attempts, "timeout": own.cell_timeout}
        self.fallbacks = {
            "attempts": users.attempts,
            "timeout": users.cell_timeout or DEFAULT_CELL_TIMEOUT_S,
        }
        self.store = bench.store()
        self._tasks: dict[Path, BenchTask] = {}
        """The tasks that will run, by their file."""
        self._evaluators: dict[Path, tuple[Sequence[CheckSpec], list[YamlNode]]] = {}

    def sandbox(self, task: Task, backend: SandboxChoice | None) -> SandboxSpec:
        written = self._tasks[task.file]
        spec, note = self.bench.sandbox(backend, written.dockerfile)
        if note not in self.notes:
            self.notes.insert(0, note)
        then, now = written.validated_in, spec.backend
        if then and (then == "container") != (now == "container"):
            cause = (
                f"validated with the sandbox {then} and now run with {now}, where other programs "
                f"are installed. Check it with `yb task validate {written.id}`"
            )
            self.warnings.append((Place(task.file), cause))
        return spec

    def _with_all_checks(
        self, task: BenchTask, agents: Sequence[AgentSpec], evaluation: YamlNode | None = None
    ) -> Task:
        """Give a task its hidden tests, then the project's, evaluation's and own evaluators."""
        planned = task.task(self.options)
        checks, files = list(planned.checks), []
        for document in filter(None, (self.bench.node, evaluation, task.node)):
            more, read = self._evaluators_of(document, agents)
            checks += more
            files += read
        if not files:
            return planned
        return replace(
            planned,
            checks=entries.with_unique_names(checks),
            variable_places={**planned.variable_places, **entries.variable_places(*files)},
        )

    def _evaluators_of(
        self, document: YamlNode, agents: Sequence[AgentSpec]
    ) -> tuple[Sequence[CheckSpec], list[YamlNode]]:
        """Return a document's checks, and the files that define them. It is read once."""
        file = document.place.file
        if file not in self._evaluators:
            context, read = self.context_for(file), list[YamlNode]()
            checks = entries.read_more_checks(
                document, self.options.registry, context, agents, read
            )
            self.warnings += context.warnings
            self._evaluators[file] = checks, read
        return self._evaluators[file]

    def _admit(self, task: BenchTask, *, preview: bool) -> None:
        """Keep a task that is valid, and skip any other with the reason."""
        if preview and task.validated_elsewhere:
            self.notes.append(
                f"task {task.id}: validated by another tool; a run validates it first"
            )
        elif why := task.why_skipped():
            self.skipped.append((task.name, why))
            if task.changes_since_validation():
                self.outdated.add(task.name)
            return
        self._tasks[task.file] = task


class EvaluationFormat(BenchFormat):
    """Every valid task that the evaluation selects, with every setup that it describes."""

    def __init__(self, path: Path, options: Options, *, checking: bool = False) -> None:
        """With `checking`, the file is only being validated, and may have no valid task yet."""
        path = path.absolute()
        kind, node = _open_in_place(path)
        if kind != "Evaluation":
            raise node["kind"].error(
                f"a {kind} cannot be run. Name a file in .ber/bench/evaluations, and pick tasks "
                f"with -k"
            )
        self._checking = checking
        self._document = reading.read(path, EvaluationFile)
        super().__init__(
            path, options, Bench.at(path.parent.parent), self._document.values.attempts
        )
        variants = entries.read_variants(node, self.context_for(path), self.bench.root)
        self.settings["variants"] = variants
        self._catalogue = load_catalogue(self.bench, options.registry)
        self.warnings = self._catalogue.warnings
        self.warnings += _missing_dockerfile(self.bench)
        for file in selected_tasks(self.bench, self._document, self.warnings):
            self._admit(BenchTask.at(file, self.bench), preview=checking or options.preview)

    def setups(self, options: Options) -> list[Setup]:
        if options.agent and not options.models:
            blocks = self._blocks_for(options.agent, options)
        else:
            blocks = blocks_of(self._document, self._catalogue, options)
        # The size is checked first, since making a huge matrix would take all the memory.
        self.refuse_too_many(sum(block.size for block in blocks), len(self._tasks) or 1)
        self._setups = expand(blocks)
        return self._setups

    def _blocks_for(self, tool: str, options: Options) -> list[BlockAxes]:
        """Find a model for `--yb-agent`, so that it needs no edit to any file.

        An evaluation without that tool takes the blocks of one that has it. Both then plan the
        same trials, which are paid for once.
        """
        catalogue = self._catalogue
        for document in chain([self._document], self._other_evaluations()):
            if any(runs_tool(block, tool, catalogue) for block in document.values.tools):
                return blocks_of(document, catalogue, options)
        known = catalogue.tools[tool].models if tool in catalogue.tools else {}
        # The project's default model may be meant for another tool.
        usual = [key for key, m in known.items() if options.default_model in (key, m.id)]
        models = (*usual, *known)[:1]
        if models:
            self.notes.append(f"{tool} runs with {models[0]}. Choose another model with --yb-model")
        return blocks_of(self._document, catalogue, replace(options, models=models))

    def _other_evaluations(self) -> Iterator[reading.Parsed[EvaluationFile]]:
        for path in reading.yaml_files(self.path.parent):
            # An invalid one is reported when it is collected itself.
            with suppress(ConfigError):
                yield reading.read(path, EvaluationFile)

    def tasks(self) -> list[Task]:
        if not self._tasks and self._checking:
            self.warnings.append((Place(self.path), "there is no valid task to run yet"))
        elif not self._tasks:
            reasons = [f"\n  {name}: {why}" for name, why in self.skipped[:_TASKS_SHOWN]]
            advice = "".join(reasons) or " Make one with `yb task scan` and `yb task create`"
            raise ConfigError(f"there is no valid task to run.{advice}", Place(self.path))
        # A judge with no type takes the agent's, as in a suite, if there is only one.
        agents = {step.agent.type: step.agent for setup in self._setups for step in setup.steps}
        specs, node = list(agents.values()), self._document.node
        self._evaluators_of(node, specs)
        return [self._with_all_checks(task, specs, node) for task in self._tasks.values()]

    def review(self, trials: Sequence[Trial]) -> None:
        if any(trial.sandbox.backend != "none" for trial in trials):
            _refuse_hidden_arguments(self._setups, self.bench.root, self._document.node["tools"])

    def error_in_size(self, cause: str) -> ConfigError:
        return self._document.node["tools"].error(cause)


class TaskFormat(BenchFormat):
    """One task, valid or not, with a free agent such as `noop`. Validation runs these.

    Its only check is the hidden tests, since validation must cost nothing.
    """

    compares_variants = False
    reuse = Reuse.NEVER

    def __init__(
        self, task: BenchTask, options: Options, agent: str, *, with_must_pass: bool = True
    ) -> None:
        super().__init__(task.file, options, task.bench, attempts=1)
        self._tasks[task.file] = task
        self._agent = agent
        self._with_must_pass = with_must_pass

    def setups(self, options: Options) -> list[Setup]:
        return [Setup(self._agent, (Step(AgentSpec(self._agent)),))]

    def tasks(self) -> list[Task]:
        return [self._tasks[self.path].task(self.options, with_must_pass=self._with_must_pass)]


class _CheckedDocument(BenchFormat):
    """A document that is not an evaluation, read as a run would read it."""

    compares_variants = False

    def __init__(self, path: Path, options: Options, kind: str, node: YamlNode) -> None:
        bench = Bench.at(bench_folder_of(path) or options.project / BENCH_FOLDER)
        super().__init__(path, options, bench)
        catalogue = load_catalogue(bench, options.registry)
        self.warnings = catalogue.warnings
        if kind == "Task":
            task = BenchTask.at(path, bench)
            self._with_all_checks(task, _ANY_AGENT)
            self._admit(task, preview=True)
        elif kind == "Workflow":
            # A step may leave its model to the evaluation, so only what it does give is checked.
            name = str(node["tool"].value)
            catalogue.workflows[name] = reading.read(path, WorkflowFile)
            expand([BlockAxes(name, axes_of(Block(tool=name), node, catalogue), (), node)])
        elif kind == "Project":
            self.warnings += _missing_dockerfile(bench)
            self._evaluators_of(node, _ANY_AGENT)

    def setups(self, options: Options) -> list[Setup]:
        return []

    def tasks(self) -> list[Task]:
        return [task.task(self.options) for task in self._tasks.values()]


def document_to_check(path: Path, options: Options) -> Format:
    """Read a document of any kind, for `yb validate`. Only an evaluation gives trials."""
    path = path.absolute()
    kind, node = _open_in_place(path)
    if kind == "Evaluation":
        return EvaluationFormat(path, options, checking=True)
    return _CheckedDocument(path, options, kind, node)


def _missing_dockerfile(bench: Bench) -> list[tuple[Place | None, str]]:
    if not bench.config.dockerfile or bench.dockerfile:
        return []
    cause = f"there is no {bench.config.dockerfile}, so no container is used"
    return [(bench.node["dockerfile"].place, cause)]


def _open_in_place(path: Path) -> tuple[str, YamlNode]:
    kind, node = reading.open_document(path)
    if kind not in (expected := _kinds_at(path)):
        raise reading.misplaced(node, expected)
    return kind, node


def _kinds_at(path: Path) -> tuple[str, ...]:
    bench_folder = bench_folder_of(path)
    if path.suffix not in reading.EXTENSIONS:
        return ()
    if path.is_relative_to(users := reading.user_folder()):
        parts = path.with_suffix("").relative_to(users).parts
        own = {"config": "UserConfig", "credentials": "Credentials", "pricing": "Pricing"}
        if len(parts) == 1 and parts[0] in own:
            return (own[parts[0]],)
        return ("Tool", "Workflow") if parts[:-1] == ("tools",) else ()
    match path.with_suffix("").relative_to(bench_folder).parts if bench_folder else ():
        case ("config",):
            return ("Project",)
        case ("tasks", _, "task"):
            return ("Task",)
        case ("evaluations", _):
            return ("Evaluation",)
        case ("tools", _):
            return ("Tool", "Workflow")
    return ()


def _refuse_hidden_arguments(setups: Iterable[Setup], project: Path, node: YamlNode) -> None:
    """Refuse an option whose argument is a file that the sandbox hides.

    The CLI would run without that plugin or settings file, and be ranked as if it had it.
    """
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
