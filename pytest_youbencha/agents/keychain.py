"""Reads a CLI's login from the system's keychain, on the host. A sandbox cannot reach it."""

import sys

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.sandbox.processes.process import capture

IS_MACOS = sys.platform == "darwin"
_SECONDS_TO_UNLOCK = 60


def password(service: str, account: str | None, deadline: Deadline) -> str:
    """Return an entry's secret. It is empty if there is none, or if the keychain is locked."""
    if IS_MACOS:
        of_account = ["-a", account] if account else []
        argv = ["security", "find-generic-password", "-w", "-s", service, *of_account]
        return output_of(argv, deadline)
    lookup = ["secret-tool", "lookup", "service", service]
    if not account:
        return output_of(lookup, deadline)
    # Libraries differ in what they call this attribute.
    found = output_of([*lookup, "account", account], deadline)
    return found or output_of([*lookup, "username", account], deadline)


def output_of(argv: list[str], deadline: Deadline) -> str:
    """Return what a program prints, or nothing if it is missing or fails."""
    ended, stdout, _ = capture(argv, deadline.within(_SECONDS_TO_UNLOCK))
    return stdout.strip() if ended.ok else ""
