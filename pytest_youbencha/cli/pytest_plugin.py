"""The plugin of every pytest run that `yb` starts, loaded with `-p` so that workers have it too.

It collects trials and nothing else, and reads a file that is named, whatever it is called.
"""

from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_youbencha.formats import discovery
from pytest_youbencha.plugin.collect import TrialFile
from pytest_youbencha.plugin.flags import search_of


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(
    file_path: Path, parent: pytest.Collector
) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
    collectors = yield
    search = search_of(parent.config)._replace(reads_named_files=True)
    # `Session.isinitpath` forgets a file that lies in a folder which is named too.
    if file_path in search.named and (kind := discovery.format_of(file_path, search, named=True)):
        return [TrialFile.from_parent(parent, path=file_path, format=kind)]
    return [collector for collector in collectors if isinstance(collector, TrialFile)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    call: pytest.CallInfo[None],
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Mark the reports that hold a traceback, as of a conftest's fixture. No result has that."""
    report = yield
    if call.excinfo and not call.excinfo.errisinstance(pytest.fail.Exception):
        report.youbencha_traceback = True  # type: ignore[attr-defined]
    return report
