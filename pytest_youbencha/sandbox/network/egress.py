"""Which hosts a command may reach, and the record of what was refused."""

import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Literal

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.sandbox.network.hosts import (
    Address,
    HostRule,
    address_of,
    is_forge,
    serves_repository,
)

MAX_LISTED_DENIALS = 100
_SECONDS_PER_LOOK_UP = 30
_IS_A_FORGE = "it is a code forge, where an agent could fetch the answer"

Resolver = Callable[[str], list[str]]
OpenNetwork = Literal["all", "all but forges"]


class DeniedError(Exception):
    """A request that the proxy will not pass on. The text says why."""


def system_resolver(host: str) -> list[str]:
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def loopback_addresses(host: str) -> list[str]:
    """What `host` stands for if it names this machine's loopback interface, or else nothing."""
    if host == "localhost" or host.endswith(".localhost"):
        return ["127.0.0.1", "::1"]
    address = address_of(host)
    return [host] if address and address.is_loopback else []


class Policy:
    """The rules of one command."""

    def __init__(
        self,
        hosts: Iterable[str],
        any_host: bool = False,
        open_network: OpenNetwork | None = None,
        repositories: Sequence[str] = (),
        closes: Mapping[str, threading.Event] | None = None,
        service_ports: Collection[int] = (),
    ) -> None:
        """`repositories` are git URLs, whose hosts count as forges.

        On `service_ports`, an open network does not include the host's loopback.
        """
        try:
            self._rules = [HostRule.parse(text) for text in dict.fromkeys(hosts)]
        except ValueError as error:
            raise TrialError(Failure.CONFIG, f"allow_hosts: {error}") from None
        self._any_host = any_host or open_network is not None
        self._any_host_for_good = any_host
        self._but_forges = open_network == "all but forges" and not any_host
        self._repositories = repositories
        self._service_ports = service_ports
        self._answers: dict[tuple[str, float], Future[list[str]]] = {}
        self._closes = {HostRule.parse(text): event for text, event in (closes or {}).items()}

    def close_open_network(self) -> None:
        self._any_host = self._any_host_for_good

    @property
    def admits_anything(self) -> bool:
        return self._any_host or bool(self._rules)

    @property
    def admits_a_forge(self) -> bool:
        return (self._any_host and not self._but_forges) or any(map(is_forge, self._rules))

    @property
    def admits_loopback(self) -> bool:
        return self._any_host or any(loopback_addresses(rule.host) for rule in self._rules)

    @property
    def loopback_ports(self) -> list[tuple[str, int]]:
        """Many clients never use a proxy for these, so the sandbox listens on them as well."""
        return [(r.host, r.port) for r in self._rules if r.port and loopback_addresses(r.host)]

    def require(self, host: str, port: int) -> None:
        if any(rule.matches(host, port) and ended.is_set() for rule, ended in self._closes.items()):
            raise DeniedError(_IS_A_FORGE)
        if self._lists(host, port):
            return
        address = address_of(host)
        if not self._any_host or (address and _is_special(address)):
            raise DeniedError("not in allow_hosts")
        if port in self._service_ports and loopback_addresses(host):
            raise DeniedError("the task has services of its own")
        if self._is_closed_forge(host, port):
            raise DeniedError(_IS_A_FORGE)

    def _is_closed_forge(self, host: str, port: int) -> bool:
        rule = HostRule(host, port)
        is_one = is_forge(rule) or serves_repository(str(rule), self._repositories)
        return self._but_forges and is_one

    def addresses(self, host: str, port: int, resolve: Resolver = system_resolver) -> list[str]:
        """Where to connect for an admitted host. The name is resolved here and never again."""
        if local := loopback_addresses(host):
            return local
        if address_of(host):
            return [host]
        found = self._look_up(host, resolve)
        objections = {text: self._objection(host, port, text) for text in found}
        if found and all(objections.values()):
            raise DeniedError(objections[found[0]])
        return [text for text in found if not objections[text]]

    def _look_up(self, host: str, resolve: Resolver) -> list[str]:
        """Ask once for many connections. An installer makes hundreds, and resolvers drop bursts."""
        key = (host, time.monotonic() // _SECONDS_PER_LOOK_UP)
        own: Future[list[str]] = Future()
        if (answer := self._answers.setdefault(key, own)) is own:
            try:
                own.set_result(resolve(host))
            except Exception as error:
                del self._answers[key]
                own.set_exception(error)
        return answer.result()

    def _lists(self, host: str, port: int) -> bool:
        names = {host, *loopback_addresses(host)}
        if host in loopback_addresses("localhost"):
            names.add("localhost")
        return any(rule.matches(name, port) for rule in self._rules for name in names)

    def _objection(self, host: str, port: int, resolved: str) -> str | None:
        address = address_of(resolved)
        if address and not self._lists(host, port) and self._is_closed_forge(str(address), port):
            return _IS_A_FORGE
        if address is None or address.is_global or self._lists(str(address), port):
            return None
        if address.is_loopback or _is_special(address):
            entry = HostRule(str(address), port)
            return f"it resolves to {address}. If that is meant, add {entry} to allow_hosts"
        if self._any_host or any(rule.port == port and rule.covers(host) for rule in self._rules):
            return None
        return (
            f"it resolves to the private address {address}. "
            f"If that is meant, list it with its port: {HostRule(host, port)}"
        )


def _is_special(address: Address) -> bool:
    """Cloud machines hand out credentials on link-local addresses."""
    return address.is_link_local or address.is_unspecified or address.is_multicast


class EgressRecord:
    """Shared by the sandboxes of one trial, and by their threads."""

    def __init__(self) -> None:
        self.can_reach_forge = False
        self._denied: Counter[tuple[str, int, str]] = Counter()
        self._unlisted = 0
        self._lock = threading.Lock()

    def note_denial(self, host: str, port: int, reason: str) -> None:
        with self._lock:
            if len(self._denied) < MAX_LISTED_DENIALS or (host, port, reason) in self._denied:
                self._denied[host, port, reason] += 1
            else:
                self._unlisted += 1

    def describe(self) -> dict[str, Any]:
        with self._lock:
            denied = [
                {"host": host, "port": port, "count": count, "reason": reason}
                for (host, port, reason), count in self._denied.items()
            ]
        more = {"denied_requests_not_listed": self._unlisted} if self._unlisted else {}
        return {
            "network": "proxy",
            "can_reach_forge": self.can_reach_forge,
            "denied_requests": denied,
            **more,
        }
