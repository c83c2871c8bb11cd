import os
import sys
import tempfile
from pathlib import Path

import pytest

from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.backends import limits
from pytest_youbencha.sandbox.base import Access
from pytest_youbencha.sandbox.registry import why_unavailable
from tests.sandbox.bench import executable, put_on_path
from tests.sandbox.ordinary_user import EXPECTED, USER, run_as_a_user, users_folder

pytestmark = pytest.mark.real_tools


def test_nothing_of_the_host_is_writable_and_no_capability_is_left(bubblewrap):
    script = f"""
        for path in / /usr /etc /run /proc/sys/kernel/core_pattern {sys.prefix}; do
            test -w $path && echo $path
        done
        test -r /etc/shadow && cat /etc/shadow
        grep CapEff /proc/self/status; getent passwd $(id -u) | cut -d: -f6 | grep -cx $HOME
    """
    assert bubblewrap.output(script).split() == ["CapEff:", "0" * 16, "1"]


def test_a_link_left_in_tmp_does_not_move_the_next_commands_mounts(bubblewrap):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        script = executable(Path(folder, "hook"), "#!/bin/sh\necho hook\n")
        bubblewrap.output(f"ln -s /workspace {folder}")
        assert bubblewrap.output([str(script)], access=Access(readable=(script,))) == "hook"
    assert os.listdir(bubblewrap.tree) == []


def test_a_limit_that_systemd_accepts_and_ignores_is_not_claimed(bubblewrap, monkeypatch):
    calls = bubblewrap.root / "calls"
    mock = f"""#!/bin/sh
        echo "$@" >> {calls}
        while [ "${{1#-}}" != "$1" ]; do shift; done
        exec "$@"
    """
    put_on_path(monkeypatch, executable(bubblewrap.root / "mock/systemd-run", mock).parent)
    bubblewrap.open(cpus=1.5, memory_bytes=1 << 30)
    bubblewrap.output("true")
    properties = ("MemoryMax=1073741824", "MemorySwapMax=0", "CPUQuota=150%")
    assert " ".join(f"--property={one}" for one in properties) in calls.read_text()
    described = bubblewrap.sandbox.describe()
    assert (described["limits"], described["limits_not_enforced"]) == ({}, ["cpus", "memory_bytes"])


def test_control_groups_are_removed(bubblewrap):
    bubblewrap.open(pids=50)
    bubblewrap.output("sleep 600 &", linger=True)
    bubblewrap.sandbox.close()
    parents = limits.groups_of("self").values()
    assert not [own for parent in parents for own in parent.glob(f"youbencha-{os.getpid()}-*")]


def test_a_missing_or_blocked_bubblewrap_says_what_to_do(monkeypatch, tmp_path):
    if sys.platform != "linux":
        pytest.skip("bubblewrap needs Linux")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt-get install bubblewrap" in why_unavailable(SandboxSpec("bubblewrap"))
    executable(tmp_path / "bwrap", "#!/bin/sh\necho 'bwrap: setting up uid map' >&2; exit 1\n")
    assert "setting up uid map\nIt needs user namespaces" in why_unavailable(
        SandboxSpec("bubblewrap")
    )


@pytest.mark.usefixtures("bubblewrap")
def test_it_works_for_an_ordinary_user(origin):
    with users_folder() as folder:
        assert run_as_a_user(folder, "bubblewrap", origin) == [str(USER), *EXPECTED]
