"""How commands start and end, in every back end that confines."""

import hashlib
import os
import resource
import subprocess
import sys
import uuid
from contextlib import ExitStack

import pytest

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.sandbox.processes import process
from pytest_youbencha.sandbox.processes.process import capture
from tests.sandbox.bench import eventually, require_namespaces, running
from tests.support.tools import missing

SERVE = "python3 -m http.server 8123 -b 127.0.0.1"
FETCH = (
    "python3 -c \"import urllib.request as u; print(u.urlopen('http://localhost:8123').status)\""
)


def test_exit_codes_and_streams_pass_through(bench):
    ran = bench.run("pwd; cat; echo oops > /dev/stderr; exit 7", stdin=b"in")
    assert (ran.exit.code, ran.out, ran.err) == (7, f"{bench.workspace}\nin", "oops\n")
    assert bench.run("exit 7", linger=True).exit.code == 7
    killed = bench.run("kill -9 $$").exit
    assert (killed.code, killed.out_of_memory, killed.timed_out) == (137, False, False)
    absent = bench.run(["no-such-program"])
    assert absent.exit.code == 127
    if bench.backend != "seatbelt":
        assert absent.err == "cannot start no-such-program: No such file or directory\n"
    assert bench.output(["printenv", "GIVEN"], env={"GIVEN": "a\n$b é"}) == "a\n$b é"
    assert bench.output("true", stdin=b"unread" * 1_000_000) == ""


def test_large_input_and_output_arrive_whole(bench):
    data, received = os.urandom(20_000_000), hashlib.sha256()
    assert bench.run(["cat"], stdin=data, stdout=received.update).exit.ok
    assert received.digest() == hashlib.sha256(data).digest()


def test_at_the_deadline_a_command_is_asked_to_end_and_then_made_to(bench):
    marker, deadline, said = uuid.uuid4().hex, Deadline(120), bytearray()

    def cancel_once_it_runs(chunk):
        said.extend(chunk)
        deadline.cancel()

    script = f"trap 'echo usage' TERM; echo started; while :; do sleep 0.1; done # {marker}"
    assert bench.run(script, deadline, stdout=cancel_once_it_runs).exit.timed_out
    assert said == b"started\nusage\n"
    assert not running(marker)
    assert bench.output("echo next") == "next"


@pytest.mark.parametrize("error", [KeyboardInterrupt(), TrialError(Failure.LIMIT, "too much")])
def test_an_interrupt_or_a_failing_sink_ends_the_command(bench, error):
    marker, errors = uuid.uuid4().hex, [error]

    def fail_once(chunk):
        if errors:
            raise errors.pop()

    with pytest.raises(type(error)):
        bench.run(["yes", marker], stdout=fail_once)
    assert not running(marker)


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS cannot follow a daemon")
def test_a_daemon_ends_with_its_command(bench):
    marker = uuid.uuid4().hex
    daemon = f"import os, time; os.fork() and os._exit(0); os.setsid(); time.sleep(600) # {marker}"
    assert bench.run(["python3", "-c", daemon]).exit.ok
    assert not running(marker)


def test_a_hooks_server_serves_later_commands_until_the_sandbox_closes(bench):
    marker = uuid.uuid4().hex
    start = (
        f"{SERVE} -d {marker}/.. & mkdir {marker}; until {FETCH} 2>/dev/null; do sleep 0.1; done"
    )
    assert bench.output(start, linger=True) == "200"
    assert bench.output(FETCH) == "200"
    assert bench.output(FETCH) == "200"
    assert "refused" in bench.run(FETCH, sandbox=bench.beside()).err
    bench.sandbox.close()
    assert not running(marker)


def test_a_command_cannot_end_or_impersonate_the_guest(bench):
    require_namespaces(bench)
    script = """
        for signal in INT TERM KILL STOP; do kill -$signal 1; done
        if ls /proc/1/fd/1/ 2>&1 | grep -q denied && ! cat /proc/1/environ; then echo closed; fi
    """
    assert bench.output(script) == "closed"


def test_limits_hold_and_a_memory_kill_is_reported(bench):
    require_namespaces(bench)
    bench.open(cpus=0.5, memory_bytes=100 << 20, pids=20)
    forks = "for i in $(seq 40); do sleep 5 & done; echo all"
    bench.output("true")
    if bench.sandbox.describe()["limits_not_enforced"]:
        missing("this user has no control groups")
    assert bench.sandbox.describe()["limits"] == {
        "cpus": 0.5,
        "memory_bytes": 100 << 20,
        "pids": 20,
    }
    assert "fork" in bench.run(forks).err
    starved = bench.run(["python3", "-c", "b'x' * 300_000_000"]).exit
    assert (starved.code, starved.out_of_memory) == (137, True)
    assert not bench.run("kill -9 $$").exit.out_of_memory


def test_busy_processes_together_get_no_more_than_the_cpu_limit(bench):
    require_namespaces(bench)
    bench.open(cpus=0.2)
    load = (
        "import os, time\n"
        "began, before = time.monotonic(), sum(os.times()[:4])\n"
        "child = os.fork()\n"
        "while time.monotonic() < began + 1.5: pass\n"
        "if not child: os._exit(0)\n"
        "os.wait()\n"
        "print((sum(os.times()[:4]) - before) / (time.monotonic() - began))"
    )
    cores = float(bench.output(["python3", "-S", "-c", load]))
    if bench.sandbox.describe()["limits_not_enforced"]:
        missing("this user has no control groups")
    assert 0 < cores < 0.27


def test_a_command_runs_when_the_harness_has_over_a_thousand_open_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
        files.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        for _ in range(1100):
            files.enter_context(open(os.devnull))
        ended, out, err = capture(["sh", "-c", "sleep 0.1; echo done"], Deadline(60))
    assert (ended.code, out, err) == (0, "done\n", "")


def test_with_no_subreaper_a_hooks_server_lives_until_it_is_closed(tmp_path, monkeypatch):
    """The supervisor takes the way that it takes on macOS."""
    *options, file = process._SUPERVISOR
    as_on_macos = f"import ctypes, sys; sys.platform = 'darwin'; exec(open({file!r}).read())"
    monkeypatch.setattr(process, "_SUPERVISOR", (*options, "-c", as_on_macos))
    server = """
        trap 'touch asked-to-end; exit' TERM
        until [ -e request ]; do sleep 0.05; done; touch answer; while :; do sleep 0.05; done
    """
    hook = process.Process(["sh", "-c", f"({server}) &"], cwd=tmp_path, env=os.environ)
    try:
        assert hook.wait(Deadline(60), linger=True).ok
        with pytest.raises(subprocess.TimeoutExpired):
            hook._popen.wait(0.5)
        (tmp_path / "request").touch()
        eventually((tmp_path / "answer").exists)
    finally:
        hook.close()
    assert (tmp_path / "asked-to-end").exists()


def test_the_supervisor_imports_nothing_from_the_folder_of_its_command(tmp_path):
    for name in ("supervisor", "select", "ctypes"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(tmp_path)}
    ended, out, err = capture(["echo", "-c", "--help"], Deadline(60), cwd=tmp_path, env=env)
    assert (ended.code, out, err) == (0, "-c --help\n", "")
