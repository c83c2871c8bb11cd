"""Tools that only read, served over MCP, for a judge whose CLI reads files only through a shell."""

import json
import os
import secrets
import threading
from collections.abc import Iterable, Iterator, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path
from typing import Any, Self

from pytest_youbencha.agents.jsonvalue import Json
from pytest_youbencha.core.folders import is_real_file
from pytest_youbencha.sandbox.base import Sandbox

_MAX_ANSWER_CHARS = 30_000
_MAX_LINE_CHARS = 2000
_MAX_REQUEST_BYTES = 1 << 16
_PATH = {"type": "string", "description": "Relative to the project, or absolute."}
_START = {"type": "integer", "description": "The first line of the answer to show, from 1."}
_TOOLS = {
    "read_file": ("Show a file with line numbers.", {"path": _PATH}),
    "list_files": ("List every file under a folder.", {"path": _PATH}),
    "search": (
        "Find the lines that hold a text, in a file or under a folder. Case is ignored.",
        {"text": {"type": "string", "description": "Not a pattern."}, "path": _PATH},
    ),
}


class FileTools:
    """Reads `folders`, the first of which is the project, and nothing that a link leads out to."""

    def __init__(self, folders: Sequence[Path], sandbox: Sandbox) -> None:
        self._folders = {Path(sandbox.inside(folder)): folder for folder in folders}

    def call(self, tool: str, arguments: Json) -> str:
        shown = arguments["path"].text or "."
        path = self._locate(shown)
        lines: Iterable[str]
        if tool == "read_file":
            lines = (f"{number}: {line}" for number, line in _lines(path))
        elif tool == "list_files":
            lines = (name for name, _ in _files(path, shown))
        elif tool == "search":
            lines = _search(arguments["text"].text.lower(), path, shown)
        else:
            raise ValueError(f"there is no tool '{tool}'")
        return _page(lines, max(arguments["start"].count or 1, 1))

    def _locate(self, shown: str) -> Path:
        asked = next(iter(self._folders)) / shown
        for inside, folder in self._folders.items():
            if asked.is_relative_to(inside):
                # A sandbox may have moved the folder for the time of the command.
                real = folder.resolve()
                path = (real / asked.relative_to(inside)).resolve()
                if path.is_relative_to(real):
                    if not path.is_file() and not path.is_dir():
                        raise ValueError(f"there is no file or folder {shown}")
                    return path
        raise ValueError(f"{shown} is outside the project")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield numbered lines. A very long one comes in pieces that share its number."""
    number = 1
    with path.open(encoding="utf-8", errors="replace", newline="\n") as file:
        while piece := file.readline(_MAX_LINE_CHARS):
            yield number, piece.rstrip("\r\n")
            number += piece.endswith("\n")


def _files(path: Path, shown: str) -> Iterator[tuple[str, Path]]:
    if path.is_file():
        yield shown, path
    for parent, folders, names in os.walk(path):
        folders[:] = sorted(set(folders) - {".git"})
        for file in (Path(parent, name) for name in sorted(names)):
            yield str(Path(shown, file.relative_to(path))), file


def _search(text: str, path: Path, shown: str) -> Iterator[str]:
    for name, file in _files(path, shown):
        if is_real_file(file):
            found = ((n, line) for n, line in _lines(file) if text in line.lower())
            yield from (f"{name}:{number}: {line}" for number, line in found if "\0" not in line)


def _page(lines: Iterable[str], start: int) -> str:
    kept: list[str] = []
    size = 0
    for line in islice(lines, start - 1, None):
        size += len(line) + 1
        if size > _MAX_ANSWER_CHARS:
            return "\n".join([*kept, f"[more follows: call again with start={start + len(kept)}]"])
        kept.append(line)
    return "\n".join(kept) or "(nothing)"


class FileToolServer(ThreadingHTTPServer):
    """Listens on loopback, under a path that other users of the machine cannot guess."""

    def __init__(self, tools: FileTools) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tools = tools
        self.path = f"/{secrets.token_urlsafe(16)}"
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}{self.path}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Print no traceback when a CLI that is stopped drops its connection."""

    def answer(self, method: str, params: Json) -> dict[str, Any]:
        if method == "initialize":
            server = {"name": "project", "version": "1"}
            version = params["protocolVersion"].text
            hello = {
                "protocolVersion": version,
                "capabilities": {"tools": {}},
                "serverInfo": server,
            }
            return {"result": hello}
        if method == "tools/list":
            return {"result": {"tools": [_described(name) for name in _TOOLS]}}
        if method != "tools/call":
            return {"error": {"code": -32601, "message": "Method not found"}}
        try:
            text, failed = self.tools.call(params["name"].text, params["arguments"]), False
        except (OSError, ValueError, RuntimeError) as error:
            text, failed = getattr(error, "strerror", None) or str(error), True
        text = text.encode(errors="replace").decode()
        return {"result": {"content": [{"type": "text", "text": text}], "isError": failed}}


def _described(name: str) -> dict[str, Any]:
    description, needed = _TOOLS[name]
    schema = {"type": "object", "properties": needed | {"start": _START}, "required": list(needed)}
    hints = {"readOnlyHint": True, "openWorldHint": False}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": hints}


class _Handler(BaseHTTPRequestHandler):
    server: FileToolServer

    def do_GET(self) -> None:
        self._send(405 if self.path == self.server.path else 404)

    def do_POST(self) -> None:
        size = min(int(self.headers.get("Content-Length", 0)), _MAX_REQUEST_BYTES)
        request = Json.parse(self.rfile.read(max(size, 0)))
        if not secrets.compare_digest(self.path.encode(), self.server.path.encode()):
            self._send(404)
        elif request["id"].value is None:
            self._send(202)
        else:
            answer = self.server.answer(request["method"].text, request["params"])
            self._send(200, json.dumps({"jsonrpc": "2.0", "id": request["id"].value, **answer}))

    def _send(self, status: int, body: str = "") -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since the calls are in the judge's transcript."""
