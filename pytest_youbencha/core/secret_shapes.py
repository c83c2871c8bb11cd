"""Tells a secret by what it looks like and where it stands, whatever its variable is called."""

import os
import re
import string
from collections.abc import Collection, Iterator
from urllib.parse import unquote

SHORTEST_SECRET = 8
"""Also the shortest part of a secret that is masked."""

_SECRET_WORD_IN_NAME = re.compile(
    r"(?i)(^|_)(PAT|PASS|PASSWD|PASSPHRASE|AUTH|AUTHORIZATION|CREDENTIALS?|COOKIE)$|_PWD$"
)
_URL_PASSWORD = re.compile(r"://(?P<user>[^\s/:@]*):(?P<password>[^\s/]+)@")
_URL_TOKEN = re.compile(r"(?i)https?://([^\s/:@$<{*\[]+)(?::|:x-oauth-basic)?@(\S*)")
_SETTING = re.compile(r"(?i)(?:password|pwd|secret|token|key|sig)=([^\s;&\"']+)|Bearer (\S+)")
# Each starts with a literal, which lets `re` skip through long output quickly.
_SHAPES = tuple(
    re.compile(pattern)
    for pattern in (
        rb"gh(?:[pousr]_[A-Za-z0-9]{36,255})",
        rb"github_pat_\w{40,255}",
        rb"glpat-[\w-]{20,255}",
        rb"sk-(?<![\w-]sk-)(?=[\w-]{0,40}\d)(?=[\w-]{0,40}[A-Z])[\w-]{32,255}",
        rb"xox[abprs]-\d[A-Za-z0-9-]{20,255}",
        rb"AIza[\w-]{35}",
        rb"npm_[A-Za-z0-9]{36}",
        rb"pypi-AgE[\w-]{50,1000}",
        rb"hf_(?=[a-z]{0,33}[A-Z])[A-Za-z]{34}",
        rb"eyJ[\w-]{10,1000}\.eyJ[\w-]{10,2500}\.[\w-]{20,500}",
    )
)
_PRINTED_PASSWORD = re.compile(rb"://[^\s/:@]{0,200}:([^\s/@$<{*\[][^\s/@]{0,200})@")
_PRINTED_TOKEN = re.compile(rb"://([\w%.~+=-]{16,1000})(?::|:x-oauth-basic)?@")
_PLACES_OF_A_PASSWORD = (
    rb"(?m)^(%s)\r?$",
    rb"(?i:key|token|secret|password)\w{0,40}[\\\"']{0,2} ?[=:] ?[\\\"']{0,2}(%s)(?![\w:/-])",
)
_ALTERNATING = re.compile(rb"\d[A-Za-z]+\d|[A-Za-z]\d+[A-Za-z]|[a-z][A-Z].*[a-z][A-Z]")
_LONGER_THAN_WORDS = 20
_SAMPLES_OF_A_SECRET = 12


def secrets_inside(name: str, value: str) -> tuple[str, ...]:
    """Return the secrets that a variable holds by their shape or place, whatever it is called."""
    data = value.encode("utf-8", "replace")
    found = [match[0].decode() for shape in _SHAPES for match in shape.finditer(data)]
    found += [match[1] or match[2] for match in _SETTING.finditer(value)]
    if _SECRET_WORD_IN_NAME.search(name):
        found.append(value.strip())
    for login in _URL_PASSWORD.finditer(value):
        password = login["password"]
        found += [password, unquote(password)]
        if len(password) < SHORTEST_SECRET and not is_ordinary_word(password):
            found.append(f"{login['user']}:{password}")
    for login, rest in _URL_TOKEN.findall(value):
        # Azure DevOps puts the organization's name there, and again in the path.
        if not is_ordinary_word(login) and f"/{login}/" not in rest:
            found += [login, unquote(login)]
    return tuple(secret for secret in found if len(secret) >= SHORTEST_SECRET)


def is_ordinary_word(text: str) -> bool:
    """Say whether a text could be a word, such as `postgres`, which code has other uses for."""
    return (
        re.fullmatch("[A-Za-z][a-z]{1,14}", text) is not None
        and re.search("(?i)[^aeiouy]{5}", text) is None
        and text not in string.ascii_lowercase
    )


def is_path(text: str) -> bool:
    """A variable such as SSH_KEY_FILE says where a secret is, and holds none."""
    return os.path.isabs(text) and os.path.exists(text)


def samples_of(secret: bytes) -> list[bytes]:
    """Return short pieces from end to end of a secret, by which a part of it is noticed.

    Only what looks random is taken, so that a word in a password or a secret URL's host is not.
    """
    fit = []
    for run in re.findall(rb"[A-Za-z0-9]+", secret):
        for start in range(len(run) - SHORTEST_SECRET + 1):
            piece = run[start : start + SHORTEST_SECRET]
            if len(run) >= _LONGER_THAN_WORDS or _ALTERNATING.search(piece):
                fit.append(piece)
    return [*fit[:: len(fit) // _SAMPLES_OF_A_SECRET + 1], *fit[-1:]]


def likely_secrets(output: bytes, words: Collection[bytes]) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each token or password in a program's output.

    `words` are passwords that are ordinary words too. They count only in a password's place.
    """
    for shape in _SHAPES:
        yield from (match.span() for match in shape.finditer(output))
    for match in _PRINTED_PASSWORD.finditer(output):
        if match[1] in words or not is_ordinary_word(match[1].decode("latin-1")):
            yield match.span(1)
    for match in _PRINTED_TOKEN.finditer(output):
        if samples_of(match[1]):
            yield match.span(1)
    for word in words:
        if word in output:
            for place in _PLACES_OF_A_PASSWORD:
                yield from (match.span(1) for match in re.finditer(place % word, output))
