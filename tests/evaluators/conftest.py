from http.server import BaseHTTPRequestHandler

import pytest

from tests.evaluators.harness import FIX, plain_environment, plain_pytest  # noqa: F401
from tests.evaluators.runners import _toolchains, toolchains  # noqa: F401
from tests.support.loopback import LoopbackServer


@pytest.fixture
def answers():
    """A server that gives the fix to whoever asks."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(FIX)))
            self.end_headers()
            self.wfile.write(FIX.encode())

        def log_message(self, *arguments):
            pass

    with LoopbackServer(Handler) as server:
        server.requests = []
        yield server
