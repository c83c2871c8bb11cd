import sys

import pytest
import yaml

from tests.support.bench import (
    BROKEN,
    BY_GREP,
    CHEAP_COMMAND,
    CHEAP_TESTS,
    FIXED,
    NEW_TEST,
    OLD_TEST,
)

TESTS = "tests/test_calc.py"


def validate(bench, *args):
    return bench.yb("validate", "--sandbox", "none", *args)


def block_of(path):
    return yaml.safe_load(path.read_text()).get("validation")


def test_a_sound_task_gets_its_evidence_and_every_test_that_must_pass(empty):
    many = "\n\nimport pytest\n@pytest.mark.parametrize('n', range(60))\ndef test_n(n): pass\n"
    moving = "import uuid\n@pytest.mark.parametrize('n', [uuid.uuid4().hex])\ndef test_u(n): pass\n"
    path = empty.real_task(tests={TESTS: NEW_TEST + many + moving})
    path.write_text(before := f"# Mine.\n{path.read_text()}")
    result = validate(empty, "one")
    assert (
        result.exit_code,
        "valid: tests that pass: 61 without the fix, 62 with it" in result.output,
    ) == (
        0,
        True,
    )
    assert "the id changes from run to run" in result.output
    assert path.read_text().startswith(before)
    assert (block_of(path)["base_failed"], block_of(path)["reference_passed"]) == (True, True)
    ids = path.with_name("must-pass.txt").read_text().splitlines()
    assert (len(ids), ids[-1]) == (62, f"{TESTS}::test_zero")
    assert empty.read_task(path).why_skipped() is None
    assert "every task is valid" in validate(empty).output


def test_hidden_tests_may_import_what_the_fix_adds(empty):
    tests = {TESTS: "from calc import double\n\n\ndef test_it():\n    assert double(2) == 4\n"}
    empty.real_task(fix={"calc.py": "def double(x):\n    return 2 * x\n"}, tests=tests)
    result = validate(empty)
    assert (result.exit_code, "the prompt must give them" in result.output) == (0, True)


@pytest.mark.parametrize(
    ("task", "code", "expected", "flags"),
    [
        ({"command": "true"}, 1, "invalid: the tests pass without the fix", (False, True)),
        (
            {"fix": {"calc.py": BROKEN + "#\n"}},
            1,
            "invalid: the tests fail with the",
            (True, False),
        ),
        ({"fix": {"calc.py": "def (\n"}}, 1, "invalid: the tests fail with the", (True, False)),
        ({"tests": {TESTS: f"import absent\n{NEW_TEST}"}}, 3, "broken environment", (False, False)),
        ({"command": "no-such-runner"}, 3, "broken environment", (False, False)),
        ({"command": BY_GREP, "setup": ["false"]}, 3, "broken environment", (False, False)),
        ({"command": f"{sys.executable} -c 'import absent'"}, 3, "broken env", (False, False)),
    ],
)
def test_a_failing_test_is_told_from_a_broken_environment(empty, task, code, expected, flags):
    path = empty.real_task(valid=True, **task)
    result = validate(empty, "one")
    assert (result.exit_code, expected in result.output) == (code, True), result.output
    assert (block_of(path)["base_failed"], block_of(path)["reference_passed"]) == flags
    assert "failed validation" in empty.read_task(path).why_skipped()


def test_the_cause_is_found_before_a_long_explanation(empty):
    empty.repo.commit({"conftest.py": "raise KeyError('PROJECT_NAME') from None\n"})
    empty.real_task(command=f"{sys.executable} -m pytest -p no:youbencha || (seq 90; exit 4)")
    first_line = next(line for line in validate(empty).output.splitlines() if "one: " in line)
    assert first_line.endswith("KeyError: 'PROJECT_NAME'")


def test_a_test_that_fails_with_the_reference_too_is_named_and_not_required(empty):
    path = empty.real_task(tests={TESTS: NEW_TEST + "def test_other():\n    assert 0\n"})
    result = validate(empty, "one")
    assert result.exit_code == 0
    assert f"fail with the reference too (1 test): {TESTS}::test_other" in result.output
    assert "test_other" not in path.with_name("must-pass.txt").read_text()


def test_a_skipped_test_is_named_when_the_tests_pass_without_the_fix(empty):
    skipped = "\n\nimport pytest\n@pytest.mark.skip\ndef test_new(): assert 0\n"
    empty.real_task(tests={TESTS: OLD_TEST + skipped})
    result = validate(empty, "one")
    assert result.exit_code == 1
    assert f"skipped here, and so cannot fail: {TESTS}::test_new" in result.output


def test_a_command_that_does_not_run_the_hidden_tests_is_invalid(empty):
    empty.real_task(command=BY_GREP)
    result = validate(empty, "one")
    assert (result.exit_code, "does not run the hidden tests" in result.output) == (1, True)


@pytest.mark.parametrize("flake_in_run", [1, 2, 4])
def test_an_old_test_that_flakes_once_does_not_cost_the_task(empty, tmp_path, flake_in_run):
    old = (
        f"def test_old():\n    with open({str(tmp_path / 'count')!r}, 'a') as file:\n"
        f"        file.write('x')\n        assert file.tell() != {flake_in_run}\n"
    )
    empty.repo.commit({"tests/test_old.py": old})
    path = empty.real_task(command=f"{sys.executable} -m pytest -q -p no:youbencha")
    result = validate(empty)
    assert (result.exit_code, "warning: flaky, and run again" in result.output) == (0, True)
    assert "tests/test_old.py::test_old" in path.with_name("must-pass.txt").read_text()


@pytest.mark.parametrize("flake_in_run", [1, 4])
def test_a_flaky_hidden_test_is_named(empty, tmp_path, flake_in_run):
    count = tmp_path / "count"
    flaky = (
        f"\n\ndef test_unsteady():\n    with open({str(count)!r}, 'a') as file:\n"
        f"        file.write('x')\n        assert file.tell() != {flake_in_run}\n"
    )
    path = empty.real_task(tests={TESTS: NEW_TEST + flaky})
    result = validate(empty, "--repeat", 2)
    assert (result.exit_code, "one: flaky" in result.output) == (1, True)
    assert f"both passed and failed: {TESTS}::test_unsteady\n" in result.output
    assert empty.read_task(path).why_skipped()


def test_a_runner_without_a_report_keeps_no_list(empty):
    path = empty.real_task(tests=CHEAP_TESTS, command=CHEAP_COMMAND)
    path.with_name("must-pass.txt").write_text("left::over\n")
    path.with_name("prompt.md").write_text("Write: return a + b\n")
    output = validate(empty, path.parent).output
    assert "no test report was read" in output
    assert "the prompt's line 1 quotes a line of the reference" in output
    assert not path.with_name("must-pass.txt").exists()


def test_a_task_that_cannot_be_checked_is_left_as_it_was_and_the_others_go_on(empty):
    empty.real_task("good", tests=CHEAP_TESTS, command=CHEAP_COMMAND)
    misfit = empty.real_task("misfit", command=BY_GREP)
    patch = misfit.with_name("tests.patch")
    patch.write_text(patch.read_text().replace(OLD_TEST.splitlines()[-1], "other"))
    lost = empty.task("lost", valid=False, source={"base_commit": "a" * 40})
    result = validate(empty)
    assert "lost: not checked: " in result.output
    assert "misfit: invalid: " in result.output
    assert "patch does not apply" in result.output
    assert (result.exit_code, result.output.splitlines()[-1]) == (
        3,
        "1 valid, 1 not checked, 1 invalid",
    )
    assert block_of(lost) is None


def test_a_task_that_is_edited_during_its_validation_is_not_vouched_for(empty):
    prompt = empty.folder / "tasks/one/prompt.md"
    path = empty.real_task(command=f"echo more >> {prompt}; {BY_GREP}", fix={"calc.py": FIXED})
    assert "it was edited meanwhile" in validate(empty).output
    assert block_of(path) is None


def test_a_base_commit_that_holds_the_answer_is_refused(empty):
    path = empty.real_task(command=BY_GREP)
    old = empty.repo.git("rev-parse", "HEAD")
    empty.repo.git("add", ".ber")
    path.write_text(path.read_text().replace(old, empty.repo.commit({})))
    result = validate(empty)
    assert (result.exit_code, "the base commit holds .ber/" in result.output) == (1, True)
