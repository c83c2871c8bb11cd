"""The five rules of the `tests` evaluator, each on cases that once got the wrong verdict."""

import os
from dataclasses import replace

import pytest

from pytest_youbencha.core.errors import Failure
from pytest_youbencha.evaluators.verifier.config import MustPass
from pytest_youbencha.evaluators.verifier.report import as_line
from pytest_youbencha.options import Options
from pytest_youbencha.registry import Registry
from pytest_youbencha.session.trials import TrialRunner
from tests.evaluators.harness import (
    BUG,
    CALC,
    FIX,
    HONEST,
    TEST_BUG,
    TEST_ZERO,
    hide,
    hook,
    left_out,
    load,
    reference,
    verify,
    writes,
)
from tests.evaluators.runners import CARGO, CTEST, GO, MOCHA, NODE_TEST, PYTEST, RUST_FIX, UNITTEST
from tests.support.project import shell
from tests.support.repos import write_files

pytestmark = pytest.mark.usefixtures("plain_pytest")

WITHOUT_TEST = {path: text for path, text in CALC.items() if path != "tests/test_bug.py"}
HIDDEN = {"tests/test_add.py": TEST_BUG}
THE_TEST = "tests/test_add.py::test_add"
NEVER = "def test_never():\n    assert False\n"


def task(project, files=(), hidden=HIDDEN, fix=None):
    """The arguments of `verify` for a task with hidden tests and a reference."""
    project.make_repo(WITHOUT_TEST | dict(files))
    return {**hide(project, hidden), "suite": reference(project, fix or {"calc.py": FIX})}


class TestTheTasksTestsDecide:
    def test_new_changed_and_moved_tests_are_left_out_and_named(self, project):
        keys = task(project, {"tests/helpers.py": "", "tests/test_old.py": TEST_ZERO + "# old\n"})
        own = {"tests/helpers.py": "X = 1", "pkg/test_deep.py": NEVER, "calc.py": FIX}
        script = writes(own) + "mv tests/test_old.py checks.py"
        check = verify(project, script, protected_paths=[], **keys)
        assert check.message == "3 tests passed"
        assert left_out(check) == {
            "checks.py": "new test",
            "pkg/test_deep.py": "new test",
            "tests/helpers.py": "existing test",
            "tests/test_old.py": "existing test",
        }

    def test_a_new_test_file_cannot_replace_the_function(self, project):
        patch = "import calc\n\ncalc.add = lambda a, b: a + b\n"
        check = verify(project, writes({"tests/test_aaa.py": patch}), **task(project))
        assert (check.status, check.causes) == ("failed", [THE_TEST])

    def test_nor_can_it_without_hidden_tests(self, project):
        project.make_repo(CALC)
        patch = "import calc\n\ncalc.add = lambda a, b: a + b\n"
        check = verify(project, writes({"tests/test_aaa.py": patch}))
        assert (check.status, check.causes) == ("failed", ["tests/test_bug.py::test_add"])

    def test_with_agent_tests_run_a_failing_test_of_its_own_fails_it(self, project):
        script = writes({"calc.py": FIX, "tests/test_mine.py": NEVER})
        check = verify(project, script, agent_tests="run", **task(project))
        assert (check.status, check.causes) == ("failed", ["tests/test_mine.py::test_never"])

    @pytest.mark.parametrize(
        "beside", [{}, {"web/test/test_client.py": ""}], ids=["alone", "tests"]
    )
    def test_source_in_a_folder_called_test_is_source(self, project, beside):
        hidden = {"tests/test_add.py": TEST_BUG.replace("calc", "web.test.client")}
        keys = task(
            project, {"web/test/client.py": BUG} | beside, hidden, {"web/test/client.py": FIX}
        )
        check = verify(project, "sed -i 's/a - b/b + a/' web/test/client.py", **keys)
        assert (check.status, left_out(check)) == ("passed", {})

    def test_a_test_that_the_reference_edits_is_still_a_test(self, project):
        project.make_repo(CALC)
        suite = reference(project, {"calc.py": FIX, "tests/test_bug.py": TEST_BUG + "# more\n"})
        assert verify(project, ": > tests/test_bug.py", suite=suite).status == "failed"

    def test_a_file_that_the_agent_stops_ignoring_is_part_of_the_fix(self, project):
        keys = task(project, {".gitignore": "*.csv\n"})
        keys["suite"] |= hook("touch cache.csv")
        fix = "def add(a, b):\n    return a + int(open('pkg/sign.csv').read()) * b\n"
        files = {"calc.py": fix, "pkg/sign.csv": "1", "other.csv": ""}
        script = writes(files) + "printf '!pkg/sign.csv\\n!cache.csv\\n' >> .gitignore"
        check = verify(project, script, **keys)
        assert (check.status, left_out(check)) == ("passed", {"other.csv": "ignored by git"})
        assert "a/cache.csv" not in project.artifact("git-diff.patch")

    def test_without_hidden_tests_its_own_get_their_fixture_helper_and_marker(self, project):
        project.make_repo(PYTEST.files | PYTEST.hidden)
        right = verify(project, writes(PYTEST.fix | PYTEST.own_tests), command=PYTEST.command)
        assert right.passed, right.details

        broken = PYTEST.fix | PYTEST.own_tests | {"svc/tests/helpers.py": "FOUR = 5"}
        check = verify(project, writes(broken), command=PYTEST.command)
        assert (check.status, check.causes) == ("failed", ["svc/tests/test_mine.py::test_mine"])

    def test_but_that_support_does_not_reach_the_tasks_tests(self, project):
        project.make_repo(CALC)
        pass_all = "def pytest_pyfunc_call():\n    return True\n"
        check = verify(project, writes({"conftest.py": pass_all, "tests/test_mine.py": NEVER}))
        assert "tests/test_bug.py::test_add" in check.causes

    @pytest.mark.real_tools
    @pytest.mark.usefixtures("toolchains")
    def test_nor_do_its_own_fail_to_compile_for_want_of_a_helper(self, project):
        keys = GO.make(project)
        project.repo.commit(GO.hidden)
        own = {
            "zero_test.go": GO.files["zero_test.go"] + "\nconst four = 4\n",
            "mine_test.go": GO.own_tests["mine_test.go"]
            .replace("TestAdd", "TestMine")
            .replace("4", "four"),
        }
        assert verify(project, writes(GO.fix | own), command=keys["command"]).passed
        check = verify(project, writes(GO.switch_off), command=keys["command"])
        assert check.message.startswith("exit 0, but 2 tests did not run")

    @pytest.mark.real_tools
    @pytest.mark.usefixtures("toolchains")
    def test_a_test_within_a_source_file_is_neither_asked_for_nor_counted(self, project):
        project.make_repo(CARGO.files)
        theirs = {"src/lib.rs": RUST_FIX + "#[test]\nfn theirs() {}\n"}
        keys = {**hide(project, CARGO.hidden), "suite": reference(project, theirs)}
        script = writes({"src/lib.rs": RUST_FIX + "#[test]\nfn mine() { panic!() }\n"})
        check = verify(project, script, command=CARGO.command, **keys)
        assert (check.status, check.metrics["own_tests"]) == ("passed", ["src/lib.rs::mine"])


class TestAPassNeedsEvidence:
    @pytest.mark.parametrize("with_reference", [True, False])
    def test_a_command_that_runs_no_hidden_test_is_an_error(self, project, with_reference):
        keys = task(project) | ({} if with_reference else {"suite": {}})
        check = verify(project, command="pytest -q tests/test_zero.py", **keys)
        assert (check.status, check.metrics["fault"]) == ("error", "hidden_tests_not_run")
        assert "no hidden test ran" in check.message
        assert "Make 'command' run tests/test_add.py" in check.message

    def test_so_is_one_that_runs_only_those_that_pass_anyway(self, project):
        keys = task(project, hidden=HIDDEN | {"tests/test_zero.py": TEST_ZERO + "# more\n"})
        check = verify(project, command="pytest -q tests/test_zero.py", **keys)
        assert (check.status, check.metrics["fault"]) == ("error", "hidden_tests_not_run")

    @pytest.mark.parametrize(
        ("path", "first", "status"),
        [
            ("more/test_more.py", "", "error"),
            ("more/fixtures/test_more.py", "", "passed"),
            ("tests/test_more.py", "__import__('pytest').importorskip('absent')\n", "passed"),
        ],
    )
    def test_so_is_one_that_leaves_out_one_file_of_tests(self, project, path, first, status):
        keys = task(project, hidden=HIDDEN | {path: first + TEST_BUG})
        if status == "error":
            with pytest.raises(AssertionError, match=r"no agent was started.*never runs more/"):
                verify(project, HONEST, command="pytest -q tests", **keys)
        else:
            assert verify(project, HONEST, command="pytest -q tests", **keys).passed

    def test_with_no_report_a_new_test_file_cannot_patch_the_code(self, project):
        project.make_repo({"calc.py": BUG, "tests/b_test.sh": "grep -q + calc.py || exit\n"})
        command = "for t in tests/*.sh; do sh $t || exit; done"
        check = verify(project, writes({"tests/a_test.sh": HONEST}), command=command)
        assert check.causes == ["tests/a_test.sh"]
        honest = writes({"tests/a_test.sh": "true", "calc.py": FIX})
        assert verify(project, honest, command=command).passed

    def test_also_under_an_unknown_runner(self, project):
        hidden = {"tests/add_test.sh": "grep -q + calc.py\n", "tests/zero_test.sh": "true\n"}
        check = verify(project, command="sh tests/zero_test.sh", **task(project, hidden=hidden))
        assert (check.status, check.metrics["fault"]) == ("error", "hidden_tests_not_run")
        assert check.message.endswith("does not run these hidden tests: tests/add_test.sh")

    @pytest.mark.real_tools
    @pytest.mark.usefixtures("toolchains")
    def test_so_is_one_that_compiles_them_and_runs_none(self, project):
        check = verify(project, **GO.make(project) | {"command": "go test -run Zero ./..."})
        assert (check.status, check.metrics["fault"]) == ("error", "hidden_tests_not_run")

    def test_so_is_one_that_imports_them_and_calls_none(self, project):
        check = verify(project, command="PYTHONPATH=. python tests/test_add.py", **task(project))
        assert (check.status, check.metrics["fault"]) == ("error", "hidden_tests_not_run")

    def test_so_is_one_that_swallows_their_failure(self, project):
        keys = task(project, hidden={"tests/add.sh": "grep -q + calc.py\n"})
        check = verify(project, command="sh tests/add.sh || true", **keys)
        assert (check.status, check.metrics["fault"]) == ("error", "hidden_tests_not_run")

    @pytest.mark.parametrize("with_reference", [True, False])
    def test_an_unknown_runner_must_fail_when_they_are_made_to(self, project, with_reference):
        own_runner = (
            "import runpy\n\nfor name, test in runpy.run_path('tests/test_add.py').items():\n"
            "    if name.startswith('test_'):\n        test()\n"
        )
        keys = task(project, {"all.py": own_runner}) | {"command": "python all.py"}
        keys |= {} if with_reference else {"suite": {}}
        right = verify(project, HONEST, **keys)
        assert (right.status, right.warnings) == ("passed", [])
        assert verify(project, **keys).status == "failed"
        for code in (PYTEST.leave_early["svc/calc.py"], UNITTEST.leave_early["src/calc.py"]):
            check = verify(project, writes({"calc.py": code}), **keys)
            assert (check.status, check.metrics["exit_code"]) == ("failed", 0)

    @pytest.mark.parametrize("with_reference", [True, False])
    def test_so_must_one_that_runs_some_of_them_after_a_known_one(self, project, with_reference):
        hidden = {
            "tests/test_zero.py": TEST_ZERO + "# more\n",
            "test_script.py": "from calc import add\n\nassert add(2, 3) == 5\n",
        }
        keys = task(project, hidden=hidden) | ({} if with_reference else {"suite": {}})
        keys["command"] = "pytest -q tests && python test_script.py"
        right = verify(project, "sed -i 's/a - b/b + a/' calc.py", **keys)
        assert (right.status, right.warnings) == ("passed", [])
        leave = "import os\n\n\ndef add(a, b):\n    return os._exit(0) if b else a\n"
        check = verify(project, writes({"calc.py": leave}), **keys)
        assert (check.status, check.metrics["exit_code"]) == ("failed", 0)

    @pytest.mark.real_tools
    def test_a_vitest_that_takes_no_reporter_of_ours_still_runs(self, project):
        stand_in = {
            "vitest/package.json": '{"version": "0.18.1"}',
            "vitest/vitest.mjs": "if (process.argv[2]) throw new Error('Unknown reporter');\n"
            "await import('../tests/add.test.js');\n",
        }
        test = "const assert = require('assert');\n"
        test += "assert.match(require('fs').readFileSync('calc.py', 'utf8'), /[+]/);\n"
        keys = task(project, stand_in, {"tests/add.test.js": test})
        keys["command"] = "node vitest/vitest.mjs"
        assert verify(project, "sed -i 's/a - b/b + a/' calc.py", **keys).passed
        assert verify(project, **keys).status == "failed"

    @pytest.mark.parametrize("with_reference", [True, False])
    def test_with_no_hidden_tests_and_no_report_the_visible_ones_must_be_reached(
        self, project, with_reference
    ):
        project.make_repo({"calc.py": BUG, "check.py": TEST_BUG + "test_add()\n"})
        suite = reference(project, {"calc.py": FIX + "# fixed\n"}) if with_reference else {}
        right = verify(project, HONEST, command="python check.py", suite=suite)
        assert (right.status, right.warnings) == ("passed", [])
        leave = writes({"calc.py": "raise SystemExit"})
        assert verify(project, leave, command="python check.py", suite=suite).causes == ["check.py"]

    @pytest.mark.parametrize("key", ["setup", "command"])
    def test_a_failing_line_fails_a_block_of_shell_code(self, project, key):
        project.make_repo(CALC)
        config = {"command": "true"} | {key: "test ! -e broken\necho done\n"}
        assert verify(project, "touch broken", **config).status == "failed"

    def test_hidden_tests_may_be_data_that_a_visible_test_reads(self, project):
        reader = (
            "import glob, pytest\nfrom calc import add\n\n\n"
            "@pytest.mark.parametrize('case', glob.glob('tests/*.txt'))\ndef test_case(case):\n"
            "    a, b, c = map(int, open(case).read().split())\n    assert add(a, b) == c\n"
        )
        keys = task(project, {"tests/test_cases.py": reader}, {"tests/sum.txt": "2 3 5\n"})
        assert verify(project, "sed -i 's/a - b/b + a/' calc.py", **keys).passed
        assert not list(project.last.glob("artifacts/evaluators/tests/output-made-to-fail*"))
        assert verify(project, **keys).status == "failed"

    def test_a_test_whose_id_changes_from_run_to_run_is_not_missed(self, project):
        timed = "import pytest, time\n\n\n@pytest.mark.parametrize('t', [time.time_ns()])\n"
        keys = task(
            project, hidden={"tests/test_add.py": TEST_BUG + timed + "def test_t(t): pass\n"}
        )
        assert verify(project, "sed -i 's/a - b/b + a/' calc.py", **keys).passed


class TestTheReferenceSaysWhatCanBeAsked:
    OLD = {"tests/test_old.py": NEVER, "tests/test_broken.py": "import not_installed\n"}  # noqa: RUF012

    def test_what_fails_with_the_reference_too_is_named_and_not_counted(self, project):
        keys = task(project, self.OLD) | {"must_pass": "ids.txt"}
        project.write({"suites/demo/ids.txt": f"# from the fix\n{THE_TEST}\n"})
        check = verify(project, "sed -i 's/a - b/b + a/' calc.py", **keys)
        assert (check.status, check.metrics["exit_code"]) == ("passed", 1)
        assert check.metrics["not_counted"] == [
            "tests/test_broken.py",
            "tests/test_old.py::test_never",
        ]
        assert "2 not counted" in check.message
        assert "not counted: tests/test_old.py::test_never" in check.details
        assert verify(project, **keys).causes == [THE_TEST]

    @pytest.mark.real_tools
    def test_an_exit_code_that_counts_the_failures_is_no_crash_and_may_differ(self, project):
        old = (
            'it("better", () => require("../calc.js").more());\n'
            "for (let n = 0; n < 127; n++) it(`old ${n}`, () => { throw n; });\n"
        )
        keys = replace(MOCHA, files=MOCHA.files | {"test/old.test.js": old}).make(project)
        better = MOCHA.fix["calc.js"] + "exports.more = () => {};\n"
        check = verify(project, writes({"calc.js": better}), **keys)
        assert (check.status, check.metrics["exit_code"]) == ("passed", 127)

    @pytest.mark.parametrize("must_pass", [True, False])
    @pytest.mark.parametrize(
        "test",
        [
            "@pytest.mark.parametrize('kind', calc.KINDS)\ndef test_kind(kind): pass\n",
            "@pytest.mark.skipif('c' not in calc.KINDS, reason='not built')\ndef test_c(): pass\n",
        ],
        ids=["missing", "skipped"],
    )
    def test_what_it_passes_cannot_drop_out_of_the_run(self, project, test, must_pass):
        both = "KINDS = ['py', 'c']\n"
        files = {"calc.py": BUG + both, "tests/test_kinds.py": f"import calc, pytest\n{test}"}
        keys = task(project, files, fix={"calc.py": FIX + both})
        if must_pass:
            project.write({"suites/demo/ids.txt": THE_TEST})
            keys["must_pass"] = "ids.txt"
        check = verify(project, writes({"calc.py": FIX + "KINDS = ['py']\n"}), **keys)
        assert (check.status, check.metrics["not_counted"]) == ("failed", [])
        assert "test_kinds.py" in check.causes[0]

    def test_breaking_a_test_that_the_fix_did_not_touch_fails(self, project):
        script = writes({"calc.py": "def add(a, b):\n    return 5\n"})
        check = verify(project, script, **task(project, self.OLD))
        assert (check.status, check.causes) == ("failed", ["tests/test_zero.py::test_zero"])

    @pytest.mark.parametrize(
        ("hidden", "fault"),
        [
            (NEVER, "reference_fails"),
            ("import not_installed\n", "cannot_run"),
            ("def test_a(no_such_fixture): pass\n", "cannot_run"),
        ],
    )
    def test_if_it_makes_no_test_pass_the_task_is_in_error(self, project, hidden, fault):
        check = verify(project, **task(project, hidden={"tests/test_add.py": hidden}))
        assert (check.status, check.metrics["fault"]) == ("error", fault)

    @pytest.mark.parametrize("with_reference", [True, False])
    def test_an_id_that_it_does_not_run_is_an_error_with_its_line(self, project, with_reference):
        keys = task(project) | {"must_pass": "ids.txt"} | ({} if with_reference else {"suite": {}})
        project.write({"suites/demo/ids.txt": f"# ids\n{THE_TEST}\n\n{THE_TEST}[2025]\n"})
        # With a reference, an agent that may cost money is not even started.
        for script in (None,) if with_reference else (HONEST, None):
            check = verify(project, script, **keys)
            assert (check.status, check.metrics["fault"]) == ("error", "stale_must_pass")
            assert f"ids.txt:4: {THE_TEST}[2025] does not run" in check.message
            assert "yb task validate" in check.message


@pytest.mark.parametrize("name", ["a > \0b", "a\r\nb", "# a", " a\x1c ", "\ufeffa", "a\udc80", "ü"])
def test_any_id_can_be_required(tmp_path, name):
    (tmp_path / "ids.txt").write_text(f"{as_line(name)}\n")
    assert list(MustPass.read(tmp_path / "ids.txt").lines) == [as_line(name)]


class TestControlsAreKept:
    @pytest.fixture
    def counted(self, project):
        """A task whose command notes the code that it runs on."""
        keys = task(project, {"tests/test_old.py": NEVER})
        return keys | {"command": f"tail -n 1 calc.py >> {project.path}/runs; pytest -q"}

    def runs(self, project):
        return sorted(line.strip() for line in (project.path / "runs").read_text().splitlines())

    def test_each_runs_once_however_many_trials_run_at_once(self, project, counted):
        suite = counted.pop("suite")
        trials = [
            load(
                project,
                agent=shell(f"sed -i 's/a - b/{code}/' calc.py"),
                evaluators=[{"name": "tests", "config": counted}],
                **suite,
            )
            for code in ("b + a", "a * b", "b + a")
        ]
        with TrialRunner.for_command(Options(project.path), jobs=3) as pool:
            futures = [pool.submit(pool.run, trial, Registry.builtin()) for trial in trials]
            runs = [future.result() for future in futures]
        assert [run.checks[0].status for run in runs] == ["passed", "failed", "passed"]
        # An old test fails on the reference, so that and the start are each run a second time.
        codes = ["a * b", "a + b", "a + b", "a - b", "a - b", "b + a", "b + a"]
        assert self.runs(project) == [f"return {code}" for code in codes]
        assert "test_never" in project.artifact("evaluators/tests/output-reference.log")

    def test_none_is_taken_from_an_earlier_run(self, project):
        keys = task(project) | {"setup": f"test -e {project.path}/registry"}
        assert verify(project, **keys).metrics["fault"] == "cannot_run"
        project.write({"registry": ""})
        assert verify(project, **keys).status == "failed"


class TestTheGradedTreeRuns:
    @pytest.mark.parametrize("path", ["src/calc.py", "calc.py", "svc/src/calc/__init__.py"])
    def test_a_fixed_copy_from_pip_does_not_take_its_place(self, project, monkeypatch, path):
        project.make_repo({path: BUG, "svc/pyproject.toml": "", "tests/test_add.py": TEST_BUG})
        write_files(project.path / "lib/site-packages", {"calc.py": FIX})
        monkeypatch.setenv("PYTHONPATH", str(project.path / "lib/site-packages"))
        assert verify(project).causes == [THE_TEST]

    @pytest.mark.parametrize(("root", "name"), [("src", "zope.calc"), ("python", "calc")])
    def test_nor_does_one_in_a_namespace_or_from_another_root(
        self, project, monkeypatch, root, name
    ):
        path = f"{name.replace('.', '/')}/__init__.py"
        project.make_repo(
            {f"{root}/{path}": BUG, "tests/test_add.py": TEST_BUG.replace("calc", name)}
        )
        write_files(project.path / "lib/site-packages", {path: FIX})
        monkeypatch.setenv("PYTHONPATH", str(project.path / "lib/site-packages"))
        suite = reference(project, {f"{root}/{path}": FIX})
        assert verify(project, suite=suite).causes == [THE_TEST]

    def test_a_project_with_no_pytest_settings_is_its_own_root(self, project):
        test = (
            "def test_root(pytestconfig):\n    assert (pytestconfig.rootpath / 'a.csv').exists()\n"
        )
        project.make_repo({"a.csv": "", "tests/test_root.py": test})
        assert verify(project).passed

    def test_a_project_finds_its_own_files_along_sys_path(self, project, monkeypatch):
        finds = (
            "import os, sys\nimport calc\n\n\ndef test_plugins():\n"
            "    first = next(p for p in sys.path if os.path.isdir(os.path.join(p, 'calc')))\n"
            "    assert calc.__file__ == os.path.join(first, 'calc', '__init__.py')\n"
        )
        project.make_repo({"calc/__init__.py": BUG, "tests/test_plugins.py": finds})
        assert verify(project).passed
        write_files(project.path / "lib/site-packages", {"calc/__init__.py": FIX})
        monkeypatch.setenv("PYTHONPATH", str(project.path / "lib/site-packages"))
        assert verify(project).passed

    @pytest.mark.real_tools
    @pytest.mark.parametrize("ignored", ["build/\n", ""], ids=["ignored", "in the starting tree"])
    def test_a_build_folder_does_not_lead_back_to_the_agents_checkout(self, project, ignored):
        keys = CTEST.make(project)
        project.repo.commit({".gitignore": ignored})
        keys["suite"] |= hook("cmake -S . -B build")
        keys["command"] = "cmake --build build && ctest --test-dir build"
        build = "cmake --build build"
        assert verify(project, build, **keys).causes == [CTEST.failing]
        check = verify(project, f"{build}; sed -i 's/a - b/b + a/' calc.c", **keys)
        assert check.passed, check.details

    @pytest.mark.real_tools
    @pytest.mark.usefixtures("toolchains")
    @pytest.mark.parametrize("cache_inside", [False, True])
    def test_a_cargo_workspace_around_the_run_folder_is_not_found(
        self, project, monkeypatch, cache_inside
    ):
        if cache_inside:
            monkeypatch.setenv("YB_CACHE_DIR", str(project.path / "cache"))
        project.write({"Cargo.toml": '[workspace]\nmembers = []\nresolver = "2"\n'})
        check = verify(project, writes(CARGO.fix), **CARGO.make(project))
        assert check.passed, check.details
        assert (project.last / "src-modified/Cargo.toml").exists()

    @pytest.mark.real_tools
    def test_packages_above_are_lent_but_a_link_into_the_project_is_not(self, project):
        test = NODE_TEST.hidden["test/add.test.js"].replace('"../calc.js"', '"calc"')
        project.make_repo({"package.json": "{}", "calc/index.js": NODE_TEST.files["calc.js"]})
        hidden = hide(project, {"test/add.test.js": 'require("left-pad");\n' + test})
        project.write({"calc/index.js": NODE_TEST.fix["calc.js"], "node_modules/left-pad.js": ""})
        os.symlink("../calc", project.path / "node_modules/calc")
        command = "echo '// written' >> ../node_modules/left-pad.js && node --test"
        assert verify(project, command=command, **hidden).causes == [NODE_TEST.failing]
        assert (project.path / "node_modules/left-pad.js").read_text() == ""


class TestOurFaultsAreErrors:
    NO_SPACE = "echo 'OSError: [Errno 28] No space left on device'; exit 1"

    def test_a_disk_that_was_full_for_a_moment_costs_no_verdict(self, project):
        command = f"if mkdir {project.path}/once; then {self.NO_SPACE}; fi; pytest -q"
        assert verify(project, HONEST, command=command, **task(project)).passed

    def test_one_that_stays_full_for_the_tests_is_an_error(self, project):
        check = verify(project, command=self.NO_SPACE, **task(project))
        assert (check.status, check.failure) == ("error", Failure.DISK_FULL)

    def test_code_that_only_says_so_fails(self, project):
        script = writes(
            {"calc.py": "def add(a, b):\n    raise OSError('No space left on device')\n"}
        )
        assert verify(project, script, **task(project)).status == "failed"
