"""The only way out of a sandbox: an HTTP proxy in the harness that admits listed hosts."""

import base64
import ipaddress
import os
import re
import secrets
import select
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

import h11

from pytest_youbencha.sandbox.network.certificates import secured
from pytest_youbencha.sandbox.network.egress import (
    DeniedError,
    EgressRecord,
    Policy,
    loopback_addresses,
)
from pytest_youbencha.sandbox.network.hosts import HostRule, address_of

_LONGEST_HEAD = 1 << 16
_CHUNK = 1 << 16
_URL = re.compile(rb"(https?)://(?:[^/?#]*@)?([^/?#]+)([^#]*)(?:#.*)?", re.IGNORECASE)
_NOT_PASSED_ON = (b"connection", b"expect", b"host", b"keep-alive", b"upgrade")
CONNECT_SECONDS = 30
Dial = Callable[[str, int], socket.socket | None]
"""Connects to a loopback address inside the sandbox, if something listens there."""
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class BadRequestError(Exception):
    pass


@dataclass(frozen=True)
class Request:
    """What a client asks of the proxy."""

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
        """Return the head for the server or another proxy, with the Host that was admitted."""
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
        """Yield this request's body and no more: a second request could name another host."""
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
    """Read a message's head and nothing more, since the rest may belong to a tunnel."""
    head = bytearray()
    while not head.endswith((b"\n\r\n", b"\n\n")):
        byte = connection.recv(1)
        if not byte or len(head) > _LONGEST_HEAD:
            raise BadRequestError("the message is cut short or too long")
        head += byte
    return bytes(head)


def _with_host(head: bytes) -> bytes:
    """Add the Host header that h11 insists on, which some clients leave out."""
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


@dataclass(frozen=True)
class Upstream:
    """A company's own proxy, as the host's environment names it."""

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


class Proxy:
    """Each method serves one connection, blocks until it is over, and closes it."""

    def __init__(
        self, policy: Policy, record: EgressRecord, dial_inside: Dial, login: str | None = None
    ) -> None:
        """With a `login`, written as `user:password`, only clients that give it are served."""
        self._login = login
        self._policy = policy
        self._record = record
        self._dial_inside = dial_inside

    def forward(self, client: socket.socket, host: str, port: int) -> None:
        with client, suppress(OSError), _connect(loopback_addresses(host), port) as server:
            relay(client, server)

    def serve(self, client: socket.socket) -> None:
        with client, suppress(OSError):
            try:
                self._serve(client, read_request(client))
            except BadRequestError as error:
                _refuse(client, "400 Bad Request", str(error))

    def _serve(self, client: socket.socket, request: Request) -> None:
        if not self._is_logged_in(request):
            challenge = 'Proxy-Authenticate: Basic realm="sandbox"'
            status = f"407 Proxy Authentication Required\r\n{challenge}"
            _refuse(client, status, "give the user and password that HTTP_PROXY holds")
            return
        name = request.authority.decode()
        try:
            server, upstream = self._open(request)
        except DeniedError as error:
            self._record.note_denial(request.host, request.port, str(error))
            _refuse(client, "403 Forbidden", f"the sandbox denied {name}: {error}", request)
            return
        except OSError as error:
            _refuse(client, "502 Bad Gateway", f"cannot reach {name}: {error}", request)
            return
        with server:
            server.settimeout(None)
            if request.is_tunnel:
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                _send_request(client, server, request, upstream)
            relay(client, server, answer_only=not request.is_tunnel)

    def _is_logged_in(self, request: Request) -> bool:
        if self._login is None:
            return True
        given = dict(request.head.headers).get(b"proxy-authorization", b"").rpartition(b" ")[2]
        return secrets.compare_digest(given, base64.b64encode(self._login.encode()))

    def _open(self, request: Request) -> tuple[socket.socket, Upstream | None]:
        """Return the connection, and the upstream proxy if that is to read the request."""
        host, port = request.host, request.port
        tunnel = request.is_tunnel or request.tls
        server, upstream = self._server_inside(host, port), None
        if server is None:
            self._policy.require(host, port)
            upstream = upstream_for(host, port, tunnel=tunnel)
            if upstream:
                server = upstream.connect()
            else:
                server = _connect(self._policy.addresses(host, port), port)
        if not tunnel:
            return server, upstream
        try:
            if upstream and upstream.tls and request.tls:
                raise DeniedError("behind an https:// proxy, https:// URLs need CONNECT")
            if upstream:
                _open_tunnel(server, upstream, request.authority)
            return secured(server, host) if request.tls else server, None
        except BaseException:
            server.close()
            raise

    def _server_inside(self, host: str, port: int) -> socket.socket | None:
        # On a forwarded port it is the guest that listens, and it would only lead back here.
        if any(port == forwarded for _, forwarded in self._policy.loopback_ports):
            return None
        dialled = (self._dial_inside(address, port) for address in loopback_addresses(host))
        return next(filter(None, dialled), None)


def _connect(addresses: list[str], port: int) -> socket.socket:
    failure = OSError("it has no address")
    for address in addresses:
        # A network without IPv6 may swallow the attempt, so the next address gets its turn soon.
        patience = CONNECT_SECONDS if address == addresses[-1] else 3
        try:
            server = socket.create_connection((address, port), patience)
        except OSError as error:
            failure = error
            continue
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return server
    raise failure


def _open_tunnel(server: socket.socket, upstream: Upstream, authority: bytes) -> None:
    try:
        answer = ask_for_tunnel(server, authority, upstream.login)
    except BadRequestError:
        raise OSError("the upstream proxy gave no answer") from None
    if answer.status_code < 300:
        return
    reason = answer.reason[:80].decode(errors="replace")
    problem = f"the upstream proxy answered {answer.status_code} {reason}"
    if 400 <= answer.status_code < 500:
        raise DeniedError(problem)
    raise OSError(problem)


def _send_request(
    client: socket.socket, server: socket.socket, request: Request, upstream: Upstream | None
) -> None:
    if request.parser.they_are_waiting_for_100_continue:
        client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    # A server may answer and hang up before it has read everything.
    with suppress(ConnectionError):
        server.sendall(request.forwarded_head(upstream.login if upstream else None))
        for chunk in request.forwarded_body(client):
            server.sendall(chunk)


def _refuse(client: socket.socket, status: str, text: str, request: Request | None = None) -> None:
    if request and loopback_addresses(request.host):
        # Whoever waits for a local server to come up would take any answer for that server's.
        return
    body = f"pytest-youbencha: {text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\n"
    client.sendall(f"{head}Connection: close\r\n\r\n".encode() + body)
    client.shutdown(socket.SHUT_WR)
    while client.recv(1 << 16):
        continue


class _Direction:
    def __init__(self, source: socket.socket, target: socket.socket | None) -> None:
        self.source, self.target = source, target
        self.waiting = b""
        self.ended = False
        self.header = b""
        """To be put after the first line."""

    def move(self) -> bool:
        """Send or receive one chunk, and say whether there may be more to do at once."""
        try:
            if self.target and self.waiting:
                self.waiting = self.waiting[self.target.send(self.waiting) :]
            elif not self.ended:
                chunk = self.source.recv(_CHUNK)
                if self.header and b"\n" in chunk:
                    chunk, self.header = chunk.replace(b"\n", b"\n" + self.header, 1), b""
                self.ended = not chunk
                if self.target:
                    self.waiting = chunk
                    if self.ended:
                        self._pass_on_the_end(self.target)
            else:
                return False
        except _NOT_NOW:
            return False
        return True

    def _pass_on_the_end(self, target: socket.socket) -> None:
        # Half of a TLS connection cannot be closed.
        if not isinstance(target, ssl.SSLSocket):
            with suppress(OSError):
                target.shutdown(socket.SHUT_WR)


def relay(client: socket.socket, server: socket.socket, *, answer_only: bool = False) -> None:
    """Copy between two connections, until the server has said all or the client is gone."""
    client.setblocking(False)
    server.setblocking(False)
    up, down = _Direction(client, None if answer_only else server), _Direction(server, client)
    if answer_only:
        # Not every server says so, and a client would send its next request into the void.
        down.header = b"Connection: close\r\n"
    while not down.ended:
        if up.move() | down.move():
            continue
        events = {client: 0, server: 0}
        for direction in (up, down):
            if direction.target and direction.waiting:
                events[direction.target] |= select.POLLOUT
            elif not direction.ended:
                events[direction.source] |= select.POLLIN
        poll = select.poll()
        poll.register(client, events[client])
        if events[server]:
            poll.register(server, events[server])
        if dict(poll.poll()).get(client.fileno(), 0) & select.POLLHUP and up.ended:
            return
