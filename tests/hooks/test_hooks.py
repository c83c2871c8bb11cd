"""Hooks, against real scripts and real servers on loopback."""

import json
import multiprocessing
import socket
import time
from http.server import BaseHTTPRequestHandler

import pytest

from pytest_youbencha.results.history import write_line
from tests.support.loopback import LoopbackServer, read_body
from tests.support.project import shell
from tests.support.trials import STRICT, calls, counted, is_alive, pid_in, script_hook


class Receiver(BaseHTTPRequestHandler):
    def answer(self):
        body = json.loads(read_body(self))
        self.server.received.append((self.command, self.headers, body, time.monotonic()))
        status, headers = self.server.answers.pop(0) if self.server.answers else (200, {})
        self.send_response(status)
        for name, value in {"Content-Length": "0", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    do_POST = do_PUT = answer

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("pytest_youbencha.hooks.webhook.FIRST_PAUSE_SECONDS", 0.01)
    with LoopbackServer(Receiver) as server:
        server.received, server.answers = [], []
        yield server


def webhook(url, **config):
    return {"name": "webhook", "config": {"url": url, **config}}


def database(**config):
    return {
        "name": "database",
        "config": {"type": "json-file", "output_path": "out/history.jsonl", **config},
    }


def history(project):
    return [
        json.loads(line) for line in (project.path / "out/history.jsonl").read_text().splitlines()
    ]


def test_a_pre_hook_sees_its_variables_and_is_not_charged_to_the_agent(project):
    names = "WORKSPACE_DIR REPO_DIR ARTIFACTS_DIR TEST_CASE_NAME REPO_URL BRANCH EXTRA PWD"
    code = f"mkdir -p ${{WORKSPACE_DIR}}/conf; printenv {names} > conf/seen; echo noted"
    hook = script_hook("bash", args=["-c", code], env={"EXTRA": "on ${BRANCH}"})
    project.suite(name="My Case", pre_execution=[hook], agent=shell("touch new.txt"))
    project.run().assert_outcomes(passed=1)
    tree = project.last / "src-modified"
    expected = [
        tree,
        tree,
        project.last / "artifacts",
        "My Case",
        project.repo.path,
        "main",
        "on main",
        tree,
    ]
    assert (tree / "conf/seen").read_text().splitlines() == list(map(str, expected))
    assert project.check("git-diff")["metrics"]["changed_files"] == ["new.txt"]
    assert (project.last / project.results()["hooks"][0]["log"]).read_text() == "noted\n"


@pytest.mark.parametrize(
    "config",
    [
        {"command": "./scripts/set up.sh"},
        {"command": "'./scripts/set up.sh' && true"},
        {"command": "scripts\\set up.sh", "args": []},
        {"command": "sh", "args": ["scripts/set up.sh"]},
        {"command": '"${SUITE_DIR}/scripts/set up.sh"'},
    ],
)
def test_a_script_is_looked_for_beside_the_suite_first(project, config):
    project.make_repo({"scripts/set up.sh": "#!/bin/sh\necho repo > who\n"})
    project.write({"suites/demo/scripts/set up.sh": "#!/bin/sh\necho suite > who\n"})
    project.suite(pre_execution=[{"name": "script", "config": config}])
    project.run().assert_outcomes(passed=1)
    assert (project.last / "src-modified/who").read_text() == "suite\n"


def test_a_script_of_the_repository_runs_in_its_working_dir(project):
    project.make_repo({"tools/run.sh": "#!/bin/sh\ntouch ran\n"})
    project.suite(pre_execution=[script_hook("./run.sh", working_dir="tools")])
    project.run().assert_outcomes(passed=1)
    assert (project.last / "src-modified/tools/ran").exists()


@pytest.mark.parametrize(
    "config",
    [
        {"command": 'printf %s "${VALUE}" > seen'},
        {"command": "sh", "args": ["-c", 'printf %s "${VALUE}" > seen']},
        {"command": "sh", "args": ["-c", 'printf %s "$1" > seen', "sh", "${VALUE}"]},
    ],
)
def test_a_value_stays_text_in_a_command(project, monkeypatch, config):
    monkeypatch.setenv("VALUE", value := "\"; touch ran; $(touch ran) ${HOME} '")
    project.suite(pre_execution=[{"name": "script", "config": config}])
    project.run().assert_outcomes(passed=1)
    assert (project.last / "src-modified/seen").read_text() == value
    assert not (project.last / "src-modified/ran").exists()


def test_a_pre_hooks_server_lives_as_long_as_the_agent(project):
    pid = project.path / ".pid"
    project.suite(
        pre_execution=[script_hook(f"sleep 60 & echo $! > {pid}")],
        agent=shell(f"kill -0 $(cat {pid})"),
    )
    project.run().assert_outcomes(passed=1)
    assert not is_alive(pid_in(pid))


def test_a_post_script_runs_where_pytest_started_and_reads_the_results(project):
    names = "OVERALL_STATUS WORKSPACE_DIR ARTIFACTS_DIR TEST_CASE_NAME MODE"
    report = f'#!/bin/sh\ncp "$1" copy.json\nprintenv {names} > seen\n'
    project.write({"scripts/analyse.sh": report})
    hook = script_hook("./scripts/analyse.sh", args=["${RESULTS_PATH}"], env={"MODE": "detailed"})
    project.suite(agent=shell("touch a b"), evaluators=STRICT, post_evaluation=[hook])
    project.run("--yb-delete-workspace").assert_outcomes(failed=1)
    expected = ["failed", project.last, project.last / "artifacts", "demo", "detailed"]
    assert (project.path / "seen").read_text().splitlines() == list(map(str, expected))
    assert json.loads((project.path / "copy.json").read_text())["summary"]["failed"] == 1


def test_a_failed_post_hook_is_a_warning_and_the_next_still_runs(project):
    project.suite(post_evaluation=[script_hook("echo no; exit 4"), database()])
    result = project.run()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*::demo: the script hook failed: *exited with 4"])
    assert [hook["status"] for hook in project.results()["hooks"]] == ["failed", "passed"]
    assert len(history(project)) == 1


def test_a_failed_required_post_hook_is_an_error(project):
    project.suite(post_evaluation=[script_hook("exit 4", required=True)])
    project.run().assert_outcomes(errors=1)
    assert project.results()["summary"]["overall_status"] == "partial"


def test_an_unset_variable_skips_a_post_hook_unless_it_is_required(project):
    project.suite("optional", agent=counted(project), post_evaluation=[webhook("${NO_SUCH_URL}")])
    project.suite(
        "required",
        agent=counted(project),
        post_evaluation=[webhook("${NO_SUCH_URL}", required=True)],
    )
    result = project.run()
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(
        ["*::optional: the webhook hook was skipped: *NO_SUCH_URL is not set*"]
    )
    assert calls(project) == ["optional 1"]


@pytest.mark.parametrize(
    ("url", "words"),
    [("", "the variable HOOK_URL is empty*"), ("chat.invalid/T0P", "*Check the value of HOOK_URL")],
)
def test_an_unusable_variable_is_treated_like_an_unset_one(project, monkeypatch, url, words):
    """CI services give a fork's pull request its secrets as empty variables."""
    monkeypatch.setenv("HOOK_URL", url)
    for name, required in (("optional", False), ("required", True)):
        hooks = [webhook("${HOOK_URL}", required=required)]
        project.suite(name, agent=counted(project), post_evaluation=hooks)
    result = project.run()
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines([f"*webhook hook was skipped: *suite.yaml:*: url: {words}"])
    assert calls(project) == ["optional 1"]
    assert not [word for word in ("T0P", "Traceback") if word in result.stdout.str()]


def test_errors_reach_the_history_too(project):
    project.suite(agent=shell("exit 1"), post_evaluation=[database()])
    project.run().assert_outcomes(errors=1)
    assert history(project)[0]["trial"]["failure"] == "crash"


def test_history_can_be_brief_and_can_replace(project):
    project.suite(attempts=2, post_evaluation=[database(append=False, include_full_bundle=False)])
    project.run().assert_outcomes(passed=2)
    [line] = history(project)
    assert {"summary", "exported_at"} <= line.keys()
    assert "evaluators" not in line


def _append_many(path, writer):
    for number in range(25):
        write_line(
            path, json.dumps({"writer": writer, "n": number, "pad": "x" * 100_000}), append=True
        )


def test_history_lines_of_many_processes_never_interleave(tmp_path):
    path = tmp_path / "history.jsonl"
    writers = [
        multiprocessing.get_context("fork").Process(target=_append_many, args=(path, n))
        for n in range(4)
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert len({(line["writer"], line["n"]) for line in lines}) == 100


@pytest.mark.parametrize(("tail", "kept"), [('{"b": [1, ', []), ('{"b": 2}', [{"b": 2}])])
def test_a_line_that_a_kill_cut_short_is_set_aside(tmp_path, tail, kept):
    path = tmp_path / "history.jsonl"
    path.write_text('{"a": 1}\n' + tail)
    write_line(path, '{"c": 3}', append=True)
    assert [json.loads(line) for line in path.read_text().splitlines()] == [
        {"a": 1},
        *kept,
        {"c": 3},
    ]
    assert kept or (tmp_path / "history.jsonl.torn").read_text() == tail + "\n"


def test_a_webhook_sends_the_results_and_a_line_that_slack_shows_as_text(
    project, server, monkeypatch
):
    monkeypatch.setenv("HOOK_URL", f"{server.url}/services/secret-path")
    hook = webhook("${HOOK_URL}", method="put", headers={"X-Team": "core"}, include_artifacts=True)
    project.suite(name="<!channel>\n& co", post_evaluation=[hook])
    project.run().assert_outcomes(passed=1)
    [(method, headers, body, _)] = server.received
    assert (method, headers["X-Team"], headers["Content-Type"]) == (
        "PUT",
        "core",
        "application/json",
    )
    assert body["text"] == "&lt;!channel&gt; &amp; co [noop]: passed, 1 of 1 checks passed"
    assert body["results"]["summary"]["overall_status"] == "passed"
    assert body["artifacts_path"] == str(project.last / "artifacts")


@pytest.mark.parametrize(
    ("statuses", "config", "tries", "status"),
    [
        ([500, 429], {}, 3, "passed"),
        ([503, 503, 503], {}, 3, "failed"),
        ([404], {}, 1, "failed"),
        ([302], {}, 1, "failed"),
        ([500], {"retry_on_failure": False}, 1, "failed"),
    ],
)
def test_a_webhook_retries_only_what_can_pass(project, server, statuses, config, tries, status):
    server.answers += [(code, {}) for code in statuses]
    project.suite(post_evaluation=[webhook(server.url, **config)])
    project.run().assert_outcomes(passed=1)
    assert (len(server.received), project.results()["hooks"][0]["status"]) == (tries, status)


def test_a_webhook_waits_as_long_as_retry_after_says(project, server):
    server.answers.append((429, {"Retry-After": "1"}))
    project.suite(post_evaluation=[webhook(server.url)])
    project.run().assert_outcomes(passed=1)
    first, second = (moment for *_, moment in server.received)
    assert second - first >= 1


def test_an_unreachable_webhook_is_retried_and_its_url_stays_secret(project, server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        project.suite(
            post_evaluation=[webhook(f"http://127.0.0.1:{closed.getsockname()[1]}/secret-path")]
        )
        result = project.run()
    result.stdout.fnmatch_lines(["*could not be reached*after 3 of 3 tries"])
    assert "secret-path" not in result.stdout.str() + project.artifact("results.json")


@pytest.mark.parametrize(
    "leak", ["echo $MY_API_KEY > key.txt", "printf '\\0%s' $MY_API_KEY > key.bin"]
)
def test_a_key_appears_in_no_artifact_report_or_webhook(project, server, monkeypatch, leak):
    monkeypatch.setenv("MY_API_KEY", key := "sk-test-0123456789abcdef")
    spill = 'echo $MY_API_KEY; echo $MY_API_KEY > "$ARTIFACTS_DIR/$0.txt"; '
    spill += 'ln -sf /proc/self/environ "$ARTIFACTS_DIR/link"'
    project.suite(
        pre_execution=[script_hook("sh", args=["-c", spill, "pre"])],
        agent=shell(
            f"echo $MY_API_KEY; echo $MY_API_KEY >&2; {leak}; touch $MY_API_KEY",
            prompt="Use ${MY_API_KEY}.",
        ),
        evaluators=[*STRICT, {"name": "response", "config": {"matches": "sk-test-0123"}}],
        post_evaluation=[
            webhook(server.url),
            database(),
            script_hook("sh", args=["-c", spill + "; exit 1", "post"]),
        ],
    )
    result = project.run(
        "-s", "--html=out/report.html", "--yb-summary=out/summary.json", "--yb-store=out/store"
    )

    result.assert_outcomes(failed=1)
    assert project.check("response")["status"] == "passed", "checks see the original bytes"
    folders = (project.last / "artifacts", project.path / "out")
    files = [project.path / "junit.xml", *(p for f in folders for p in f.rglob("*") if p.is_file())]
    assert [path for path in files if key.encode() in path.read_bytes()] == []
    assert key not in result.stdout.str() + json.dumps(server.received[0][2])
    assert project.artifact("pre.txt") == "[REDACTED]\n"
    assert "GIT binary patch" not in project.artifact("git-diff.patch")

    patch = str(project.last / "artifacts/git-diff.patch")
    project.suite(agent={"type": "replay", "config": {"patch": patch}})
    project.run().stdout.fnmatch_lines(["*a secret was redacted from this patch*"])


def test_a_secret_in_a_binary_file_alone_marks_the_patch(project, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "sk-test-0123456789abcdef")
    project.suite(agent=shell("printf '\\0%s' $MY_API_KEY > key.bin"))
    project.run().assert_outcomes(passed=1)
    assert project.results()["change"]["redacted"]
    assert "GIT binary patch" not in project.artifact("git-diff.patch")


def test_a_webhooks_url_stays_out_of_captured_logs(project, server):
    hook = webhook(f"{server.url}/secret-path")
    project.suite(agent=shell("touch a b"), evaluators=STRICT, post_evaluation=[hook])
    result = project.run("--log-level=DEBUG")
    result.assert_outcomes(failed=1)
    assert len(server.received) == 1
    assert "secret-path" not in result.stdout.str()


@pytest.mark.parametrize("config", [{"command": "{}"}, {"command": "bash", "args": ["-c", "{}"]}])
def test_a_hook_of_several_lines_fails_at_its_middle_line(project, config):
    config = json.loads(json.dumps(config).replace('"{}"', json.dumps("true\nfalse\ntrue\n")))
    project.suite(pre_execution=[{"name": "script", "config": config}], agent=counted(project))
    project.run().assert_outcomes(errors=1)
    assert (project.results()["trial"]["failure"], calls(project)) == ("pre_hook", [])
