"""Finding a CLI, and installing a version of it with real npm."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pytest_youbencha.agents.base import Job
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError
from pytest_youbencha.core.folders import cache_folder
from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.backends.container import layers
from pytest_youbencha.sandbox.base import SandboxPaths, discard
from pytest_youbencha.sandbox.registry import backend_class
from tests.agents.bench import adapter, unpinned
from tests.agents.npm_registry import NpmRegistry
from tests.cli.support import yb  # noqa: F401
from tests.support.clis import AGENTS
from tests.support.repos import Repo, write_files
from tests.support.sandboxes import DOCKERFILE, require_backend
from tests.support.tools import missing

NPM_12 = Path(__file__).parents[1] / "npm12" / "node_modules" / ".bin"


def ready(version=None, pin=unpinned, kind="codex"):
    agent = adapter(kind, version=version)
    agent.get_ready(cache_folder(), Deadline(240), pin)
    return agent


def one_run():
    values = {}
    return lambda key, compute: values[key] if key in values else values.setdefault(key, compute())


@pytest.fixture
def registry(monkeypatch):
    if not shutil.which("npm"):
        missing("npm is not installed")
    with NpmRegistry("@openai/codex", "codex") as server:
        for name in [name for name in os.environ if name.lower().startswith("npm_config_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("npm_config_registry", server.url)
        monkeypatch.setenv("npm_config_globalconfig", os.devnull)
        server.publish("1.2.3")
        yield server


@pytest.mark.parametrize("kind", AGENTS)
def test_a_missing_cli_is_reported_with_how_to_install_it(monkeypatch, tmp_path, kind):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(
        TrialError, match=f"npm install -g.* {adapter(kind).package.name}$"
    ) as raised:
        ready(kind=kind)
    assert raised.value.kind is Failure.AGENT_MISSING


def test_a_run_asks_a_program_for_its_version_once(monkeypatch, tmp_path):
    script = f"#!/bin/sh\necho >> '{tmp_path}/asked'\necho 'codex-cli 0.9.0-alpha.2.'\n"
    write_files(tmp_path, {"codex": script})
    monkeypatch.setenv("PATH", str(tmp_path))
    pin = one_run()
    assert [ready(pin=pin).version for _ in range(3)] == ["0.9.0-alpha.2"] * 3
    assert (tmp_path / "asked").read_text() == "\n"


def test_a_program_that_cannot_start_is_missing(monkeypatch, tmp_path):
    write_files(tmp_path, {"codex": "#!/bin/sh\nexec node codex.js\n"})
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TrialError, match=r"(?s)Install it again.*node.*not found"):
        ready()


@pytest.mark.parametrize(
    ("answer", "version"),
    [
        ("echo codex 1.2.3 >&2", "1.2.3"),
        ("echo nightly", None),
        ("echo 'needs Node 22.1.0' >&2; exit 2", None),
        ("""echo edited > hello.txt; echo '{"url": "http://127.0.0.1"}'""", None),
    ],
)
def test_a_wrapper_that_tells_no_version_is_known_by_its_content(
    monkeypatch, tmp_path, answer, version
):
    write_files(tmp_path, {"codex": f"#!/bin/sh\n{answer}\n"})
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    agent = ready()
    assert agent.version == version
    assert agent.identity_files() == ([] if version else [tmp_path / "codex"])
    assert not (tmp_path / "hello.txt").exists()


@pytest.mark.parametrize(
    "version", ["../x", "file:/x", "npm:other@1.0.0", "--global", "^1.2", "1 2"]
)
def test_what_is_not_a_version_never_reaches_npm(monkeypatch, version):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ConfigError, match="is not a version"):
        ready(version)


@pytest.mark.real_tools
def test_workers_that_want_one_version_install_it_once_even_after_a_killed_install(registry):
    registry.publish("2.0.0")
    write_files(cache_folder(), {"clis/codex/.1.2.3.0a1b2c3d.tmp/node_modules/.bin/codex": "half"})

    with ThreadPoolExecutor() as pool:
        agents = list(pool.map(ready, ["1.2.3", "v1.2.3", "1.2.3"]))

    [program] = {agent.program for agent in agents}
    assert program.is_relative_to(cache_folder())
    assert subprocess.check_output([program], text=True) == "tool 1.2.3\n"
    assert registry.downloads == ["/1.2.3.tgz"]


@pytest.mark.real_tools
def test_latest_stays_the_same_for_a_run_and_an_installed_version_needs_no_npm(
    registry, monkeypatch
):
    pin = one_run()
    assert ready("latest", pin).version == "1.2.3"
    registry.publish("1.3.0")
    assert ready("latest", pin).version == "1.2.3"
    assert ready("latest", one_run()).version == "1.3.0"
    monkeypatch.setenv("PATH", "")
    assert ready("1.2.3").program.exists()


@pytest.mark.real_tools
@pytest.mark.parametrize(
    ("version", "words"), [("9.9.9", "No matching version"), ("1.4.0", "gave no version")]
)
def test_a_failed_install_says_why_and_leaves_nothing(registry, version, words):
    registry.publish("1.4.0", script="#!/bin/sh\nexit 1\n")
    with pytest.raises(TrialError, match=words) as raised:
        ready(version)
    assert raised.value.kind is Failure.AGENT_MISSING
    assert not [path for path in (cache_folder() / "clis/codex").iterdir() if path.is_dir()]


@pytest.mark.parametrize("kind", AGENTS)
def test_a_version_that_is_too_old_is_refused_before_a_run(monkeypatch, tmp_path, kind):
    package = adapter(kind).package
    manifest = json.dumps({"name": package.name, "version": "0.0.9"})
    write_files(tmp_path, {"package.json": manifest, f"bin/{package.executable}": "#!/bin/sh\n"})
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for version, remedy in ((None, "npm install -g"), ("0.0.9", "newer tool_version")):
        with pytest.raises(TrialError, match=f"0.0.9 is too old.*{remedy}") as raised:
            ready(version, kind=kind)
        assert raised.value.is_lasting


@pytest.fixture
def npm_12(registry, monkeypatch):
    """A registry with a Claude Code that, like the real one, needs its install script."""
    if not (NPM_12 / "npm").exists():
        missing("npm 12 is not installed: run `npm install` in tests/npm12")
    monkeypatch.setenv("PATH", str(NPM_12), prepend=os.pathsep)
    assert subprocess.check_output(["npm", "--version"], text=True).startswith("12.")
    registry.package, registry.executable = "@anthropic-ai/claude-code", "claude"
    placeholder = "echo 'its install script did not run' >&2; exit 1\n"
    registry.publish("2.1.9", placeholder, "printf '#!/bin/sh\\necho 2.1.9\\n' > cli")


@pytest.mark.real_tools
def test_npm_12_runs_the_install_script_of_a_version_that_we_install(npm_12):
    program = ready("2.1.9", kind="claude-code").program
    assert subprocess.check_output([program], text=True) == "2.1.9\n"


@pytest.mark.real_tools
def test_a_placeholder_that_npm_12_left_is_refused_with_a_remedy_that_works(
    npm_12,
    project,
    yb,  # noqa: F811
    monkeypatch,
    tmp_path,
):
    monkeypatch.setenv("npm_config_prefix", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    subprocess.run(["npm", "install", "-g", "@anthropic-ai/claude-code"], check=True)
    project.suite(agent={"type": "claude-code", "config": {"prompt": "Go."}})

    said = yb("doctor", "suites")
    assert (said.code, "its install script has not run" in said.text) == (3, True)
    with pytest.raises(TrialError) as raised:
        ready(kind="claude-code")
    assert raised.value.kind is Failure.AGENT_MISSING

    subprocess.run(raised.value.message.rpartition(": ")[2].split(), check=True)
    assert ready(kind="claude-code").version == "2.1.9"


def test_copilot_is_asked_for_the_version_that_will_run(monkeypatch, tmp_path):
    script = '#!/bin/sh\ncase "$*" in *--no-auto-update*) echo 1.0.90;; *) echo 1.0.102;; esac\n'
    write_files(tmp_path, {"copilot": script})
    monkeypatch.setenv("PATH", str(tmp_path))
    assert ready(kind="copilot-cli").version == "1.0.90"


@pytest.mark.real_tools
def test_where_the_images_cli_runs_its_version_is_recorded(monkeypatch, tmp_path):
    require_backend("container", monkeypatch)
    monkeypatch.setattr(layers, "HOST_PROGRAMS_FIT", False)
    files = {"bin/claude": "#!/bin/sh\necho 2.1.1\n", "tree/claude": "#!/bin/sh\necho 2.1.2\n"}
    write_files(tmp_path, files | {"Dockerfile": f"{DOCKERFILE}COPY claude /usr/local/bin/\n"})
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    for name in ("box", "scratch"):
        (tmp_path / name).mkdir()
    spec = SandboxSpec("container", dockerfile=tmp_path / "Dockerfile")
    agent = ready(kind="claude-code")

    with backend_class("container")(
        spec, SandboxPaths(Repo(tmp_path / "tree", {"a": "a"}).path, tmp_path / "box")
    ) as sandbox:
        sandbox.prepare(Deadline(240), discard)
        result = agent.run(Job("", sandbox, Deadline(240), tmp_path / "out", tmp_path / "scratch"))

    assert (agent.version, result.version) == ("2.1.1", "2.1.2")
