"""Parses Python code, from any thread."""

import ast
import threading

_ONE_AT_A_TIME = threading.Lock()


def parse_python(code: str | bytes) -> ast.Module:
    """Do what `ast.parse` does."""
    # Some releases of CPython 3.11 and 3.12 raise SystemError if two threads build a tree at once.
    with _ONE_AT_A_TIME:
        return ast.parse(code)
