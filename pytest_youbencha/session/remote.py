"""The session and its stores, for a worker in another process or on another machine.

A call travels as ASCII JSON. Its arguments and its answer are written and read by the method's own
annotations, and each side sees paths under its own project and home folder.
"""

import base64
import inspect
import json
import os
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import GenericAlias
from typing import Any, cast, get_type_hints

from pydantic import TypeAdapter

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.session.session import Session
from pytest_youbencha.store.entries import Entry, Label, Stage, artifact_files
from pytest_youbencha.store.store import Store
from pytest_youbencha.workspace.run_folder import RunFolder

CHUNK_BYTES = 1 << 20


def connect(exchange: Callable[[str], str], project: Path, *, same_disk: bool) -> Session:
    """Return the session whose `exchange` brings a message to `answer`, and the answer back.

    Only its requests can be called. They raise TrialError if it refuses, fails or is gone.
    """
    return cast(Session, _RemoteSession(_Connection(exchange, project, same_disk)))


def answer(session_of: Callable[[], Session], message: str) -> str:
    """Carry out one request. Any thread may call this, and it never raises: a worker is waiting."""
    try:
        session = session_of()
        kind, store, name, given = json.loads(message)
        local = partial(_local, session.project)
        target: object = session
        if kind == Store.__name__:
            target = session.store(local(Path(store)) if store else None)
        elif kind == _Files.__name__:
            target = _Files()
        method = getattr(type(target), name)
        names, takes, gives = _adapters(method)
        arguments = _with_paths(takes.validate_python(given), local)
        value = method(target, **dict(zip(names, arguments, strict=True)))
        value = _with_paths(value, partial(_portable, session.project, same_home=False))
        return json.dumps({"value": gives.dump_python(value, mode="json")})
    except TrialError as error:
        return json.dumps({"kind": error.kind, "error": error.message})
    except OSError as error:
        return json.dumps({"kind": Failure.INTERNAL, "error": str(error)})
    except Exception as error:
        return json.dumps({"kind": Failure.INTERNAL, "error": repr(error)})


class _Files:
    """Reads and writes artifacts on the controller's disk."""

    def read(self, path: str, offset: int) -> str:
        with open(path, "rb") as file:
            return base64.b64encode(os.pread(file.fileno(), CHUNK_BYTES, offset)).decode()

    def write(self, run_folder: Path, name: str, data: str, first: bool, last: bool) -> None:
        target = RunFolder.receive(run_folder).artifacts / name
        draft = target.with_name(f".{target.name}.arriving")
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb" if first else "ab") as file:
            file.write(base64.b64decode(data))
        if last:
            os.replace(draft, target)


class _Connection:
    def __init__(self, exchange: Callable[[str], str], project: Path, same_disk: bool) -> None:
        self.same_disk = same_disk
        self._exchange = exchange
        self._portable = partial(_portable, project, same_home=same_disk)
        self._local = partial(_local, project)
        self._one_at_a_time = threading.Lock()
        self._sent: dict[Path, tuple[int, int]] = {}
        """The size and time of each artifact when it was last sent."""

    def call(self, kind: type, store: Path | None, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a method of the session, of the store that a project names, or of `_Files`."""
        method = getattr(kind, name)
        names, takes, gives = _adapters(method)
        bound = inspect.signature(method).bind(None, *args, **kwargs)
        bound.apply_defaults()
        arguments = _with_paths(tuple(bound.arguments[each] for each in names), self._portable)
        where = store and str(self._portable(store))
        message = [kind.__name__, where, name, takes.dump_python(arguments, mode="json")]
        with self._one_at_a_time:
            reply = json.loads(self._exchange(json.dumps(message)))
        if "error" in reply:
            raise TrialError(Failure(reply["kind"]), reply["error"])
        return _with_paths(gives.validate_python(reply["value"]), self._local)

    def deliver(self, run_folder: Path) -> None:
        """Bring the controller's copy of a run folder's artifacts up to date."""
        if self.same_disk:
            return
        # `results.json` goes last, so that it never tells of files that have not arrived.
        files = artifact_files(RunFolder(run_folder).artifacts)
        for name, path in sorted(files, key=lambda file: file[0] == "results.json"):
            status = path.stat()
            if self._sent.get(path) == (status.st_size, status.st_mtime_ns):
                continue
            with path.open("rb") as file:
                first, last = True, False
                while not last:
                    chunk = file.read(CHUNK_BYTES)
                    last = len(chunk) < CHUNK_BYTES
                    data = base64.b64encode(chunk).decode()
                    self.call(_Files, None, "write", run_folder, name, data, first, last)
                    first = False
            self._sent[path] = (status.st_size, status.st_mtime_ns)


class _RemoteSession:
    def __init__(self, connection: _Connection) -> None:
        self._connection = connection
        self._pins: dict[str, str] = {}
        self.deliver = connection.deliver

    def __getattr__(self, request: str) -> Callable[..., Any]:
        return partial(self._connection.call, Session, None, request)

    def pin(self, key: str, compute: Callable[[], str]) -> str:
        if key not in self._pins:
            value = self.pinned(key, None)
            self._pins[key] = self.pinned(key, compute()) if value is None else value
        return self._pins[key]

    def store(self, named: Path | None) -> "_RemoteStore":
        return _RemoteStore(self._connection, named)


class _RemoteStore:
    def __init__(self, connection: _Connection, named: Path | None) -> None:
        self._connection = connection
        self._call = partial(connection.call, Store, named)

    def __getattr__(self, request: str) -> Callable[..., Any]:
        return partial(self._call, request)

    def fetch(self, entry: Entry, scratch: Path) -> Path:
        if self._connection.same_disk:
            return entry.artifacts
        copy = scratch / Path(entry.folder).name
        for name in entry.checksums:
            source = str(entry.artifacts / name)
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            with (copy / name).open("wb") as file:
                while data := self._connection.call(_Files, None, "read", source, file.tell()):
                    file.write(base64.b64decode(data))
        return copy

    def keep(self, run_folder: Path, label: Label, stage: Stage, replaces: str | None) -> str:
        self._connection.deliver(run_folder)
        return str(self._call("keep", run_folder, label, stage, replaces))


@cache
def _adapters(method: Callable[..., Any]) -> tuple[list[str], TypeAdapter[Any], TypeAdapter[Any]]:
    """Return the names of a method's arguments, and the adapters for those and for its answer."""
    hints = get_type_hints(method)
    gives = hints.pop("return")
    takes: Any = GenericAlias(tuple, tuple(hints.values()))
    return list(hints), TypeAdapter(takes), TypeAdapter(gives)


def _with_paths(value: Any, convert: Callable[[Path], Path]) -> Any:
    """Convert a path, or the paths in a plain list or tuple."""
    if isinstance(value, Path):
        return convert(value)
    if type(value) in (list, tuple):
        return type(value)(_with_paths(item, convert) for item in value)
    return value


def _portable(project: Path, path: Path, *, same_home: bool) -> Path:
    """Write a path for the other side, whose project and home may lie elsewhere."""
    if path.is_relative_to(project):
        return path.relative_to(project)
    if not same_home and path.is_relative_to(Path.home()):
        return "~" / path.relative_to(Path.home())
    return path


def _local(project: Path, portable: Path) -> Path:
    return portable.expanduser() if portable.parts[:1] == ("~",) else project / portable
