"""Makes Python import the project from the tree under test, wherever it is installed from."""

import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


class _TreeFirst:
    def __init__(self, listing: str) -> None:
        self._tree = os.path.realpath(os.environ["YB_TESTS_TREE"])
        self._began = os.stat(listing).st_ctime
        with open(listing, encoding="utf-8", errors="surrogateescape") as file:
            rows = [line.rstrip("\n").split("\t") for line in file]
        self._modules = {name: (folder, kind == "main") for name, folder, kind in rows}

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in self._modules:
            return None
        folder, is_main = self._modules[name]
        finders = [f for f in sys.meta_path if isinstance(f, type) or "editable" in repr(f).lower()]
        usual = next(filter(None, (_ask(finder, name) for finder in finders)), None)
        if self._is_another_copy(getattr(usual, "origin", None), is_main):
            return PathFinder.find_spec(name, [os.path.join(self._tree, folder)])
        return None

    def _is_another_copy(self, origin: "str | None", is_main: bool) -> bool:
        if not origin or not os.path.isfile(origin):
            return is_main
        origin = os.path.realpath(origin)
        if "-packages" + os.sep in origin:
            # One that the setup has just installed was built from this tree.
            return is_main and os.stat(origin).st_ctime < self._began
        return not origin.startswith(self._tree + os.sep)


def _ask(finder: "Any", name: str) -> "Any":
    return finder.find_spec(name, None) if hasattr(finder, "find_spec") else None


def _leave_the_agents_checkout() -> None:
    old, new = os.environ["YB_TESTS_AGENT_TREE"] + os.sep, os.environ["YB_TESTS_TREE"] + os.sep
    sys.path[:] = [
        os.path.normpath(new + path[len(old) :]) if (path + os.sep).startswith(old) else path
        for path in sys.path
    ]


def _run_the_one_that_this_hides() -> None:
    others = [path for path in sys.path if os.path.abspath(path) != _HERE]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if "YB_TESTS_TREE" in os.environ:
        _leave_the_agents_checkout()
        sys.meta_path.insert(0, _TreeFirst(os.path.join(_HERE, "modules.txt")))
    _run_the_one_that_this_hides()
