"""A named agent as a judge: its instructions count, its tools, hooks and servers do not."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pytest_youbencha.agents.jsonvalue import is_plain_file, read_text
from pytest_youbencha.core.errors import ConfigError, unknown

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Definition:
    instructions: str
    model: str | None


def find_definition(name: str, tree: Path, folders: Iterable[str]) -> Definition:
    """Find an agent by the name of its file, of the folder around it, or in its front matter."""
    known: dict[str, Definition] = {}
    for folder in folders:
        for path in sorted((tree / folder).rglob("*.md"), key=lambda p: (len(p.parts), p)):
            if is_plain_file(path, tree):
                text = read_text(path)
                front = found[1] if (found := _FRONT_MATTER.match(text)) else ""
                definition = Definition(_FRONT_MATTER.sub("", text).strip(), _model(front))
                around = path.parent.name if path.parent != tree / folder else None
                for alias in (path.stem.removesuffix(".agent"), _value(front, "name"), around):
                    if alias:
                        known.setdefault(alias, definition)
    if name not in known:
        raise ConfigError(unknown("agent_name", name, known))
    return known[name]


def _value(front_matter: str, key: str) -> str | None:
    found = re.search(rf"""^{key}:[ \t]*["']?([^"'#\[\n]+)""", front_matter, re.MULTILINE)
    return found[1].strip() if found else None


def _model(front_matter: str) -> str | None:
    """Return the model's id, also from a display name such as `Claude Sonnet 4.5 (copilot)`."""
    model = _value(front_matter, "model")
    if not model or model == "inherit":
        return None
    return "-".join(model.partition("(")[0].lower().split()) if " " in model else model
