"""`yb task import` makes ordinary tasks of SWE-bench records."""

import json
import shutil

import pytest
import yaml

from pytest_youbencha.authoring.swebench.records import LeftOut, Record, read_records
from pytest_youbencha.authoring.validation.fail_to_pass import with_expected_tests
from pytest_youbencha.authoring.validation.validity import Phase, ValidationResult
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.evaluators.verifier.results import TestResults
from pytest_youbencha.results.check import Check
from tests.environments.conftest import pypi  # noqa: F401
from tests.support.bench import FIXED, NEW_TEST

ID = "acme__calc-7"
HINT = "Turn the minus into a plus."


def patch_of(*paths):
    return "".join(
        f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n"
        f"@@ -0,0 +1 @@\n+x = 1\n"
        for path in paths
    )


def record(**fields):
    return {
        "repo": "acme/calc",
        "instance_id": ID,
        "base_commit": "a" * 40,
        "patch": patch_of("calc.py"),
        "test_patch": patch_of("tests/test_calc.py"),
        "problem_statement": "Sums are wrong\r\nadd(1, 2) \u2260 3.\u2028It gives -1.\r\n",
        "hints_text": HINT,
        "FAIL_TO_PASS": json.dumps(["tests/test_calc.py::test_sum_of_two"]),
        "PASS_TO_PASS": json.dumps(["tests/test_calc.py::test_zero", "[100%]", "a.py::t[cut"]),
    } | fields


def lines(records):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records)


@pytest.fixture
def imported(empty, tmp_path):
    def run(*records, ids=()):
        (file := tmp_path / "records.jsonl").write_text(lines(records))
        result = empty.yb("import", file, *ids)
        result.funnel = [" ".join(line.split()) for line in result.output.splitlines()]
        return result

    return run


@pytest.fixture
def own(empty):
    """The fields of a record of the project's own repository."""
    return {
        "base_commit": empty.repo.git("rev-parse", "HEAD"),
        "patch": empty.repo.patch({"calc.py": FIXED}),
        "test_patch": empty.repo.patch({"tests/test_calc.py": NEW_TEST}),
    }


def tasks(bench):
    return {path.name for path in (bench.folder / "tasks").glob("*")}


def written(bench, name=ID):
    return yaml.safe_load((bench.folder / "tasks" / name / "task.yaml").read_text())


TWO = [record(), record(instance_id="acme__calc-8")]
SAVED = {
    "lines": lines(TWO).encode(),
    "no last newline": lines(TWO).rstrip().encode(),
    "Windows": lines(TWO).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "PowerShell": lines(TWO).encode("utf-16"),
    "array": json.dumps(TWO, indent=2).encode(),
    "jq": "\n".join(json.dumps(each, indent=2) for each in TWO).encode(),
    "by id": json.dumps({each["instance_id"]: each for each in TWO}).encode(),
    "by split": json.dumps({"test": TWO}).encode(),
    "viewer": json.dumps(
        {"features": [{"name": "repo"}], "rows": [{"row": r} for r in TWO]}
    ).encode(),
    "columns": json.dumps({key: [each[key] for each in TWO] for key in TWO[0]}).encode(),
    "pandas": json.dumps({key: {"0": TWO[0][key], "1": TWO[1][key]} for key in TWO[0]}).encode(),
    "real lists": lines(
        each | {key: json.loads(each[key]) for key in ("FAIL_TO_PASS", "PASS_TO_PASS")}
        for each in TWO
    ).encode(),
    "over 4 MiB": lines(each | {"hints_text": "x" * (3 << 20)} for each in TWO).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_records_are_read_however_they_were_saved(form, tmp_path):
    (file := tmp_path / "records.json").write_bytes(SAVED[form])

    first, second = read_records(file)

    assert (first.id, second.id) == (ID, "acme__calc-8")
    assert first.statement == "Sums are wrong\nadd(1, 2) \u2260 3.\u2028It gives -1."
    assert first.fail_to_pass == ("tests/test_calc.py::test_sum_of_two",)
    assert first.patch == patch_of("calc.py").encode()


@pytest.mark.parametrize("bad", ['{"repo": "acme/ca', "Loading...", '{"repo":'])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_broken_line_costs_only_its_own_record(bad, place, tmp_path):
    text = lines(TWO).split("\n")
    text.insert(place, bad)
    (file := tmp_path / "records.jsonl").write_text("\n".join(text))

    read = read_records(file)

    assert read.pop(place) == LeftOut(f"line {place + 1}", "it is not valid JSON")
    assert [type(each) for each in read] == [Record, Record]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("r.json", json.dumps(TWO, indent=1)[:-2] + "\n", r"r\.json:\d+: is not valid JSON"),
        ("r.json", "", "holds no SWE-bench record"),
        ("r.jsonl", '{"instance_id": "a", "model_patch": "x"}', "holds no SWE-bench record"),
        ("r.parquet", "PAR1", "only JSON and JSON Lines"),
    ],
)
def test_a_file_without_records_is_refused(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(ConfigError, match=message):
        read_records(tmp_path / name)


def test_outside_a_clone_every_repository_is_taken(empty, imported):
    shutil.rmtree(empty.path / ".ber")

    result = imported(record(), record(repo="acme/other", instance_id="acme__other-1"))

    assert (result.exit_code, tasks(empty)) == (0, {ID, "acme__other-1"})
    task = written(empty)
    assert task["source"]["remote"] == "https://github.com/acme/calc.git"
    assert (task["environment"], "validation" in task) == ("auto", False)
    assert task["verify"]["command"] == "python -m pytest tests/test_calc.py"
    assert not any(HINT in path.read_text() for path in empty.folder.rglob("*") if path.is_file())
    assert empty.yb("list").output.count("not validated") == 2


def test_a_clone_takes_its_own_records_and_counts_the_others(empty, imported, own):
    def variant(number, **fields):
        return record(**own | {"instance_id": f"acme__calc-{number}"} | fields)

    result = imported(
        variant(7),
        variant(7),
        variant(7, problem_statement="Another"),
        variant(1, base_commit="b" * 40),
        variant(2, patch=own["patch"].replace("a - b", "a * b")),
        variant(3, test_patch=""),
        variant(4, test_patch=patch_of("notes.txt"), FAIL_TO_PASS=["gone.py::test"]),
        variant(5, FAIL_TO_PASS="test_sum"),
        variant(6, base_commit="main"),
        variant(8, instance_id="../../up"),
        *(record(repo="acme/other", instance_id=f"acme__other-{n}") for n in (1, 2)),
    )

    assert (result.exit_code, tasks(empty)) == (0, {ID})
    assert set(result.funnel) >= {
        "12 records were read",
        "-2 it is of another repository than this clone: acme__other-1, acme__other-2",
        f"-1 it repeats an earlier record: {ID}",
        f"-1 an earlier record, which differs, has the same 'instance_id': {ID}",
        "-1 the clone lacks its base commit. Run `git fetch`: acme__calc-1",
        "-1 its 'patch' does not apply to its base commit: acme__calc-2",
        "-1 it has no text in 'test_patch': acme__calc-3",
        "-1 no test runner is known for the files of its 'test_patch': acme__calc-4",
        "-1 its 'FAIL_TO_PASS' is not a list of tests: acme__calc-5",
        "-1 its 'base_commit' is not a commit id: acme__calc-6",
        "-1 its 'instance_id' cannot be the name of a task's folder: ../../up",
        "1 became a task",
    }
    assert (empty.folder / "tasks" / ID / "prompt.md").read_bytes().startswith(b"Sums are wrong\na")


def test_a_shallow_or_old_clone_is_known_by_its_remote(empty, imported):
    empty.repo.git("remote", "add", "origin", "https://github.com/Acme/calc.git")

    result = imported(record(), record(repo="acme/other", instance_id="acme__other-1"))

    assert (result.exit_code, tasks(empty)) == (1, set())
    assert "the clone lacks its base commit" in result.output


def test_a_second_import_keeps_edits_and_leaves_dropped_tasks_out(empty, imported):
    imported(*TWO)
    (prompt := empty.folder / "tasks" / ID / "prompt.md").write_text("Mine\n")
    empty.yb("drop", "acme__calc-8")

    result = imported(*TWO)

    assert (result.exit_code, tasks(empty), prompt.read_text()) == (0, {ID}, "Mine\n")
    assert f"-1 it is a task already: {ID}" in result.funnel
    assert "its task was removed" in result.output


def test_an_imported_task_validates_and_runs_like_any_other(empty, imported, own, project, pypi):  # noqa: F811
    pypi.publish_real_pytest()
    empty.repo.commit({"requirements.txt": "pytest\n"})
    broken_here = NEW_TEST + "\n\ndef test_in_neither_list():\n    assert False\n"
    own["base_commit"] = empty.repo.git("rev-parse", "HEAD")
    own["test_patch"] = empty.repo.patch({"tests/test_calc.py": broken_here})
    imported(record(**own))
    empty.evaluation({"tool": "reference"}, {"tool": "noop"})

    result = empty.yb("validate", "--sandbox", "none", "--repeat", 1)

    assert result.exit_code == 0, result.output
    project.run("--yb-sandbox", "none", path=".ber/bench").assert_outcomes(passed=1, failed=1)


def test_validation_refuses_a_task_whose_listed_test_does_not_pass_here(empty):
    needs_a_tool = NEW_TEST + "\n\ndef test_latex():\n    assert False, 'no latex'\n"
    file = empty.real_task(tests={"tests/test_calc.py": needs_a_tool})
    file.with_name("fail-to-pass.txt").write_text("[100%]\ntests/test_calc.py::test_latex\n")

    result = empty.yb("validate", "--sandbox", "none", "--repeat", 1)

    assert result.exit_code == 1
    assert "should make pass do not pass here: tests/test_calc.py::test_latex\n" in result.output
    assert "failed validation" in empty.read_task(file).why_skipped()


@pytest.mark.parametrize(
    ("listed", "reported"),
    [
        ("a.py::test_x[one", "a.py::test_x[one two]"),
        ("test_x", "sympy/tests/test_a.py::test_x"),
        ("test_x (app.tests.Case)", "app.tests.Case.test_x"),
        ("test_x (app.tests.Case.test_x)", "app.tests.Case.test_x"),
    ],
)
def test_each_form_of_a_listed_test_is_recognized(listed, reported, tmp_path):
    (tmp_path / "fail-to-pass.txt").write_text(f"{listed}\n")

    def status(**tests):
        results = TestResults(exit_code=0, ending="finished", **tests)
        run = Phase(Check.of(True, ""), tmp_path, results, ())
        return with_expected_tests(ValidationResult("valid", "", reference=run), tmp_path).status

    assert status(passed_tests=[reported]) == "valid"
    assert status(skipped_tests=[reported]) == "invalid"


def test_ids_select_records(empty, imported):
    assert "no record's 'instance_id' matches '*-9'" in imported(*TWO, ids=["*-9"]).output
    assert (imported(*TWO, ids=["*-8"]).exit_code, tasks(empty)) == (0, {"acme__calc-8"})


@pytest.mark.parametrize(
    ("repo", "changed", "listed", "ending"),
    [
        ("a/b", ["t/unittest_x.py", "t/data/y.py"], ["t/unittest_x.py::a[b"], "t/unittest_x.py"),
        ("a/b", ["b/tests/test_x.py", "b/tests/conftest.py"], ["test_bare"], "b/tests/test_x.py"),
        ("a/b", ["t/cases/x.txt"], ["t/test_cases.py::test[x]", "$(x).py::a"], "t/test_cases.py"),
        ("django/django", ["tests/a/models.py", "tests/a/tests.py"], ["A docstring."], "1 a.tests"),
        ("django/django", ["tests/a/urls.txt"], ["test_x (a.tests.A)"], "1 a"),
    ],
)
def test_the_command_names_files_and_no_test(empty, imported, repo, changed, listed, ending):
    imported(record(repo=repo, test_patch=patch_of(*changed), FAIL_TO_PASS=listed))

    start = "python -m pytest"
    if repo == "django/django":
        start = "python tests/runtests.py --settings test_sqlite --parallel"
    assert written(empty)["verify"]["command"] == f"{start} {ending}"
