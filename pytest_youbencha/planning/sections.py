"""Splits an instruction file, or a folder of skills, into sections, and leaves parts of it out."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from markdown_it import MarkdownIt
from markdown_it.token import Token

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.textfile import decode, read_text, rewrite
from pytest_youbencha.core.usage import CHARACTERS_PER_TOKEN
from pytest_youbencha.workspace.project_files import read_file

Edits = dict[Path, bytes | None]
"""New contents for files on this machine. None deletes a file or a folder."""

PREAMBLE = "(preamble)"
_TITLE_CHARS = 60
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_FRONT_MATTER = re.compile(r"(---|\+\+\+)[ \t]*\r?\n[\w#\"'-](?s:.*?)\n(\1|\.\.\.)[ \t]*(\r?\n|\Z)")
_COMMENT = re.compile(r"(?s)<!--.*?-->")
_MARKER = re.compile(r"^\s*([-*+]|\d+[.)])\s+")
_CONTENTS_ENTRY = re.compile(r"\s*(?:[-*+]|\d+[.)])\s+\[[^\]]*\]\(#([^)]+)\)\s*")


@dataclass(frozen=True)
class Rule:
    """A top-level list item, or a paragraph with the code and tables that follow it."""

    text: str
    heading: str = ""
    """The heading that it stands under."""
    lead_in: str = ""
    """The sentence that introduces its list, such as "Never do these:"."""
    line: int = 0
    skill: Path | None = None
    """In a folder, the skill or the file that it is in."""

    @cached_property
    def wording(self) -> tuple[str, ...]:
        """What it shares with its copy in another file."""
        return self.heading, *self.text.split()


@dataclass(frozen=True)
class Section:
    title: str
    """No other section of the file has it."""
    rules: tuple[Rule, ...]
    text: str

    @classmethod
    def of(cls, title: str, rules: Sequence[Rule]) -> "Section":
        lead_ins = dict.fromkeys(rule.lead_in for rule in rules if rule.lead_in)
        return cls(title, tuple(rules), "\n".join([*lead_ins, *(rule.text for rule in rules)]))

    @property
    def tokens(self) -> int:
        """An estimate, since every model counts otherwise."""
        return math.ceil(len(f"{self.title}\n{self.text}") / CHARACTERS_PER_TOKEN)


class Instructions:
    """A file or a folder, as it was when it was read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_folder = path.is_dir()
        self._outlines: dict[Path, _Outline] = {}
        if not path.exists():
            raise ConfigError("does not exist. Name a file such as AGENTS.md", Place(path))
        self.sections = self._skills() if self.is_folder else self._outline(path).sections()
        if len(self.sections) < 2:
            raise ConfigError(
                "has fewer than two sections, list items or skills. To test it as a whole, "
                "delete it and run `yb compare`",
                Place(path),
            )

    def without(self, rules: Collection[Rule], copies: Collection[Path] = ()) -> Edits:
        """Return the edits that take these rules out of it, and out of its copies."""
        if self.is_folder:
            return self._without_skills(rules, copies)
        edits: Edits = {self.path: self._outline(self.path).without(rules)}
        wordings = {rule.wording for rule in rules}
        for path in copies:
            outline = self._outline(path)
            if repeated := [rule for rule in outline.rules if rule.wording in wordings]:
                edits[path] = outline.without(repeated)
        return edits

    def _without_skills(self, rules: Collection[Rule], copies: Collection[Path]) -> Edits:
        """A skill that loses all its rules goes whole, with its scripts."""
        edits: Edits = {}
        for section in self.sections:
            if not (gone := [rule for rule in section.rules if rule in rules]):
                continue
            skill = self.path / section.title
            file = _file_of(skill)
            alike = [p for p in copies if p.name == file.name and read_text(p) == section.text]
            if len(gone) < len(section.rules):
                edits |= {path: self._outline(path).without(gone) for path in {file, *alike}}
            else:
                wholes = (path.parent if skill.is_dir() else path for path in alike)
                edits |= dict.fromkeys([skill, skill.resolve(), *wholes])
        return edits

    def _skills(self) -> list[Section]:
        """Return each skill in the folder. With none there, each Markdown file is a section."""
        skills: list[Path] = []
        for file in sorted([*self.path.glob("*/SKILL.md"), *self.path.glob("*/*/SKILL.md")]):
            if not (file.parent.parent / "SKILL.md").exists():
                skills.append(file.parent)
        sections = []
        for skill in skills or sorted(self.path.glob("*.md")):
            title, text = skill.relative_to(self.path).as_posix(), read_text(_file_of(skill))
            own = self._outline(_file_of(skill)).rules or [Rule(text)]
            rules = [replace(r, heading=f"{title} {r.heading}".strip(), skill=skill) for r in own]
            sections.append(Section(title, tuple(rules), text))
        return sections

    def _outline(self, path: Path) -> "_Outline":
        if path not in self._outlines:
            self._outlines[path] = _Outline(path)
        return self._outlines[path]


def _file_of(skill: Path) -> Path:
    return (skill / "SKILL.md" if skill.is_dir() else skill).resolve()


@dataclass(eq=False)
class _Block:
    """Lines that stay or go together. A block ends where the next one starts."""

    kind: Literal["heading", "lead-in", "rule", "definition", "fixed"]
    start: int
    title: str = ""
    """A heading's text, or the label of a link's definition."""
    level: int = 0
    end: int = 0
    above: list["_Block"] = field(default_factory=list)
    """The headings and the lead-in that it stands under, the outermost first."""

    @property
    def headings(self) -> list["_Block"]:
        return [block for block in (*self.above, self) if block.kind == "heading"]


class _Outline:
    """A Markdown file as rules under headings. All that is not left out stays byte for byte."""

    def __init__(self, path: Path) -> None:
        # This refuses a file that is not text, and says where.
        read_text(path)
        self._raw = read_file(path).content
        self._lines: list[str] = _LINE.findall(decode(self._raw))
        self._blocks = _blocks_of(self._lines)

    @cached_property
    def rules(self) -> dict[Rule, _Block]:
        """A heading with nothing under it is a rule too, as "# Never use pip" is."""
        parents = {parent for block in self._blocks for parent in block.above}
        rules = {}
        for block in self._blocks:
            if block.kind == "rule" or (block.kind == "heading" and block not in parents):
                heading = block.headings[-1].title if block.headings else ""
                lead_in = "".join(self._text(b) for b in block.above if b.kind == "lead-in")
                rules[Rule(self._text(block), heading, lead_in, block.start + 1)] = block
        return rules

    def sections(self) -> list[Section]:
        """Split at every heading that has text of its own, or else at every rule."""
        groups: dict[tuple[_Block, ...], list[Rule]] = {}
        for rule, block in self.rules.items():
            groups.setdefault(tuple(block.headings), []).append(rule)
        if len(groups) < 2:
            return _numbered([Section.of(_title_of(rule), [rule]) for rule in self.rules])
        uses = Counter(headings[-1].title for headings in groups if headings)
        sections = []
        for headings, rules in groups.items():
            titles = [heading.title for heading in headings] or [PREAMBLE]
            title = " > ".join(titles[-2:]) if uses[titles[-1]] > 1 else titles[-1]
            sections.append(Section.of(title or _title_of(rules[0]), rules))
        return _numbered(sections)

    def without(self, rules: Collection[Rule]) -> bytes:
        """Leave out the rules, and all that only served them: headings, contents and links."""
        starts = {rule.line for rule in rules}
        gone = {block for rule, block in self.rules.items() if rule.line in starts}
        needed = {b for block in self.rules.values() if block not in gone for b in block.above}
        gone |= {parent for block in gone for parent in block.above} - needed
        left = [block for block in self._blocks if block not in gone]
        anchors = _anchors(gone) - _anchors(left)
        kept_text, gone_text = self._prose(left), self._prose(gone)
        lines = []
        for block in left:
            label = f"[{block.title}]".casefold()
            if block.kind == "definition" and label in gone_text and label not in kept_text:
                continue
            for line in self._lines[block.start : block.end]:
                entry = _CONTENTS_ENTRY.fullmatch(line)
                if not (entry and entry[1].lower() in anchors):
                    lines.append(line)
            # The blank line that ends a list belongs to its last item.
            lines += self._blank_after(block, gone)
        while gone and lines and not lines[-1].strip() and self._lines[-1].strip():
            lines.pop()
        return rewrite(self._raw, lambda _: "".join(lines))

    def _blank_after(self, block: _Block, gone: Collection[_Block]) -> list[str]:
        """Return the blank line that kept a block apart from what now follows it, if it is gone."""
        last = block
        for following in self._blocks[self._blocks.index(block) + 1 :]:
            if following not in gone:
                break
            last = following
        own, other = self._lines[block.end - 1], self._lines[last.end - 1]
        return [other] if own.strip() and not other.strip() else []

    def _text(self, block: _Block) -> str:
        lines = self._lines[block.start : block.end]
        return "\n".join(line.rstrip("\r\n") for line in lines).strip()

    def _prose(self, blocks: Collection[_Block]) -> str:
        return " ".join(self._text(b) for b in blocks if b.kind != "definition").casefold()


def _blocks_of(lines: Sequence[str]) -> list[_Block]:
    text = "".join(lines)
    skipped = 0
    if front_matter := _FRONT_MATTER.match(text):
        skipped = len(_LINE.findall(front_matter[0]))
    found: dict[str, Any] = {}
    tokens = MarkdownIt().enable("table").parse("\n" * skipped + "".join(lines[skipped:]), found)
    blocks = list(_blocks_in(tokens))
    for label, definition in found.get("references", {}).items():
        start = definition["map"][0]
        if not any(t.map and t.map[0] <= start < t.map[1] for t in tokens):
            blocks.append(_Block("definition", start, label))
    blocks.sort(key=lambda block: block.start)
    if lines and (not blocks or blocks[0].start):
        blocks.insert(0, _Block("fixed", 0))
    ends = [*(block.start for block in blocks[1:]), len(lines)]
    for block, end in zip(blocks, ends, strict=False):
        block.end = end
    return blocks


def _blocks_in(tokens: Sequence[Token]) -> Iterator[_Block]:
    """Yield the blocks that start at these tokens. What lies in a list or a quote starts none."""
    headings: list[_Block] = []
    lead_in: list[_Block] = []
    last = _Block("fixed", 0)
    introduces = False
    for index, token in enumerate(tokens):
        is_item = token.type == "list_item_open" and token.level == 1
        if not token.map or (token.level and not is_item):
            continue
        start = token.map[0]
        if token.type == "heading_open":
            level = int(token.tag[1:])
            headings = [heading for heading in headings if heading.level < level]
            last = _Block("heading", start, _plain(tokens[index + 1]), level, above=headings)
            headings = [*headings, last]
        elif token.type.endswith("_list_open"):
            lead_in = []
            if introduces:
                last.kind, lead_in = "lead-in", [last]
            continue
        elif is_item:
            last = _Block("rule", start, above=[*headings, *lead_in])
        elif token.type == "html_block" and not _COMMENT.sub("", token.content).strip():
            # Tools mark the part of a file that they generate with comments.
            last = _Block("fixed", start)
        elif token.type == "paragraph_open" or (last.kind != "rule" and token.type != "hr"):
            last = _Block("rule", start, above=headings)
        else:
            introduces = False
            continue
        is_paragraph = token.type == "paragraph_open"
        introduces = is_paragraph and tokens[index + 1].content.rstrip("*_").endswith(":")
        yield last


def _plain(inline: Token) -> str:
    parts = (" " if t.type == "softbreak" else t.content for t in inline.children or ())
    return " ".join(_COMMENT.sub("", "".join(parts)).split())


def _anchors(blocks: Collection[_Block]) -> set[str]:
    """Return the anchors that GitHub gives the headings among these blocks."""
    titles = (block.title.lower() for block in blocks if block.kind == "heading")
    return {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}


def _title_of(rule: Rule) -> str:
    words = " ".join(_MARKER.sub("", rule.text).split())
    short = textwrap.shorten(words, _TITLE_CHARS, placeholder=" ...")
    return words[:_TITLE_CHARS] if short == "..." else short


def _numbered(sections: Sequence[Section]) -> list[Section]:
    """Tell sections with one title apart by their lines."""
    uses = Counter(section.title for section in sections)
    return [
        replace(s, title=f"{s.title} (line {s.rules[0].line})") if uses[s.title] > 1 else s
        for s in sections
    ]
