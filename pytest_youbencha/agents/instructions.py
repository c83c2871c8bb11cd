"""The files of a project that instruct an agent, and which of them each CLI reads.

The tables were found by running the pinned CLIs on a checkout with a marker in every such file,
and looking for the markers in what they sent to the model.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from posixpath import basename

from pytest_youbencha.workspace.change import Globs

INSTRUCTION_FILES = (
    "AGENTS.md",
    "AGENTS.override.md",
    "CLAUDE.md",
    "CLAUDE.local.md",
    "GEMINI.md",
    ".agents/",
    ".claude/",
    ".codex/",
    ".gemini/",
    ".opencode/",
    "**/.github/copilot-instructions.md",
    "**/.github/instructions/",
    "/.github/agents/",
    "/.github/hooks/",
    "/.github/skills/",
    "/.github/mcp.json",
    "/.mcp.json",
    "/opencode.json",
    "/opencode.jsonc",
)
"""All that the five CLIs read. It is in the fingerprint of a trial under `--yb-instructions`."""


@dataclass(frozen=True)
class InstructionFiles:
    """The instruction files that one agent loads by itself."""

    patterns: tuple[str, ...] = ()
    """They are written as in `.gitignore`."""
    fallback: str | None = None
    """A file of this name is read only when none of `preferred` exists."""
    preferred: tuple[str, ...] = ()

    @cached_property
    def _globs(self) -> Globs:
        return Globs(self.patterns)

    def includes(self, path: str, files: Collection[str]) -> bool:
        """Whether the agent loads `path` in a checkout that holds `files`."""
        if basename(path) == self.fallback:
            return self.hidden_by(path, files) is None
        return path in self._globs

    def hidden_by(self, path: str, files: Collection[str]) -> str | None:
        """The file beside `path` that the agent reads in its place."""
        if basename(path) != self.fallback:
            return None
        folder = path.removesuffix(basename(path))
        return next((folder + name for name in self.preferred if folder + name in files), None)


NONE = InstructionFiles()
CLAUDE_CODE = InstructionFiles(
    ("CLAUDE.md", "CLAUDE.local.md", ".claude/", "/.mcp.json"),
    fallback="AGENTS.md",
    preferred=("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"),
)
CODEX = InstructionFiles(
    ("AGENTS.override.md", ".agents/", ".codex/"),
    fallback="AGENTS.md",
    preferred=("AGENTS.override.md",),
)
COPILOT = InstructionFiles(
    (
        *("AGENTS.md", "CLAUDE.md", "GEMINI.md", ".agents/", ".github/", "/.mcp.json"),
        *("**/.claude/**", "!**/.claude/CLAUDE.md"),
    )
)
GEMINI = InstructionFiles(("GEMINI.md", ".agents/", ".gemini/"))
OPENCODE = InstructionFiles(
    (
        "AGENTS.md",
        ".agents/",
        ".opencode/",
        "/.claude/skills/",
        "/opencode.json",
        "/opencode.jsonc",
    ),
    fallback="CLAUDE.md",
    preferred=("AGENTS.md",),
)
