"""Finds docker or podman, and builds images with it. Only what both commands share is used."""

import csv
import hashlib
import io
import json
import os
import shlex
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError, shown
from pytest_youbencha.sandbox.base import Exit, Sink
from pytest_youbencha.sandbox.processes.output import tee
from pytest_youbencha.sandbox.processes.process import Process, capture

LABEL = "pytest-youbencha"
"""On every image and container."""

_CHOICE = "YB_CONTAINER_ENGINE"
_DECIDING_VARIABLES = (_CHOICE, "PATH", "DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST")
_found: dict[tuple[str | None, ...], "Engine"] = {}
_PROXY_ARGUMENTS = (
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
)
_BUILD_DEFAULTS = {
    # A buildx builder that runs in a container otherwise keeps the image to itself.
    "BUILDX_DEFAULT_LOAD": "1",
    # In its own format podman ignores SHELL.
    "BUILDAH_FORMAT": "docker",
}
_TAIL_BYTES = 3000


@dataclass(frozen=True)
class Engine:
    command: tuple[str, ...]

    @property
    def name(self) -> str:
        return os.path.basename(self.command[0])

    def call(self, *arguments: str, deadline: Deadline) -> tuple[Exit, str, str]:
        return capture([*self.command, *arguments], deadline)


def find_engine() -> Engine:
    """Return the engine that the user names, or else the first that answers."""
    key = tuple(map(os.environ.get, _DECIDING_VARIABLES))
    if key not in _found:
        _found[key] = _first_that_answers()
    return _found[key]


def _first_that_answers() -> Engine:
    chosen = shlex.split(os.environ.get(_CHOICE, ""))
    problems = []
    for program, *options in [chosen] if chosen else [["docker"], ["podman"]]:
        if not (path := shutil.which(program)):
            problems.append(f"{program}: not on PATH")
            continue
        engine = Engine((os.path.abspath(path), *options))
        # Unlike `version`, this needs the daemon or the storage, and unlike `info` it is quick.
        ended, _, said = engine.call("ps", f"--filter=label={LABEL}=none", deadline=Deadline(30))
        if ended.ok:
            return engine
        problems.append(f"{program}: {said.strip()[-400:] or 'no answer'}")
    raise TrialError(
        Failure.SANDBOX,
        "no container engine works here. Start Docker, or install podman "
        f"(`sudo apt-get install podman`), or name one in {_CHOICE}\n" + "\n".join(problems),
    )


def bind(source: Path, target: Path, *, writable: bool) -> tuple[str, str]:
    """Return the option for a mount. It is CSV, since `--volume` would split a path at a colon."""
    text = io.StringIO()
    fields = ["type=bind", f"source={source}", f"target={target}"]
    csv.writer(text).writerow(fields if writable else [*fields, "readonly"])
    return "--mount", text.getvalue().removesuffix("\r\n")


@dataclass(frozen=True)
class Image:
    id: str
    user: str
    """From `USER`. Commands run as root, but in the home folder of this user."""


def image_for(engine: Engine, dockerfile: Path, tree: Path, deadline: Deadline, log: Sink) -> Image:
    """Return the image of today's Dockerfile and the base commit's tree, built once for both."""
    key = _content_key(dockerfile, tree)
    tag = f"localhost/youbencha:{key}"
    if image := _look_up(engine, tag, deadline):
        return image
    lock_file = Cache.IMAGES.path / f"{key}.lock"
    with deadline.holding(lock_file, "another trial built the image"):
        if not (image := _look_up(engine, tag, deadline)):
            _build(engine, tag, dockerfile, tree, deadline, log)
            image = _look_up(engine, tag, deadline)
    if not image:
        raise TrialError(Failure.SANDBOX, f"{engine.name} built {tag} but does not have it")
    return image


def _look_up(engine: Engine, tag: str, deadline: Deadline) -> Image | None:
    ended, listing, _ = engine.call("image", "inspect", tag, deadline=deadline)
    deadline.require("looking for the image")
    if not ended.ok:
        return None
    found = json.loads(listing)[0]
    user = (found.get("Config") or {}).get("User") or ""
    return Image(f"sha256:{found['Id'].removeprefix('sha256:')}", user.partition(":")[0])


def _build(
    engine: Engine, tag: str, dockerfile: Path, tree: Path, deadline: Deadline, log: Sink
) -> None:
    # Named without a value, these are read from the environment and stay out of `ps`.
    proxies = [f"--build-arg={name}" for name in _PROXY_ARGUMENTS if os.environ.get(name)]
    argv = [*engine.command, "build", "--force-rm", f"--label={LABEL}=image", *proxies]
    argv += [f"--tag={tag}", f"--file={dockerfile.absolute()}", "."]
    tail = bytearray()

    def keep_tail(chunk: bytes) -> None:
        tail[:] = (tail + chunk)[-_TAIL_BYTES:]

    output = tee(log, keep_tail)
    env = _BUILD_DEFAULTS | dict(os.environ)
    build = Process(argv, cwd=tree, env=env, stdout=output, stderr=output, kind="build")
    ended = build.wait(deadline)
    deadline.require("building the image")
    if not ended.ok:
        last = "\n".join(tail.decode(errors="replace").strip().splitlines()[-15:])
        raise TrialError(
            Failure.SANDBOX, f"{shown(dockerfile)} does not build on the base commit\n{last}"
        )


def _content_key(dockerfile: Path, tree: Path) -> str:
    """Hash all that goes into an image. Another commit's history could hold the answer."""
    if not dockerfile.is_file():
        raise TrialError(Failure.CONFIG, f"the Dockerfile {shown(dockerfile)} does not exist")
    rules = [Path(f"{dockerfile}.{kind}ignore") for kind in ("docker", "container")]
    history = [tree / ".git/shallow", *sorted((tree / ".git/refs").rglob("*"))]
    digest = hashlib.sha256()
    for file in (dockerfile, *rules, *history):
        digest.update(hashlib.sha256(file.read_bytes() if file.is_file() else b"").digest())
    for entry in _entries(str(tree), b""):
        digest.update(entry)
    return digest.hexdigest()[:32]


def _entries(folder: str, prefix: bytes) -> Iterator[bytes]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        name, mode = prefix + os.fsencode(entry.name), entry.stat(follow_symlinks=False).st_mode
        if stat.S_ISLNK(mode):
            yield b"%s\0link %s\0" % (name, os.fsencode(os.readlink(entry)))
        elif stat.S_ISREG(mode):
            with open(entry, "rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
            yield b"%s\0%d %s\0" % (name, bool(mode & stat.S_IXUSR), content)
        elif stat.S_ISDIR(mode) and name != b".git":
            yield from _entries(entry.path, name + b"/")
