"""Carries a call of one of the controller's methods from another process, as ASCII JSON.

Arguments and answers are written and read by the method's own annotations. So a new request is a
method with `@request`, and the client's call of it is checked like any other call.
"""

import json
import threading
from collections.abc import Callable, Sequence
from functools import cache, wraps
from types import GenericAlias
from typing import Any, TypeVar, cast, get_type_hints

from pydantic import TypeAdapter

from pytest_youbencha.core.errors import Failure, TrialError

Method = Callable[..., Any]
Transport = Callable[[Method, Sequence[Any]], Any]
"""Calls a method of the controller with these arguments, wherever the controller is."""

_M = TypeVar("_M", bound=Method)
_REQUESTS: dict[str, Method] = {}


def request(method: _M) -> _M:
    """Let workers call a method. It runs under the lock, and raises nothing but TrialError."""

    @wraps(method)
    def guarded(controller: Any, *arguments: Any) -> Any:
        try:
            with controller.lock:
                return method(controller, *arguments)
        except TrialError:
            raise
        except OSError as error:
            raise TrialError(Failure.INTERNAL, str(error)) from error
        except Exception as error:
            raise TrialError(Failure.INTERNAL, repr(error)) from error

    _REQUESTS[method.__name__] = guarded
    return cast(_M, guarded)


def direct(controller: object) -> Transport:
    """Return the transport to a controller in this process."""
    return lambda method, arguments: method(controller, *arguments)


def remote(exchange: Callable[[str], str]) -> Transport:
    """Return the transport whose `exchange` brings a message to `answer`, and the answer back."""
    one_at_a_time = threading.Lock()

    def call(method: Method, arguments: Sequence[Any]) -> Any:
        takes, gives = _adapters(method)
        message = json.dumps([method.__name__, takes.dump_python(tuple(arguments), mode="json")])
        with one_at_a_time:
            reply = json.loads(exchange(message))
        if "error" in reply:
            raise TrialError(Failure(reply["kind"]), reply["error"])
        return gives.validate_python(reply["value"])

    return call


def answer(controller: Callable[[], object], message: str) -> str:
    """Carry out one request. Any thread may call this, and it never raises: a worker is waiting."""
    try:
        target = controller()
        name, arguments = json.loads(message)
        method = _REQUESTS[name]
        takes, gives = _adapters(method)
        value = method(target, *takes.validate_python(arguments))
        return json.dumps({"value": gives.dump_python(value, mode="json")})
    except TrialError as error:
        return json.dumps({"kind": error.kind, "error": error.message})
    except Exception as error:
        return json.dumps({"kind": Failure.INTERNAL, "error": repr(error)})


@cache
def _adapters(method: Method) -> tuple[TypeAdapter[Any], TypeAdapter[Any]]:
    hints = get_type_hints(method)
    gives = hints.pop("return")
    takes: Any = GenericAlias(tuple, tuple(hints.values()))
    return TypeAdapter(takes), TypeAdapter(gives)
