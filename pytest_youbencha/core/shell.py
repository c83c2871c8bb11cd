"""Reads shell code into the commands that it starts. Nothing is run."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

Span = tuple[int, int]

SHELL = re.compile(r"(ba|da|z|k)?sh")
INTERPRETER = re.compile(r"(ba|da|z|k)?sh|python[\d.]*|node|ruby|perl|pwsh")

# Programs that only start the program that follows, each with its options that take a value.
_WRAPPERS = {
    **dict.fromkeys(("time", "nohup", "exec", "command", "builtin", "stdbuf", "setsid"), ""),
    **dict.fromkeys(("busybox", "xvfb-run", "cross-env"), ""),
    "env": "-u -C",
    "nice": "-n",
    "sudo": "-u -g",
    "timeout": "-s -k --signal --kill-after",
}
# The same for those that first find or install that program.
_LAUNCHER = re.compile(
    r"(npx|bunx|uvx|(uv|poetry|pdm|pipenv|pipx|hatch|pixi|rye|conda|mamba|micromamba|coverage) run"
    r"|(bundle|pnpm|npm|yarn) exec)( |$)"
)
_LAUNCHER_OPTIONS = (
    "--with --extra --group --python --project --directory --package --from -p -n "
    "--source --include --omit --rcfile"
)
_ASSIGNMENT = re.compile(r"\w+=")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_LOOKED_UP = re.compile(r"\$\((?:which|command -v) ([\w.-]+)\)")
_FAILS = re.compile(r"false|exit( [1-9]\d*| \$\?)?")
_ASKS = re.compile(rb"\|\||(^|[|&]\s*)(\[|!|(test|command|which|type|hash|p?grep|cmp|diff|id)\s)")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_COMPUTED = (*_SUBSTITUTIONS, "ansi_c_string", "arithmetic_expansion", "special_variable_name")
_MAX_CHARS = 1 << 20
_MAX_VALUES = 100
_MAX_DEPTH = 100
_BASH = Language(tree_sitter_bash.language())


@dataclass(frozen=True)
class Word:
    text: str
    """Without its quotes, and with the values of the variables that are known."""
    span: Span
    known: bool = True
    """False if its value is only known when the code runs."""
    runs_code: bool = False
    """It holds a substitution, such as `$(date)`."""


@dataclass(frozen=True)
class Redirect:
    operator: str
    file: Word
    folder: str | None


@dataclass
class Command:
    """One program with its arguments."""

    words: list[Word]
    """From the program on. What only starts it, such as `timeout 60`, is in `prefix`."""
    prefix: list[Word]
    """The assignments and wrappers before the program."""
    span: Span
    folder: str | None
    """Where it runs, or None if that is only known when the code runs."""
    launcher: str = ""
    """The first word of a wrapper that finds the program by itself, such as `uv run`."""
    redirects: list[Redirect] = field(default_factory=list)
    input: Word | None = None
    """Its here-document or here-string."""
    piped_from: Command | None = field(default=None, repr=False)
    piped_to: Command | None = field(default=None, repr=False)
    is_captured: bool = False
    """What it prints becomes part of another command."""
    must_succeed: bool = False
    """If the whole code exits with 0, this command ran and did so too."""
    is_last: bool = False
    """If it ran, its exit code is that of the whole code."""
    inner: Script | None = None
    """The code that it gives to a shell, as `sh -c` and `eval` do."""

    @property
    def program(self) -> str:
        return posixpath.basename(self.words[0].text)

    @property
    def arguments(self) -> list[str]:
        return [word.text for word in self.words[1:]]

    @property
    def line(self) -> str:
        return " ".join([self.program, *self.arguments])

    @property
    def inline_code(self) -> Word | None:
        """The argument that an interpreter runs as code, as after `python -c`."""
        if SHELL.fullmatch(self.program) or self.program.startswith("python"):
            option = r"-[a-zA-Z]*c[a-z]*"
        elif INTERPRETER.fullmatch(self.program) or self.program in ("bun", "deno", "php"):
            option = r"-[a-z]*e|-[pE]|--eval|--print|eval"
        else:
            return None
        for before, word in pairwise(self.words[1:]):
            if re.fullmatch(option, before.text):
                return word
            if before.text == "-m":
                break
        return None

    @property
    def script(self) -> Word | None:
        """The file that it runs: an interpreter's script, or else the program itself."""
        arguments = self.words[1:]
        if self.program in ("bun", "deno", "go") and self.arguments[:1] == ["run"]:
            arguments = arguments[1:]
        elif not (INTERPRETER.fullmatch(self.program) or self.program in ("source", ".")):
            return self.words[0]
        if self.inline_code:
            return None
        for before, word in pairwise([self.words[0], *arguments]):
            if word.text in ("-", "-m") or (word.text == "-s" and SHELL.fullmatch(self.program)):
                return None
            if not word.text.startswith("-") and not re.fullmatch(r"-[a-z]*o|-[WX]", before.text):
                return word
        return None

    @property
    def runs_input(self) -> bool:
        """Whether it is an interpreter that takes its code from its standard input."""
        if self.script:
            return self.script.text == "/dev/stdin"
        return not self.inline_code and "-m" not in self.arguments

    @property
    def printed(self) -> str | None:
        """What it prints, if that is written out in the code."""
        if self.program == "cat" and self.input and not self.arguments:
            return self.input.text
        if self.program not in ("echo", "printf"):
            return None
        texts = [text for text in self.arguments if not re.fullmatch(r"-[neE]+", text)]
        if self.program == "printf" and texts and re.fullmatch(r"%s(\\n)?", texts[0]):
            return "\n".join(texts[1:])
        text = " ".join(texts).replace("\\n", "\n")
        is_formatted = "\\" in text or (self.program == "printf" and "%" in text)
        return None if is_formatted else text


@dataclass
class Script:
    """Shell code, read. Every span is a position in `code`."""

    code: str
    commands: list[Command] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    """All those of its commands, assignments and redirections."""
    comments: list[Span] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)
    """Those that belong to no one command, as a loop's."""
    folder: str | None = ""
    """Where it ends, or None if that is only known when it runs."""
    has_error: bool = False
    is_whole: bool = True
    """False if it is too long or too deeply nested to read."""

    def scripts(self) -> Iterator[Script]:
        """Yield this one, and all the code that it gives to other shells."""
        yield self
        for command in self.commands:
            if command.inner:
                yield from command.inner.scripts()

    def all_commands(self) -> list[Command]:
        return [command for script in self.scripts() for command in script.commands]

    def written(self, word: Word) -> str:
        return self.code[word.span[0] : word.span[1]]


def read_shell(code: str, folder: str = "", variables: Mapping[str, str] | None = None) -> Script:
    """Read code that starts in `folder`, where these variables have these values."""
    values = {name: [value] for name, value in (variables or {}).items()}
    return _Reader(code, folder, values).read(_Place(must_succeed=True, is_last=True))


def exiting_after_failed_chains(code: str) -> str:
    """Add `|| exit` to each `a && b` at the top of the code, since `sh -e` goes on if `a` fails.

    A chain that asks a question, as `[ -f x ] && y` does, may fail.
    """
    source = code.encode(errors="surrogateescape")
    root = Parser(_BASH).parse(source).root_node
    if root.has_error or "set +e" in code:
        return code
    for node in reversed(root.children):
        chain = node.children[0] if node.type == "redirected_statement" else node
        in_background = node.next_sibling is not None and node.next_sibling.type == "&"
        if chain.type != "list" or in_background or _holds(node, ["heredoc_redirect"]):
            continue
        if not _ASKS.search(source[chain.start_byte : chain.children[-1].start_byte]):
            source = source[: node.end_byte] + b" || exit" + source[node.end_byte :]
    return source.decode(errors="surrogateescape")


def unwrapped(argv: Sequence[str]) -> str:
    """Return the code that the model wrote, where a CLI reports the shell that it started."""
    is_shell = len(argv) == 3 and SHELL.fullmatch(posixpath.basename(argv[0]))
    if is_shell and re.fullmatch(r"-[a-z]*c", argv[1]):
        return argv[2]
    return shlex.join(argv)


@dataclass(frozen=True)
class _Place:
    """What holds for the commands in one part of the code. `Command` explains the fields."""

    must_succeed: bool = False
    is_last: bool = False
    is_captured: bool = False
    depth: int = 0

    def before_end(self, *, stops_on_failure: bool = False) -> _Place:
        return replace(self, must_succeed=self.must_succeed and stops_on_failure, is_last=False)


class _Reader:
    def __init__(self, code: str, folder: str | None, variables: dict[str, list[str]]) -> None:
        self._script = Script(code, folder=folder)
        self._variables = variables
        self._options: set[str] = set()
        self._may_have_exited = False

    def read(self, place: _Place, options: Sequence[str] = ()) -> Script:
        script = self._script
        self._set_options(options)
        if len(script.code) > _MAX_CHARS:
            script.is_whole = False
            return script
        # With one byte for each character, the parser's positions are those of the text.
        root = Parser(_BASH).parse(script.code.encode("ascii", "replace")).root_node
        script.has_error = root.has_error
        self._visit(root, place)
        return script

    def _visit(
        self,
        node: Node,
        place: _Place,
        source: Command | None = None,
        redirects: Sequence[Node] = (),
    ) -> Command | None:
        """Read a part that `source` pipes into, and return the command that it ends with."""
        if place.depth > _MAX_DEPTH:
            self._script.is_whole = False
            return None
        place = replace(place, depth=place.depth + 1)
        match node.type:
            case "command":
                return self._on_command(node, place, source, redirects)
            case "redirected_statement":
                return self._on_redirected(node, place, source)
            case "list" | "pipeline":
                # The parser hangs the last command's redirections on the whole chain.
                return self._on_chain(node.children, place, source, redirects)
            case "program" | "subshell" | "compound_statement":
                self._on_sequence(node, place, source)
            case "comment":
                self._script.comments.append(node.byte_range)
            case _:
                self._on_other(node, place)
        for redirect in redirects:
            self._on_redirect(redirect, None, place)
        return None

    def _on_sequence(self, node: Node, place: _Place, source: Command | None) -> None:
        folder = self._script.folder
        statements = [child for child in node.named_children if child.type != "comment"]
        for child in node.named_children:
            if child.next_sibling and child.next_sibling.type == "&":
                self._visit(child, place.before_end(), source)
            elif statements and child == statements[-1]:
                self._visit(child, place, source)
            else:
                # `set -e` does not act on a command that `&&` or `||` follows.
                body = child.child_by_field_name("body") or child
                stops = "errexit" in self._options and body.type != "list"
                self._visit(child, place.before_end(stops_on_failure=stops), source)
        if node.type == "subshell":
            self._script.folder = folder

    def _on_other(self, node: Node, place: _Place) -> None:
        folder, inside = self._script.folder, place.before_end()
        if node.type in ("variable_assignment", "for_statement"):
            self._on_assignment(node)
        elif node.type == "array":
            self._words(node.named_children)
        elif node.type in _SUBSTITUTIONS:
            inside = replace(inside, is_captured=True)
        elif node.type == "file_redirect":
            self._on_redirect(node, None, place)
            return
        for child in node.named_children:
            self._visit(child, inside)
        if node.type in _SUBSTITUTIONS:
            self._script.folder = folder

    def _on_chain(
        self, parts: list[Node], place: _Place, source: Command | None, redirects: Sequence[Node]
    ) -> Command | None:
        """Read statements that are joined by `&&`, `||` or pipes."""
        last = source
        self._script.comments += [part.byte_range for part in parts if part.type == "comment"]
        parts = [part for part in parts if part.type != "comment"]
        for index, part in enumerate(parts):
            if part.type in ("|", "|&"):
                # What a group or a loop prints is not known.
                group = Command([Word("(", part.byte_range)], [], part.byte_range, None)
                source = last or group
            elif part.type in ("&&", "||"):
                source = None
                place = replace(place, must_succeed=place.must_succeed and part.type == "&&")
            elif index + 1 < len(parts):
                last = self._visit(part, self._followed_by(parts[index + 1 :], place), source)
            else:
                last = self._visit(part, place, source, redirects)
        return last

    def _followed_by(self, rest: Sequence[Node], place: _Place) -> _Place:
        """Return the place of a statement that an operator and more statements follow."""
        if rest[0].type == "&&":
            stops = True
        elif rest[0].type == "||":
            stops = bool(_FAILS.fullmatch(self._text(rest[-1])))
        else:
            stops = "pipefail" in self._options
        return place.before_end(stops_on_failure=stops)

    def _on_redirected(self, node: Node, place: _Place, source: Command | None) -> Command | None:
        body, redirects = node.child_by_field_name("body"), node.children_by_field_name("redirect")
        redirects += [child for child in node.children if child.type == "herestring_redirect"]
        # The parser puts what follows `<<END` on its line inside the here-document.
        rest: list[Node] = []
        for document in [one for one in redirects if one.type == "heredoc_redirect"]:
            redirects += document.children_by_field_name("redirect")
            for index, child in enumerate(document.children):
                if child.type == "pipeline":
                    rest = child.children
                elif child.type in ("&&", "||"):
                    rest = document.children[index : index + 2]
        redirects = list(dict.fromkeys(redirects))
        if body is None:
            for redirect in redirects:
                self._on_redirect(redirect, None, place)
            return None
        if not rest:
            return self._visit(body, place, source, redirects)
        first = self._visit(body, self._followed_by(rest, place), source, redirects)
        return self._on_chain(rest, place, first, ())

    def _on_assignment(self, node: Node) -> None:
        name = node.child_by_field_name("name") or node.child_by_field_name("variable")
        words = self._words(node.children_by_field_name("value"), split=False)
        if name and all(word.known for word in words):
            self._variables[self._text(name)] = [word.text for word in words] or [""]
        elif name:
            self._variables.pop(self._text(name), None)

    def _on_command(
        self, node: Node, place: _Place, source: Command | None, redirects: Sequence[Node]
    ) -> Command | None:
        own = [child for child in node.named_children if child.type.endswith("_redirect")]
        parts = [child for child in node.named_children if child not in own]
        redirects = [*own, *redirects]
        for redirect in redirects:
            # In `cat 2>/dev/null a`, the parser takes the later arguments for destinations.
            parts += redirect.children_by_field_name("destination")[1:]
            parts += redirect.children_by_field_name("argument")
        words = self._words(parts)
        for part in parts:
            self._visit(part, place.before_end())
        if not words:
            return None
        start, launcher = _start_of_program(words)
        span = (node.start_byte, max(node.end_byte, words[-1].span[1]))
        command = Command(words[start:], words[:start], span, self._script.folder, launcher)
        if {"-C", "--directory"} & {word.text for word in command.prefix}:
            command.folder = None
        command.must_succeed = place.must_succeed and not self._may_have_exited
        command.is_last, command.is_captured = place.is_last, place.is_captured
        if source:
            source.piped_to, command.piped_from = command, source
        self._script.commands.append(command)
        for redirect in redirects:
            self._on_redirect(redirect, command, place)
        self._follow(command, place)
        return command

    def _on_redirect(self, node: Node, command: Command | None, place: _Place) -> None:
        parts = node.children_by_field_name("destination")[:1]
        if node.type == "file_redirect":
            operator = next((child.type for child in node.children if not child.is_named), "")
            for word in self._words(parts):
                owner = command or self._script
                owner.redirects.append(Redirect(operator, word, self._script.folder))
        elif node.type == "herestring_redirect":
            parts = node.named_children[-1:]
            if command:
                command.input = next(iter(self._words(parts, split=False)), None)
        else:
            parts = [child for child in node.children if child.type == "heredoc_body"]
            if command and parts:
                runs_code = _holds(parts[0], _SUBSTITUTIONS)
                text, span = self._text(parts[0]), parts[0].byte_range
                command.input = Word(text, span, not runs_code, runs_code)
        for part in parts:
            self._visit(part, place.before_end())

    def _follow(self, command: Command, place: _Place) -> None:
        """Take over what a command changes in the shell, and read the code that it runs."""
        if command.program in ("cd", "pushd", "popd"):
            self._script.folder = _entered(command)
        elif command.program == "set":
            self._set_options(command.arguments)
        elif command.program == "exit":
            self._may_have_exited |= not _FAILS.fullmatch(command.line)
        elif command.program == "read":
            for name in command.arguments:
                self._variables.pop(name, None)
        elif (code := _code_run_by(command)) is not None:
            depth = place.depth + _MAX_DEPTH // 5
            inside = replace(place, must_succeed=command.must_succeed, depth=depth)
            reader = _Reader(code, self._script.folder, dict(self._variables))
            command.inner = reader.read(inside, command.arguments)

    def _set_options(self, arguments: Sequence[str]) -> None:
        for before, argument in pairwise(["", *arguments]):
            if argument in ("errexit", "pipefail"):
                sign, name = before[:1], argument
            elif re.fullmatch(r"[-+][a-z]*e[a-z]*", argument):
                sign, name = argument[0], "errexit"
            else:
                continue
            if sign == "-":
                self._options.add(name)
            else:
                self._options.discard(name)

    def _words(self, nodes: Sequence[Node], *, split: bool = True) -> list[Word]:
        """Make a word for each value that a node can have, as in a loop or in `a.{c,h}`."""
        words = []
        for node in nodes:
            if node.type == "command_name" and node.named_children:
                node = node.named_children[0]
            values, known = self._values(node)
            if split and known and node.type in ("simple_expansion", "expansion"):
                values = [part for value in values for part in value.split()]
            runs_code = _holds(node, _SUBSTITUTIONS)
            words += [Word(value, node.byte_range, known, runs_code) for value in values]
        self._script.words += words
        return words

    def _values(self, node: Node) -> tuple[list[str], bool]:
        """Return the values of a word, and whether they are known."""
        try:
            values = [" ".join(shlex.split(self._text(node).replace("\\\n", "")))]
        except ValueError:
            return [self._text(node)], False
        if found := _LOOKED_UP.fullmatch(values[0]):
            return [found[1]], True
        if node.type == "raw_string":
            return values, True
        known = not _holds(node, _COMPUTED)
        for found in _VARIABLE.finditer(values[0]):
            if (given := self._variables.get(found[1] or found[2])) is None:
                known = False
            else:
                values = [v.replace(found[0], one) for v in values for one in given][:_MAX_VALUES]
        if node.type == "concatenation" and (braces := _ALTERNATIVES.search(values[0])):
            values = [v.replace(braces[0], one) for v in values for one in braces[1].split(",")]
        return values, known and not any("${" in value for value in values)

    def _text(self, node: Node) -> str:
        return self._script.code[node.start_byte : node.end_byte]


def _start_of_program(words: Sequence[Word]) -> tuple[int, str]:
    """Skip assignments and wrappers. Return the index of the program, and its launcher."""
    texts = [word.text for word in words]
    start, program, launcher = 0, 0, ""
    while start < len(texts):
        if _ASSIGNMENT.match(texts[start]):
            start += 1
            continue
        program, name = start, posixpath.basename(texts[start])
        line = " ".join([name, *texts[start + 1 : start + 2]])
        if found := _LAUNCHER.match(line):
            launcher = launcher or texts[start]
            start, with_value = start + len(found[1].split()), _LAUNCHER_OPTIONS
        elif name in _WRAPPERS and line.lower() != "command -v":
            start, with_value = start + 1, _WRAPPERS[name]
        else:
            break
        while start < len(texts) and texts[start].startswith("-"):
            start += 2 if texts[start] in with_value.split() else 1
        if name == "timeout":
            start += 1
    return program, launcher


def _entered(command: Command) -> str | None:
    """Return the folder that `cd` leads to, if that is known."""
    target = next((word for word in command.words[1:] if not word.text.startswith("-")), None)
    if target is None or not target.known:
        return None
    if target.text.startswith(("/", "~")):
        return target.text
    return None if command.folder is None else posixpath.join(command.folder, target.text)


def _code_run_by(command: Command) -> str | None:
    """Return the shell code that a command runs, if that is written out."""
    if command.program == "eval":
        return " ".join(command.arguments)
    if not (SHELL.fullmatch(command.program) or command.program in ("source", ".")):
        return None
    if command.inline_code:
        return command.inline_code.text
    if not command.runs_input:
        return None
    if command.input:
        return command.input.text
    return command.piped_from.printed if command.piped_from else None


def _holds(node: Node, types: Sequence[str]) -> bool:
    waiting = [node]
    while waiting:
        if (node := waiting.pop()).type in types:
            return True
        waiting += node.named_children
    return False
