"""A scripted model on loopback, for the five real agent CLIs.

    server = ModelServer()                       # or the `model_server` fixture in clis.py
    server.script(Read("a.txt"), Edit("a.txt", "old", "new"), Run("make"), Say("Done."))
    server.script(Say('{"scores": ...}'), when="You are a judge")
    ...
    assert tokens == server.used                 # the sum over all replies
    assert "the prompt" in server.requests[0].text

Each step is the reply to exactly one request, whatever the CLI. The step is chosen by counting the
tool results in the request, so any number of conversations can run at once. A conversation follows
the newest script whose `when` occurs in its request (a model's name works too). A step may be a
function of the `Request` that returns a step. A tool is called even if the CLI did not offer it,
which is how a judge tries to write. Paths are relative to the agent's checkout.

`Write` is for a new file. `Edit` is for one that exists, and Claude Code wants a `Read` first.
`Fail(429)` fails for ever; `Fail(500, times=1, then=Say("ok"))` fails once. `Hang()` never answers.

Every reply reports `server.tokens`, or the step's own `tokens=`. The chat API (Copilot, opencode)
and Gemini's have no count of cache writes, so there they are reported as fresh input.
"""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

from pytest_youbencha.core.usage import Tokens
from tests.support import model_wire
from tests.support.loopback import LoopbackServer, read_body

REPLY_TOKENS = Tokens(input=300, cache_read=600, cache_write=0, output=50)
_CHECKOUT = re.compile(r'(?:[wW]orking directory: |<cwd>)(/.*?)(?:\\n|</cwd>|")')


@dataclass
class Step:
    tokens: Tokens | None = field(default=None, kw_only=True)


@dataclass
class Say(Step):
    """The final message."""

    text: str
    cut_off: bool = False
    """It ends at the limit on output tokens."""


@dataclass
class Call(Step):
    """Any tool, by the CLI's own name for it; `namespace.name` for Codex."""

    name: str
    arguments: dict | str


@dataclass
class Run(Step):
    command: str

    def call(self, request):
        name, arguments = {
            "copilot-cli": ("bash", {"command": self.command, "description": "Run it"}),
            "claude-code": ("Bash", {"command": self.command}),
            "codex": ("exec_command", {"cmd": self.command, "login": False}),
            "gemini-cli": ("run_shell_command", {"command": self.command}),
            "opencode": ("bash", {"command": self.command, "description": "Run it"}),
        }[request.agent]
        if request.agent == "codex" and request.takes_code:
            return "exec", f"text(await tools.exec_command({json.dumps(arguments)}))"
        return name, arguments


@dataclass
class Read(Step):
    path: str

    def call(self, request):
        path = request.absolute(self.path)
        if request.agent == "codex" and "project_files" in request.text:
            return _read_as_codex_judge(request, {"path": path})
        return {
            "copilot-cli": ("view", {"path": path}),
            "claude-code": ("Read", {"file_path": path}),
            "gemini-cli": ("read_file", {"file_path": path}),
            "opencode": ("read", {"filePath": path}),
        }.get(request.agent) or Run(f"cat '{path}'").call(request)


@dataclass
class Write(Step):
    path: str
    content: str

    def call(self, request):
        path, text = request.absolute(self.path), self.content
        return {
            "copilot-cli": ("create", {"path": path, "file_text": text}),
            "claude-code": ("Write", {"file_path": path, "content": text}),
            "gemini-cli": ("write_file", {"file_path": path, "content": text}),
            "opencode": ("write", {"filePath": path, "content": text}),
        }.get(request.agent) or _patch(request, f"Add File: {path}", _marked("+", text))


@dataclass
class Edit(Step):
    """Replaces whole lines."""

    path: str
    old: str
    new: str

    def call(self, request):
        path, old, new = request.absolute(self.path), self.old, self.new
        strings = {"file_path": path, "old_string": old, "new_string": new}
        lines = "@@\n" + _marked("-", old) + _marked("+", new)
        return {
            "copilot-cli": ("edit", {"path": path, "old_str": old, "new_str": new}),
            "claude-code": ("Edit", strings),
            "gemini-cli": ("replace", {**strings, "instruction": "Replace it"}),
            "opencode": ("edit", {"filePath": path, "oldString": old, "newString": new}),
        }.get(request.agent) or _patch(request, f"Update File: {path}", lines)


@dataclass
class Fail(Step):
    status: int
    times: int | None = None
    then: Step | None = None
    message: str = "scripted failure"
    body: dict | None = None
    """The whole answer, for a server that words its errors in its own way."""


@dataclass
class Hang(Step):
    """No reply until the server closes."""


def _read_as_codex_judge(request, arguments):
    if request.takes_code:
        return "exec", f"text(await tools.mcp__project_files__read_file({json.dumps(arguments)}))"
    return "mcp__project_files.read_file", arguments


def _marked(mark, text):
    return "".join(f"{mark}{line}\n" for line in text.splitlines())


def _patch(request, header, lines):
    patch = f"*** Begin Patch\n*** {header}\n{lines}*** End Patch\n"
    return Run(f"apply_patch <<'PATCH'\n{patch}PATCH").call(request)


@dataclass
class Request:
    agent: str
    """The agent type, from the start of the base URL."""
    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        """The body as JSON text, to search in."""
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def model(self):
        return self.body.get("model") or re.search(r"/models/([^:]+)", self.path)[1]

    @property
    def tools(self):
        """The names of the tools on offer."""
        return model_wire.tool_names(self.body)

    @property
    def takes_code(self):
        """Codex gives its newer models one tool, which runs JavaScript that calls the others."""
        return "exec" in self.tools and "exec_command" not in self.tools

    @property
    def results(self):
        """What the tools have answered so far, each as JSON text."""
        return model_wire.tool_results(self.body)

    def absolute(self, path):
        found = _CHECKOUT.search(self.text)
        return path if path.startswith("/") or not found else f"{found[1]}/{path}"


class ModelServer(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.requests = []
        self.tokens = REPLY_TOKENS
        self.used = Tokens()
        self.closing = threading.Event()
        self._scripts = [("", (Say("Done."),))]
        self._lock = threading.Lock()

    def script(self, *steps, when=""):
        self._scripts.insert(0, (when, steps))

    def close(self):
        self.closing.set()
        super().close()

    def next_step(self, request):
        with self._lock:
            self.requests.append(request)
            text = request.path + request.text
            steps = next(steps for when, steps in self._scripts if when in text)
            done = len(request.results)
            step = steps[done] if done < len(steps) else Say("Done.")
            step = step(request) if callable(step) else step
            if isinstance(step, Fail) and step.times is not None:
                if step.times == 0:
                    step = step.then or Say("Done.")
                else:
                    step.times -= 1
            if not isinstance(step, Fail | Hang):
                self.used += step.tokens or self.tokens
            return step

    def reply(self, request, step):
        reply = model_wire.Reply(len(request.results), request.model, step.tokens or self.tokens)
        if isinstance(step, Say):
            reply.text, reply.cut_off = step.text, step.cut_off
        elif isinstance(step, Call):
            reply.tool, reply.arguments = step.name, step.arguments
        else:
            reply.tool, reply.arguments = step.call(request)
        return reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self._send(404, "{}")

    def do_POST(self):
        return self.answer(self.path, json.loads(read_body(self)))

    def answer(self, target, body):
        path = target.partition("?")[0]
        if re.search("count_?tokens", path, re.IGNORECASE):
            return self._send(200, '{"input_tokens": 10, "totalTokens": 10}')
        if not (encode := model_wire.encoder(path)):
            return self._send(404, "{}")
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(path.split("/")[1], path, headers, body)
        step = self.server.next_step(request)
        if isinstance(step, Hang):
            self.close_connection = True
            return self.server.closing.wait()
        if isinstance(step, Fail):
            usual = model_wire.error(path, step.status, step.message)
            return self._send(step.status, json.dumps(step.body) if step.body else usual)
        whole, events = encode(self.server.reply(request, step))
        if body.get("stream") or ":stream" in path:
            return self._send(200, model_wire.event_stream(events), "text/event-stream")
        return self._send(200, json.dumps(whole))

    def _send(self, status, text, content_type="application/json"):
        data = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        if status >= 400:
            self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass
