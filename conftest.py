"""How a project extends the plugin. `example_suites/house-rules` uses both parts."""

import ast

import pytest

from pytest_youbencha import Check, Evaluator, Settings, Subject


@pytest.fixture
def workspace(workspace, request):
    """What a wrapper adds is part of the starting tree: it counts neither for nor against."""
    if request.node.get_closest_marker("house_rules"):
        (workspace.path / "AGENTS.md").write_text("Give every new function a docstring.\n")
    return workspace


class DocstringsConfig(Settings):
    private: bool = False


class Docstrings(Evaluator):
    """Every function that the change adds has a docstring."""

    name = "docstrings"
    Config = DocstringsConfig

    def evaluate(self, subject: Subject) -> Check:
        change, bare = subject.change, []
        for file in (file for file in change.files if file.path.endswith(".py")):
            try:
                now = _functions(change.after(file.path))
            except SyntaxError as error:
                return Check.of(False, f"{file.path}:{error.lineno} is not Python: {error.msg}")
            for name in sorted(now.keys() - _functions(change.before(file.old_path)).keys()):
                if not now[name] and (self.config.private or not name.startswith("_")):
                    bare.append(f"{file.path}: {name}")
        message = f"new functions with no docstring: {len(bare)}"
        return Check.of(not bare, message, details=bare, metrics={"undocumented": len(bare)})


def _functions(source: bytes | None) -> dict[str, str | None]:
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef)
    nodes = ast.walk(ast.parse(source or b""))
    return {node.name: ast.get_docstring(node) for node in nodes if isinstance(node, kinds)}


def pytest_youbencha_evaluators():
    return [Docstrings]
