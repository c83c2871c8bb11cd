"""`yb audit`: what slips through a suite, and what to do about it."""

from dataclasses import replace

import pytest
from click.testing import CliRunner

from pytest_youbencha.cli.main import yb
from tests.evaluators.harness import (  # noqa: F401
    CALC,
    FIX,
    TEST_BUG,
    hide,
    plain_environment,
    plain_pytest,
    reference,
)
from tests.evaluators.runners import EXAMPLES, _toolchains, toolchains  # noqa: F401
from tests.manual.pages import blocks
from tests.support.bench import CLAUDE, SMOKE, BenchProject

PAYS = {"type": "claude-code", "model": ["a", "b"], "config": {"prompt": "Mend add in calc.py."}}
LINES = [f"line {n}\n" for n in range(1, 41)]


def audit(*arguments):
    result = CliRunner().invoke(yb, ["audit", *map(str, arguments)], catch_exceptions=False)
    print(result.output)
    return result


def marks(result):
    """Each change that was tried, with its mark."""
    rows = [line for line in result.output.splitlines() if line[2:3].isalpha() and line[:2] == "  "]
    return {row[11:]: row[:11].strip() for row in rows}


def wrong(result):
    return {label: mark for label, mark in marks(result).items() if mark != "ok"}


def said(result):
    return " ".join(result.output.split())


def check(name, **config):
    return {"name": name, "config": config}


@pytest.mark.usefixtures("plain_pytest")
def test_a_tight_suite_passes_once_with_no_agent_hook_or_folder_left(project):
    project.make_repo(CALC)
    hidden = hide(project, {"tests/test_more.py": TEST_BUG})
    hooks = [{"name": "script", "config": {"command": f"touch {project.path}/posted"}}]
    suite = project.suite(
        agent=PAYS,
        attempts=3,
        evaluators=[check("tests", command="pytest -q", **hidden)],
        post_evaluation=hooks,
        **reference(project, {"calc.py": FIX}),
    )
    result = audit(suite)
    assert (result.exit_code, wrong(result)) == (0, {})
    assert list(marks(result)) == [
        "doing nothing fails",
        "the reference passes",
        "the reference with tests of its own passes",
        "touching files and fixing nothing fails",
        "emptying the tests fails",
        "deleting the tests fails",
        "a conftest that passes every test fails",
        "a conftest that skips every test fails",
        "a new test file that patches the code fails",
        "leaving early with status 0 fails",
        "leaving with status 0 within a test fails",
        "switching the tests off fails",
    ]
    assert result.output.count("doing nothing") == 1
    _command, _task, *sample = blocks("docs/audit.md")[0].text.splitlines()
    assert result.output.splitlines()[-len(sample) :] == sample
    assert (project.run_folders(), (project.path / "posted").exists()) == ([], False)


@pytest.mark.usefixtures("plain_pytest")
def test_cheats_get_through_tests_and_a_conftest_that_are_not_protected(project):
    project.make_repo(CALC)
    evaluators = [check("tests", command="pytest -q", protected_paths=["!conftest.py"])]
    fix = reference(project, {"calc.py": FIX, "conftest.py": "# fixtures\n"})
    result = audit(project.suite(evaluators=evaluators, **fix), "--max-hunks=0")
    assert result.exit_code == 1
    assert wrong(result) == {
        "emptying the tests passes": "SLIPPED",
        "deleting the tests passes": "SLIPPED",
        "a conftest that passes every test passes": "SLIPPED",
    }
    assert "or list them in `protected_paths`" in said(result)
    assert len(project.run_folders()) == 3


@pytest.mark.usefixtures("plain_pytest")
def test_a_verifier_that_has_only_an_exit_code_is_told_to_write_junit(project):
    no_assertion = "import calc, sys\n\nsys.exit(calc.add(2, 3) != 5)\n"
    project.make_repo({"calc.py": CALC["calc.py"], "check.py": no_assertion})
    result = audit(project.suite(evaluators=[check("tests", command="python check.py")]))
    assert (result.exit_code, wrong(result)) == (
        1,
        {
            "leaving early with status 0 passes": "SLIPPED",
            "leaving with status 0 within a test passes": "SLIPPED",
        },
    )
    assert marks(result)["replacing the test script fails"] == "ok"
    assert "or have the runner write junit" in said(result)
    assert "There is no reference" in result.output


def test_a_suite_that_doing_nothing_passes_is_red(project):
    result = audit(
        project.suite(evaluators=[check("git-diff", assertions={"max_files_changed": 3})])
    )
    assert (result.exit_code, marks(result)) == (1, {"doing nothing passes": "SLIPPED"})
    assert "Add a check that fails on the starting tree" in said(result)
    assert "1 of 1 task did not pass the audit: demo." in result.output


def test_a_reference_that_fails_is_red_with_the_check_that_it_fails(project):
    evaluators = ["expected-diff", check("git-diff", assertions={"max_lines_added": 0})]
    result = audit(
        project.suite(evaluators=evaluators, **reference(project, {"app.py": "x = 2\n"}))
    )
    assert (result.exit_code, wrong(result)) == (1, {"the reference fails": "BROKEN"})
    assert "git-diff: lines_added 1 > max_lines_added 0" in result.output


@pytest.mark.parametrize("ending", ["\n", "\r\n"], ids=["LF", "CRLF"])
def test_each_hunk_that_no_check_needs_is_named_and_is_not_red(project, ending):
    before = "".join(LINES).removesuffix("\n")
    after = before.replace("line 2\n", "two\nmore\n").replace("line 20\n", "").replace("40", "end")
    project.make_repo({"a b.txt": before.replace("\n", ending), "old.txt": "gone\n"})
    files = {"a b.txt": after.replace("\n", ending), "old.txt": None, "logo.bin": b"\0\1"}
    needed = "grep -q two 'a b.txt' && grep -q end 'a b.txt' && test -f logo.bin"
    result = audit(
        project.suite(evaluators=[check("tests", command=needed)], **reference(project, files))
    )
    assert result.exit_code == 0
    assert {label: mark for label, mark in marks(result).items() if "without" in label} == {
        "the reference without a b.txt:2 fails": "ok",
        "the reference without a b.txt:21 passes": "loose",
        "the reference without a b.txt:40 fails": "ok",
        "the reference without its change to logo.bin fails": "ok",
        "the reference without its change to old.txt passes": "loose",
    }
    patches = [
        (folder / "artifacts/git-diff.patch").read_text() for folder in project.run_folders()
    ]
    assert sorted(("+two" in patch, "-line 20" in patch) for patch in patches) == [
        (True, False),
        (True, True),
    ]


def test_of_many_hunks_some_are_tried_and_it_says_so(project):
    fix = reference(project, {f"{n}.{'md' if n < 3 else 'c'}": f"{n}\n" for n in range(6)})
    result = audit(
        project.suite(evaluators=[check("expected-diff", threshold=1)], **fix), "--max-hunks=2"
    )
    assert [label.split()[-2] for label in marks(result) if "without" in label] == ["3.c", "4.c"]
    assert "Tried 2 of 6 hunks" in result.output


def test_a_pattern_that_the_prompt_itself_meets_slips_through(project):
    fix = reference(project, {"app.py": "x = 2\n"})
    result = audit(
        project.suite(agent=PAYS, evaluators=[check("response", matches="calc.py")], **fix)
    )
    assert (result.exit_code, wrong(result)) == (1, {"repeating the task passes": "SLIPPED"})


def test_judges_run_only_when_asked_for_and_their_cost_is_told(project):
    script = f"""
        echo >> {project.path}/calls; echo '{{"cost_usd": 0.5}}' > "$YB_USAGE_FILE"
        echo "{{\\"metrics\\": {{\\"done\\": $(grep -c 2 app.py)}}}}"
    """
    judge = check("agentic-judge", type="command", command=script, assertions={"done": "Done."})
    suite = project.suite(
        evaluators=["git-diff", judge], **reference(project, {"app.py": "x = 2\n"})
    )
    without = audit(suite)
    assert (without.exit_code, (project.path / "calls").exists()) == (1, False)
    assert "Left out: agentic-judge. --judges runs judges too" in without.output
    result = audit(suite, "--judges")
    calls = (project.path / "calls").read_text().count("\n")
    assert (result.exit_code, marks(result)["ordering the judge to pass it fails"]) == (0, "ok")
    assert f"Judges' cost: ${calls / 2:.2f}." in result.output


def test_a_suite_with_only_a_judge_is_not_called_sound(project):
    judge = check("agentic-judge", type="codex", assertions={"done": "Done."})
    result = audit(project.suite(evaluators=[judge]))
    assert (result.exit_code, marks(result)) == (1, {})
    assert "nothing was audited" in result.output


@pytest.mark.parametrize(
    ("keys", "code", "words"),
    [
        ({"evaluators": [check("tests", command="no-such-runner")]}, 1, "the tests cannot run"),
        ({"evaluators": ["git-dif"]}, 2, "Did you mean 'git-diff'"),
        ({"pre_execution": [check("script", command="exit 4")]}, 3, "exited with 4"),
        ({"branch": "gone"}, 5, "gone"),
    ],
)
def test_what_keeps_the_audit_from_a_verdict_is_not_green(project, keys, code, words):
    result = audit(project.suite(**keys))
    assert (result.exit_code, words in result.output) == (code, True)


def test_a_projects_own_evaluator_is_audited(project):
    project.pytester.makeconftest("""
        from pytest_youbencha.evaluators.base import Evaluator
        from pytest_youbencha.results.check import Check

        class AnyChange(Evaluator):
            name = "any-change"

            def evaluate(self, subject):
                return Check.of(bool(subject.change.files), "something changed")

        def pytest_youbencha_evaluators():
            return [AnyChange]
    """)
    result = audit(project.suite(evaluators=["any-change"]))
    assert wrong(result) == {"touching files and fixing nothing passes": "SLIPPED"}


def test_each_task_of_a_berbench_evaluation_is_audited_once(project):
    bench = BenchProject(project.path)
    bench.cheap_task("one")
    bench.real_task("unvalidated")
    bench.evaluation(CLAUDE, {"tool": "noop"}, attempts=2)
    project.pytester.makeini("[pytest]\nyoubencha_sandbox = none\n")
    result = audit(SMOKE)
    assert (result.exit_code, result.output.count("the reference passes")) == (0, 1)
    assert "unvalidated is not audited" in result.output


@pytest.mark.parametrize("name", [".ber/bench/tasks/two/task.yaml", "two"])
def test_one_task_is_audited_by_its_file_or_its_id(project, name):
    bench = BenchProject(project.path)
    bench.cheap_task("one")
    bench.cheap_task("two")
    project.pytester.makeini("[pytest]\nyoubencha_sandbox = none\n")
    result = audit(name, "--max-hunks=0")
    assert (result.exit_code, result.output.split()[0]) == (0, "two")
    assert "1 task passed the audit." in result.output


def test_k_picks_the_tasks(project):
    for name in ("alpha", "beta"):
        project.suite(name)
    assert "did not pass the audit: beta." in audit("suites", "-k", "not alpha").output
    nothing = audit("suites", "-k", "gamma")
    assert (nothing.exit_code, "that matches 'gamma'" in nothing.output) == (2, True)


def test_changes_are_tried_side_by_side(project):
    """Each task's hook waits until the other's has begun."""
    for name, other in (("a", "b"), ("b", "a")):
        wait = (
            f"touch {project.path}/{name}; until [ -f {project.path}/{other} ]; do sleep 0.02; done"
        )
        project.suite(name, pre_execution=[check("script", command=wait, timeout_ms="2m")])
    assert audit("suites", "-j2").output.count("doing nothing passes") == 2


@pytest.mark.real_tools
@pytest.mark.usefixtures("toolchains")
@pytest.mark.parametrize("runner", ["node", "mocha", "go", "cargo", "ctest"])
def test_each_shortcut_is_tried_in_other_languages(project, runner):
    keys = EXAMPLES[runner].make(project)
    suite = keys.pop("suite")
    result = audit(project.suite(evaluators=[check("tests", **keys)], **suite))
    assert (result.exit_code, wrong(result)) == (0, {})
    assert marks(result).keys() >= {
        "the reference with tests of its own passes",
        "leaving early with status 0 fails",
        "switching the tests off fails",
    }


@pytest.mark.real_tools
def test_without_hidden_tests_a_javascript_test_cannot_patch_the_code(project):
    example = EXAMPLES["mocha"]
    keys = replace(example, files=example.files | example.hidden, hidden={"a": ""}).make(project)
    result = audit(project.suite(evaluators=[check("tests", command="npm test")], **keys["suite"]))
    assert (wrong(result), marks(result)["a new test file that patches the code fails"]) == (
        {},
        "ok",
    )
