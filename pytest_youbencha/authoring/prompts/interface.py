"""What the hidden tests need that only the reference has: names, modules, call forms and texts."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from pytest_youbencha.authoring.prompts.change import NAME, Change, FileEdit, holds
from pytest_youbencha.authoring.prompts.outlines.base import Call, Definition, Word
from pytest_youbencha.evaluators.verifier.file_kinds import is_code

_HEADING = "## Interface"
_INTRODUCTION = "The change must use these exactly as written:"
_SECTION = re.compile(rf"^{_HEADING}\s+{_INTRODUCTION}\s+(?:^- .*\n?)+", re.MULTILINE)

_DOTTED = re.compile(r"\w+(?:[.:]\w+)*")
_ONE_WORD = re.compile(r"-{0,2}[\w$][\w$.:-]{2,}")
_PLACEHOLDER = re.compile(r"\$?\{[^{}]*\}|%(?:\(\w+\))?[sdrqv]|<\w+:\w+>|\(\?P<.*?\)|\n")
_WILDCARD = re.compile(r"\.[*+]\??|\\[dsw][*+]?|^\^|\$$|\{\}|\n")
_STATUS = re.compile(r"20[1-6]|30[1-8]|4[0-2]\d|50[1-4]")
_CODE = re.compile(r"[A-Z]+(_[A-Z\d]+)+")
_PRIVATE = re.compile(r"[_#](?!_\w+__$)[\w$]+")
_PACKAGE_FILES = ("__init__", "index")
_SHORTEST_MESSAGE = 8


@dataclass(frozen=True)
class Need:
    """Something that an agent could not guess."""

    what: str
    """As in "the name"."""
    text: str
    line: str
    """How the Interface section gives it."""
    patterns: tuple[str, ...] = ()
    """What else a prompt must match, such as the form of a call."""
    why_private: str = ""
    """Why a right change need not have it at all."""

    def is_in(self, prompt: str) -> bool:
        prompt = " ".join(prompt.split())
        if " ".join(self.line.split()) in prompt:
            return True
        if not holds(prompt, " ".join(self.text.split())):
            return False
        return all(re.search(pattern, prompt) for pattern in self.patterns)


def needs(change: Change) -> list[Need]:
    """Return what a prompt must give."""
    uses = _Uses(change)
    found: dict[tuple[str, str], Need] = {}
    for edit in change.reference:
        for need in (*_modules(edit, uses), *_definitions(edit, uses, change)):
            found.setdefault((need.text, need.line.removesuffix(f"`{edit.path}`")), need)
    listed = list(found.values())
    literals = [need for edit in change.reference for need in _literals(edit, uses, change)]
    for need in sorted(literals, key=lambda need: -len(need.text)):
        if not any(holds(other.line, need.text) for other in listed):
            listed.append(need)
    return listed


def section(missing: Sequence[Need]) -> str:
    """Return the part that is added to a prompt."""
    lines = dict.fromkeys(f"- {need.line}" for need in missing)
    return f"{_HEADING}\n\n{_INTRODUCTION}\n\n" + "\n".join(lines)


def without_section(prompt: str) -> str:
    """Return a prompt with empty lines in place of what `section` added."""
    return _SECTION.sub(lambda found: "\n" * found[0].count("\n"), prompt)


class _Uses:
    """The ways in which the tests' new lines reach for names, modules and texts."""

    def __init__(self, change: Change) -> None:
        self.names: set[str] = set()
        self.keys: set[str] = set()
        self.mocked: set[str] = set()
        self.calls: dict[str, list[Call]] = defaultdict(list)
        self.modules: dict[str, set[str]] = defaultdict(set)
        """The names that are taken from each module, by its path with no suffix."""
        self.texts = {word.value for word in change.test_words if word.kind == "text"}
        self.all_text = "\n".join(self.texts)
        for edit in change.tests:
            own = {each.name for each in edit.new.definitions if each.kind != "import"}
            for word in edit.new.words:
                if word.kind == "import" or word.is_mocked or word.value not in own:
                    self._add(word, edit, imports_all="import *" in edit.old_text)
            for each in edit.changed_definitions:
                # A subclass in the tests may override a method that the reference adds.
                if each.kind == "function" and each.container and not each.name.startswith("_"):
                    self.names.add(each.name)

    def _add(self, word: Word, edit: FileEdit, *, imports_all: bool) -> None:
        if word.call:
            self.calls[word.value].append(word.call)
        if word.kind == "import":
            self.names.add(word.value)
            self.modules[_path_of(word.module, edit.path)].add(word.value)
        elif word.kind == "text" and _DOTTED.fullmatch(word.value):
            parts = re.split("[.:]", word.value)
            self.names.update(parts)
            if word.is_mocked:
                self.mocked.update(parts)
            for index in range(2 - word.is_mocked, len(parts)):
                self.modules["/".join(parts[:index])].add(parts[index])
        elif word.kind in ("member", "key", "exception") or word.call or imports_all:
            self.names.add(word.value)
            if word.kind == "key":
                self.keys.add(word.value)

    def taken_from(self, path: str) -> set[str] | None:
        """Return the names that are taken from a file, or None if it is not imported."""
        module = _module_of(path)
        found = None
        for written, names in self.modules.items():
            if f"/{module}".endswith(f"/{written}"):
                found = (found or set()) | names
            elif any(f"/{module}".endswith(f"/{written}/{name}") for name in names):
                found = found or set()
        return found


def _path_of(module: str, importer: str) -> str:
    if importer.endswith(".py"):
        return module.replace(".", "/")
    if module.startswith("."):
        module = posixpath.normpath(posixpath.join(posixpath.dirname(importer), module))
    return _module_of(re.sub(r"^[@~#]/", "", module))


def _module_of(path: str) -> str:
    module = path.rpartition(".")[0] if is_code(path) else path
    folder, _, name = module.rpartition("/")
    return folder if name in _PACKAGE_FILES else module


def _modules(edit: FileEdit, uses: _Uses) -> Iterator[Need]:
    if not edit.is_new:
        return
    module, name = _module_of(edit.path), PurePosixPath(edit.path).name
    if uses.taken_from(edit.path) is not None:
        stem = posixpath.basename(module)
        private = "a private module" if _PRIVATE.fullmatch(stem) else ""
        yield Need("the module", stem, f"the module `{edit.path}`", (_place(edit),), private)
    elif not is_code(edit.path) and holds(uses.all_text, name):
        yield Need("the file", name, f"the file `{edit.path}`")


def _place(edit: FileEdit) -> str:
    """Return a pattern for a module's path or its dotted name."""
    *folders, stem = map(re.escape, _module_of(edit.path).split("/"))
    return rf"\b{folders[-1]}[./]{stem}\b|\b{stem}\.\w" if folders else rf"\b{stem}\b"


def _definitions(edit: FileEdit, uses: _Uses, change: Change) -> Iterator[Need]:
    imported = uses.taken_from(edit.path) or set()
    in_tests = change.in_old_tests | change.in_new_tests
    for each in edit.changed_definitions:
        name = each.called_as
        if earlier := edit.earlier(each):
            is_called = bool(uses.calls[name]) and name not in change.in_old_tests
            if each.kind == "function" and is_called and (private := _why_private(each, uses)):
                yield Need("the name", name, _described(each, edit, []), why_private=private)
            yield from _new_parameters(each, earlier, edit, uses, change)
            continue
        is_imported = name in imported and (not each.container or name != each.name)
        if each.kind == "import":
            is_used = is_imported or (name in uses.mocked and not change.in_base(name))
            if _is_package(edit) and name in uses.names and name not in change.in_old_tests:
                is_used = True
        else:
            # A name that the project has elsewhere counts if the tests are about its owner.
            owner = each.container or PurePosixPath(_module_of(edit.path)).name
            is_fresh = name not in change.in_old_tests and (owner in in_tests or name in uses.keys)
            is_used = is_imported or (name in uses.names and (is_fresh or not change.in_base(name)))
        if not is_used:
            continue
        patterns = _call_form(name, uses.calls[name]) if each.kind == "function" else ()
        if is_imported and not _is_package(edit):
            patterns += (_place(edit),)
        line = _described(each, edit, uses.calls[name])
        yield Need("the name", name, line, patterns, _why_private(each, uses))


def _new_parameters(
    new: Definition, earlier: list[Definition], edit: FileEdit, uses: _Uses, change: Change
) -> Iterator[Need]:
    if new.kind != "function":
        return
    calls = uses.calls[new.called_as]
    known = {name for each in earlier for name in each.parameters}
    most = max(len(each.parameters) for each in earlier)
    for position, name in enumerate(new.parameters):
        if name in known:
            continue
        line, private = _described(new, edit, calls), _why_private(new, uses)
        is_named = any(name in call.keywords for call in calls)
        if is_named or (name in uses.keys and not change.in_base(name)):
            yield Need("the name", name, line, why_private=private)
        elif len(new.parameters) > most and any(call.positional > position for call in calls):
            yield Need("the name", new.called_as, line, _call_form(new.called_as, calls), private)


def _call_form(name: str, calls: list[Call]) -> tuple[str, ...]:
    """Return the patterns of a text that shows how the tests call a function."""
    opening = rf"{re.escape(name)}(<.*?>)?\("
    if any(call.is_curried for call in calls):
        return (rf"{opening}.*?\)\(",)
    patterns = {rf"\b{keyword}\b" for call in calls for keyword in call.keywords}
    if most := max((call.positional for call in calls), default=0):
        patterns.add(rf"{opening}[^)]" + "[^`]*," * (most - 1))
    return tuple(sorted(patterns))


def _described(definition: Definition, edit: FileEdit, calls: list[Call]) -> str:
    line = f"`{definition.signature or definition.name}`"
    if definition.container:
        line += f" of `{definition.container}`"
    if definition.kind == "function" and any(call.is_curried for call in calls):
        line += f", called as `{definition.called_as}(...)(...)`"
    return f"{line}, in `{edit.path}`"


def _why_private(definition: Definition, uses: _Uses) -> str:
    if definition.is_private or _PRIVATE.fullmatch(definition.called_as):
        return "a private name"
    if definition.kind == "import" and definition.name in uses.mocked:
        return "a mock of something that the reference chose to import"
    return ""


def _is_package(edit: FileEdit) -> bool:
    return PurePosixPath(edit.path).stem in _PACKAGE_FILES


def _literals(edit: FileEdit, uses: _Uses, change: Change) -> Iterator[Need]:
    """Yield the keys, messages, exceptions and error codes that the reference starts to use."""
    expected = {(word.kind, word.value) for word in change.test_words}
    removed = {(word.kind, word.value) for word in edit.old.words}
    for kind, value in dict.fromkeys((word.kind, word.value) for word in edit.new.words):
        if (kind, value) in removed:
            continue
        if kind == "exception" and (kind, value) in expected and value not in ("", "Error"):
            yield Need("the exception", value, f"the exception `{value}`")
        elif kind == "number" and (kind, value) in expected and _STATUS.fullmatch(value):
            yield Need("the number", value, f"the number `{value}`")
        elif kind == "text" and (kind, value) in expected and _CODE.fullmatch(value):
            yield Need("the name", value, f"the name `{value}`")
        elif kind in ("key", "text"):
            for text in _shared(value, uses):
                # A message may be in pieces in the file, which a search would not find.
                if any(text in old for _, old in removed):
                    continue
                # Nothing says that a message from another part of the project is meant.
                if change.in_base(text, anywhere=" " not in text):
                    continue
                what = "the name" if NAME.fullmatch(text) else "the text"
                yield Need(what, text, f"{what} `{text}`")


def _shared(written: str, uses: _Uses) -> list[str]:
    """Return the parts of a text of the reference that the tests' texts, or patterns, hold too."""
    if _ONE_WORD.fullmatch(written):
        return [written] if written in uses.names or holds(uses.all_text, written) else []
    fixed = [part.strip() for part in _PLACEHOLDER.split(written)]
    fixed = [part for part in fixed if len(part) >= _SHORTEST_MESSAGE]
    shared = set()
    if written in uses.texts and not _PLACEHOLDER.search(written) and NAME.search(written):
        shared.add(written.strip())
    for text in uses.texts if fixed else ():
        for piece in _WILDCARD.split(text):
            piece = re.sub(r"\\(\W)", r"\1", piece).strip()
            for part in fixed:
                if part in piece:
                    shared.add(part)
                elif len(piece) >= _SHORTEST_MESSAGE and piece in part and "://" not in piece:
                    shared.add(piece)
    return sorted(shared, key=lambda text: (-len(text), text))
