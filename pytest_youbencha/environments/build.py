"""Runs a recipe in a checkout of its own, in the task's sandbox, and stores what that leaves."""

import os
import re
import shlex
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.disk import used_bytes
from pytest_youbencha.core.folders import repository_around
from pytest_youbencha.core.redaction import Redactor, without_login
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.core.words import duration, some
from pytest_youbencha.environments import services, toolchains
from pytest_youbencha.environments.cache import CacheEntry, Record
from pytest_youbencha.environments.environment import additions_for
from pytest_youbencha.environments.outputs import OWN_FOLDER, BuildOutputs, BuiltFiles
from pytest_youbencha.environments.plan import BuildPlan
from pytest_youbencha.environments.python import unavailable, venv
from pytest_youbencha.environments.recipe import BuildError, BuildStep
from pytest_youbencha.sandbox import indexes
from pytest_youbencha.sandbox.backends.confined import OWN
from pytest_youbencha.sandbox.base import Access, Command, Exit, Mount, Sandbox, Sink
from pytest_youbencha.sandbox.processes.output import OutputFile
from pytest_youbencha.workspace.workspace import Workspace

_DOWNLOADS_INSIDE = OWN / "downloads"
_PYTHON_DOWNLOADS = ("releases.astral.sh:443", "github.com:443", "*.githubusercontent.com:443")
_OUTPUT_KEPT = 1 << 16
_MOST_LEFT_OUT = 10
_CALLS_PIP = re.compile(r"(?<!uv )\bpip3?\b")
_EDIT_THE_RECIPE = (
    "`yb environment --recipe` prints these commands, to correct and put under 'environment'"
)
# What package managers say, with what it means and what helps.
_KNOWN_CAUSES = (
    (
        r"toolchain '([\w.-]+)' is not installed",
        r"the project asks for Rust \1, which is not installed",
        r"Run `rustup toolchain install \1`",
    ),
    (
        r"pnpm requires at least Node.js (v[\d.]+)",
        r"the project's pnpm needs Node.js \1 or later",
        "Put such a Node.js first on PATH",
    ),
    (
        r"(?s)(?:error code EBADENGINE.*?Required: \{.*?\"node\":\"|Your Node version is "
        r"incompatible.*?Expected version: )([^\"\n]+)",
        r"the project needs Node.js \1",
        "Put such a Node.js first on PATH",
    ),
    (
        r"invalid peer certificate|CERT_|SELF_SIGNED|certificate (verify|signed)",
        "the index's certificate is not trusted",
        "Name your company's CA in SSL_CERT_FILE, and for npm in NODE_EXTRA_CA_CERTS",
    ),
    (
        r"\b(E?401|Unauthorized)\b",
        "the index wants a login",
        "Put one where the package manager reads it: ~/.netrc, ~/.npmrc or the index's URL",
    ),
    (
        r"dns error|ENOTFOUND|EAI_AGAIN|ECONNREFUSED|onnection refused|no such host|resolve host",
        "a package index cannot be reached",
        "Check the network, and the index that pip.conf, uv.toml, .npmrc or GOPROXY names",
    ),
    (
        r"No space left on device|ENOSPC",
        "the disk is full",
        "Free some space with `yb clean --cache`, or set YB_CACHE_DIR",
    ),
    (r"No solution found|ETARGET|E404|ERR_PNPM_FETCH_404", "a package cannot be had", ""),
)


@dataclass(frozen=True)
class BuildJob:
    """What a build borrows from the trial that needs it."""

    workspace: Workspace
    sandbox: Sandbox
    variables: Variables
    redactor: Redactor
    deadline: Deadline
    log: Path
    echo: Sink | None = None
    run_id: Callable[[], str] = lambda: uuid.uuid4().hex
    """Gives the same value to all trials of a run, which then know of each other's failures."""
    announce: Callable[[], None] = lambda: None
    """Called if the trial has to wait for a build."""


@dataclass(frozen=True)
class Interpreter:
    """The Python that `.venv` is made with."""

    version: str
    path: str | None
    """None if uv has to download it."""
    instead: tuple[str, str] | None = None
    """The version and path of one to use if the download fails."""


@dataclass
class Build:
    plan: BuildPlan
    job: BuildJob
    interpreter: Interpreter | None
    toolchains: Mapping[str, str]
    _commands: list[str] = field(default_factory=list)
    _warnings: list[str] = field(default_factory=list)

    def run(self, into: CacheEntry) -> bool:
        """Fill an empty entry. Says whether other commits with the same inputs may use it."""
        # Package managers look for a workspace in every folder above their own.
        is_enclosed = not self.job.sandbox.has_mounts and repository_around(into.path)
        with TemporaryDirectory(prefix="yb-build-", dir=None if is_enclosed else into.path) as name:
            return self._run_in(Path(name).resolve(), into)

    def _run_in(self, scratch: Path, into: CacheEntry) -> bool:
        began, plan, job = time.monotonic(), self.plan, self.job
        tree = scratch / "checkout"
        job.workspace.lay_tree(job.workspace.head, tree)
        (tree / OWN_FOLDER / "bin").mkdir(parents=True)
        with self._shell(tree, scratch / "sandbox") as shell:
            python = self._make_venv(shell)
            self._run_steps(shell, tree)
        outputs = BuildOutputs(tree, plan.commit.base.paths)
        outputs.tidy(shell.seen_as, plan.packages)
        # Each tree builds these for itself, but only after the hooks, which may need them.
        if not plan.task.pre_hooks:
            builds = [one for one in plan.rebuilds(outputs.paths) if not one.compiles]
            outputs.empty([path for one in builds for path in one.outputs])
        tie = outputs.made_from_source(plan.inputs, trust_new_folders=bool(plan.spec.setup))
        on_host = job.sandbox.spec.backend != "container"
        programs = {os.path.realpath(tree / path / "bin/python") for path in outputs.venvs}
        record = Record(
            built_for=plan.task.name,
            commands=self._commands,
            python=python,
            toolchains=dict(self.toolchains),
            packages=outputs.installed(),
            notes=[f"It serves this commit alone, since {tie} is made from the source."]
            if tie
            else [],
            warnings=self._warnings,
            seconds=0,
            interpreters=sorted(
                p for p in programs if on_host and not p.startswith((shell.seen_as, str(tree)))
            ),
            venvs=outputs.venvs,
            node_modules=outputs.node_modules,
        )
        record.size = sum(used_bytes(tree / path) for path in outputs.paths)
        BuiltFiles.store(into.path, tree, shell.sandbox, outputs.paths)
        into.log.write_bytes(job.log.read_bytes())
        record.seconds = round(time.monotonic() - began, 1)
        into.record_file.write_text(record.model_dump_json(indent=1))
        return not tie

    @contextmanager
    def _shell(self, tree: Path, scratch: Path) -> Iterator["_Shell"]:
        plan, job = self.plan, self.job
        users = indexes.Indexes.of_user(confined=job.sandbox.confines)
        job.redactor.add(users.secrets)
        scratch.mkdir()
        with (
            job.sandbox.beside(tree, scratch) as sandbox,
            OutputFile(job.log, job.redactor, job.echo) as log,
        ):
            # What a build may reach says nothing about what the agent could.
            sandbox.keep_own_record()
            self._equip(sandbox, users)
            in_project = indexes.named_by_project(map(plan.commit.solved.text, plan.inputs))
            access = Access(
                readable=tuple(file for program in plan.setup for file in program.files),
                hosts=(
                    *users.hosts,
                    *in_project,
                    *sandbox.spec.allow_hosts,
                    *plan.spec.allow_hosts,
                ),
                home_files=users.home_files,
            )
            yield _Shell(sandbox, access, log, job.deadline.within(plan.spec.timeout_s), plan)

    def _equip(self, sandbox: Sandbox, users: indexes.Indexes) -> None:
        plan = self.plan
        places = ("", *(package.folder for package in plan.packages))
        additions = additions_for(
            sandbox,
            venvs=[".venv"],
            node_modules=[os.path.join(folder, "node_modules") for folder in places],
            env=plan.env,
            variables=self.job.variables,
        )
        Cache.DOWNLOADS.path.mkdir(parents=True, exist_ok=True)
        on_host = Cache.DOWNLOADS.path.resolve()
        downloads = str(_DOWNLOADS_INSIDE if sandbox.has_mounts else on_host)
        mounts = (*additions.mounts, Mount(on_host, downloads, writable=True))
        if sandbox.spec.backend == "container":
            mounts += tuple(Mount(folder, str(folder)) for folder in users.folders)
        own_folder = additions.variables["ENVIRONMENT_DIR"]
        variables = {
            "CI": "true",
            "HUSKY": "0",
            "NO_COLOR": "1",
            "SUITE_DIR": sandbox.inside(plan.task.file.parent),
            "UV_CACHE_DIR": f"{downloads}/uv",
            "UV_PYTHON_CACHE_DIR": f"{downloads}/python",
            "UV_PYTHON_INSTALL_DIR": f"{own_folder}/python",
            # Or each trial would compile them again, and fail where warnings are errors.
            "UV_COMPILE_BYTECODE": "1",
            "UV_LINK_MODE": "copy",
            "PIP_CACHE_DIR": f"{downloads}/pip",
            "YARN_CACHE_FOLDER": f"{downloads}/yarn",
            "YARN_GLOBAL_FOLDER": f"{downloads}/berry",
            "BUN_INSTALL_CACHE_DIR": f"{downloads}/bun",
            "RUSTUP_AUTO_INSTALL": "0",
            "POETRY_VIRTUALENVS_IN_PROJECT": "true",
            "PIPENV_VENV_IN_PROJECT": "1",
            "npm_config_cache": f"{downloads}/npm",
            "npm_config_store_dir": f"{downloads}/pnpm",
            "npm_config_package_import_method": "copy",
            # pnpm 11 and later read none of npm's variables.
            "pnpm_config_store_dir": f"{downloads}/pnpm",
            "pnpm_config_package_import_method": "copy",
            "npm_config_audit": "false",
            "npm_config_fund": "false",
            "npm_config_update_notifier": "false",
            "npm_config_loglevel": "error" if not plan.spec.setup else "notice",
        }
        # npm 12 skips install scripts with exit 0, unless the project lists those that it allows.
        manifests = (plan.commit.base.text(os.path.join(f, "package.json")) for f in places)
        if not any('"allowScripts"' in text for text in manifests):
            variables["npm_config_dangerously_allow_all_scripts"] = "true"
        # It also refuses git and URL dependencies. A variable would overrule an .npmrc.
        npmrc = "".join(plan.commit.base.text(os.path.join(f, ".npmrc")) for f in places)
        if own := users.home_files.get(".npmrc"):
            npmrc += own.read_text(errors="replace")
        in_variables = {name.lower(): value for name, value in os.environ.items()}
        for kind in ("git", "remote"):
            if f"allow-{kind}" not in npmrc and f"npm_config_allow_{kind}" not in in_variables:
                variables[f"npm_config_allow_{kind}"] = "all"
        if registry := in_variables.get("npm_config_registry"):
            variables["pnpm_config_registry"] = registry
        if self.interpreter:
            variables["UV_PYTHON"] = f"{additions.variables['VIRTUAL_ENV']}/bin/python"
        interpreter = self.interpreter
        paths = (
            [interpreter.path, interpreter.instead and interpreter.instead[1]]
            if interpreter
            else []
        )
        sandbox.additions = replace(
            additions,
            variables={
                **self.job.variables.own,
                **users.variables,
                **variables,
                **additions.variables,
                **services.unreachable(plan.spec, self.job.variables),
            },
            mounts=mounts,
            programs=(*map(Path, filter(None, paths)), *users.folders),
        )

    def _make_venv(self, shell: "_Shell") -> str | None:
        """Returns the version of Python in it."""
        if not (python := self.interpreter):
            return None
        version, place = python.version, toolchains.place_of(shell.sandbox)
        remedy = f"Install it {place}, as with `uv python install {version}`, pyenv or conda"
        if python.path:
            shell.require(toolchains.make_venv(python.path))
        elif not shell.run(toolchains.make_venv(version), hosts=_PYTHON_DOWNLOADS).ok:
            lacking = f"Python {version} is not {place}, and uv cannot download it"
            if not python.instead:
                raise BuildError(lacking, remedy, log=shell.log.path, tail=shell.tail)
            version = python.instead[0]
            self._warnings.append(f"{lacking}, so {version} is used. {remedy}")
            shell.require(toolchains.make_venv(python.instead[1]))
        if any(_CALLS_PIP.search(code) for code in self.plan.spec.setup):
            shell.require("python -m ensurepip --default-pip || uv pip install pip")
        return version

    def _run_steps(self, shell: "_Shell", tree: Path) -> None:
        plan, trees, head = self.plan, self.job.workspace.trees, self.job.workspace.head
        with_additions, now = trees.edited(head, plan.added), head

        def show(wanted: str) -> None:
            nonlocal now
            trees.update(tree, trees.diff(now, wanted))
            now = wanted

        for step in plan.recipe.steps:
            show(head if step.at_base else with_additions)
            command = self._run_step(shell, step)
            self._commands += [] if step.is_check else [command]
        for code, program in zip(plan.spec.setup, plan.setup, strict=True):
            show(with_additions)
            # With no .venv to name, it must not name the one that runs the harness either.
            unset = [] if venv.is_venv(tree / ".venv") else ["env", "-u", "VIRTUAL_ENV"]
            shell.require(code, [*unset, *program.argv(shell.sandbox)], is_users=True)
            self._commands.append(code)
        show(head)

    def _run_step(self, shell: "_Shell", step: BuildStep) -> str:
        """Return the command that worked: the step's, or a fallback, less the packages it lost."""
        lost: list[unavailable.Unavailable] = []
        while True:
            command = unavailable.without(lost, step.command)
            ended = shell.run(command)
            if ended.ok:
                break
            # The first failure is the one that says what is wrong.
            error = shell.error(step.command, ended)
            outputs = [shell.words]
            if fallback := self._fall_back(shell, step, lost, outputs):
                command = fallback
                break
            if step.instead and not error.refused_hosts and (other := step.instead(outputs[-1])):
                return self._run_step(shell, other)
            if step.declared is None or error.refused_hosts or len(lost) == _MOST_LEFT_OUT:
                raise error
            package = unavailable.find(outputs, step.declared)
            if not package or package in lost:
                raise error
            lost.append(package)
        self._warnings += filter(None, [step.warning, *(package.warning for package in lost)])
        return command

    def _fall_back(
        self,
        shell: "_Shell",
        step: BuildStep,
        lost: Sequence[unavailable.Unavailable],
        outputs: list[str],
    ) -> str | None:
        """Return the first fallback that works. The output of each failure joins `outputs`."""
        for fallback in step.fallbacks:
            # A fallback that fails for a cause of its own must not hide the step's.
            if not any(re.search(fallback.when, output) for output in (outputs[0], outputs[-1])):
                continue
            command = unavailable.without(lost, fallback.command)
            if shell.run(command).ok:
                warning = fallback.warning
                if fallback.names:
                    names = dict.fromkeys(re.findall(fallback.names, shell.output))
                    warning = warning.replace("{names}", ", ".join(names) or "a package")
                self._warnings.append(warning)
                return command
            outputs.append(shell.words)
        return None


class _Shell:
    """Runs the commands of one build, and words their failures."""

    def __init__(
        self, sandbox: Sandbox, access: Access, log: OutputFile, deadline: Deadline, plan: BuildPlan
    ) -> None:
        self.sandbox = sandbox
        self.log = log
        self.seen_as = sandbox.inside(sandbox.site.tree)
        self.output = ""
        """The end of the last command's, before secrets are redacted."""
        self._access = access
        self._deadline = deadline
        self._limit_s = plan.spec.timeout_s
        self._refused: list[str] = []

    @property
    def words(self) -> str:
        """The output on one line, however the command wrapped it."""
        return " ".join(self.output.split())

    @property
    def tail(self) -> str:
        return without_login(self.log.tail(12))

    def run(self, code: str, argv: Sequence[str] = (), hosts: Sequence[str] = ()) -> Exit:
        kept = bytearray()

        def keep(chunk: bytes) -> None:
            self.log(chunk)
            kept[:] = (kept + chunk)[-_OUTPUT_KEPT:]

        self.log(f"$ {code.strip()}\n".encode())
        before = self.sandbox.refused_hosts()
        access = replace(self._access, hosts=(*self._access.hosts, *hosts))
        command = Command(argv or ["sh", "-c", code], stdout=keep, stderr=keep, access=access)
        ended = self.sandbox.run(command, self._deadline)
        self.output = kept.decode(errors="replace")
        self._refused = list(self.sandbox.refused_hosts() - before)
        if self._deadline.cancelled:
            self._deadline.require("building the environment")
        if ended.timed_out:
            raise BuildError(
                f"`{_short(code)}` was still running after the build's {duration(self._limit_s)}",
                "Raise 'environment.timeout', or make the command quicker",
                log=self.log.path,
                tail=self.tail,
            )
        return ended

    def require(self, code: str, argv: Sequence[str] = (), *, is_users: bool = False) -> None:
        ended = self.run(code, argv)
        if not ended.ok:
            raise self.error(code, ended, is_users=is_users)

    def error(self, code: str, ended: Exit, *, is_users: bool = False) -> BuildError:
        """For the command that ran last."""
        cause = f"`{_short(code)}` exited with {ended.code}"
        remedy = "Correct it under 'environment.setup'" if is_users else _EDIT_THE_RECIPE
        if self._refused:
            cause = f"the sandbox refused {some(self._refused)}, and {cause}"
            hosts = shlex.join(self._refused).replace(" ", ", ")
            remedy = (
                f"If the build may reach that, write 'allow_hosts: [{hosts}]' under 'environment'"
            )
        elif ended.out_of_memory:
            cause, remedy = f"{cause} at the memory limit", "Raise the sandbox's memory limit"
        else:
            for pattern, meaning, advice in _KNOWN_CAUSES:
                if found := re.search(pattern, self.output):
                    cause = f"{found.expand(meaning)}: {cause}"
                    remedy = found.expand(advice) or remedy
                    break
        return BuildError(
            cause, remedy, log=self.log.path, tail=self.tail, refused_hosts=self._refused
        )


def _short(code: str) -> str:
    line = " ".join(code.split())
    return line if len(line) <= 80 else f"{line[:77]}..."
