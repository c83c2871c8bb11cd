"""Finds a back end by name."""

from importlib import import_module

from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.trial import Backend, SandboxSpec
from pytest_youbencha.sandbox.base import Sandbox

_CLASSES = {
    "none": ("backends.host", "HostSandbox"),
    "bubblewrap": ("backends.bubblewrap.backend", "BubblewrapSandbox"),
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
