"""A pytest plugin that reports each test."""

import os
import sys
from typing import Any, Dict, Iterable  # noqa: UP035

from youbencha_events import Events  # type: ignore[import-not-found]


def pytest_configure(config: Any) -> None:
    folder = os.environ.pop("YB_TESTS_REPORTS", None)
    if folder:
        config.pluginmanager.register(_Reporter(folder, config), "youbencha-reporter")
        # Otherwise one file that cannot be imported hides the result of every other.
        config.option.continue_on_collection_errors = True
        _withdraw(config)


# What `pytest.hookimpl(tryfirst=True)` does. The junit plugin must find its option gone.
vars(pytest_configure).update(pytest_impl={"tryfirst": True})


def _withdraw(config: Any) -> None:
    """Leave nothing of ours for a pytest that the tests start, and write no junit."""
    here = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != here]
    fallback = os.environ.get("YB_TESTS_FALLBACK", "")
    if (getattr(config.option, "xmlpath", None) or "\0") in fallback:
        config.option.xmlpath = None
    others = os.environ.pop("PYTEST_ADDOPTS", "").replace(fallback, "").strip()
    if others:
        os.environ["PYTEST_ADDOPTS"] = others


class _Reporter:
    def __init__(self, folder: str, config: Any) -> None:
        self._events = Events(folder, "pytest")
        self._root = os.path.realpath(str(getattr(config, "rootpath", None) or config.rootdir))
        self._paths: Dict[str, str] = {}  # noqa: UP006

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
            self._write("uncollected", report.nodeid, why=_cause(report))
        elif report.skipped:
            self._write("skipped", report.nodeid, why=_cause(report))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._write("running", nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.outcome == "failed":
            self._write("failed", report.nodeid, why=_cause(report))
        elif report.outcome == "skipped":
            marks = ("xfail",) if report.when == "call" else ("skip", "skipif", "xfail")
            marked = any(mark in report.keywords for mark in marks)
            self._write("skipped", report.nodeid, why=_cause(report), marked=marked)
        elif report.outcome == "passed" and report.when == "call":
            self._write("passed", report.nodeid)

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        self._events.write("finish", status=int(exitstatus))

    def _collected(self, ids: Iterable[str]) -> None:
        for nodeid in ids:
            self._write("collected", nodeid)

    def _write(self, event: str, nodeid: str, **more: Any) -> None:
        file, separator, name = nodeid.partition("::")
        file = self._events.relative(self._paths.get(nodeid) or os.path.join(self._root, file))
        name = name.replace(self._events.tree, "/workspace")
        self._events.write(event, id=file + separator + name, file=file, **more)


def _cause(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected to fail. {report.wasxfail}"
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[-1])
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = str(crash.message if crash else report.longrepr).strip().splitlines() or [""]
    marked = [line[1:].strip() for line in lines if line.startswith("E ")]
    return lines[0] if crash else (marked or lines)[-1]
