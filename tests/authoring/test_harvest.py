import json
import os

import pytest
import yaml

from pytest_youbencha.authoring.commands import on_the_path
from pytest_youbencha.authoring.harvest.init import init_bench
from pytest_youbencha.authoring.history import History
from tests.support.bench import BROKEN, FIX, FIXED, NEW_TEST, SMOKE
from tests.support.repos import Repo, git, write_files


def merge(repo, name, commits, message):
    repo.git("checkout", "-q", "-b", name)
    for files, text in commits:
        repo.commit(files, text)
    repo.git("checkout", "-q", "-")
    repo.git("merge", "-q", "--no-ff", "-m", message, name)
    return repo.git("rev-parse", "HEAD")


def change(n):
    return {f"m{n}.py": "x = 1\n", f"tests/test_m{n}.py": "def test(): pass\n"}


def scanned(bench, *args):
    return {found["title"]: found for found in json.loads(bench.yb("scan", "--json", *args).stdout)}


def task_of(bench, name):
    return yaml.safe_load((bench.folder / "tasks" / name / "task.yaml").read_text())


def text_of(bench, name):
    return (bench.folder / "tasks" / name).read_text()


@pytest.mark.parametrize(
    ("remote", "expected"),
    [
        ("git@github.com:acme/widgets.git", ("github", "github.com", "acme", "widgets")),
        ("https://u:secret@gitlab.com/a/b/c.git", ("gitlab", "gitlab.com", "a/b", "c")),
        ("ssh://git@code.example.org:2222/a/1.10", (None, "code.example.org", "a", "1.10")),
        (
            "http://gitlab.example.org:8080/a/b/",
            ("gitlab", "http://gitlab.example.org:8080", "a", "b"),
        ),
    ],
)
def test_init_reads_the_forge_from_the_remote_and_keeps_no_login(empty, remote, expected):
    empty.repo.git("remote", "add", "origin", remote)
    config = init_bench(empty.path / "tests")[0]
    source = yaml.safe_load(config.read_text())["source"]
    assert tuple(source.get(key) for key in ("provider", "host", "owner", "repo")) == expected
    assert "secret" not in config.read_text()
    assert empty.check(config).warnings == []


def test_init_writes_an_evaluation_that_loads_and_replaces_nothing(empty):
    assert empty.path / SMOKE in init_bench(empty.path)
    empty.task()
    assert list(empty.setups()) == ["reference"]
    assert init_bench(empty.path) == []


def test_commands_outside_a_project_say_how_to_start_one(empty):
    assert "is not in a git repository" in empty.yb("scan").output
    assert "there are no tasks yet" in empty.yb("list").output
    empty.folder.rmdir()
    result = empty.yb("scan")
    assert (result.exit_code, "yb init --bench" in result.output) == (2, True)


class TestScan:
    def test_finds_every_style_of_merge_with_its_number(self, empty):
        repo = empty.repo
        repo.commit(change(1), "Squashed (#11)")
        commits = [({"m2.py": "x\n"}, "Code"), (change(2), "Test")]
        merge(repo, "a", commits, "Merge pull request #12 from fork/a\n\nMerged")
        gitlab = "Merge branch 'b' into 'main'\n\nOn GitLab\n\nSee merge request a/b!13"
        merge(repo, "b", [(change(3), "Work")], gitlab)
        merge(repo, "stable", [(change(4), "Backport (#14)")], "Merge branch 'stable'")
        repo.commit(change(5), "Pushed, see #99")
        merge(repo, "c", [(change(6), "Work")], "Merge commit from fork\n\nAn advisory")
        found = scanned(empty)
        assert {t: f["pull_request"] for t, f in found.items() if not f["rejected"]} == {
            "An advisory": None,
            "Pushed, see #99": None,
            "Backport (#14)": 14,
            "On GitLab": 13,
            "Merged": 12,
            "Squashed (#11)": 11,
        }
        assert (found["Merged"]["tests"], found["Merged"]["lines"]) == (["tests/test_m2.py"], 1)
        assert "other pull requests" in found["Merge branch 'stable'"]["rejected"]
        assert len(found) == 8

    def test_gives_a_reason_for_each_rejection(self, empty):
        reasons = {
            "it changes no test": {"calc.py": FIXED},
            "only tests": {"tests/test_calc.py": NEW_TEST, "CHANGELOG.md": "x\n"},
            "tests and documentation": {"tests/test_a.py": "x\n", "README.md": "x\n"},
            "adds no line to a test": {"tests/test_a.py": None, "calc.py": BROKEN},
            "more than 2 code files": change(1) | {"a.py": "", "b.py": ""},
            "more than 9 lines": change(2) | {"big.py": "x\n" * 9},
        }
        for reason, files in reasons.items():
            empty.repo.commit(files, reason)
        empty.repo.commit(change(3), 'Revert "it"')
        empty.yb("create", "--commit", empty.repo.commit(change(4), "Taken\x1b[2J"), "--id", "t")
        found = scanned(empty, "--max-files", 2, "--max-lines", 9)
        expected = {'Revert "it"': "revert", "Taken\x1b[2J": "the task t", "Start": "no parent"}
        for title, reason in (expected | {reason: reason for reason in reasons}).items():
            assert reason in found[title]["rejected"]
        printed = empty.yb("scan").output
        assert "2 of 9 changes could be tasks" in printed
        assert "it is a revert" in printed


class TestCreateFromACommit:
    def test_splits_the_change_so_that_both_patches_give_the_fix(self, empty):
        odd = {
            "tests/da ta/é[1].bin": b"\0\xff",
            "crlf.txt": b"a\r\n",
            os.fsdecode(b"\xff.py"): "x",
        }
        base = empty.repo.commit({"old.py": "x\n"})
        fix = empty.repo.commit(FIX | odd | {"old.py": None, "CHANGELOG.md": "Fixed\n"}, "Fix it")
        result = empty.yb("create", "--commit", "HEAD")
        assert (result.exit_code, "left out: CHANGELOG.md" in result.output) == (0, True)
        task = task_of(empty, fix[:8])
        assert task["source"] == {"base_commit": base, "fix_commit": fix}
        assert task["verify"]["protected_paths"] == ["tests/"]
        assert task["verify"]["command"] == "python3 -m pytest -q"
        assert "test_sum" not in text_of(empty, f"{fix[:8]}/reference.patch")
        empty.repo.git("read-tree", base)
        for patch in ("tests.patch", "reference.patch"):
            empty.repo.git("apply", "--cached", empty.folder / "tasks" / fix[:8] / patch)
        assert empty.repo.git("diff", "--cached", "--name-only", fix) == "CHANGELOG.md"

    def test_follows_the_projects_patterns(self, empty):
        empty.config(harvest={"test_patterns": ["**/*_check.go"], "noise_patterns": ["*.lock"]})
        empty.repo.commit({"p/a.go": "a", "p/a_check.go": "b", "x.lock": "c", "CHANGELOG.md": "d"})
        command = "check {tests} ${HOME}"
        output = empty.yb("create", "--commit", "HEAD", "--id", "t", "--command", command).output
        assert "reference: CHANGELOG.md, p/a.go\n  left out: x.lock" in output
        verify = task_of(empty, "t")["verify"]
        assert verify["protected_paths"] == ["p/a_check.go"]
        assert verify["command"] == "check p/a_check.go ${HOME}"

    def test_the_prompt_keeps_the_words_and_drops_what_points_to_the_fix(self, empty):
        empty.repo.git("remote", "add", "origin", "https://me:secret@github.com/acme/widgets")
        message = (
            "Adding subtracts\n\nSee https://github.com/acme/widgets/pull/7.\nSigned-off-by: x"
        )
        merge(empty.repo, "a", [(FIX, message)], "Merge pull request #7 from fork/a\n\nFix add")
        empty.yb("create", "--commit", "HEAD")
        assert text_of(empty, "7/prompt.md") == "Fix add\n\nAdding subtracts\n\nSee [removed].\n"
        assert task_of(empty, "7")["source"]["remote"] == "https://github.com/acme/widgets"
        assert empty.yb("lint").exit_code == 0

    def test_a_range_takes_a_base(self, empty):
        base = empty.repo.git("rev-parse", "HEAD")
        empty.repo.commit({"calc.py": FIXED}, "First")
        empty.repo.commit({"tests/test_calc.py": NEW_TEST}, "Second")
        assert "only tests" in empty.yb("create", "--commit", "HEAD").output
        assert "not an ancestor" in empty.yb("create", "--commit", "HEAD~", "--base", "HEAD").output
        empty.yb("create", "--commit", "HEAD", "--base", "HEAD~2", "--id", "t")
        assert task_of(empty, "t")["source"]["base_commit"] == base
        assert text_of(empty, "t/prompt.md") == "First\n\nSecond\n"

    @pytest.mark.parametrize(
        ("args", "expected"),
        [
            (["--commit", "HEAD", "--id", "mine"], "exists already"),
            (["--commit", "HEAD", "--id", "../up"], "cannot be a task's id"),
            (["--commit", "--all"], "has no commit '--all'"),
            (["--commit", "HEAD~"], "has no parent"),
            (["abc123"], "For a commit, use --commit"),
            (["5"], "cannot tell where the project's pull requests are"),
        ],
    )
    def test_a_mistake_writes_nothing(self, empty, args, expected):
        empty.repo.commit(FIX)
        write_files(empty.folder, {"tasks/mine/prompt.md": "My words"})
        result = empty.yb("create", *args)
        assert (result.exit_code, expected in result.output) == (2, True)
        assert [path.name for path in empty.folder.rglob("*")] == ["tasks", "mine", "prompt.md"]

    def test_a_shallow_clone_is_told_to_fetch(self, empty, tmp_path):
        source = Repo(tmp_path / "source", {"a": "1"})
        source.commit(FIX)
        git(empty.path, "init", "-q")
        git(empty.path, "fetch", "-q", "--depth=1", f"file://{source.path}", "main:fetched")
        assert "git fetch --unshallow" in empty.yb("create", "--commit", "fetched").output

    @pytest.mark.parametrize(
        ("files", "whole", "hidden"),
        [
            (
                {"src/p/a.py": "", "tests/test_a.py": ""},
                "PYTHONPATH=src python3 -m pytest -q",
                "PYTHONPATH=src python3 -m pytest -q tests/test_a.py",
            ),
            ({"a.go": "", "a_test.go": "", "p/b_test.go": ""}, "go test ./...", "go test . ./p"),
            (
                {"package.json": '{"vitest": 1}', "a b.test.ts": ""},
                "npx vitest run",
                "npx vitest run 'a b.test.ts'",
            ),
            ({"a.js": "", "test/a.js": ""}, "node --test", "node --test test/a.js"),
        ],
    )
    def test_works_out_how_the_tests_are_run(self, empty, files, whole, hidden):
        empty.config(environment="none")
        commit = empty.repo.commit(files)
        empty.yb("create", "--commit", commit, "--id", "t")
        assert task_of(empty, "t")["verify"]["command"] == whole
        tests = [path for path in files if "test" in path]
        assert on_the_path(History.at(empty.path).files(commit), tests).hidden == hidden

    def test_says_when_it_cannot_tell_how_the_tests_are_run(self, empty):
        empty.yb("create", "--commit", empty.repo.commit({"a.c": "", "tests/a.c": ""}), "--id", "t")
        assert "Set verify.command" in task_of(empty, "t")["verify"]["command"]

    def test_a_package_in_a_folder_gets_an_environment_and_its_own_command(self, empty):
        manifest = '{"name": "web", "devDependencies": {"vitest": "1"}}'
        empty.repo.commit({"web/package.json": manifest})
        empty.repo.commit({"web/a.js": "", "web/a.test.js": ""})
        empty.yb("create", "--commit", "HEAD", "--id", "t")
        empty.yb("create", "--commit", "HEAD", "--id", "own", "--command", "make test")
        task = task_of(empty, "t")
        assert task["environment"] == "auto"
        assert task["verify"]["command"].startswith("cd web && vitest")
        assert "environment" not in task_of(empty, "own")

    def test_tests_are_the_files_that_the_verifier_takes_for_tests(self, empty):
        files = {"polls/models.py": "", "polls/tests.py": "", "web/test/client.py": ""}
        output = empty.yb("create", "--commit", empty.repo.commit(files)).output
        assert "hidden tests: polls/tests.py\n" in output
        assert "reference: polls/models.py, web/test/client.py\n" in output


class TestLint:
    @pytest.fixture
    def lint(self, empty):
        def run(prompt, *args):
            source = {
                "remote": "git@github.com:acme/widgets.git",
                "pull_request": "https://github.com/acme/widgets/pull/42",
                "base_commit": "a" * 40,
                "fix_commit": "0123abc" + "d" * 33,
            }
            files = {
                "prompt.md": prompt,
                "reference.patch": "--- a/a.py\n+++ b/a.py\n@@ -1 +1,4 @@\n"
                "-    old = compute_the_total(x)\n+import os\n"
                "+    old = compute_the_total(x)\n+    return sum(sorted(items))\n"
                "+    done = True\n"
                "--- /dev/null\n+++ b/README.md\n@@ -0,0 +1 @@\n+The total is now always sorted.\n",
                "tests.patch": "--- /dev/null\n+++ b/t.py\n@@ -0,0 +1 @@\n"
                "+def test_sorted_total():\n",
            }
            empty.task(source=source, files=files, valid=False)
            return empty.yb("lint", *args)

        return run

    @pytest.mark.parametrize(
        ("line", "expected"),
        [
            ("Fixed in #42.", "the fix's pull request: #42"),
            ("see Pull Request 42", "the fix's pull request"),
            ("since 0123ABCd", "the fix's commit"),
            ("[it](https://GitHub.com/acme/widgets/pull/42/files)", "the repository's URL"),
            ("git@github.com:acme/widgets.git", "the repository's URL"),
            ("raw.githubusercontent.com/acme/widgets/main/a.py", "the repository's URL"),
            ("Write `return  sum(sorted(items))`", "a line of the reference patch"),
            ("Make test_sorted_total pass", "a hidden test"),
        ],
    )
    def test_finds_a_leak_and_its_line(self, lint, line, expected):
        result = lint(f"Totals come out unsorted\n{line}\n")
        assert result.exit_code == 1
        assert "prompt.md:2: " in result.output
        assert expected in result.output
        assert "1 finding in 1 prompt" in result.output

    def test_lets_an_honest_prompt_pass(self, lint):
        prompt = (
            "It prints 42, not #421; see github.com/acme/widgets-docs and commit aaaaaaa.\n"
            "import os\nold = compute_the_total(x)\ndone = True\nThe total is now always sorted.\n"
        )
        assert (lint(prompt).exit_code, lint(prompt).output) == (0, "no findings in 1 prompt\n")

    def test_fix_removes_the_pointers_and_nothing_else(self, lint, empty):
        result = lint(b"See PR #42\r\nat https://github.com/acme/widgets, ok\r\n", "one", "--fix")
        assert result.exit_code == 0
        saved = (empty.folder / "tasks/one/prompt.md").read_bytes()
        assert saved == b"See [removed]\r\nat [removed], ok\r\n"


def test_list_says_whether_each_task_would_run(bench):
    bench.task("two", valid=False, files={"prompt.md": "# A title\n\nMore."})
    one, two = [" ".join(line.split()) for line in bench.yb("list").output.splitlines()][1:3]
    assert (one[:4], two[:4]) == ("one ", "two ")
    assert one.endswith(" Fix it. valid")
    assert two.endswith(" A title not validated. Run `yb task validate two`")
    assert "Did you mean 'two'?" in bench.yb("lint", "twp").output
