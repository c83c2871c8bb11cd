"""Makes Python import the project from the tree under test, and its test runners report."""

import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


class _TreeFirst:
    """Finds the project's modules in the tree, wherever else they are installed."""

    def __init__(self, listing: str) -> None:
        self._tree = os.path.realpath(os.environ["YB_TESTS_TREE"])
        self._began = os.stat(listing).st_ctime
        with open(listing, encoding="utf-8", errors="surrogateescape") as file:
            rows = [line.rstrip("\n").split("\t") for line in file]
        self._modules = {name: (folder, kind) for name, folder, kind in rows}

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        namespace = name.rpartition(".")[0]
        if name not in self._modules or getattr(sys.modules.get(namespace), "__file__", None):
            return None
        folder, kind = self._modules[name]
        finders = [f for f in sys.meta_path if isinstance(f, type) or "editable" in repr(f).lower()]
        usual = next(filter(None, (_ask(finder, name, path) for finder in finders)), None)
        origin = getattr(usual, "origin", None) or ""
        if not self._is_another_copy(origin, kind):
            return None
        root = os.path.normpath(os.path.join(self._tree, folder))
        _put_on_path(root, origin)
        return PathFinder.find_spec(name, [os.path.join(root, *name.split(".")[:-1])])

    def _is_another_copy(self, origin: str, kind: str) -> bool:
        if not os.path.isfile(origin):
            return kind == "package"
        origin = os.path.realpath(origin)
        if "-packages" + os.sep in origin:
            # One that the setup has just installed was built from this tree.
            return kind != "other" and os.stat(origin).st_ctime < self._began
        return not origin.startswith(self._tree + os.sep)


def _ask(finder: "Any", name: str, path: "Any") -> "Any":
    return finder.find_spec(name, path) if hasattr(finder, "find_spec") else None


def _put_on_path(root: str, other_copy: str) -> None:
    """As an editable install would. Some projects look for their own files along `sys.path`."""
    if root not in sys.path:
        holders = [path for path in sys.path if path and other_copy.startswith(path + os.sep)]
        place = sys.path.index(max(holders, key=len)) if holders else len(sys.path)
        sys.path.insert(place, root)


class _WatchUnittest:
    """Importing unittest here would slow every Python that the tests start."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != "unittest" or "YB_TESTS_REPORTS" not in os.environ:
            return None
        spec: Any = PathFinder.find_spec(name)
        if not (spec and hasattr(spec.loader, "exec_module")):
            return None
        load = spec.loader.exec_module

        def load_and_watch(module: "Any") -> None:
            load(module)
            if _HERE in sys.path and hasattr(module, "TextTestRunner"):
                from youbencha_unittest import watch  # type: ignore[import-not-found]

                watch(module)

        spec.loader.exec_module = load_and_watch
        return spec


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
    if "YB_TESTS_REPORTS" in os.environ:
        sys.path.append(os.path.join(_HERE, "pytest-plugin"))
        sys.meta_path.insert(0, _WatchUnittest())
    _run_the_one_that_this_hides()
