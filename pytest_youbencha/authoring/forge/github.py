"""GitHub, GitHub Enterprise Cloud and GitHub Enterprise Server."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pytest_youbencha.authoring.forge.address import Address
from pytest_youbencha.authoring.forge.api import Api, ForgeError, NotFoundError
from pytest_youbencha.authoring.forge.base import (
    Comment,
    Forge,
    ProposedCommit,
    PullRequest,
    Writing,
    epoch_of,
)

# Later versions of the API drop `merge_commit_sha`.
_API_VERSION = "2022-11-28"
_MOST_COMMITS_LISTED = 250
_CLOSES = re.compile(
    r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+"
    r"(?:https?://[^/\s]+/(?P<at_url>[\w.-]+/[\w.-]+)/issues/|(?P<repo>[\w.-]+/[\w.-]+)?#|GH-)"
    r"(?P<number>\d+)\b",
    re.IGNORECASE,
)
# GitHub links nothing in these, and pull request templates keep examples there.
_NOT_LINKED = re.compile(r"<!--.*?-->|```.*?```|`[^`\n]*`", re.DOTALL)


class GitHub(Forge):
    def __init__(self, address: Address, tell: Callable[[str], None]) -> None:
        self._path = address.path
        tokens = ["GITHUB_TOKEN", "GH_TOKEN"]
        if address.host == "github.com" or address.host.endswith(".ghe.com"):
            root = f"https://api.{address.host}"
        else:
            root = f"{address.site}/api/v3"
            tokens = ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN", *tokens]
        if os.environ.get("GITHUB_SERVER_URL", address.site) == address.site:
            root = os.environ.get("GITHUB_API_URL") or root
        self._api = Api(root, tokens, _headers, tell)

    def pull_request(self, number: int) -> PullRequest:
        path = f"/repos/{self._path}/pulls/{number}"
        found = self._api.get(path)
        # An open pull request has a `merge_commit_sha` too: that of a trial merge.
        if not (found.get("merged") or found.get("merged_at")):
            raise ForgeError(f"pull request {number} was not merged, so it has no known fix")
        if found.get("commits", 0) > _MOST_COMMITS_LISTED:
            raise ForgeError(
                f"GitHub lists only {_MOST_COMMITS_LISTED} of the commits of pull request "
                f"{number}. Use --commit LAST --base BEFORE"
            )
        commits = tuple(map(_commit, self._api.pages(f"{path}/commits")))
        landed_as = found.get("merge_commit_sha") or self._merge_event(number)
        return PullRequest(number, found["html_url"], _writing(found), landed_as, commits)

    def closed_issues(self, request: PullRequest) -> list[Writing]:
        texts = (request.text.body, request.text.title, *(c.message for c in request.commits))
        links = [link for text in texts for link in _CLOSES.finditer(_NOT_LINKED.sub("", text))]
        issues = []
        for repo, number in dict.fromkeys(
            (link["at_url"] or link["repo"] or self._path, link["number"]) for link in links
        ):
            with suppress(NotFoundError):
                found = self._api.get(f"/repos/{repo}/issues/{number}")
                if "pull_request" not in found:
                    issues.append(_writing(found))
        return issues

    def issue(self, number: int) -> Writing:
        return _writing(self._api.get(f"/repos/{self._path}/issues/{number}"))

    def comments(self, number: int) -> list[Comment]:
        listed = self._api.pages(f"/repos/{self._path}/issues/{number}/comments")
        return [Comment(found["id"], found.get("body") or "") for found in listed]

    def add_comment(self, number: int, text: str) -> None:
        self._api.send("POST", f"/repos/{self._path}/issues/{number}/comments", {"body": text})

    def edit_comment(self, number: int, comment: int, text: str) -> None:
        self._api.send("PATCH", f"/repos/{self._path}/issues/comments/{comment}", {"body": text})

    def _merge_event(self, number: int) -> str:
        for event in self._api.pages(f"/repos/{self._path}/issues/{number}/events"):
            if event["event"] == "merged" and event.get("commit_id"):
                return str(event["commit_id"])
        raise ForgeError(
            f"GitHub names no merge commit for pull request {number}. Use --commit SHA"
        )


def _headers(token: str | None) -> dict[str, str]:
    login = {"Authorization": f"Bearer {token}"} if token else {}
    return {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": _API_VERSION, **login}


def _writing(found: Any) -> Writing:
    return Writing(found["title"], found.get("body") or "")


def _commit(found: Any) -> ProposedCommit:
    author = found["commit"].get("author") or {}
    return ProposedCommit(found["sha"], found["commit"]["message"], epoch_of(author.get("date")))
