"""A company's own proxy, as the host's environment names it."""

import base64
import ipaddress
import os
import socket
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from pytest_youbencha.sandbox.network.certificates import secured
from pytest_youbencha.sandbox.network.egress import DeniedError, loopback_addresses
from pytest_youbencha.sandbox.network.hosts import HostRule, address_of

CONNECT_SECONDS = 30


@dataclass(frozen=True)
class Upstream:
    host: str
    port: int
    tls: bool
    login: bytes = field(repr=False)
    """A whole header line, or nothing."""

    def connect(self) -> socket.socket:
        connection = socket.create_connection((self.host, self.port), CONNECT_SECONDS)
        return secured(connection, self.host) if self.tls else connection


def upstream_for(host: str, port: int, *, tunnel: bool) -> Upstream | None:
    name, url = _setting("https_proxy" if tunnel else "http_proxy", "all_proxy")
    if not url or loopback_addresses(host) or _is_exempt(host, port):
        return None
    unusable = DeniedError(f"{name} on the host is not an http:// or https:// URL")
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        own_port = parts.port
    except ValueError:
        raise unusable from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise unusable
    login = b""
    if parts.username is not None:
        pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        login = b"Proxy-Authorization: Basic %s\r\n" % base64.b64encode(pair.encode())
    tls = parts.scheme == "https"
    return Upstream(parts.hostname, own_port or (443 if tls else 80), tls, login)


def _setting(*names: str) -> tuple[str, str]:
    spellings = (spelling for name in names for spelling in (name, name.upper()))
    return next(((n, os.environ[n].strip()) for n in spellings if os.environ.get(n)), ("", ""))


def _is_exempt(host: str, port: int) -> bool:
    entries = _setting("no_proxy")[1].replace(",", " ").split()
    return any(_exempts(entry, host, port) for entry in entries)


def _exempts(entry: str, host: str, port: int) -> bool:
    try:
        if "/" in entry:
            address = address_of(host)
            return address is not None and address in ipaddress.ip_network(entry, strict=False)
        rule = HostRule.parse(entry.lstrip("*."))
    except ValueError:
        return entry == "*"
    return rule.port in (None, port) and f".{host}".endswith(f".{rule.host}")
