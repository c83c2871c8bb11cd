"""The guard is a pure function: nothing here resolves a name or connects."""

import pytest

from pytest_youbencha.workspace.url_guard import no_resolver, refusal

PUBLIC = "93.184.216.34"


def resolver(*addresses):
    return lambda host: addresses


@pytest.mark.parametrize(
    "host",
    """
    localhost LOCALHOST localhost. git.localhost %6cocalhost localhost:8080 user:pw@localhost
    127.0.0.1 127.0.0.1. 127.8.9.10 127.1 2130706433 0x7f000001 0X7F.1 0177.0.0.1 017700000001
    127.000.000.001 %31%32%37.0.0.1 127\u30020\u30020\u30021 \uff11\uff12\uff17.0.0.1 0 0.0.0.0
    10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 169.254.1.1 0xa9fe0101 224.0.0.1
    255.255.255.255 [::1] [0:0:0:0:0:0:0:1] [::] [::ffff:127.0.0.1] [::ffff:a00:1] [::127.0.0.1]
    [fe80::1] [fe80::1%25eth0] [fc00::1] [fd12::1]:8443 [fec0::1] [ff02::1] [64:ff9b::a00:1]
    [64:ff9b:1::a00:1] [2002:7f00:1::] example.com@127.0.0.1
    """.split(),  # noqa: SIM905
)
def test_a_local_host_is_refused_in_every_spelling_and_the_refusal_names_the_ini_key(host):
    why = refusal(f"http://{host}/a.git", [], resolver(PUBLIC))
    assert "is a loopback, private or link-local host" in why
    assert "youbencha_allow_repo_hosts" in why


@pytest.mark.parametrize("address", ["127.0.0.1", "10.1.2.3", "fe80::1%eth0", "::ffff:10.0.0.1"])
def test_a_name_is_refused_if_any_of_its_addresses_is_local(address):
    why = refusal("https://git.example.com/a.git", [], resolver(PUBLIC, address))
    assert why.startswith("git.example.com is a loopback")


@pytest.mark.parametrize(
    "url",
    [
        "https://example.com/a.git",
        "HTTPS://Example.COM:8443/a.git",
        "https://user:token@example.com/a.git",
        "https://b\u00fccher.example/a b.git",
        "https://localhost.example.com/a.git",
        "https://127.0.0.1@example.com/a.git",
        f"http://{PUBLIC}/a.git",
        "http://172.32.0.1/a.git",
        "http://[2606:2800:220:1::1]/a.git",
        f"http://[64:ff9b::{PUBLIC}]/a.git",
    ],
)
def test_a_public_host_is_let_through(url):
    assert refusal(url, [], resolver(PUBLIC)) is None


def test_a_name_that_does_not_resolve_is_left_to_git_and_its_proxy():
    assert refusal("https://git.example.com/a.git", [], no_resolver) is None


@pytest.mark.parametrize(
    "url",
    ["ssh://example.com/a", "git@example.com:a.git", "git://example.com/a", "file:///a", "ext::id"],
)
def test_only_http_is_taken(url):
    assert "is not an HTTP(S) URL" in refusal(url, ["example.com"], resolver(PUBLIC))


@pytest.mark.parametrize(
    "url",
    [
        "https:///a.git",
        "https://example.com\\@127.0.0.1/a",
        "https://127.0.0.1\\@example.com/a",
        "https://a@127.0.0.1@example.com/a",
        "https://127.0.0.1 .example.com/a",
        "https://exam\nple.com/a",
        "https://example.com:port/a",
        "https://[::1/a",
    ],
)
def test_a_url_that_parsers_could_read_in_two_ways_is_refused(url):
    assert "is not a valid URL" in refusal(url, [], resolver(PUBLIC))


@pytest.mark.parametrize(
    ("entry", "url", "allowed"),
    [
        ("git.corp", "https://GIT.corp./a", True),
        ("git.corp", "https://git.corp:8443/a", True),
        ("git.corp:443", "https://git.corp/a", True),
        ("*.corp", "https://git.corp/a", True),
        ("127.0.0.1", "http://127.1/a", True),
        ("::1", "http://[0::1]:8080/a", True),
        ("git.corp:8443", "https://git.corp/a", False),
        ("git.corp", "https://other.git.corp/a", False),
        ("127.0.0.1", "http://127.0.0.2/a", False),
    ],
)
def test_the_ini_key_lets_through_what_it_lists_and_no_more(entry, url, allowed):
    assert (refusal(url, [entry], resolver("10.0.0.1")) is None) == allowed


def test_a_wrong_entry_in_the_ini_key_is_named():
    why = refusal("https://git.corp/a", ["https://git.corp"], resolver("10.0.0.1"))
    assert "youbencha_allow_repo_hosts, 'https://git.corp' is not a host" in why


@pytest.mark.parametrize("url", ["https://u:hunter2@10.0.0.1/a", "https://u:hunter2@a b/a"])
def test_a_refusal_shows_no_password(url):
    assert "hunter2" not in refusal(url, [], no_resolver)
