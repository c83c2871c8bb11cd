"""The `none` back end: the host, with the user's environment and logins."""

import os
from pathlib import Path
from typing import Any, Self

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.nesting import INSIDE_A_TRIAL
from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.base import Command, Exit, Sandbox, SandboxPaths
from pytest_youbencha.sandbox.processes.environment import user_environment
from pytest_youbencha.sandbox.processes.process import Process


class HostSandbox(Sandbox):
    confines = False
    has_mounts = False

    def __init__(self, spec: SandboxSpec, site: SandboxPaths) -> None:
        super().__init__(spec, site)
        self._lingering: list[Process] = []

    @classmethod
    def require(cls, spec: SandboxSpec) -> None:
        """The host is always there."""

    def inside(self, path: Path) -> str:
        return str(path)

    def run(self, command: Command, deadline: Deadline) -> Exit:
        cwd = command.cwd or self.site.tree
        env = user_environment() | {
            "PWD": str(cwd),
            # If the checkout loses its .git, git must not find the project around it.
            "GIT_CEILING_DIRECTORIES": str(self.site.tree.parent),
            INSIDE_A_TRIAL: "1",
            **self.additions.variables,
            **command.env,
        }
        if self.additions.path:
            env["PATH"] = os.pathsep.join((*self.additions.path, env.get("PATH", os.defpath)))
        process = Process(
            command.argv,
            cwd=cwd,
            env=env,
            stdin=command.stdin,
            stdout=command.stdout,
            stderr=command.stderr,
        )
        if command.linger:
            self._lingering.append(process)
        return process.wait(deadline, linger=command.linger)

    def beside(self, tree: Path, scratch: Path) -> Self:
        return type(self)(self.spec, SandboxPaths(tree, scratch, self.site.hidden))

    def describe(self) -> dict[str, Any]:
        return {"backend": "none", "limits": {}, "network": "unrestricted", "denied_requests": []}

    def close(self) -> None:
        while self._lingering:
            self._lingering.pop().close()
