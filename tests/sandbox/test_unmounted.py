"""What Landlock and Seatbelt have in common."""

import os
import socket
import sys
from pathlib import Path

import pytest

from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.sandbox.backends import unmounted as shared
from pytest_youbencha.sandbox.base import Access, Additions, Mount
from tests.support.repos import write_files

PYTEST = [sys.executable, "-m", "pytest", "--disable-plugin-autoload"]


def test_hidden_files_are_neither_read_nor_written(unmounted):
    secrets = [Path.home() / "key", unmounted.project / "fix.patch"]
    for secret in secrets:
        secret.write_text("secret")
    other = unmounted.beside()
    secrets.append(unmounted.output("echo secret > $TMPDIR/f; echo $TMPDIR/f", sandbox=other))
    outside = unmounted.project / "new"
    script = f"cat {' '.join(map(str, secrets))}; touch {outside} /usr/new; echo own > f; cat f"
    assert unmounted.output(script) == "own"
    assert not outside.exists()


def test_no_project_lies_above_the_tree_while_a_command_runs(unmounted):
    write_files(unmounted.project, {"pyproject.toml": "[tool.pytest.ini_options]\n"})
    write_files(unmounted.tree, {"test_it.py": "def test_it(): pass"})
    assert not Path(unmounted.workspace).is_relative_to(unmounted.project)
    assert "1 passed in" in unmounted.output(PYTEST)
    assert not unmounted.tree.is_symlink()
    tmp = unmounted.output("echo $TMPDIR")
    unmounted.sandbox.close()
    assert not Path(unmounted.workspace).parent.exists()
    assert not os.path.exists(tmp)
    assert unmounted.output("ls test_it.py") == "test_it.py"


def test_a_tree_that_cannot_be_moved_works_in_place_and_that_is_said(unmounted, monkeypatch):
    monkeypatch.setattr(shared, "_can_rename", lambda source, target: False)
    write_files(unmounted.project, {"pyproject.toml": "[tool.pytest.ini_options]\n"})
    write_files(unmounted.tree, {"test_it.py": "def test_it(): pass"})
    assert "1 passed" in unmounted.output(PYTEST)
    assert "could not be moved" in unmounted.sandbox.describe()["gaps"][-1]


def test_the_proxy_serves_only_who_has_the_commands_password(unmounted, origin):
    script = f"""
        curl -s --noproxy '' {origin.url}; echo
        curl -s --noproxy '' -x ${{http_proxy#*@}} -o /dev/null -w '%{{http_code}}' {origin.url}
        echo; echo $http_proxy
    """
    access = Access(hosts=(origin.host,))
    served, refused, url = unmounted.output(script, access=access).splitlines()
    assert (served, refused, len(origin.seen)) == ("from the host", "407", 1)
    assert "Proxy-Authorization" not in origin.seen[0][2]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))


def test_a_link_in_home_does_not_lead_a_login_outside(unmounted):
    login, outside = unmounted.project / "login.json", unmounted.folder("outside")
    login.write_text("token")
    unmounted.output(f"ln -s {outside} ~/.cli")
    with pytest.raises(TrialError):
        unmounted.run(f"cp {outside}/login .", access=Access(home_files={".cli/login": login}))
    assert os.listdir(outside) == []


def test_a_mount_in_its_own_place_is_a_grant(unmounted):
    tools, downloads = unmounted.folder("tools"), unmounted.folder("downloads")
    (tools / "uv").write_text("tool")
    mounts = (Mount(tools, str(tools)), Mount(downloads, str(downloads), writable=True))
    unmounted.sandbox.additions = Additions(mounts=mounts)
    unmounted.run(f"cp {tools}/uv {downloads}; rm {tools}/uv")
    assert (os.listdir(tools), os.listdir(downloads)) == (["uv"], ["uv"])


def test_limits_are_not_claimed(unmounted):
    unmounted.open(pids=20)
    unmounted.output("true")
    described = unmounted.sandbox.describe()
    assert (described["limits"], described["limits_not_enforced"]) == ({}, ["pids"])


def test_ordinary_programs_work(unmounted):
    program = """
import multiprocessing, os, pty, socket, tempfile
if __name__ == "__main__":
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        print(pool.apply(abs, [-1]))
    master, terminal = pty.openpty()
    os.write(terminal, b"2")
    print(os.read(master, 1).decode())
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(("localhost", server.getsockname()[1])).close()
    with socket.socket(type=socket.SOCK_DGRAM) as a, socket.socket(type=socket.SOCK_DGRAM) as b:
        a.bind(("127.0.0.1", 0))
        b.sendto(b"3", a.getsockname())
        a.sendmsg([b"3"], [], 0, a.recvfrom(1)[1])
        print(b.recv(1).decode())
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, open(f"{folder}/file", "w+") as file:
        print(4, file=file, flush=True)
        print(open(file.name).read().strip())
"""
    manifest = '{"name": "app", "version": "1.0.0", "scripts": {"test": "node -p 6"}}'
    write_files(unmounted.tree, {"program.py": program, "package.json": manifest})
    script = """
        set -e; python3 program.py
        git init -q; git add .; git -c user.name=5 -c user.email=a@b commit -qm x
        git log --format=%an; npm test --silent
        tar cf $TMPDIR/all.tar program.py; tar xf $TMPDIR/all.tar -C ~; cp -p program.py copy
    """
    assert unmounted.output(script).split() == list("123456")
