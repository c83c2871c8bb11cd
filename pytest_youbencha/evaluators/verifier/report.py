"""What became of each test, from the pytest plugin's lines or from junit."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from pytest_youbencha.core.redaction import Redactor

MAX_REPORT_BYTES = 256 << 20
_WORST_LAST = ("collected", "running", "passed", "skipped", "failed", "uncollected")
_JUNIT_OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "skipped"}
_PYTEST_ENDINGS = {2: "was interrupted", 3: "had an internal error", 4: "was wrongly called"}


@dataclass
class Report:
    """Written by a process that ran the agent's code, so nothing in it is taken on trust."""

    redactor: Redactor
    sources: set[str] = field(default_factory=set)
    outcomes: dict[str, str] = field(default_factory=dict)
    """The worst that was said of each test."""
    causes: dict[str, str] = field(default_factory=dict)
    marked: set[str] = field(default_factory=set)
    """Tests that a marker of their own skipped."""
    flaw: str | None = None
    """Why this is not the report of a whole run."""

    def having(self, *outcomes: str) -> list[str]:
        return [test for test, outcome in self.outcomes.items() if outcome in outcomes]

    def read_pytest(self, path: Path) -> None:
        if not self._admit(path, "pytest"):
            return
        status = None
        try:
            with path.open("rb") as file:
                for event in map(json.loads, file):
                    if event["event"] == "finish":
                        status = int(event["status"])
                    elif event["event"] != "start":
                        self._note(str(event["id"]), event["event"], str(event.get("why", "")))
                        self.marked.update([event["id"]] if event.get("marked") else [])
        except (ValueError, KeyError, TypeError, RecursionError, OverflowError):
            self.flaw = "pytest's report is damaged"
            return
        if status is None:
            self.flaw = "pytest ended early"
        elif status in _PYTEST_ENDINGS and not self.having("uncollected"):
            self.flaw = f"pytest {_PYTEST_ENDINGS[status]}"

    def read_junit(self, path: Path, files: Collection[str]) -> None:
        """`files` are those of the tree: pytest's junit names them with dots."""
        if not self._admit(path, "junit"):
            return
        modules = {file[:-3].replace("/", "."): file for file in files if file.endswith(".py")}
        seen: dict[str, int] = {}
        try:
            for case in _cases(path):
                test = _junit_id(case, modules)
                seen[test] = seen.get(test, 0) + 1
                test += f" #{seen[test]}" if seen[test] > 1 else ""
                self._note(test, *_outcome(case))
                # junit does not say who skipped a test. Outside Python, mostly its own file did.
                if case.find("skipped") is not None and not file_of(test).endswith(".py"):
                    self.marked.add(test)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            self.flaw = f"{path.name} is not whole junit XML ({error})"

    def _admit(self, path: Path, source: str) -> bool:
        if path.is_symlink() or not path.is_file():
            return False
        self.sources.add(source)
        if path.stat().st_size > MAX_REPORT_BYTES:
            self.flaw = f"the report is larger than {MAX_REPORT_BYTES >> 20} MiB"
            return False
        return True

    def _note(self, test: str, outcome: str, cause: str) -> None:
        if _WORST_LAST.index(outcome) > _WORST_LAST.index(
            self.outcomes.setdefault(test, "collected")
        ):
            self.outcomes[test] = outcome
            if cause.strip():
                self.causes[test] = self.redactor.text(cause).strip().splitlines()[0][:300]


def file_of(test: str) -> str:
    return test.partition("::")[0]


def _cases(path: Path) -> Iterator[ElementTree.Element]:
    with path.open("rb") as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag == "testcase":
                yield element
                element.clear()


def _outcome(case: ElementTree.Element) -> tuple[str, str]:
    for tag, outcome in _JUNIT_OUTCOMES.items():
        if (found := case.find(tag)) is not None:
            cause = found.get("message") or found.text or ""
            return "uncollected" if cause == "collection failure" else outcome, cause
    if case.get("status") in ("notrun", "disabled", "skipped"):
        return "skipped", ""
    # pytest leaves a case with no name for the test that was running when it was stopped.
    return "passed" if case.get("name") else "running", ""


def _junit_id(case: ElementTree.Element, modules: dict[str, str]) -> str:
    group, name = case.get("classname", ""), case.get("name", "")
    parts = (group or name).split(".")[:40]
    for start in range(len(parts)):
        for end in range(len(parts), start, -1):
            if file := modules.get(".".join(parts[start:end])):
                return "::".join([file, *parts[end:], *([name] if group else [])])
    return f"{group}::{name}" if group else name or "(a test with no name)"
