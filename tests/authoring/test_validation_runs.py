"""Validation and harvest run no more than their evidence needs."""

from types import SimpleNamespace

import pytest

from pytest_youbencha.authoring.recipe.prove import Prover
from pytest_youbencha.authoring.validation.validity import SingleRun
from pytest_youbencha.environments import cache
from pytest_youbencha.formats.berbench.bench import Bench
from tests.environments.conftest import pypi  # noqa: F401
from tests.environments.support import commit_on
from tests.support.bench import BROKEN, BY_GREP, FIX, OLD_TEST, PYTEST, BenchProject
from tests.support.repos import GIT_ENV
from tests.support.sandboxes import require_backend


@pytest.fixture
def bench(project):
    return BenchProject(project.path)


def validated(bench, fix):
    bench.yb("create", "--commit", bench.repo.commit(fix), "--id", "t")
    return bench.yb("validate", "--sandbox", "none").output


def harvest(bench, *args):
    result = bench.yb("harvest", "--sandbox", "none", "--offline", "-j", 1, *args)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture
def runs(bench, tmp_path):
    """Returns a function that gives the numbers of runs of the whole suite and of some files."""
    log = tmp_path / "runs"
    bench.repo.commit({"check.sh": f'printf $# >> {log}\n{PYTEST} "$@"\n'})
    bench.config(verify={"command": "sh check.sh {tests}"})
    return lambda: (log.read_text().count("0"), log.read_text().count("1"))


def test_the_whole_suite_runs_once_on_each_side(bench, runs):
    bench.repo.commit({"tests/test_other.py": "def test_other(): pass\n"})

    assert "t: valid" in validated(bench, FIX)

    assert runs() == (2, 3)
    assert "test_other" in (bench.folder / "tasks/t/must-pass.txt").read_text()


def test_tests_that_pass_without_the_fix_cost_no_run_of_the_whole_suite(bench, runs):
    output = validated(bench, {"calc.py": f"{BROKEN}X = 1\n", "tests/test_calc.py": OLD_TEST * 2})

    assert ("the tests pass without the fix" in output, runs()[0]) == (True, 0)


def test_a_failure_that_the_whole_suite_hides_makes_no_task(bench, runs):
    bench.repo.commit({"tests/test_a.py": "import calc\ncalc.add = int.__add__\n"})

    assert "t: invalid: the tests pass without the fix" in validated(bench, FIX)


def test_an_id_that_changes_outside_the_hidden_tests_is_not_required(bench, runs):
    mark = "import pytest, uuid\n@pytest.mark.parametrize('n', [uuid.uuid4().hex])\n"
    bench.repo.commit({"tests/test_other.py": f"{mark}def test_other(n): pass\n"})

    assert "t: valid" in validated(bench, FIX)

    assert "test_other" not in (bench.folder / "tasks/t/must-pass.txt").read_text()


def test_a_flaky_suite_is_given_up_after_two_tasks(bench, tmp_path):
    whole = tmp_path / "whole"
    # With the fix, the whole suite fails in every other run.
    unsteady = f"echo >> {whole}; [ $(($(wc -l < {whole}) % 2)) = 0 ] || exit 1"
    script = (
        f"for test in ${{@:-tests/*.sh}}; do sh $test || exit 1; done\n[ $1 ] || {{ {unsteady}; }}"
    )
    bench.repo.commit({"check.sh": script})
    bench.config(verify={"command": "sh check.sh {tests}"})
    for name in "abc":
        fix = {f"{name}.txt": "fixed\n", f"tests/{name}.sh": f"grep -q fixed {name}.txt\n"}
        bench.yb("create", "--commit", bench.repo.commit(fix), "--id", name)

    output = bench.yb("validate", "--sandbox", "none").output

    assert "3 valid" in output
    assert output.count("since with the whole suite, with the reference the results differ") == 2
    assert output.count("since the whole suite was flaky for earlier tasks") == 1


@pytest.mark.parametrize(("share_done", "is_slow"), [(0.2, True), (0.3, False), (0, False)])
def test_slow_tests_prove_a_recipe_and_forecast_the_whole_suite(bench, share_done, is_slow):
    bench.config(verify={"command": "pytest {tests}"})
    bench.repo.commit(FIX)
    cut_off = SingleRun("still running", passed=2, timed_out=True, share_done=share_done)
    limits = []

    def run_once(task):
        limits.append(task.values.verify.timeout)
        return cut_off

    prover = Prover(Bench.at(bench.folder), "HEAD", SimpleNamespace(run_once=run_once), print)

    proven = prover.prove(prover.candidates())
    unfit = prover.whole_suite(proven)

    assert (proven.run.problem, limits) == ("", [120, 30])
    assert ("20% of its tests ran in 30s" in unfit.get("pytest", "")) == is_slow == bool(unfit)


@pytest.mark.parametrize(
    ("setup", "check"),
    [([], '[ $(stat -fc %T "$TMPDIR") = tmpfs ]'), (['touch "$TMPDIR/f"'], 'test -f "$TMPDIR/f"')],
)
def test_temporary_files_are_in_memory_unless_a_setup_shares_them(bench, monkeypatch, setup, check):
    require_backend("bubblewrap", monkeypatch)
    place = '[ "$TMPDIR" = /tmp ]' if setup else '[ "$TMPDIR" != /tmp ]'
    tests = {"tests/check.sh": f"{place} && {check} && {BY_GREP}\n"}
    bench.real_task(tests=tests, command="sh tests/check.sh", setup=setup)

    output = bench.yb("validate", "--sandbox", "bubblewrap", "--repeat", 1).output

    assert ("one: valid" in output, "an agent cannot" in output) == (True, False)


def test_an_agents_run_of_the_tests_has_the_build_and_the_services(bench):
    service = {"start": "touch up; exec sleep 600", "ready": "test -f up"}
    bench.repo.commit({".gitignore": "up\nbuilt.py\n"})
    bench.config(environment={"build": ["cp calc.py built.py"], "services": [{"db": service}]})
    tests = {"tests/check.sh": f"test -f up && {BY_GREP.replace('calc', 'built')}\n"}
    bench.real_task(tests=tests, command="sh tests/check.sh")

    assert "one: valid" in bench.yb("validate", "--sandbox", "none").output


@pytest.mark.real_tools
def test_fixes_share_the_packages_of_a_later_day_unless_they_need_their_own(
    bench,
    project,
    pypi,  # noqa: F811
    monkeypatch,
):
    monkeypatch.setitem(GIT_ENV, "GIT_COMMITTER_DATE", "2023-01-01T12:00:00Z")
    bench.repo.git("rm", "tests/test_calc.py")
    bench.repo.commit({"requirements.txt": "dep\n"})
    bench.config(environment="auto", verify={"command": "sh {tests}"})
    needs_old = "python -c 'import dep; assert dep.VERSION == \"1.0\"'"
    fixes = {}
    for name, date, more in (
        ("old", "2023-12-01", needs_old),
        ("any", "2023-12-20", "true"),
        ("new", "2024-01-20", "true"),
    ):
        files = {
            f"{name}.txt": "fixed\n",
            f"tests/{name}.sh": f"grep -q fixed {name}.txt && {more}",
        }
        fixes[name] = commit_on(date, bench.repo, files, monkeypatch, "The page lacks a word")[:8]

    harvest(bench, "--count", 3, "--repeat", 1)

    old, shared, new = (
        (bench.folder / "tasks" / task / "installed.txt").read_text() for task in fixes.values()
    )
    assert ("python dep 1.0" in old, "python dep 2.0" in shared, shared) == (True, True, new)
    bench.evaluation({"tool": "reference"})
    project.run("--yb-sandbox", "none", path=".ber/bench").assert_outcomes(passed=3)
    assert len(list(cache.entries())) == 2
