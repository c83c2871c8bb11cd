"""Finds a back end by name."""

from importlib import import_module

from pytest_youbencha.errors import TrialError
from pytest_youbencha.sandbox.base import Sandbox
from pytest_youbencha.trial import Backend, SandboxSpec

_CLASSES = {
    "none": ("host", "HostSandbox"),
    "bubblewrap": ("bubblewrap", "BubblewrapSandbox"),
    "container": ("container", "ContainerSandbox"),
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
