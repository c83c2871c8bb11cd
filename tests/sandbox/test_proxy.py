"""The proxy by itself, spoken to byte by byte. Names are only ever given to a mock upstream."""

import base64
import socket
import threading

import pytest

from pytest_youbencha.sandbox.network.egress import EgressRecord, Policy
from pytest_youbencha.sandbox.network.proxy import Proxy
from tests.sandbox.servers import Origin, make_certificate


@pytest.fixture(autouse=True)
def _no_exemptions(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)


def ask(hosts, text):
    """The answer, and the denials."""
    record, (client, far) = EgressRecord(), socket.socketpair()
    proxy = Proxy(Policy(hosts), record, lambda address, port: None)
    serving = threading.Thread(target=proxy.serve, args=[far], daemon=True)
    serving.start()
    with client, client.makefile("rb") as answer:
        client.settimeout(60)
        client.sendall(text.encode())
        return answer.read().decode(), record.describe()["denied_requests"]


def test_a_plain_request_reaches_the_server_as_an_ordinary_one(origin):
    headers = "Host: other.test\r\nProxy-Authorization: x\r\nX-Kept: 1\r\nContent-Length: 2"
    answer, denied = ask([origin.host], f"POST {origin.url}?q HTTP/1.1\r\n{headers}\r\n\r\nhi")
    assert answer.endswith("\r\n\r\nhi")
    assert answer.splitlines()[1] == "Connection: close"
    expected = {"Host": origin.host, "X-Kept": "1", "Content-Length": "2", "Connection": "close"}
    assert (origin.seen, denied) == ([("POST", "/?q", expected)], [])


def test_a_chunked_body_that_waits_for_leave_arrives(origin):
    headers = "Expect: 100-continue\r\nTransfer-Encoding: chunked"
    body = "2;x\r\nhi\r\n3\r\n yo\r\n0\r\nTrailer: 1\r\n\r\n"
    answer, _ = ask([origin.host], f"POST {origin.url} HTTP/1.1\r\n{headers}\r\n\r\n{body}")
    assert answer.startswith("HTTP/1.1 100 ")
    assert answer.endswith("hi yo")


@pytest.mark.parametrize("line", ["CONNECT Fix.invalid.:80", "GET http://a.test@fix.invalid/"])
def test_an_unlisted_host_is_refused_and_recorded(line):
    answer, denied = ask(["a.test"], f"{line} HTTP/1.1\r\nHost: a.test\r\n\r\n")
    assert answer.startswith("HTTP/1.1 403 ")
    assert denied == [
        {"host": "fix.invalid", "port": 80, "count": 1, "reason": "not in allow_hosts"}
    ]


def test_a_listed_name_that_resolves_to_this_machine_is_refused(origin, monkeypatch):
    answer = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", origin.server_port))]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: answer)
    _, [denial] = ask(["a.test"], f"GET http://a.test:{origin.server_port}/ HTTP/1.1\r\n\r\n")
    assert f"add {origin.host} to allow_hosts" in denial["reason"]
    assert not origin.seen


@pytest.mark.parametrize(
    "text",
    [
        "hello\r\n\r\n",
        "\r\n\r\n",
        "GET / HTTP/1.1\r\n\r\n",
        "CONNECT *.a.test:443 HTTP/1.1\r\n\r\n",
        "GET URL HTTP/1.1\r\n folded\r\n\r\n",
        "GET URL HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
        "GET URL HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        pytest.param("GET URL HTTP/1.1\r\nLong: " + "x" * 70_000, id="endless"),
    ],
)
def test_a_malformed_request_goes_nowhere(origin, text):
    answer, _ = ask([origin.host], text.replace("URL", origin.url))
    assert answer.startswith("HTTP/1.1 400 ")
    assert not origin.seen


def test_a_second_request_does_not_ride_through_the_upstream_proxy(origin, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://me:p%40ss@{origin.host}")
    both = "GET http://a.test/ HTTP/1.1\r\n\r\nGET http://fix.invalid/ HTTP/1.1\r\n\r\n"
    answer, _ = ask(["a.test"], both)
    [(_, target, headers)] = origin.seen
    assert (target, answer.count("from the host")) == ("http://a.test/", 1)
    assert headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


def test_a_refusal_by_the_upstream_proxy_is_recorded(origin, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", origin.url)
    _, [denial] = ask(["a.test"], "CONNECT a.test:443 HTTP/1.1\r\n\r\n")
    assert denial["reason"].startswith("the upstream proxy answered 407")


def test_an_upstream_proxy_may_speak_tls(origin, monkeypatch, tmp_path):
    certificate = make_certificate(tmp_path)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    with Origin(certificate, tunnel_to=origin.server_port) as company:
        monkeypatch.setenv("HTTPS_PROXY", f"https://{company.host}")
        inner = "GET / HTTP/1.1\r\nConnection: close\r\n\r\n"
        answer, _ = ask(["a.test"], f"CONNECT a.test:443 HTTP/1.1\r\n\r\n{inner}")
    assert answer.endswith("from the host")


@pytest.mark.parametrize("trusted", [True, False])
def test_tls_left_to_the_proxy_is_verified(monkeypatch, tmp_path, trusted):
    certificate = make_certificate(tmp_path)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with Origin(certificate) as server, Origin(tunnel_to=server.server_port) as company:
        monkeypatch.setenv("HTTPS_PROXY", company.url)
        answer, _ = ask(["registry.test"], "GET https://registry.test/ HTTP/1.1\r\n\r\n")
    assert ("from the host" if trusted else "CERTIFICATE_VERIFY_FAILED") in answer
