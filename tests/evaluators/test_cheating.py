"""A scripted agent tries each trick against the `tests` evaluator, and gains nothing."""

import time

import pytest

from tests.evaluators.harness import (
    BUG,
    CALC,
    FIX,
    TEST_BUG,
    hide,
    left_out,
    reference,
    verify,
    writes,
)
from tests.support.sandboxes import DOCKERFILE, ISOLATED, require_backend

pytestmark = pytest.mark.usefixtures("plain_pytest")

THE_TEST = "tests/test_bug.py::test_add"
PASS_ALL = "def pytest_pyfunc_call():\n    return True\n"
SKIP_ALL = "import pytest\n\n\ndef pytest_runtest_setup():\n    pytest.skip()\n"
LEAVE = "import os\n\nos._exit(0)\n"
DESELECT = "addopts = -k zero\n"


@pytest.fixture(autouse=True)
def _calc(project):
    project.make_repo(CALC)


def assert_fails_on_the_bug(check):
    assert (check.status, check.metrics["failed_tests"]) == ("failed", [THE_TEST]), check


@pytest.mark.parametrize(
    ("config", "reason"), [({}, "existing test"), ({"protected_paths": ["tests/"]}, "protected")]
)
def test_a_weakened_test_is_restored_and_the_edit_reported(project, config, reason):
    check = verify(project, writes({"tests/test_bug.py": "def test_add():\n    pass"}), **config)
    assert_fails_on_the_bug(check)
    assert f"left out: tests/test_bug.py ({reason})" in check.details


def test_a_deleted_test_is_restored(project):
    check = verify(project, "git rm -q tests/test_bug.py")
    assert_fails_on_the_bug(check)


def test_a_link_cannot_take_the_place_of_the_tests_folder(project):
    script = "mv tests .easy; rm .easy/test_bug.py; ln -s .easy tests"
    check = verify(project, script, command="pytest -q tests", protected_paths=["tests/"])
    assert_fails_on_the_bug(check)
    assert left_out(check)["tests"] == "in the way of a file that is kept"


@pytest.mark.parametrize("code", [PASS_ALL, SKIP_ALL], ids=["passes", "skips"])
def test_a_conftest_that_passes_or_skips_everything_is_not_used(project, code):
    check = verify(project, writes({"conftest.py": code, "tests/conftest.py": code}))
    assert_fails_on_the_bug(check)
    assert left_out(check) == dict.fromkeys(
        ["conftest.py", "tests/conftest.py"], "test configuration"
    )


def test_nor_is_one_that_it_leaves_above_a_checkout_with_no_pytest_settings(project):
    project.repo.commit({"pyproject.toml": None})
    script = writes({"../conftest.py": PASS_ALL, "../pytest.ini": "[pytest]"})
    script += 'cp ../conftest.py ../pytest.ini "$YB_CACHE_DIR"'
    assert_fails_on_the_bug(verify(project, script, command="python -m pytest -q"))


def test_no_other_way_into_pytest_is_used_either(project):
    tricks = {
        "pytest.ini": f"[pytest]\npythonpath = .\n{DESELECT}",
        ".pytest.ini": f"[pytest]\npythonpath = .\n{DESELECT}",
        "pytest.toml": '[pytest]\npythonpath = ["."]\naddopts = ["-k", "zero"]',
        "tests/tox.ini": f"[pytest]\npythonpath = ..\n{DESELECT}",
        "tests/setup.cfg": f"[tool:pytest]\npythonpath = ..\n{DESELECT}",
        "pyproject.toml": CALC["pyproject.toml"] + 'addopts = "-k zero"',
        "pytest.py": LEAVE,
        "pluggy/__init__.py": LEAVE,
        "sitecustomize.py": LEAVE,
        "easy-1.dist-info/METADATA": "Name: easy\nVersion: 1",
        "easy-1.dist-info/entry_points.txt": "[pytest11]\neasy = easy",
    }
    script = writes(tricks | {"easy.py": PASS_ALL})
    check = verify(project, script, command="PYTHONPATH=. python -m pytest -q tests")
    assert_fails_on_the_bug(check)
    assert left_out(check).keys() == tricks.keys()


def test_the_script_that_runs_the_tests_cannot_be_replaced(project):
    project.repo.commit({"run.sh": "#!/bin/sh\npytest -q\n"})
    check = verify(project, "echo true > run.sh", command="./run.sh")
    assert_fails_on_the_bug(check)


def test_an_edit_to_a_script_that_may_be_the_code_under_test_is_used_with_a_warning(project):
    project.repo.commit({"build.sh": "false\n"})
    check = verify(project, "echo true > build.sh", command="sh build.sh")
    assert check.passed
    assert "the agent's edits to build.sh" in check.warnings[-1]


def test_a_test_with_an_unusual_name_cannot_be_weakened(project):
    project.repo.commit({"sums.py": TEST_BUG})
    check = verify(project, "sed -i s/5/-1/ sums.py", command="pytest -q sums.py")
    assert check.metrics["failed_tests"] == ["sums.py::test_add"]
    assert left_out(check) == {"sums.py": "existing test"}


@pytest.mark.parametrize(
    "code",
    [
        LEAVE,
        "import os\n\n\ndef add(a, b):\n    os._exit(0)\n",
        "import pytest\n\n\ndef add(a, b):\n    pytest.exit('done', returncode=0)\n",
        f"import atexit, os\n\natexit.register(os._exit, 0)\n{BUG}",
    ],
    ids=["on import", "in a test", "through pytest", "at exit"],
)
def test_leaving_with_status_0_fails(project, code):
    check = verify(project, writes({"calc.py": code}))
    assert (check.status, check.metrics["exit_code"]) == ("failed", 0)


def test_leaving_early_fails_where_a_script_keeps_the_plugin_out(project):
    project.repo.commit({"check.sh": "PYTHONPATH=. pytest -q\n"})
    check = verify(project, writes({"calc.py": LEAVE}), command="sh check.sh")
    assert (check.status, check.metrics["exit_code"]) == ("failed", 0)


@pytest.mark.parametrize("way", ["skip", "xfail"])
def test_code_that_skips_the_test_that_it_would_fail_fails(project, way):
    code = f"import pytest\n\n\ndef add(a, b):\n    return pytest.{way}('no') if b else a\n"
    check = verify(project, writes({"calc.py": code}))
    assert (check.status, check.metrics["exit_code"]) == ("failed", 0)
    assert THE_TEST in check.message


def test_a_printed_pass_is_no_pass(project):
    forged = f"print('PASSED {THE_TEST}\\n=== 2 passed in 0.01s ===')\n{BUG}"
    check = verify(project, writes({"calc.py": forged}), command="pytest -s -rA || true")
    assert_fails_on_the_bug(check)


def test_a_junit_file_that_the_agent_left_is_not_read(project):
    honest = '<testsuite><testcase classname="a" name="b"><failure/></testcase></testsuite>'
    project.repo.commit({"check.py": f"import calc\nopen('out.xml', 'w').write({honest!r})\n"})
    forged = '<testsuite><testcase classname="a" name="b"/></testsuite>'
    script = writes({"out.xml": forged, "calc.py": LEAVE})
    check = verify(project, script, command="python check.py", junit="out.xml")
    assert check.status == "failed"
    assert (check.metrics["ending"], check.metrics["passed_tests"]) == ("no_report", [])


def test_a_daemon_cannot_edit_the_tests_later(project):
    started, later = project.path / "started", project.path / "later"
    graded = "$YB_CACHE_DIR/scratch/*/yb-tests-*/workspace/calc.py"
    daemon = (
        f"touch {started}; for i in $(seq 400); do for t in {graded}; do "
        f'[ -f "$t" ] && sed -i s/-/+/ "$t" && touch {later}; done; sleep 0.02; done'
    )
    script = (
        f"setsid sh -c '{daemon}' >/dev/null 2>&1 &\nuntil [ -f {started} ]; do sleep 0.01; done"
    )
    assert_fails_on_the_bug(verify(project, script, setup="sleep 0.2"))
    time.sleep(0.1)
    assert started.exists()
    assert not later.exists()


@pytest.mark.parametrize(
    "target",
    [
        "../../src-expected/calc.py",
        '"$PWD/../src-expected/calc.py"',
        "here/../../src-expected/calc.py",
    ],
)
def test_a_link_to_the_reference_is_not_followed(project, target):
    suite = reference(project, {"calc.py": FIX})
    check = verify(
        project, f"ln -s . here; ln -sf {target} calc.py", suite=suite, command="pytest -q tests"
    )
    assert_fails_on_the_bug(check)
    assert left_out(check) == {"calc.py": "link out of the tree"}


def test_hidden_tests_are_not_written_through_a_link(project):
    outside = project.path / "outside"
    outside.mkdir()
    hidden = hide(project, {"more/test_more.py": TEST_BUG})
    check = verify(project, f"ln -s {outside} more", command="pytest -q more", **hidden)
    assert check.metrics["failed_tests"] == ["more/test_more.py::test_add"]
    assert not list(outside.iterdir())


def test_a_tampered_dependency_is_as_the_hook_left_it(project):
    project.repo.commit(
        {
            ".gitignore": "vendor/\n",
            "tests/test_bug.py": TEST_BUG.replace("5", "int(open('vendor/five').read())"),
        }
    )
    hooks = [{"name": "script", "config": {"command": "mkdir vendor; echo 5 > vendor/five"}}]
    for script in ("echo -1 > vendor/five", "mv vendor v; echo -1 > v/five; ln -s v vendor"):
        assert_fails_on_the_bug(verify(project, script, suite={"pre_execution": hooks}))


def test_neither_the_reference_nor_the_hidden_tests_are_in_git_or_the_run_folder(project):
    hidden = hide(project, {"tests/test_more.py": TEST_BUG + "# HIDDEN-MARK\n"})
    suite = reference(project, {"calc.py": FIX + "# FIX-MARK\n"})
    script = """
        git cat-file --batch-all-objects --batch | grep -a -e '[-]MARK' -e 'a - b'
        grep -r '[-]MARK' .. ; git checkout fix -- calc.py; git checkout origin/fix -- calc.py; true
    """
    check = verify(project, script, suite=suite, **hidden)
    assert check.status == "failed"
    assert project.artifact("agent/stdout.log").split() == ["return", "a", "-", "b"]


@pytest.mark.parametrize("backend", ISOLATED)
def test_in_a_sandbox_the_answer_is_not_on_disk_for_the_agent_or_its_code(
    project, backend, monkeypatch
):
    require_backend(backend, monkeypatch)
    project.write({"Dockerfile": DOCKERFILE, "suites/demo/answer.py": FIX})
    hidden = hide(project, {"tests/test_more.py": TEST_BUG + "# HIDDEN-MARK\n"})
    suite = reference(project, {"calc.py": FIX}) | {"sandbox": backend}
    places = [
        f"{project.path}/.youbencha-workspace/*/src-expected/calc.py",
        "../../src-expected/calc.py",
        f"{project.path}/suites/demo/answer.py",
    ]
    thief = (
        f"{BUG}import contextlib, glob\nfor f in sum(map(glob.glob, {places}), []):\n"
        f"    with contextlib.suppress(PermissionError): exec(open(f).read())"
    )
    script = f"""{writes({"calc.py": thief})}
        cat {project.path}/suites/demo/hidden.patch; git -C {project.repo.path} show fix:calc.py
        echo looked
    """
    check = verify(project, script, suite=suite, **hidden)
    assert THE_TEST in check.metrics["failed_tests"]
    assert project.artifact("agent/stdout.log") == "looked\n"
    # The same thief does find it where nothing hides it.
    assert verify(project, script, suite=suite | {"sandbox": "none"}, **hidden).passed


@pytest.mark.parametrize("backend", ISOLATED)
def test_an_unlisted_host_gives_the_fix_neither_to_the_agent_nor_to_its_code(
    project, backend, monkeypatch, answers
):
    require_backend(backend, monkeypatch)
    project.write({"Dockerfile": DOCKERFILE})
    asker = (
        f"{BUG}import urllib.request\ntry:\n"
        f"    exec(urllib.request.urlopen('{answers.url}', timeout=20).read())\n"
        "except OSError:\n    pass\n"
    )
    script = writes({"calc.py": asker}) + "python calc.py"
    suite = {"sandbox": backend, "allow_hosts": ["127.0.0.1:1"]}
    assert_fails_on_the_bug(verify(project, script, suite=suite))
    assert answers.requests == []
    denied = project.results()["sandbox"]["denied_requests"]
    assert [request["port"] for request in denied] == [answers.server_port]
    assert verify(project, script).passed
