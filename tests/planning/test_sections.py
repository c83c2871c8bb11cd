"""Splitting an instruction file, and leaving parts of it out."""

import itertools
import subprocess

import pytest

from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.planning.edits import group_of, half_of
from pytest_youbencha.planning.sections import Instructions
from pytest_youbencha.workspace.file_patches import edits_in, patch_of
from tests.support.repos import Repo, write_files

GUIDE = """\
---
# not a heading
applyTo: "**"
---
Read this first.

# Guide

- [Build](#build)
- [Front end](#front-end)

## Build

Run this:

```sh
# no heading either
make
```

> # Nor this

## Back end

### Tests

Never:

- mock the database
- sleep

## Front end

See [the docs][docs].

### Tests

Use `vitest`.

Style
-----

Tabs.

[docs]: https://example.com/front
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "AGENTS.md"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Instructions(path)

    return read


def titles(instructions):
    return [section.title for section in instructions.sections]


def without(instructions, *names):
    rules = [rule for s in instructions.sections if s.title in names for rule in s.rules]
    return instructions.without(rules)[instructions.path]


def test_a_file_is_split_at_the_headings_that_a_markdown_parser_sees(read):
    assert titles(read(GUIDE)) == [
        *("(preamble)", "Guide", "Build", "Back end > Tests", "Front end", "Front end > Tests"),
        "Style",
    ]


def test_a_section_takes_its_heading_its_entry_in_the_contents_and_its_links_with_it(read):
    guide = read(GUIDE)

    left = without(guide, "Back end > Tests", "Front end", "Front end > Tests").decode()

    for trace in ("Back end", "Never", "database", "ront", "vitest", "Tests"):
        assert trace not in left
    assert "- [Build](#build)\n\n## Build\n" in left
    assert left.endswith("> # Nor this\n\nStyle\n-----\n\nTabs.\n")


def test_a_heading_stays_while_a_section_under_it_does(read):
    left = without(read(GUIDE), "Front end").decode()

    assert "## Front end\n\n### Tests\n\nUse `vitest`." in left
    assert "the docs" not in left


def test_front_matter_is_in_every_draw_and_each_section_only_in_its_own(read):
    guide = read(GUIDE)
    marks = ("this first", "(#build)", "\nmake\n", "- sleep", "the docs", "vitest", "Tabs")
    own = dict(zip(titles(guide), marks, strict=True))
    del own["Guide"]

    for size in range(len(own) + 1):
        for withheld in itertools.combinations(own, size):
            left = without(guide, *withheld).decode()
            assert left.startswith('---\n# not a heading\napplyTo: "**"\n---\n')
            assert [title for title in own if own[title] not in left] == list(withheld)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_keeps_its_encoding_and_line_endings(read, encoding, newline):
    def saved(text):
        return text.replace("\n", newline).encode(encoding)

    clean = read(GUIDE)
    expected = without(clean, "(preamble)", "Build").decode()
    other = read(saved(GUIDE))

    assert other.sections == clean.sections
    assert without(other) == saved(GUIDE)
    assert without(other, "(preamble)", "Build") == saved(expected)


def test_a_file_with_one_heading_or_none_is_split_at_its_list_items_and_paragraphs(read):
    rules = read("# Rules\n\n- Use uv.\n  - Not pip.\n- Be brief.\n\nRun:\n\n    make\n\nAsk.")

    assert titles(rules) == ["Use uv. - Not pip.", "Be brief.", "Run: make", "Ask."]
    assert without(rules, "Be brief.") == (
        b"# Rules\n\n- Use uv.\n  - Not pip.\n\nRun:\n\n    make\n\nAsk."
    )


def test_equal_titles_are_told_apart_and_a_bare_heading_is_a_section(read):
    rules = read("## Notes\nOne.\n## Notes\nOne.\n## Never use pip\n")

    assert titles(rules) == ["Notes (line 2)", "Notes (line 4)", "Never use pip"]
    assert without(rules, "Notes (line 2)") == b"## Notes\nOne.\n## Never use pip\n"


def test_a_rule_leaves_another_file_that_repeats_it(read, tmp_path):
    rules = read("# Agents\n## Build\nUse make.\n## Style\nTabs.\n")
    other = tmp_path / "CLAUDE.md"
    other.write_text("# Claude\n## Build\nUse\nmake.\n## Own\nMine.\n")

    edits = rules.without(rules.sections[0].rules, [other])

    assert edits[other] == b"# Claude\n## Own\nMine.\n"
    assert other not in rules.without(rules.sections[1].rules, [other])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "fewer than two"),
        (b"# A\nOne.\n", "fewer than two"),
        (b"a\n\n\xe9 b", "3: is not valid"),
    ],
)
def test_a_file_that_cannot_be_split_is_refused(read, content, cause):
    with pytest.raises(ConfigError, match=cause):
        read(content)


@pytest.mark.parametrize("attempts", range(2, 14))
def test_each_section_is_in_half_of_the_attempts_of_every_group(attempts):
    groups = {group_of(attempt, attempts) for attempt in range(1, attempts + 1)}

    assert sorted(a for group in groups for a in group) == list(range(1, attempts + 1))
    for group, seed in itertools.product(groups, "abc"):
        assert len(group) > 1
        assert abs(2 * len(half_of(group, seed)) - len(group)) <= 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_git_applies_the_patch_of_any_edits(tmp_path, encoding):
    root = tmp_path / "project"
    write_files(root, {"skills/a b/SKILL.md": "a\n", "skills/c/SKILL.md": "c\n"})
    (root / "AGENTS.md").write_bytes("one\r\ntwo\r\nthree".encode(encoding))
    shorter = "one\r\nthree".encode(encoding)
    edits = {root / "AGENTS.md": shorter, root / "skills/a b": None, root / "new.md": b"new\n"}
    patch = tmp_path / "edit.patch"

    patch.write_bytes(patch_of(edits, root))

    assert edits_in(patch, root) == {
        root / "AGENTS.md": shorter,
        root / "skills/a b/SKILL.md": None,
        root / "new.md": b"new\n",
    }
    subprocess.run(["git", "apply", patch], cwd=root, check=True)
    assert (root / "AGENTS.md").read_bytes() == shorter
    assert [path.name for path in (root / "skills").iterdir()] == ["c"]


def test_a_patch_is_read_in_a_folder_that_lies_inside_another_repository(tmp_path):
    root = Repo(tmp_path / "outer", {"inner/AGENTS.md": "Old.\n"}).path.resolve() / "inner"
    edits = {root / "AGENTS.md": b"New.\n"}
    patch = tmp_path / "edit.patch"
    patch.write_bytes(patch_of(edits, root))

    assert edits_in(patch, root) == edits
