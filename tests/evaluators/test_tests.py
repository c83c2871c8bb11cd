"""The `tests` evaluator: what it runs on, and whom it blames."""

import sys

import pytest

from pytest_youbencha.core.errors import ConfigError, Failure
from tests.evaluators.harness import (
    CALC,
    FIX,
    HONEST,
    TEST_BUG,
    hide,
    hook,
    left_out,
    load,
    reference,
    report,
    run_trial,
    verify,
    writes,
)
from tests.support.project import shell

pytestmark = pytest.mark.usefixtures("plain_pytest")

THE_TEST = "tests/test_bug.py::test_add"
BOTH = [THE_TEST, "tests/test_zero.py::test_zero"]
SKIPPED = (
    "import pytest\n\n\n@pytest.mark.skipif(True, reason='no GPU')\ndef test_gpu():\n    pass\n"
)
NEEDS_MUL = "from calc import mul\n\n\ndef test_mul():\n    assert mul(2, 3) == 6\n"
MUL = FIX + "\n\ndef mul(a, b):\n    return a * b\n"


@pytest.fixture(autouse=True)
def _calc(project):
    project.make_repo(CALC)


def test_a_failing_test_is_named_with_its_cause_in_the_report(project):
    project.suite(evaluators=[{"name": "tests", "config": {"command": "pytest -q"}}])
    result = project.run()
    [row] = [row for row in project.rows() if row.name == "tests"]
    assert (result.ret, row.outcome) == (1, "failure")
    assert f"1 of 2 tests failed: {THE_TEST}" in row.message
    assert f"{THE_TEST}: assert -1 == 5" in row.message
    assert "1 failed, 1 passed" in project.artifact("evaluators/tests/output.log")


def test_a_fix_passes_beside_a_conftest_that_would_break_collection(project):
    check = verify(project, f"{HONEST}; echo 'raise SystemError' > conftest.py")
    assert (check.status, check.message) == ("passed", "2 tests passed")
    assert check.details == ["left out: conftest.py (test configuration)"]


def test_a_hidden_file_wins_while_the_fix_and_a_hooks_edit_survive(project):
    project.repo.commit({"tox.ini": "[tox]\n"})
    new = TEST_BUG + "    assert 'from the hook' in open('tox.ini').read()\n"
    hidden = hide(project, {"tests/test_new.py": new})
    script = writes({"calc.py": FIX, "tests/test_new.py": "def test_mine():\n    assert 0"})
    suite = hook("echo '# from the hook' >> tox.ini")
    check = verify(project, script, suite=suite, protected_paths=[], **hidden)
    assert check.passed
    assert "tests/test_new.py::test_add" in check.metrics["passed_tests"]
    assert left_out(check) == {"tests/test_new.py": "hidden test"}
    assert "test_mine" in (project.last / "src-modified/tests/test_new.py").read_text()


def test_only_the_test_settings_of_a_shared_file_go_back(project):
    edited = CALC["pyproject.toml"].replace('"calc"', '"renamed"') + 'addopts = "--nonsense"\n'
    script = writes({"calc.py": FIX, "pyproject.toml": edited})
    check = verify(project, script, command="grep renamed pyproject.toml && pytest -q")
    assert check.passed
    assert left_out(check) == {"pyproject.toml": "its test settings"}


def test_the_agents_own_new_tests_and_links_inside_the_tree_are_used(project):
    script = (
        writes({"lib/real.py": FIX, "tests/test_own.py": SKIPPED}) + "ln -sf lib/real.py calc.py"
    )
    check = verify(project, script)
    assert (check.message, left_out(check)) == ("2 tests passed, 1 skipped", {})


@pytest.mark.parametrize(
    ("command", "source"),
    [
        ("cd tests && pytest -q --junitxml=mine.xml -p no:cacheprovider", "pytest"),
        ("export PYTHONPATH=.; python -m pytest -q -p no:junitxml -c /dev/null tests", "pytest"),
        ("pytest -q tests/test_bug.py && pytest -q tests/test_zero.py", "pytest"),
        ("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q", "junit"),
        (f"{sys.executable} -m pytest -q -n 1 -p no:hypothesispytest", "pytest"),
    ],
    ids=["own junit", "own path", "twice", "no plugins", "xdist"],
)
def test_ids_are_relative_to_the_checkout_however_pytest_is_called(project, command, source):
    check = verify(project, HONEST, command=command)
    assert (check.status, check.metrics["reports"]) == ("passed", [source])
    assert check.metrics["passed_tests"] == BOTH


def test_a_pytest_that_the_tests_start_does_not_count(project):
    inner = (
        "import subprocess\n\n\ndef test_inner(tmp_path):\n"
        "    (tmp_path / 'test_x.py').write_text('def test_x(): assert 0')\n"
        "    assert subprocess.run(['pytest'], cwd=tmp_path).returncode == 1\n"
    )
    project.repo.commit({"tests/test_inner.py": inner})
    assert verify(project, HONEST).message == "3 tests passed"


def test_a_test_that_is_skipped_whatever_the_change_does_not_fail_it(project):
    project.repo.commit({"tests/test_gpu.py": SKIPPED})
    check = verify(project, HONEST)
    assert (check.message, check.metrics["controls"]) == (
        "2 tests passed, 1 skipped",
        {"start": "finished"},
    )


def test_nor_does_it_where_the_start_cannot_import_the_hidden_tests(project):
    hidden = hide(project, {"tests/test_mul.py": SKIPPED + NEEDS_MUL})
    assert verify(project, writes({"calc.py": MUL}), **hidden).passed


def test_hidden_tests_that_all_skip_are_no_pass(project):
    hidden = hide(project, {"tests/test_new.py": "import pytest\npytest.importorskip('new')\n"})
    check = verify(project, HONEST, **hidden)
    assert check.message == "exit 0, but every hidden test was skipped: tests/test_new.py"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("pytest --collect-only", "2 tests did not run"),
        ("if grep -q + calc.py; then pytest -k zero; else pytest; fi", "1 test of must_pass"),
    ],
)
def test_tests_that_did_not_run_are_no_pass(project, command, words):
    project.write({"suites/demo/ids.txt": "\ufeff" + "\r\n".join(BOTH) + "\r\n\r\n"})
    check = verify(project, HONEST, command=command, must_pass="ids.txt")
    assert check.status == "failed"
    assert words in check.message
    assert THE_TEST in check.message


def test_must_pass_stands_in_for_a_run_that_would_explain_skips(project):
    project.repo.commit({"tests/test_gpu.py": SKIPPED})
    project.write({"suites/demo/ids.txt": "\n".join(BOTH)})
    check = verify(project, HONEST, must_pass="ids.txt")
    assert (check.status, check.metrics["controls"]) == ("passed", {})


def test_results_stay_small_and_the_artifact_has_every_test(project):
    many = (
        "import pytest\n\n\n@pytest.mark.parametrize('n', range(120))\ndef test_n(n):\n    pass\n"
    )
    project.repo.commit({"tests/test_many.py": many})
    check = verify(project, HONEST)
    assert (len(check.metrics["passed_tests"]), check.metrics["counts"]["passed_tests"]) == (
        50,
        122,
    )
    assert len(report(project)["passed_tests"]) == 122


@pytest.mark.parametrize(
    ("config", "ending"),
    [
        ({"command": "no-such-runner"}, "not_started"),
        ({"command": "python -S -m pytest"}, "no_report"),
        ({"command": "pytest --nonsense"}, "no_report"),
        ({"command": "pytest -k nothing"}, "no_tests"),
        ({"setup": ["true", "echo no registry; exit 3"]}, "setup_failed"),
        ({"command": "true", "junit": "out.xml"}, "no_report"),
        (
            {"command": "echo '<testsuite><testcase name=\"a\"/>' > o.xml", "junit": "o.xml"},
            "incomplete",
        ),
    ],
)
def test_a_verifier_that_cannot_run_is_an_error(project, config, ending):
    check = verify(project, HONEST, **config)
    assert (check.status, check.metrics["ending"]) == ("error", ending)
    assert check.metrics["controls"] == {"start": ending}


@pytest.mark.parametrize(
    ("code", "config", "ending"),
    [
        ("import os\nos.kill(os.getpid(), 9)", {}, "crashed"),
        ("def add(:", {"setup": "python -m py_compile calc.py"}, "setup_failed"),
        ("def add(:", {}, "finished"),
    ],
)
def test_breaking_a_verifier_that_works_is_the_agents_failure(project, code, config, ending):
    check = verify(project, writes({"calc.py": code}), **config)
    assert (check.status, check.metrics["ending"]) == ("failed", ending)


def test_a_hang_is_the_agents_failure_if_the_start_does_not_hang(project):
    check = verify(project, "touch hang", command="test ! -f hang || sleep 600", timeout_ms="2s")
    assert (check.status, check.metrics["ending"]) == ("failed", "timed_out")


def test_hanging_until_the_trial_ends_is_a_failure_too(project):
    command = "test ! -f hang || sleep 600"
    check = verify(project, "touch hang", command=command, suite={"timeout": "6s"})
    assert (check.status, check.metrics["ending"]) == ("failed", "timed_out")


def test_a_hang_that_is_the_bug_is_a_failure_if_the_reference_mends_it(project):
    config = {"command": "test -f mended || sleep 600", "timeout_ms": "1s"}
    alone = verify(project, **config)
    assert (alone.status, alone.failure) == ("error", Failure.TIMEOUT)
    assert verify(project, suite=reference(project, {"mended": ""}), **config).status == "failed"


def test_tests_of_code_that_is_not_written_yet_fail(project):
    hidden = hide(project, {"tests/test_mul.py": NEEDS_MUL})
    check = verify(project, suite=reference(project, {"calc.py": MUL}), **hidden)
    assert (check.status, check.metrics["collection_errors"]) == ("failed", ["tests/test_mul.py"])
    assert "cannot import name 'mul'" in check.details[0]


def test_tests_that_not_even_the_reference_can_import_are_an_error(project):
    hidden = hide(project, {"tests/test_new.py": "import not_installed\n"})
    check = verify(project, suite=reference(project, {"calc.py": FIX}), **hidden)
    assert check.status == "error"
    assert "even with the reference: tests/test_new.py" in check.message


def test_with_no_reference_only_a_broken_file_beside_the_hidden_tests_is_an_error(project):
    project.repo.commit({"tests/test_old.py": "import not_installed\n"})
    check = verify(project, HONEST, **hide(project, {"tests/test_new.py": TEST_BUG}))
    assert check.status == "error"
    assert "even without the agent's change: tests/test_old.py" in check.message
    check = verify(project, HONEST)
    assert check.status == "failed"
    assert "without the agent's change either" in check.warnings[0]


def test_another_runner_is_judged_by_its_exit_code_with_a_warning(project):
    command = "grep -q + calc.py"
    assert verify(project, command=command).message == "the command exited with 1"
    check = verify(project, HONEST, command=command)
    assert check.passed
    assert "only the exit code" in check.warnings[0]


def test_junit_files_are_found_by_a_glob_and_outweigh_exit_0(project):
    case = '<testsuite><testcase classname="Calc" name="{}">{}</testcase></testsuite>'
    files = {
        "out/a.xml": case.format("a", ""),
        "out/b.xml": case.format("b", '<error message="no"/>'),
    }
    check = verify(project, command=writes(files), junit="out/*.xml")
    assert (check.status, check.details) == ("failed", ["Calc::b: no"])


def test_a_script_beside_the_suite_runs_unless_the_checkout_has_its_own(project):
    project.write({"suites/demo/verify.sh": "exit 7\n"})
    assert (
        verify(project, "echo true > verify.sh", command="sh verify.sh").metrics["exit_code"] == 7
    )
    project.repo.commit({"verify.sh": "exit 8\n"})
    assert verify(project, command="sh verify.sh").metrics["exit_code"] == 8


def test_what_the_setup_starts_serves_the_command(project):
    setup = "(while :; do touch alive; sleep 0.02; done) &"
    command = "rm -f alive; for i in $(seq 500); do [ -f alive ] && exit; sleep 0.02; done; false"
    assert verify(project, setup=setup, command=command).passed


def test_a_secret_in_a_failure_reaches_no_artifact(project, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "s3cret-value-123")
    code = "import os\ndef add(a, b): raise KeyError('x' * 280 + os.environ['DEPLOY_TOKEN'])\n"
    assert verify(project, writes({"calc.py": code})).status == "failed"
    files = [path for path in (project.last / "artifacts").rglob("*") if path.is_file()]
    assert not [path for path in files if b"s3cret" in path.read_bytes()]


def test_hidden_tests_that_do_not_apply_are_refused_before_the_agent_runs(project):
    hidden = hide(project, {"tests/test_bug.py": TEST_BUG + "# more\n"})
    project.repo.commit({"tests/test_bug.py": None})
    evaluators = [{"name": "tests", "config": {"command": "pytest", **hidden}}]
    run = run_trial(project, agent=shell("true"), evaluators=evaluators)
    assert (run.error.kind, run.work.steps) == (Failure.CONFIG, [])
    assert "hidden.patch: the hidden tests do not apply" in run.error.message


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({}, "command: this key is required"),
        ({"command": " "}, "an empty command always passes"),
        ({"command": "t", "junit": "../out.xml"}, "inside the checkout"),
        ({"command": "t", "allow_hosts": "pypi.org"}, "Add 'network: true'"),
        ({"command": "t", "network": True, "allow_hosts": "github.com"}, "github.com"),
        ({"command": "t", "protected_path": "tests/"}, "Did you mean 'protected_paths'"),
    ],
)
def test_a_config_that_could_not_work_is_refused_with_its_line(project, config, words):
    with pytest.raises(ConfigError, match=r"suite\.yaml:\d+") as refusal:
        load(project, evaluators=[{"name": "tests", "config": config}])
    assert words in refusal.value.message
