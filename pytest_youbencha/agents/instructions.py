"""The files of a project that instruct an agent, and what each CLI sees of them.

The tables were found by running the pinned CLIs on a checkout with a marker in every such file,
and looking for the markers in what they sent to the model.
"""

import posixpath
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import PurePosixPath
from urllib.parse import unquote

from markdown_it import MarkdownIt

from pytest_youbencha.agents.jsonvalue import Json
from pytest_youbencha.core.shell import read_shell
from pytest_youbencha.core.textfile import decode
from pytest_youbencha.workspace.change import Globs
from pytest_youbencha.workspace.project_files import FileContent, Files

ALWAYS_REPLACED = (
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
"""These patterns are in the fingerprint of stored trials, so a new one goes in the list below."""
INSTRUCTION_FILES = (
    *ALWAYS_REPLACED,
    "CONTEXT.md",
    "/.geminiignore",
    "/.github/copilot/",
    "/.github/lsp.json",
)
"""All that the five CLIs look for in a checkout."""

_INSTRUCTIONS = Globs(INSTRUCTION_FILES)
_SPELLING = {name.lower(): name for pattern in INSTRUCTION_FILES for name in pattern.split("/")}

_MARKDOWN = (".md", ".mdx", ".mdc", ".markdown")
_PROSE = (*_MARKDOWN, ".txt", ".rst")
_BUILD_FILE = re.compile(r"(requirements|constraints|CMakeLists).*\.txt$")
_IMPORT = re.compile(r"(?<![^\s(])@((?:\\ |[^\s@`)])+)")
_CODE = re.compile(r"(?ms)^ *```.*?^ *```|`[^`\n]*`")
_PROJECT_VARIABLE = re.compile(r"(\$\w+|\$\{[^}]*\}|\$\(git rev-parse --show-toplevel\))/")
_RUNS_TYPESCRIPT = ("tsx", "bun", "deno")
_CODEX_FILE_KEYS = ("model_instructions_file", "experimental_compact_prompt_file")
_SKILL_DESCRIPTION = re.compile(
    rb"\A(---\r?\n(?:(?!---).*\n)*?description:)[ \t]*\S.*\n(?:[ \t].*\n)*"
)


def is_instruction_file(path: str, *, ignore_case: bool = False) -> bool:
    """Whether one of the CLIs looks for a file at this path."""
    # Matching the patterns is slow, and a large tree has few paths with any of these names.
    if _SPELLING.keys().isdisjoint(path.lower().split("/")):
        return False
    return (as_looked_for(path) if ignore_case else path) in _INSTRUCTIONS


def as_looked_for(path: str) -> str:
    """Spell a path as the CLIs do. Where case is ignored, they find `agents.md` as `AGENTS.md`."""
    return "/".join(_SPELLING.get(name.lower(), name) for name in path.split("/"))


def pattern_for(path: str) -> str:
    """Return the pattern that matches this one path."""
    return re.sub(r"[\\*?\[]", r"\\\g<0>", f"/{path}")


def imports_of(path: str, file: FileContent) -> Iterator[str]:
    """Yield the prose that a file imports with `@path`.

    Imported code and settings stay as each checkout has them: today's could hold the fix.
    """
    if not path.endswith(_PROSE):
        return
    for written in _IMPORT.findall(_CODE.sub("", decode(file.content))):
        name = written.replace("\\ ", " ").partition("#")[0].rstrip(".,;:!?")
        if _is_prose(name) and (target := path_from(posixpath.dirname(path), name)):
            yield target


def links_of(path: str, file: FileContent) -> list[str]:
    """Return the targets of a file's Markdown links to local prose, as they are written."""
    return _links_in(file.content) if path.lower().endswith(_MARKDOWN) else []


@lru_cache(maxsize=1024)
def _links_in(markdown: bytes) -> list[str]:
    targets = []
    for block in MarkdownIt().parse(decode(markdown)):
        for token in block.children or ():
            if token.type == "link_open":
                target = unquote(re.split("[#?]", str(token.attrs["href"]))[0])
                if _is_prose(target) and not re.match(r"\w+:|//", target):
                    targets.append(target)
    return targets


def path_from(folder: str, name: str) -> str | None:
    """Return the path in the checkout of a name written in `folder`. None if it is outside."""
    path = posixpath.normpath(posixpath.join(folder, name))
    return None if name.startswith("~") or path.startswith(("/", "../")) else path


def named_by_settings(path: str, file: FileContent) -> list[str]:
    """Return patterns for the files that a CLI's settings make it load or run."""
    if not path.endswith((".json", ".jsonc", ".toml")) or not is_instruction_file(path):
        return []
    settings, folder = _parsed(path, file), posixpath.dirname(path)
    file_names, globs, paths = [], [], []
    if posixpath.basename(path).startswith("opencode."):
        globs = _texts(settings["instructions"]) + _texts(settings["skills"]["paths"])
        included = re.findall(r"\{file:([^}]+)\}", decode(file.content))
        # Other included files may hold a key.
        paths = [path_from(folder, name) for name in included if _is_prose(name)]
    elif folder.endswith(".gemini"):
        file_names = _texts(settings["context"]["fileName"]) + _texts(settings["contextFileName"])
    elif folder.endswith(".codex"):
        file_names = _texts(settings["project_doc_fallback_filenames"])
        named = [settings[key].text for key in _CODEX_FILE_KEYS]
        named += [agent["config_file"].text for _, agent in settings["agents"].items()]
        paths = [path_from(folder, name) for name in named if name]
    for command in _commands_in(settings["hooks"]):
        paths += [path_from("", script) for script in _scripts_run_by(command)]
    inside = [path_from("", glob) for written in globs for glob in _without_braces(written)]
    return [
        *(pattern_for(name)[1:] for name in file_names if path_from("", name)),
        *(f"/{glob}" for glob in inside if glob and glob != "." and ":" not in glob),
        *(pattern_for(named) for named in paths if named and named != "."),
    ]


def _scripts_run_by(code: str) -> Iterator[str]:
    """Yield the files that shell code runs, directly or through an interpreter."""
    for command in read_shell(code).all_commands():
        script = command.script
        if script is command.words[0] and command.program in _RUNS_TYPESCRIPT:
            script = next((w for w in command.words[1:] if not w.text.startswith("-")), None)
        name = _PROJECT_VARIABLE.sub("./", script.text) if script else ""
        if re.fullmatch(r"[\w./-]*[./][\w./-]+", name):
            yield name


def _is_prose(name: str) -> bool:
    return name.lower().endswith(_PROSE) and not _BUILD_FILE.search(name)


def _parsed(path: str, file: FileContent) -> Json:
    if not path.endswith(".toml"):
        return Json.parse_settings(decode(file.content))
    try:
        return Json(tomllib.loads(decode(file.content)))
    except tomllib.TOMLDecodeError:
        return Json()


def _texts(setting: Json) -> list[str]:
    """Read a setting that is one text or a list of them."""
    return [item.text for item in (setting, *setting) if item.text]


def _commands_in(hooks: Json) -> Iterator[str]:
    for key, value in hooks.items():
        if key in ("command", "bash") and value.text:
            yield value.text
        yield from _commands_in(value)
    for item in hooks:
        yield from _commands_in(item)


def _without_braces(glob: str) -> list[str]:
    """Expand `*.{md,txt}`, which a pattern as in `.gitignore` cannot say."""
    found = re.fullmatch(r"(.*)\{([^{}]*)\}(.*)", glob)
    if not found:
        return [glob]
    start, choices, end = found.groups()
    return [whole for one in choices.split(",") for whole in _without_braces(start + one + end)]


@dataclass(frozen=True)
class InstructionFiles:
    """The instruction files that one agent loads by itself."""

    patterns: tuple[str, ...] = ()
    """They are written as in `.gitignore`."""
    preferred: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """A file with a key's name is read only when none of these files is beside it."""
    top_decides: bool = False
    """A preferred file at the top of the checkout has that effect in every folder."""

    @cached_property
    def _globs(self) -> Globs:
        return Globs(self.patterns)

    def seen(self, files: Files, prompt: str = "") -> dict[str, FileContent]:
        """Return what can reach the model of these files.

        That is what the CLI loads, and what the prompt or a loaded file points to. Any other file
        is one that the model may come across, unless only unread instruction files point to it.
        """
        instructions = {path: files[path] for path in files if is_instruction_file(path)}
        loaded = {}
        for path in instructions:
            if path in self._globs and not self.hidden_by(path, files):
                loaded[path] = self.sent_part(path, files)
        loaded |= {path: files[path] for path in files if path in prompt}
        ordinary = files.keys() - _with_files_pointed_to(instructions, files).keys()
        return _with_files_pointed_to(loaded, files) | {path: files[path] for path in ordinary}

    def sent_part(self, path: str, files: Files) -> FileContent:
        """Return the part of a loaded file that the CLI passes on."""
        return files[path]

    def why_unread(self, path: str, files: Files) -> str:
        """Say why an edit to this file does not reach the model, and what would."""
        if other := self.hidden_by(path, files):
            return f"It reads {other} in place of {path}: refer to it from there"
        return "Put the text in a file that it does read, or refer to it from one"

    def hidden_by(self, path: str, files: Collection[str]) -> str | None:
        """Return the file that the agent reads in place of `path`."""
        folder, name = posixpath.split(path)
        for place in (folder, "") if self.top_decides else (folder,):
            for other in self.preferred.get(name, ()):
                if posixpath.join(place, other) in files:
                    return posixpath.join(place, other)
        return None


class _CodexFiles(InstructionFiles):
    """Codex cuts off a long `AGENTS.md`, and lists skills without their descriptions."""

    def sent_part(self, path: str, files: Files) -> FileContent:
        file = files[path]
        if path in ("AGENTS.md", "AGENTS.override.md"):
            return replace(file, content=file.content[: self._max_bytes(files)])
        omits = self._settings(files)["features"]["omit_skill_descriptions"].value is not False
        if omits and path.endswith("/SKILL.md"):
            return replace(file, content=_SKILL_DESCRIPTION.sub(rb"\1\n", file.content))
        return file

    def why_unread(self, path: str, files: Files) -> str:
        if path not in files or path not in self._globs or self.hidden_by(path, files):
            return super().why_unread(path, files)
        if path.endswith("/SKILL.md"):
            return (
                "It lists skills without their descriptions, unless .codex/config.toml sets "
                "features.omit_skill_descriptions = false"
            )
        return (
            f"It reads only the first {self._max_bytes(files):,} bytes: shorten the file, or raise "
            f"project_doc_max_bytes in .codex/config.toml"
        )

    def _max_bytes(self, files: Files) -> int:
        limit = self._settings(files)["project_doc_max_bytes"].count
        return 32 * 1024 if limit is None else limit

    def _settings(self, files: Files) -> Json:
        path = ".codex/config.toml"
        return _parsed(path, files[path]) if path in files else Json()


def _with_files_pointed_to(start: Files, files: Files) -> dict[str, FileContent]:
    """Add the files that these import, name in a setting, or mention, as in "see docs/style.md"."""
    reached = dict(start)
    pending = list(start)
    while pending and len(reached) < len(files):
        path = pending.pop()
        file = reached[path]
        imported, named = set(imports_of(path, file)), Globs(named_by_settings(path, file))
        text = decode(file.content)
        for target in imported:
            # `@AGENTS.md` means that one file, and not every file of the name.
            text = text.replace(f"@{target}", "")
        text += " ".join(links_of(path, file))
        for other in files.keys() - reached.keys():
            if other in imported or other in named or _is_mentioned(other, text):
                reached[other] = files[other]
                pending.append(other)
    return reached


def _is_mentioned(path: str, text: str) -> bool:
    """Whether the text names the file, or a folder such as `.claude/skills` that holds it."""
    if posixpath.basename(path) in text:
        return True
    folders = PurePosixPath(path).parents[:-1] if path.startswith(".") else ()
    return any(re.search(rf"{re.escape(str(folder))}/?(?![\w/-])", text) for folder in folders)


NONE = InstructionFiles()
CLAUDE_CODE = InstructionFiles(
    ("AGENTS.md", "CLAUDE.md", "CLAUDE.local.md", ".claude/", "/.mcp.json"),
    preferred={"AGENTS.md": ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")},
    top_decides=True,
)
CODEX = _CodexFiles(
    ("AGENTS.md", "AGENTS.override.md", ".agents/", ".codex/"),
    preferred={"AGENTS.md": ("AGENTS.override.md",)},
)
COPILOT = InstructionFiles(
    (
        *("AGENTS.md", "CLAUDE.md", "GEMINI.md", ".agents/", ".github/", "/.mcp.json"),
        *("**/.claude/**", "!**/.claude/CLAUDE.md"),
    )
)
GEMINI = InstructionFiles(("GEMINI.md", ".agents/", ".gemini/", "/.geminiignore"))
OPENCODE = InstructionFiles(
    (
        *("AGENTS.md", "CLAUDE.md", "CONTEXT.md", ".agents/", ".opencode/", "/.claude/skills/"),
        *("/opencode.json", "/opencode.jsonc"),
    ),
    preferred={"CLAUDE.md": ("AGENTS.md",), "CONTEXT.md": ("AGENTS.md", "CLAUDE.md")},
)
