"""GitLab.com and self-managed GitLab."""

import os
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from pytest_youbencha.authoring.forge.address import Address
from pytest_youbencha.authoring.forge.api import Api, ForgeError
from pytest_youbencha.authoring.forge.base import (
    Comment,
    Forge,
    ProposedCommit,
    PullRequest,
    Writing,
    epoch_of,
)


class GitLab(Forge):
    def __init__(self, address: Address, tell: Callable[[str], None]) -> None:
        self._project = f"/projects/{quote(address.path, safe='')}"
        root = f"{address.site}/api/v4"
        if os.environ.get("CI_SERVER_URL", address.site) == address.site:
            root = os.environ.get("CI_API_V4_URL") or root
        self._api = Api(root, ("GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN"), _headers, tell)

    def pull_request(self, number: int) -> PullRequest:
        path = f"{self._project}/merge_requests/{number}"
        found = self._api.get(path)
        if found["state"] != "merged":
            raise ForgeError(f"merge request {number} was not merged, so it has no known fix")
        # A fast-forward leaves no merge commit: the branch's own last commit has landed.
        squashed = found.get("squash_commit_sha")
        landed_as = found.get("merge_commit_sha") or squashed or found["sha"]
        commits = () if squashed else tuple(map(_commit, self._api.pages(f"{path}/commits")))
        return PullRequest(number, found["web_url"], _writing(found), landed_as, commits)

    def closed_issues(self, request: PullRequest) -> list[Writing]:
        listed = self._api.pages(f"{self._project}/merge_requests/{request.number}/closes_issues")
        # An issue of an external tracker has only an id and a title that repeats it.
        return [_writing(issue) for issue in listed if "iid" in issue]

    def issue(self, number: int) -> Writing:
        return _writing(self._api.get(f"{self._project}/issues/{number}"))

    def comments(self, number: int) -> list[Comment]:
        listed = self._api.pages(f"{self._project}/merge_requests/{number}/notes")
        return [Comment(found["id"], found.get("body") or "") for found in listed]

    def add_comment(self, number: int, text: str) -> None:
        self._api.send("POST", f"{self._project}/merge_requests/{number}/notes", _note(text))

    def edit_comment(self, number: int, comment: int, text: str) -> None:
        path = f"{self._project}/merge_requests/{number}/notes/{comment}"
        self._api.send("PUT", path, _note(text))


def _note(text: str) -> dict[str, str]:
    """GitLab obeys a line such as `/merge` unless it is indented, and reports quote agents."""
    return {"body": text.replace("\n/", "\n /")}


def _headers(token: str | None) -> dict[str, str]:
    return {"PRIVATE-TOKEN": token} if token else {}


def _writing(found: Any) -> Writing:
    return Writing(found["title"], found.get("description") or "")


def _commit(found: Any) -> ProposedCommit:
    return ProposedCommit(found["id"], found["message"], epoch_of(found.get("authored_date")))
