"""What the HTTP servers of the tests share."""

import sys
import threading
from http.server import ThreadingHTTPServer


class LoopbackServer(ThreadingHTTPServer):
    """Serves on a free port of 127.0.0.1 from the moment it is made."""

    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def __exit__(self, *exception):
        self.close()

    def handle_error(self, request, client_address):
        # Clients reset their idle connections when they exit.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


def read_body(handler):
    if handler.headers.get("Transfer-Encoding") != "chunked":
        return handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
    chunks = []
    while True:
        size = int(handler.rfile.readline(), 16)
        chunks.append(handler.rfile.read(size + 2)[:size])
        if not size:
            return b"".join(chunks)
