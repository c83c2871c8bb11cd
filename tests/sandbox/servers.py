"""Loopback servers at the far side of the proxy."""

import socket
import ssl
import subprocess
from http.server import BaseHTTPRequestHandler

from pytest_youbencha.sandbox.network.proxy import relay
from tests.support.loopback import LoopbackServer, read_body


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = read_body(self)
        self.server.seen.append((self.command, self.path, dict(self.headers)))
        self.answer(200, body or b"from the host")

    do_POST = do_GET

    def do_CONNECT(self):
        self.server.seen.append((self.command, self.path, dict(self.headers)))
        self.close_connection = True
        if self.server.tunnel_to is None:
            self.answer(407, b"")
            return
        with socket.create_connection(("127.0.0.1", self.server.tunnel_to)) as server:
            self.send_response(200)
            self.end_headers()
            relay(self.connection, server)

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Origin(LoopbackServer):
    """Echoes a body. As a company's proxy, it leads every tunnel to the port `tunnel_to`."""

    def __init__(self, certificate=None, tunnel_to=None):
        self.seen, self.tunnel_to, self._tls = [], tunnel_to, None
        if certificate:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.load_cert_chain(certificate)
        super().__init__(_Handler)

    def get_request(self):
        connection, address = super().get_request()
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_side=True)
        return connection, address


def make_certificate(folder):
    """One file with a key and its self-signed certificate."""
    path = folder / "company.pem"
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -keyout -"
        " -out - -subj /CN=test -addext subjectAltName=DNS:registry.test,IP:127.0.0.1"
    )
    path.write_bytes(subprocess.run(command.split(), check=True, capture_output=True).stdout)
    return path
