"""The plugin of every pytest run that `yb` starts, loaded with `-p` so that workers have it too.

It collects trials and nothing else, and reads a file that is named, whatever it is called.
"""

import os
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_youbencha.cli.eval_file import is_eval_file, load_eval_file
from pytest_youbencha.formats.request import Loaded
from pytest_youbencha.formats.suite import SuiteReader
from pytest_youbencha.plugin.collect import BenchFile, SuiteFile, TrialFile


class FolderFile(SuiteFile):
    def load(self, reader: SuiteReader) -> Loaded:
        return load_eval_file(self.path, reader)


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(
    file_path: Path, parent: pytest.Collector
) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
    ours: list[pytest.Collector] = [c for c in (yield) if isinstance(c, TrialFile)]
    if any(isinstance(c, BenchFile) for c in ours) or not _is_named(file_path, parent.config):
        return ours
    kind = FolderFile if is_eval_file(file_path) else SuiteFile
    return [kind.from_parent(parent, path=file_path)]


def _is_named(path: Path, config: pytest.Config) -> bool:
    """`Session.isinitpath` forgets a file that lies in a folder which is named too."""
    return any(str(path) == os.path.abspath(arg.partition("::")[0]) for arg in config.args)
