"""Makes the trials of a file. This is the one place that decides which source of a setting wins.

From the strongest to the weakest: the command line, the file and its project, ini keys, the user's
own defaults for that kind of file, `.youbencharc`, and the built-in value.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from pytest_youbencha.core.errors import Place
from pytest_youbencha.core.trial import Task, Trial, Variant, trial_label
from pytest_youbencha.formats.base import AgentOverrides, Format, Reuse
from pytest_youbencha.formats.berbench.documents import user_rates
from pytest_youbencha.formats.entries import read_variants
from pytest_youbencha.formats.request import DEFAULT_WORKSPACE_DIR, Request, RunSettings, first
from pytest_youbencha.formats.validation import YamlNode
from pytest_youbencha.planning.variants import VariantPlanner


@dataclass
class FilePlan:
    """What one file adds to a run."""

    trials: list[Trial] = field(default_factory=list)
    """They are interleaved: every setup has an attempt at a task before any has its next."""
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """The names of tasks that will not run, each with the reason. Each becomes a skipped item."""
    warnings: list[tuple[Place | None, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Lines for the top of the run's output, such as which sandbox was chosen."""
    outdated: set[str] = field(default_factory=set)
    """The skipped tasks that have been edited since they were validated."""
    unchanged: bool = False
    """There is nothing to run, because `--yb-against` found no edit that an agent would read."""


class Planner:
    """Plans the files of one run. What they share is read once."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.variants = VariantPlanner(request)
        self._rc = request.rc.values
        self._rates = user_rates()
        self._unreported = list(request.rc.warnings)

    def plan(self, file: Format) -> FilePlan:
        settings = self._settings(file)
        setups = file.setups(self._agent_overrides())
        tasks = [self._with_settings(task, settings) for task in file.tasks()]
        attempts = settings.attempts or 1
        against = bool(self.request.against) and file.compares_variants
        variants = settings.variants or ()
        if against and variants:
            file.notes.append(f"--yb-against takes the place of the variants of {Place(file.path)}")
        per_setup = 2 if against else len(variants) or 1
        file.refuse_too_many(len(setups) * per_setup, len(tasks) or 1, attempts)
        labelled = file.labels_every_trial or len(setups) * per_setup * attempts > 1
        if against:
            by_task = [self.variants.against(task, setups, file.notes) for task in tasks]
        elif file.runs_an_agent:
            by_task = self.variants.declared(file, tasks, setups, variants)
        else:
            by_task = [setups for _ in tasks]
        rows = [
            (self._trial_maker(file, task, settings), varied)
            for task, varied in zip(tasks, by_task, strict=True)
            if varied
        ]
        trials = [
            make(setup, attempt=attempt, label=trial_label(setup, attempt) if labelled else "")
            for attempt in range(1, attempts + 1)
            for make, varied in rows
            for setup in varied
        ]
        file.review(trials)
        warnings, self._unreported = [*self._unreported, *file.warnings], []
        notes = list(dict.fromkeys(file.notes))
        if against and tasks and not trials:
            return FilePlan(warnings=warnings, notes=notes, unchanged=True)
        return FilePlan(trials, file.skipped, warnings, notes, file.outdated)

    def trial(self, file: Format) -> Trial:
        """The first trial of a file, for a caller that runs it by itself."""
        return self.plan(file).trials[0]

    def _agent_overrides(self) -> AgentOverrides:
        options, defaults = self.request.options, self.request.defaults
        return AgentOverrides(options.agent, options.model, defaults.model or self._rc.agent.model)

    def _settings(self, file: Format) -> RunSettings:
        """Take each setting from the strongest source that gives it."""
        sources = (self.request.options, file.settings, self.request.defaults, file.fallbacks)

        def strongest(name: str) -> Any:
            return first(*[getattr(source, name) for source in sources])

        limits = next((source for source in sources if source.timeout_s), RunSettings())
        settings = RunSettings(
            attempts=strongest("attempts"),
            timeout_s=limits.timeout_s,
            agent_timeout_s=limits.agent_timeout_s,
            sandbox=strongest("sandbox"),
            workspace_dir=strongest("workspace_dir")
            or self.request.folder(self._rc.workspace_dir, YamlNode(None, Place(file.path))),
            delete_workspace=first(strongest("delete_workspace"), self._rc.keep_workspace is False),
            min_pass_rate=strongest("min_pass_rate"),
            max_parallel_checks=strongest("max_parallel_checks"),
            # All of these are copied, and a later one replaces an earlier one.
            copy_in=tuple(item for source in reversed(sources) for item in source.copy_in),
            variants=strongest("variants"),
        )
        if settings.variants is None and file.compares_variants:
            settings = replace(settings, variants=self._rc_variants)
        if file.times_the_agent_only:
            settings = replace(settings, timeout_s=None, agent_timeout_s=settings.timeout_s)
        if not file.runs_an_agent:
            settings = replace(settings, attempts=1, min_pass_rate=None, copy_in=())
        return settings

    @cached_property
    def _rc_variants(self) -> tuple[Variant, ...] | None:
        if not (root := self.request.rc.with_variants):
            return None
        return read_variants(root, self.request.context_for(root.place.file), self.request.project)

    def _with_settings(self, task: Task, settings: RunSettings) -> Task:
        if not settings.copy_in and settings.min_pass_rate is None:
            return task
        return replace(task, copy_in=settings.copy_in, min_pass_rate=settings.min_pass_rate)

    def _trial_maker(self, file: Format, task: Task, settings: RunSettings) -> Callable[..., Trial]:
        """A function that makes the task's trials, given a setup, an attempt and a label."""
        return partial(
            Trial,
            task,
            workspace_dir=settings.workspace_dir or self.request.started_in / DEFAULT_WORKSPACE_DIR,
            timeout_s=settings.timeout_s,
            agent_timeout_s=settings.agent_timeout_s,
            grade_after_timeout=file.times_the_agent_only,
            sandbox=file.sandbox(task, settings.sandbox),
            workspace_name=file.workspace_name,
            delete_workspace=bool(settings.delete_workspace),
            reuse=self._reuses(file),
            store=file.store,
            rates=self._rates,
            variables=self._rc.variables,
            max_parallel_checks=settings.max_parallel_checks,
        )

    def _reuses(self, file: Format) -> bool:
        if self.request.fresh or file.reuse is Reuse.NEVER:
            return False
        return self.request.resume or file.reuse is Reuse.UNLESS_FRESH
