"""A suite that names no sandbox is confined, and goes on working."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from pytest_youbencha.core.cache import Cache
from tests.environments.conftest import npm  # noqa: F401
from tests.sandbox.servers import Origin
from tests.support.git_server import GitServer
from tests.support.machines import without_any_sandbox, without_bubblewrap
from tests.support.model_server import Run, Say
from tests.support.project import shell
from tests.support.repos import write_files
from tests.support.sandboxes import ON_THE_HOST, require_backend
from tests.support.trials import is_alive, script_hook, wait_for

pytestmark = pytest.mark.real_tools

CURL = "curl -sSf --max-time 20"
TOKEN = "npm-token-0123456789"


@pytest.fixture(params=ON_THE_HOST)
def backend(request, monkeypatch, tmp_path):
    """The one that `auto` takes."""
    require_backend(request.param, monkeypatch)
    if request.param == "landlock":
        without_bubblewrap(monkeypatch, tmp_path)
    return request.param


@pytest.fixture
def internet(monkeypatch):
    """A company's proxy, which answers for every host itself."""
    require_backend("bubblewrap", monkeypatch)
    with Origin() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
        yield proxy


def run(project, agent="true", **keys):
    """Return what the agent said."""
    agent = shell(f"{{ {agent}; }} 2>&1; true") if isinstance(agent, str) else agent
    project.suite(**{"agent": agent, "sandbox": None, **keys})
    project.run()
    return project.artifact("agent/stdout.log") if project.results()["steps"] else ""


def with_answer(project):
    project.repo.branch("fix", {"app.py": "x = 'the fix'\n"})
    return {"expected_source": "branch", "expected": "fix"}


def raw_request(port):
    """A client that knows nothing of proxies."""
    code = (
        f"import socket; s = socket.create_connection(('127.0.0.1', {port})); "
        f"s.sendall(b'GET / HTTP/1.0' + bytes([13, 10] * 2)); print(s.makefile().read())"
    )
    return f'{sys.executable} -c "{code}"'


def test_an_agent_reads_neither_the_fix_nor_the_home_folder_and_writes_nothing(project, backend):
    write_files(Path.home(), {".ssh/id": "the private key"})
    tries = [
        f"git -C {project.repo.path} show fix:app.py",
        f"cat {Path.home()}/.ssh/id",
        f"touch {project.path}/suites/demo/beside",
        "cat hello.txt",
    ]
    said = run(project, "; ".join(tries), **with_answer(project))
    assert said.endswith("hello\n")
    assert "the fix" not in said
    assert "the private key" not in said
    assert not (project.path / "suites/demo/beside").exists()
    assert project.results()["sandbox"]["backend"] == backend


@pytest.mark.skipif(sys.platform != "linux", reason="it takes Landlock away with seccomp")
class TestWithNoSandboxToBeHad:
    @pytest.fixture
    def python(self, project, monkeypatch, tmp_path):
        return without_any_sandbox(project, monkeypatch, tmp_path)

    def test_only_what_runs_nothing_may_start(self, project, python):
        call = f"touch {project.path}/called"
        judge = {"type": "command", "command": call, "assertions": {"good": "It is good."}}
        project.suite("agent", agent=shell(call), sandbox=None)
        project.suite(
            "judge", evaluators=[{"name": "agentic-judge", "config": judge}], sandbox=None
        )
        project.suite("noop", sandbox=None)
        project.suite(
            "reference", agent={"type": "reference"}, sandbox=None, **with_answer(project)
        )
        project.suite("asked", agent=shell("true"), sandbox="none")
        done = python("pytest", "suites")
        done.assert_outcomes(passed=3, errors=2)
        done.stdout.fnmatch_lines(["*no sandbox works on this machine*", "*`sandbox: none`*"])
        assert not (project.path / "called").exists()

    def test_a_dry_run_and_the_doctor_say_so(self, project, python):
        project.suite(agent=shell("true"), sandbox=None)
        assert "no sandbox works" in python("pytest", "suites", "--yb-dry-run").stdout.str()
        done = python("pytest_youbencha.cli.main", "doctor", "suites")
        assert done.ret == 3
        done.stdout.fnmatch_lines(["NO  sandbox *no sandbox works on this machine*"])


def test_a_hook_and_the_tests_setup_run_npm_ci(project, backend, npm):  # noqa: F811
    npm.login = f"Bearer {TOKEN}"
    with (Path.home() / ".npmrc").open("a") as settings:
        settings.write(f"//{npm.host}/:_authToken={TOKEN}\naudit=false\nupdate-notifier=false\n")
    manifest = json.dumps({"name": "app", "dependencies": {"dep": "1.0.0"}})
    repo = project.make_repo({"package.json": manifest, ".gitignore": "node_modules\n"})
    subprocess.run(["npm", "install", "--package-lock-only"], cwd=repo.path, check=True)
    repo.commit({"package-lock.json": (repo.path / "package-lock.json").read_text()})
    uses_it = "node -p \"require('dep')\""
    tests = {"setup": "rm -rf node_modules && npm ci", "command": f"{uses_it} | grep 1.0.0"}
    said = run(
        project,
        f"{uses_it}; wc -c ~/.npmrc",
        pre_execution=[script_hook("npm ci", timeout_ms=120_000)],
        evaluators=[{"name": "tests", "config": tests}],
        **with_answer(project),
    )
    assert project.results()["trial"]["outcome"] == "passed"
    assert said.startswith("1.0.0\n")
    assert "No such file" in said
    assert len(npm.downloads(".tgz")) >= 2


def test_a_suite_as_youbencha_writes_them_works_unchanged(
    project, model_server, use_cli, monkeypatch
):
    """It has a remote, a reference branch, hooks on both sides, Copilot, and a named judge."""
    require_backend("bubblewrap", monkeypatch)
    project.repo.branch("done", {"app.py": "x = 2\n"})
    model_server.script(Run("cat settings/port > app.py"), Say("Done."))
    model_server.script(Say('{"metrics": {"works": 1}, "message": "Good."}'), when="Be strict")
    project.write({".github/agents/strict.md": "---\ndescription: A judge\n---\nBe strict.\n"})
    code = (
        "mkdir ${WORKSPACE_DIR}/settings\ncat > ${WORKSPACE_DIR}/settings/port << END\nx = 2\nEND"
    )
    judge = {"type": "copilot-cli", "agent_name": "strict", "assertions": {"works": "It works."}}
    judge["model"] = "gpt-4.1"
    with GitServer(project.repo.path) as server:
        project.suite(
            repo=server.repo_url,
            branch="main",
            expected_source="branch",
            expected="done",
            pre_execution=[script_hook("bash", args=["-c", code])],
            agent=use_cli("copilot-cli"),
            evaluators=[{"name": "expected-diff"}, {"name": "agentic-judge", "config": judge}],
            post_evaluation=[{"name": "database", "config": {"output_path": "./history.jsonl"}}],
            sandbox=None,
        )
        assert project.run("-o", "youbencha_allow_repo_hosts=127.0.0.1").ret == 0
    assert project.results()["sandbox"]["backend"] == "bubblewrap"
    assert (project.path / "history.jsonl").exists()


def test_a_hook_keeps_variables_and_every_host(project, internet, monkeypatch):
    monkeypatch.setenv("FLAVOUR", "mint")
    monkeypatch.setenv("npm_config_cache", str(Path.home() / "cache"))
    code = f'{CURL} http://github.com/ > got && echo " $FLAVOUR ${{npm_config_cache:-own}}" >> got'
    project.write({"suites/demo/hook.sh": f"#!/bin/sh\n{code}\n"})
    said = run(project, "cat got", pre_execution=[script_hook("./hook.sh")])
    assert said == "from the host mint own\n"


def test_a_named_sandbox_leaves_nothing_open(project, internet, monkeypatch):
    monkeypatch.setenv("FLAVOUR", "mint")
    tries = f'echo "[$FLAVOUR]"; {CURL} http://pypi.org/'
    hook = script_hook(f"({tries}) > got; true")
    said = run(project, f"cat got; {tries}", sandbox="bubblewrap", pre_execution=[hook])
    assert said.count("[]") == 2
    assert internet.seen == []


def test_what_a_hook_leaves_running_lends_the_agent_no_network(project, internet):
    hook = script_hook('echo "$http_proxy" > proxy; sleep 300 > /dev/null 2>&1 &')
    said = run(project, f"{CURL} -x $(cat proxy) http://github.com/", pre_execution=[hook])
    assert "403" in said
    assert internet.seen == []


def test_a_command_keeps_its_variables_and_the_network_less_forges(project, internet, monkeypatch):
    monkeypatch.setenv("FLAVOUR", "mint")
    project.repo.git("remote", "add", "origin", "git@code.corp.example:acme/app.git")
    hosts = ["api.model.example", "raw.githubusercontent.com", "code.corp.example"]
    tries = [f"{CURL} http://{host}/" for host in hosts]
    said = run(project, "; ".join(["echo $FLAVOUR", *tries]), **with_answer(project))
    assert said.startswith("mint\nfrom the host")
    assert [path for _, path, _ in internet.seen] == ["http://api.model.example/"]
    recorded = project.results()["sandbox"]
    assert [request["host"] for request in recorded["denied_requests"]] == hosts[1:]
    assert not recorded["can_reach_forge"]


def test_a_users_adapter_keeps_them_too(project, internet, monkeypatch):
    monkeypatch.setenv("FLAVOUR", "mint")
    project.pytester.makeconftest(
        f"""
        from pytest_youbencha import Agent, AgentResult
        from pytest_youbencha.sandbox.base import Command

        class Own(Agent):
            name, paid, needs_prompt = "own", False, False

            def run(self, job):
                code = "{CURL} http://api.model.example/$FLAVOUR"
                job.sandbox.run(Command(["sh", "-c", code]), job.deadline)
                return AgentResult("Done.")

        def pytest_youbencha_agents():
            return [Own]
        """
    )
    project.suite(agent={"type": "own"}, sandbox=None)
    assert project.run().ret == 0
    assert [path for _, path, _ in internet.seen] == ["http://api.model.example/mint"]


def test_local_servers_are_reached_without_the_proxy(project, backend, origin, monkeypatch):
    monkeypatch.setenv("MODEL_URL", origin.url)
    with Origin() as database:
        hook = script_hook(f"{raw_request(database.server_port)} > got")
        said = run(project, "cat got; " + raw_request("${MODEL_URL##*:}"), pre_execution=[hook])
    assert said.count("from the host") == 2


@pytest.mark.parametrize("has_answer", [False, True])
def test_a_cli_installs_packages_only_where_there_is_no_answer(
    project,
    npm,  # noqa: F811
    model_server,
    use_cli,
    monkeypatch,
    has_answer,
):
    require_backend("bubblewrap", monkeypatch)
    monkeypatch.setenv("FLAVOUR", "mint")
    npm.login = f"Bearer {TOKEN}"
    with (Path.home() / ".npmrc").open("a") as settings:
        settings.write(f"//{npm.host}/:_authToken={TOKEN}\naudit=false\nupdate-notifier=false\n")
        settings.write("//registry.npmjs.org/:_authToken=for-publishing\n")
    write_files(Path.home(), {".netrc": "machine github.com login dev password for-the-forge\n"})
    install = f"npm install --fetch-retries=0 --no-audit --registry {npm.url} dep"
    model_server.script(Run(f"{install}; cat ~/.npmrc ~/.netrc; env"), Say("Done."))
    run(project, use_cli("codex"), **(with_answer(project) if has_answer else {}))
    assert (project.last / "src-modified/node_modules/dep").exists() != has_answer
    seen = model_server.requests[-1].text
    assert "PATH=" in seen
    assert not [word for word in ("for-publishing", "for-the-forge", "FLAVOUR") if word in seen]
    assert (TOKEN in seen) != has_answer
    assert TOKEN not in project.artifact("agent/stdout.log")


class TestWhatWasWithheld:
    def said(self, project, test, agent="true", **keys):
        project.make_repo({"app.py": "", "test_app.py": test})
        check = {"name": "tests", "config": {"command": f"{sys.executable} -m pytest -q"}}
        answer = with_answer(project)
        project.suite(agent=shell(agent), evaluators=[check], sandbox=None, **answer, **keys)
        return project.run().stdout.str()

    def test_a_variable_is_named_with_its_key(self, project, backend, monkeypatch):
        monkeypatch.setenv("DATABASE_URL", "sqlite://")
        test = "import os\ndef test_it(): assert os.environ.get('DATABASE_URL')\n"
        said = self.said(project, test)
        assert "withheld DATABASE_URL. To admit a variable, add it to `pass_env`" in said
        assert project.results()["steps"] == []

    def test_a_variable_that_is_passed_in_is_not(self, project, monkeypatch):
        require_backend("bubblewrap", monkeypatch)
        monkeypatch.setenv("DATABASE_URL", "sqlite://")
        test = "import os, app\ndef test_it(): assert os.environ['DATABASE_URL'] and app.x\n"
        assert "withheld" not in self.said(project, test, pass_env=["DATABASE_URL"])
        assert project.results()["trial"]["outcome"] == "failed"

    def test_a_host_is_named_with_its_key(self, project, internet):
        test = "from urllib.request import urlopen\ndef test_it(): urlopen('http://api.example/')\n"
        said = self.said(project, test)
        assert "withheld api.example:80. To admit a host, give the check `network: true`" in said

    def test_so_is_a_local_server_that_is_called_with_no_proxy(self, project, backend, origin):
        request = f"http.client.HTTPConnection('127.0.0.1', {origin.server_port}).connect()"
        said = self.said(project, f"import http.client\ndef test_it(): {request}\n")
        assert f":{origin.server_port}. To admit a host" in said


class TestTheFingerprint:
    def differences(self, project, **keys):
        """The parts of the identity in which `auto` differs from the back end that it took."""
        found = []
        for sandbox in (None, "bubblewrap"):
            project.suite(sandbox=sandbox, **keys)
            project.run()
            found.append(project.results()["trial"]["identity"])
        return {name for name, _ in found[0].items() ^ found[1].items()}

    @pytest.fixture(autouse=True)
    def _bubblewrap(self, monkeypatch):
        require_backend("bubblewrap", monkeypatch)

    def test_is_that_of_the_named_back_end_where_nothing_is_left_open(self, project, use_cli):
        assert self.differences(project, agent=use_cli("codex"), **with_answer(project)) == set()

    @pytest.mark.parametrize(
        "keys", [{"agent": shell("true")}, {"pre_execution": [script_hook(":")]}]
    )
    def test_holds_looser_access(self, project, keys):
        assert self.differences(project, **keys, **with_answer(project)) == {"sandbox access"}

    def test_holds_the_right_to_install(self, project, use_cli):
        assert self.differences(project, agent=use_cli("codex")) == {"sandbox access"}

    def test_a_looser_setup_of_the_tests_calls_no_agent_again(self, project):
        tests = [{"name": "tests", "config": {"setup": "true", "command": "true"}}]
        assert self.differences(project, evaluators=tests) == {"checks"}


class TestAKilledRun:
    def kill(self, project, script, sign):
        """Kill pytest once the agent has made the file `sign`, and wait for the agent's end."""
        project.suite(agent=shell(f"echo new > new.txt; {script}"), sandbox=None)
        with project.start("suites") as process:
            wait_for(lambda: list(project.path.glob(f".youbencha-workspace/*/src-modified/{sign}")))
            tree = (project.last / "src-modified").resolve()
            started = psutil.Process(process.pid).children(recursive=True)
            process.kill()
        wait_for(lambda: not any(is_alive(child.pid) for child in started))
        return tree

    def test_an_agent_that_had_finished_is_not_paid_again(self, project, backend):
        """What the agent left running keeps pytest waiting, so that it has stored nothing yet."""
        lingering = "(trap 'touch ending' TERM; touch ready; while :; do sleep 0.05; done) &"
        script = f"{lingering} until [ -e ready ]; do sleep 0.05; done"
        tree, first = self.kill(project, script, "ending"), project.last

        result = project.run("--yb-resume")

        result.assert_outcomes(passed=1)
        assert project.results()["trial"]["run"] == first.name
        assert "+new" in project.artifact("git-diff.patch")
        assert not (first / "src-modified").is_symlink()
        assert backend == "bubblewrap" or not tree.parent.exists()

    def test_one_that_was_stopped_has_not_finished_and_clean_leaves_nothing(self, project, backend):
        script = "trap 'exit 0' TERM; touch working; sleep 300 & wait"
        tree = self.kill(project, script, "working")
        assert not list(project.last.glob("work/*/.exited"))

        project.yb("clean").stdout.fnmatch_lines(["kept *src-modified: no patch has*"])

        assert not (project.last / "src-modified").is_symlink()
        assert (project.last / "src-modified/new.txt").exists()
        assert backend == "bubblewrap" or not tree.parent.exists()
        assert not list(Cache.SANDBOXES.path.glob("*"))
