"""One run of a flaky test decides nothing, and a second try does not pass a racy fix."""

import pytest

from pytest_youbencha.evaluators.verifier.flakes import only_adds_tests
from tests.evaluators.harness import CALC, FIX, TEST_BUG, TEST_ZERO, only_check, verify, writes
from tests.evaluators.test_rules import NEVER, THE_TEST, task

pytestmark = pytest.mark.usefixtures("plain_pytest")

RIGHT = writes({"calc.py": FIX + "# agent\n"})
REFERENCE = {"calc.py": FIX + "# reference\n"}
OLD = "tests/test_old.py::test_old"
RUN_AGAIN = f"failed, and was run again: {OLD}"


def flake(project, where, name="flaked"):
    """A statement that fails once, the first time that it runs where calc.py holds `where`."""
    marker = project.path / name
    return (
        f"    if {where!r} in open('calc.py').read()"
        f" and not __import__('os').path.exists('{marker}'):\n"
        f"        open('{marker}', 'w').close()\n        assert False\n"
    )


def old_test(project, where):
    return f"def test_old():\n{flake(project, where)}"


def test_one_failure_on_the_reference_does_not_excuse_a_test(project):
    needs_b = f"\n\ndef test_b():\n{flake(project, 'reference')}    assert add(2, 0.5) == 2.5\n"
    keys = task(project, hidden={"tests/test_add.py": TEST_BUG + needs_b}, fix=REFERENCE)
    half = writes({"calc.py": "def add(a, b):\n    return int(a + b)\n"})
    check = verify(project, half, **keys)
    assert (check.causes, check.metrics["not_counted"]) == (["tests/test_add.py::test_b"], [])
    assert "both failed and passed with the reference" in check.warnings[0]


def test_nor_do_two_different_ones(project):
    second = flake(project, "reference", "second").replace(
        "if ", f"if __import__('os').path.exists('{project.path}/flaked') and "
    )
    broken = "    assert 'agent' not in open('calc.py').read()"
    tests = {
        "tests/test_a.py": f"def test_a():\n{second}{broken}",
        "tests/test_old.py": old_test(project, "reference"),
    }
    check = verify(project, RIGHT, **task(project, tests, fix=REFERENCE))
    assert (check.status, check.causes) == ("failed", ["tests/test_a.py::test_a"])


def test_a_flake_on_the_start_is_not_something_that_the_reference_mends(project):
    hidden = {"tests/test_add.py": TEST_ZERO + NEVER}
    keys = task(project, {"tests/test_old.py": old_test(project, "a - b")}, hidden)
    (project.path / "flaked").touch()
    # The flake is spared for the first control on the start.
    keys["setup"] = f"if grep -q + calc.py; then rm -f {project.path}/flaked; fi"
    assert verify(project, **keys).metrics["fault"] == "reference_fails"


@pytest.mark.parametrize("command", ["pytest -q", "pytest -qx tests/test_old.py tests"])
def test_an_old_test_that_flakes_on_a_right_fix_runs_again(project, command):
    keys = task(project, {"tests/test_old.py": old_test(project, "agent")})
    check = verify(project, RIGHT, command=command, **keys)
    assert (check.status, check.details, check.metrics["run_again"]) == (
        "passed",
        [RUN_AGAIN],
        [OLD],
    )
    assert "1 failed" in project.artifact("evaluators/tests/output.log")
    assert "3 passed" in project.artifact("evaluators/tests/output-agent-2.log")


def test_so_does_one_in_a_file_to_which_the_hidden_patch_only_adds(project):
    old = old_test(project, "agent")
    new = f"from calc import new\n\n\n{old}\n\ndef test_new():\n    assert new\n"
    fix = {"calc.py": FIX + "new = 1\n"}
    keys = task(project, {"tests/test_old.py": old}, {"tests/test_old.py": new}, fix)
    check = verify(project, writes({"calc.py": FIX + "new = 'agent'\n"}), **keys)
    assert (check.status, check.details) == ("passed", [RUN_AGAIN])


def test_an_old_test_that_fails_twice_fails_the_change(project):
    check = verify(project, writes({"calc.py": "add = lambda a, b: 5"}), **task(project))
    assert check.causes == check.metrics["run_again"] == ["tests/test_zero.py::test_zero"]


@pytest.mark.parametrize("kind", ["new", "edited", "visible"])
def test_the_test_of_a_race_gets_no_second_try(project, kind):
    """The new and the edited test pass on the starting tree, as a test of a race may."""
    racy = old_test(project, "agent")
    files, hidden = {}, {"tests/test_add.py": TEST_BUG, "tests/test_old.py": racy}
    if kind == "edited":
        files = {"tests/test_old.py": "def test_old():\n    pass\n"}
        hidden["tests/test_old.py"] = racy.replace(":\n", ":\n    pass\n", 1)
    elif kind == "visible":
        files = {"tests/test_old.py": racy + "    assert '+' in open('calc.py').read()\n"}
        del hidden["tests/test_old.py"]
    check = verify(project, RIGHT, **task(project, files, hidden))
    assert (check.causes, check.metrics["run_again"]) == ([OLD], [])


def test_the_hidden_tests_must_pass_in_the_second_try_too(project):
    second = f"    assert not __import__('os').path.exists('{project.path}/flaked')\n"
    keys = task(
        project,
        {"tests/test_old.py": old_test(project, "agent")},
        {"tests/test_add.py": TEST_BUG + second},
    )
    assert verify(project, RIGHT, **keys).causes == [THE_TEST]


def once(project, where="agent"):
    return f"if grep -q {where} calc.py && mkdir {project.path}/once; then exit 1; fi"


def test_with_no_report_the_command_runs_again_if_it_passes_on_the_start(project):
    project.make_repo(CALC)
    check = verify(project, RIGHT, command=once(project))
    assert (check.status, check.metrics["run_again"]) == ("passed", ["the command"])


def test_but_not_if_a_hidden_test_may_be_what_failed(project):
    keys = task(project, hidden={"tests/add.sh": f"{once(project)}\ngrep -q + calc.py || exit\n"})
    check = verify(project, RIGHT, command="sh tests/add.sh", **keys)
    assert (check.status, check.metrics["run_again"]) == ("failed", [])


def test_with_no_report_the_reference_runs_again_too(project):
    script = f"{once(project, 'reference')}\ngrep -q + calc.py || exit\n"
    keys = task(project, hidden={"tests/add.sh": script}, fix=REFERENCE)
    assert verify(project, RIGHT, command="sh tests/add.sh", **keys).passed


def test_a_setup_that_fails_once_runs_again(project):
    check = verify(project, RIGHT, setup=once(project), **task(project))
    assert (check.status, check.metrics["run_again"]) == ("passed", ["the setup"])


def test_a_setup_that_has_stopped_working_for_the_reference_too_is_an_error(project):
    down = project.path / "registry-is-down"
    check = verify(project, f"{RIGHT}touch {down}", setup=f"test ! -e {down}", **task(project))
    assert (check.status, check.metrics["fault"]) == ("error", "cannot_run")


def test_an_own_test_that_fails_on_the_start_only_once_shows_nothing(project):
    project.make_repo(CALC)
    files = {"calc.py": FIX, "tests/test_new.py": old_test(project, "a - b")}
    check = only_check(project, "own-tests", {"command": "pytest -q"}, writes(files))
    assert (check.status, "also pass without" in check.message) == ("failed", True)


def test_an_old_test_beside_the_agents_own_runs_again(project):
    old = old_test(project, "agent")
    project.make_repo(CALC | {"tests/test_old.py": old})
    script = RIGHT + writes({"tests/test_old.py": f"{old}\n\n{TEST_BUG}"})
    check = only_check(project, "own-tests", {"command": "pytest -q"}, script)
    assert (check.status, check.details) == ("passed", [RUN_AGAIN])


PYTHON = "class TestA:\n    def test_a(self):\n        run(2)\n"
JAVASCRIPT = 'describe("a", () => {\n  it("a", () => {\n    run(2);\n  });\n});\n'


@pytest.mark.parametrize(
    ("before", "after", "only_adds"),
    [
        (PYTHON, f"import os\n{PYTHON}\n    @mark\n    def test_b(self):\n        run(2)\n", True),
        (PYTHON, f"def helper():\n    pass\n{PYTHON}", True),
        (
            JAVASCRIPT,
            JAVASCRIPT.replace("  });", '  });\n  it("b", () => {\n    b();\n  });'),
            True,
        ),
        (PYTHON, f"{PYTHON}        run(200)\n", False),
        (PYTHON, PYTHON.replace("2", "200"), False),
        (PYTHON, PYTHON.replace("    def", "    @repeat(200)\n    def"), False),
        (JAVASCRIPT, JAVASCRIPT.replace("run(2);", "run(2);\n    run(200);"), False),
    ],
)
def test_a_patch_that_only_adds_tests_is_told_from_one_that_edits_them(before, after, only_adds):
    assert only_adds_tests(before.encode(), after.encode()) == only_adds


def test_with_hidden_tests_and_no_report_a_failure_that_goes_away_is_no_verdict(project):
    keys = task(project, {"tests/old.sh": once(project)}, {"tests/add.sh": "grep -q + calc.py\n"})
    check = verify(project, RIGHT, command="for t in tests/*.sh; do sh $t || exit; done", **keys)
    assert (check.status, check.metrics["run_again"]) == ("error", ["the command"])
