"""Reports each test that unittest's text runner runs. Django's runner uses that one too."""

import os
import re
import sys
from typing import Any, Callable, Iterator, List  # noqa: UP035

_FIXTURE = re.compile(r"(setUp|tearDown)(Class|Module) \((.*)\)")


def watch(unittest: Any) -> None:
    run = unittest.TextTestRunner.run
    folder = os.environ["YB_TESTS_REPORTS"]
    running: List[Any] = []  # noqa: UP006

    def run_and_report(runner: Any, suite: Any) -> Any:
        if running or "PYTEST_CURRENT_TEST" in os.environ or _pytest_reports():
            return run(runner, suite)
        os.environ.pop("YB_TESTS_REPORTS", None)
        reporter = _Reporter(folder, list(_tests_in(suite, unittest)))
        make_result = runner._makeResult
        runner._makeResult = lambda: reporter.listen_to(make_result())
        running.append(suite)
        try:
            result = run(runner, suite)
        finally:
            running.pop()
            del runner._makeResult
        reporter.events.write("finish")
        return result

    unittest.TextTestRunner.run = run_and_report


def _pytest_reports() -> bool:
    return "youbencha_report" in sys.modules


def _tests_in(suite: Any, unittest: Any) -> Iterator[Any]:
    if isinstance(suite, unittest.TestCase):
        yield suite
    elif isinstance(suite, unittest.BaseTestSuite):
        # Django's parallel suite keeps its tests apart.
        for test in getattr(suite, "subsuites", suite):
            yield from _tests_in(test, unittest)


class _Reporter:
    def __init__(self, folder: str, tests: "List[Any]") -> None:  # noqa: UP006
        from youbencha_events import Events  # type: ignore[import-not-found]

        self.events = Events(folder, "unittest")
        self._tests = tests
        for test in tests:
            self._write("collected", test)

    def listen_to(self, result: Any) -> Any:
        listeners: Any = {
            "startTest": lambda test: self._write("running", test),
            "addSuccess": lambda test: self._write("passed", test),
            "addFailure": self._failed,
            "addError": self._failed,
            "addSubTest": self._subtest_ended,
            "addSkip": self._skipped,
            "addExpectedFailure": lambda test, error: self._write(
                "skipped", test, why="expected to fail", marked=True
            ),
            "addUnexpectedSuccess": lambda test: self._write(
                "failed", test, why="it was expected to fail"
            ),
        }
        for name, listener in listeners.items():
            setattr(result, name, _calling(listener, getattr(result, name)))
        return result

    def _failed(self, test: Any, error: Any) -> None:
        lines = str(error[1]).strip().splitlines() or [""]
        if type(test).__name__ == "_FailedTest":
            self._write("uncollected", test, why=lines[-1])
        else:
            self._write("failed", test, why=f"{error[0].__name__}: {lines[0]}")

    def _subtest_ended(self, test: Any, subtest: Any, error: Any) -> None:
        if error:
            self._failed(test, error)

    def _skipped(self, test: Any, reason: str) -> None:
        test = getattr(test, "test_case", test)
        method = getattr(test, getattr(test, "_testMethodName", ""), None)
        marked = any(getattr(it, "__unittest_skip__", False) for it in (test, method))
        self._write("skipped", test, why=str(reason), marked=marked)

    def _write(self, event: str, test: Any, **more: Any) -> None:
        fixture = _FIXTURE.fullmatch(test.id())
        if fixture:
            # What becomes of a class's or module's fixture becomes of its tests.
            for member in self._tests:
                if member.id().startswith(fixture.group(3) + "."):
                    self._write(event, member, **more)
        elif type(test).__module__ == "unittest.loader":
            # This stands for a module that was not loaded.
            self.events.write(event, id=test._testMethodName, module=test._testMethodName, **more)
        else:
            file = getattr(sys.modules.get(type(test).__module__), "__file__", None)
            file = file and self.events.relative(os.path.realpath(file))
            self.events.write(event, id=test.id(), file=file, **more)


def _calling(listener: Callable[..., Any], method: Callable[..., Any]) -> Callable[..., Any]:
    def both(*arguments: Any, **named: Any) -> Any:
        listener(*arguments, *named.values())
        return method(*arguments, **named)

    return both
