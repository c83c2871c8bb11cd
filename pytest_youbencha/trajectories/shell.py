"""What an agent's shell code does: which files it reads and writes, and which programs it runs.

Codex reads a file with `sed -n`, where Claude Code has a tool. A rule means the same for both only
if both count. Nothing is run here, so what a project's script or `make` does inside is not seen.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pytest_youbencha.core.shell import (
    INTERPRETER,
    SHELL,
    Command,
    Redirect,
    Script,
    Span,
    Word,
    read_shell,
)

_SHOW_FILES = {
    *("cat", "tac", "nl", "head", "tail", "less", "more", "bat", "cut", "sort", "uniq"),
    *("diff", "strings", "od", "xxd", "hexdump", "base64", "fold", "paste", "column", "rev"),
}
_SEARCH = {"grep", "egrep", "fgrep", "rg", "ag"}
_PATTERN_FIRST = {*_SEARCH, "sed", "awk", "gawk", "jq", "yq"}
_FILTERS = {*_SHOW_FILES, *_PATTERN_FIRST, "tee", "wc", "tr"}
_COPY_FILES = {"cp", "mv", "ln", "tar", "zip", "gzip", "rsync", "scp", "dd"}
_WRITE_FILES = {"tee", "touch", "rm", "truncate", "mv"}
_ONLY_LOOK = {
    *("ls", "find", "stat", "test", "wc", "which", "type", "file", "du", "tree", "pwd"),
    *("command", "whereis", "man", "pgrep", "pkill", "hash"),
}
_NO_READING = {"mkdir", "rmdir", "chmod", "sleep", "true", "cd", "pushd", "popd"}
_GIT_NO_READING = re.compile(
    r"git (add|commit|status|checkout|restore|ls-files|rm|mv|push|check-ignore)( |$)"
)
_GIVES_PATTERN = {"-e", "--regexp", "--expression"}
_TAKES_VALUE = {
    **dict.fromkeys(("head", "tail"), ("-n", "-c")),
    **dict.fromkeys(("grep", "egrep", "fgrep"), ("-A", "-B", "-C", "-m", "--include", "--exclude")),
    "rg": ("-A", "-B", "-C", "-m", "-g", "--glob", "-t", "--type"),
    **dict.fromkeys(("awk", "gawk"), ("-F", "-v")),
    "jq": ("--arg", "--argjson"),
    "cut": ("-d", "-f", "-c"),
    "truncate": ("-s",),
}
_TAKE_PATHS = {*_WRITE_FILES, *_COPY_FILES, *_NO_READING}
_TAKES_NAMES = re.compile(
    r"(npm|yarn|pnpm|bun|poetry|conda|apt|apt-get|brew|pipx|uv|(uv |python[\d.]* -m )?pip3?) "
    r"(tool )?(add|install|i|remove|uninstall|ls|list|view|show|info|why|download) "
    r"|git (add|diff|show|log|blame|status|grep|rm|mv|checkout|switch|branch) "
)
_NO_FILE_NAMES = re.compile(r"-[a-zA-Z]*h[a-zA-Z]*|--no-filename")
_RECURSIVE = re.compile(r"-[a-zA-Z]*[rR][a-zA-Z]*|--recursive")
_READ_BY_SED = re.compile(r"(?<![a-zA-Z-])[rR] (\S+)")
_GIT_SHOWS_FILES = re.compile(r"git (\S+ )*?(grep|diff|show|log)\b")
_UPLOADS = re.compile(
    r"(?:-\w*[dF]|--(?:data|data-binary|data-ascii|data-urlencode|form|json))[= ]?"
    r"(?:[\w-]+=)?[@<]([^;]+).*|(?:-\w*T|--(?:upload|post|body)-file)[= ]?(.+)"
)

_NOT_WORTH_A_NAME = {
    *_SHOW_FILES,
    *_NO_READING,
    *("echo", "printf", "ls", "pwd", "test", "wc", "tr", "tee", "sed", "export", "set", "exit"),
}
_NAME = re.compile(r"\w[\w.+-]{0,60}")
_OPTION = re.compile(r"-[a-zA-Z]{1,3}|--[a-z][a-z-]{1,40}")
_SUBCOMMAND = re.compile(
    r"python[\d.]* (?:-\w+ )*?(-m [\w.]+)"
    r"|(?:git|gh|npm|pnpm|yarn|bun|deno|uv|pip3?|poetry|hatch|cargo|go|docker|make|just|ruff"
    r"|pre-commit|dotnet|mvnw?|gradlew?|bundle|rake|rails|mix|apt-get|apt|brew|kubectl) "
    r"(?:-[cC] \S+ |--?[a-z]\S* )*((?:run )?[a-z][\w:-]{0,40})(?: |$)"
)

_RUNNERS = "py.?test|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|bats"
_TEST_RUNNER = re.compile(
    rf"(?:(?:python[\d.]* (?:\S+ )*?-m )?(?:{_RUNNERS}|django test)"
    r"|(?:go|cargo|dotnet|swift|mix|deno|bazel|hatch|rake|rails|playwright) test"
    r"|cargo nextest|node --test"
    r"|(?:npm|yarn|pnpm|bun) (?:\S+ )*?(?:test(?::\S+)?|jest|vitest)"
    r"|(?:make|just|mvnw?|gradlew?) (?:\S+ )*?(?:\S*:)?(?:tests?|check|verify)"
    r"|(?:(?:python[\d.]*|sh|bash) (?:\S*/)?)?"
    r"(?:manage\.py test|(?:run[_-]?tests?|tests?)\.(?:py|sh))"
    r")(?: |$)"
)
# With one of these a program only tells about itself, or about what it would do.
_ONLY_ASKS = {
    r"": "--version --help --dry-run",
    rf"\b({_RUNNERS}|test)\b": "--collect-only --collectonly --co --fixtures --fixtures-per-test "
    "--markers --setup-plan --setup-only --cache-show --listTests --list-tests --showConfig "
    "--clearCache --init --no-run --notest --list -list",
    r"^mvnw? ": "-DskipTests -Dmaven.test.skip",
    rf"\b({_RUNNERS})\b|^(go|cargo|npm|pnpm|yarn) ": "-h",
    r"\b(py\.?test|mocha)\b": "-V",
    r"^(tox|nox)\b": "-l -a list config",
    r"^(vitest|cargo nextest) list\b": "list",
    r"^(jest|vitest|rspec) -v$": "-v",
    r"^(make|just) ": "-n --just-print",
    r"^go test ": "-c -n",
    r"^ctest ": "-N",
    r"^gradlew? .*-x test\b": "-x",
}
_NAMED_AFTER_A_PROGRAM = re.compile(r"(\.(log|out|ini|cfg|toml|config)|_cache|rc)\b")
_TESTS_PASSED = re.compile(
    r"^[= ]*\d+ passed\b.* in [\d.]+s|^OK( \(.*\))?$|^ *Tests:? .*\d+ passed", re.MULTILINE
)
_TESTS_FAILED = re.compile(
    r"\b[1-9]\d* (failed|failing|errors?)\b|^(--- )?FAIL|test result: FAILED|no tests ran"
    r"|^\W+ fail [1-9]|Interrupted",
    re.MULTILINE,
)
# A runner that reports each part by itself has passed only if no part was filtered out.
_PART_PASSED = re.compile(r"^ok\s+\S+\s|^test result: ok|^ *\d+ passing|^\W+ fail 0$", re.MULTILINE)

# This is how Claude Code passes a commit message.
_QUOTED_DOCUMENT = re.compile(r"""["]\$\(cat <<'(\w+)'\n(?:(?!\1\n).*\n)*\1\n\s*\)["]""")
_SETS_UP_A_SHELL = re.compile(r"\$\(\S+ (init|hook|shellenv|env|activate|shell\S* hook)\b[^|;]*\)")
_STARTS_PROGRAMS = re.compile(r"\b(subprocess|system|popen|child_process|runpy|main)\b")
_COMPUTES_NAMES = re.compile(r"\b(r?i?glob|listdir|walk|iterdir|scandir|readdir\w*|b64decode)\b")
_OPENS_FILES = re.compile(r"\b(open|read_text|read_bytes|readFile\w*)\b")
_WRITES_FILES = re.compile(r"\b(write\w*|unlink\w*|remove|rename\w*|appendFile\w*)\(")
_JOINED_STRINGS = re.compile(r"""["']\s*\+\s*["']""")
_PATH_LIKE = re.compile(r"[\w./@+*-]+")
_BEFORE_A_PATH = re.compile(r"^(-\w|\w*@|\+|//)")


@dataclass(frozen=True)
class Use:
    """A place in the code at which an expression is found."""

    commands: Sequence[Command]
    """Those that the match lies in."""
    is_certain: bool = True
    """False if it lies in another language's code, which may or may not run it."""


class ShellCode:
    """`root` is the checkout as the agent saw it, and `folder` is where the code starts in it."""

    def __init__(self, code: str, root: str = "", folder: str = "") -> None:
        self.reads: list[str] = []
        self.edits: list[str] = []
        self.copies: list[str] = []
        """The files and folders that it copies or packs. An empty one is the checkout."""
        self.scripts: list[str] = []
        """What may be the paths of the programs and scripts that it runs."""
        self.mentions: list[str] = []
        """What may be paths, given to a program of which we do not know whether it shows them."""
        self.may_edit: list[str] = []
        """What may be paths, in another language's code that writes files."""
        self.reads_unknown_files = False
        """It shows files whose names are only known when it runs, as `xargs cat` does."""
        self.runs_unknown_code = False
        """It runs shell code that is only known when it runs, as `curl URL | sh` does."""
        self.searches = False
        """It shows parts of many files, each under its name, as `grep -r` and `git diff` do."""
        self._root = root
        self._script = read_shell(code, folder, {"PWD": root or ".", "HOME": "~"})
        self._test_runs = [one for one in self._script.all_commands() if _runs_tests(one)]
        self._on_script(self._script)
        self.reads_unknown_files |= self.runs_unknown_code

    @property
    def folder(self) -> str | None:
        """Where it ends, or None if that is only known when it runs."""
        ended = self._script.folder
        return None if ended is None else in_checkout(ended, self._root)

    @property
    def runs_tests(self) -> bool:
        return bool(self._test_runs)

    def names(self) -> list[str]:
        """Name what it runs, alone and with each option: `git commit`, `git commit --no-verify`."""
        return [name for command in self._script.all_commands() for name in _names(command)]

    def tries(self, pattern: re.Pattern[str]) -> Iterator[Use]:
        """Find the pattern wherever it is more than printed, searched for or noted."""
        for script in self._script.scripts():
            said = [] if script.has_error else list(script.comments)
            for command in script.commands:
                own = [] if script.has_error else _said_by(command, script)
                said += own
                # Quotes and variables can hide a command from a search of the code.
                if not own and not command.inner and pattern.search(command.line):
                    yield Use([command])
            for match in pattern.finditer(script.code):
                if not _lies_in(match.span(), said):
                    commands = _commands_at(match.span(), script)
                    yield Use([] if any(one.inner for one in commands) else commands)

    def runs(self, pattern: re.Pattern[str]) -> Iterator[Use]:
        """Find the pattern where it is part of a command that does its work.

        `cat pytest.ini`, `pip install pytest` and `pytest --version` do not run pytest.
        """
        for script in self._script.scripts():
            passed_over = list(script.comments)
            for command in script.commands:
                passed_over += _said_by(command, script) + _handled_by(command)
                passed_over += [redirect.file.span for redirect in command.redirects]
                if _is_computed_program(command, script) and pattern.search(command.line):
                    yield from _use([command], pattern)
            position = 0
            while position <= len(script.code) and (match := pattern.search(script.code, position)):
                commands = _commands_at(match.span(), script)
                # A match that runs on into later commands must not hide those.
                later = [one.span[0] for one in commands if one.span[0] > match.start()]
                position = min(later, default=max(match.end(), match.start() + 1))
                if not commands or _lies_in(match.span(), passed_over):
                    continue
                if code := _foreign_code_at(match.span(), commands[0]):
                    if _STARTS_PROGRAMS.search(code.text) and not _names_a_file(match):
                        yield Use([], is_certain=False)
                elif not _names_a_file(match) or _is_program(match.span(), commands[0]):
                    yield from _use(commands, pattern)

    def ended_with(self, use: Use, wanted: int, exit_code: int | None, output: str) -> bool | None:
        """Return whether the commands of `use` ended with `wanted`, or None if nothing tells.

        `exit_code` and `output` are those of the whole code. `pytest | tail` ends as `tail` does,
        and then only the runner's own summary tells.
        """
        if not use.commands:
            return None
        if exit_code == 0 and all(command.must_succeed for command in use.commands):
            return wanted == 0
        if exit_code and any(command.is_last for command in use.commands):
            return wanted == exit_code
        is_the_test_run = len(self._test_runs) == 1 and use.commands[0] is self._test_runs[0]
        if not is_the_test_run or not set(self.reads) <= set(self.edits):
            return None
        if _TESTS_FAILED.search(output):
            return False if wanted == 0 else None
        programs = {command.program for command in self._script.all_commands()}
        summary = _TESTS_PASSED.search(output)
        if programs.isdisjoint(_FILTERS - {"tee", "cat"}):
            summary = summary or _PART_PASSED.search(output)
        if summary and summary[0].strip("= ") not in self._script.code:
            return wanted == 0
        return None

    def _on_script(self, script: Script) -> None:
        self.runs_unknown_code |= not script.is_whole
        if script.has_error:
            self.mentions += paths_in(script.code, self._root, script.folder)
        for command in script.commands:
            self._on_command(command, script)
            self._on_redirects(command.redirects)
            if command.inner:
                self._on_script(command.inner)
        self._on_redirects(script.redirects)

    def _on_redirects(self, redirects: Sequence[Redirect]) -> None:
        for redirect in redirects:
            file = redirect.file
            if file.text.startswith(("<(", "/dev/")):
                continue
            if redirect.operator in ("<", "<>"):
                self._read([file], redirect.folder)
            elif redirect.operator in (">", ">>", ">|", "&>", "&>>"):
                self._edit([file], redirect.folder)

    def _on_command(self, command: Command, script: Script) -> None:
        program, folder, operands = command.program, command.folder, _operands(command)
        self.runs_unknown_code |= _hides_code(command)
        if command.script:
            self.scripts += filter(None, [self._path(command.script, folder)])
        if command.runs_input:
            files = [one.file for one in command.redirects if one.operator == "<"]
            self.scripts += filter(None, (self._path(file, folder) for file in files))
        if command.input and not command.inner and not _said_by(command, script):
            self._on_text(command.input.text, folder)
        self._mention([word.text for word in command.prefix], folder)
        if " " in command.words[0].text:
            self._mention([command.words[0].text], folder)
        self.searches |= bool(_GIT_SHOWS_FILES.match(command.line))
        if program in _COPY_FILES:
            self._on_copy(command)
        if program in _WRITE_FILES:
            self._edit(operands, folder)
        elif program in _SHOW_FILES or program in _PATTERN_FIRST:
            self._on_filter(command)
        elif program in ("curl", "wget"):
            self._on_upload(command)
        elif program in ("xargs", "parallel") or {"-exec", "-execdir"} & set(command.arguments):
            self._on_each_file(command)
        elif program in ("echo", "printf") or program in _ONLY_LOOK:
            if _feeds_a_program(command) and not (command.piped_to and command.piped_to.inner):
                self._on_text(" ".join(command.arguments), folder)
        elif command.inline_code and not command.inner:
            self._on_text(" ".join(command.arguments), folder)
        elif program not in _NO_READING and not _GIT_NO_READING.match(command.line):
            is_read = command.inner and command.inline_code
            self._mention(command.arguments[2:] if is_read else command.arguments, folder)

    def _on_filter(self, command: Command) -> None:
        """Handle a program that prints from the files that it is given."""
        patterns = _patterns(command)
        files = [word for word in _operands(command) if word not in patterns]
        options = [text for text in command.arguments if text.startswith("-")]
        if command.program in _SEARCH:
            self.searches = True
            # Without the names, its output does not tell which files it showed.
            is_nameless = any(map(_NO_FILE_NAMES.fullmatch, options))
            is_recursive = command.program == "rg" or any(map(_RECURSIVE.fullmatch, options))
            if is_nameless and is_recursive:
                places = files or [Word(".", command.span)]
                self.copies += [self._path(word, command.folder) or "" for word in places]
        elif "awk" in command.program:
            self._mention([word.text for word in patterns], command.folder)
        elif command.program == "sed":
            self._mention(_READ_BY_SED.findall(command.line), command.folder)
        self._mention([text for text in options if text.startswith("--file")], command.folder)
        in_place = any(re.match(r"-[a-zA-Z]*i|--in-place", option) for option in options)
        if command.program == "sed" and in_place:
            self._edit(files, command.folder)
        elif "--files" not in options:
            self._read([word for word in files if not word.text.startswith("<(")], command.folder)

    def _on_copy(self, command: Command) -> None:
        sources = _operands(command)
        if command.program in ("cp", "mv", "ln", "rsync", "scp"):
            sources = sources[:-1]
        if command.program == "cp":
            self._edit(_operands(command)[-1:], command.folder)
        for word in sources:
            path = self._path(word, command.folder)
            if path is None:
                self.reads_unknown_files = True
            else:
                self.copies.append(path)

    def _on_upload(self, command: Command) -> None:
        for before, word in pairwise(command.words):
            found = _UPLOADS.fullmatch(word.text)
            if not found and not _UPLOADS.fullmatch(before.text):
                found = _UPLOADS.fullmatch(f"{before.text} {word.text}")
            if found and (name := found[1] or found[2]) != "-":
                self._read([Word(name, word.span, word.known)], command.folder)
        self._mention(command.arguments, command.folder)

    def _on_each_file(self, command: Command) -> None:
        """Handle `xargs` and `find -exec`, which give a program files that we do not know."""
        names = set(map(posixpath.basename, command.arguments))
        self.searches |= not names.isdisjoint(_SEARCH)
        shows = {*_SHOW_FILES, *_COPY_FILES, *(_PATTERN_FIRST - _SEARCH), "curl", "wget"}
        self.reads_unknown_files |= not names.isdisjoint(shows)
        self.runs_unknown_code |= any(map(SHELL.fullmatch, names))
        self._mention(command.arguments, command.folder)

    def _on_text(self, text: str, folder: str | None) -> None:
        """Handle text that a program is given, which may be code in another language."""
        paths = paths_in(text, self._root, folder)
        self.mentions += paths
        if _WRITES_FILES.search(text):
            self.may_edit += paths
        if _COMPUTES_NAMES.search(text) and _OPENS_FILES.search(text):
            self.reads_unknown_files = True

    def _read(self, words: Sequence[Word], folder: str | None) -> None:
        for word in words:
            path = self._path(word, folder)
            if path is None:
                self.reads_unknown_files = True
            elif path:
                self.reads.append(path)

    def _edit(self, words: Sequence[Word], folder: str | None) -> None:
        self.edits += filter(None, (self._path(word, folder) for word in words))

    def _mention(self, texts: Sequence[str], folder: str | None) -> None:
        for text in texts:
            self.mentions += paths_in(text, self._root, folder)

    def _path(self, word: Word, folder: str | None) -> str | None:
        if not word.known or (folder is None and not word.text.startswith("/")):
            return None
        return in_checkout(word.text, self._root, folder or "")


def in_checkout(path: str, root: str, folder: str = "") -> str:
    """Return a path from the top of the checkout if it lies there, and else an absolute one."""
    if path.startswith("~"):
        return path
    if folder.startswith("~") and not path.startswith("/"):
        return posixpath.join(folder, path)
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


def paths_in(text: str, root: str, folder: str | None = "") -> set[str]:
    """Return all that may be a path in any text, as it stands and as it is meant from `folder`."""
    text = _JOINED_STRINGS.sub("", text)
    if root:
        text = text.replace(f"file://{root}/", "").replace(f"{root}/", "")
    tokens = {*_PATH_LIKE.findall(text), text[:1000]}
    tokens |= {_BEFORE_A_PATH.sub("", token) for token in tokens}
    return tokens | {in_checkout(token, root, folder or "") for token in tokens}


def _runs_tests(command: Command) -> bool:
    line = " ".join([command.program, *command.arguments[:20]])
    return bool(_TEST_RUNNER.match(line)) and not _TAKES_NAMES.match(line) and not _asks(command)


def _names(command: Command) -> Iterator[str]:
    """Yield a command's names. No value is part of one, since those differ from task to task."""
    if command.launcher:
        yield command.launcher
    is_plain = command.words[0].known and _NAME.fullmatch(command.program)
    if not is_plain or command.inner or command.program in _NOT_WORTH_A_NAME:
        return
    name = command.program
    if found := _SUBCOMMAND.match(command.line):
        name = " ".join(filter(None, [name, *found.groups()]))
    elif command.script and command.script is not command.words[0] and command.script.known:
        name += f" {posixpath.basename(command.script.text)}"
    # That the tests ran is counted by itself.
    if not _runs_tests(command):
        yield name
    for argument in command.arguments:
        option = argument.partition("=")[0]
        if _OPTION.fullmatch(option) and option not in name.split():
            yield f"{name} {option}"


def _asks(command: Command) -> set[str]:
    """Return the options because of which a command does not do its work."""
    given = {text.partition("=")[0] for text in command.arguments}
    for word in command.prefix:
        if word.text.startswith("PYTEST_ADDOPTS="):
            given.update(word.text.partition("=")[2].split())
    found: set[str] = set()
    for program, options in _ONLY_ASKS.items():
        if re.search(program, command.line):
            found |= given.intersection(options.split())
    return found


def _use(commands: Sequence[Command], pattern: re.Pattern[str]) -> Iterator[Use]:
    """Yield the use, unless a command only asks, and the pattern does not say that it should."""
    asked = {option for command in commands for option in _asks(command)}
    if all(option in pattern.pattern.replace("\\", "") for option in asked):
        yield Use(commands)


def _said_by(command: Command, script: Script) -> list[Span]:
    """Return the parts of a command that are only text: printed, searched for, or a message."""
    words: list[Word] = []
    if command.program == "git":
        for option, value in pairwise(command.words):
            is_text = not value.runs_code or _QUOTED_DOCUMENT.fullmatch(script.written(value))
            if re.fullmatch(r"-a?m|--message", option.text) and is_text:
                words.append(value)
    if _feeds_a_program(command):
        return [word.span for word in words]
    if command.program in ("echo", "printf"):
        return _all_arguments(command)
    if command.program in _PATTERN_FIRST and "awk" not in command.program:
        words += [word for word in _patterns(command) if not word.runs_code]
    saves_input = command.program in ("cat", "tee", "git", "patch", "apply_patch")
    if saves_input and command.input and not command.input.runs_code:
        words.append(command.input)
    return [word.span for word in words]


def _handled_by(command: Command) -> list[Span]:
    """Return the parts of a command that it does not run: names, and code that is read apart."""
    words: list[Word] = []
    if command.inner:
        words += filter(None, [command.inline_code, command.input])
    if command.program in ("echo", "printf", "eval") or command.program in _FILTERS:
        words += filter(None, [command.input])
        return _all_arguments(command) + [word.span for word in words]
    if command.program in _ONLY_LOOK and not {"-exec", "-execdir"} & set(command.arguments):
        return _all_arguments(command)
    if command.program in _TAKE_PATHS:
        words += _operands(command)
    elif found := _TAKES_NAMES.match(command.line):
        words += command.words[len(found[0].split()) :]
        words = [word for word in words if not word.text.startswith("-")]
    return [word.span for word in words if not word.runs_code]


def _all_arguments(command: Command) -> list[Span]:
    arguments = command.words[1:]
    if any(word.runs_code for word in arguments):
        return [word.span for word in arguments if not word.runs_code]
    return [(arguments[0].span[0], arguments[-1].span[1])] if arguments else []


def _feeds_a_program(command: Command) -> bool:
    """Whether what a command prints goes anywhere but to plain filters, a file or the screen."""
    while command.piped_to and command.piped_to.program in _FILTERS:
        command = command.piped_to
    is_redirected = any(redirect.file.runs_code for redirect in command.redirects)
    return bool(command.piped_to) or command.is_captured or is_redirected


def _hides_code(command: Command) -> bool:
    """Whether a command runs code that is not written out, as `$COMMAND` and `curl | sh` do."""
    first = command.words[0]
    if not first.known and ("/" not in first.text or re.search(r"[$`)]", command.program)):
        return not _SETS_UP_A_SHELL.fullmatch(first.text)
    is_interpreter = INTERPRETER.fullmatch(command.program) or first.text in ("source", ".")
    if command.inner or not is_interpreter:
        return False
    if command.script and command.script.text.startswith("<("):
        return True
    source = command.piped_from
    return bool(command.runs_input and source and source.printed is None)


def _is_computed_program(command: Command, script: Script) -> bool:
    """Whether the program comes from a variable whose value is known."""
    return command.words[0].known and script.written(command.words[0]).lstrip('"').startswith("$")


def _foreign_code_at(span: Span, command: Command) -> Word | None:
    """Return the code in another language, or the input, in which a span lies."""
    for word in filter(None, [command.inline_code, command.input]):
        if _lies_in(span, [word.span]):
            return word
    return None


def _names_a_file(match: re.Match[str]) -> bool:
    """Whether a match is only part of a name, as `pytest` is of `pytest.log` or `pytest_demo/`."""
    after = match.string[match.end() : match.end() + 20]
    if re.fullmatch(_RUNNERS, match[0]):
        before = match.string[max(match.start() - 1, 0) : match.start()]
        return bool(re.match(r"[\w/-]|\.(?!main\b)\w", after) or re.match(r"[\w.=-]", before))
    return bool(_NAMED_AFTER_A_PROGRAM.match(after))


def _is_program(span: Span, command: Command) -> bool:
    """Whether a span lies in the last part of the path of the program or script that runs."""
    word = command.script
    if word is None:
        return False
    return _lies_in(span, [(word.span[1] - len(posixpath.basename(word.text)) - 1, word.span[1])])


def _commands_at(span: Span, script: Script) -> list[Command]:
    """Return the commands that a span touches. Of nested ones that hold it, only the innermost."""
    touched = []
    for command in script.commands:
        parts = [command.span, *([command.input.span] if command.input else [])]
        if _lies_in(span, parts):
            # A substitution's commands come before the command that holds it.
            return [command]
        if any(start < span[1] and span[0] < end for start, end in parts):
            touched.append(command)
    return touched


def _lies_in(span: Span, others: Sequence[Span]) -> bool:
    return any(start <= span[0] and span[1] <= end for start, end in others)


def _operands(command: Command) -> list[Word]:
    with_value = _TAKES_VALUE.get(command.program, ())
    return [
        word
        for before, word in pairwise(command.words)
        if not word.text.startswith("-") and before.text not in with_value
    ]


def _patterns(command: Command) -> list[Word]:
    """Return the arguments that a program such as `grep` or `sed` takes for no file."""
    if command.program not in _PATTERN_FIRST:
        return []
    given = [word for before, word in pairwise(command.words) if before.text in _GIVES_PATTERN]
    from_file = {"-f", "--file"} & set(command.arguments)
    return given if given or from_file else _operands(command)[:1]
