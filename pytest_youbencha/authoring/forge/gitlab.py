"""GitLab.com and self-managed GitLab."""

import os
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote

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

_TOKENS = ("GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN")
_T = TypeVar("_T")


class GitLab(Forge):
    def __init__(self, address: Address, tell: Callable[[str], None]) -> None:
        self._places = [
            (Api(root, _TOKENS, _headers, tell), f"/projects/{quote(path, safe='')}")
            for root, path in _places(address)
        ]
        self._api, self._project = self._places[0]

    def _located(self, ask: Callable[[], _T]) -> _T:
        """Ask each place in turn, and keep to the first that has the project."""
        refusals = []
        for place in self._places:
            self._api, self._project = place
            try:
                answer = ask()
            except NotFoundError as refusal:
                refusals.append(refusal)
            else:
                self._places = [place]
                return answer
        raise refusals[0]

    def pull_request(self, number: int) -> PullRequest:
        found = self._located(lambda: self._api.get(f"{self._project}/merge_requests/{number}"))
        path = f"{self._project}/merge_requests/{number}"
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
        notes = f"merge_requests/{number}/notes"
        listed = self._located(lambda: list(self._api.pages(f"{self._project}/{notes}")))
        return [Comment(found["id"], found.get("body") or "") for found in listed]

    def add_comment(self, number: int, text: str) -> None:
        self._api.send("POST", f"{self._project}/merge_requests/{number}/notes", _note(text))

    def edit_comment(self, number: int, comment: int, text: str) -> None:
        path = f"{self._project}/merge_requests/{number}/notes/{comment}"
        self._api.send("PUT", path, _note(text))


def _places(address: Address) -> list[tuple[str, str]]:
    """Return each API root and project that an address may mean, the likeliest first.

    GitLab may live under a path, and a URL does not show where that ends and the groups begin.
    """
    url = f"{address.site}/{address.path}"
    server, api = os.environ.get("CI_SERVER_URL", address.site), os.environ.get("CI_API_V4_URL")
    if url.startswith(f"{server}/") and (api or server != address.site):
        return [(api or f"{server}/api/v4", url.removeprefix(f"{server}/"))]
    places = [(f"{address.site}/api/v4", address.path)]
    if address.host != "gitlab.com":
        parts = address.path.split("/")
        for cut in range(1, len(parts) - 1):
            places.append(("/".join([address.site, *parts[:cut], "api/v4"]), "/".join(parts[cut:])))
    return places


def _note(text: str) -> dict[str, str]:
    """GitLab obeys a line such as `/merge` unless it is indented, and reports quote agents."""
    return {"body": text.replace("\n/", "\n /")}


def _headers(token: str | None) -> dict[str, str]:
    return {"PRIVATE-TOKEN": token} if token else {}


def _writing(found: Any) -> Writing:
    return Writing(found["title"], found.get("description") or "")


def _commit(found: Any) -> ProposedCommit:
    return ProposedCommit(found["id"], found["message"], epoch_of(found.get("authored_date")))
