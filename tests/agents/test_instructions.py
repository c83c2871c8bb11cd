"""What planning takes a CLI to read is what the real CLI sends to its model."""

import re

import pytest

from pytest_youbencha.core.errors import Failure
from pytest_youbencha.core.trial import CopyIn, Variant
from pytest_youbencha.workspace.project_files import FileContent
from tests.support.model_server import Read, Say

pytestmark = pytest.mark.real_tools

SKILL = "---\nname: notes\ndescription: mark_description\n---\nDo it.\n"
LONG = {"AGENTS.md": f"mark_top\n{'x' * 33000}\nmark_end", ".agents/skills/notes/SKILL.md": SKILL}
ALL_OF_IT = "project_doc_max_bytes = 65536\nfeatures.omit_skill_descriptions = false\n"
NESTED = {"pkg/AGENTS.md": "mark_nested", "GEMINI.md": "mark_gemini"}


def marks(text):
    return set(re.findall(r"mark_\w+", text))


@pytest.mark.parametrize(
    ("kind", "files", "expected"),
    [
        ("codex", LONG, "top"),
        ("codex", LONG | {".codex/config.toml": ALL_OF_IT}, "top end description"),
        (
            "codex",
            {".codex/config.toml": "model_instructions_file = '../a.md'", "a.md": "mark_named"},
            "named",
        ),
        ("claude-code", NESTED | {"CLAUDE.md": "mark_top"}, "top"),
        ("claude-code", NESTED | {"AGENTS.md": "mark_top"}, "top nested"),
        (
            "opencode",
            {
                "opencode.jsonc": '{"instructions": ["rules/*.{md,txt}",]} // Ours.',
                "rules/a.txt": "mark_named",
                "AGENTS.md": "mark_top",
                "CONTEXT.md": "mark_hidden",
                "pkg/CONTEXT.md": "mark_nested",
            },
            "named top nested",
        ),
        (
            "gemini-cli",
            NESTED
            | {
                ".gemini/settings.json": '{"context": {"fileName": "RULES.md"}}',
                "pkg/RULES.md": "mark_named",
            },
            "named gemini",
        ),
    ],
    ids=["cut", "whole", "named", "hidden", "nested", "opencode", "gemini"],
)
def test_the_table_says_what_the_cli_sends(bench, model_server, kind, files, expected):
    bench.repo.commit(files | {"pkg/app.py": "x = 1\n"})
    model_server.script(Read("pkg/app.py"), Say("Done."))
    agent = bench.agent(kind)

    bench.run(agent)

    contents = {path: FileContent(text.encode()) for path, text in files.items()}
    seen = " ".join(
        file.content.decode() for file in agent.instruction_files.seen(contents).values()
    )
    sent = marks(model_server.requests[-1].text)
    assert sent == marks(seen) == {f"mark_{name}" for name in expected.split()}


@pytest.mark.parametrize("by_default", [True, False])
def test_a_server_in_todays_files_must_start_only_if_they_were_asked_for(bench, by_default):
    bench.repo.commit({".mcp.json": '{"mcpServers": {"broken": {"command": "false"}}}'})
    agent = bench.agent("claude-code")
    copied = (CopyIn(bench.tree / ".mcp.json", ".mcp.json"),)
    agent.variant = Variant("", copy_in=copied, today_by_default=by_default, former=Variant(""))

    fault = bench.run(agent).fault

    assert (fault and fault.kind) == (None if by_default else Failure.MCP_SERVER)
