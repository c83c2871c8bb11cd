"""Keeps a suite's `repo` URL away from the machine's own and private networks."""

import ipaddress
import socket
from collections.abc import Callable, Collection, Iterable
from urllib.parse import urlsplit

from pytest_youbencha.core.redaction import without_login
from pytest_youbencha.sandbox.network.hosts import Address, HostRule, address_of, normal_host

Resolver = Callable[[str], Iterable[str]]

_INI_KEY = "youbencha_allow_repo_hosts"
_PORTS = {"http": 80, "https": 443}


def system_resolver(host: str) -> list[str]:
    try:
        return [str(found[4][0]) for found in socket.getaddrinfo(host, None)]
    except (OSError, UnicodeError):
        # A proxy or a URL rewrite may still reach it; if not, git says so.
        return []


def no_resolver(host: str) -> list[str]:
    return []


def refusal(url: str, allowed: Collection[str], resolve: Resolver) -> str | None:
    """Return why `url` may not be cloned, or None if it may."""
    shown = without_login(url)
    try:
        parts = urlsplit(url)
        host, port = normal_host(parts.hostname or ""), parts.port
    except ValueError:
        return f"{shown} is not a valid URL"
    if parts.scheme not in _PORTS:
        return f"{shown} is not an HTTP(S) URL. Use https://, or the path of a local clone"
    # Parsers disagree on where the host of such a URL begins.
    if not host or "\\" in parts.netloc or parts.netloc.count("@") > 1 or not url.isprintable():
        return f"{shown} is not a valid URL"
    try:
        rules = [HostRule.parse(entry) for entry in allowed]
    except ValueError as error:
        return f"in pytest's ini key {_INI_KEY}, {error}"
    if any(rule.matches(host, port or _PORTS[parts.scheme]) for rule in rules):
        return None
    if _is_local(host, resolve):
        return (
            f"{host} is a loopback, private or link-local host. To clone from it, "
            f"list it in pytest's ini key {_INI_KEY}"
        )
    return None


def _is_local(host: str, resolve: Resolver) -> bool:
    if f".{host}".endswith(".localhost"):
        return True
    addresses = map(address_of, [host] if address_of(host) else resolve(host))
    return any(address and _is_private(address) for address in addresses)


def _is_private(address: Address) -> bool:
    site_local = isinstance(address, ipaddress.IPv6Address) and address.is_site_local
    return site_local or address.is_multicast or address.is_reserved or not address.is_global
