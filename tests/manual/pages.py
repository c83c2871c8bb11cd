"""The manual as tests read it.

A fenced block whose first line is a comment with a file's name is that file. On the pages that are
followed step by step, `sh` blocks are run, and `console` blocks, which install things, are not.
"""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
    ROOT / "example_suites/README.md",
]

_FENCED = re.compile(r"^( *)(`{3,})(\w*)\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)
_FILE_NAME = re.compile(r"(?:#|//) ([\w.~/-]*(?:\.\w+|Jenkinsfile))\n")


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    text: str

    @property
    def file(self):
        found = _FILE_NAME.match(self.text)
        return found and found[1]

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks(page):
    text = (ROOT / page).read_text()
    return [
        Block(
            ROOT / page,
            text.count("\n", 0, found.start()) + 1,
            found[3],
            re.sub(f"(?m)^{found[1]}", "", found[4]),
        )
        for found in _FENCED.finditer(text)
    ]


def files(page):
    return {block.file: block.text for block in blocks(page) if block.file}


def prose(page):
    return _FENCED.sub("", page.read_text())


def sections_of(page):
    """The text under each heading, with its subsections, by anchor. "" is the whole page."""
    text = page.read_text()
    # A comment in a block is no heading. The length stays, so places in one text are the other's.
    outside_blocks = _FENCED.sub(lambda block: " " * len(block[0]), text)
    headings = list(re.finditer(r"(?m)^(#+) (.+)", outside_blocks))
    sections = {"": text}
    for index, heading in enumerate(headings):
        ends = (h.start() for h in headings[index + 1 :] if len(h[1]) <= len(heading[1]))
        anchor = re.sub(r"[^\w -]", "", heading[2].lower()).replace(" ", "-")
        sections.setdefault(anchor, text[heading.start() : next(ends, None)])
    return sections
