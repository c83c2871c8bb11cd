"""Keeps secrets out of artifacts and reports.

A secret is *known* when an adapter or a variable gave it. It is masked whole or in part.
In what programs print, a token of a well-known shape is masked too, wherever it came from.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from pytest_youbencha.core import secret_shapes
from pytest_youbencha.core.secret_shapes import SHORTEST_SECRET

MASK = "[REDACTED]"
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_URL_LOGIN = re.compile(r"(?i)\b(https?://)([^/\s]+)@")
_LONGEST_HELD_LINE = 4096
_REVERSIBLE_MASK = re.compile(rb"\[REDACTED:([0-9a-f]{4}):(\d+):(\d+)\]")


def is_secret(name: str, value: str) -> bool:
    """Say whether a variable's name marks its value as a secret."""
    # git passes setting names, such as "core.editor", in GIT_CONFIG_KEY_<n>.
    return (
        len(value) >= SHORTEST_SECRET
        and _SECRET_NAME.search(name) is not None
        and not name.startswith("GIT_CONFIG_KEY_")
    )


def without_login(text: str) -> str:
    """Drop `user:password@` from every HTTP(S) URL in `text`."""
    return _URL_LOGIN.sub(r"\1", text)


class Masking(Enum):
    OUTPUT = auto()
    """For what a program printed: known secrets, and whatever looks or stands like one."""
    KNOWN = auto()
    """For code and data, where a token is more often an example: known secrets only."""
    REVERSIBLE = auto()
    """As `KNOWN`, with masks that `Redactor.restore` can fill in where the secrets are known."""


class _Span(NamedTuple):
    start: int
    end: int
    secret: bytes = b""
    """The known secret that this is all or part of."""


class NamedSecrets:
    """The secrets that adapters and variables' names give, which are replaced only when whole.

    Fingerprints leave out exactly these. So this rule is part of a stored format, and stays.
    """

    def __init__(self) -> None:
        self._forms: list[str] = []

    def add(self, forms: Iterable[str]) -> None:
        self._forms = sorted({*self._forms, *forms}, key=len, reverse=True)

    def text(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, MASK)
        return text

    def data(self, value: Any) -> Any:
        return _map_texts(value, self.text)


class Redactor:
    """Masks secrets, also where JSON or a URL has escaped them."""

    def __init__(self, *variables: Mapping[str, str]) -> None:
        self.named = NamedSecrets()
        # These are replaced and never changed, since evaluators' threads read them.
        self._secrets: dict[bytes, list[bytes]] = {}
        """Each spelling of each secret, with the samples by which a part of it is noticed."""
        self._words: frozenset[bytes] = frozenset()
        """Secrets that are ordinary words, and so are masked only in a password's place."""
        for mapping in variables:
            self.add_variables(mapping)

    def add_variables(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            if is_secret(name, value):
                self.add([value])
            self._learn(secret_shapes.secrets_inside(name, value))

    def add_url_login(self, url: str) -> None:
        logins = [match[2] for match in _URL_LOGIN.finditer(url)]
        self.add(unquote(login.partition(":")[2] or login) for login in logins)
        self._learn(secret_shapes.secrets_inside("", url))

    def add(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            # A diff or a log puts its own prefix before each line of a multi-line key.
            lines = map(str.strip, (secret, *secret.splitlines()))
            texts = [text for text in lines if len(text) >= SHORTEST_SECRET]
            self.named.add(form for text in texts for form in _spellings(text))
            self._learn(texts)

    def text(self, text: str, masking: Masking = Masking.KNOWN) -> str:
        if len(text) < SHORTEST_SECRET:
            return text
        data = self.binary(text.encode("utf-8", "surrogatepass"), masking)
        return data.decode("utf-8", "surrogatepass")

    def binary(self, data: bytes, masking: Masking = Masking.KNOWN) -> bytes:
        return _masked(data, self.spans(data, masking), masking)

    def data(self, value: Any, masking: Masking = Masking.KNOWN) -> Any:
        """Redact every text inside mappings and lists, keys included."""
        return _map_texts(value, lambda text: self.text(text, masking))

    def restore(self, data: bytes) -> bytes | None:
        """Undo `Masking.REVERSIBLE`, or return None if one of the secrets is not known now."""
        by_tag = {_tag(secret): secret for secret in self._secrets}
        if any(mask[1] not in by_tag for mask in _REVERSIBLE_MASK.finditer(data)):
            return None
        return _REVERSIBLE_MASK.sub(lambda m: by_tag[m[1]][int(m[2]) : int(m[3])], data)

    def spans(self, data: bytes, masking: Masking) -> list[_Span]:
        """Return what must be masked, in order and with no overlap."""
        found = list(self._known_spans(data))
        if masking is Masking.OUTPUT:
            found += [_Span(*at) for at in secret_shapes.likely_secrets(data, self._words)]
        spans: list[_Span] = []
        for span in sorted(found, key=lambda span: (span.start, -span.end)):
            covered = spans[-1].end if spans else 0
            if span.end > covered:
                spans.append(span._replace(start=max(span.start, covered)))
        return spans

    def unfinished(self, data: bytes) -> int:
        """Return how many bytes at the end of `data` could be the start of a secret."""
        longest = 0
        for secret in self._secrets:
            start = data.find(secret[:1], max(0, len(data) - len(secret) + 1))
            while start >= 0 and not secret.startswith(data[start:]):
                start = data.find(secret[:1], start + 1)
            if start >= 0:
                longest = max(longest, len(data) - start)
        return longest

    def _learn(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            if secret_shapes.is_ordinary_word(secret):
                self._words |= {secret.encode()}
            elif not secret_shapes.is_path(secret):
                self._secrets = self._secrets | _with_samples(secret)

    def _known_spans(self, data: bytes) -> Iterator[_Span]:
        for secret, samples in self._secrets.items():
            for start in _places(secret, data):
                yield _Span(start, start + len(secret), secret)
            for sample in samples:
                for start in _places(sample, data):
                    yield _part_around(data, start, secret, secret.index(sample))


class RedactingStream:
    """Redacts bytes as they pass, even when a secret is split between two chunks."""

    def __init__(
        self,
        redactor: Redactor,
        write: Callable[[bytes], object],
        masking: Masking = Masking.OUTPUT,
    ) -> None:
        self._redactor = redactor
        self._write = write
        self._masking = masking
        self._held = b""
        self.redacted = False

    def write(self, chunk: bytes) -> None:
        data = self._held + chunk
        # A shape or a part of a secret lies within one line, and a whole secret may span several.
        last_line = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        ready = max(last_line, len(data) - _LONGEST_HELD_LINE)
        self._pass_on(data, min(ready, len(data) - self._redactor.unfinished(data)))

    def flush(self) -> None:
        self._pass_on(self._held, len(self._held))

    def _pass_on(self, data: bytes, ready: int) -> None:
        spans = self._redactor.spans(data, self._masking) if ready else []
        while spans and spans[-1].end > ready:
            ready = min(ready, spans.pop().start)
        self._held = data[ready:]
        self.redacted |= bool(spans)
        self._write(_masked(data[:ready], spans, self._masking))


def _masked(data: bytes, spans: Iterable[_Span], masking: Masking) -> bytes:
    pieces, position = [], 0
    for start, end, secret in spans:
        mask = MASK.encode()
        if masking is Masking.REVERSIBLE:
            offset = secret.index(data[start:end])
            mask = b"[REDACTED:%s:%d:%d]" % (_tag(secret), offset, offset + end - start)
        pieces += [data[position:start], mask]
        position = end
    return b"".join([*pieces, data[position:]])


def _tag(secret: bytes) -> bytes:
    """Return enough of a digest to pick among a run's secrets, and too little to confirm one."""
    return hashlib.sha256(secret).hexdigest()[:4].encode()


def _places(needle: bytes, data: bytes) -> Iterator[int]:
    start = data.find(needle)
    while start >= 0:
        yield start
        start = data.find(needle, start + len(needle))


def _part_around(data: bytes, start: int, secret: bytes, offset: int) -> _Span:
    """Widen a sample, found at `start`, for as long as the data goes on as the secret does."""

    def agrees(step: int) -> bool:
        if min(start, offset) + step < 0:
            return False
        byte = secret[offset + step : offset + step + 1]
        return bool(byte) and byte.isascii() and data.startswith(byte, start + step)

    before, after = 0, SHORTEST_SECRET
    while agrees(before - 1):
        before -= 1
    while agrees(after):
        after += 1
    return _Span(start + before, start + after, secret)


def _with_samples(secret: str) -> dict[bytes, list[bytes]]:
    """Return each spelling of a secret. The plain one comes with its samples."""
    plain = secret.encode("utf-8", "surrogateescape")
    forms = {form.encode("utf-8", "surrogateescape") for form in _spellings(secret)}
    forms.add(secret.encode("utf-8", "surrogatepass"))
    # Each line of a longer secret is a secret too, and has its own samples.
    samples = [] if b"\n" in plain else secret_shapes.samples_of(plain)
    return {form: samples if form == plain else [] for form in forms}


def _spellings(secret: str) -> set[str]:
    escaped = json.dumps(secret)[1:-1]
    return {
        secret,
        escaped,
        json.dumps(escaped)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        quote(secret, safe="", errors="surrogateescape"),
    }


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {_map_texts(key, change): _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_texts(item, change) for item in value]
    return value
