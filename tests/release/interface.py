"""The names that users write: options, ini keys, keys of files, exports, hooks and fixtures."""

import inspect
import json
import re
import subprocess
import sys
import tempfile
from functools import reduce
from importlib import metadata
from operator import getitem
from pathlib import Path

import click
import pydantic

import pytest_youbencha


def observe():
    return {**_of_pytest(), "commands": _commands(), "keys": schema_keys(), "exports": _exports()}


def _of_pytest():
    def printed(*args):
        command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *args]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout

    help = printed("--help")
    options = re.findall(r"^  (--yb-[\w-]+)(=?)", help, re.MULTILINE)
    return {
        "options": {name: "takes a value" if equals else "a switch" for name, equals in options},
        "ini keys": dict(
            re.findall(r"^  (youbencha_\w+) \(.*?(bool|linelist|args|)\)", help, re.M)
        ),
    }


def _commands():
    [script] = metadata.distribution("pytest-youbencha").entry_points.select(name="yb")
    return _command(inspect.getmodule(script.load()).yb)


def _command(command):
    options = [option for option in command.params if isinstance(option, click.Option)]
    found = {
        name: {"switch": option.is_flag, "required": option.required}
        for option in options
        for name in (*option.opts, *option.secondary_opts)
    }
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            found[name] = _command(command.get_command(context, name))
    return found


def schema_keys():
    """Every key of each JSON Schema, as a path from the top of the file."""
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        yb = [sys.executable, "-m", "pytest_youbencha.cli.main"]
        subprocess.run([*yb, "schema", "--builtin", "-o", folder], check=True, capture_output=True)
        for file in Path(folder).iterdir():
            schema = json.loads(file.read_text())
            found[file.name] = sorted(set(_paths(schema, schema, "", ())))
    return dict(sorted(found.items()))


def _paths(node, schema, path, entered):
    if isinstance(node, list):
        for item in node:
            yield from _paths(item, schema, path, entered)
    elif isinstance(node, dict):
        for word, inner in node.items():
            if word == "$ref" and inner not in entered:
                target = reduce(getitem, inner.split("/")[1:], schema)
                yield from _paths(target, schema, path, (*entered, inner))
            elif word == "properties":
                for key, value in inner.items():
                    yield f"{path}/{key}"
                    yield from _paths(value, schema, f"{path}/{key}", entered)
            elif word not in ("$defs", "definitions"):
                yield from _paths(inner, schema, path, entered)


def _exports():
    return {name: _class(getattr(pytest_youbencha, name)) for name in pytest_youbencha.__all__}


def _class(kind):
    if not inspect.isclass(kind):
        return {}
    inherited = dir(pydantic.BaseModel) if issubclass(kind, pydantic.BaseModel) else ()
    declared = [name for base in kind.__mro__ for name in inspect.get_annotations(base)]
    names = {name for name in (*dir(kind), *declared) if not name.startswith("_")} - {*inherited}
    methods = [name for name in sorted(names) if inspect.isroutine(getattr(kind, name, None))]
    return {
        "attributes": sorted(names),
        "must define": sorted(getattr(kind, "__abstractmethods__", ())),
        "constructor": {} if inherited else _signature(kind),
        "methods": {name: _signature(getattr(kind, name)) for name in methods},
    }


def _signature(function):
    """A later parameter with a default changes none of this."""
    parameters = inspect.signature(function).parameters.values()
    named = [one for one in parameters if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
    return {
        "required": [one.name for one in named if one.default is one.empty],
        "positions": {
            one.name: "by name" if one.kind is one.KEYWORD_ONLY else index
            for index, one in enumerate(named)
        },
    }
