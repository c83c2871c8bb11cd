"""The rules as pure functions: nothing here resolves a name or connects."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_youbencha.sandbox.network import egress
from pytest_youbencha.sandbox.network.egress import (
    MAX_LISTED_DENIALS,
    DeniedError,
    EgressRecord,
    Policy,
)
from pytest_youbencha.sandbox.network.hosts import check_allowed_host, refuse_own_forge
from pytest_youbencha.sandbox.network.proxy import upstream_for


@pytest.mark.parametrize(
    ("written", "normal"),
    [
        (" PyPI.org. ", "pypi.org"),
        ("Registry.example:8443", "registry.example:8443"),
        ("*.Example.org", "*.example.org"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("::1", "[::1]"),
        ("[0:0::1]:80", "[::1]:80"),
        ("0x7f.1:9", "127.0.0.1:9"),
        ("notgithub.com", "notgithub.com"),
        ("*.openai.azure.com", "*.openai.azure.com"),
        ("${MIRROR}:443", "${MIRROR}:443"),
    ],
)
def test_an_entry_has_one_normal_form(written, normal):
    assert check_allowed_host(written) == normal


@pytest.mark.parametrize(
    "written",
    [
        *("github.com", "GitHub.COM.", "github.com:443", "github\u3002com", "\uff47ithub.com"),
        *("git\u00adhub.com", "git%68ub.com", "https://github.com/a/b", "me@github.com"),
        *("api.github.com", "codeload.github.com", "raw.githubusercontent.com", "ssh.github.com"),
        *("*.github.com", "*.com", "*.githubusercontent.com", "*.azure.com", "acme.ghe.com"),
        *("gitlab.com", "bitbucket.org", "codeberg.org", "git.sr.ht", "dev.azure.com"),
        *("cdn.jsdelivr.net", "archive.softwareheritage.org", "gitlab.acme.example"),
        *("140.82.112.3", "2354212867", "0x8c.0x52.0x70.3", "[::ffff:140.82.112.3]"),
    ],
)
def test_a_forge_is_refused_in_any_spelling(written):
    with pytest.raises(ValueError, match="code forge"):
        check_allowed_host(written)


@pytest.mark.parametrize(
    "written", ["", "*", "*.", "a b", "a,b", "a..b", "a.*.b", "a:0", "a:65536", "a:x", "*.10.0.0.1"]
)
def test_nonsense_is_refused_with_advice(written):
    with pytest.raises(ValueError, match=r"Write host, host:port|from 1 to 65535"):
        check_allowed_host(written)


@pytest.mark.parametrize("written", ["https://me:secret@pypi.org/simple", "pypi.org/simple"])
def test_a_url_is_answered_with_the_host_to_write(written):
    with pytest.raises(ValueError, match=r"^write the host alone, not a URL: pypi\.org$"):
        check_allowed_host(written)


@pytest.mark.parametrize(
    "remote",
    ["https://me@Code.acme.test/a.git", "git@code.acme.test:a", "ssh://code.acme.test:22/a"],
)
@pytest.mark.parametrize("entry", ["code.acme.test:443", "*.acme.test", "raw.code.acme.test"])
def test_the_projects_own_forge_is_refused(entry, remote):
    with pytest.raises(ValueError, match="code forge"):
        refuse_own_forge(["pypi.org", entry], remote)


@pytest.mark.parametrize(
    "remote", ["http://box.test:3000/a", "../box.test", "/srv/box.test", "file:///srv/box.test"]
)
def test_another_service_or_a_path_is_not_the_projects_forge(remote):
    assert refuse_own_forge(["box.test:8080"], remote) is None


def admitted(policy, host, port, resolves_to=("93.184.216.34",)):
    try:
        policy.require(host, port)
        return policy.addresses(host, port, lambda name: list(resolves_to))
    except DeniedError as error:
        return str(error)


@pytest.mark.parametrize(
    ("entry", "host", "port", "expected"),
    [
        ("a.test", "a.test", 8080, True),
        ("a.test:443", "a.test", 80, False),
        ("a.test", "b.a.test", 443, False),
        ("*.a.test", "c.b.a.test", 443, True),
        ("*.a.test", "a.test", 443, False),
        ("*.a.test", "bada.test", 443, False),
        ("localhost:81", "127.0.0.1", 81, True),
        ("127.0.0.1:81", "localhost", 81, True),
        ("localhost:81", "127.0.0.2", 81, False),
    ],
)
def test_only_what_is_listed_is_admitted(entry, host, port, expected):
    assert (admitted(Policy([entry]), host, port) != "not in allow_hosts") == expected


def test_a_name_that_resolves_to_a_private_address_must_be_listed_with_its_port():
    assert "list it with its port: a.test:443" in admitted(
        Policy(["a.test"]), "a.test", 443, ["10.0.0.5"]
    )
    assert admitted(Policy(["a.test:443"]), "a.test", 443, ["10.0.0.5"]) == ["10.0.0.5"]


@pytest.mark.parametrize("address", ["127.0.0.1", "::ffff:127.0.0.1", "169.254.0.9", "0.0.0.0"])
def test_a_name_does_not_lead_to_this_machine_unless_the_address_is_listed(address):
    assert "If that is meant, add" in admitted(Policy(["a.test:443"]), "a.test", 443, [address])
    assert admitted(Policy(["a.test", address]), "a.test", 443, [address]) == [address]


def test_private_addresses_are_dropped_from_a_mixed_answer():
    answer = ["127.0.0.1", "93.184.216.34"]
    assert admitted(Policy(["a.test"]), "a.test", 443, answer) == ["93.184.216.34"]


def test_any_host_stops_at_link_local_addresses():
    policy = Policy([], any_host=True)
    assert admitted(policy, "a.test", 443, ["10.0.0.5"]) == ["10.0.0.5"]
    assert admitted(policy, "169.254.0.9", 80) == "not in allow_hosts"
    assert "resolves to 169.254.0.9" in admitted(policy, "b.test", 80, ["169.254.0.9"])


def test_denials_are_counted_in_bounded_space():
    record = EgressRecord()
    for port in [1, *range(1, MAX_LISTED_DENIALS + 6), 1]:
        record.note_denial("a.test", port, "why")
    described = record.describe()
    assert described["denied_requests"][0] == {
        "host": "a.test",
        "port": 1,
        "count": 3,
        "reason": "why",
    }
    assert len(described["denied_requests"]) == MAX_LISTED_DENIALS
    assert described["denied_requests_not_listed"] == 5


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("", "a.test", False),
        ("*", "a.test", True),
        ("b.test, a.test", "x.a.test", True),
        (".a.test", "a.test", True),
        ("*.a.test", "x.a.test", True),
        ("a.test", "bada.test", False),
        ("a.test:80", "a.test", False),
        ("<local>,10.0.0.0/8", "10.1.2.3", True),
        ("", "localhost", True),
    ],
)
def test_no_proxy_is_read_as_clients_read_it(monkeypatch, no_proxy, host, direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (upstream_for(host, 443, tunnel=True) is None) == direct


def test_an_unusable_upstream_proxy_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://me:secret@proxy.test")
    with pytest.raises(
        DeniedError, match=r"^ALL_PROXY on the host is not an http:// or https:// URL$"
    ):
        upstream_for("a.test", 443, tunnel=True)


def test_a_burst_of_connections_shares_one_look_up_but_not_an_earlier_failure(monkeypatch):
    monkeypatch.setattr(egress, "_SECONDS_PER_LOOK_UP", 10**9)
    policy, asked = Policy(["a.test"]), []

    def resolve(host):
        asked.append(host)
        if len(asked) == 1:
            raise OSError("no answer")
        return ["93.184.216.34"]

    with pytest.raises(OSError, match="no answer"):
        policy.addresses("a.test", 443, resolve)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda _: policy.addresses("a.test", 443, resolve), range(64)))

    assert (found, len(asked)) == ([["93.184.216.34"]] * 64, 2)
