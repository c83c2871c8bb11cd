"""A test that asks for a check and forgets `assert` must not be green when the check fails."""

from collections.abc import Generator
from typing import Any

import pytest

from pytest_youbencha.results.check import Check


class _Watched(Check):
    """Notes when anything is read from it, its truth included."""

    seen = False

    def __getattribute__(self, name: str) -> Any:
        self.seen = True
        return super().__getattribute__(name)


class Unasserted:
    """A plugin for the length of one test."""

    def __init__(self) -> None:
        self._not_passed: list[_Watched] = []

    def watch(self, check: Check) -> Check:
        if check.passed:
            return check
        self._not_passed.append(watched := _Watched(**vars(check)))
        return watched

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        result = yield
        for check in self._not_passed:
            if not object.__getattribute__(check, "seen"):
                advice = "The test never looked at it. Write: assert run.evaluate(...)"
                pytest.fail(f"{check!r}\n{advice}", pytrace=False)
        return result
