"""Makes the trials of a file. This is the one place that decides which source of a setting wins.

From the strongest to the weakest: the command line, the file and its project, ini keys, the user's
own defaults for that kind of file, `.youbencharc`, and the built-in value.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pytest_youbencha.core.errors import Place
from pytest_youbencha.core.trial import Task, Trial, trial_label
from pytest_youbencha.formats.base import AgentOverrides, Format, Reuse
from pytest_youbencha.formats.berbench.pricing import user_rates
from pytest_youbencha.formats.request import DEFAULT_WORKSPACE_DIR, Request, RunSettings, first
from pytest_youbencha.formats.validation import YamlNode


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


class Planner:
    """Plans the files of one run. What they share is read once."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._rc = request.rc.values
        self._rates = user_rates()
        self._unreported = list(request.rc.warnings)

    def plan(self, file: Format) -> FilePlan:
        settings = self._settings(file)
        setups = file.setups(self._agent_overrides())
        tasks = file.tasks()
        attempts = settings.attempts or 1
        file.refuse_too_many(len(setups), len(tasks) or 1, attempts)
        makers = [self._trial_maker(file, task, settings) for task in tasks]
        labelled = file.labels_every_trial or len(setups) * attempts > 1
        trials = [
            make(setup, attempt=attempt, label=trial_label(setup, attempt) if labelled else "")
            for attempt in range(1, attempts + 1)
            for make in makers
            for setup in setups
        ]
        file.review(trials)
        warnings, self._unreported = [*self._unreported, *file.warnings], []
        return FilePlan(trials, file.skipped, warnings, list(dict.fromkeys(file.notes)))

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
        )
        if file.times_the_agent_only:
            settings = replace(settings, timeout_s=None, agent_timeout_s=settings.timeout_s)
        if not file.runs_an_agent:
            settings = replace(settings, attempts=1, min_pass_rate=None, copy_in=())
        return settings

    def _trial_maker(self, file: Format, task: Task, settings: RunSettings) -> Callable[..., Trial]:
        """A function that makes the task's trials, given a setup, an attempt and a label."""
        if settings.copy_in or settings.min_pass_rate is not None:
            task = replace(task, copy_in=settings.copy_in, min_pass_rate=settings.min_pass_rate)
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
