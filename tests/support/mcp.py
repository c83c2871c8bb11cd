"""A real MCP server for the agent CLIs, over stdio or HTTP, and a step that calls it.

    variants = {"bare": {}, "docs": {"mcp_servers": {"docs": STDIO}}}
    with DocsServer() as docs:                   # or {"url": docs.endpoint}
        model_server.script(lambda r: Search("style") if offers(r) else Say("No docs."))
        assert docs.queries == ["style"]

The tool answers "The docs on QUERY say: use tabs.", followed by the server's DOCS_TOKEN variable
or the request's X-Docs-Token header.
"""

import json
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

from tests.support import docs_server
from tests.support.loopback import LoopbackServer, read_body
from tests.support.model_server import Step

STDIO = {"command": "python3", "args": [docs_server.__file__]}


def offers(request, server="docs"):
    """Whether the CLI told the model of the server's tool."""
    name = Search("", server).call(request)[0]
    return name.partition(".")[0] in request.text


@dataclass
class Search(Step):
    query: str
    server: str = "docs"

    def call(self, request):
        name = {
            "copilot-cli": "{}-search",
            "claude-code": "mcp__{}__search",
            "codex": "mcp__{}.search",
            "gemini-cli": "mcp_{}_search",
            "opencode": "{}_search",
        }[request.agent]
        return name.format(self.server), {"query": self.query}


class DocsServer(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.endpoint = f"{self.url}/mcp"
        self.queries = []


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self._send(405 if self.path == "/mcp" else 404)

    do_DELETE = do_GET

    def do_POST(self):
        body = read_body(self)
        if self.path != "/mcp":
            return self._send(404)
        message = json.loads(body)
        if message.get("method") == "tools/call":
            self.server.queries.append(message["params"]["arguments"]["query"])
        reply = docs_server.answer(message, self.headers.get("X-Docs-Token", ""))
        return self._send(200, json.dumps(reply).encode()) if reply else self._send(202)

    def _send(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass
