"""What the back ends that isolate have in common."""

import copy
import os
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.nesting import INSIDE_A_TRIAL
from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.backends.box import OWN, WORKSPACE, Order
from pytest_youbencha.sandbox.base import Additions, Command, Exit, Sandbox, Site
from pytest_youbencha.sandbox.network.certificates import CA_VARIABLES, trusted_certificates
from pytest_youbencha.sandbox.network.egress import EgressRecord, Policy

NOT_STARTED = Exit(137, timed_out=True)
"""The time ran out before the sandbox was up."""

SHOWN = OWN / "shown"
"""Inside, the read-only folder with the harness's own files."""
HOST = SHOWN / "host"
"""Below this lie the host's paths that cannot be shown under their own name."""

_CA_BUNDLE = "ca-certificates.pem"


class IsolatedSandbox(Sandbox):
    def __init__(self, spec: SandboxSpec, site: Site) -> None:
        super().__init__(spec, site)
        self._egress = EgressRecord()
        self._held: dict[str, bool] = {}
        """Of the limits asked for, whether each held for every command so far."""
        self._forget_processes()

    @abstractmethod
    def _forget_processes(self) -> None:
        """Set what is not shared with the sandboxes beside this one."""

    @abstractmethod
    def _run(self, order: Order, deadline: Deadline) -> Exit: ...

    @abstractmethod
    def _outside_the_tree(self, path: Path) -> Path: ...

    def inside(self, path: Path) -> str:
        path, tree = Path(os.path.abspath(path)), self.site.tree
        for root in (Path(os.path.abspath(tree)), tree.resolve()):
            if path.is_relative_to(root):
                return str(WORKSPACE / path.relative_to(root))
        return str(self._outside_the_tree(path))

    def run(self, command: Command, deadline: Deadline) -> Exit:
        access = self._granted | command.access
        command = replace(command, access=access)
        policy = Policy(
            access.hosts,
            access.any_host,
            access.open_network,
            self.spec.repositories,
            access.closes,
        )
        if policy.admits_a_forge:
            self._egress.can_reach_forge = True
        names = (*self.spec.pass_env, *access.variables)
        env = {**access.env, **{name: os.environ[name] for name in names if name in os.environ}}
        env |= {INSIDE_A_TRIAL: "1", **self.additions.variables}
        cwd = self.inside(command.cwd or self.site.tree)
        order = Order(command, cwd, policy, env, path=self.additions.path)
        try:
            return self._run(order, deadline)
        except OSError as error:
            raise TrialError(Failure.SANDBOX, str(error)) from error
        finally:
            # The next command can reach the proxy of a server that this one has left running.
            policy.close_open_network()

    def beside(self, tree: Path, scratch: Path) -> Self:
        other = copy.copy(self)
        other.site = Site(tree, scratch, self.site.hidden)
        other.additions = Additions()
        other._forget_processes()
        return other

    def keep_own_record(self) -> None:
        self._egress = EgressRecord()

    def describe(self) -> dict[str, Any]:
        asked = self._limits_asked_for()
        return {
            "backend": self.spec.backend,
            "limits": {name: value for name, value in asked.items() if self._held.get(name)},
            "limits_not_enforced": [name for name in asked if self._held.get(name) is False],
            **self._egress.describe(),
        }

    def _limits_asked_for(self) -> dict[str, float]:
        spec = self.spec
        asked = {"cpus": spec.cpus, "memory_bytes": spec.memory_bytes, "pids": spec.pids}
        return {name: value for name, value in asked.items() if value}

    def _note_limits(self, enforced: dict[str, float]) -> None:
        """`enforced` is read back from the kernel, since engines may ignore what they are told."""
        for name, asked in self._limits_asked_for().items():
            held = name in enforced and enforced[name] <= max(asked * 1.01, 0.01)
            self._held[name] = held and self._held.get(name, True)

    def _folder(self, name: str) -> Path:
        folder = self.site.scratch / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder.resolve()

    def _is_in_the_tree(self, path: Path) -> bool:
        return Path(self.inside(path)).is_relative_to(WORKSPACE)

    def _certificate_variables(self) -> dict[str, str]:
        bundle = self._folder("shown") / _CA_BUNDLE
        if not bundle.exists():
            bundle.write_bytes(trusted_certificates())
        return dict.fromkeys(CA_VARIABLES, str(SHOWN / _CA_BUNDLE)) if bundle.stat().st_size else {}
