"""Keeps pytest from rewriting this package's asserts, as it does for every plugin.

Rewriting cannot use the bytecode that pip compiled. Where its own cache cannot be written, as in
many containers, that would cost every process a second or two.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("pytest_youbencha.") else None


def import_plainly() -> None:
    """Go ahead of pytest's import hook, which each run puts first."""
    sys.meta_path[:] = [_Finder, *(finder for finder in sys.meta_path if finder is not _Finder)]
