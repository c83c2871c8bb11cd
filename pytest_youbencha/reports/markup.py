"""Builds HTML in which users' text can only ever be text."""

import html
from collections.abc import Iterable
from functools import lru_cache
from importlib import resources

from pytest_youbencha.core.words import printable


class Html(str):
    """Markup that is ours. Any other string is escaped."""


Content = str | None | Iterable["Content"]


def join(content: Content) -> Html:
    return Html(_markup(content))


def tag(name: str, classes: str = "", /, *content: Content, **attributes: object) -> Html:
    """Each class gets the prefix `yb-`, and `_` in an attribute's name becomes `-`."""
    written = "".join(
        [_attribute(key, str(value)) for key, value in attributes.items() if value is not None]
    )
    end = "" if name in ("input", "meta") else f"{_markup(content)}</{name}>"
    return Html(f"<{name}{written}{_classes(classes)}>{end}")


def _markup(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else html.escape(printable(content), False)
    return "".join(map(_markup, content or ()))


@lru_cache(maxsize=1024)
def _attribute(key: str, value: str) -> str:
    return f' {key.replace("_", "-")}="{html.escape(printable(value))}"'


@lru_cache(maxsize=256)
def _classes(classes: str) -> str:
    return classes and _attribute("class", " ".join(f"yb-{word}" for word in classes.split()))


def asset(name: str) -> Html:
    return Html(resources.files(__package__).joinpath(name).read_text("utf-8"))
