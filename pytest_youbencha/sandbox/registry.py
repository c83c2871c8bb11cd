"""Finds a back end by name, and chooses one for this machine."""

import sys
from importlib import import_module

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import Backend, SandboxSpec
from pytest_youbencha.sandbox.base import Sandbox

_CLASSES = {
    "none": ("backends.host", "HostSandbox"),
    "bubblewrap": ("backends.bubblewrap", "BubblewrapSandbox"),
    "landlock": ("backends.landlock.backend", "LandlockSandbox"),
    "seatbelt": ("backends.seatbelt", "SeatbeltSandbox"),
    "container": ("backends.container.backend", "ContainerSandbox"),
}


def backend_class(name: Backend) -> type[Sandbox]:
    module, attribute = _CLASSES[name]
    found: type[Sandbox] = getattr(import_module(f"{__package__}.{module}"), attribute)
    return found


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
