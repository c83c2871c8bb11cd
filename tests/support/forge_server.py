"""GitHub's and GitLab's REST APIs on loopback, as far as harvesting uses them.

    with ForgeServer("github", token="secret") as forge:      # a token makes the project private
        forge.issues[7] = ("Title", "Body")
        forge.requests[12] = Proposal("Title", "Fixes #7", merged_as=sha, commits=[...])
        forge.refusals.append((429, {"Retry-After": "1"}, "slow down"))   # answers the next call

Lists come `page_size` items at a time. `calls` holds the path and headers of every request.
"""

import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, quote, urlsplit

from tests.support.loopback import LoopbackServer


@dataclass
class Proposal:
    title: str
    body: str | None
    merged_as: str | None = None
    """GitHub's and GitLab's `merge_commit_sha`."""
    commits: list = field(default_factory=list)
    """(id, message, ISO author date), oldest first."""
    merged: bool = True
    squashed_as: str | None = None
    closes: list = field(default_factory=list)
    """The issues that GitLab lists. GitHub's REST API has no such list."""


class ForgeServer(LoopbackServer):
    def __init__(self, provider, path="acme/widgets", token=None):
        super().__init__(_Handler)
        self.provider, self.path, self.token = provider, path, token
        self.requests, self.issues = {}, {}
        self.refusals, self.calls = [], []
        self.page_size = 2
        self.has_merge_commit_sha = True
        """False for GitHub's API from the version 2026-03-10 on."""

    @property
    def source(self):
        """The `source` of a project that lives here."""
        owner, _, repo = self.path.rpartition("/")
        return {"provider": self.provider, "host": self.url, "owner": owner, "repo": repo}

    def github(self, kind, number, rest):
        proposal = self.requests.get(number)
        if kind == "issues" and rest == "/events" and proposal:
            others = [{"event": "labeled", "commit_id": None}] * 3
            return [*others, {"event": "merged", "commit_id": proposal.merged_as}]
        if kind == "issues" and proposal:
            return {"title": proposal.title, "body": proposal.body, "pull_request": {}}
        if kind == "issues" and number in self.issues:
            return dict(zip(("title", "body"), self.issues[number], strict=True))
        if kind != "pulls" or not proposal:
            return None
        if rest == "/commits":
            return [
                {"sha": sha, "commit": {"message": message, "author": {"date": date}}}
                for sha, message, date in proposal.commits
            ]
        return {
            "html_url": f"{self.url}/{self.path}/pull/{number}",
            "title": proposal.title,
            "body": proposal.body,
            "merged": proposal.merged,
            "commits": len(proposal.commits),
            **({"merge_commit_sha": proposal.merged_as} if self.has_merge_commit_sha else {}),
        }

    def gitlab(self, kind, number, rest):
        if kind == "issues" and number in self.issues:
            title, body = self.issues[number]
            return {"iid": number, "title": title, "description": body}
        if kind != "merge_requests" or not (proposal := self.requests.get(number)):
            return None
        if rest == "/commits":
            return [
                {"id": sha, "message": f"{message}\n", "authored_date": date}
                for sha, message, date in reversed(proposal.commits)
            ]
        if rest == "/closes_issues":
            return [
                self.gitlab("issues", n, "") or {"id": n, "title": f"External Issue {n}"}
                for n in proposal.closes
            ]
        return {
            "web_url": f"{self.url}/{self.path}/-/merge_requests/{number}",
            "title": proposal.title,
            "description": proposal.body,
            "state": "merged" if proposal.merged else "opened",
            "sha": proposal.commits[-1][0] if proposal.commits else None,
            "merge_commit_sha": proposal.merged_as,
            "squash_commit_sha": proposal.squashed_as,
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        forge, url = self.server, urlsplit(self.path)
        forge.calls.append((self.path, self.headers))
        if forge.refusals:
            status, headers, message = forge.refusals.pop(0)
            return self._send(status, {"message": message}, headers)
        if forge.provider == "github":
            prefix = f"/api/v3/repos/{forge.path}"
            token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        else:
            prefix = f"/api/v4/projects/{quote(forge.path, safe='')}"
            token = self.headers.get("PRIVATE-TOKEN", "")
        if token and token != forge.token:
            return self._send(401, {"message": "Bad credentials"})
        route = re.fullmatch(rf"{re.escape(prefix)}/(\w+)/(\d+)(/\w+)?", url.path)
        visible = route and (token or not forge.token)
        found = (
            getattr(forge, forge.provider)(route[1], int(route[2]), route[3]) if visible else None
        )
        if found is None:
            return self._send(404, {"message": "Not Found"})
        if isinstance(found, dict):
            return self._send(200, found)
        return self._send_page(found, url)

    def _send_page(self, items, url):
        page, size = int(parse_qs(url.query).get("page", ["1"])[0]), self.server.page_size
        headers = {}
        if page * size < len(items):
            link = f"{self.server.url}{url.path}?per_page={size}&page={page + 1}"
            headers["Link"] = f'<{link}>; rel="next"'
        if self.server.provider == "gitlab":
            headers["X-Next-Page"] = page + 1 if headers else ""
        self._send(200, items[(page - 1) * size : page * size], headers)

    def _send(self, status, content, headers=()):
        body = json.dumps(content).encode()
        self.send_response_only(status)
        usual = {"Date": self.date_time_string(), "Content-Type": "application/json"}
        for name, value in {**usual, **dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass
