"""Which files pytest collects, what their items are called, and how they are selected."""

import json

import pytest

from pytest_youbencha.formats.discovery import shows_a_suite
from tests.formats.support import collected, whole
from tests.support.project import shell

SUITE = whole()
AS_JSON = json.dumps({"repo": ".", "agent": {"type": "noop"}, "evaluators": ["git-diff"]})
DATA = "name: settings\nbuild:\n  agent: linux\n  repo: ours\n"
A_TEST = "def test_copied():\n    pass\n"
NO_CHANGE = [{"name": "git-diff", "config": {"assertions": {"max_files_changed": 0}}}]


def files_of(ids):
    return {item.partition("::")[0] for item in ids}


def test_suites_are_found_by_name_and_other_files_are_left_alone(project):
    ours = {
        "a/suite.yaml": SUITE,
        "b/suite.yml": SUITE,
        "c/suite.json": AS_JSON,
        "login.suite.yaml": SUITE,
        "empty.suite.yaml": "",
        "suite-one.yaml": SUITE,
        "suite_two.yml": SUITE.encode("utf-16"),
        "testcase3.json": AS_JSON,
        "suites/deep/down/any.yaml": SUITE,
        "agent_suites/UPPER.YAML": SUITE,
        "suites/broken.yaml": "repo: [oops\n\tagent",
    }
    others = {
        "elsewhere.yaml": SUITE,
        "mysuite.yaml": SUITE,
        "a/suite.yaml.bak": SUITE,
        "._login.suite.yaml": b"\0\5\26\7",
        "suite-data.yaml": DATA,
        "testcases.json": '[{"repo": "a"}]',
        "suites/judge.yaml": "name: agentic-judge\nconfig: {}\n",
        "suites/binary.json": bytes(range(256)),
        "suites/.youbencharc.yaml": "agent:\n  model: a\n",
        "suites/for-eval.yaml": "directory: out\nevaluators: [git-diff]\n",
        "suites/results.json": '{"test_case": {}, "agent": {}, "evaluators": [], "summary": {}}',
        "suites/youbencha.log.json": '{"agent": {}, "execution": {}, "messages": []}',
        ".ber/bench/evaluations/smoke.yaml": "kind: Evaluation\n",
    }
    project.write(ours | others)
    assert files_of(collected(project)) == ours.keys()
    assert collected(project, "elsewhere.yaml") == ["elsewhere.yaml::elsewhere"]
    assert project.run(path="suite-data.yaml").ret == pytest.ExitCode.USAGE_ERROR


@pytest.mark.parametrize(
    ("text", "is_suite"),
    [
        ("--- # ours\nrepo: a\n", True),
        ("%YAML 1.2\n---\n\n  name: a\n  'agent' : b\n", True),
        ("name: a\revaluators:\r", True),
        ('// ours\n{\n  "name": "a",\n  "repo": "b"\n}', True),
        ("--- {name: {a: b}, 'repo': c", True),
        ("<<<<<<< HEAD\nrepo: a\n", True),
        ("# repo: a\nname: b\n", False),
        ("- repo: a\n", False),
        ("repos:\n- repo: a\n", False),
        ("text: |\n  repo: a\n", False),
        ("repository: a\nagents: b\n", False),
        ('{"a": {"repo": 1}, "b": "} \\"agent\\": ", "c": ["evaluators"]}', False),
    ],
)
def test_only_a_top_level_key_makes_a_suite(tmp_path, text, is_suite):
    (tmp_path / "a.yaml").write_bytes(text.encode())
    assert shows_a_suite(tmp_path / "a.yaml", named=False) is is_suite


@pytest.mark.parametrize(
    "text",
    [
        f"```json\n{AS_JSON}\n```\n",
        f"Here is the suite:\n\n```\n{json.dumps(json.loads(AS_JSON), indent=2)}\n```\n",
        f"<<<<<<< HEAD\n{AS_JSON}\n=======\n",
    ],
)
def test_a_json_suite_that_was_pasted_with_its_surroundings_is_an_error(project, text):
    project.write({"suites/pasted.json": text})
    done = project.run()
    done.assert_outcomes(errors=1)
    done.stdout.fnmatch_lines(["*suites/pasted.json:*: invalid JSON: this * [Rr]e* it"])


def test_a_folder_called_suites_above_the_project_does_not_count(project, monkeypatch):
    project.write({"suites/shop/pytest.ini": "[pytest]\n", "suites/shop/ci/job.yaml": "agent: a\n"})
    monkeypatch.chdir(project.path / "suites/shop")
    assert collected(project) == []


def test_the_ini_key_replaces_the_patterns(project):
    ours = ["evals/a.yaml", "deep/x/y/b.yml", "deep/c.yml", "any/d.eval.yaml"]
    project.write(dict.fromkeys([*ours, "evals/parts/e.yaml", "suites/suite.yaml"], SUITE))
    project.pytester.makeini("[pytest]\nyoubencha_files = ./evals/*.yaml deep/**/*.yml *.eval.yaml")
    assert files_of(collected(project)) == set(ours)
    assert files_of(collected(project, "suites/suite.yaml")) == {"suites/suite.yaml"}


def test_an_evaluation_is_collected_when_its_folder_is_named(project):
    smoke = ".ber/bench/evaluations/smoke.yaml"
    project.write({smoke: "a: b", ".ber/bench/tasks/one/test_hidden.py": A_TEST})
    project.write({f"other/{smoke}": "a: b", ".ber/bench/config.yaml": "agent: {}"})
    assert collected(project, ".", "-o", "norecursedirs=none") == []
    assert collected(project, ".ber/bench", "other", "-o", "norecursedirs=none") == [
        f"{smoke}::smoke"
    ]


def test_nothing_in_a_workspace_or_a_store_is_collected(project, monkeypatch):
    project.make_repo({"suite.yaml": SUITE, "test_copied.py": A_TEST})
    project.suite(workspace_dir="suites/runs")
    project.run("--yb-store", "store").assert_outcomes(passed=1)
    project.write({"store/a/suite.yaml": SUITE, "store/a/test_stored.py": A_TEST})
    [run] = project.run_folders("suites/runs")
    only = ["suites/demo/suite.yaml::demo"]
    assert collected(project, ".") == only
    assert collected(project, "suites/demo", "store", run, run / "src-modified/suite.yaml") == only
    project.run(path=str(run)).stderr.fnmatch_lines(["*in a run folder or a store*"])
    monkeypatch.chdir(run / "src-modified")
    assert any(item.endswith("::test_copied") for item in collected(project))


def test_the_ids_of_items(project):
    project.write(
        {
            "suites/auth/suite.yaml": whole("name: 'Add auth: [JWT] / v2'"),
            "suites/My Folder/suite.yaml": SUITE,
            "suites/naïve.suite.yaml": whole("name: '!!!'"),
            "suites/twice.yaml": whole("attempts: 2"),
        }
    )
    ids = [
        "suites/My Folder/suite.yaml::my-folder",
        "suites/auth/suite.yaml::add-auth-jwt-v2",
        "suites/naïve.suite.yaml::naïve",
        "suites/twice.yaml::twice[copilot-cli-attempt1]",
        "suites/twice.yaml::twice[copilot-cli-attempt2]",
    ]
    assert collected(project) == ids
    assert collected(project, ids[2], ids[4]) == [ids[2], ids[4]]
    assert collected(project, "suites/twice.yaml::twice") == ids[3:]
    assert collected(project, "-k", "add-auth or naïve or attempt2") == [*ids[1:3], ids[4]]


def test_tags_are_registered_markers(project):
    project.write({"test_plain.py": A_TEST})
    project.suite("a", tags=["smoke", "api-v2"])
    project.suite("b", tags="slow")
    a, b = "suites/a/suite.yaml::a", "suites/b/suite.yaml::b"
    strict = ("--strict-markers", "-W", "error", "-m")
    assert collected(project, *strict, "smoke and api-v2") == [a]
    assert collected(project, *strict, "youbencha and not smoke") == [b]
    assert collected(project, *strict, "not youbencha") == ["test_plain.py::test_copied"]


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_an_invalid_file_is_one_error_and_the_others_run(project, workers):
    project.suite("good")
    project.suite("bad", attempts=3, brnach="main")
    done = project.run(*workers)
    done.assert_outcomes(passed=1, errors=1)
    done.stdout.fnmatch_lines(["suites/bad/suite.yaml:*: brnach: *Did you mean 'branch'?"])
    done.stdout.no_fnmatch_line("*Traceback*")
    assert [row.name for row in project.rows() if row.outcome == "error"] == ["bad"]


def test_no_marker_expression_hides_an_invalid_file(project):
    project.suite("key", tagz=["smoke"])
    project.suite("tagged", tags=["smoke"], brnach="main")
    project.write({"suites/syntax/suite.yaml": "tags: [smoke"})
    for args in (["smoke"], ["not smoke"], ["not youbencha"], ["smoke", "-k", "suite"]):
        project.run("--strict-markers", "-m", *args).assert_outcomes(errors=3)
    project.run("-k", "tagged").assert_outcomes(errors=1, deselected=2)


def test_an_unknown_key_is_a_warning_that_can_be_made_an_error(project):
    project.suite(author="me")
    done = project.run("--collect-only")
    done.stdout.fnmatch_lines(["*suite.yaml:*: PytestCollectionWarning: unknown key 'author'*"])
    project.run("-W", "error").assert_outcomes(errors=1)


def test_x_stops_at_the_first_failure_and_lf_runs_only_that(project):
    for name, script in (("a", "true"), ("b", "touch new"), ("c", "true")):
        project.suite(name, agent=shell(script), evaluators=NO_CHANGE)
    project.run("-x").assert_outcomes(passed=1, failed=1)
    project.run("--lf").assert_outcomes(failed=1, deselected=0)
    assert [r["test_case"]["name"] for r in project.all_results()] == ["a", "b", "b"]


@pytest.mark.parametrize("option", ["--collect-only", "--setup-only", "--yb-dry-run"])
def test_a_look_at_the_plan_starts_no_program_and_looks_up_no_host(project, monkeypatch, option):
    project.suite(repo="https://example.invalid/a.git", agent=shell("true"))
    reached = []
    for name in ("socket.getaddrinfo", "socket.socket.connect", "subprocess.Popen.__init__"):
        monkeypatch.setattr(name, lambda *args, **_: reached.append(args))
    assert (project.run(option, "-p", "no:metadata", "-p", "no:html").ret, reached) == (0, [])
    assert project.run_folders() == []


PAID = """
from pytest_youbencha import Agent, AgentResult

class Dear(Agent):
    name = "dear"
    can_judge = True

    def run(self, job):
        return AgentResult('{"metrics": {"a": 1}}', [])

def pytest_youbencha_agents():
    return [Dear]
"""


@pytest.fixture
def with_paid_suites(project):
    project.write({"conftest.py": PAID})
    judge = {"name": "agentic-judge", "config": {"type": "dear", "assertions": {"a": "Good."}}}
    project.suite("free")
    project.suite("paid", agent={"type": "dear", "config": {"prompt": "Go."}})
    project.suite("judged", evaluators=[judge])
    return project


@pytest.mark.parametrize("args", [[], ["-m", "youbencha"], ["-n", "2"]])
def test_a_bare_pytest_skips_paid_agents_and_judges_and_says_why(with_paid_suites, args):
    with_paid_suites.run(*args, path=None).assert_outcomes(passed=1, skipped=2)
    skipped = [row for row in with_paid_suites.rows() if row.outcome == "skipped"]
    assert all("a bare `pytest` spends no money" in row.message for row in skipped)
    assert len(with_paid_suites.run_folders()) == 1


@pytest.mark.parametrize(
    "args", [["."], ["-o", "testpaths=suites"], ["-o", "testpaths=suites", "-n", "1"]]
)
def test_a_path_or_testpaths_asks_for_them(with_paid_suites, args):
    with_paid_suites.run(*args, path=None).assert_outcomes(passed=3)
