"""The comments on one pull request or merge request, through the forge's API on loopback."""

import json
import re
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

from tests.support.loopback import LoopbackServer, read_body

_PAGE_SIZE = 2


class CommentServer(LoopbackServer):
    """Anyone may read `comments`, and only `token` may write them. An id is a position."""

    token = "token-that-may-write"

    def __init__(self, provider):
        super().__init__(_Handler)
        self.comments = []
        self.token_variable = f"{provider.upper()}_TOKEN"
        if provider == "github":
            self.request_url = f"{self.url}/acme/widgets/pull/7"
            self.listing = "/api/v3/repos/acme/widgets/issues/7/comments"
            self.editing = r"PATCH /api/v3/repos/acme/widgets/issues/comments/(\d+)"
        else:
            self.request_url = f"{self.url}/acme/widgets/-/merge_requests/7"
            self.listing = "/api/v4/projects/acme%2Fwidgets/merge_requests/7/notes"
            self.editing = rf"PUT {self.listing}/(\d+)"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if url.path != self.server.listing:
            return self._send(404)
        page = int(parse_qs(url.query).get("page", ["1"])[0])
        listed = [{"id": n, "body": text} for n, text in enumerate(self.server.comments)]
        more = f'<{url.path}?page={page + 1}>; rel="next"' if listed[page * _PAGE_SIZE :] else ""
        return self._send(200, listed[(page - 1) * _PAGE_SIZE : page * _PAGE_SIZE], more)

    def do_POST(self):
        server, text = self.server, json.loads(read_body(self))["body"]
        login = self.headers.get("PRIVATE-TOKEN") or self.headers.get("Authorization", "")
        if login.removeprefix("Bearer ") != server.token:
            return self._send(403)
        if edited := re.fullmatch(server.editing, f"{self.command} {self.path}"):
            server.comments[int(edited[1])] = text
        elif (self.command, self.path) == ("POST", server.listing):
            server.comments.append(text)
        else:
            return self._send(404)
        return self._send(200, {})

    def do_PUT(self):
        return self.do_POST()

    def do_PATCH(self):
        return self.do_POST()

    def _send(self, status, answer=None, link=""):
        self.send_response(status)
        if link:
            self.send_header("Link", link)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *args):
        pass
