"""Finds a back end by name, and chooses one for this machine."""

import sys

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import Backend, SandboxSpec
from pytest_youbencha.sandbox.backends.bubblewrap import BubblewrapSandbox
from pytest_youbencha.sandbox.backends.container.backend import ContainerSandbox
from pytest_youbencha.sandbox.backends.host import HostSandbox
from pytest_youbencha.sandbox.backends.landlock.backend import LandlockSandbox
from pytest_youbencha.sandbox.backends.seatbelt import SeatbeltSandbox
from pytest_youbencha.sandbox.base import Sandbox

_CLASSES: dict[Backend, type[Sandbox]] = {
    "none": HostSandbox,
    "bubblewrap": BubblewrapSandbox,
    "landlock": LandlockSandbox,
    "seatbelt": SeatbeltSandbox,
    "container": ContainerSandbox,
}


def backend_class(name: Backend) -> type[Sandbox]:
    return _CLASSES[name]


def why_unavailable(spec: SandboxSpec) -> str | None:
    try:
        backend_class(spec.backend).require(spec)
    except TrialError as error:
        return error.message
    return None


def choose_backend() -> Backend:
    """Return the best back end that works on this machine and needs no image.

    Raises `Failure.SANDBOX`, with each one's cause and remedy, if there is none.
    """
    candidates: tuple[Backend, ...] = ("bubblewrap", "landlock")
    if sys.platform == "darwin":
        candidates = ("seatbelt",)
    causes = []
    for name in candidates:
        cause = why_unavailable(SandboxSpec(name))
        if cause is None:
            return name
        causes.append(f"- {cause}")
    way_out = (
        "To run agents unconfined, with your files, logins and the answer within their reach, "
        "write `sandbox: none` or give --yb-sandbox none"
    )
    raise TrialError(
        Failure.SANDBOX, "\n".join(["no sandbox works on this machine:", *causes, way_out])
    )
