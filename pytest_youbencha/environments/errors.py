"""The error for an environment that cannot be had."""

from collections.abc import Sequence
from pathlib import Path

from pytest_youbencha.core.errors import Failure, TrialError, shown


class BuildError(TrialError):
    """The first line of the message is the cause. The remedy and the end of the log follow."""

    def __init__(
        self,
        cause: str,
        remedy: str,
        *,
        log: Path | None = None,
        tail: str = "",
        refused_hosts: Sequence[str] = (),
    ) -> None:
        lines = [cause, remedy, tail, f"The whole log: {shown(log)}" if log else ""]
        super().__init__(Failure.ENVIRONMENT, "\n".join(line for line in lines if line))
        self.cause = cause
        self.remedy = remedy
        self.log = log
        self.tail = tail
        self.refused_hosts = tuple(refused_hosts)
        """Each is `host:port`, as the sandbox's proxy refused it."""
