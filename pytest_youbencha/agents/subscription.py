"""Keeps a subscription's login alive while many trials share it.

Its access token expires, and its refresh token works once. A copy that refreshed itself would log
the user out. So no copy holds the refresh token. Before a call that the access token might not
outlast, the CLI itself renews it on the host, under a lock, with no agent and no model.
"""

import base64
import hashlib
import json
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_youbencha.agents.jsonvalue import Json, read_settings, read_text
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError, shown
from pytest_youbencha.core.folders import data_folder, remove, write_atomically

_MARGIN_SECONDS = 360
"""The CLIs treat a token as expired five minutes early."""
_LONG_CALL_SECONDS = 3600

Refresh = Callable[[Path], str]
"""Makes the CLI refresh the login in a private HOME. Returns what the CLI complained of."""


@dataclass(frozen=True)
class TokenFields:
    """How a CLI names the tokens in its entry of a login file."""

    access: str
    refresh: str
    expires: str | None = None
    """Milliseconds since 1970. Without this field, the access token is a JWT that tells."""
    beside: Mapping[str, Any] = field(default_factory=dict)
    """Keys beside the entry that a refresh updates, each with a value that asks for a refresh."""


@dataclass(frozen=True)
class Subscription:
    """One entry of a login file. The file may hold other logins, which are never changed."""

    file: Path
    entry: str
    fields: TokenFields
    place: str
    """Where the CLI looks for this file, relative to HOME."""
    remedy: str
    renewal_args: tuple[str, ...]
    """They make the CLI refresh an expired token, and spend nothing."""
    renewal_env: Mapping[str, str] = field(default_factory=dict)
    renewal_files: Mapping[str, str] = field(default_factory=dict)
    """Settings that the renewal needs, by their path relative to HOME."""
    obstacle: str | None = None
    """Why a refresh in a private folder would be lost."""

    @property
    def access_token(self) -> str:
        return self._tokens[self.fields.access].text

    @property
    def can_expire(self) -> bool:
        return bool(self._tokens[self.fields.refresh].text) and self._expiry is not None

    @property
    def seconds_left(self) -> float:
        return (self._expiry or 0) - time.time() - _MARGIN_SECONDS

    def without_refresh_token(self) -> dict[str, Any]:
        return {self.entry: self._tokens.mapping | {self.fields.refresh: ""}}

    def why_not_renewable(self) -> str | None:
        if not os.access(self.file, os.W_OK):
            return f"{shown(self.file)} cannot be written"
        return self.obstacle

    def require_usable(self) -> None:
        """Refuse a token that has expired and cannot be renewed safely."""
        if self.seconds_left <= 0 and (reason := self.why_not_renewable()):
            raise TrialError(
                Failure.LOGIN,
                f"the token in {shown(self.file)} has expired. Renewing it would log you out, "
                f"because {reason}. {self.remedy}",
            )

    def keep_fresh(self, refresh: Refresh, deadline: Deadline) -> None:
        """Leave a token in the file that will outlast the call, or raise `Failure.LOGIN`."""
        self.require_usable()
        if self.why_not_renewable() or not (self._is_due(deadline) or self._renewal.exists()):
            return
        complaint = ""
        with deadline.holding(self._state / "lock", "waiting for the login to be renewed"):
            # A run that was killed may have left new tokens behind.
            self._keep_new_tokens()
            if self._is_due(deadline):
                # In a thread, so that Ctrl-C waits until the new tokens are safe.
                with ThreadPoolExecutor(1) as thread:
                    complaint = thread.submit(self._renew, refresh).result()
        if self.seconds_left <= 0:
            raise TrialError(
                Failure.LOGIN,
                f"the token in {shown(self.file)} has expired, and the CLI could not renew it. "
                f"{self.remedy}\n{complaint}".strip(),
            )

    @property
    def _tokens(self) -> Json:
        return read_settings(self.file)[self.entry]

    @property
    def _expiry(self) -> float | None:
        if not self.fields.expires:
            return claims_of(self.access_token)["exp"].amount
        milliseconds = self._tokens[self.fields.expires].amount
        return None if milliseconds is None else milliseconds / 1000

    @property
    def _state(self) -> Path:
        """Sandboxes cannot see the data folder."""
        return data_folder() / "logins" / _digest(str(self.file.resolve()))

    @property
    def _renewal(self) -> Path:
        return self._state / _digest(self.entry)

    def _is_due(self, deadline: Deadline) -> bool:
        left = self.seconds_left
        with suppress(OSError):
            # A token that never lasts long enough is renewed when half of its life is over.
            if left > time.time() - self._renewal.with_suffix(".done").stat().st_mtime:
                return False
        return left < min(deadline.remaining, _LONG_CALL_SECONDS)

    def _renew(self, refresh: Refresh) -> str:
        fields, tokens = self.fields, self._tokens
        expired = {fields.expires: 1} if fields.expires else {fields.access: "expired"}
        home = self._renewal / "home"
        self._state.chmod(0o700)
        write_atomically(self._renewal / "renews", _digest(tokens[fields.refresh].text))
        login = {**fields.beside, self.entry: tokens.mapping | expired}
        for name, text in {**self.renewal_files, self.place: json.dumps(login)}.items():
            write_atomically(home / name, text)
        try:
            return refresh(home)
        finally:
            self._keep_new_tokens()

    def _keep_new_tokens(self) -> None:
        """Put a renewal's tokens into the user's file, unless the user has logged in anew."""
        renewed = read_settings(self._renewal / "home" / self.place)
        tokens, fields = renewed[self.entry], self.fields
        is_new = tokens[fields.access].text not in ("", "expired", self.access_token)
        is_same_login = read_text(self._renewal / "renews") == _digest(
            self._tokens[fields.refresh].text
        )
        if is_new and is_same_login and tokens[fields.refresh].text:
            changes = {key: renewed[key].value for key in (self.entry, *fields.beside)}
            _overwrite(self.file, json.dumps(read_settings(self.file).mapping | changes, indent=2))
            self._renewal.with_suffix(".done").touch()
        remove(self._renewal)


def claims_of(token: str) -> Json:
    """Return what a JWT says of itself. Nothing is verified."""
    try:
        return Json.parse(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    except (IndexError, ValueError):
        return Json()


def _overwrite(file: Path, text: str) -> None:
    """Write in place and at once, which keeps the file's owner, mode, links and mounts."""
    with file.open("r+b", buffering=0) as opened:
        opened.write(text.encode().ljust(file.stat().st_size))
        os.fsync(opened.fileno())


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]
