"""Multiplies setups with variants, and keeps a run from paying for what no agent could notice."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_youbencha.agents import instructions
from pytest_youbencha.agents.base import Agent
from pytest_youbencha.agents.instructions import as_looked_for, is_instruction_file
from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.trial import (
    AFTER,
    BEFORE,
    CopyIn,
    McpServer,
    Setup,
    Task,
    Trial,
    Variant,
)
from pytest_youbencha.core.words import some
from pytest_youbencha.formats.base import Format
from pytest_youbencha.options import Options
from pytest_youbencha.planning.checkouts import Checkout
from pytest_youbencha.planning.instructions import ProjectInstructions, Snapshot
from pytest_youbencha.registry import Registry
from pytest_youbencha.workspace.change import Globs, check_glob
from pytest_youbencha.workspace.project_files import FileContent, Files

_TODAYS_FILES = (
    "tasks on this repository get today's instruction files. With youbencha_instructions = false, "
    "each keeps those of its commit"
)


class VariantPlanner:
    """Serves one run. Its methods add what the user should know first to a list of notes."""

    def __init__(self, options: Options, variables: Mapping[str, str]) -> None:
        """`variables` are those of `.youbencharc`."""
        self._options = options
        self._variables = variables
        self._projects: dict[Path, ProjectInstructions] = {}
        try:
            self._users_own = Globs(map(check_glob, options.instruction_files))
        except ValueError as error:
            raise ConfigError(str(error), key="youbencha_instruction_files") from None

    # --yb-against

    def against(self, task: Task, setups: Sequence[Setup], notes: list[str]) -> list[Setup]:
        """Return each setup before and after the edit, but for those that could not notice it."""
        checkout, revision = self.checkout(task), self._options.against
        project = checkout.project
        commit = self._commit_against(project)
        folder = checkout.folder_of_instructions(commit)
        before, after = project.snapshot(folder, commit), project.snapshot(folder)
        answered = checkout.touched_by_answer(before, after)
        kept = answered | checkout.with_copies({}, self._definitions(task, setups, folder)).keys()
        changes = differences(before.without(kept), after.without(kept))
        if held := answered.intersection(differences(before.files, after.files)):
            notes.append(
                f"{task.name} keeps {some(sorted(held))} as its commit has it, since today's could "
                f"tell its fix"
            )
        notes += _hidden_edits(after)
        if not changes:
            if not held:
                notes += self._why_unchanged(project, folder, commit)
            return []
        described = in_words(changes)
        notes.append(f"against {revision} ({commit[:12]}): {some(described)}")
        left_out: tuple[Path, ...] = ()
        if checkout.is_plain_folder and checkout.local_folder == folder.resolve():
            # Otherwise every edit would be in the control's starting commit, and make it a new one.
            replaced = after.without(kept).keys() - (after.brought_along - before.files.keys())
            left_out = tuple(folder / path for path in sorted(replaced))
        sides = []
        for name, snapshot in ((BEFORE, before), (AFTER, after)):
            own = {} if checkout.is_plain_folder else checkout.own_files
            side = snapshot.variant(name, own, kept)
            side = replace(side, left_out=left_out, edited=tuple(changes))
            sides.append(_with_former(side, replace(snapshot.former, name=name)))
        sides[1] = replace(sides[1], differences=described)
        given = [checkout.given(side, own={}) for side in sides]
        noticing = []
        for setup in setups:
            why = self._why_unread(checkout, setup, changes, *given)
            first, second = (self._noticed(checkout, setup, files) for files in given)
            if first == second:
                notes.append(f"nothing to compare: {why}")
            else:
                noticing.append(setup)
                notes += [f"warning: {why}"] if why else []
        if len(noticing) < len(setups) and not any(map(self._reads_files, noticing)):
            return []
        return multiplied(noticing, sides)

    def _commit_against(self, project: ProjectInstructions) -> str:
        revision = self._options.against or ""
        if not project.is_repository:
            cause = f"{project.root} is in no git repository, so it has no revision '{revision}'"
            raise ConfigError(cause, key="--yb-against")
        if not (commit := project.commit_of(revision)):
            cause = (
                f"'{revision}' names no commit of {project.root}. Check the name. In CI, "
                f"fetch the whole history first, as with 'fetch-depth: 0'"
            )
            raise ConfigError(cause, key="--yb-against")
        return commit

    def _why_unchanged(
        self, project: ProjectInstructions, folder: Path, commit: str
    ) -> Iterator[str]:
        where = "" if folder == project.root else f" in {shown(folder)}"
        yield f"no instruction file{where} differs from {self._options.against}: nothing to compare"
        before, after = project.snapshot(project.root, commit), project.snapshot(project.root)
        if elsewhere := differences(before.without(()), after.without(())):
            yield f"warning: tasks{where} do not receive {some(elsewhere)}, which changed"
        if project.ignored:
            yield f"warning: git ignores {some(project.ignored)}, so no change there is compared"

    # Today's files, and the variants that a file declares

    def today(
        self, checkout: Checkout, setups: Sequence[Setup], notes: list[str]
    ) -> tuple[Variant, Path]:
        """Return the variant that gives a checkout today's files, and the folder that has them."""
        folder = checkout.folder_of_instructions()
        today = checkout.project.snapshot(folder)
        notes += _hidden_edits(today)
        kept = self._kept_by_task(checkout, setups, today, folder)
        return today.variant("", checkout.own_files, kept), folder

    def declared(
        self,
        file: Format,
        tasks: Sequence[Task],
        setups: Sequence[Setup],
        variants: Sequence[Variant],
    ) -> list[list[Setup]]:
        """Return the setups of each task: each one of the file, with each of its variants."""
        by_task: list[list[Setup]] = []
        noticed: dict[str, list[Hashable]] = {}
        whys: dict[str, str] = {}
        for task in tasks:
            checkout = self.checkout(task)
            sides = self._over_today(checkout, setups, variants, file.notes)
            if len(sides) < 2:
                file.notes += self._none_read(checkout, setups, sides[0] if sides else None)
                by_task.append(multiplied(setups, sides) if sides else list(setups))
                continue
            given = [checkout.given(side) for side in sides]
            changes = [differences(given[0], files) for files in given]
            for index in range(1, len(sides)):
                described = _described(changes[index], variants[0], variants[index])
                sides[index] = replace(sides[index], differences=described)
            by_task.append(multiplied(setups, sides))
            for number, setup in enumerate(by_task[-1]):
                index = number % len(sides)
                noticed.setdefault(setup.id, []).append(
                    self._all_noticed(checkout, setup, variants[index], given[index])
                )
                why = self._why_unread(checkout, setup, changes[index], given[0], given[index])
                if why:
                    whys[setup.id] = why
                    file.notes.append(f"warning: {why}")
        if by_task:
            _refuse_shared_ids(by_task[0], file.path)
            self._refuse_equal(by_task, noticed, whys, file.path)
        return by_task

    def unreceived(self, trials: Iterable[Trial]) -> list[str]:
        """Warn of the project's instruction files that a gate over these trials would not test."""
        if self._options.against or self._options.instructions:
            return []
        distinct = {
            (trial.task.file, trial.setup.variant and trial.setup.variant.name): trial
            for trial in trials
        }
        received: set[bytes] = set()
        today: Files = {}
        for trial in distinct.values():
            checkout = self.checkout(trial.task)
            if self._gets_today(checkout):
                return []
            today = checkout.project.snapshot(checkout.project.root).without(())
            # A fixed commit may have today's files by chance, and will not have the next edit.
            own: Files | None = {} if trial.task.source.commit or not today else None
            received.update(f.content for f in checkout.given(trial.setup.variant, own).values())
        if missed := sorted(path for path, file in today.items() if file.content not in received):
            return [
                f"warning: no trial receives {some(missed, 5)} as in this working tree, so the "
                f"gate cannot see a change there. Add --yb-instructions, or --yb-against REV"
            ]
        return []

    def _gets_today(self, checkout: Checkout) -> bool:
        asked = self._options.instructions
        return checkout.is_of_project if asked is None else asked

    def _over_today(
        self,
        checkout: Checkout,
        setups: Sequence[Setup],
        variants: Sequence[Variant],
        notes: list[str],
    ) -> list[Variant]:
        """Lay today's files under each variant, or make them the only one if there is none."""
        by_default = self._options.instructions is None
        if by_default and not variants and not any(map(self._reads_files, setups)):
            return []
        if not self._gets_today(checkout):
            return list(variants)
        folder = checkout.folder_of_instructions()
        today = checkout.project.snapshot(folder)
        notes += _hidden_edits(today)
        if by_default and today.files == checkout.own_files:
            return list(variants)
        base, _ = self.today(checkout, setups, notes)
        sides = []
        for variant in variants or [Variant("")]:
            side = _over(base, variant)
            if not by_default:
                sides.append(_with_former(side, _over(today.former, variant)))
            elif checkout.own and checkout.given(side) == checkout.given(variant):
                # The trial is then the same as without the default, and is not paid for again.
                sides.append(variant)
            else:
                sides.append(replace(side, today_by_default=True, former=variant))
                notes.append(_TODAYS_FILES)
        return [] if sides == [Variant("")] else sides

    def _kept_by_task(
        self, checkout: Checkout, setups: Sequence[Setup], today: Snapshot, folder: Path
    ) -> set[str]:
        """Return the paths at which the task's own files win over today's."""
        task = checkout.task
        copied = [*self._definitions(task, setups, folder), *task.copy_in]
        replaced = differences(today.files, checkout.with_copies(today.files, copied))
        return {*checkout.touched_by_answer(today), *checkout.touched_by_start_patch(), *replaced}

    def _definitions(self, task: Task, setups: Sequence[Setup], folder: Path) -> list[CopyIn]:
        """Return the folders of named agents that lie with the task, and not among today's."""
        found = {}
        for setup in setups:
            for step, agent in zip(setup.steps, self._agents(setup), strict=True):
                for target in agent.definition_folders if step.agent.agent_name else ():
                    source = task.nearest(target)
                    if source and source != folder / target:
                        found[target] = CopyIn(source, target)
        return list(found.values())

    def _none_read(
        self, checkout: Checkout, setups: Sequence[Setup], variant: Variant | None
    ) -> Iterator[str]:
        """Warn of a CLI that reads none of the instruction files that the user copies in."""
        written = variant.former if variant and variant.today_by_default else variant
        items = (*checkout.task.copy_in, *(written.copy_in if written else ()))
        targets = [f"{item.target}/" if item.source.is_dir() else item.target for item in items]
        if not (wanted := tuple(filter(is_instruction_file, targets))):
            return
        files = checkout.given(variant)
        copied = [path for path in files if path.startswith(wanted)]
        for setup in filter(self._reads_files, setups):
            if copied and self._seen(checkout, setup, files).keys().isdisjoint(copied):
                yield f"warning: {self._never_reads(setup, copied, files)}"

    def _refuse_equal(
        self,
        by_task: Sequence[Sequence[Setup]],
        noticed: Mapping[str, Sequence[Hashable]],
        whys: Mapping[str, str],
        file: Path,
    ) -> None:
        """Refuse two setups that are equal on every task: chance alone would rank them."""
        first_with: dict[Hashable, Setup] = {}
        for setup in by_task[0]:
            agents = self._agents(setup)
            if all(agent.costless for agent in agents):
                continue
            calls = []
            for step, agent in zip(setup.steps, agents, strict=True):
                effort = agent.effort_sent(step.agent.model, step.agent.effort)
                calls.append(repr(replace(step, agent=replace(step.agent, effort=effort))))
            other = first_with.setdefault((*calls, *noticed.get(setup.id, ())), setup)
            if other is setup:
                continue
            if other.steps != setup.steps:
                why = (
                    f"{setup.steps[-1].agent.model} does not tell their efforts apart. Remove one "
                    f"of them, or choose a model that takes these efforts"
                )
            elif not (setup.variant and other.variant):
                why = "they make the same calls. Remove one, and use 'attempts' to repeat the other"
            elif unread := whys.get(setup.id) or whys.get(other.id):
                why = f"{unread}. Or remove one of the two variants"
            else:
                why = self._why_same_files(other.variant, by_task)
            cause = f"the setups {other.id} and {setup.id} are equal on every task: {why}"
            raise ConfigError(cause, Place(file))

    def _why_same_files(self, first: Variant, by_task: Sequence[Sequence[Setup]]) -> str:
        variants = [setup.variant for setups in by_task for setup in setups if setup.variant]
        remedy = f"List what {first.name} should lack under 'remove', as in 'remove: [AGENTS.md]'"
        if self._options.instructions or any(variant.today_by_default for variant in variants):
            return (
                f"every variant starts from today's instruction files. {remedy}, or set "
                f"youbencha_instructions = false, so that each commit keeps its own"
            )
        return f"every variant starts from the checkout's own files. {remedy}, or remove a variant"

    # What an agent notices

    def require_noticed(
        self, checkout: Checkout, setups: Sequence[Setup], old: Files, new: Files, notes: list[str]
    ) -> None:
        """Refuse an edit that a setup could not notice, and warn of what it reads only in part."""
        changed = differences(old, new)
        for setup in setups:
            why = self._why_unread(checkout, setup, changed, old, new)
            first, second = (self._noticed(checkout, setup, files) for files in (old, new))
            if first == second or not self._reads_files(setup):
                raise ConfigError(why or "the edit changes no file", Place(checkout.task.file))
            seen = self._seen(checkout, setup, new)
            if cut := [path for path in changed if path in seen and seen[path] != new[path]]:
                why = self._never_reads(setup, cut, new, "a part of ")
            notes += [f"warning: {why}"] if why else []

    def _seen(self, checkout: Checkout, setup: Setup, files: Files) -> dict[str, FileContent]:
        """Return what reaches the setup's models of these files. An unknown agent gets all."""
        spelt = {path: path for path in files}
        if checkout.project.ignores_case:
            spelt = {as_looked_for(path): path for path in files}
        as_found = {name: files[path] for name, path in spelt.items()}
        seen: dict[str, FileContent] = {}
        for step, agent in zip(setup.steps, self._agents(setup), strict=True):
            if agent.instruction_files is None:
                return dict(files)
            told = f"{checkout.task.prompt} {step.prompt} {step.agent.config}"
            for name, part in agent.instruction_files.seen(as_found, told).items():
                # Of two steps, one may read all of a file that the other reads in part.
                if seen.setdefault(spelt[name], part) != part:
                    seen[spelt[name]] = as_found[name]
        return seen | {path: file for path, file in files.items() if path in self._users_own}

    def _noticed(self, checkout: Checkout, setup: Setup, files: Files) -> Files:
        """Return what the setup could notice of the files. Where that is in doubt, all of them.

        A hook may turn one file into another. Arguments and other versions change what is loaded.
        """
        in_doubt = bool(checkout.task.pre_hooks) or not self._reads_files(setup)
        for step in setup.steps:
            if step.pre or step.agent.config.get("args"):
                in_doubt = True
            if step.agent.version not in (None, "latest"):
                in_doubt = True
        return files if in_doubt else self._seen(checkout, setup, files)

    def _all_noticed(
        self, checkout: Checkout, setup: Setup, written: Variant, files: Files
    ) -> Hashable:
        """Return a value that two variants share only if the setup cannot tell them apart."""
        removed = list(written.remove)
        if checkout.own:
            files = self._noticed(checkout, setup, files)
            # Any other pattern may match files that the plan does not know.
            removed = [pattern for pattern in removed if not _names_instructions(pattern)]
        contents = frozenset((path, hash(file)) for path, file in files.items())
        return hash(contents), frozenset(removed), repr(written.mcp_servers)

    def _why_unread(
        self, checkout: Checkout, setup: Setup, changed: Collection[str], old: Files, new: Files
    ) -> str | None:
        """Say which of the changes do not reach the setup's models."""
        if not changed:
            return None
        if not self._reads_files(setup):
            return (
                f"{_agents_of(setup)} reads no instruction file, so its variants cannot differ. "
                f"Choose an agent that does, as with --yb-agent claude-code"
            )
        reaching = differences(self._seen(checkout, setup, old), self._seen(checkout, setup, new))
        # Equal content stands for a link, as from CLAUDE.md to AGENTS.md.
        contents = [new.get(path) for path in reaching if path in new]
        unread = [p for p in changed if p not in reaching and new.get(p) not in contents]
        return self._never_reads(setup, unread, new, "the change to ") if unread else None

    def _never_reads(self, setup: Setup, paths: Sequence[str], files: Files, what: str = "") -> str:
        reader = self._agents(setup)[-1].instruction_files or instructions.NONE
        why = reader.why_unread(paths[0], files)
        return f"{_agents_of(setup)} never reads {what}{some(paths, 5)}. {why}"

    def _agents(self, setup: Setup) -> list[type[Agent]]:
        return [self._options.registry.agent(step.agent.type) for step in setup.steps]

    def _reads_files(self, setup: Setup) -> bool:
        return reads_files(setup, self._options.registry)

    def checkout(self, task: Task) -> Checkout:
        return Checkout(task, self._variables, self._instructions_in)

    def _instructions_in(self, root: Path) -> ProjectInstructions:
        if root not in self._projects:
            self._projects[root] = ProjectInstructions(root, self._options.instruction_files)
        return self._projects[root]


def reads_files(setup: Setup, registry: Registry) -> bool:
    """Whether any of a setup's agents may read an instruction file."""
    agents = (registry.agent(step.agent.type) for step in setup.steps)
    return any(agent.instruction_files is not instructions.NONE for agent in agents)


def differences(before: Mapping[str, object], after: Mapping[str, object]) -> dict[str, str]:
    """Say of each path that differs whether it was added, edited or deleted."""
    changes = {}
    for path in sorted(before.keys() | after.keys()):
        if path not in before:
            changes[path] = "added"
        elif path not in after:
            changes[path] = "deleted"
        elif before[path] != after[path]:
            changes[path] = "edited"
    return changes


def _over(base: Variant, variant: Variant) -> Variant:
    removed = Globs(variant.remove)
    left = (item for item in base.copy_in if item.target not in removed)
    return replace(
        variant, remove=(*base.remove, *variant.remove), copy_in=(*left, *variant.copy_in)
    )


def _with_former(variant: Variant, former: Variant) -> Variant:
    return variant if former == variant else replace(variant, former=former)


def _described(changes: Mapping[str, str], control: Variant, variant: Variant) -> tuple[str, ...]:
    """Say how a variant differs from its control."""
    found = dict(changes)
    # A pattern may match files that the plan does not know, as in another repository.
    for pattern in sorted({*control.remove} ^ {*variant.remove}):
        if not any(path in Globs([pattern]) for path in changes):
            found[pattern] = "removed" if pattern in variant.remove else "kept"
    return in_words(found | differences(_servers_of(control), _servers_of(variant)))


def _hidden_edits(today: Snapshot) -> Iterator[str]:
    for path, flag in sorted(today.hidden_edits.items()):
        yield (
            f"warning: {path} is marked {flag}, so git does not see its edit and no trial gets it. "
            f"Run `git update-index --no-{flag} {path}`"
        )


def _names_instructions(pattern: str) -> bool:
    path = pattern.strip("/")
    return is_instruction_file(path) or is_instruction_file(f"{path}/")


def _refuse_shared_ids(setups: Sequence[Setup], file: Path) -> None:
    """Refuse two setups with one id, as the model `a` with `b-c`, and `a-b` with `c`."""
    seen: set[str] = set()
    for setup in setups:
        if setup.id in seen:
            cause = f"two different setups would both be called {setup.id}. Rename a variant"
            raise ConfigError(cause, Place(file))
        seen.add(setup.id)


def multiplied(setups: Sequence[Setup], variants: Sequence[Variant]) -> list[Setup]:
    """Return each setup with each variant, side by side, so that they run at about one time."""
    multiplied = []
    for setup in setups:
        control = None
        for variant in variants:
            name = f"{setup.id}-{variant.name}" if variant.name else setup.id
            multiplied.append(Setup(name, setup.steps, replace(variant, control=control)))
            control = control or name
    return multiplied


def _servers_of(variant: Variant) -> dict[str, McpServer]:
    return {f"MCP server {server.name}": server for server in variant.mcp_servers}


def in_words(changes: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(f"{what} {how}" for what, how in changes.items())


def _agents_of(setup: Setup) -> str:
    return " and ".join(dict.fromkeys(step.agent.type for step in setup.steps))
