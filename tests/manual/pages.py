"""The manual as tests read it.

A fenced block whose first line is a comment with a file's name is that file. On the pages that are
followed step by step, `sh` blocks are run, and `console` blocks, which install things, are not.
"""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "example_suites/README.md"]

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
