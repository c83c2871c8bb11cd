import json
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.evaluators import distance
from pytest_youbencha.evaluators import similarity as similarity_module
from pytest_youbencha.workspace.change import EXECUTABLE, FILE, Globs
from pytest_youbencha.workspace.trees import EMPTY_TREE, Trees
from tests.support.project import shell

BASE = {"app.py": "x = 1\n", "other.py": "pass\n"}
FIX = {"app.py": "x = 1\ny = 2\nz = 3\n"}
LONG = "".join(f"line {number}\n" for number in range(50))


def levenshtein(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        previous, row = row, [i]
        for j, y in enumerate(b, 1):
            row.append(min(previous[j] + 1, row[-1] + 1, previous[j - 1] + (x != y)))
    return row[-1]


def run(project, agent, base=BASE, fix=FIX, **config):
    """`agent` is a shell script. Returns the check."""
    project.make_repo(base).branch("fix", fix)
    project.suite(
        expected_source="branch",
        expected="fix",
        agent=shell(agent),
        evaluators=[{"name": "expected-diff", "config": config}],
    )
    project.run()
    return project.check("expected-diff")


def score(base, agent, reference):
    """Of two sets of edits, through real trees. None deletes, and a list holds an executable."""
    with tempfile.TemporaryDirectory() as folder:
        trees = Trees(Path(folder))

        def entry(content):
            mode, content = (EXECUTABLE, *content) if isinstance(content, list) else (FILE, content)
            return trees.add_content(content.encode(errors="surrogateescape"), mode)

        def edited(tree, files):
            return trees.edited(tree, {p: c if c is None else entry(c) for p, c in files.items()})

        start = edited(EMPTY_TREE, base)
        changes = [trees.diff(start, edited(start, files)) for files in (agent, reference)]
        trios = similarity_module.line_up(*changes, Globs([]))
        contents = similarity_module.Contents(
            trees, (e for t in trios for e in t.entries), Deadline()
        )
        return similarity_module.change_similarity(trios, contents)[0]


@pytest.mark.parametrize(
    ("agent", "similarity", "words"),
    [
        ("printf 'y = 2\\nz = 3\\n' >> app.py", 1, "1 >= threshold 0.85"),
        ("printf 'y = 2\\nz = 4\\n' >> app.py", 23 / 24, "0.958 >= threshold 0.85"),
        ("printf 'y = 2\\n' >> app.py", 2 / 3, "0.667 < threshold 0.85"),
        ("printf 'y = 2\\nz = 3\\n' >> other.py", 0, "0 < threshold 0.85"),
        ("true", 0, "0 < threshold 0.85"),
    ],
)
def test_the_threshold_applies_to_the_change(project, agent, similarity, words):
    check = run(project, agent)
    assert check["metrics"]["change_similarity"] == pytest.approx(similarity)
    assert check["message"] == f"change_similarity {words}"
    assert check["status"] == ("passed" if ">=" in words else "failed")


def test_a_score_exactly_at_the_threshold_passes(project):
    check = run(project, "printf ab > n", fix={"n": "abcdefgh"}, threshold=0.4)
    assert (check["status"], check["message"]) == (
        "passed",
        "change_similarity 0.4 >= threshold 0.4",
    )


def test_a_near_miss_is_shown_with_enough_digits(project):
    check = run(project, "echo 'y = 2' >> app.py", threshold=0.667)
    assert check["message"] == "change_similarity 0.6667 < threshold 0.667"


def test_a_failure_says_which_files_differ_and_expected_diff_json_has_the_figures(project):
    run(project, "echo 'y = 2' >> app.py; echo a > extra.py", fix=FIX | {"other.py": "pas\n"})
    assert project.check("expected-diff")["artifacts"][0]["path"] == "artifacts/expected-diff.json"
    report = json.loads(project.artifact("expected-diff.json"))
    figures = ("path", "base_to_agent", "base_to_reference", "agent_to_reference")
    assert [tuple(file[name] for name in figures) for file in report["files"]] == [
        ("app.py", 6, 12, 6),
        ("extra.py", 2, 0, 2),
        ("other.py", 0, 1, 1),
    ]
    assert report["change_similarity"] == pytest.approx(1 - 9 / 21)
    words = project.rows()[0].message
    assert "app.py (6 characters apart)" in words
    assert "extra.py (only the agent changed it)" in words
    assert "other.py (only the reference changes it)" in words


def test_aggregate_similarity_is_the_originals_number_over_the_whole_tree(project):
    base = {f"same{n}": "a" for n in range(6)} | {"edited": "abcd", "gone": "q", "x.lock": "1"}
    agent = "printf abcX > edited; rm gone; printf z > mine; printf 2 > x.lock"
    fix = {"edited": "abcde", "theirs": "y"}
    metrics = run(project, agent, base, fix, ignore="*.lock")["metrics"]
    assert metrics["aggregate_similarity"] == pytest.approx((6 + 3 / 5) / 7 - 3 / 10)
    counted = [metrics[f"files_{name}"] for name in ("matched", "changed", "added", "removed")]
    assert counted == [6, 1, 1, 2]
    assert [(file["path"], file["status"]) for file in metrics["file_similarities"]] == [
        ("edited", "changed"),
        ("gone", "removed"),
        ("mine", "added"),
        ("theirs", "removed"),
    ]


@pytest.mark.parametrize(("threshold", "status"), [(0.6, "passed"), (0.7, "failed")])
def test_scope_tree_warns_when_doing_nothing_would_pass_too(project, threshold, status):
    check = run(project, "true", scope="tree", threshold=threshold)
    assert (check["status"], check["metrics"]["change_similarity"]) == (status, 0)
    assert check["message"].startswith("aggregate_similarity 0.667 ")
    warned = "the untouched starting tree scores 0.66667 and would pass too"
    assert any(warned in warning for warning in check["warnings"]) == (status == "passed")


def test_ignored_files_count_on_neither_side(project):
    agent = "printf 'y = 2\\nz = 3\\n' >> app.py; seq 999 > uv.lock"
    check = run(project, agent, fix=FIX | {"CHANGES.md": LONG}, ignore=["*.lock", "*.md"])
    assert (check["metrics"]["change_similarity"], check["metrics"]["aggregate_similarity"]) == (
        1,
        1,
    )


@pytest.mark.parametrize(
    ("fix", "words"), [({}, "changes nothing, so"), ({"a.md": "a"}, "nothing but ignored files")]
)
def test_a_reference_that_changes_nothing_is_an_error_before_the_agent_runs(project, fix, words):
    run(project, "touch ran", fix=fix, ignore="*.md")
    trial = project.results()["trial"]
    assert (trial["outcome"], trial["failure"]) == ("error", "config")
    assert words in trial["message"]
    assert not (project.last / "src-modified/ran").exists()


def test_without_a_reference_the_suite_is_invalid(project):
    project.suite(evaluators=[{"name": "expected-diff"}])
    project.run().stdout.fnmatch_lines(["*suite.yaml:*expected_source*"])
    assert project.run_folders() == []


def test_two_of_them_write_a_file_each(project):
    project.repo.branch("fix", FIX)
    evaluators = [{"name": "expected-diff"}, {"name": "expected-diff", "config": {"threshold": 0}}]
    project.suite(expected_source="branch", expected="fix", evaluators=evaluators)
    project.run()
    files = project.results()["artifacts"]["evaluator_artifacts"]
    assert [json.loads((project.last / f).read_text())["threshold"] for f in files] == [0.85, 0]


def test_a_file_too_large_to_read_is_the_same_or_gives_a_lower_bound(project, monkeypatch):
    monkeypatch.setattr(similarity_module, "MAX_TEXT_BYTES", 100)
    assert score({"big": LONG}, {"big": LONG + "ab"}, {"big": LONG + "ab"}) == 1
    check = run(project, "printf a >> big", {"big": LONG}, {"big": LONG + "ab"})
    assert (check["metrics"]["change_similarity"], check["metrics"]["exact"]) == (0, False)
    assert "the score is a lower bound" in check["warnings"][0]


def test_bounds_on_both_sides_of_the_threshold_give_no_verdict(project, monkeypatch):
    monkeypatch.setattr(similarity_module, "MAX_TEXT_BYTES", 100)
    check = run(project, "printf a >> big", {"big": LONG}, {"big": LONG + "ab"})
    assert project.results()["trial"]["outcome"] == "error"
    assert "too large to compare exactly. Leave those out with 'ignore'" in check["message"]


def test_doing_nothing_fails_however_large_the_file(project, monkeypatch):
    monkeypatch.setattr(similarity_module, "MAX_TEXT_BYTES", 100)
    assert run(project, "true", {"big": LONG}, {"big": LONG + "ab"})["status"] == "failed"


def test_a_matching_file_too_large_to_read_cannot_outweigh_a_wrong_edit(monkeypatch):
    monkeypatch.setattr(similarity_module, "MAX_TEXT_BYTES", 100)
    generated = {"data.bin": "\0" * 100_000}
    assert score({}, generated, generated | {"app.py": "x" * 50}) <= 1 - 50 / 250


MOVE = {"old.py": None, "new.py": LONG}
TWINS = {"a/x": LONG, "b/x": LONG}


@pytest.mark.parametrize(
    ("base", "agent", "reference", "similarity"),
    [
        pytest.param({"old.py": LONG}, MOVE, MOVE, 1, id="the same move"),
        pytest.param({"old.py": LONG}, {}, MOVE, 0, id="no move"),
        pytest.param({"old.py": LONG}, {"old.py": None}, MOVE, 3 / 393, id="deleted, not moved"),
        pytest.param(
            {"old.py": LONG}, MOVE, MOVE | {"new.py": LONG + "#" * 6}, 1 / 2, id="moved, not edited"
        ),
        pytest.param(
            {"old.py": LONG}, {"old.py": None, "nex.py": LONG}, MOVE, 5 / 6, id="moved elsewhere"
        ),
        pytest.param(
            TWINS,
            {"a/x": None, "c/x": LONG},
            dict.fromkeys(TWINS) | {"c/x": LONG, "d/x": LONG},
            2 / 3,
            id="one of two moves",
        ),
        pytest.param({"a": "a"}, {}, {"empty": ""}, 0, id="no empty file"),
        pytest.param({"a": "a"}, {"a": "b"}, {"a": "b", "empty": ""}, 2 / 3, id="empty counts 1"),
        pytest.param({"a": "a"}, {"a": ""}, {"a": None}, 1 / 2, id="emptied, not deleted"),
        pytest.param({"a": "a"}, {}, {"a": ["a"]}, 0, id="mode not set"),
        pytest.param({"a": "a"}, {"a": "b"}, {"a": ["b"]}, 2 / 3, id="a mode counts 1"),
        pytest.param({"a": "\0a"}, {"a": "\0b"}, {"a": "\0b"}, 1, id="the same binary"),
        pytest.param({"a": "\0a"}, {"a": "\0c"}, {"a": "\0b"}, 1 / 2, id="another binary"),
        pytest.param(
            {}, {"t": "a" * 50}, {"t": "a" * 50, "b": "\0"}, 1 / 2, id="binary counts 100"
        ),
        pytest.param({}, {"a": "\u65e5a"}, {"a": "\u672ca"}, 3 / 4, id="characters, not bytes"),
        pytest.param({}, {"a": "\udce9a"}, {"a": "\udce8a"}, 3 / 4, id="not UTF-8"),
        pytest.param({}, {"a": "a\r\n"}, {"a": "a\n"}, 4 / 5, id="line ends count"),
    ],
)
def test_the_documented_rules(base, agent, reference, similarity):
    assert score(base, agent, reference) == pytest.approx(similarity)


def test_unrelated_text_in_the_same_place_stays_far_below_the_default_threshold():
    agent = "def total(rows):\n    return sum(row.price for row in rows)\n"
    reference = "class Cache(dict):\n    limit = 128  # entries kept per user\n"
    assert 0.4 < score({"a": LONG}, {"a": LONG + agent}, {"a": LONG + reference}) < 0.65


text = st.text("ab\n\u00e9", min_size=1, max_size=8)


@settings(max_examples=25)
@given(
    st.dictionaries(st.sampled_from("pq"), text, min_size=1),
    st.dictionaries(st.sampled_from("pqr"), text),
    st.dictionaries(st.sampled_from("pqr"), text, min_size=1),
    st.sampled_from([1, 1 << 20]),
)
def test_the_score_is_the_documented_formula(base, agent, reference, batch):
    def apart(x, y):
        return sum(levenshtein((base | x).get(p, ""), (base | y).get(p, "")) for p in "pqr")

    reference |= {"s": "a"}
    moved = apart({}, agent) + apart({}, reference) + 1
    with mock.patch.object(similarity_module, "_BATCH_BYTES", batch):
        found = score(base, agent, reference)
    assert found == pytest.approx(1 - (apart(agent, reference) + 1) / moved)


documents = st.lists(st.text("abc\u00e9", max_size=4), max_size=12).map("\n".join)


@settings(max_examples=300)
@given(documents, documents, st.sampled_from([0, 16, 100, 400, distance.MAX_CELLS]))
def test_a_distance_is_exact_or_a_range_that_holds_it(a, b, cells):
    with mock.patch.object(distance, "MAX_CELLS", cells):
        found = distance.distance(a, b)
    assert found.low <= levenshtein(a, b) <= found.high
    assert found.low == found.high or cells < distance.MAX_CELLS


def test_a_few_edits_in_a_file_of_a_megabyte_are_counted_exactly():
    old = "".join(f"value_{number} = {number * 7919}\n" for number in range(45_000))
    new = "#" + old[:500_000] + "##" + old[500_000:] + "###"
    assert distance.distance(old, new) == distance.Distance.exactly(6)
