"""A git HTTP server on loopback.

    with GitServer(repo.path) as server:      # login=("user", "secret") demands basic auth
        project.suite(repo=server.repo_url)   # with youbencha_allow_repo_hosts = 127.0.0.1
        ...
        assert server.fetches == 1

`fetches` counts the requests that were answered with objects, and `requests` lists every path.
`beside=True` also serves the repository's neighbours, by their folders' names. Files in Git LFS
come from the repository's own `.git/lfs`.
"""

import base64
import gzip
import json
import os
import subprocess
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from tests.support.loopback import LoopbackServer, read_body
from tests.support.repos import GIT_ENV

_NAME = "/project.git"


class GitServer(LoopbackServer):
    def __init__(self, repository, login=None, beside=False):
        super().__init__(_Handler)
        self.repository = Path(repository)
        self.login = login
        self.beside = beside
        self.repo_url = self.url + _NAME
        self.requests = []
        self.fetches = 0


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = read_body(self)
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        if not self._logged_in():
            self._send(401, {"WWW-Authenticate": 'Basic realm="git"'}, b"")
        elif "/info/lfs/" in self.path:
            self._send(200, {"Content-Type": "application/vnd.git-lfs+json"}, self._lfs(body))
        elif not (self.path.startswith(f"{_NAME}/") or self.server.beside):
            self._send(404, {}, b"")
        else:
            head, _, answer = self._backend(body).partition(b"\r\n\r\n")
            headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
            self.server.fetches += b"packfile\n" in answer or b"PACK\0\0\0\2" in answer
            self._send(int(headers.pop("Status", "200")[:3]), headers, answer)

    do_POST = do_GET

    def _logged_in(self):
        if not self.server.login:
            return True
        expected = base64.b64encode(":".join(self.server.login).encode()).decode()
        return self.headers.get("Authorization") == f"Basic {expected}"

    def _lfs(self, body):
        def stored(oid):
            return self.server.repository / ".git/lfs/objects" / oid[:2] / oid[2:4] / oid

        if not self.path.endswith("/batch"):
            return stored(self.path.rpartition("/")[2]).read_bytes()
        objects = json.loads(body)["objects"]
        for one in objects:
            if stored(one["oid"]).exists():
                href = f"{self.server.repo_url}/info/lfs/objects/{one['oid']}"
                one["actions"] = {"download": {"href": href}}
            else:
                one["error"] = {"code": 404, "message": "Object does not exist"}
        return json.dumps({"objects": objects}).encode()

    def _backend(self, body):
        path, _, query = self.path.replace(_NAME, f"/{self.server.repository.name}").partition("?")
        env = GIT_ENV | {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.repository.parent),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "CONTENT_LENGTH": str(len(body)),
        }
        command = ["git", "http-backend"]
        return subprocess.run(command, input=body, env=env, capture_output=True).stdout

    def _send(self, status, headers, body):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass
