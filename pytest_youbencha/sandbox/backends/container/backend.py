"""The `container` back end: one container for all the commands on a tree."""

import os
import secrets
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.backends.confined import (
    NOT_STARTED,
    OWN,
    SHOWN,
    WORKSPACE,
    ConfinedSandbox,
    ExecRequest,
)
from pytest_youbencha.sandbox.backends.container import exchange, layers
from pytest_youbencha.sandbox.backends.container.engine import (
    LABEL,
    Image,
    bind,
    find_engine,
    image_for,
)
from pytest_youbencha.sandbox.backends.guest_process import GuestProcess
from pytest_youbencha.sandbox.backends.limits import CPU_PERIOD, cpu_quota
from pytest_youbencha.sandbox.base import Access, Command, Exit, Mount, Sink
from pytest_youbencha.sandbox.network.egress import Policy

# What package managers and servers need of root, and no more.
_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "NET_BIND_SERVICE", "SETGID", "SETUID")
_OPTIONS = (
    *("--interactive", "--rm", "--pull=never", "--network=none", "--user=0:0", "--workdir=/"),
    *("--init=false", "--no-healthcheck", "--log-driver=none", f"--label={LABEL}=trial"),
    *("--security-opt=no-new-privileges", "--security-opt=label=disable", "--cap-drop=ALL"),
    *(f"--cap-add={name}" for name in _CAPABILITIES),
    "--userns=host",
    # Podman looks for these in stdin even without a terminal.
    "--detach-keys=",
)
_TREE_ASIDE = OWN / "tree"
_COPY_WHAT_WAS_BUILT = f"""
cd {WORKSPACE} 2>/dev/null || exit 0
for entry in * .[!.]* ..?*; do
    if [ "$entry" != .git ] && {{ [ -e "$entry" ] || [ -L "$entry" ]; }}; then
        set -- "$@" "./$entry"
    fi
done
[ $# = 0 ] || exec cp -af "$@" {_TREE_ASIDE}/
"""


class ContainerSandbox(ConfinedSandbox):
    _image: Image | None = None

    @property
    def runs_host_programs(self) -> bool:
        return layers.HOST_PROGRAMS_FIT

    @classmethod
    def require(cls, spec: SandboxSpec) -> None:
        find_engine()

    def _start_own_state(self) -> None:
        self._container: _Container | None = None
        self._lingering_mounts: list[exchange.TemporaryMounts] = []
        """Those of commands that left something running."""
        self._one_at_a_time = threading.Lock()

    def _outside_the_tree(self, path: Path) -> Path:
        return exchange.place_of(path)

    def prepare(self, deadline: Deadline, log: Sink) -> None:
        if not self.spec.dockerfile:
            raise TrialError(Failure.CONFIG, "a container needs a Dockerfile")
        try:
            self._image = self._image or image_for(
                find_engine(), self.spec.dockerfile, self.site.tree, deadline, log
            )
            self._copy_what_was_built(deadline)
        except OSError as error:
            raise TrialError(Failure.SANDBOX, str(error)) from error

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"image": self._image.id if self._image else None}

    def close(self) -> None:
        if self._container:
            self._container.close()
            self._container = None
        while self._lingering_mounts:
            self._lingering_mounts.pop(0).copy_back()

    def _run(self, request: ExecRequest, deadline: Deadline) -> Exit:
        mounts = self.additions.mounts
        with self._one_at_a_time:
            if self._container and not self._container.serves(self.site.tree, mounts):
                self.close()
            if not self._container:
                self._container = self._start(WORKSPACE, self._limit_options(), mounts)
            shown = exchange.TemporaryMounts(self._folder("shown"), self._folder("shared"))
            guest, lingers = self._container.guest, False
            try:
                self._show(shown, request.command.access)
                if (enforced := guest.wait_until_ready(deadline)) is None:
                    return NOT_STARTED
                self._note_limits(enforced)
                ended = guest.run(self._with_defaults(request), self._egress, deadline)
                lingers = guest.lingers
                return ended
            finally:
                shown.copy_back()
                if lingers:
                    self._lingering_mounts.append(shown)
                else:
                    shown.end()

    def _show(self, shown: exchange.TemporaryMounts, access: Access) -> None:
        for paths, show in (
            (access.readable, shown.show),
            (access.programs, shown.show_program),
            (access.writable, shown.share),
        ):
            for path in paths:
                if not self._is_in_the_tree(path):
                    show(path)

    def _with_defaults(self, request: ExecRequest) -> ExecRequest:
        # A slim image has no certificates, and none has the company's.
        certificates = self._certificate_variables() if request.policy.admits_anything else {}
        own = {name: value for name, value in request.env.items() if name not in certificates}
        return replace(request, env=own, defaults=certificates)

    def _copy_what_was_built(self, deadline: Deadline) -> None:
        """Copy the image's /workspace into the checkout, which will cover it."""
        problem = bytearray()
        command = Command(["sh", "-c", _COPY_WHAT_WAS_BUILT], stderr=problem.extend)
        container = self._start(_TREE_ASIDE, [])
        try:
            ended = NOT_STARTED
            if container.guest.wait_until_ready(deadline) is not None:
                ended = container.guest.run(
                    ExecRequest(command, "/", Policy(())), self._egress, deadline
                )
        finally:
            container.close()
        deadline.require("copying what the image built")
        if not ended.ok:
            cause = problem.decode(errors="replace").strip()[-1000:]
            raise TrialError(Failure.SANDBOX, f"cannot copy {WORKSPACE} out of the image: {cause}")

    def _start(
        self, tree_at: Path, limits: list[str], mounts: tuple[Mount, ...] = ()
    ) -> "_Container":
        if not self._image:
            raise TrialError(Failure.INTERNAL, "the container's image has not been prepared")
        program, *arguments = layers.guest_command()
        options = [
            *limits,
            *bind(self.site.tree.resolve(), tree_at, writable=True),
            *bind(self._folder("shared"), exchange.SHARED, writable=True),
            *bind(self._folder("shown"), SHOWN, writable=False),
            *bind(layers.layers_folder(), layers.LAYERS, writable=False),
            f"--entrypoint={program}",
        ]
        for mount in mounts:
            options += bind(mount.source, Path(mount.target), writable=mount.writable)
        written = [str(tree_at), str(exchange.SHARED), *(m.target for m in mounts if m.writable)]
        to_hand_back = written if os.getuid() else []
        guest = [self._image.id, *arguments, self._image.user, *to_hand_back]
        return _Container([*options, *guest], self.site.tree, self._folder("."), mounts)

    def _limit_options(self) -> list[str]:
        spec, options = self.spec, []
        if spec.cpus:
            # Docker refuses --cpus above the number of cores, and a quota it does not.
            options += [f"--cpu-period={CPU_PERIOD}", f"--cpu-quota={cpu_quota(spec.cpus)}"]
        if spec.memory_bytes:
            options += [f"--memory={spec.memory_bytes}", f"--memory-swap={spec.memory_bytes}"]
        if spec.pids:
            options.append(f"--pids-limit={spec.pids}")
        return options


class _Container:
    """A running container. It goes when the harness closes its stdin or is killed."""

    def __init__(
        self, arguments: list[str], tree: Path, scratch: Path, mounts: tuple[Mount, ...]
    ) -> None:
        self._mounts = mounts
        self._engine = find_engine()
        self._name = f"youbencha-{secrets.token_hex(8)}"
        self._tree = tree.stat()
        argv = [*self._engine.command, "run", f"--name={self._name}", *_OPTIONS, *arguments]
        self.guest = GuestProcess(argv, os.environ, scratch)

    def serves(self, tree: Path, mounts: tuple[Mount, ...]) -> bool:
        """Say whether it has these very mounts. A tree that was made anew is another one."""
        same_tree = os.path.samestat(self._tree, tree.stat())
        return self.guest.is_open and same_tree and mounts == self._mounts

    def close(self) -> None:
        if not self.guest.close():
            self._engine.call("rm", "--force", "--volumes", self._name, deadline=Deadline(60))
