"""A user's own recipe: built once, lent to every tree, and out of any trial's reach."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.tasks import load_tasks
from pytest_youbencha.sandbox.backends import bubblewrap
from tests.environments.registries import Registry
from tests.environments.support import cached, checked_by, run, said, use_backend
from tests.sandbox.ordinary_user import pytest_as_a_user
from tests.support.bench import BenchProject
from tests.support.clis import AGENTS
from tests.support.model_server import Run, Say
from tests.support.project import shell
from tests.support.sandboxes import BACKENDS
from tests.support.tools import missing

TOOL = (
    'mkdir -p node_modules/dep data "$ENVIRONMENT_DIR/share" && '
    "echo sound > node_modules/dep/index.js && cp deps.lock data/seen && "
    'printf \'#!/bin/sh\\necho tool in %s\\n\' "$PWD" > "$ENVIRONMENT_DIR/bin/tool" && '
    'chmod +x "$ENVIRONMENT_DIR/bin/tool"'
)
RECIPE = {"setup": [TOOL], "inputs": ["deps.lock"], "env": {"DATA": "${WORKSPACE_DIR}/data"}}
USES_IT = 'test "$(tool)" = "tool in $PWD" && grep -qx sound node_modules/dep/index.js && '
USES_IT += 'cat "$DATA/seen"'


@pytest.fixture
def repo(project):
    return project.make_repo({"deps.lock": "one\n", "app.py": "def answer():\n    return 41\n"})


@pytest.mark.parametrize("backend", BACKENDS)
def test_hooks_agent_and_tests_get_it_and_none_can_damage_it(project, repo, backend, monkeypatch):
    damage = "echo broken >> node_modules/dep/index.js && mkdir node_modules/.prisma"
    script = f"{USES_IT}; echo mine > data/seen; git status --short; {damage}"
    keys = {
        "sandbox": use_backend(backend, project, monkeypatch),
        "pre_execution": [{"name": "script", "config": {"command": USES_IT}}],
        "evaluators": checked_by(f"{USES_IT} | grep -qx one && {damage}"),
    }
    for built in (True, False):
        results = run(project, script, RECIPE, **keys)
        assert results["trial"]["outcome"] == "passed", results["trial"]["message"]
        assert said(project) == "one"
        assert results["environment"]["built"] is built
        assert (results["change"]["files_changed"], results["change"]["left_out"]) == (0, [])
        assert not (project.last / "src-modified/node_modules").exists()
    assert len(cached()) == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_what_a_hook_installs_into_it_reaches_the_tests(project, repo, backend, monkeypatch):
    hook = "rm -rf node_modules/dep && mkdir node_modules/more && echo a > node_modules/more/a.js"
    keys = {
        "sandbox": use_backend(backend, project, monkeypatch),
        "pre_execution": [{"name": "script", "config": {"command": hook}}],
        "evaluators": checked_by("grep -x a node_modules/more/a.js && tool"),
    }
    results = run(project, "echo b > node_modules/more/a.js; rm -rf node_modules", RECIPE, **keys)
    assert results["trial"]["outcome"] == "passed", results["trial"]["message"]


@pytest.mark.real_tools
@pytest.mark.parametrize("overlays", [True, False])
def test_the_tests_keep_what_their_setup_wrote_with_or_without_an_overlay(
    project, repo, monkeypatch, overlays
):
    sandbox = use_backend("bubblewrap", project, monkeypatch)
    if not overlays:
        monkeypatch.setattr(bubblewrap, "_has_overlays", lambda *_: False)
    elif not bubblewrap._has_overlays(shutil.which("bwrap"), project.path):
        pytest.skip("this bubblewrap, kernel or file system has no overlays")
    mounted = f"test $(grep -c ' /workspace/node_modules overlay' /proc/mounts) = {int(overlays)}"
    setup = ["echo more >> node_modules/dep/index.js; sleep 60 >/dev/null 2>&1 &"]
    command = f"{mounted} && test $(wc -l < node_modules/dep/index.js) = 2 && rm -r node_modules/*"
    for _ in range(2):
        evaluators = checked_by(command, setup=setup)
        results = run(project, "true", RECIPE, sandbox=sandbox, evaluators=evaluators)
        assert results["trial"]["outcome"] == "passed", results["trial"]["message"]


@pytest.mark.real_tools
@pytest.mark.skipif(os.getuid() != 0, reason="every other test already runs as an ordinary user")
def test_an_ordinary_user_can_write_to_it_and_nothing_is_left(project, repo, monkeypatch):
    write = "echo more >> node_modules/dep/index.js && test $(cat node_modules/dep/* | wc -l) = 2"
    project.suite(
        sandbox=use_backend("bubblewrap", project, monkeypatch),
        environment=RECIPE,
        agent=shell(write),
        evaluators=checked_by(f"{write} && rm -r node_modules/dep"),
    )
    pytest_as_a_user(project, "suites").assert_outcomes(passed=1)
    assert not list(Path(os.environ["YB_CACHE_DIR"]).glob("scratch/*"))


LISTING = "find node_modules -printf '%p %y %m\\n' | sort; cat node_modules/*/*.js"


@pytest.mark.parametrize(
    "harm",
    [
        "echo mine > node_modules/dep/new.js; mkdir -p node_modules/new/deep node_modules/dep/x",
        "rm -f node_modules/dep/index.js; echo SOUND > node_modules/dep/index.js",
        "rm -f node_modules/dep/index.js; mkdir node_modules/dep/index.js",
        "rm -rf node_modules/dep",
        "rm -rf node_modules/dep; ln -s $SAFE node_modules/dep",
        "rm -rf node_modules; ln -s $SAFE node_modules",
        "chmod 500 node_modules/dep node_modules",
    ],
)
def test_with_no_sandbox_nothing_that_a_trial_did_to_it_reaches_the_next(
    project, repo, tmp_path, harm
):
    (tmp_path / "index.js").write_text("the user's own")
    script = f"({LISTING}) > {tmp_path}/seen-$$; cat {tmp_path}/seen-$$; SAFE={tmp_path}; {harm}"
    for _ in range(3):
        run(project, script, RECIPE, evaluators=checked_by(script))
        assert said(project).endswith("node_modules/dep/index.js f 644\nsound")
    listings = [file.read_text() for file in tmp_path.glob("seen-*")]
    assert len(listings) >= 6
    assert len(set(listings)) == 1
    assert (tmp_path / "index.js").read_text() == "the user's own"
    kept = {file.read_text() for file in cached()[0].rglob("*.js") if file.is_file()}
    assert kept == {"sound\n"}


@pytest.mark.parametrize("installed_by", ["environment", "hook"])
def test_trials_that_run_at_once_share_no_file(project, repo, tmp_path, installed_by):
    """Both write before either reads. The hook links from a store, as pnpm and uv do."""
    (tmp_path / "stored").write_text("sound\n")
    install = f"mkdir -p node_modules/dep && ln {tmp_path}/stored node_modules/dep/index.js"
    meet = f"touch {tmp_path}/at-$$; until [ $(ls {tmp_path}/at-* | wc -l) = 2 ]; do sleep .1; done"
    script = f"echo $$ >> node_modules/dep/index.js; {meet}; wc -l < node_modules/dep/index.js"
    keys = {"environment": {"setup": install}}
    if installed_by == "hook":
        keys = {"pre_execution": [{"name": "script", "config": {"command": install}}]}
    project.suite(agent=shell(script), attempts=2, **keys)
    project.run("-n2").assert_outcomes(passed=2)
    outputs = [folder / "artifacts/agent/stdout.log" for folder in project.run_folders()]
    assert [file.read_text().strip() for file in outputs] == ["2", "2"]
    assert (tmp_path / "stored").read_text() == "sound\n"


def test_the_tests_of_one_attempt_do_not_read_what_anothers_generated(project, repo):
    command = "cat answer >> node_modules/dep/index.js; grep right node_modules/dep/index.js"
    agent = shell('if [ "$YB_ATTEMPT" = 1 ]; then echo right; else echo wrong; fi > answer')
    project.suite(agent=agent, attempts=2, environment=RECIPE, evaluators=checked_by(command))
    project.run()
    assert [each["trial"]["outcome"] for each in project.all_results()] == ["passed", "failed"]


@pytest.mark.parametrize("middle", ["false", "cd nowhere && true", "false && true > log  # why"])
def test_a_block_whose_middle_line_fails_is_a_broken_environment(project, repo, middle):
    results = run(project, "true", {"setup": f"mkdir deps\n{middle}\ntouch deps/done\n"})
    assert (results["trial"]["failure"], results["steps"]) == ("environment", [])
    assert cached() == []


def test_a_line_of_a_block_may_ask_a_question_or_allow_a_failure(project, repo):
    lines = ["[ -f no ] && exit 1", "command -v nothing && exit 1", "false && exit 1 || true"]
    lines += ["false && true &", "true && cat > made <<END", "a && b", "END", "true"]
    run(project, "cat made", {"setup": "\n".join(lines)})
    assert said(project) == "a && b"


def test_commits_with_the_same_inputs_share_one(project, repo):
    first = run(project, "true", RECIPE)["environment"]
    repo.commit({"app.py": "def answer():\n    return 42\n"})
    assert run(project, "true", RECIPE)["environment"] == first | {"built": False}
    repo.commit({"deps.lock": "two\n"})
    assert run(project, "cat data/seen", RECIPE)["environment"]["id"] != first["id"]
    assert said(project) == "two"


@pytest.mark.parametrize(
    ("recipe", "file"),
    [
        ({"setup": "mkdir out2 && tr a a < app.py > out2/made"}, "out2/made"),
        (
            {"setup": "mkdir dist && tr a a < app.py > dist/made", "inputs": "deps.lock"},
            "dist/made",
        ),
        ({"setup": "mkdir deps && cp app.py deps", "inputs": "deps.lock"}, "deps/app.py"),
    ],
)
def test_what_a_later_commit_made_of_its_source_never_serves_an_earlier_one(
    project, repo, recipe, file
):
    before = repo.git("rev-parse", "HEAD")
    repo.commit({"app.py": "def answer():\n    return 42\n"})
    run(project, f"cat {file}", recipe)
    assert "42" in said(project)
    run(project, f"cat {file}", recipe, commit=before)
    assert "41" in said(project)


def test_the_build_sees_the_references_inputs_and_nothing_else_of_the_answer(project, repo):
    repo.branch("fix", {"deps.lock": "one\ntwo\n", "app.py": "FIXED = 1\n"})
    project.write({"suites/demo/hidden.patch": repo.patch({"test_hidden.py": "HIDDEN = 1\n"})})
    recipe = {
        "setup": "mkdir data && cat deps.lock *.py | tr a a > data/seen",
        "inputs": "deps.lock",
    }
    evaluators = checked_by("python3 test_hidden.py", tests_patch="hidden.patch")
    keys = {"expected_source": "branch", "expected": "fix", "evaluators": evaluators}
    run(project, "cat data/seen deps.lock", recipe, **keys)
    assert said(project).split("\n") == ["one", "two", "def answer():", "    return 41", "one"]


def test_workers_that_need_it_at_once_build_it_once(project, repo, tmp_path):
    recipe = {"setup": f"echo built >> {tmp_path}/builds; sleep 1; echo x > made"}
    project.suite(agent=shell("test -f made"), environment=recipe, attempts=2)
    project.run("-n2").assert_outcomes(passed=2)
    assert (tmp_path / "builds").read_text() == "built\n"


def test_a_failed_build_is_an_error_with_its_log_before_the_agent(project, repo, monkeypatch):
    monkeypatch.setenv("INDEX_TOKEN", "very-secret-token")
    results = run(project, "true", {"setup": ["echo first", "echo no $INDEX_TOKEN; exit 7"]})
    assert (results["trial"]["failure"], results["steps"]) == ("environment", [])
    assert "exited with 7" in results["trial"]["message"]
    assert "artifacts/environment.log" in results["trial"]["message"]
    assert "first\n" in project.artifact("environment.log")
    assert "no [REDACTED]" in project.artifact("environment.log")
    assert not list(Path(os.environ["YB_CACHE_DIR"]).glob("environments/*/"))


def test_a_run_stops_trying_a_build_that_has_failed_twice(project, repo, tmp_path):
    recipe = {"setup": f"echo tried >> {tmp_path}/builds; exit 7"}
    project.suite(environment=recipe, attempts=3)
    project.run().assert_outcomes(errors=3)
    assert "exited with 7" in project.results()["trial"]["message"]
    assert (tmp_path / "builds").read_text() == "tried\n" * 2
    project.run("-k", "attempt1")
    assert (tmp_path / "builds").read_text() == "tried\n" * 3


def test_a_build_has_its_own_time_limit(project, repo):
    assert run(project, "true", {"setup": "sleep 4"}, timeout="3s")["trial"]["outcome"] == "passed"
    results = run(project, "true", {"setup": "sleep 60", "timeout": "1s"})
    assert results["trial"]["failure"] == "environment"
    assert "Raise 'environment.timeout'" in results["trial"]["message"]


@pytest.mark.real_tools
def test_a_refused_host_is_named_with_the_key_that_admits_it(project, repo, monkeypatch):
    with Registry() as server:
        server.pages["/file"] = b"fetched"
        fetch = f"curl --noproxy '' -fsS -o made {server.url}/file"
        keys = {"sandbox": use_backend("bubblewrap", project, monkeypatch)}
        message = run(project, "true", {"setup": fetch}, **keys)["trial"]["message"]
        assert f"'allow_hosts: [{server.host}]' under 'environment'" in message
        recipe = {"setup": fetch, "allow_hosts": [server.host, "github.com"]}
        results = run(project, f"cat made; {fetch} 2>/dev/null || echo ' refused'", recipe, **keys)
    assert said(project) == "fetched refused"
    assert not results["sandbox"]["can_reach_forge"]


@pytest.mark.parametrize(
    ("harm", "backend"),
    [
        ("rm -rf files", "none"),
        ("echo x > contents.json", "none"),
        ("rm files/node_modules/dep/index.js", "none"),
        pytest.param("rm files/node_modules/dep/*", "bubblewrap", marks=pytest.mark.real_tools),
    ],
)
def test_a_cache_that_is_half_removed_is_built_again(project, repo, harm, backend, monkeypatch):
    sandbox = use_backend(backend, project, monkeypatch)
    run(project, "true", RECIPE, sandbox=sandbox)
    subprocess.run(harm, shell=True, cwd=cached()[0], check=True)
    assert run(project, USES_IT, RECIPE, sandbox=sandbox)["environment"]["built"]
    assert said(project) == "one"


def test_a_stored_trial_is_reused_until_the_recipe_changes(project, repo):
    def resumed(recipe):
        project.suite(agent=shell("true"), environment=recipe)
        project.run("--yb-resume")
        return project.results()

    first = resumed(RECIPE)
    again = resumed(RECIPE | {"timeout": "5m"})
    assert again["trial"]["reused"]
    assert again["environment"] == first["environment"]
    assert not resumed(RECIPE | {"setup": "true"})["trial"]["reused"]
    assert "environment" not in resumed("none")["trial"]["identity"]


@pytest.mark.parametrize(
    ("written", "complaint"),
    [
        ("atuo", "write 'auto', 'none', or keys"),
        ({"steup": ["make"]}, "Did you mean 'setup'?"),
        ({"inputs": ["a.lock"]}, "this builds nothing"),
        ({"python": "latest"}, "is not a version of Python 3"),
        ({"setup": "make", "folder": "svc"}, "this is for 'auto: true'"),
        ({"auto": True, "folder": "../svc"}, "must be a path inside the repository"),
        ({"auto": True, "env": {"PATH": "/x"}}, "$ENVIRONMENT_DIR/bin"),
    ],
)
def test_a_mistake_is_named_with_its_line(project, yb, written, complaint):
    told = yb("validate", project.suite(repo=".", environment=written))
    assert told.code == 2
    assert complaint in told.text
    assert "suite.yaml:" in told.text


def test_an_input_that_matches_nothing_is_an_error(project, repo):
    results = run(project, "true", {"setup": "true", "inputs": "dep.lock"})
    assert "'dep.lock' in 'environment.inputs' matches no file" in results["trial"]["message"]


@pytest.mark.real_tools
@pytest.mark.parametrize("kind", AGENTS)
def test_every_cli_finds_its_programs_first(project, model_server, use_cli, kind):
    recipe = {"setup": 'cp env "$ENVIRONMENT_DIR/bin"'}
    project.make_repo({"env": "#!/bin/sh\necho ours\n"})
    model_server.script(Run("env > found.txt"), Say("Done."))
    project.suite(agent=use_cli(kind), environment=recipe)
    project.run().assert_outcomes(passed=1)
    assert (project.last / "src-modified/found.txt").read_text() == "ours\n"


@pytest.mark.parametrize(("name", "profile"), [("bash", ".bash_profile"), ("zsh", ".zprofile")])
def test_a_login_shell_reads_the_users_profile_and_keeps_it_first(project, repo, name, profile):
    if not shutil.which(name):
        missing(f"{name} is not installed")
    (Path.home() / profile).write_text("export PATH=/usr/bin:/bin GREETING=hello\n")
    run(project, f"{name} -lc 'echo $GREETING; tool'", RECIPE)
    assert said(project) == f"hello\ntool in {project.last}/src-modified"


def test_clean_and_doctor_know_of_it(project, repo, yb, tmp_path, monkeypatch):
    run(project, "true", RECIPE)
    for name in ("git", "env", "sh"):
        (tmp_path / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path))
    repo.commit({"go.mod": "module example.test/app\n"})
    told = yb("doctor", project.suite(environment="auto"))
    assert "1 environment in" in told.text
    assert "NO    go          Install Go" in told.text
    assert told.code == 3
    assert yb("clean", "--cache").code == 0
    assert not cached()


def test_a_berbench_task_takes_the_projects_unless_it_has_its_own(project, yb):
    bench = BenchProject(project.path)
    bench.config()
    bench.cheap_task()
    [task] = bench_tasks(project)
    assert (task.environment, task.why_skipped()) == (None, None)
    bench.config(environment={"setup": "echo x > made"})
    [task] = bench_tasks(project)
    assert "changed since it was validated (its environment)" in task.why_skipped()
    assert "Built in" in yb("environment", "--build", task.id).text
    task.file.write_text(task.file.read_text() + "environment: none\n")
    assert bench_tasks(project)[0].why_skipped() is None


def bench_tasks(project):
    return load_tasks(Bench.around(project.path))
