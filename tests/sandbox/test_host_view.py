"""What the back ends that use the host's tools show of the host, and what they hide."""

import json
import shutil
import sys
import venv
from pathlib import Path

import click
import pluggy
import pytest

from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.base import Access
from pytest_youbencha.sandbox.registry import why_unavailable
from tests.sandbox.bench import executable, put_on_path
from tests.support.repos import write_files

pytestmark = pytest.mark.real_tools


def test_toolchains_in_the_home_folder_work_and_the_rest_of_it_is_hidden(on_the_host, monkeypatch):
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
    assert on_the_host.output("my-npm; snake; rustup; tool").split() == [
        "npm",
        "snake",
        "rust",
        "tool",
    ]
    assert on_the_host.run(["cat", *(str(home / name) for name in private)]).out == ""


def test_a_toolchain_that_shell_code_names_works_though_it_is_not_on_path(on_the_host):
    tools, shared = Path.home() / "my tools", on_the_host.folder("shared")
    executable(tools / "bin/tool", f"#!/bin/sh\ncat '{tools}/lib/word'\n")
    write_files(Path.home(), {"my tools/lib/word": "works", "private/bin/key": "secret"})
    for script in (
        f"('{tools}/bin/tool')",
        'PATH="${TOOLS}/bin:$PATH" tool',
        'export PATH="$TOOLS/bin:$PATH"; tool',
        """bash -c 'run=("$TOOLS/bin/tool" -q); "${run[@]}"'""",
    ):
        assert on_the_host.output(script, env={"TOOLS": str(tools)}) == "works"
    (shared / "bin").symlink_to(Path.home() / "private/bin")
    own = executable(on_the_host.project / "scripts/bin/fixed", "today's code")
    planted = on_the_host.run(f"cat {shared}/bin/key {own}", access=Access(writable=(shared,)))
    assert (planted.exit.code, planted.out) == (1, "")


def test_a_projects_venv_works_but_does_not_lead_to_its_fixed_code(on_the_host, monkeypatch):
    project = on_the_host.project
    venv.create(project / ".venv", symlinks=True)
    [packages] = project.glob(".venv/lib/*/site-packages")
    write_files(packages, {"dependency.py": "", "editable.pth": f"{project}/src\n"})
    write_files(project, {"src/fixed.py": ""})
    executable(project / "node_modules/.bin/lint", "#!/bin/sh\necho lint\n")
    for root, age in ((project, "today"), (on_the_host.tree, "base")):
        executable(root / "bin/own", f"#!/bin/sh\necho {age}\n")
    folders = (".venv/bin", "node_modules/.bin", "bin", "")
    put_on_path(monkeypatch, *(project / folder for folder in folders))
    monkeypatch.syspath_prepend(project)
    ran = on_the_host.run(f"lint; own; ls -A {project}; python -c 'import dependency, fixed'")
    listed = [".venv", "node_modules"] if on_the_host.sandbox.has_mounts else []
    assert ran.out.split() == ["lint", "base", *listed]
    assert "No module named 'fixed'" in ran.err


def test_a_folder_that_is_hidden_within_a_toolchain_stays_hidden(on_the_host, monkeypatch):
    tools = on_the_host.root
    executable(tools / "tool", "#!/bin/sh\necho tool\n")
    put_on_path(monkeypatch, tools)
    project = on_the_host.project
    assert on_the_host.run(f"tool; umount {project}; ls -A {project}").out == "tool"


def test_a_later_release_in_a_venv_on_path_is_hidden(on_the_host, monkeypatch):
    environment = Path.home() / "venvs/work"
    venv.create(environment, symlinks=True)
    [packages] = environment.glob("lib/*/site-packages")
    later = ["acme/shapes/__init__.py", "acme/shapes/area.py", "shapes_cli.py", "helper.py"]
    later.append("__pycache__/helper.cpython-311.pyc")
    write_files(packages, dict.fromkeys(later, "'the fix'"))
    record = "".join(f"{name},,\n" for name in (*later[:3], "../../../bin/shapes"))
    metadata = "Name: Acme.Shapes\nVersion: 2\n"
    info = {"RECORD": record, "METADATA": metadata}
    write_files(packages / "acme_shapes-2.dist-info", info)
    write_files(packages, {"acme/other/__init__.py": "print('other')"})
    manifest = '\ufeff[project]\r\nname = "Acme.Shapes"\r\n'
    write_files(on_the_host.tree, {"pyproject.toml": manifest, "src/helper.py": "print('own')"})
    put_on_path(monkeypatch, environment / "bin")
    on_the_host.open()
    read = ["cat", *(str(packages / name) for name in later)]
    # What the agent makes of the manifest changes nothing, for it or for the tests.
    on_the_host.output("rm pyproject.toml")
    assert on_the_host.run(read).out == ""
    assert on_the_host.run(read, sandbox=on_the_host.beside()).out == ""
    script = "import acme.other, helper, importlib.metadata as m; print(m.version('acme.shapes'))"
    assert on_the_host.output(["python", "-c", script]).split() == ["other", "own", "2"]


def test_what_our_own_venv_holds_of_the_project_is_hidden_and_pytest_still_runs(on_the_host):
    source = on_the_host.tree / "src"
    shutil.copytree(Path(pluggy.__file__).parent, source / "pluggy")
    files = {
        "setup.py": "setup(\n    name='click',\n)",
        "src/click/__init__.py": "old = True",
        "test_it.py": "import click\ndef test_it(): assert click.old",
    }
    write_files(on_the_host.tree, files)
    assert on_the_host.run(["cat", click.__file__, pluggy.__file__]).out == ""
    assert "def " in on_the_host.output(["cat", pytest.__file__, json.__file__])
    pytest_alone = [sys.executable, "-m", "pytest", "--disable-plugin-autoload"]
    assert "1 passed" in on_the_host.output(pytest_alone)


def test_a_later_release_in_node_modules_is_hidden_and_its_users_get_the_trees(
    on_the_host, monkeypatch
):
    modules = on_the_host.project / "node_modules"
    places = ["@acme/colors", "runner/node_modules/@acme/colors"]
    places.append(".pnpm/@acme+colors@2/node_modules/@acme/colors")
    later = [f"{place}/index.js" for place in places]
    write_files(modules, dict.fromkeys(later, "module.exports = 'the fix'"))
    write_files(modules, {f"{place}/package.json": "{}" for place in places})
    executable(modules / "runner/run", "#!/usr/bin/env node\nconsole.log(require('@acme/colors'))")
    (modules / ".bin").mkdir()
    (modules / ".bin/runner").symlink_to("../runner/run")
    own = {"package.json": '{"name": "@acme/colors"}', "index.js": "module.exports = 'own'"}
    write_files(on_the_host.tree / "packages/colors", own)
    put_on_path(monkeypatch, modules / ".bin")
    assert on_the_host.run(["cat", *(str(modules / name) for name in later)]).out == ""
    assert on_the_host.output("runner") == "own"


def test_another_clone_among_the_toolchains_is_hidden(on_the_host, monkeypatch):
    prefix = Path.home() / "opt"
    executable(prefix / "bin/tool", "")
    remote = '[remote "origin"]\n\turl = {}\n'.format
    write_files(on_the_host.project, {".git/config": remote("git@example.org:acme/app.git")})
    write_files(on_the_host.tree, {"go.mod": "module example.org/app\n"})
    files = {
        "lib/x": "",
        "by-remote/.git/config": remote("https://example.org/acme/app"),
        "by-name/.git/config": "[core]\n",
        "by-name/go.mod": "module example.org/app\n",
        "unrelated/.git/config": remote("https://example.org/acme/tool"),
    }
    clones = ("by-remote", "by-name", "unrelated")
    write_files(prefix, files | {f"{name}/code": name for name in clones})
    put_on_path(monkeypatch, prefix / "bin")
    assert on_the_host.run(f"cd {prefix}; cat {'/code '.join(clones)}/code").out == "unrelated"


def test_a_bubblewrap_that_confines_nothing_fails_its_proof(bubblewrap, monkeypatch):
    leaky = f"""#!{sys.executable}
import os, sys
words = sys.argv[1:]
if "--remount-ro" in words:
    proof = os.path.dirname(words[words.index("/workspace") - 1])
    at = words.index("--dev")
    words[at:at] = ["--ro-bind", proof, proof]
os.execv({shutil.which("bwrap")!r}, ["bwrap", *words])
"""
    put_on_path(monkeypatch, executable(bubblewrap.root / "leaky/bwrap", leaky).parent)
    assert "a command reached a planted file" in why_unavailable(SandboxSpec("bubblewrap"))
