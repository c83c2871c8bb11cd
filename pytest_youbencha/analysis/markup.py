"""Builds HTML in which users' text can only ever be text."""

import html
from collections.abc import Iterable
from importlib import resources

from pytest_youbencha.analysis.words import printable


class Html(str):
    """Markup that is ours. Any other string is escaped."""


Content = str | None | Iterable["Content"]


def join(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return Html(html.escape(printable(content), quote=False))
    return Html("".join(map(join, content or ())))


def tag(name: str, classes: str = "", /, *content: Content, **attributes: object) -> Html:
    """Each class gets the prefix `yb-`, and `_` in an attribute's name becomes `-`."""
    if classes:
        attributes["class"] = " ".join(f"yb-{word}" for word in classes.split())
    written = "".join(
        f' {key.replace("_", "-")}="{html.escape(printable(str(value)))}"'
        for key, value in attributes.items()
        if value is not None
    )
    end = "" if name in ("input", "meta") else f"{join(content)}</{name}>"
    return Html(f"<{name}{written}>{end}")


def asset(name: str) -> Html:
    return Html(resources.files(__package__).joinpath(name).read_text("utf-8"))
