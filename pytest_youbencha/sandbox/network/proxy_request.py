"""What a client asks of an HTTP proxy, and the request that is sent on."""

import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass

import h11

from pytest_youbencha.sandbox.network.hosts import HostRule

_LONGEST_HEAD = 1 << 16
_CHUNK = 1 << 16
_URL = re.compile(rb"(https?)://(?:[^/?#]*@)?([^/?#]+)([^#]*)(?:#.*)?", re.IGNORECASE)
_NOT_PASSED_ON = (b"connection", b"expect", b"host", b"keep-alive", b"upgrade")


class BadRequestError(Exception):
    pass


@dataclass(frozen=True)
class Request:
    parser: h11.Connection
    head: h11.Request
    host: str
    port: int
    path: bytes = b""
    tls: bool = False
    """The client leaves TLS to the proxy, as axios and BusyBox do."""

    @property
    def is_tunnel(self) -> bool:
        return self.head.method == b"CONNECT"

    @property
    def authority(self) -> bytes:
        return str(HostRule(self.host, self.port)).encode()

    def forwarded_head(self, proxy_login: bytes | None) -> bytes:
        """The head for the server, or for another proxy. Its Host is the one that was admitted."""
        host = self.authority.removesuffix(b":443" if self.tls else b":80")
        target = self.path if proxy_login is None else b"http://" + host + self.path
        kept = b"".join(
            b"%s: %s\r\n" % (name, value)
            for name, value in self.head.headers.raw_items()
            if name.lower() not in _NOT_PASSED_ON and not name.lower().startswith(b"proxy-")
        )
        # The answer is relayed as it comes, so the server must see the client's own version.
        start = b"%s %s HTTP/%s\r\n" % (self.head.method, target, self.head.http_version)
        ours = b"Host: %s\r\nConnection: close\r\n%s" % (host, proxy_login or b"")
        return start + ours + kept + b"\r\n"

    def forwarded_body(self, client: socket.socket) -> Iterator[bytes]:
        """This request's body and no more: a second request could name another host."""
        chunked = b"transfer-encoding" in dict(self.head.headers)
        while True:
            event = _next_event(self.parser)
            if event is h11.NEED_DATA:
                self.parser.receive_data(client.recv(_CHUNK))
            elif not isinstance(event, h11.Data):
                break
            elif chunked:
                yield b"%x\r\n%s\r\n" % (len(event.data), event.data)
            else:
                yield bytes(event.data)
        if chunked:
            yield b"0\r\n\r\n"


def read_request(client: socket.socket) -> Request:
    parser = h11.Connection(h11.SERVER)
    parser.receive_data(_with_host(_read_head(client)))
    head = _next_event(parser)
    if not isinstance(head, h11.Request):
        raise BadRequestError("this is not an HTTP/1 request")
    names = {name for name, _ in head.headers}
    if b"transfer-encoding" in names and (b"content-length" in names or head.http_version < b"1.1"):
        # Two readers could disagree on where such a request ends.
        raise BadRequestError("the length of the body is unclear")
    if head.method == b"CONNECT":
        host, port = _host_and_port(head.target)
        return Request(parser, head, host, port or 443)
    if not (url := _URL.fullmatch(head.target)):
        raise BadRequestError("a proxy needs the whole URL")
    tls = url[1].lower() == b"https"
    host, port = _host_and_port(url[2])
    path = b"/" + url[3].removeprefix(b"/")
    return Request(parser, head, host, port or (443 if tls else 80), path, tls)


def ask_for_tunnel(proxy: socket.socket, authority: bytes, login: bytes) -> h11.Response:
    """Send CONNECT to another proxy, and return the head of its answer."""
    parser = h11.Connection(h11.CLIENT)
    head = parser.send(
        h11.Request(method="CONNECT", target=authority, headers=[(b"Host", authority)])
    )
    proxy.sendall(head.removesuffix(b"\r\n") + login + b"\r\n")
    parser.receive_data(_read_head(proxy))
    answer = _next_event(parser)
    if not isinstance(answer, h11.Response):
        raise BadRequestError("this is not an HTTP/1 response")
    return answer


def _read_head(connection: socket.socket) -> bytes:
    """Read nothing past the empty line, since that may already belong to a tunnel."""
    head = bytearray()
    while not head.endswith((b"\n\r\n", b"\n\n")):
        byte = connection.recv(1)
        if not byte or len(head) > _LONGEST_HEAD:
            raise BadRequestError("the message is cut short or too long")
        head += byte
    return bytes(head)


def _with_host(head: bytes) -> bytes:
    """h11 insists on a Host header, which a proxy ignores and some clients leave out."""
    if b"\nhost:" in head.lower():
        return head
    return head.rstrip(b"\r\n") + b"\r\nHost: unused\r\n\r\n"


def _next_event(parser: h11.Connection) -> object:
    try:
        return parser.next_event()
    except h11.RemoteProtocolError as error:
        raise BadRequestError(f"this is not valid HTTP/1: {error}") from None


def _host_and_port(authority: bytes) -> tuple[str, int | None]:
    try:
        rule = HostRule.parse(authority.decode())
    except ValueError:
        raise BadRequestError("the host is not valid") from None
    if rule.wildcard:
        raise BadRequestError("the host is not valid")
    return rule.host, rule.port
