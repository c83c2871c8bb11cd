"""Reads the runners' reports: our own event lines, Go's and Rust's output, and junit.

They were written by a process that ran the agent's code, so any of them may be damaged.
"""

import json
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

from pytest_youbencha.core.redaction import Masking, Redactor
from pytest_youbencha.core.words import printable
from pytest_youbencha.evaluators.verifier.report import BAD, Report, as_line

MAX_REPORT_BYTES = 256 << 20
_LONGEST_CAUSE = 300
_PYTEST_ENDINGS = {2: "was interrupted", 3: "had an internal error", 4: "was wrongly called"}
_JUNIT_OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "skipped"}
_CLASS_FILES = (".py", ".java", ".kt", ".groovy", ".scala", ".php")

# A test's own output may stand before these on a line.
_GO_EVENT = re.compile(r"=== (RUN|CONT|NAME) +(\S+)$|--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$")
_GO_OUTCOMES = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}
_GO_MESSAGE = re.compile(r"\s+(\w[\w.-]*\.go:\d+: .*)|(panic: .*)")
_GO_TEST = re.compile(rb"^func ((?:Test|Example|Fuzz)\w*)\(", re.MULTILINE)

_CARGO_TARGET = re.compile(r"\s+(?:Running (?:unittests )?(.+\.rs) \(.*/(\w+)-\w+\)|Doc-tests .*)")
_CARGO_TEST = re.compile(r"test (.+?)(?: - should panic| - compile(?: fail)?)? \.\.\. (.*)")
_CARGO_PANIC = re.compile(r"thread '(.+)' (?:\(\d+\) )?panicked at ")
_DOC_TEST = re.compile(r"(.+\.\w+) - (.*?) ?\(line \d+\)")


class ReportReader:
    """`files` are the paths of the tested tree, and `read` gives the content of several."""

    def __init__(
        self,
        redactor: Redactor,
        files: Collection[str],
        read: Callable[[Collection[str]], dict[str, bytes]],
    ) -> None:
        self.report = Report()
        self._redactor, self._files, self._read = redactor, files, read

    def read_events(self, path: Path) -> None:
        runner, report = path.name.partition("-")[0], self.report
        if not self._is_readable(path):
            return
        if runner == "pytest":
            report.add_runner(runner)
        status = None
        try:
            with path.open("rb") as file:
                for event in map(json.loads, file):
                    if event["event"] == "finish":
                        status = int(event.get("status", 0))
                    elif event["event"] == "progress":
                        report.progress = float(event["share"])
                    elif event["event"] != "start":
                        self._add_event(runner, event)
        except (ValueError, KeyError, TypeError, RecursionError, OverflowError):
            report.flaw = f"{runner}'s report is damaged"
            return
        if status is None:
            report.flaw = f"{runner} ended early"
        elif status in _PYTEST_ENDINGS and not report.having("uncollected", "failed"):
            report.flaw = f"pytest {_PYTEST_ENDINGS[status]}"

    def _add_event(self, runner: str, event: dict[str, str]) -> None:
        file = event.get("file") and str(event["file"])
        if "module" in event:
            file = self._ending_in(str(event["module"]).replace(".", "/") + ".py")
        test = self._add(runner, str(event["id"]), event["event"], file, str(event.get("why", "")))
        if event.get("marked"):
            self.report.marked.append(test)

    def read_go(self, path: Path) -> None:
        """Read the verbose output of one package's tests, after a line with its folder."""
        if not self._is_readable(path):
            return
        lines = _lines(path)
        folder = next(lines, "").strip("/")
        outcomes: dict[str, str] = {}
        messages: dict[str, str] = {}
        current = ""
        for line in lines:
            if event := _GO_EVENT.search(line):
                current = event[2] or event[4]
                if outcomes.get(current) != "failed" and event[1] in ("RUN", None):
                    outcomes[current] = _GO_OUTCOMES.get(event[3], "running")
            elif message := _GO_MESSAGE.match(line):
                messages[current] = message[1] or message[2]
        files = self._go_files(folder) if outcomes else {}
        for name, outcome in outcomes.items():
            file = files.get(name.partition("/")[0])
            cause = messages.get(name, "") if outcome != "passed" else ""
            test = self._add("go", f"{file or folder}::{name}", outcome, file, cause)
            if outcome == "skipped":
                self.report.marked.append(test)

    def _go_files(self, folder: str) -> dict[str, str]:
        """Return the file of each test function in a package."""
        tests = (path for path in self._files if path.endswith("_test.go"))
        contents = self._read([path for path in tests if posixpath.dirname(path) == folder])
        return {
            name.decode(): path
            for path, content in contents.items()
            for name in _GO_TEST.findall(content)
        }

    def read_cargo(self, path: Path) -> None:
        """Read the output of `cargo test`, after a line with the folder that it ran in."""
        if not self._is_readable(path):
            return
        lines = _lines(path)
        folder = next(lines, "").strip("/")
        file, label, seen = None, "", Counter[str]()
        for line in lines:
            if target := _CARGO_TARGET.fullmatch(line):
                file = target[1] and self._cargo_file(folder, target[1], target[2])
                label = file or f"{target[1]} ({target[2]})"
            elif re.fullmatch(r"running \d+ tests?", line):
                self._read_cargo_tests(lines, folder, file, label, seen)

    def _read_cargo_tests(
        self, lines: Iterator[str], folder: str, file: str | None, label: str, seen: Counter[str]
    ) -> None:
        """Read up to the line that sums up one test program."""
        said: dict[str, str] = {}
        causes: dict[str, str] = {}
        failed: set[str] = set()
        previous, listing, ended = "", False, False
        for line in lines:
            if line.startswith(("test result: ", "error: test failed")):
                ended = line.startswith("test result: ")
                break
            if _CARGO_TARGET.fullmatch(line):
                self.report.flaw = f"the tests of {label} ended early"
                break
            if test := _CARGO_TEST.fullmatch(line):
                said[test[1]] = test[2]
            elif panic := _CARGO_PANIC.match(previous):
                causes[panic[1]] = line
            elif listing and line.startswith("    "):
                failed.add(line.strip())
            listing = line == "failures:" or (listing and line.startswith("    "))
            previous = line
        else:
            self.report.flaw = f"the tests of {label} ended early"
        for name, word in sorted(said.items(), key=lambda item: _without_line(item[0])):
            # With --nocapture, the test's own output stands where `ok` would.
            if name in failed or word == "FAILED":
                outcome = "failed"
            elif word.startswith("ignored"):
                outcome = "skipped"
            else:
                outcome = "passed" if ended or word == "ok" else "running"
            place, test_id = file, f"{label}::{name}"
            if doc := _DOC_TEST.fullmatch(name):
                # The line is left out, since any edit above the test moves it.
                place = self._cargo_file(folder, doc[1], "")
                test_id = f"{place or doc[1]} - {doc[2]}"
            test_id = _numbered(test_id, seen)
            self._add("cargo", test_id, outcome, place, causes.get(name, ""))
            if outcome == "skipped":
                self.report.marked.append(test_id)

    def _cargo_file(self, folder: str, path: str, program: str) -> str | None:
        """Return the file that a path within one of a workspace's packages means."""
        found = [file for file in self._by_name[posixpath.basename(path)] if _ends(file, path)]
        if len(found) > 1:
            found = [file for file in found if file.startswith(folder)]
        if len(found) > 1:
            own = posixpath.join(folder, path)
            named = [file for file in found if _ends(file.replace("-", "_"), f"{program}/{path}")]
            found = named or [file for file in found if file == own]
        return found[0] if len(found) == 1 else None

    def read_junit(self, path: Path) -> None:
        if not self._is_readable(path):
            return
        self.report.add_runner("junit")
        seen = Counter[str]()
        try:
            for case in _cases(path):
                test, file = self._junit_test(case)
                outcome, cause = _junit_outcome(case)
                if case.get("status") and case.get("name") == case.get("classname"):
                    self.report.add_runner("ctest")
                test = self._add("junit", _numbered(test, seen), outcome, file, cause)
                # junit does not say who skipped a test. Outside Python, mostly its own file did.
                if case.find("skipped") is not None and not (file or "").endswith(".py"):
                    self.report.marked.append(test)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            self.report.flaw = f"{path.name} is not whole junit XML ({error})"

    def _junit_test(self, case: ElementTree.Element) -> tuple[str, str | None]:
        """Return the id and the file. A test of pytest's gets the id that pytest gives it."""
        group, name = case.get("classname", ""), case.get("name", "")
        parts = (group or name).split(".")[:40]
        for start in range(len(parts)):
            for end in range(len(parts), start, -1):
                if file := self._modules.get(".".join(parts[start:end])):
                    return "::".join([file, *parts[end:], *([name] if group else [])]), file
        test = f"{group}::{name}" if group else name or "(a test with no name)"
        stem = re.sub(r"[.\\]", "/", group.partition("$")[0])
        paths = (case.get("file", ""), group, *(stem + suffix for suffix in _CLASS_FILES))
        return test, next(filter(None, map(self._ending_in, paths)), None)

    @cached_property
    def _modules(self) -> dict[str, str]:
        return {file[:-3].replace("/", "."): file for file in self._files if file.endswith(".py")}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for file in self._files:
            files[posixpath.basename(file)].append(file)
        return files

    def _ending_in(self, path: str) -> str | None:
        """Return the one file of the tree that a path from some folder of it can mean."""
        path = posixpath.normpath(path)
        if path in self._files:
            return path
        found = [file for file in self._by_name[posixpath.basename(path)] if _ends(file, path)]
        return found[0] if len(found) == 1 else None

    def _is_readable(self, path: Path) -> bool:
        if path.is_symlink() or not path.is_file():
            return False
        if path.stat().st_size > MAX_REPORT_BYTES:
            self.report.flaw = f"the report is larger than {MAX_REPORT_BYTES >> 20} MiB"
            return False
        return True

    def _add(self, runner: str, test: str, outcome: str, file: str | None, cause: str) -> str:
        test = as_line(test)
        if cause.strip() and outcome in (*BAD, "skipped"):
            cause = printable(self._redactor.text(cause, Masking.OUTPUT)).strip().partition("\n")[0]
        else:
            cause = ""
        self.report.add_runner(runner)
        self.report.add(test, outcome, file, cause[:_LONGEST_CAUSE])
        return test


def is_junit(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            _, root = next(ElementTree.iterparse(file, ["start"]))
    except (ElementTree.ParseError, ValueError, LookupError, OSError):
        return False
    return root.tag in ("testsuite", "testsuites")


def _lines(path: Path) -> Iterator[str]:
    with path.open(errors="replace", encoding="utf-8") as file:
        for line in file:
            yield printable(line.rstrip("\n").replace("\x16", ""))


def _ends(file: str, path: str) -> bool:
    return f"/{file}".endswith(f"/{path}")


def _without_line(name: str) -> tuple[str, int]:
    """Return a key that sorts the doc tests of one item as they stand in their file."""
    start, _, line = name.removesuffix(")").rpartition("(line ")
    return (start, int(line)) if line.isdigit() else (name, 0)


def _numbered(test: str, seen: Counter[str]) -> str:
    seen[test] += 1
    return f"{test} #{seen[test]}" if seen[test] > 1 else test


def _cases(path: Path) -> Iterator[ElementTree.Element]:
    with path.open("rb") as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag == "testcase":
                yield element
                element.clear()


def _junit_outcome(case: ElementTree.Element) -> tuple[str, str]:
    for tag, outcome in _JUNIT_OUTCOMES.items():
        if (found := case.find(tag)) is not None:
            cause = found.get("message") or found.text or ""
            return "uncollected" if cause == "collection failure" else outcome, cause
    if case.get("status") in ("notrun", "disabled", "skipped"):
        return "skipped", ""
    # pytest leaves a case with no name for the test that was running when it was stopped.
    return "passed" if case.get("name") else "running", ""
