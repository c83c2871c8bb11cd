"""`own-tests`: the agent's new tests pass on its tree and fail on the starting tree."""

import pytest

from tests.evaluators.harness import CALC, FIX, TEST_BUG, TEST_ZERO, only_check, writes
from tests.evaluators.runners import CARGO, PYTEST, RUST_FIX

pytestmark = pytest.mark.usefixtures("plain_pytest")


def own_tests(project, files, command="pytest -q"):
    return only_check(project, "own-tests", {"command": command}, writes(files))


def test_a_test_with_its_own_fixture_helper_and_marker_passes(project):
    project.make_repo(PYTEST.files)
    check = own_tests(project, PYTEST.fix | PYTEST.own_tests, PYTEST.command)
    assert (check.status, check.metrics["own_tests"]) == (
        "passed",
        ["svc/tests/test_mine.py::test_mine"],
    )
    assert "assert 0 == 4" in project.artifact("evaluators/own-tests/output-tests-alone.log")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"calc.py": FIX}, "the agent wrote no test"),
        ({"calc.py": FIX, "tests/test_new.py": TEST_ZERO}, "also pass without the rest"),
        ({"tests/test_new.py": TEST_BUG}, "1 of the agent's 1 test failed"),
        ({"calc.py": FIX, "tests/test_bug.py": TEST_BUG + "# mine\n"}, "runs none of the agent's"),
        ({"calc.py": FIX, "tests/helper.py": "X = 1"}, "runs none of the agent's"),
    ],
    ids=["none", "tells nothing", "fails", "was there", "not a test"],
)
def test_tests_that_show_nothing_fail(project, files, words):
    project.make_repo(CALC)
    check = own_tests(project, files)
    assert (check.status, words in check.message) == ("failed", True), check


def test_a_test_of_a_new_name_fails_on_the_start_by_not_being_imported(project):
    project.make_repo(CALC)
    files = {"new.py": FIX, "tests/test_new.py": TEST_BUG.replace("calc", "new")}
    assert own_tests(project, files).passed


def test_an_unknown_runner_is_judged_by_its_exit_code_if_the_start_passes(project):
    project.make_repo({"calc.py": CALC["calc.py"], "tests/a.sh": "true\n"})
    files = {"calc.py": FIX, "tests/b.sh": "grep -q + calc.py"}
    command = "for test in tests/*.sh; do sh $test || exit; done"
    assert own_tests(project, files, command).passed
    assert own_tests(project, files, f"grep -q + calc.py && {command}").status == "error"


@pytest.mark.real_tools
@pytest.mark.usefixtures("toolchains")
def test_a_rust_test_module_is_tried_on_the_old_code_of_its_file(project):
    CARGO.make(project)
    module = "#[cfg(test)]\nmod tests {\n#[test]\nfn sums() { assert_eq!(super::add(2, 2), 4); }\n}"
    check = own_tests(project, {"src/lib.rs": RUST_FIX + module}, CARGO.command)
    assert (check.status, check.metrics["own_tests"]) == ("passed", ["src/lib.rs::tests::sums"])
