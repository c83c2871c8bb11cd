"""Keeps secrets out of artifacts and reports."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import quote, unquote

MASK = "[REDACTED]"
SHORTEST_SECRET = 8
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_URL_LOGIN = re.compile(r"(?i)\b(https?://)([^/\s]+)@")


def is_secret(name: str, value: str) -> bool:
    # git passes setting names, such as "core.editor", in GIT_CONFIG_KEY_<n>.
    return (
        len(value) >= SHORTEST_SECRET
        and _SECRET_NAME.search(name) is not None
        and not name.startswith("GIT_CONFIG_KEY_")
    )


def without_login(text: str) -> str:
    """Drop `user:password@` from every HTTP(S) URL in `text`."""
    return _URL_LOGIN.sub(r"\1", text)


class Redactor:
    """Replaces known secrets, also where JSON or a URL has escaped them."""

    def __init__(self, *variables: Mapping[str, str]) -> None:
        self._forms: list[str] = []
        self._byte_forms: list[bytes] = []
        for mapping in variables:
            self.add_variables(mapping)

    def add_variables(self, variables: Mapping[str, str]) -> None:
        self.add(value for name, value in variables.items() if is_secret(name, value))

    def add_url_login(self, url: str) -> None:
        logins = [match[2] for match in _URL_LOGIN.finditer(url)]
        self.add(unquote(login.partition(":")[2] or login) for login in logins)

    def add(self, secrets: Iterable[str]) -> None:
        forms = set(self._forms)
        for secret in secrets:
            # A diff or a log puts its own prefix before each line of a multi-line key.
            for text in map(str.strip, (secret, *secret.splitlines())):
                if len(text) >= SHORTEST_SECRET:
                    forms.update(_spellings(text))
        self._forms = sorted(forms, key=len, reverse=True)
        self._byte_forms = [form.encode("utf-8", "surrogateescape") for form in self._forms]

    def text(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, MASK)
        return text

    def binary(self, data: bytes) -> bytes:
        for form in self._byte_forms:
            data = data.replace(form, MASK.encode())
        return data

    def data(self, value: Any) -> Any:
        """Redact every text inside mappings and lists, keys included."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, Mapping):
            return {self.data(key): self.data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        return value

    def unfinished(self, data: bytes) -> int:
        """How many bytes at the end of `data` could be the start of a secret."""
        longest = 0
        for form in self._byte_forms:
            start = data.find(form[:1], max(0, len(data) - len(form) + 1))
            while start >= 0 and not form.startswith(data[start:]):
                start = data.find(form[:1], start + 1)
            if start >= 0:
                longest = max(longest, len(data) - start)
        return longest


class RedactingStream:
    """Redacts bytes as they pass, even when a secret is split between two chunks."""

    def __init__(self, redactor: Redactor, write: Callable[[bytes], object]) -> None:
        self._redactor = redactor
        self._write = write
        self._held = b""
        self.redacted = False

    def write(self, chunk: bytes) -> None:
        joined = self._held + chunk
        clean = self._redactor.binary(joined)
        self.redacted |= clean != joined
        ready = len(clean) - self._redactor.unfinished(clean)
        self._held = clean[ready:]
        self._write(clean[:ready])

    def flush(self) -> None:
        self._write(self._held)
        self._held = b""


def _spellings(secret: str) -> set[str]:
    escaped = json.dumps(secret)[1:-1]
    return {
        secret,
        escaped,
        json.dumps(escaped)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        quote(secret, safe="", errors="surrogateescape"),
    }
