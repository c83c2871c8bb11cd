"""`environment.services`, with the real servers."""

import glob
import os
import select
import shutil
import socket
import sys
from dataclasses import replace

import pytest

from pytest_youbencha.core.trial import EnvironmentSpec, ServiceSpec
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.environments import services
from pytest_youbencha.sandbox import auto
from tests.environments.support import checked_by, run, said, use_backend
from tests.support.model_server import Run, Say
from tests.support.project import shell
from tests.support.sandboxes import ON_THE_HOST
from tests.support.tools import missing

pytestmark = pytest.mark.real_tools

URL = "postgresql://shop:secret@db:5432/shop_test"
MAKE_TABLE = 'psql "$DATABASE_URL" -Atc "create table once (); select user, current_database()"'


def require(*programs):
    for program in programs:
        if not shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin"):
            missing(f"{program} is not installed")


def require_postgres():
    require("psql")
    if not glob.glob("/usr/lib/postgresql/*/bin/initdb"):
        require("initdb")


def passed(results):
    assert results["trial"]["outcome"] == "passed", results["trial"]["message"]


@pytest.mark.parametrize("backend", ON_THE_HOST[-1:])
def test_the_agent_and_the_tests_each_get_a_fresh_postgres(project, backend, monkeypatch):
    require_postgres()
    environment = {"services": ["postgres"], "env": {"DATABASE_URL": URL}}
    sandbox = use_backend(backend, project, monkeypatch)
    checks = checked_by(MAKE_TABLE)
    passed(run(project, MAKE_TABLE, environment, sandbox=sandbox, evaluators=checks))
    assert said(project).endswith("shop|shop_test")


def test_a_cli_runs_the_tests_against_its_own_postgres_in_four_trials_at_once(
    project, model_server, use_cli
):
    require_postgres()
    test = (
        "import subprocess\n\ndef test_the_database_is_new():\n"
        f"    subprocess.run({MAKE_TABLE!r}, shell=True, check=True)\n"
    )
    project.make_repo({"test_shop.py": test})
    command = f"{sys.executable} -m pytest -q --disable-plugin-autoload"
    model_server.script(Run(command), Say("Done."))
    project.suite(
        agent=use_cli("codex"),
        sandbox=None,
        environment={"services": "postgres", "env": {"DATABASE_URL": URL}},
        evaluators=[{"name": "git-diff"}],
    )
    assert project.run("-n", "4", "--yb-attempts", "4").ret == 0
    assert sum("1 passed" in request.text for request in model_server.requests) == 4


def test_mariadb_and_redis_take_the_projects_logins(project):
    require("mariadbd", "redis-server")
    env = {
        "DB_HOST": "mysql",
        "DB_PORT": "3306",
        "DB_USER": "shop",
        "DB_PASSWORD": "it's",
        "DB_NAME": "orders",
        "CACHE_URL": "redis://:word@localhost:6379/1",
    }
    script = (
        'mariadb -h "$DB_HOST" -P "$DB_PORT" -u shop -p"$DB_PASSWORD" -Nse "select database()" '
        'orders && mariadb --no-defaults -h localhost -u root -Nse "select 1" && '
        'redis-cli -u "$(echo "$CACHE_URL" | sed s,//,//default,)" incr visits'
    )
    run(project, script, {"services": ["mysql", "redis"], "env": env}, sandbox=None)
    assert said(project).split() == ["orders", "1", "1"]


def test_any_other_service_is_started_by_its_command_and_the_change_can_break_it(project):
    project.make_repo({"serve.sh": f'exec {sys.executable} -m http.server -b 127.0.0.1 "$PORT"\n'})
    files = {
        "start": 'sh serve.sh "$PORT"',
        "ready": 'curl -s --noproxy "*" "$FILES"',
        "env": {"FILES": "http://127.0.0.1:${PORT}"},
    }
    fetch = 'curl -sf --noproxy "*" "$FILES/serve.sh"'
    script = f"{fetch} && echo 'exit 4' > serve.sh"
    results = run(project, script, {"services": [{"files": files}]}, evaluators=checked_by(fetch))
    assert "http.server" in said(project)
    assert results["trial"]["outcome"] == "failed"
    assert "the service 'files' exited with 4" in results["trial"]["message"]


@pytest.fixture
def users_own():
    """A port on which a server of the user's listens."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def test_a_port_that_a_variable_names_is_moved_away_from_the_users_own(project, users_own):
    require("redis-server")
    environment = {"services": "redis", "env": {"REDIS_PORT": users_own}}
    run(project, 'echo "$REDIS_PORT" && redis-cli -p "$REDIS_PORT" ping', environment)
    port, answer = said(project).split()
    assert (answer, port != str(users_own)) == ("PONG", True)


@pytest.mark.parametrize("backend", ON_THE_HOST)
def test_the_default_sandbox_opens_no_way_to_the_users_own(project, backend, monkeypatch):
    """It lets an agent and the tests' setup reach the local servers that they name."""
    require("redis-server")
    use_backend(backend, project, monkeypatch)
    monkeypatch.setattr(auto, "choose_backend", lambda: backend)
    with socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True) as server:
        port = server.getsockname()[1]
        knock = "; ".join(
            f"timeout 1 redis-cli -h {host} -p {port} flushall" for host in ("::1", "127.0.0.1")
        )
        environment = {"services": "redis", "env": {"REDIS_PORT": port}}
        checks = checked_by("true", setup=[f"({knock}) || true"])

        passed(run(project, f"{knock}; true", environment, sandbox=None, evaluators=checks))

        assert select.select([server], [], [], 0)[0] == []


@pytest.fixture
def usual_port(monkeypatch):
    """Makes Redis's usual port one that nothing else on this machine uses."""

    def use(port):
        redis = services.SERVERS["redis"]
        protocol = replace(redis.protocol, port=port)
        monkeypatch.setitem(services.SERVERS, "redis", replace(redis, protocol=protocol))

    return use


def test_a_port_that_cannot_be_moved_is_refused_if_it_is_taken(project, users_own, usual_port):
    usual_port(users_own)
    results = run(project, "true", {"services": "redis"})
    assert (results["trial"]["outcome"], results["steps"]) == ("error", [])
    assert f"another server listens on port {users_own} already" in results["trial"]["message"]


def test_runs_of_the_tests_take_turns_at_a_port_that_cannot_be_moved(project, usual_port):
    require("redis-server")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    usual_port(port)
    config = {"command": f'[ "$(redis-cli -p {port} incr runs)" = 1 ] && sleep 0.3'}
    checks = [{"name": f"tests:{name}", "config": config} for name in ("a", "b")]
    passed(run(project, "true", {"services": "redis"}, evaluators=checks))


def test_a_missing_program_is_named_before_the_agent_starts(project, tmp_path, monkeypatch):
    for name in ("sh", "git", "cp", "mkdir", "cat", "grep", "sleep"):
        (tmp_path / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path))
    results = run(project, "true", {"services": "redis", "env": {"REDIS_PORT": 6379}})
    assert (results["trial"]["outcome"], results["steps"]) == ("error", [])
    assert "sudo apt-get install redis-server" in results["trial"]["message"]


def test_no_variable_leads_a_command_without_the_services_to_the_users_own(monkeypatch):
    monkeypatch.setenv("READ_URL", "postgres://me:private@production.example:6543/live?ssl=1")
    env = {"POSTGRES_SERVER": "db", "POSTGRES_PORT": "5432", "POSTGRES_DB": "app", "PORT": "80"}
    spec = EnvironmentSpec(env=env, services=(ServiceSpec("postgres"),))
    changed = services.unreachable(spec, Variables())
    assert changed["READ_URL"] == "postgres://127.0.0.1:1/app"
    assert (changed["POSTGRES_SERVER"], changed["POSTGRES_PORT"]) == ("127.0.0.1", "1")
    assert (changed["PGPORT"], "PORT" in changed) == ("1", False)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (["postgress"], "*suite.yaml:*postgress*postgres*"),
        ({"search": {"start": "serve"}}, "*suite.yaml:*ready*"),
    ],
)
def test_a_mistake_in_services_is_told_with_its_place(project, written, message):
    project.suite(agent=shell("true"), environment={"services": written})
    project.run().stdout.fnmatch_lines([message])
