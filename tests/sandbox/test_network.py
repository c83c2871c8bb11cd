"""Egress from inside every back end that confines, to loopback servers of the test's own."""

import errno
import json

import pytest

from pytest_youbencha.sandbox.base import Access
from tests.sandbox.bench import require_namespaces
from tests.sandbox.servers import Origin, make_certificate

GET = """
import sys, urllib.request
for url in sys.argv[1:]:
    try:
        print(urllib.request.urlopen(url).read().decode())
    except OSError as error:
        print("failed", error)
"""
DIRECT = "import socket, sys; print(socket.socket().connect_ex(('127.0.0.1', int(sys.argv[1]))))"


def get(bench, *urls, sandbox=None, **access):
    argv = ["python3", "-c", GET, *urls]
    return bench.output(argv, access=Access(**access), sandbox=sandbox).splitlines()


def test_a_listed_host_is_reached_and_any_other_is_denied_and_recorded(bench, origin):
    with Origin() as other:
        urls = (origin.url, other.url, "https://fix.invalid/")
        listed, unlisted, named = get(bench, *urls, hosts=(origin.host,))
        assert (listed, unlisted[:6], "403" in named) == ("from the host", "failed", True)
        direct = [
            bench.output(["python3", "-c", DIRECT, str(port)], access=Access(hosts=(origin.host,)))
            for port in (origin.server_port, other.server_port)
        ]
        refused = errno.EPERM if bench.backend == "seatbelt" else errno.ECONNREFUSED
        assert (direct, other.seen) == (["0", str(refused)], [])
    # What one command may reach, the next may not; and a sandbox beside it reports here.
    assert get(bench, origin.url)[0].startswith("failed")
    get(bench, "https://fix.invalid/", sandbox=bench.beside())
    described = json.loads(json.dumps(bench.sandbox.describe()))
    denied = [(one["host"], one["port"], one["count"]) for one in described["denied_requests"]]
    # Landlock also notes what goes past the proxy, and Seatbelt only what goes through it.
    local, foreign = ("127.0.0.1", other.server_port), ("fix.invalid", 443, 2)
    assert denied == {
        "landlock": [(*local, 2), foreign, ("127.0.0.1", origin.server_port, 1)],
        "seatbelt": [foreign],
    }.get(bench.backend, [(*local, 1), foreign])
    assert described["can_reach_forge"] is False


def test_refused_hosts_are_written_as_allow_hosts_takes_them(bench, origin):
    require_namespaces(bench)
    with Origin() as other:
        port = other.server_port
        get(bench, other.url, other.url, f"http://[::1]:{port}/", hosts=(origin.host,))
    assert bench.sandbox.refused_hosts() == {f"127.0.0.1:{port}": 2, f"[::1]:{port}": 1}


def test_there_is_no_interface_but_loopback(bench):
    require_namespaces(bench)
    script = "import socket; print(*(name for _, name in socket.if_nameindex()))"
    assert bench.output(["python3", "-c", script]) == "lo"


@pytest.mark.real_tools
@pytest.mark.parametrize("access", [Access(any_host=True), Access(hosts=("api.github.com",))])
def test_a_command_that_could_reach_a_forge_marks_the_trial(bubblewrap, access):
    bubblewrap.output("true", access=access)
    assert bubblewrap.sandbox.describe()["can_reach_forge"] is True


def test_the_sandboxes_own_server_wins_over_the_hosts_on_the_same_port(bench, origin):
    require_namespaces(bench)
    script = f"""
import http.server, threading, urllib.request
print(urllib.request.urlopen("{origin.url}").read().decode())
handler = http.server.SimpleHTTPRequestHandler
server = http.server.HTTPServer(("127.0.0.1", {origin.server_port}), handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(urllib.request.urlopen("{origin.url}").read()[:9].decode())
"""
    output = bench.output(["python3", "-c", script], access=Access(any_host=True))
    assert output == "from the host\n<!DOCTYPE"


def test_many_transfers_run_at_once_beside_a_stalled_one(bench, origin):
    script = f"""
import concurrent.futures, os, urllib.request
def echo(size):
    data = os.urandom(size)
    return urllib.request.urlopen("{origin.url}", data).read() == data
stalled = urllib.request.urlopen("{origin.url}", b"x" * 20_000_000)
with concurrent.futures.ThreadPoolExecutor(150) as pool:
    print(all(pool.map(echo, [3_000_000] * 3 + [1000] * 200)), len(stalled.read()))
"""
    assert (
        bench.output(["python3", "-c", script], access=Access(hosts=(origin.host,)))
        == "True 20000000"
    )


def test_a_companys_proxy_and_certificates_are_used_and_its_secrets_stay_out(bench, monkeypatch):
    certificate = make_certificate(bench.project)
    with Origin(certificate) as server, Origin(tunnel_to=server.server_port) as company:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@{company.host}")
        monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(certificate))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        bench.open(pass_env=("HTTPS_PROXY",))
        answers = get(
            bench, "https://registry.test/", "https://fix.invalid/", hosts=("registry.test",)
        )
    assert (answers[0], "403" in answers[1]) == ("from the host", True)
    [(_, target, headers)] = company.seen
    assert (target, headers["Proxy-Authorization"]) == (
        "registry.test:443",
        "Basic bWU6aHVudGVyMg==",
    )
    script = "env; cat /proc/*/environ /proc/*/cmdline $SSL_CERT_FILE"
    seen = bench.run(script, access=Access(hosts=("registry.test",))).out
    assert "BEGIN CERTIFICATE" in seen
    assert "hunter2" not in seen
    assert "PRIVATE KEY" not in seen
