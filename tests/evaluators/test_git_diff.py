import random

import pytest

from pytest_youbencha.core.errors import ConfigError
from tests.evaluators.harness import load
from tests.support.project import shell
from tests.support.repos import git


def lines(count, word="line"):
    return "".join(f"{word} {number}\n" for number in range(count))


def limited(name="git-diff", ignore=(), **assertions):
    return {"name": name, "config": {"assertions": assertions, "ignore": list(ignore)}}


def measure(project, base, fix, *evaluators):
    """Score an agent that turns `base` into `fix`."""
    project.make_repo(base).branch("fix", fix)
    project.suite(
        expected_source="branch",
        expected="fix",
        agent={"type": "reference"},
        evaluators=list(evaluators) or [{"name": "git-diff"}],
    )
    return project.run()


THREE_FILES = {"a": lines(1), "b": lines(3), "c": ""}, {"a": "other\n", "b": "", "c": lines(15)}


def test_the_six_metrics(project):
    measure(project, *THREE_FILES)
    check = project.check("git-diff")
    assert (check["status"], check["message"]) == ("passed", "3 files changed, +16 -4")
    expected = {
        "files_changed": 3,
        "lines_added": 16,
        "lines_removed": 4,
        "total_changes": 20,
        "change_entropy": pytest.approx(1.05401577),
        "changed_files": ["a", "b", "c"],
        "violations": [],
    }
    assert {name: check["metrics"][name] for name in expected} == expected
    assert check["artifacts"][0]["path"] == "artifacts/git-diff.patch"


def test_each_limit_is_inclusive_and_fails_one_step_further(project):
    limits = {
        "max_files_changed": (3, 2, "files_changed 3 > max_files_changed 2"),
        "max_lines_added": (16, 0, "lines_added 16 > max_lines_added 0"),
        "max_lines_removed": (4, 3, "lines_removed 4 > max_lines_removed 3"),
        "max_total_changes": (20, 19, "total_changes 20 > max_total_changes 19"),
        "min_change_entropy": (1.054, 1.06, "change_entropy 1.05402 < min_change_entropy 1.06"),
        "max_change_entropy": (1.055, 1.05, "change_entropy 1.05402 > max_change_entropy 1.05"),
    }
    met = limited(**{name: values[0] for name, values in limits.items()})
    broken = [limited(f"git-diff:{name}", **{name: v[1]}) for name, v in limits.items()]
    measure(project, *THREE_FILES, met, *broken)
    assert project.check("git-diff")["status"] == "passed"
    for name, (_, _, words) in limits.items():
        check = project.check(f"git-diff:{name}")
        assert (check["status"], check["metrics"]["violations"]) == ("failed", [words])


def test_an_entropy_exactly_at_its_limits_passes(project):
    even = dict.fromkeys("abcd", "a\n")
    measure(project, {}, even, limited(min_change_entropy=2, max_change_entropy=2))
    assert project.check("git-diff")["status"] == "passed"


def test_no_change_measures_zero(project):
    project.suite(evaluators=[limited(max_files_changed=0, max_change_entropy=0)])
    project.run().assert_outcomes(passed=1)
    metrics = project.check("git-diff")["metrics"]
    assert (metrics["total_changes"], metrics["change_entropy"]) == (0, 0)


def test_a_failure_names_the_limit_the_largest_files_and_the_artifacts(project):
    files = {f"file{number}.py": lines(number) for number in range(1, 23)}
    result = measure(project, {}, files, limited(max_files_changed=10))
    result.stdout.fnmatch_lines(
        [
            "*git-diff: files_changed 22 > max_files_changed 10",
            "*+22 -0  file22.py",
            "*+21 -0  file21.py",
            "*and 2 files more",
            f"*{project.last.name}/artifacts*",
        ]
    )


def test_renames_modes_empty_and_binary_files_count_as_files_with_no_lines(project):
    project.make_repo({"old.py": lines(20), "run.sh": "true\n", "logo.png": b"\0a"})
    project.suite(
        agent=shell("mv old.py new.py; chmod +x run.sh; touch empty; printf '\\0b' > logo.png")
    )
    project.run()
    metrics = project.check("git-diff")["metrics"]
    assert (metrics["files_changed"], metrics["total_changes"]) == (4, 0)
    assert [(f["path"], f["status"], f["binary"]) for f in metrics["file_changes"]] == [
        ("empty", "added", False),
        ("logo.png", "modified", True),
        ("new.py", "renamed", False),
        ("run.sh", "modified", False),
    ]
    assert metrics["file_changes"][2]["old_path"] == "old.py"


def test_the_counts_equal_git_diff_numstat(project):
    rng = random.Random(1)

    def text(name):
        return "".join(rng.choice([f"{name} {n}\n"] * 9 + ["", "\n", "x\r\n"]) for n in range(40))

    base = {f"d{number % 3}/f{number}": text(number) for number in range(30)}
    fix = {name: text(number) for number, name in enumerate(base) if number < 20}
    for number, name in list(enumerate(base))[15:25]:
        fix |= {name: None} | ({f"moved/{number}": text(number)} if number % 2 else {})
    measure(project, base, fix)
    ours = [
        (f["additions"], f["deletions"])
        for f in project.check("git-diff")["metrics"]["file_changes"]
    ]
    listing = git(project.repo.path, "diff", "--numstat", "main", "fix")
    assert "=>" in listing
    assert ours == [tuple(map(int, line.split()[:2])) for line in listing.splitlines()]


def test_ignore_takes_patterns_as_in_gitignore_and_as_written_on_windows(project):
    ignored = ["a.lock", "build/x/y", "deep/b.lock", "docs/api/a.md", "top.txt"]
    counted = ["deep/top.txt", "docs/a.md", "keep.lock"]
    patterns = ["*.lock", "!keep.lock", "build/", "docs\\api", "./top.txt"]
    measure(project, {}, {name: name for name in ignored + counted}, limited(ignore=patterns))
    metrics = project.check("git-diff")["metrics"]
    assert (metrics["changed_files"], metrics["ignored_files"]) == (counted, ignored)


def test_moving_a_file_to_an_ignored_place_still_counts(project):
    fix = {"a.py": None, "build/a.py": lines(20)}
    measure(project, {"a.py": lines(20)}, fix, limited(ignore=["build/"], max_files_changed=0))
    assert project.check("git-diff")["status"] == "failed"


def test_limits_can_come_from_a_shared_file(project):
    shared = "name: git-diff\nconfig:\n  assertions:\n    max_files_changed: 2\n"
    project.write({"suites/small.yml": shared})
    measure(project, *THREE_FILES, {"file": "../small.yml"})
    assert project.check("git-diff")["message"] == "files_changed 3 > max_files_changed 2"


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"assertions": {"max_file_changed": 1}}, "*Did you mean 'max_files_changed'?*"),
        ({"max_files_changed": 1}, "*max_files_changed*assertions*"),
        ({"assertions": {"max_files_changed": None}}, "*this limit has no value*"),
        ({"assertions": {"max_lines_added": -1}}, "*max_lines_added*0*"),
        ({"assertions": {"min_change_entropy": 2, "max_change_entropy": 1}}, "*Swap them*"),
        ({"ignore": ["docs/a\\"]}, "*is not a pattern*"),
    ],
)
def test_a_limit_that_could_not_work_is_refused_before_the_agent_runs(project, config, words):
    project.suite(evaluators=[{"name": "git-diff", "config": config}])
    result = project.run()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines([f"*suite.yaml:{words}"])
    assert project.run_folders() == []


def test_forbidden_and_required_paths(project):
    base = {"uv.lock": lines(9), "old.lock": lines(5, "old"), "NEWS.md": "n\n", "docs/a.md": "a\n"}
    fix = {"uv.lock": lines(10), "old.lock": None, "moved": lines(5, "old"), "NEWS.md": None}
    cases = [
        ({"forbidden_paths": "*.lock"}, "forbidden_paths: changed old.lock, uv.lock"),
        (
            {"forbidden_paths": ["*", "!*.lock", "!moved", "!docs/**"]},
            "forbidden_paths: changed NEWS.md",
        ),
        ({"forbidden_paths": ["src/", "/a.md"], "required_paths": ["docs/", "*.lock"]}, None),
        ({"required_paths": ["docs/", "NEWS.md"]}, "required_paths: did not add or edit NEWS.md"),
    ]

    checks = [limited(ignore=["*.lock"], **rules) for rules, _ in cases]
    measure(project, base, fix | {"docs/a.md": "b\n"}, *checks)

    found = [check["metrics"]["violations"] for check in project.results()["evaluators"]]
    assert found == [[message] if message else [] for _, message in cases]
    assert project.check("git-diff")["causes"] == ["forbidden_paths *.lock"]


@pytest.mark.parametrize(
    "rules",
    [
        {"forbidden_paths": []},
        {"forbidden_paths": None},
        {"forbidden_paths": "!src/"},
        {"forbidden_paths": ""},
        {"required_paths": "!a"},
    ],
)
def test_a_path_rule_that_could_match_nothing_is_refused(project, rules):
    with pytest.raises(ConfigError, match=next(iter(rules))):
        load(project, evaluators=[limited(**rules)])
