"""A project's `.ber/bench` folder, with its settings laid over the user's."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.folders import repository_around
from pytest_youbencha.core.settings import resolve_path
from pytest_youbencha.core.trial import SandboxChoice, SandboxSpec
from pytest_youbencha.formats.berbench import reading
from pytest_youbencha.formats.berbench.documents import ProjectFile, UserConfigFile
from pytest_youbencha.formats.berbench.reading import API_VERSION, D, Parsed
from pytest_youbencha.formats.validation import YamlNode
from pytest_youbencha.sandbox import auto
from pytest_youbencha.sandbox.network.hosts import refuse_own_forge
from pytest_youbencha.sandbox.registry import why_unavailable
from pytest_youbencha.workspace.origin import is_remote

BENCH_FOLDER = Path(".ber", "bench")
USUAL_DOCKERFILE = "Dockerfile.berbench"


def bench_folder_of(path: Path) -> Path | None:
    """Return the `.ber/bench` that `path` is or lies in."""
    return next((p for p in (path, *path.parents) if p.parts[-2:] == BENCH_FOLDER.parts), None)


def nearest_bench_folder(start: Path) -> Path | None:
    """Return the `.ber/bench` of `start`, or of the nearest folder above it."""
    folders = (parent / BENCH_FOLDER for parent in (start, *start.parents))
    return next(filter(Path.is_dir, folders), None)


@dataclass(frozen=True)
class Bench:
    folder: Path
    project: Parsed[ProjectFile]
    user: Parsed[UserConfigFile]
    _can_build: dict[Path, bool] = field(default_factory=dict, compare=False, repr=False)
    """Whether a container engine runs, for each Dockerfile. Asking starts a program."""

    @classmethod
    def at(cls, folder: Path) -> Self:
        _refuse_strays(folder)
        user = _config_in(reading.user_folder(), UserConfigFile)
        bench = cls(folder, _config_in(folder, ProjectFile), user)
        bench.refuse_forge(bench.config.agent.allow_hosts, bench.node["agent"]["allow_hosts"])
        return bench

    @classmethod
    def around(cls, start: Path) -> Self:
        """Return the nearest project, in `start` or above it."""
        if folder := nearest_bench_folder(start):
            return cls.at(folder)
        raise ConfigError("there is no .ber/bench here or above. Make one with `yb init --bench`")

    @property
    def config(self) -> ProjectFile:
        return self.project.values

    @property
    def node(self) -> YamlNode:
        return self.project.node

    @cached_property
    def root(self) -> Path:
        return self.folder.parent.parent

    @cached_property
    def clone(self) -> Path | None:
        return repository_around(self.root)

    @cached_property
    def remote(self) -> str | None:
        written = self.config.source.remote
        return written if not written or is_remote(written) else str(self.path(written))

    @property
    def concurrency(self) -> int:
        return self.config.defaults.concurrency or self.user.values.defaults.concurrency or 1

    def path(self, text: str) -> Path:
        return resolve_path(text, self.root)

    def store(self) -> Path | None:
        if (text := self.config.results) is None:
            return None
        if not text.startswith(("/", "~/", "~\\")):
            raise self.node["results"].error("write an absolute path, or one that begins with ~/")
        repository = (self.clone or self.root).resolve()
        if (path := self.path(text.replace("~\\", "~/"))).is_relative_to(repository):
            raise self.node["results"].error(
                f"{path} is inside the repository, where results could be committed or read by "
                f"an agent. Choose a folder outside {repository}"
            )
        return path

    @cached_property
    def dockerfile(self) -> Path | None:
        """None if the project has none, even if it names one."""
        path = self.path(self.config.dockerfile or USUAL_DOCKERFILE)
        if self.config.dockerfile and not path.is_relative_to((self.clone or self.root).resolve()):
            raise self.node["dockerfile"].error("write a path inside the repository, from its root")
        return path if path.is_file() else None

    def refuse_forge(self, hosts: list[str], node: YamlNode, remote: str | None = None) -> None:
        """Refuse access to the project's own forge, whose name no list of forges may know."""
        host = self.config.source.host
        site = host and (host if "://" in host else f"https://{host}")
        with node.locate_errors():
            for url in filter(None, (site, self.remote, remote) if hosts else ()):
                refuse_own_forge(hosts, url)

    def sandbox(
        self, backend: SandboxChoice | None, dockerfile: Path | None
    ) -> tuple[SandboxSpec, str]:
        """Return the sandbox for a task with this Dockerfile, and a line that says why."""
        own, users = self.config.defaults.resources, self.user.values.defaults.resources
        spec = SandboxSpec(
            allow_hosts=tuple(self.config.agent.allow_hosts),
            cpus=own.cpus or users.cpus,
            memory_bytes=own.memory or users.memory,
            pids=own.pids or users.pids,
        )
        backend, why = self._backend(backend, dockerfile)
        spec = auto.resolve(spec, backend)
        if backend == "container":
            spec = replace(spec, dockerfile=dockerfile)
        if spec.why_unconfined:
            why = "no sandbox works on this machine, so only replay, reference and noop can run"
        return spec, f"sandbox: {spec.backend} ({why})"

    def _backend(
        self, asked: SandboxChoice | None, dockerfile: Path | None
    ) -> tuple[SandboxChoice, str]:
        lacking = f"the project has no {self.config.dockerfile or USUAL_DOCKERFILE}"
        if asked == "container" and not dockerfile:
            raise self.node["dockerfile"].error(
                f"a container was asked for, but {lacking}. Write it, or name another file here"
            )
        if asked == "none":
            return asked, "as asked: agents can read the hidden tests and reach any host"
        if asked and asked != "auto":
            return asked, "as asked"
        if not dockerfile:
            return "auto", lacking
        if dockerfile not in self._can_build:
            spec = SandboxSpec("container", dockerfile=dockerfile)
            self._can_build[dockerfile] = not why_unavailable(spec)
        if self._can_build[dockerfile]:
            return "container", f"built from {shown(dockerfile)}"
        return "auto", f"no container engine runs, so {shown(dockerfile)} is not used"


def _config_in(folder: Path, model: type[D]) -> Parsed[D]:
    if path := reading.find(folder, "config"):
        return reading.read(path, model)
    empty = model.model_validate({"apiVersion": API_VERSION, "kind": model.kind_name()})
    return Parsed(empty, YamlNode({}, Place(folder / "config.yaml")))


def _refuse_strays(folder: Path) -> None:
    """Refuse a file such as `.ber/bench/pricing.yaml`, which would be ignored without a word."""
    for path in reading.yaml_files(folder):
        if path.stem != "config":
            try:
                _, node = reading.open_document(path)
            except ConfigError:
                continue
            raise reading.misplaced(node)
