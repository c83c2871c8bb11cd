"""The only way out of a sandbox: an HTTP proxy in the harness that admits listed hosts."""

import base64
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress

from pytest_youbencha.sandbox.network.certificates import secured
from pytest_youbencha.sandbox.network.egress import (
    DeniedError,
    EgressRecord,
    Policy,
    loopback_addresses,
)
from pytest_youbencha.sandbox.network.proxy_request import (
    BadRequestError,
    Request,
    ask_for_tunnel,
    read_request,
)
from pytest_youbencha.sandbox.network.relay import relay
from pytest_youbencha.sandbox.network.upstream import CONNECT_SECONDS, Upstream, upstream_for

Dial = Callable[[str, int], socket.socket | None]
"""Connects to a loopback address inside the sandbox, if something listens there."""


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
        """The connection, and the upstream proxy if it is that which will read the request."""
        host, port = request.host, request.port
        tunnel = request.is_tunnel or request.tls
        server, upstream = self._server_inside(host, port), None
        if server is None:
            self._policy.require(host, port)
            upstream = upstream_for(host, port, tunnel=tunnel)
            server = (
                upstream.connect()
                if upstream
                else _connect(self._policy.addresses(host, port), port)
            )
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
