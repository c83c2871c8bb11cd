import json
import shutil
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.backends.container import layers
from pytest_youbencha.sandbox.backends.container.engine import find_engine, image_for
from pytest_youbencha.sandbox.base import Access
from pytest_youbencha.sandbox.registry import why_unavailable
from tests.sandbox.bench import eventually, executable
from tests.sandbox.ordinary_user import EXPECTED, run_as_a_user, users_folder
from tests.support.repos import write_files
from tests.support.sandboxes import BARE_IMAGE, ENGINE, containers

pytestmark = pytest.mark.real_tools


def engine(*arguments):
    return subprocess.run([ENGINE, *arguments], check=True, capture_output=True, text=True).stdout


def test_what_the_image_built_under_workspace_is_in_the_tree(container):
    write_files(container.tree, {"kept": "", "edited": "a", ".git/HEAD": "base"})
    container.dockerfile.write_text(
        f"FROM {BARE_IMAGE}\nCOPY . /workspace\nWORKDIR /workspace\n"
        "RUN mkdir -p .venv/bin && ln -s /bin/echo .venv/bin/tool && echo b >> edited && rm kept"
        " && echo moved > .git/HEAD && mkdir -p /home/dev"
        " && echo dev:x:9:9::/home/dev:/bin/sh >> /etc/passwd\n"
        'ENV PATH=/workspace/.venv/bin:$PATH\nUSER dev\nENTRYPOINT ["false"]\n'
    )
    assert container.output("tool $HOME $(cat edited kept .git/HEAD)") == "/home/dev ab base"
    assert container.sandbox.describe()["image"].startswith("sha256:")


def test_what_a_hook_installs_in_the_system_lasts_for_that_tree_only(container):
    container.output("touch /usr/local/bin/installed")
    container.sandbox.prepare(Deadline(120), container.log.extend)
    assert container.output("ls /usr/local/bin") == "installed"
    assert container.output("ls /usr/local/bin", sandbox=container.beside()) == ""


def test_an_image_is_built_once_for_its_content(container):
    def builds(changes, workers=1):
        write_files(container.project, changes)
        log, arguments = bytearray(), (find_engine(), container.dockerfile, container.tree)
        with ThreadPoolExecutor(workers) as pool:
            asked = [
                pool.submit(image_for, *arguments, Deadline(300), log.extend)
                for _ in range(workers)
            ]
        assert len({one.result() for one in asked}) == 1
        return log.count(b"FROM scratch")

    recipe = f"FROM scratch\nCOPY . /workspace\n# {uuid.uuid4()}\n"
    assert builds({"Dockerfile": recipe, "runs/tree/a": "1"}, workers=3) == 1
    assert builds({"runs/tree/a": "1", "runs/tree/.git/index": "other times"}) == 0
    assert builds({"runs/tree/a": "2"}) == 1
    assert builds({"runs/tree/.git/refs/heads/main": "another commit"}) == 1
    assert builds({"Dockerfile": recipe + "ENV A=1\n"}) == 1


def test_a_dockerfile_that_does_not_build_is_an_error_with_the_builders_words(container):
    container.dockerfile.write_text(f"FROM {BARE_IMAGE}\nRUN echo no such package && false\n")
    with pytest.raises(
        TrialError, match=r"(?s)Dockerfile does not build.*\nno such package"
    ) as caught:
        container.open()
    assert caught.value.kind is Failure.SANDBOX


def test_a_container_that_cannot_start_is_an_error_and_is_removed(container):
    container.open(memory_bytes=1)
    with pytest.raises(TrialError, match=r"the sandbox did not start\n.") as caught:
        container.run("true")
    assert caught.value.kind is Failure.SANDBOX
    assert not containers(container.tree)


def test_a_container_that_is_killed_is_a_fault_of_the_sandbox(container):
    def kill(chunk):
        engine("kill", *containers(container.tree))

    with pytest.raises(TrialError, match="the sandbox ended while a command ran"):
        container.run("echo; sleep 600", stdout=kill)


def test_a_shared_folder_that_is_swapped_for_a_link_brings_nothing_of_the_host_back(container):
    output, secret = container.folder("output"), container.folder("secret")
    (secret / "fix").touch()
    real = f"$(readlink {container.sandbox.inside(output)})"
    container.output(f"rmdir {real}; ln -s {secret} {real}", access=Access(writable=(output,)))
    assert not list(output.iterdir())
    assert (secret / "fix").exists()


def node_cli(root):
    """Laid out as pnpm does. It starts node again, as Gemini's does."""
    store = root / "node_modules/.pnpm"
    code = """#!/usr/bin/env node
        if (process.argv[2]) console.log(require("word"));
        else require("child_process").fork(__filename, ["1"]);
    """
    program = executable(store / "cli/node_modules/cli/cli.js", code)
    write_files(program.parent, {"package.json": json.dumps({"dependencies": {"word": "1"}})})
    write_files(store, {"word/node_modules/word/index.js": "module.exports = 'hi'", "other/x": ""})
    (store / "cli/node_modules/word").symlink_to("../../word/node_modules/word")
    (root / "cli").symlink_to(program)
    return root / "cli"


def test_a_node_cli_runs_in_an_image_without_node_and_a_damaged_layer_is_mended(container):
    container.dockerfile.write_text(f"FROM {BARE_IMAGE}\n")
    program = node_cli(container.project)
    argv, access = [container.sandbox.inside(program)], Access(programs=(program,))
    assert container.output(argv, access=access) == "hi"
    assert container.output("command -v node python3; find /run/youbencha -name other") == ""
    [damaged] = layers.layers_folder().rglob("index.js")
    damaged.unlink()
    damaged.touch()
    assert container.output(argv, access=access) == "hi"


def test_on_another_system_the_image_brings_python_and_the_cli(container, monkeypatch):
    monkeypatch.setattr(layers, "HOST_PROGRAMS_FIT", False)
    program = executable(container.project / "git", "not for Linux")
    argv = [container.sandbox.inside(program), "--version"]
    assert container.output(argv, access=Access(programs=(program,))).startswith("git version")


def test_a_missing_engine_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.delenv("YB_CONTAINER_ENGINE", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    executable(tmp_path / "docker", "#!/bin/sh\necho Is the docker daemon running? >&2; exit 1\n")
    reason = why_unavailable(SandboxSpec("container"))
    assert "apt-get install podman" in reason
    assert reason.endswith("docker: Is the docker daemon running?\npodman: not on PATH")
    executable(tmp_path / "podman", "#!/bin/sh\n")
    assert find_engine().name == "podman"


@pytest.mark.usefixtures("container")
def test_an_ordinary_user_of_the_docker_command_owns_what_root_made_inside(origin):
    """The client is Docker's, and podman's service stands in for its daemon."""
    docker = shutil.which("docker") or pytest.skip("the docker command is not installed")
    with users_folder() as folder:
        socket = folder / "engine.sock"
        client = f"""#!/bin/sh
            command=$1; shift
            case $command in
                build) set -- --cgroup-parent yb-tests/build-$$ "$@" ;;
                run) set -- --cgroup-parent yb-tests "$@" ;;
            esac
            DOCKER_BUILDKIT=0 exec {docker} --host unix://{socket} "$command" "$@"
        """
        engine = executable(folder / "docker", client)
        service = [ENGINE, "system", "service", "--time=300", f"unix://{socket}"]
        with subprocess.Popen(service, cwd=folder) as daemon:
            try:
                eventually(socket.exists)
                said = run_as_a_user(folder, "container", origin, YB_CONTAINER_ENGINE=str(engine))
                eventually(lambda: not containers(folder))
            finally:
                daemon.terminate()
    assert said == ["0", *EXPECTED]


def test_an_interrupted_build_leaves_no_container(container):
    marker = uuid.uuid4().hex
    # A base of its own gives the working container a name that no other test's has.
    base = f"localhost/{marker}"
    engine("tag", BARE_IMAGE, base)
    container.dockerfile.write_text(f"FROM {base}\nRUN echo started-$((1+1)); sleep 600\n")

    def interrupt(chunk):
        if b"started-2" in chunk:
            assert f"{marker}-working" in engine("ps", "--all", "--external")
            raise KeyboardInterrupt

    try:
        with pytest.raises(KeyboardInterrupt):
            image_for(find_engine(), container.dockerfile, container.tree, Deadline(120), interrupt)
        assert f"{marker}-working" not in engine("ps", "--all", "--external")
    finally:
        engine("untag", BARE_IMAGE, base)
