"""The judge's tree: the agent's work, under instructions that the agent had no hand in."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from pytest_youbencha.agents.definitions import find_definition
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.trial import Task
from pytest_youbencha.evaluators.filter_edits import filter_edits
from pytest_youbencha.workspace.change import LINK, Entry, Globs
from pytest_youbencha.workspace.scan import folders_of, scan
from pytest_youbencha.workspace.trees import Change

REVIEW_FOLDER = ".youbencha-review"
_READ_AS_INSTRUCTIONS = """
    agents.md agents.*.md agent.md claude.md claude.*.md gemini.md context.md
    .claude .claude-plugin .codex .gemini .opencode .agents .copilot .cursor .cursorrules
    **/.github/agents **/.github/chatmodes **/.github/copilot* **/.github/extensions
    **/.github/hooks **/.github/instructions **/.github/prompts **/.github/skills
"""
# These start programs, point a CLI at another server, or hide files from its search.
_READ_AS_SETTINGS = """
    opencode.json opencode.jsonc .mcp.json .lsp.json **/.github/mcp.json **/.github/lsp.json
    **/.vscode/mcp.json /.env /.env.local /bunfig.toml .geminiignore .ignore .rgignore .gitignore
"""
_INSTRUCTIONS = Globs(_READ_AS_INSTRUCTIONS.split())
_SETTINGS = Globs([*_READ_AS_SETTINGS.split(), f"/{REVIEW_FOLDER}"])
_IMPORT = re.compile(rb"(?<![\w`])@([\w./-]*\w)")


def review_tree(change: Change, definitions: Mapping[str, Path]) -> tuple[str, list[str]]:
    """The tree, and the paths in it that are not as the agent left them.

    `definitions` are the project's folders of named agents, by their place in the tree.
    """
    trees, files = change.trees, change.trees.entries(change.start)
    included = _included(change, files)

    def reason_against(path: str) -> str | None:
        lower = path.lower()
        steers = lower in _INSTRUCTIONS or lower in _SETTINGS or lower.split("/")[-1] == ".github"
        return "instructions" if steers or included & {path, *folders_of([path])} else None

    kept = filter_edits(change, reason_against)
    edits = kept.edits
    for place, folder in definitions.items():
        edits |= {path: None for path in files if path.startswith(f"{place}/")}
        added = trees.add_files(folder, scan(folder, ()).files)
        edits |= {f"{place}/{path}": entry for path, entry in added.items()}
    return trees.edited(change.start, edits), list(kept.left_out)


def _included(change: Change, files: Mapping[str, Entry]) -> set[str]:
    """What the start's instruction files take in, by `@path` or by being a link."""
    pending = [path for path in files if path.lower() in _INSTRUCTIONS]
    found: set[str] = set()
    while pending:
        texts = [p for p in pending if files[p].mode == LINK or p.endswith((".md", ".txt"))]
        contents = change.trees.contents([files[path].blob for path in texts]) if texts else {}
        named = {
            posixpath.normpath(
                posixpath.join(posixpath.dirname(path), name.decode(errors="replace"))
            )
            for path in texts
            for name in _names(files[path], contents[files[path].blob])
        }
        pending = [path for path in named - found if path in files]
        found |= named
    return found


def _names(entry: Entry, content: bytes) -> list[bytes]:
    return [content] if entry.mode == LINK else _IMPORT.findall(content)


def definitions_of(task: Task, folders: Iterable[str]) -> dict[str, Path]:
    return {folder: source for folder in folders if (source := task.nearest(folder))}


def defines(definitions: Mapping[str, Path], name: str) -> bool:
    for folder in definitions.values():
        with suppress(ConfigError):
            find_definition(name, folder.parent, [folder.name])
            return True
    return False
