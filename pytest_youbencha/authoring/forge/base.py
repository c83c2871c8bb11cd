"""What harvesting and `yb comment` ask of a forge."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Writing:
    """An issue, or the description of a pull request."""

    title: str
    body: str

    @property
    def markdown(self) -> str:
        return f"# {self.title.strip()}\n\n{self.body.strip()}".strip()


@dataclass(frozen=True)
class ProposedCommit:
    """A commit as it was on the pull request's own branch."""

    id: str
    message: str
    authored: int | None


@dataclass(frozen=True)
class PullRequest:
    number: int
    url: str
    text: Writing
    landed_as: str
    """The merge commit, the squashed commit, or the last of the rebased ones."""
    commits: tuple[ProposedCommit, ...]
    """Empty if the forge says that they were squashed."""


@dataclass(frozen=True)
class Comment:
    id: int
    text: str


class Forge(ABC):
    @abstractmethod
    def pull_request(self, number: int) -> PullRequest:
        """Raises ForgeError unless it was merged."""

    @abstractmethod
    def closed_issues(self, request: PullRequest) -> list[Writing]: ...

    @abstractmethod
    def issue(self, number: int) -> Writing: ...

    @abstractmethod
    def comments(self, number: int) -> list[Comment]:
        """The comments on a pull request."""

    @abstractmethod
    def add_comment(self, number: int, text: str) -> None: ...

    @abstractmethod
    def edit_comment(self, number: int, comment: int, text: str) -> None: ...


def epoch_of(timestamp: str | None) -> int | None:
    return int(datetime.fromisoformat(timestamp).timestamp()) if timestamp else None
