"""Workers that share no disk with the controller, shards, and the order of trials."""

import json
import os
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from pytest_youbencha.plugin.scheduler import Expectation, TrialScheduling
from pytest_youbencha.store.entries import StoreFolder
from tests.support.project import shell
from tests.support.sandboxes import require_backend
from tests.support.tools import missing
from tests.support.trials import STRICT, calls, counted, summary

SERVE = """
import socket, sys
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver
socketserver.execmodel = get_execmodel("thread")
socketserver.startserver(socket.socket(fileno=int(sys.argv[1])))
"""


@pytest.fixture
def remote_workers(project, tmp_path):
    """Starts workers on loopback, each in a mount namespace where it sees only its own copy."""
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        missing("mount namespaces are needed for workers with private folders")
    servers = []

    def start(count):
        options = ["--dist=load"]
        for _ in range(count):
            home = tmp_path / f"machine{len(servers)}"
            ours = shutil.ignore_patterns("store", "history.jsonl", ".youbencha-workspace")
            shutil.copytree(project.path, home / "checkout", ignore=ours)
            hide = f'mount -t tmpfs tmpfs {project.path} && exec "$@"'
            own = {name: str(home / name) for name in ("HOME", "YB_CACHE_DIR", "YB_DATA_DIR")}
            with socket.create_server(("127.0.0.1", 0)) as listener:
                serve = [sys.executable, "-c", SERVE, str(listener.fileno())]
                servers.append(
                    subprocess.Popen(
                        [*private, "sh", "-c", hide, "sh", *serve],
                        cwd=home,
                        env=os.environ | own | {"PYTHONPATH": ""},
                        pass_fds=[listener.fileno()],
                        stdout=subprocess.DEVNULL,
                    )
                )
                port = listener.getsockname()[1]
            options.append(f"--tx=socket=127.0.0.1:{port}//chdir={home}/checkout")
        return options

    yield start
    for server in servers:
        server.kill()
        server.wait()


@pytest.mark.real_tools
def test_everything_arrives_from_workers_that_share_no_disk(project, remote_workers, tmp_path):
    project.repo.commit({"more.txt": "more\n"})
    agent = shell(
        f"echo call >> {tmp_path}/calls; head -c 1500000 /dev/urandom > big.bin; "
        """echo '{"cost_usd": 1}' > "$YB_USAGE_FILE" """,
        reports_usage=True,
    )
    history = [{"name": "database", "config": {"output_path": "history.jsonl"}}]
    project.suite(repo="../../.source", agent=agent, attempts=4, post_evaluation=history)
    options = [
        "--yb-store",
        "store",
        "--yb-summary",
        "summary.json",
        "--yb-resume",
    ]

    project.run(*remote_workers(2), *options, "--yb-max-cost", "3").assert_outcomes(
        passed=3, errors=1
    )

    assert len(project.run_folders()) == 4
    done = [trial for trial in summary(project)["trials"] if trial["outcome"] == "passed"]
    for trial in done:
        artifacts = (project.path / trial["results"]).parent
        assert (artifacts / "git-diff.patch").stat().st_size > 1_500_000
        assert (artifacts / "agent/prompt.md").read_text() == "Do the task."
    assert len(done) == len(StoreFolder(project.path / "store").records()) == 3
    assert len((project.path / "history.jsonl").read_text().splitlines()) == 3
    assert not list(tmp_path.glob("machine*/checkout/history.jsonl"))
    assert sum(row.name.startswith("git-diff") for row in project.rows()) == 4

    project.run(*remote_workers(1), *options).assert_outcomes(passed=4)
    assert len((tmp_path / "calls").read_text().split()) == 4


@pytest.mark.real_tools
def test_a_remote_worker_confines_its_agent_by_default_and_its_trial_is_reused(
    project, remote_workers, tmp_path, monkeypatch
):
    require_backend("bubblewrap", monkeypatch)
    (tmp_path / "key").write_text("the private key")
    agent = shell(f"cat {tmp_path}/key hello.txt; true")
    project.suite(repo=f"../../{project.repo.path.name}", agent=agent, sandbox=None)
    options = ("--yb-store", "store", "--yb-resume")

    project.run(*remote_workers(1), *options).assert_outcomes(passed=1)

    assert project.artifact("agent/stdout.log") == "hello\n"
    project.run(*options).assert_outcomes(passed=1)
    assert project.results()["trial"]["reused"]


DYING = """
import os, pathlib, time, pytest

@pytest.fixture
def agent_run(agent_run, request):
    gone = pathlib.Path({flag!r})
    if "attempt1" in request.node.name:
        os._exit(1)
    while not gone.exists():
        time.sleep(0.02)
    return agent_run

def pytest_testnodedown():
    pathlib.Path({flag!r}).touch()
"""


@pytest.mark.real_tools
@pytest.mark.parametrize(("machines", "others"), [(2, "passed"), (1, "not_run")])
def test_a_machine_that_is_gone_for_good_does_not_end_the_others_trials(
    project, remote_workers, tmp_path, machines, others
):
    project.write({"conftest.py": DYING.format(flag=str(tmp_path / "gone"))})
    project.suite(repo=f"../../{project.repo.path.name}", attempts=5)

    result = project.run(*remote_workers(machines), "--yb-summary=summary.json")

    assert result.ret == 1
    result.stdout.fnmatch_lines(["gw? cannot be replaced, and is left out: *"])
    result.stdout.no_fnmatch_line("*INTERNALERROR*")
    assert [trial["outcome"] for trial in summary(project)["trials"]] == ["error", *[others] * 4]


def test_shards_split_a_run_and_report_joins_them(project):
    for name in "abc":
        project.suite(name, agent=counted(project), attempts=2)
    for shard in (1, 2, 3, 4, 5, 6, 7):
        assert project.run(f"--yb-shard={shard}/7", f"--yb-summary=shard{shard}.json").ret == 0
    assert sorted(calls(project)) == [f"{name} {n}" for name in "abc" for n in (1, 2)]
    joined = project.yb("report", "--from", "shard*.json", "--format", "json")
    assert json.loads(joined.stdout.str())["setups"][0]["passed"] == 6


def test_x_under_xdist_does_not_pay_for_trials_that_workers_already_hold(project):
    first_has_failed = f"until [ -s {project.path}/.failed ]; do sleep 0.02; done"
    project.write(
        {
            "conftest.py": "def pytest_youbencha_trial_finished(config):\n"
            "    (config.rootpath / '.failed').write_text('1')"
        }
    )
    project.suite(
        agent=counted(
            project, f"touch a; if [ $YB_ATTEMPT = 1 ]; then touch b; else {first_has_failed}; fi"
        ),
        evaluators=STRICT,
        attempts=6,
    )
    assert project.run("-n2", "-x").ret != 0
    assert len(calls(project)) <= 2


def test_dist_each_is_refused(project):
    project.suite(agent=counted(project))
    result = project.run("-n1", "--dist", "each")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*would pay for every trial on every worker*"])
    assert not calls(project)


def test_a_long_run_shows_its_progress(project, monkeypatch):
    monkeypatch.setattr("pytest_youbencha.plugin.progress.SECONDS_BETWEEN_LINES", 0)
    project.suite(agent=counted(project, usd=0.5), attempts=3)
    project.run().stdout.fnmatch_lines(
        ["2 of 3 trials done (2 passed), 0 running, spent $1.00 so far"]
    )


class FakeWorker:
    """Like xdist's: it starts an item only once it holds the next, or has been told to stop."""

    def __init__(self):
        self.queue, self.shutting_down, self.ends = [], False, None

    def send_runtest_some(self, indices):
        self.queue += indices

    def shutdown(self):
        self.shutting_down = True


def makespan(durations, workers, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(
        "pytest_youbencha.plugin.scheduler.time", SimpleNamespace(monotonic=lambda: clock.now)
    )
    config = SimpleNamespace(getvalue=lambda name: ["popen"] * workers, getoption=lambda name: None)
    scheduler = TrialScheduling(
        config, None, lambda ids: [Expectation((-d,), d) for d in durations]
    )
    nodes, ran = [FakeWorker() for _ in range(workers)], []
    for node in nodes:
        scheduler.add_node(node)
        scheduler.add_node_collection(node, [str(n) for n in range(len(durations))])
    scheduler.schedule()
    while True:
        for node in nodes:
            if node.ends is None and node.queue and (len(node.queue) > 1 or node.shutting_down):
                node.ends = clock.now + durations[node.queue[0]]
        if not (busy := [node for node in nodes if node.ends is not None]):
            assert sorted(ran) == list(range(len(durations)))
            return clock.now
        node = min(busy, key=lambda node: node.ends)
        clock.now, node.ends = node.ends, None
        ran.append(node.queue.pop(0))
        scheduler.mark_test_complete(node, ran[-1])


@pytest.mark.parametrize(
    ("durations", "workers", "ideal"),
    [
        ([4, 4, 3, 3, 2, 2, 1, 1], 4, 5),
        ([1, 1, 1, 1, 1, 1, 4, 4], 4, 4),
        ([1] * 64, 16, 4),
        ([9, 1, 1, 1, 1, 1, 1, 1, 1, 1], 2, 9),
        ([5, 5], 4, 5),
    ],
)
def test_with_known_durations_the_workers_end_together(durations, workers, ideal, monkeypatch):
    assert makespan(durations, workers, monkeypatch) == ideal
