import codecs
import json

import pytest
import yaml

from pytest_youbencha.authoring.editing import write_validation
from pytest_youbencha.formats import loader
from tests.support.bench import CLAUDE, THEIRS, document
from tests.support.repos import write_files


def test_a_task_becomes_a_source_a_prompt_a_reference_and_one_check(bench):
    verify = {"setup": "make", "network": True, "allow_hosts": ["pypi.org"], "timeout": "90s"}
    path = bench.task(verify=verify, files={"must-pass.txt": "t.py::test\n", "prompt.md": "${X}"})
    task = bench.load(min_pass_rate=0.5).trials[0].task
    assert (task.source.repo, task.source.commit) == ("git@example.org:acme/widgets.git", "a" * 40)
    assert (task.prompt, task.prompt_has_variables, task.min_pass_rate) == ("${X}", False, 0.5)
    assert task.reference.value == str(path.with_name("reference.patch"))
    assert task.checks[0].config == {
        "command": "true",
        "setup": ["make"],
        "tests_patch": path.with_name("tests.patch"),
        "network": True,
        "allow_hosts": ["pypi.org"],
        "timeout_ms": 90_000,
        "must_pass": path.with_name("must-pass.txt"),
    }


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"source": {"base_commit": "main"}}, "'main' is not a commit id"),
        ({"source": {"remote": "https://example.org/a/b"}}, "base_commit: this key is required"),
        ({"source": {"remote": "../../../.."}}, "holds the tasks too"),
        ({"prompt": "promt.md"}, "Did you mean 'prompt.md'?"),
        ({"files": {"prompt.md": " \n"}}, "prompt.md is empty"),
        ({"verify": {"command": ""}}, "verify.command: this cannot be empty"),
        ({"verify": {"allow_hosts": ["pypi.org"]}}, "needs 'network: true'"),
        ({"verify": {"network": True, "allow_hosts": ["example.org"]}}, "code forge"),
    ],
)
def test_a_broken_task_stops_the_run(bench, keys, expected):
    bench.task("two", valid=False, **keys)
    assert "tasks/two/task.yaml:" in bench.error()
    assert expected in bench.error()


def test_tasks_that_reports_could_not_tell_apart_are_refused(bench):
    bench.task("o ne")
    bench.task("o-ne", valid=False)
    assert "could not tell this task from 'o ne'" in bench.error()


def test_an_unvalidated_task_is_skipped_and_a_run_of_only_those_is_an_error(bench):
    bench.task("two", valid=False)
    assert bench.load().skipped == [("two", "not validated. Run `yb task validate two`")]
    bench.task("one", valid=False)
    assert "there is no valid task to run.\n  one: not validated" in bench.error()


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("task.yaml", "aaaa", "bbbb", "its source"),
        ("task.yaml", "command: 'true'", "command: 'false'", "'verify'"),
        ("prompt.md", "it", "that", "its prompt"),
        ("tests.patch", "tests", "other", "the hidden tests"),
        ("reference.patch", "fix", "other", "the reference patch"),
        ("must-pass.txt", "b\n", "", "must-pass.txt"),
        ("../../../../Dockerfile.berbench", "one", "two", "the Dockerfile"),
    ],
)
def test_a_task_that_changed_is_skipped_with_what_changed(bench, name, old, new, expected):
    write_files(bench.path, {"Dockerfile.berbench": "FROM one\n"})
    file = bench.task(files={"must-pass.txt": "a\nb\n"}).parent / name
    file.write_text(file.read_text().replace(old, new))
    assert f"one: changed since it was validated ({expected})" in bench.error(sandbox="none")


def test_a_task_that_bench_itself_validated_is_listed_but_does_not_run_as_it_is(bench):
    bench.task(valid=False, validation=THEIRS)
    assert "validated by another tool" in bench.error()
    preview = bench.load(preview=True)
    assert len(preview.trials) == 1
    assert "a run validates it first" in preview.notes[1]
    bench.task(valid=False, validation=THEIRS | {"base_failed": False})
    assert "failed validation" in bench.error(preview=True)


SAVED_AS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no final newline": lambda text: text.rstrip("\n").encode(),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_files_saved_another_way_stay_valid_and_give_the_same_trials(bench, save):
    bench.task(files={"prompt.md": "Répare l'addition.\n"})
    before = bench.load().trials
    for path in bench.folder.rglob("*.*"):
        path.write_bytes(save(path.read_text()))
    [after] = bench.load().trials
    assert after.task.prompt.strip() == before[0].task.prompt.strip()
    assert (after.setup, after.task.checks) == (before[0].setup, before[0].task.checks)
    assert after.task.config_hash == before[0].task.config_hash


@pytest.mark.parametrize("commit", ["1234567", "12e4567", "0123456", "1" * 40, "0b11011", "1E100"])
def test_a_commit_that_looks_like_a_number_is_kept_as_typed(bench, commit):
    path = bench.task(valid=False)
    path.write_text(path.read_text().replace("a" * 40, commit))
    bench.vouch_for(path)
    assert bench.load().trials[0].task.source.commit == commit.lower()


def test_values_need_no_quotes_and_may_have_them(bench):
    option = "  x:\n    default: off\n    values:\n      off:\n      on: {args: [-x, 1.10]}\n"
    bench.write("tools/a.yaml", "Tool", f"tool: claude-code\nextends: builtin\noptions:\n{option}")
    block = (
        "tool: claude-code, model: sonnet-5, options: {x: [off, 'on'], max_turns: [\"50\", 050]}"
    )
    bench.write("evaluations/smoke.yaml", "Evaluation", f'attempts: "2"\ntools:\n- {{{block}}}\n')
    assert len(bench.load().trials) == 4
    assert {name: setup.steps[0].agent.config for name, setup in bench.setups().items()} == {
        "claude-code-sonnet-5-max_turns-50-x-off": {"max_turns": 50},
        "claude-code-sonnet-5-max_turns-50-x-on": {"max_turns": 50, "args": ["-x", "1.10"]},
    }


def test_anchors_yml_endings_odd_names_and_editor_leftovers_work(bench):
    body = "tools:\n- &base {tool: claude-code, model: sonnet-5}\n- {<<: *base, effort: low}\n"
    leftovers = {"tools/._x.yaml": b"\0\5", "tasks/README.md": "", "tasks/empty/notes.txt": ""}
    smoke = "---\n" + document("Evaluation", body)
    write_files(bench.folder, {"evaluations/smoke.yaml": smoke, **leftovers})
    path = bench.task("Größe 2", files={"in/prompt.md": "Do."}, prompt="in\\prompt.md")
    path.rename(path.with_suffix(".yml"))
    assert [trial.name for trial in bench.load().trials[:2]] == [
        "größe-2[claude-code-sonnet-5-attempt1]",
        "größe-2[claude-code-sonnet-5-low-attempt1]",
    ]


def test_a_plain_folder_may_be_the_source_and_is_fingerprinted(bench):
    write_files(bench.path, {"app/calc.py": "x = 1\n"})
    bench.task(source={"remote": "../../../../app"})
    bench.evaluation(CLAUDE)
    write_files(bench.path, {"app/__pycache__/calc.pyc": "junk"})
    assert bench.load().trials[0].task.source.repo == str(bench.path / "app")
    write_files(bench.path, {"app/calc.py": "x = 2\n"})
    assert "changed since it was validated (its source)" in bench.error()


BLOCK = {"at": "2026-01-01T00:00:00Z", "base_failed": "true"}
WRITTEN = "validation:\n  at: 2026-01-01T00:00:00Z\n  base_failed: true"


class TestTheValidationBlock:
    @pytest.mark.parametrize(
        ("before", "after"),
        [
            ("# é\na: 1  # one\n", f"# é\na: 1  # one\n\n{WRITTEN}\n"),
            ("a: 1", f"a: 1\n\n{WRITTEN}\n"),
            ("---\na: 1\n...\n", f"---\na: 1\n\n{WRITTEN}\n...\n"),
            ("a: |\n  validation:\n  x\n", f"a: |\n  validation:\n  x\n\n{WRITTEN}\n"),
            ("validation:\n  at: 1\n  b: 2\n\n# why\nz: 1\n", f"{WRITTEN}\n\n# why\nz: 1\n"),
            ("'validation': {at: 1}  # old\nz: 1\n", f"{WRITTEN}  # old\nz: 1\n"),
            ("validation:\nz: 1\n", f"{WRITTEN}\nz: 1\n"),
        ],
    )
    @pytest.mark.parametrize("saved", ["crlf", "utf-16", "bom"])
    def test_leaves_every_other_byte_as_it_was(self, tmp_path, before, after, saved):
        save = SAVED_AS[saved] if "\n" in before else str.encode
        file = tmp_path / "task.yaml"
        file.write_bytes(save(before))
        file.chmod(0o640)
        for _ in range(2):
            write_validation(file, BLOCK)
            assert (file.read_bytes(), file.stat().st_mode & 0o777) == (save(after), 0o640)

    @pytest.mark.parametrize(
        "text", [json.dumps({"a": [1]}, indent=2), "{a: [1],}  # end\n", "  a:\n  - 1\n"]
    )
    def test_fits_into_any_style(self, tmp_path, text):
        file = tmp_path / "task.yaml"
        file.write_text(text)
        for _ in range(2):
            write_validation(file, BLOCK)
            assert loader.load(file) == {"a": ["1"], "validation": BLOCK}
            assert yaml.safe_load(file.read_text())["validation"]["base_failed"] is True
