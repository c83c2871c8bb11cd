"""Reads shell code for what it does to files, and for which parts of it are only text.

Codex reads a file with `sed -n`, where Claude Code has a tool. A rule means the same for both only
if both count. Nothing is run here, so what a script or `make` does inside is not seen.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

Span = tuple[int, int]

_SHELLS = {"sh", "bash", "zsh", "dash", "ksh"}
_SHOW_FILES = {
    *("cat", "tac", "nl", "head", "tail", "less", "more", "bat", "cut", "sort", "uniq"),
    *("diff", "strings", "od", "xxd", "hexdump", "base64", "fold", "paste", "column", "rev"),
}
_PATTERN_FIRST = {"sed", "awk", "gawk", "jq", "yq", "grep", "egrep", "fgrep", "rg", "ag"}
_WRITE_FILES = {"tee", "touch", "rm", "truncate", "mv"}
_ONLY_LOOK = {"ls", "find", "stat", "test", "wc", "which", "type", "file", "du", "tree", "pwd"}
_NO_READING = {"mkdir", "rmdir", "chmod", "ln", "sleep", "true", "export"}
_GIT_NO_READING = {"add", "commit", "status", "checkout", "restore", "ls-files", "rm", "mv", "push"}
_GIVES_PATTERN = {"-e", "--regexp", "--expression"}
_TAKES_VALUE = {
    **dict.fromkeys(("head", "tail"), ("-n", "-c")),
    **dict.fromkeys(("grep", "egrep", "fgrep"), ("-A", "-B", "-C", "-m", "--include", "--exclude")),
    "rg": ("-A", "-B", "-C", "-m", "-g", "--glob", "-t", "--type"),
    **dict.fromkeys(("awk", "gawk"), ("-F", "-v")),
    "cut": ("-d", "-f", "-c"),
    "truncate": ("-s",),
}
_WRAPPER = re.compile(
    r"(?:sudo|env|time|nice|nohup|exec|timeout|stdbuf|npx|bunx|uvx"
    r"|(?:uv|poetry|pdm|pipenv) run|(?:bundle|pnpm|npm) exec)(?: |$)"
)
_TEST_RUNNER = re.compile(
    r"(?:py\.?test|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|bats"
    r"|python[\d.]* (?:-\w+ )*-m (?:pytest|unittest|tox|nox|django test)"
    r"|(?:go|cargo|dotnet|swift|mix|deno|bazel|hatch|rake|rails|playwright) test"
    r"|cargo nextest|node --test"
    r"|(?:npm|yarn|pnpm|bun) (?:\S+ )*?(?:test(?::\S+)?|jest|vitest)"
    r"|(?:make|just|mvnw?|gradlew?) (?:\S+ )*?(?:\S*:)?(?:tests?|check|verify)"
    r"|(?:(?:python[\d.]*|sh|bash) (?:\S*/)?)?"
    r"(?:manage\.py test|(?:run[_-]?tests?|tests?)\.(?:py|sh))"
    r")(?: |$)"
)
_TAKE_PATHS = {*_WRITE_FILES, "cp", "cd", "mkdir", "rmdir", "chmod", "ln"}
_TAKES_NAMES = re.compile(
    r"(?:npm|yarn|pnpm|bun|poetry|uv|(?:uv |python[\d.]* -m )?pip3?) "
    r"(?:add|install|i|remove|ls|view|show) |git (?:add|diff|show|log|blame|status|grep|rm|mv) "
)
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")
# This is how Claude Code passes a commit message.
_QUOTED_DOCUMENT = re.compile(r"""["]\$\(cat <<'(\w+)'\n(?:(?!\1\n).*\n)*\1\n\s*\)["]""")
_PATH_LIKE = re.compile(r"[\w./@+*-]+")
_MAX_CODE_BYTES = 1 << 20
_MAX_VALUES = 100
_MAX_DEPTH = 100


@dataclass(frozen=True)
class _Word:
    text: str
    """Without its quotes, or as it was written if that cannot be worked out."""
    span: Span
    known: bool


class ShellCode:
    """`root` is the checkout as the agent saw it, and `folder` is where the code starts in it."""

    def __init__(self, code: str, root: str = "", folder: str = "") -> None:
        self.code = code
        self.reads: list[str] = []
        self.edits: list[str] = []
        self.mentions: list[str] = []
        """What may be paths, given to a program of which we do not know whether it shows them."""
        self.reads_unknown_files = False
        """It shows files whose names are only known when it runs, as `xargs cat` does."""
        self.runs_tests = False
        self.folder: str | None = folder
        """Where it ends, or None if that is only known when it runs."""
        self._root = root
        self._said: list[Span] = []
        self._looked_at: list[Span] = []
        self._variables: dict[str, list[str]] = {"PWD": ["."], "HOME": ["~"]}
        self._parse(code, depth=0)

    def runs(self, pattern: re.Pattern[str], *, or_looks_at: bool = False) -> bool:
        """Whether the pattern is found outside of what is only printed, searched for or noted.

        `cat pytest.ini` and `pip install pytest` only look at what is called pytest.
        """
        spans = self._said if or_looks_at else self._said + self._looked_at
        position = offset = 0
        for match in pattern.finditer(self.code):
            # The parser counts bytes.
            offset += _size(self.code[position : match.start()])
            position, end = match.start(), offset + _size(match[0])
            if not any(start <= offset and end <= stop for start, stop in spans):
                return True
        return False

    def _parse(self, code: str, depth: int) -> None:
        data = code.encode(errors="replace")
        if len(data) > _MAX_CODE_BYTES:
            self.reads_unknown_files = True
            return
        root = _syntax_tree(data)
        self._visit(root, depth, fed_to_program=False)
        if root.has_error:
            self._said, self._looked_at = [], []
            self._mention(code)

    def _visit(self, node: Node, depth: int, *, fed_to_program: bool) -> None:
        """With `fed_to_program`, what this part prints may be run, so it is not only text."""
        if depth > _MAX_DEPTH:
            self.reads_unknown_files = True
            return
        folder = self.folder
        match node.type:
            case "comment":
                self._said.append(node.byte_range)
            case "command":
                self._on_command(node, depth, fed_to_program)
            case "variable_assignment" | "for_statement":
                self._on_assignment(node)
            case "command_substitution" | "process_substitution":
                fed_to_program = True
            case "pipeline":
                fed_to_program |= _runs_input(node)
            case "redirected_statement":
                fed_to_program |= any(map(_runs_input, node.children_by_field_name("redirect")))
            case "file_redirect":
                self._on_redirection(node)
            case "heredoc_body":
                self._on_here_document(node, depth, fed_to_program)
        for child in node.named_children:
            self._visit(child, depth + 1, fed_to_program=fed_to_program)
        if node.type in ("subshell", "command_substitution"):
            self.folder = folder

    def _on_assignment(self, node: Node) -> None:
        name = node.child_by_field_name("name") or node.child_by_field_name("variable")
        words = self._words(node.children_by_field_name("value"))
        if name and all(word.known for word in words):
            self._variables[_text(name)] = [word.text for word in words]
        elif name:
            self._variables.pop(_text(name), None)

    def _on_redirection(self, node: Node) -> None:
        operator = next((child.type for child in node.children if not child.is_named), "")
        destinations = node.children_by_field_name("destination")
        words = self._words(destinations[:1])
        # In `cat 2>/dev/null a`, the parser takes the command's later arguments for destinations.
        self._mention(*(word.text for word in self._words(destinations[1:])))
        self._looked_at += [word.span for word in words if word.known]
        if operator == "<":
            self._read(words)
        elif operator in (">", ">>", ">|", "&>", "&>>"):
            self._edit([word for word in words if not word.text.startswith("/dev/")])

    def _on_here_document(self, body: Node, depth: int, fed_to_program: bool) -> None:
        statement = body.parent and body.parent.parent
        program = _last_program(statement.child_by_field_name("body")) if statement else ""
        if program in _SHELLS:
            self._run_inner(_text(body), depth)
        elif program in ("cat", "tee", "git", "patch", "apply_patch") and not fed_to_program:
            if not _has_substitution(body):
                self._said.append(body.byte_range)
        else:
            self._mention(_text(body))

    def _on_command(self, node: Node, depth: int, fed_to_program: bool) -> None:
        name = node.child_by_field_name("name")
        words = self._words([name, *node.children_by_field_name("argument")] if name else [])
        words = _without_wrappers(words)
        if not words:
            return
        program, arguments = posixpath.basename(words[0].text), words[1:]
        texts = [word.text for word in arguments]
        line = " ".join([program, *texts[:20]])
        is_text = arguments and not fed_to_program and not _has_substitution(node)
        rest = [(arguments[0].span[0], arguments[-1].span[1])] if is_text else []
        operands = _operands(program, arguments)
        if is_text and program in _TAKE_PATHS:
            self._looked_at += [word.span for word in operands]
        elif is_text and _TAKES_NAMES.match(line):
            self._looked_at += [word.span for word in operands[1:]]
        if _TEST_RUNNER.match(line) and not _TAKES_NAMES.match(line):
            self.runs_tests |= not {"--version", "--help"} & set(texts)
        elif program in ("echo", "printf"):
            self._said += rest
        elif program in ("cd", "pushd", "popd"):
            self.folder = self._path(operands[0]) if operands else None
        elif program in _SHELLS and (code := _shell_argument(texts)):
            self._run_inner(code, depth)
        elif program in _SHOW_FILES or program in _PATTERN_FIRST:
            self._on_filter(program, arguments, quoted=bool(rest))
            self._looked_at += rest
        elif program in _WRITE_FILES:
            self._edit(operands)
        elif program == "cp":
            self._edit(operands[-1:])
            self._mention(*texts[:-1])
        elif program == "xargs" or (program == "find" and {"-exec", "-execdir"} & set(texts)):
            self.reads_unknown_files |= not _SHOW_FILES.union(["sed", "awk"]).isdisjoint(texts)
        elif program in _ONLY_LOOK or line.startswith("command -v"):
            self._looked_at += rest
        elif program == "git" and texts and texts[0] in _GIT_NO_READING:
            self._on_git(arguments)
        elif program not in _NO_READING:
            self._mention(*texts)

    def _on_filter(self, program: str, arguments: list[_Word], *, quoted: bool) -> None:
        """Handle a program that prints from the files that it is given."""
        operands = _operands(program, arguments)
        options = [word.text for word in arguments if word.text.startswith("-")]
        if program in _PATTERN_FIRST:
            given = [b for a, b in pairwise(arguments) if a.text in _GIVES_PATTERN] or operands[:1]
            operands = [word for word in operands if word not in given]
            if quoted and "awk" not in program:
                self._said += [word.span for word in given]
        if program == "sed" and any(re.match(r"-[a-zA-Z]*i|--in-place", o) for o in options):
            self._edit(operands)
        elif "--files" not in options:
            self._read(operands)

    def _on_git(self, arguments: list[_Word]) -> None:
        for option, value in pairwise(arguments):
            is_text = value.known or _QUOTED_DOCUMENT.fullmatch(value.text)
            if re.fullmatch(r"-a?m|--message", option.text) and is_text:
                self._said.append(value.span)

    def _run_inner(self, code: str, depth: int) -> None:
        """Read the code that is given to another shell. Its positions are not ours."""
        kept = list(self._said), list(self._looked_at), self.folder
        self._parse(code, depth + _MAX_DEPTH // 5)
        self._said, self._looked_at, self.folder = kept

    def _read(self, words: Sequence[_Word]) -> None:
        for path in map(self._path, words):
            if path is None:
                self.reads_unknown_files = True
            elif path:
                self.reads.append(path)

    def _edit(self, words: Sequence[_Word]) -> None:
        self.edits += filter(None, map(self._path, words))

    def _mention(self, *texts: str) -> None:
        for text in texts:
            if self._root:
                text = text.replace(f"{self._root}/", "")
            for token in {*_PATH_LIKE.findall(text), text[:1000]}:
                self.mentions += {token, in_checkout(token, self._root, self.folder or "")}

    def _path(self, word: _Word) -> str | None:
        if not word.known or (self.folder is None and not word.text.startswith("/")):
            return None
        return in_checkout(word.text, self._root, self.folder or "")

    def _words(self, nodes: Sequence[Node]) -> list[_Word]:
        """Make a word for each value that a node can have, as in a loop or in `a.{c,h}`."""
        words = []
        for node in nodes:
            values = None if _has_substitution(node) else self._values(node)
            if values is None:
                words.append(_Word(_text(node), node.byte_range, known=False))
            else:
                words += [_Word(value, node.byte_range, known=True) for value in values]
        return words

    def _values(self, node: Node) -> list[str] | None:
        try:
            values = ["".join(shlex.split(_text(node)))]
        except ValueError:
            return None
        if node.type == "raw_string":
            return values
        for found in _VARIABLE.finditer(values[0]):
            if (known := self._variables.get(found[1] or found[2])) is None:
                return None
            values = [v.replace(found[0], one) for v in values for one in known][:_MAX_VALUES]
        if node.type == "concatenation" and values and (braces := _ALTERNATIVES.search(values[0])):
            values = [v.replace(braces[0], one) for v in values for one in braces[1].split(",")]
        return None if any("${" in value for value in values) else values


def in_checkout(path: str, root: str, folder: str = "") -> str:
    """Return a path from the top of the checkout if it lies there, and else an absolute one."""
    if path.startswith("~"):
        return path
    whole = posixpath.normpath(posixpath.join(root, folder, path))
    if root and not f"{whole}/".startswith(f"{root}/") and "\0" not in whole:
        # If a link leads to the checkout, a CLI may give either of its paths.
        real = f"{posixpath.realpath(posixpath.dirname(whole))}/{posixpath.basename(whole)}"
        real_root = posixpath.realpath(root)
        if f"{real}/".startswith(f"{real_root}/"):
            whole, root = real, real_root
    if whole in (root, "."):
        return ""
    return whole.removeprefix(f"{root}/") if root else whole


def unwrapped(argv: Sequence[str]) -> str:
    """Return the code that the model wrote, where a CLI reports the shell that it started."""
    if len(argv) == 3 and posixpath.basename(argv[0]) in _SHELLS and _shell_argument(argv[1:]):
        return argv[2]
    return shlex.join(argv)


def _shell_argument(arguments: Sequence[str]) -> str | None:
    pairs = pairwise(arguments)
    return next((code for option, code in pairs if re.fullmatch(r"-[a-z]*c", option)), None)


def _without_wrappers(words: list[_Word]) -> list[_Word]:
    """Drop `timeout 60`, `uv run` and the like, which only start the program that follows."""
    while words and (found := _WRAPPER.match(" ".join(word.text for word in words[:2]))):
        words = words[len(found[0].split()) :]
        while words and re.fullmatch(r"-.*|\w+=.*|[\d.]+[smh]?", words[0].text):
            has_value = words[0].text in ("--with", "--extra", "--group", "--python", "--project")
            words = words[2 if has_value else 1 :]
    return words


def _operands(program: str, arguments: list[_Word]) -> list[_Word]:
    values = {b.span for a, b in pairwise(arguments) if a.text in _TAKES_VALUE.get(program, ())}
    return [word for word in arguments if not word.text.startswith("-") and word.span not in values]


def _syntax_tree(code: bytes) -> Node:
    # Imported here, since collecting suites and many trials parse no command.
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language())).parse(code).root_node


def _runs_input(node: Node) -> bool:
    """Whether a pipeline, or one that follows a here-document, holds more than plain filters."""
    if node.type == "heredoc_redirect":
        return any(_runs_input(child) for child in node.named_children)
    if node.type != "pipeline":
        return False
    parts = node.named_children[1:] or node.named_children
    harmless = _SHOW_FILES | _PATTERN_FIRST | {"tee", "wc", "tr"}
    return any(_last_program(part) not in harmless for part in parts)


def _last_program(node: Node | None) -> str:
    while node and node.type in ("list", "pipeline", "redirected_statement"):
        node = node.child_by_field_name("body") or node.named_children[-1]
    name = node.child_by_field_name("name") if node and node.type == "command" else None
    return posixpath.basename(_text(name)) if name else ""


def _has_substitution(node: Node) -> bool:
    waiting = [node]
    while waiting:
        if (node := waiting.pop()).type in ("command_substitution", "process_substitution"):
            return True
        waiting += node.named_children
    return False


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
