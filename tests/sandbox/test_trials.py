"""Whole trials in a sandbox, through pytest."""

import os
import signal
import sys
import uuid
from pathlib import Path

import pytest

from pytest_youbencha.sandbox.registry import backend_class
from tests.sandbox.bench import eventually, running
from tests.support.model_server import Run, Say
from tests.support.project import shell
from tests.support.sandboxes import (
    BACKENDS,
    BARE_IMAGE,
    DOCKERFILE,
    ISOLATED,
    containers,
    require_backend,
)
from tests.support.tools import missing


@pytest.fixture(params=ISOLATED)
def backend(request, project, monkeypatch):
    require_backend(request.param, monkeypatch)
    project.write({"Dockerfile": DOCKERFILE})
    return request.param


def changed(project):
    lines = project.artifact("git-diff.patch").splitlines()
    return [line.split(" b/")[-1] for line in lines if line.startswith("diff --git")]


@pytest.mark.real_tools
@pytest.mark.parametrize("kind", ["claude-code", "codex"])
def test_a_real_cli_finishes_a_task_in_a_bare_image(
    project, monkeypatch, model_server, use_cli, kind
):
    sandbox = "container"
    require_backend(sandbox, monkeypatch)
    project.write({"Dockerfile": f"FROM {BARE_IMAGE}\nCOPY . /workspace\n"})
    model_server.script(Run("pwd > where.txt"), Say("Done."))
    project.suite(agent=use_cli(kind), sandbox=sandbox)
    assert project.run().ret == 0
    assert (project.last / "src-modified/where.txt").read_text() == "/workspace\n"
    assert changed(project) == ["where.txt"]
    recorded = project.results()["sandbox"]
    assert (recorded["backend"], recorded["can_reach_forge"]) == (sandbox, False)


@pytest.mark.real_tools
@pytest.mark.parametrize("sandbox", BACKENDS)
def test_the_operators_memory_files_load_only_without_a_sandbox(
    project,
    monkeypatch,
    model_server,
    use_cli,
    sandbox,
):
    require_backend(sandbox, monkeypatch)
    (Path.home() / ".claude").mkdir()
    (Path.home() / ".claude/CLAUDE.md").write_text("marker in the home folder")
    project.write({"CLAUDE.md": "marker above the workspace", "Dockerfile": DOCKERFILE})
    model_server.script(Say("Done."))
    project.suite(agent=use_cli("claude-code"), sandbox=sandbox)
    project.run()
    sent = model_server.requests[0].text
    loaded = ["marker in the home folder" in sent, "marker above the workspace" in sent]
    assert loaded == [sandbox == "none"] * 2


def test_a_hook_and_an_agent_work_with_paths_as_seen_inside(project, backend, origin):
    fetch = "python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read())'"
    hook = f"{fetch} {origin.url} > $WORKSPACE_DIR/installed; echo noted > $ARTIFACTS_DIR/note\n"
    project.write({"suites/demo/setup.sh": hook})
    project.suite(
        sandbox=backend,
        allow_hosts=[origin.host],
        pre_execution=[{"name": "script", "config": {"command": "./setup.sh"}}],
        agent=shell(f"cp installed copy; {fetch} https://fix.invalid/; true"),
    )
    assert project.run().ret == 0
    assert changed(project) == ["copy"]
    assert "+b'from the host'" in project.artifact("git-diff.patch")
    assert project.artifact("hook-output/note") == "noted\n"
    assert [one["host"] for one in project.results()["sandbox"]["denied_requests"]] == [
        "fix.invalid"
    ]


@pytest.mark.real_tools
def test_the_image_has_neither_later_history_nor_a_part_in_the_change(project, monkeypatch):
    require_backend("container", monkeypatch)
    base = project.repo.git("rev-parse", "HEAD")
    project.repo.commit({"fix.py": "the answer\n"})
    build = "RUN cp -r /workspace /context && echo built > /workspace/generated.txt\n"
    project.write({"Dockerfile": DOCKERFILE + build})
    script = "cd /context; (ls; git rev-list --all; cat /workspace/generated.txt) > /workspace/seen"
    project.suite(sandbox="container", commit=base, agent=shell(script))
    assert project.run().ret == 0
    assert changed(project) == ["seen"]
    seen = (project.last / "src-modified/seen").read_text().split()
    assert seen == ["app.py", "hello.txt", base, "built"]
    assert not containers(project.path)


@pytest.mark.real_tools
def test_an_agent_that_is_killed_at_the_memory_limit_is_reported_as_that(project, monkeypatch):
    require_backend("container", monkeypatch)
    project.write({"Dockerfile": DOCKERFILE})
    greedy = shell("python3 -c 'b\"x\" * 300_000_000'")
    project.suite(sandbox={"type": "container", "memory": "100MiB"}, agent=greedy)
    project.run()
    if project.results()["sandbox"]["limits_not_enforced"]:
        missing("this user has no control groups")
    assert project.results()["sandbox"]["limits"] == {"memory_bytes": 100 << 20}
    assert "killed at the memory limit" in project.rows()[0].message


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_the_harness(project, backend, ending):
    marker = uuid.uuid4().hex
    setsid = "" if sys.platform == "darwin" else "setsid"
    script = f"{setsid} sh -c 'sleep 600; : {marker}' & touch started; wait"
    project.suite(sandbox=backend, agent=shell(script))
    with project.start("suites") as harness:
        try:
            eventually(lambda: list(project.path.glob(".youbencha-workspace/*/*/started")), 180)
            assert running(marker)
            assert backend != "container" or containers(project.path)
        finally:
            os.killpg(harness.pid, ending)
        harness.communicate()
    eventually(lambda: not running(marker))
    eventually(lambda: backend != "container" or not containers(project.path))


@pytest.mark.real_tools
def test_what_a_back_end_cannot_hold_is_said_once_and_recorded(project, monkeypatch):
    name = "seatbelt" if sys.platform == "darwin" else "landlock"
    require_backend(name, monkeypatch)
    project.suite(agent=shell("true"))
    done = project.run("--yb-sandbox", name, "--yb-attempts", 2)
    assert done.ret == 0
    assert done.stdout.str().count(f"under {name}, trials share") == 1
    assert project.results()["sandbox"]["gaps"] == backend_class(name).gaps()
    project.suite(agent=shell("true"), sandbox=name)
    assert backend_class(name).gaps()[0] in " ".join(
        project.yb("doctor", "suites").stdout.str().split()
    )


def test_a_sandbox_that_cannot_be_had_is_an_error_and_no_agent_runs(project, monkeypatch, tmp_path):
    monkeypatch.setenv("YB_CONTAINER_ENGINE", "no-such-engine")
    project.write({"Dockerfile": DOCKERFILE})
    project.suite(sandbox="container", agent=shell(f"touch {tmp_path}/ran"))
    project.run()
    trial = project.rows()[0]
    assert trial.outcome == "error"
    assert "install podman" in trial.message
    assert not (tmp_path / "ran").exists()
