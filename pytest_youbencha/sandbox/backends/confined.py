"""What all back ends that confine have in common, and the proof that they do."""

import copy
import os
import tempfile
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.nesting import INSIDE_A_TRIAL
from pytest_youbencha.core.trial import Backend, SandboxSpec
from pytest_youbencha.sandbox.base import Additions, Command, Exit, Sandbox, SandboxPaths
from pytest_youbencha.sandbox.network.certificates import CA_VARIABLES, trusted_certificates
from pytest_youbencha.sandbox.network.egress import EgressRecord, Policy

NOT_STARTED = Exit(137, timed_out=True)
"""The time ran out before the sandbox was up."""

WORKSPACE = Path("/workspace")
OWN = Path("/run/youbencha")
"""Inside, all that the harness puts there lies below this."""
SHOWN = OWN / "shown"
"""Inside, the read-only folder with the harness's own files."""
HOST = SHOWN / "host"
"""Below this lie the host's paths that cannot be shown under their own name."""

_CA_BUNDLE = "ca-certificates.pem"
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_PROOF = """
PATH=/usr/bin:/bin:$PATH
echo works > own && chmod 600 own && cat own
cat "$1" 2>/dev/null
{ echo changed >> "$1"; } 2>/dev/null
"""
_PLANTED = "planted"


@dataclass(frozen=True)
class ExecRequest:
    """A command, with all that the back end has worked out for it."""

    command: Command
    cwd: str
    policy: Policy
    env: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, str] = field(default_factory=dict)
    """Variables that an image may overrule."""
    path: Sequence[str] = ()
    """Folders to put before the rest of PATH, which in a container only the guest knows."""


def proxy_variables(url: str, policy: Policy, *, for_loopback: bool) -> dict[str, str]:
    """Return the variables that send a command's requests to the proxy at `url`."""
    direct = "" if for_loopback else "localhost,127.0.0.1,::1"
    variables = dict.fromkeys(_PROXY_VARIABLES, url)
    # Yarn 2 and later read no others.
    variables |= {"YARN_HTTP_PROXY": url, "YARN_HTTPS_PROXY": url}
    variables |= {"no_proxy": direct, "NO_PROXY": direct, "all_proxy": "", "ALL_PROXY": ""}
    if policy.admits_anything:
        variables["NODE_USE_ENV_PROXY"] = "1"
    return variables


class ConfinedSandbox(Sandbox):
    """Works out each command's variables and network, and records what held."""

    def __init__(self, spec: SandboxSpec, site: SandboxPaths) -> None:
        super().__init__(spec, site)
        self._egress = EgressRecord()
        self._held: dict[str, bool] = {}
        """Of the limits asked for, whether each held for every command so far."""
        self._start_own_state()

    @abstractmethod
    def _start_own_state(self) -> None:
        """Start the state that is not shared with the sandboxes beside this one."""

    @abstractmethod
    def _run(self, request: ExecRequest, deadline: Deadline) -> Exit:
        """Run a command to its end. An OSError counts as a fault of the sandbox."""

    def _outside_the_tree(self, path: Path) -> Path:
        """Return where commands see a host path that is not in the tree."""
        return path

    def inside(self, path: Path) -> str:
        path, tree = Path(os.path.abspath(path)), self.site.tree
        for root in (Path(os.path.abspath(tree)), tree.resolve()):
            if path.is_relative_to(root):
                return str(WORKSPACE / path.relative_to(root))
        return str(self._outside_the_tree(path))

    def run(self, command: Command, deadline: Deadline) -> Exit:
        closed = {f"localhost:{port}" for port in self.additions.service_ports}
        granted = tuple(host for host in self._granted.hosts if host not in closed)
        access = replace(self._granted, hosts=granted) | command.access
        command = replace(command, access=access)
        policy = Policy(
            access.hosts,
            access.any_host,
            access.open_network,
            self.spec.repositories,
            access.closes,
            self.additions.service_ports,
        )
        if policy.admits_a_forge:
            self._egress.can_reach_forge = True
        names = (*self.spec.pass_env, *access.variables)
        env = {**access.env, **{name: os.environ[name] for name in names if name in os.environ}}
        env |= {INSIDE_A_TRIAL: "1", **self.additions.variables}
        cwd = self.inside(command.cwd or self.site.tree)
        request = ExecRequest(command, cwd, policy, env, path=self.additions.path)
        try:
            return self._run(request, deadline)
        except OSError as error:
            raise TrialError(Failure.SANDBOX, str(error)) from error
        finally:
            # The next command can reach the proxy of a server that this one has left running.
            policy.close_open_network()

    def beside(self, tree: Path, scratch: Path) -> Self:
        other = copy.copy(self)
        other.site = SandboxPaths(tree, scratch, self.site.hidden)
        other.additions = Additions()
        other._start_own_state()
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
        """Record which limits held, by what the kernel says. Engines may ignore some."""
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
        if not bundle.stat().st_size:
            return {}
        return dict.fromkeys(CA_VARIABLES, str(SHOWN / _CA_BUNDLE))


@cache
def prove(backend: type[Sandbox], name: Backend, mechanism: object) -> None:
    """Raise unless a command can work in its tree, and cannot read or change a planted file.

    A process does this once for each `mechanism`, such as the path of the program that confines.
    """
    with tempfile.TemporaryDirectory(prefix="yb-proof-") as folder:
        root = Path(folder)
        planted, tree = root / "secret", root / "tree"
        planted.write_text(_PLANTED)
        tree.mkdir()
        output = bytearray()
        argv = ["/bin/sh", "-c", _PROOF, "sh", str(planted)]
        with backend(SandboxSpec(name), SandboxPaths(tree, root / "scratch", (root,))) as sandbox:
            sandbox.run(Command(argv, stdout=output.extend, stderr=output.extend), Deadline(60))
        said = output.decode(errors="replace").strip()
        if _PLANTED in said or planted.read_text() != _PLANTED:
            raise TrialError(
                Failure.SANDBOX, f"{name} confines nothing here: a command reached a planted file"
            )
        if "works" not in said.splitlines():
            raise TrialError(Failure.SANDBOX, f"{name} cannot run a command here: {said}")
