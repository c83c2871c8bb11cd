"""Keeps a suite's `repo` URL away from the machine's own and private networks."""

import ipaddress
import socket
import unicodedata
from collections.abc import Callable, Collection, Iterable
from urllib.parse import unquote, urlsplit

from pytest_youbencha.redaction import without_login

Resolver = Callable[[str], Iterable[str]]
Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_IPV4_COMPATIBLE = ipaddress.ip_network("::/96")


def system_resolver(host: str) -> list[str]:
    try:
        return [str(found[4][0]) for found in socket.getaddrinfo(host, None)]
    except (OSError, UnicodeError):
        # A proxy or a URL rewrite may still reach it; if not, git says so.
        return []


def no_resolver(host: str) -> list[str]:
    return []


def refusal(url: str, allowed: Collection[str], resolve: Resolver) -> str | None:
    """Why `url` may not be cloned, or None if it may."""
    shown = without_login(url)
    try:
        parts = urlsplit(url)
        host, port = _normal(parts.hostname or ""), parts.port
    except ValueError:
        return f"{shown} is not a valid URL"
    if parts.scheme not in ("http", "https"):
        return f"{shown} is not an HTTP(S) URL. Use https://, or the path of a local clone"
    # Parsers disagree on where the host of such a URL begins.
    if not host or "\\" in parts.netloc or parts.netloc.count("@") > 1 or not url.isprintable():
        return f"{shown} is not a valid URL"
    if {host, f"{host}:{port}"} & {_normal(name) for name in allowed}:
        return None
    literal = _address(host)
    local_name = host == "localhost" or host.endswith(".localhost")
    if local_name or any(
        address and _is_private(address)
        for address in ([literal] if literal else map(_address, resolve(host)))
    ):
        return (
            f"{host} is a loopback, private or link-local host. To clone from it, "
            f"list it in pytest's ini key youbencha_allow_repo_hosts"
        )
    return None


def _normal(host: str) -> str:
    folded = unicodedata.normalize("NFKC", unquote(host)).replace("\u3002", ".").lower()
    return folded.replace("[", "").replace("]", "").rstrip(".")


def _address(host: str) -> Address | None:
    try:
        if ":" in host:
            return ipaddress.IPv6Address(host.partition("%")[0])
        # Like git's HTTP client, this reads 2130706433, 0x7f.1 and 0177.0.0.1.
        return ipaddress.IPv4Address(socket.inet_aton(host))
    except (OSError, ValueError):
        return None


def _is_private(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        embedded = address.ipv4_mapped or address.sixtofour
        if address in _NAT64 or address in _IPV4_COMPATIBLE:
            embedded = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
        if embedded:
            return _is_private(embedded)
        if address.is_site_local:
            return True
    return not address.is_global or address.is_multicast
