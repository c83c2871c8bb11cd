"""Makes the trials of a file, from its tasks and setups and the options that hold for it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.trial import CopyIn, Setup, Task, Trial, trial_label
from pytest_youbencha.formats.base import Format, Reuse
from pytest_youbencha.formats.berbench.documents import user_rates
from pytest_youbencha.formats.entries import copy_in_of, read_variants
from pytest_youbencha.formats.rc import load_rc
from pytest_youbencha.formats.validation import YamlNode
from pytest_youbencha.options import DEFAULT_WORKSPACE_DIR, Options
from pytest_youbencha.planning.edits import EditPlanner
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

    def __init__(self, options: Options) -> None:
        self.options = options
        self._rc = load_rc(options.started_in, options.project)
        self._variants = VariantPlanner(options, self._rc.values.variables)
        self.edits = EditPlanner(options, self._variants)
        self._rates = user_rates()
        self._unreported = list(self._rc.warnings)
        self._copied_last = self._copied(options.copy_in, "--yb-copy-in", options.started_in)
        self._copied_first = self._copied(
            options.default_copy_in, "youbencha_copy_in", options.project
        )

    def plan(self, file: Format) -> FilePlan:
        options = self._options_for(file)
        setups = file.setups(options)
        tasks = file.tasks()
        variants = options.variants or ()
        against = bool(options.against) and file.compares_variants
        ablates = bool(options.ablate) and file.compares_variants and file.runs_an_agent
        if (against or ablates) and variants:
            option = next(name for name in ("ablate", "patch", "against") if getattr(options, name))
            file.notes.append(
                f"--yb-{option} takes the place of the variants of {Place(file.path)}"
            )
            variants = ()
        if ablates:
            # Half of the instructions are missing, so a failed attempt is what is measured.
            options = replace(options, min_pass_rate=0.0)
        sides = 2 if against else len(variants) or 1
        file.refuse_too_many(len(setups) * sides, len(tasks) or 1, options.attempts)

        by_task = [setups for _ in tasks]
        if file.runs_an_agent:
            copy_in = (*self._copied_first, *file.copy_in, *self._copied_last)
            tasks = [
                replace(t, copy_in=copy_in, min_pass_rate=options.min_pass_rate) for t in tasks
            ]
        if ablates:
            by_task = [self.edits.ablated(task, setups, file.notes) for task in tasks]
        elif against and options.patch:
            by_task = [self.edits.patched(task, setups, file.notes) for task in tasks]
        elif against:
            by_task = [self._variants.against(task, setups, file.notes) for task in tasks]
        elif file.runs_an_agent:
            by_task = self._variants.declared(file, tasks, setups, variants)
        labelled = file.labels_every_trial or len(setups) * sides * options.attempts > 1
        trials = self._trials(file, options, zip(tasks, by_task, strict=True), labelled)
        if ablates:
            trials = [self.edits.drawn(trial, options.attempts) for trial in trials]
        file.review(trials)

        warnings, self._unreported = [*self._unreported, *file.warnings], []
        notes = list(dict.fromkeys(file.notes))
        if against and tasks and not trials:
            return FilePlan(warnings=warnings, notes=notes, unchanged=True)
        return FilePlan(trials, file.skipped, warnings, notes, file.outdated)

    def trial(self, file: Format) -> Trial:
        """Return the first trial of a file, for a caller that runs it by itself."""
        return self.plan(file).trials[0]

    def _options_for(self, file: Format) -> Options:
        """Return the options that hold for a file. `.youbencharc` is their weakest source."""
        rc = self._rc.values
        from_rc = {"default_model": rc.agent.model, "delete_workspace": rc.keep_workspace is False}
        options = self.options.for_file(file.settings, file.fallbacks, from_rc)
        # These two are read only if they are needed, since they may name what is not there.
        if options.workspace_dir is None:
            folder = file.folder(rc.workspace_dir, YamlNode(None, Place(file.path)))
            options = replace(options, workspace_dir=folder)
        if options.variants is None and file.compares_variants and (root := self._rc.with_variants):
            variants = read_variants(root, file.context_for(root.place.file), options.project)
            options = replace(options, variants=variants)
        if file.times_the_agent_only:
            options = replace(options, timeout=None, agent_timeout=options.timeout)
        if not file.runs_an_agent:
            options = replace(options, attempts=1)
        return options

    def _trials(
        self,
        file: Format,
        options: Options,
        rows: Iterable[tuple[Task, Sequence[Setup]]],
        labelled: bool,
    ) -> list[Trial]:
        """Make each task's trials with its setups, attempt by attempt."""
        reuse = file.reuse is Reuse.UNLESS_FRESH or (
            file.reuse is Reuse.ON_RESUME and options.resume
        )
        firsts = []
        for task, setups in rows:
            if not setups:
                continue
            trial = Trial(
                task,
                setups[0],
                workspace_dir=options.workspace_dir or options.started_in / DEFAULT_WORKSPACE_DIR,
                attempts=options.attempts,
                timeout_s=options.timeout,
                agent_timeout_s=options.agent_timeout,
                grade_after_timeout=file.times_the_agent_only,
                sandbox=file.sandbox(task, options.sandbox),
                workspace_name=file.workspace_name,
                delete_workspace=options.delete_workspace,
                reuse=reuse and not options.fresh,
                store=file.store,
                rates=self._rates,
                variables=self._rc.values.variables,
                max_parallel_checks=options.max_parallel_checks,
            )
            firsts += [(trial, setup) for setup in setups]
        trials = []
        for attempt in range(1, options.attempts + 1):
            for trial, setup in firsts:
                label = trial_label(setup, attempt) if labelled else ""
                trials.append(replace(trial, setup=setup, attempt=attempt, label=label))
        return trials

    def _copied(self, paths: Iterable[str], key: str, nearby: Path) -> list[CopyIn]:
        try:
            return [copy_in_of(text, self.options.project, nearby) for text in paths]
        except ValueError as error:
            raise ConfigError(str(error), key=key) from None
