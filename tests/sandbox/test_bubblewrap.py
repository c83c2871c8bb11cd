import os
import sys
import tempfile
import venv
from pathlib import Path

import pytest

from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.backends import limits
from pytest_youbencha.sandbox.base import Access
from pytest_youbencha.sandbox.registry import why_unavailable
from tests.sandbox.bench import executable
from tests.sandbox.ordinary_user import EXPECTED, USER, run_as_a_user, users_folder
from tests.support.repos import write_files

pytestmark = pytest.mark.real_tools


def put_on_path(monkeypatch, *folders):
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)), prepend=os.pathsep)


def test_nothing_of_the_host_is_writable_and_no_capability_is_left(bubblewrap):
    script = f"""
        for path in / /usr /etc /run /proc/sys/kernel/core_pattern {sys.prefix}; do
            test -w $path && echo $path
        done
        test -r /etc/shadow && cat /etc/shadow
        grep CapEff /proc/self/status; getent passwd $(id -u) | cut -d: -f6 | grep -cx $HOME
    """
    assert bubblewrap.output(script).split() == ["CapEff:", "0" * 16, "1"]


def test_toolchains_in_the_home_folder_work_and_the_rest_of_it_is_hidden(bubblewrap, monkeypatch):
    home = Path.home()
    node = home / ".nvm/versions/node/v1"
    executable(node / "lib/node_modules/npm/cli", "#!/bin/sh\necho npm\n")
    (node / "bin").mkdir()
    (node / "bin/my-npm").symlink_to("../lib/node_modules/npm/cli")
    executable(home / ".pyenv/shims/snake", f"#!/bin/sh\nexec {home}/.pyenv/versions/3/snake\n")
    executable(home / ".pyenv/versions/3/snake", "#!/bin/sh\necho snake\n")
    executable(home / ".cargo/bin/rustup", '#!/bin/sh\ncat "$RUSTUP_HOME/rust"\n')
    executable(
        home / ".local/share/pipx/tool/bin/tool",
        f"#!/bin/sh\ncat {home}/.local/share/pipx/tool/lib/x\n",
    )
    (home / ".local/bin").mkdir()
    (home / ".local/bin/tool").symlink_to(home / ".local/share/pipx/tool/bin/tool")
    private = [".cargo/credentials.toml", ".local/share/keyrings/login", ".ssh/id", ".local/lib/x"]
    write_files(home, {".rustup/rust": "rust\n", ".local/share/pipx/tool/lib/x": "tool\n"})
    write_files(home, dict.fromkeys(private, "secret"))
    monkeypatch.delenv("RUSTUP_HOME", raising=False)
    folders = (".pyenv/shims", ".cargo/bin", ".local/bin", "")
    put_on_path(monkeypatch, node / "bin", *(home / folder for folder in folders))
    assert bubblewrap.output("my-npm; snake; rustup; tool").split() == [
        "npm",
        "snake",
        "rust",
        "tool",
    ]
    assert bubblewrap.run(["cat", *(str(home / name) for name in private)]).out == ""


def test_a_toolchain_that_shell_code_names_works_though_it_is_not_on_path(bubblewrap):
    tools, shared = Path.home() / "my tools", bubblewrap.folder("shared")
    executable(tools / "bin/tool", f"#!/bin/sh\ncat '{tools}/lib/word'\n")
    write_files(Path.home(), {"my tools/lib/word": "works", "private/bin/key": "secret"})
    for script in (f"('{tools}/bin/tool')", 'PATH="${TOOLS}/bin:$PATH" tool'):
        assert bubblewrap.output(script, env={"TOOLS": str(tools)}) == "works"
    (shared / "bin").symlink_to(Path.home() / "private/bin")
    own = executable(bubblewrap.project / "scripts/bin/fixed", "today's code")
    planted = bubblewrap.run(f"cat {shared}/bin/key {own}", access=Access(writable=(shared,)))
    assert (planted.exit.code, planted.out) == (1, "")


def test_a_projects_venv_works_but_does_not_lead_to_its_fixed_code(bubblewrap, monkeypatch):
    project = bubblewrap.project
    venv.create(project / ".venv", symlinks=True)
    [packages] = project.glob(".venv/lib/*/site-packages")
    write_files(packages, {"dependency.py": "", "editable.pth": f"{project}/src\n"})
    write_files(project, {"src/fixed.py": ""})
    executable(project / "node_modules/.bin/lint", "#!/bin/sh\necho lint\n")
    for root, age in ((project, "today"), (bubblewrap.tree, "base")):
        executable(root / "bin/own", f"#!/bin/sh\necho {age}\n")
    folders = (".venv/bin", "node_modules/.bin", "bin", "")
    put_on_path(monkeypatch, *(project / folder for folder in folders))
    monkeypatch.syspath_prepend(project)
    ran = bubblewrap.run(f"lint; own; ls -A {project}; python -c 'import dependency, fixed'")
    assert ran.out.split() == ["lint", "base", ".venv", "node_modules"]
    assert "No module named 'fixed'" in ran.err


def test_a_folder_that_is_hidden_within_a_toolchain_stays_hidden(bubblewrap, monkeypatch):
    tools = bubblewrap.root
    executable(tools / "tool", "#!/bin/sh\necho tool\n")
    put_on_path(monkeypatch, tools)
    assert (
        bubblewrap.output(f"tool; umount {bubblewrap.project}; ls -A {bubblewrap.project}")
        == "tool"
    )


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
