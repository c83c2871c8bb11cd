"""Seatbelt's profile. Only on macOS do these tests show that the system holds it."""

import re
import sys
from pathlib import Path

import pytest

from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.backends import seatbelt
from pytest_youbencha.sandbox.backends.host_view import Rule, View
from pytest_youbencha.sandbox.base import Access
from pytest_youbencha.sandbox.registry import why_unavailable
from tests.sandbox.bench import executable, free_port
from tests.sandbox.servers import Origin


def test_deeper_rules_come_later_and_no_path_is_in_the_text():
    home = Path('/Users/a "b")')
    rules = {
        home / "tools/secret": Rule.UNREADABLE,
        home / "project/tree": Rule.WRITABLE,
        home / "tools": Rule.READABLE,
        home: Rule.HIDDEN,
    }
    profile, paths = seatbelt.write_profile(View(rules), [])
    found = re.findall(r'\((\w+) file-read\*( file-write\*)? \(subpath \(param "(\w+)', profile)
    assert [(action, bool(writes), paths[name]) for action, writes, name in found][-4:] == [
        ("deny", True, home),
        ("allow", True, home / "project/tree"),
        ("allow", False, home / "tools"),
        ("deny", True, home / "tools/secret"),
    ]
    assert "Users" not in profile
    denials = [line for line in profile.splitlines() if line.startswith("(deny")]
    assert all(line.endswith('(with message "youbencha"))') for line in denials)


def test_a_folder_above_a_hidden_one_in_tmp_cannot_be_renamed():
    hidden = seatbelt.TMP / "work/project"
    profile, paths = seatbelt.write_profile(View({hidden: Rule.HIDDEN}), [])
    pinned = re.findall(r'deny file-write-unlink \(literal \(param "(\w+)', profile)
    assert [paths[name] for name in pinned] == [hidden.parent, hidden]


@pytest.mark.real_tools
def test_the_users_servers_are_closed_but_not_listed_ones_or_a_hooks(
    bench_for, origin, monkeypatch
):
    bench, closed, write = bench_for("seatbelt"), [], seatbelt.write_profile

    def note_ports(view, ports):
        closed[:] = ports
        return write(view, ports)

    monkeypatch.setattr(seatbelt, "write_profile", note_ports)
    port = free_port()
    serve = f"python3 -m http.server {port} -b 127.0.0.1 &"
    with Origin() as users:
        bench.output(
            f"{serve} until curl -so /dev/null localhost:{port}; do sleep 0.1; done", linger=True
        )
        bench.output("true", access=Access(hosts=(origin.host,)))
    assert {users.server_port, origin.server_port, port} & set(closed) == {users.server_port}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ('shift 2; while [ "${1#-D}" != "$1" ]; do shift; done; exec "$@"', "a planted file"),
        ("echo 'sandbox_apply: Operation not permitted' >&2; exit 71", "start it outside"),
    ],
)
def test_one_that_confines_nothing_or_is_nested_is_refused(monkeypatch, tmp_path, script, cause):
    program = executable(tmp_path / "sandbox-exec", f"#!/bin/sh\n{script}\n")
    monkeypatch.setattr(seatbelt, "SANDBOX_EXEC", str(program))
    assert cause in why_unavailable(SandboxSpec("seatbelt"))


@pytest.mark.skipif(sys.platform == "darwin", reason="it is there")
def test_elsewhere_it_says_that_it_needs_macos():
    assert "needs macOS" in why_unavailable(SandboxSpec("seatbelt"))
