"""What only Landlock and its gatekeeper hold. Every target is one that the test has made."""

import errno
import os
import socket
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.backends.landlock import backend
from pytest_youbencha.sandbox.base import Access
from pytest_youbencha.sandbox.guest.confine import landlock_abi
from pytest_youbencha.sandbox.registry import choose_backend, why_unavailable
from tests.sandbox.bench import executable, put_on_path
from tests.sandbox.ordinary_user import EXPECTED, USER, run_as_a_user, users_folder

pytestmark = [
    pytest.mark.real_tools,
    pytest.mark.skipif(sys.platform != "linux", reason="Landlock is Linux's"),
]

TRY = """
import errno, os, sys
from socket import *
for code in sys.argv[1:]:
    try:
        exec(code)
        print("ok")
    except OSError as error:
        print(errno.errorcode[error.errno])
"""


@pytest.fixture(params=["this kernel", "Linux 5.19"])
def landlock(request, bench_for, monkeypatch):
    """The second asks the kernel for no more than the oldest Landlock that we accept can do."""
    if request.param == "Linux 5.19":
        monkeypatch.setattr(backend, "landlock_abi", lambda: 2)
    return bench_for("landlock")


def attempts(bench, *lines, **options):
    return bench.output(["python3", "-c", TRY, *lines], **options).split()


def test_a_file_outside_keeps_its_mode_times_owner_and_size(landlock):
    hidden, shown = landlock.project / "hidden", landlock.project / "shown"
    for file in (hidden, shown):
        file.write_text("text")
    before = [os.stat(file).st_ctime_ns for file in (hidden, shown)]
    (landlock.tree / "link").symlink_to(hidden)
    refused = [
        f"os.chmod('{hidden}', 0o777)",
        "os.chmod('link', 0o777)",
        f"os.chdir('{landlock.project}'); os.utime('hidden', (0, 0))",
        f"os.chown('{hidden}', os.getuid(), -1)",
        f"os.truncate('{hidden}', 0)",
        f"os.setxattr('{hidden}', 'user.a', b'')",
        f"os.fchmod(os.open('{shown}', os.O_RDONLY), 0o777)",
        f"os.chmod(f'/proc/self/fd/{{os.open(r\"{hidden}\", os.O_PATH)}}', 0o777)",
    ]
    allowed = ["os.utime('link', follow_symlinks=False)", "os.chmod('.', 0o755)"]
    said = attempts(landlock, *allowed, *refused, access=Access(readable=(shown,)))
    assert said == ["ok"] * 2 + ["EACCES"] * len(refused)
    assert [os.stat(file).st_ctime_ns for file in (hidden, shown)] == before


def test_the_users_servers_are_out_of_reach(landlock):
    name, path = f"\0{uuid.uuid4().hex}", f"/tmp/{uuid.uuid4().hex}.socket"
    with ExitStack() as servers:
        tcp = servers.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = servers.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        for address in (name, path):
            servers.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        servers.callback(os.unlink, path)
        port = tcp.getsockname()[1]
        lines = [
            f"socket().connect(('127.0.0.1', {port}))",
            f"socket().connect(('0.0.0.0', {port}))",
            f"socket(AF_INET6).connect(('::ffff:127.0.0.1', {port}))",
            f"socket().sendto(b'x', MSG_FASTOPEN, ('127.0.0.1', {port}))",
            f"socket(proto=262).connect(('127.0.0.1', {port}))",
            f"socket(type=SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
            f"socket(type=SOCK_DGRAM).sendmsg([b'x'], [], 0, {udp.getsockname()})",
            f"socket(AF_UNIX).connect({name!r})",
            f"socket(AF_UNIX).connect({path!r})",
        ]
        said = attempts(landlock, *lines)
        # A kernel may lack Multipath TCP.
        assert said.pop(4) in ("ECONNREFUSED", "EPROTONOSUPPORT", "ENOPROTOOPT")
        assert said == ["ECONNREFUSED"] * 7 + ["EACCES"]
        assert attempts(landlock, lines[0], access=Access(hosts=(f"localhost:{port}",))) == ["ok"]
    assert landlock.sandbox.refused_hosts().keys() == {f"127.0.0.1:{port}"}


def test_no_address_but_loopback_is_reached_even_on_the_proxys_port(landlock):
    """The address belongs to a network namespace of the test's own."""
    trial = f"""
import socket, sys
sys.path[:0] = {sys.path!r}
from contextlib import ExitStack
from pathlib import Path
from tests.sandbox.bench import Bench
line = "socket().connect(('192.0.2.1', %s))"
port = "int(os.environ['http_proxy'].rpartition(':')[2])"
with ExitStack() as ending, socket.create_server(("192.0.2.1", 80)):
    bench = Bench("landlock", Path(sys.argv[1]), ending)
    datagram = "socket(type=SOCK_DGRAM).sendto(b'x', ('192.0.2.1', 53))"
    print(bench.output(["python3", "-c", {TRY!r}, line % 80, line % port, datagram]))
"""
    set_up = 'ip link set lo up && ip address add 192.0.2.1/32 dev lo && exec "$@"'
    own_network = ["unshare", "--map-root-user", "--net", "sh", "-c", set_up, "sh"]
    argv = [*own_network, sys.executable, "-c", trial, str(landlock.folder("nested"))]
    ran = subprocess.run(argv, capture_output=True, text=True)
    assert ran.stdout.split() == ["ENETUNREACH"] * 3, ran.stderr


def test_its_own_unix_sockets_work_between_commands(landlock):
    addresses = [f"\0{uuid.uuid4().hex}", f"/tmp/{uuid.uuid4().hex}.socket", "in-the-tree"]
    server = f"""
import os, socket, time
servers = [socket.create_server(one, family=socket.AF_UNIX) for one in {addresses!r}]
os.fork() or time.sleep(600)
os._exit(0)
"""
    landlock.output(["python3", "-c", server], linger=True)
    lines = [f"socket(AF_UNIX).connect({address!r})" for address in addresses]
    assert attempts(landlock, *lines) == ["ok"] * 3
    landlock.sandbox.close()
    assert not os.path.exists(addresses[1])


def test_a_command_signals_its_own_processes_and_no_other(landlock):
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as other:
        try:
            script = f"""
                kill {other.pid} || echo spared; kill -- -{other.pid} || echo spared
                kill $PPID || echo spared; cat /proc/{other.pid}/environ || echo closed
                sleep 600 & kill $! && echo killed
            """
            said = landlock.output(["bash", "-c", script]).split()
            assert said == ["spared"] * 3 + ["closed", "killed"]
            assert other.poll() is None
        finally:
            other.kill()


def test_new_names_in_tmp_work_and_go_and_the_others_are_hidden(landlock):
    name = f"/tmp/{uuid.uuid4().hex}"
    theirs = Path(f"{name}-theirs")
    theirs.write_text("secret")
    try:
        script = f"""
            set -e; echo one > {name}; cd /tmp; mv {name} {name}-moved; cat {name}-moved
            mkdir -p {name}/deep; echo two > {name}/deep/file; cat {name}/deep/file
            made=$(mktemp /tmp/XXXXXXXX); echo 'echo three' > $made; chmod +x $made; $made
            mv $made ~/kept; mv ~/kept {name}-script; rm -r {name}; test ! -e {name}
            ! cat {theirs} && ! rm {theirs} && ! mv {name}-script {theirs} && ! ls /tmp
        """
        assert landlock.output(script).split() == ["one", "two", "three"]
        assert landlock.output(f"cat {name}-moved") == "one"
        assert landlock.run(f"cat {name}-moved", sandbox=landlock.beside()).out == ""
        landlock.sandbox.close()
        assert list(Path("/tmp").glob(f"{Path(name).name}*")) == [theirs]
        assert theirs.read_text() == "secret"
    finally:
        theirs.unlink()


def test_a_commands_variables_load_nothing_before_it_is_confined(bench_for):
    said = bench_for("landlock").run(["/bin/sh", "-c", ":"], env={"LD_DEBUG": "libs"}).err
    assert said.count("initialize program: ") == 1
    assert "initialize program: /bin/sh" in said


def test_no_capability_is_left_and_roots_secrets_are_closed(landlock):
    script = "head -c1 /etc/shadow; grep -E 'CapEff|NoNewPrivs' /proc/self/status"
    assert landlock.output(script).split() == ["CapEff:", "0" * 16, "NoNewPrivs:", "1"]


def test_an_old_kernel_says_what_it_cannot_hold_or_is_refused(monkeypatch):
    def gaps_at(abi):
        monkeypatch.setattr(backend, "landlock_abi", lambda: abi)
        return " ".join(backend.LandlockSandbox.gaps())

    assert "before Linux" not in gaps_at(6)
    assert "signal your processes" in gaps_at(5)
    assert "empty a file" in gaps_at(2)
    gaps_at(1)
    assert "It needs Linux 5.19" in why_unavailable(SandboxSpec("landlock"))


def test_auto_takes_landlock_where_bubblewrap_is_blocked_and_else_says_why(
    bench_for, monkeypatch, tmp_path
):
    def no_landlock():
        raise OSError(errno.ENOSYS, "Landlock: Function not implemented")

    bench_for("landlock")
    blocked = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n"
    put_on_path(monkeypatch, executable(tmp_path / "blocked/bwrap", blocked).parent)
    assert landlock_abi() > 1
    assert choose_backend() == "landlock"
    monkeypatch.setattr(backend, "landlock_abi", no_landlock)
    with pytest.raises(TrialError, match=r"(?s)uid map.*no Landlock.*`sandbox: none`"):
        choose_backend()


def test_it_works_for_an_ordinary_user(bench_for, origin):
    bench_for("landlock")
    with users_folder() as folder:
        assert run_as_a_user(folder, "landlock", origin) == [str(USER), *EXPECTED]
