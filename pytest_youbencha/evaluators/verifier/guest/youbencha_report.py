"""A pytest plugin that writes what became of each test, a JSON line at a time."""

import json
import os
import time
from typing import Any, Dict, Iterable  # noqa: UP035

# Bound early, since the tests may patch these modules.
_write, _dumps, _relative = os.write, json.dumps, os.path.relpath
# Far more than is shown, so that a secret in what is shown is whole and can be redacted.
_LONGEST_CAUSE = 10_000


def pytest_configure(config: Any) -> None:
    # Taken away, so that xdist's workers and a pytest that the tests start report nothing.
    folder = os.environ.pop("YB_TESTS_REPORTS", None)
    if folder:
        config.pluginmanager.register(_Reporter(folder, config), "youbencha-reporter")
        _undo_fallback()


def _undo_fallback() -> None:
    options = os.environ.get("PYTEST_ADDOPTS", "")
    others = options.replace(os.environ.get("YB_TESTS_FALLBACK", ""), "").strip()
    os.environ.pop("PYTEST_ADDOPTS", None)
    if others:
        os.environ["PYTEST_ADDOPTS"] = others


class _Reporter:
    def __init__(self, folder: str, config: Any) -> None:
        path = os.path.join(folder, f"pytest-{time.time():.6f}-{os.getpid()}.jsonl")
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        self._tree = os.path.realpath(os.environ["YB_TESTS_TREE"])
        self._root = os.path.realpath(str(getattr(config, "rootpath", None) or config.rootdir))
        self._paths: Dict[str, str] = {}  # noqa: UP006
        self._say("start")

    def pytest_collection_finish(self, session: Any) -> None:
        for item in session.items:
            # The id of a test outside pytest's root folder does not say where its file is.
            path = str(getattr(item, "path", None) or item.fspath)
            if not path.startswith(self._root + os.sep):
                self._paths[item.nodeid] = path
        self._collected(item.nodeid for item in session.items)

    def pytest_xdist_node_collection_finished(self, ids: Iterable[str]) -> None:
        self._collected(ids)

    # What `pytest.hookimpl(optionalhook=True)` does: xdist may not be installed.
    vars(pytest_xdist_node_collection_finished).update(pytest_impl={"optionalhook": True})

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self._say("uncollected", report.nodeid, why=_cause(report)[:_LONGEST_CAUSE])
        elif report.skipped:
            self._say("skipped", report.nodeid, why=_cause(report)[:_LONGEST_CAUSE])

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._say("running", nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.outcome == "failed":
            self._say("failed", report.nodeid, why=_cause(report)[:_LONGEST_CAUSE])
        elif report.outcome == "skipped":
            marks = ("xfail",) if report.when == "call" else ("skip", "skipif", "xfail")
            marked = any(mark in report.keywords for mark in marks)
            self._say("skipped", report.nodeid, why=_cause(report)[:_LONGEST_CAUSE], marked=marked)
        elif report.outcome == "passed" and report.when == "call":
            self._say("passed", report.nodeid)

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        self._say("finish", status=int(exitstatus))

    def _collected(self, ids: Iterable[str]) -> None:
        for nodeid in ids:
            self._say("collected", nodeid)

    def _say(self, event: str, nodeid: "str | None" = None, **more: Any) -> None:
        if nodeid is not None:
            file, separator, name = nodeid.partition("::")
            path = self._paths.get(nodeid) or os.path.join(self._root, file)
            name = name.replace(self._tree, "/workspace")
            more["id"] = _relative(path, self._tree) + separator + name
        _write(self._file, (_dumps(dict(more, event=event)) + "\n").encode())


def _cause(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected to fail. {report.wasxfail}"
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[-1])
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = str(crash.message if crash else report.longrepr).strip().splitlines() or [""]
    marked = [line[1:].strip() for line in lines if line.startswith("E ")]
    return lines[0] if crash else (marked or lines)[-1]
