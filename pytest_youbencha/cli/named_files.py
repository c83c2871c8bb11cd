"""The plugin of every pytest run that `yb` starts, loaded with `-p` so that workers have it too.

It collects trials and nothing else, and takes a file that is named for a suite, whatever its name.
"""

from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_youbencha.plugin.collect import SuiteFile, TrialFile


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(
    file_path: Path, parent: pytest.Collector
) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
    ours: list[pytest.Collector] = [c for c in (yield) if isinstance(c, TrialFile)]
    if not ours and parent.session.isinitpath(file_path):
        return [SuiteFile.from_parent(parent, path=file_path)]
    return ours
