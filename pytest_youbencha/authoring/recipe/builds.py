"""Tells from a project's CI that its tests do without the builds that `auto` would run."""

import re
from collections.abc import Sequence

from pytest_youbencha.authoring.recipe import ci
from pytest_youbencha.environments import node, node_workspaces, rebuild
from pytest_youbencha.environments.auto import find_packages
from pytest_youbencha.environments.recipe import Commit, Files, table

_MAY_BUILD = re.compile(
    r"build|compile|bundle|bootstrap|artifact|\b(tsc|tsup|rollup|turbo|lerna|nx|make)\b"
    r"|\.sh\b|(^|\s)\./"
)


def are_needless(files: Files, job: ci.Job, tests: Sequence[str]) -> bool:
    """Say whether `auto` would build for these tests, and nothing in the job that runs them does.

    Such a project's test runner leads imports to the source.
    """
    if not rebuild.of_node(Commit(files, files), find_packages(files, tests), ()):
        return False
    codes = [*(step.code for step in job.steps), *(action for action, _ in job.servers)]
    for folder in ("", *node_workspaces.members(files, "").values()):
        scripts = table(node_workspaces.manifest_of(files, folder), "scripts")
        codes += [str(scripts[name]) for name in node.INSTALL_SCRIPTS if name in scripts]
    uncalled = dict(table(node_workspaces.manifest_of(files, ""), "scripts"))
    for code in codes:
        for word in code.split():
            called = [name for name in (f"pre{word}", word) if name in uncalled]
            codes += [str(uncalled.pop(name)) for name in called]
    return not any(map(_MAY_BUILD.search, codes))
