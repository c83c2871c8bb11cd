"""`environment: auto` with the real go and cargo, against registries on loopback."""

import os
import pwd
import shutil
from pathlib import Path

import pytest

from tests.environments.registries import CrateRegistry, GoProxy
from tests.environments.support import run, said, use_backend
from tests.support.tools import missing

pytestmark = [
    pytest.mark.real_tools,
    pytest.mark.parametrize("backend", ["none", "bubblewrap", "landlock"]),
]


def test_go_modules_are_fetched_once_and_then_need_no_proxy(project, backend, monkeypatch):
    if not shutil.which("go"):
        missing("go is not installed")
    with GoProxy() as proxy:
        sums = proxy.publish(
            "example.test/dep", "v1.0.0", {"dep.go": "package dep\n\nconst N = 1\n"}
        )
        monkeypatch.setenv("GOPROXY", proxy.url)
        monkeypatch.setenv("GOSUMDB", "off")
        module = "module example.test/app\n\ngo 1.18\n\nrequire example.test/dep v1.0.0\n"
        code = 'package app\n\nimport "example.test/dep"\n\nconst N = dep.N\n'
        project.make_repo({"svc/go.mod": module, "svc/go.sum": sums, "svc/app.go": code})
        script = "cd svc && GOPROXY=off go build ./... && echo built"
        results = run(project, script, sandbox=use_backend(backend, project, monkeypatch))
    assert said(project) == "built"
    assert results["environment"]["packages"] == {"go": ["example.test/dep v1.0.0"]}


@pytest.fixture
def cargo(monkeypatch):
    if not shutil.which("cargo"):
        missing("cargo is not installed")
    usual = Path(pwd.getpwuid(os.getuid()).pw_dir, ".rustup")
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", str(usual)))
    monkeypatch.delenv("CARGO_HOME", raising=False)


def test_a_rust_that_is_not_installed_is_named(project, cargo, backend, monkeypatch):
    if not shutil.which("rustup"):
        pytest.skip("this cargo is not rustup's, and reads no rust-toolchain.toml")
    project.make_repo(
        {
            "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\n',
            "src/lib.rs": "",
            "rust-toolchain.toml": '[toolchain]\nchannel = "1.61.0"\n',
        }
    )
    with CrateRegistry() as server:
        environment = {"auto": True, "env": {"RUSTUP_DIST_SERVER": server.url}}
        sandbox = use_backend(backend, project, monkeypatch)
        results = run(project, "true", environment, sandbox=sandbox)
    assert "Run `rustup toolchain install 1.61.0" in results["trial"]["message"]
    assert not server.requests


def test_crates_come_from_the_users_mirror_and_then_need_none(project, cargo, backend, monkeypatch):
    with CrateRegistry() as registry:
        registry.publish("answer", "1.0.0", "pub const N: u32 = 42;\n")
        (Path.home() / ".cargo").mkdir()
        (Path.home() / ".cargo/config.toml").write_text(
            f'[source.crates-io]\nreplace-with = "mirror"\n'
            f'[source.mirror]\nregistry = "sparse+{registry.url}/"\n'
            f'[registry]\ntoken = "users-own-token"\n'
        )
        manifest = '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n'
        files = {
            "Cargo.toml": f'{manifest}[dependencies]\nanswer = "1"\n',
            ".gitignore": "target\n",
        }
        project.make_repo(files | {"src/lib.rs": "pub const N: u32 = answer::N;\n"})
        keys = {"sandbox": use_backend(backend, project, monkeypatch)}
        run(project, "true", **keys)
    results = run(
        project, 'cargo check -q && ! grep -r own-token "$CARGO_HOME" && echo built', **keys
    )
    assert said(project) == "built"
    assert results["environment"]["packages"] == {"rust": ["answer 1.0.0"]}
    assert results["change"]["files_changed"] == 0
