"""What a client says to an HTTP proxy."""

import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_youbencha.sandbox.network.hosts import HostRule

_LONGEST_HEAD = 1 << 16
_CHUNK = 1 << 16
_REQUEST_LINE = re.compile(rb"([A-Z-]+) ([\x21-\xff]+) (HTTP/1\.[01])")
_URL = re.compile(rb"(https?)://(?:[^/?#]*@)?([^/?#]+)([^#]*)(?:#.*)?", re.IGNORECASE)
_HEADER = re.compile(rb"([\w!#$%&'*+.^`|~-]+):([^\r\n\0]*)")
_NOT_PASSED_ON = (b"connection", b"expect", b"host", b"keep-alive", b"upgrade")


class BadRequestError(Exception):
    pass


@dataclass(frozen=True)
class Request:
    method: bytes
    host: str
    port: int
    path: bytes
    version: bytes
    headers: list[tuple[bytes, bytes]]
    tls: bool = False
    """The client leaves TLS to the proxy, as axios and BusyBox do."""

    @property
    def is_tunnel(self) -> bool:
        return self.method == b"CONNECT"

    @property
    def authority(self) -> bytes:
        return str(HostRule(self.host, self.port)).encode()

    def values(self, name: bytes) -> list[bytes]:
        return [value.strip().lower() for key, value in self.headers if key.lower() == name]

    def head(self, proxy_login: bytes | None) -> bytes:
        """As sent to the server, or to another proxy. The Host is the one that was admitted."""
        host = self.authority.removesuffix(b":443" if self.tls else b":80")
        target = self.path if proxy_login is None else b"http://" + host + self.path
        kept = b"".join(
            b"%s:%s\r\n" % (name, value)
            for name, value in self.headers
            if name.lower() not in _NOT_PASSED_ON and not name.lower().startswith(b"proxy-")
        )
        start = b"%s %s %s\r\nHost: %s\r\n" % (self.method, target, self.version, host)
        return start + kept + (proxy_login or b"") + b"Connection: close\r\n\r\n"


def read_until(connection: socket.socket, *ends: bytes) -> bytes:
    """Reads nothing past the end, which may already belong to a tunnel."""
    text = b""
    while not text.endswith(ends):
        byte = connection.recv(1)
        if not byte or len(text) > _LONGEST_HEAD:
            raise BadRequestError("the message is cut short or too long")
        text += byte
    return text


def read_head(connection: socket.socket) -> list[bytes]:
    return re.split(rb"\r?\n", read_until(connection, b"\n\r\n", b"\n\n"))[:-2]


def read_request(client: socket.socket) -> Request:
    first, *lines = read_head(client)
    line = _REQUEST_LINE.fullmatch(first)
    headers = [(found[1], found[2]) for found in map(_HEADER.fullmatch, lines) if found]
    if not line or len(headers) != len(lines):
        raise BadRequestError("this is not an HTTP/1 request")
    method, target, version = line.groups()
    if method == b"CONNECT":
        host, port = _host_and_port(target)
        return Request(method, host, port or 443, b"", version, headers)
    if not (url := _URL.fullmatch(target)):
        raise BadRequestError("a proxy needs the whole URL")
    tls = url[1].lower() == b"https"
    host, port = _host_and_port(url[2])
    path = url[3] if url[3].startswith(b"/") else b"/" + url[3]
    return Request(method, host, port or (443 if tls else 80), path, version, headers, tls)


def _host_and_port(authority: bytes) -> tuple[str, int | None]:
    try:
        rule = HostRule.parse(authority.decode())
    except ValueError:
        raise BadRequestError("the host is not valid") from None
    if rule.wildcard:
        raise BadRequestError("the host is not valid")
    return rule.host, rule.port


def body_length(request: Request) -> int | None:
    """None for a chunked body. A request whose end two readers could disagree on is refused."""
    lengths, codings = request.values(b"content-length"), request.values(b"transfer-encoding")
    if codings == [b"chunked"] and not lengths and request.version == b"HTTP/1.1":
        return None
    if codings or len(lengths) > 1 or not all(re.fullmatch(rb"\d{1,18}", n) for n in lengths):
        raise BadRequestError("the length of the body is unclear")
    return int(lengths[0]) if lengths else 0


def read_body(client: socket.socket, length: int | None) -> Iterator[bytes]:
    """This request's body and no more: a second request could name another host."""
    if length is not None:
        yield from _exactly(client, length)
        return
    while True:
        line = re.match(rb"[0-9a-fA-F]{1,15}\b", read_until(client, b"\n"))
        if not line:
            raise BadRequestError("a chunk has no size")
        size = int(line[0], 16)
        yield b"%x\r\n" % size
        yield from _exactly(client, size)
        while read_until(client, b"\n").strip():
            continue
        yield b"\r\n"
        if not size:
            return


def _exactly(client: socket.socket, length: int) -> Iterator[bytes]:
    while length:
        chunk = client.recv(min(length, _CHUNK))
        if not chunk:
            raise BadRequestError("the body is cut short")
        length -= len(chunk)
        yield chunk
