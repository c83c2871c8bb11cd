"""The parts of `yb suggest`: the halves, the edits, the leaks and the writer's reply."""

import codecs
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_youbencha.authoring.suggest import evidence
from pytest_youbencha.authoring.suggest.edits import InstructionFiles
from pytest_youbencha.authoring.suggest.leaks import Leaks
from pytest_youbencha.authoring.suggest.ledger import Ledger, Proposal, marks_of
from pytest_youbencha.authoring.suggest.writer import mistakes_in
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.trial import CheckSpec, Reference, Source, Task
from pytest_youbencha.results.record import TrialRecord


def task(name, prompt=None, **more):
    made = Task(name, Path(), Path(), Source(""), prompt or f"Do {name}.", ())
    return replace(made, **more)


def names(tasks):
    return {each.name for each in tasks}


def remember(ledger, halves):
    first, second = (sorted(marks_of(half)) for half in (halves.first, halves.second))
    ledger.keep(Proposal(key="", first_half=first, second_half=second, attempts=[], evidence={}))


def test_the_halves_are_equal_whatever_the_order(tmp_path):
    tasks = [task(f"t{n}") for n in range(20)]
    halves = Ledger(tmp_path).split(tasks)
    assert (len(halves.first), len(halves.second)) == (10, 10)
    assert Ledger(tmp_path).split(tasks[::-1]) == halves


def test_no_task_changes_halves_when_others_come_and_go_or_it_is_renamed(tmp_path):
    ledger, tasks = Ledger(tmp_path), [task(f"t{n}") for n in range(10)]
    then = ledger.split(tasks)
    remember(ledger, then)
    renamed = [replace(each, name=f"new-{each.name}") for each in then.first[1:]]

    now = ledger.split([*renamed, *then.second, *(task(f"u{n}") for n in range(7))])

    assert names(renamed) <= names(now.first)
    assert names(then.second) <= names(now.second)
    assert (len(now.first), len(now.second)) == (8, 8)


@pytest.mark.parametrize(
    ("concluded", "key", "runs_anew", "fresh", "uses"),
    [
        (False, "same", True, False, 1),
        (True, "same", False, False, 1),
        (True, "same", True, False, 2),
        (False, "same", True, True, 2),
        (False, "other", True, False, 2),
    ],
)
def test_every_new_chance_of_a_confirmation_is_counted(
    tmp_path, concluded, key, runs_anew, fresh, uses
):
    ledger, tasks = Ledger(tmp_path), [task("a"), task("b")]
    use = ledger.begin_use("same", tasks, runs_anew=True, fresh=False)
    if concluded:
        ledger.conclude(use)
    ledger.begin_use(key, tasks, runs_anew=runs_anew, fresh=fresh)
    assert (ledger.uses(tasks[:1]), ledger.uses([task("c")])) == (uses, 0)


def test_a_damaged_record_is_not_taken_for_no_use(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.begin_use("key", [task("a")], runs_anew=True, fresh=False)
    next(ledger.folder.iterdir()).write_text("{")
    with pytest.raises(ConfigError, match="is damaged"):
        ledger.uses([task("a")])


def files_of(folder, contents):
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return InstructionFiles(folder, {name: folder / name for name in contents})


@pytest.mark.parametrize(
    ("raw", "edited"),
    [
        (b"One.\nTwo.\n", b"One.\nTwo.\n\nLast.\n"),
        (b"One.\nTwo.", b"One.\nTwo.\n\nLast.\n"),
        (codecs.BOM_UTF8 + b"One.\r\nTwo.\r\n", codecs.BOM_UTF8 + b"One.\r\nTwo.\r\n\r\nLast.\r\n"),
    ],
)
def test_one_of_several_edits_is_applied_as_the_file_is_saved(tmp_path, raw, edited):
    files = files_of(tmp_path, {"AGENTS.md": raw})
    first, last = files.edits_in({"AGENTS.md": "First.\nOne.\nTwo.\n\nLast.\n"})
    assert first.added == ("First.",)
    assert files.with_edit(last) == {tmp_path / "AGENTS.md": edited}


def test_the_same_edit_in_two_copies_is_one(tmp_path):
    files = files_of(tmp_path, {"AGENTS.md": b"One.\n", "CLAUDE.md": b"One.\n"})
    [edit] = files.edits_in(dict.fromkeys(files.texts, "One.\nTwo.\n"))
    assert list(files.with_edit(edit).values()) == [b"One.\nTwo.\n"] * 2


@pytest.mark.parametrize(
    ("changed", "why"),
    [
        ({".claude/settings.json": "{}"}, "not among the instructions"),
        ({"calc.py": "x = 1"}, "not among the instructions"),
        ({"CLAUDE.md": "It was withheld."}, "not among the instructions"),
        ({"AGENTS.md": "One.\n" + "word " * 400}, "a short edit"),
        ({"AGENTS.md": "One.\n\n"}, "only white space"),
        ({".claude/skills/new/SKILL.md": "A skill."}, None),
    ],
)
def test_only_a_short_edit_of_instructions_in_prose_is_fit(tmp_path, changed, why):
    files = files_of(tmp_path, {"AGENTS.md": b"One.\n"})
    (tmp_path / "CLAUDE.md").write_text("Withheld.")
    [edit] = files.edits_in(changed)
    found = files.why_unfit(edit)
    assert why in found if why else found is None


def patch(path, *lines):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1,1 +1,{len(lines) + 1} @@\n old\n" + "".join(
        f"+{line}\n" for line in lines
    )


@pytest.fixture
def leaks(tmp_path):
    fix = ["import logging", "def round_half_even(x):", "    return quantize(x, ROUND_HALF_EVEN)"]
    tests = ["def setUp(self):", "def test_ties_go_down():", "it('keeps the last cent', () => {"]
    (tmp_path / "fix.patch").write_text(patch("money.py", *fix, "    split_bill(x)"))
    (tmp_path / "tests.patch").write_text(patch("test_money.py", *tests))
    (tmp_path / "other.patch").write_text(patch("test_other.py", "def setUp(self):"))
    one, other = (
        (CheckSpec("tests", "tests", {"tests_patch": tmp_path / name}),)
        for name in ("tests.patch", "other.patch")
    )
    prompt = "split_bill loses a cent when three people share an odd amount of money."
    reference = Reference("patch", "fix.patch")
    tasks = [
        task("pr-4711", prompt, file=tmp_path / "task", reference=reference, checks=one),
        task("docs", checks=other),
    ]
    return Leaks(tasks, {"docs": patch("calc.py", "return a + b").encode()}, "Use logging.")


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Write `return   quantize(x, ROUND_HALF_EVEN)`.", "a line of the fix"),
        ("Call round_half_even.", "a name from the fix"),
        ("Mind split_bill.", "a name from the fix"),
        ("Make test_ties_go_down pass.", "a name from the hidden tests"),
        ("Check that it keeps the last cent.", "the title of a hidden test"),
        ("As in pr-4711, think first.", "the name of pr-4711"),
        ("It loses a cent when three people share an odd amount.", "quotes the prompt"),
        ("In calc.py, return a + b.", "the whole fix of docs"),
    ],
)
def test_an_edit_that_carries_a_task_is_found(leaks, text, found):
    assert found in leaks.found_in(text)


@pytest.mark.parametrize(
    "text",
    ["Run the tests of money.py before you stop.", "Update the docs.", "import logging in setUp"],
)
def test_a_general_rule_is_no_leak(leaks, text):
    assert leaks.found_in(text) is None


def record(name, attempt, outcome="failed", cost=1.0):
    return TrialRecord(f"{name}{attempt}", name, "agent", attempt, outcome, cost_usd=cost)


def test_the_writer_reads_failed_and_costly_attempts_of_every_task():
    records = [record("a", n) for n in range(1, 40)]
    records += [record("b", 1, "passed"), record("b", 2, "passed", 5), record("c", 1, "error")]
    chosen = evidence.choose(records)
    assert (len(chosen), [r.id for r in chosen.values() if r.task != "a"]) == (24, ["b2"])


def test_a_mistake_counts_only_if_its_attempts_exist_and_span_tasks():
    read = evidence.choose([record("a", 1), record("a", 2), record("b", 1)])
    reply = """Here.
```yaml
mistakes:
  - {mistake: One task., attempts: [task1-attempt1, task1-attempt2]}
  - {mistake: Made up., attempts: [task1-attempt1, task9-attempt1]}
  - {mistake: Real., attempts: [attempts/task1-attempt2.md, task2-attempt1]}
  - just text
```"""
    [mistake] = mistakes_in(reply, read)
    assert (mistake.text, {r.id for r in mistake.attempts}) == ("Real.", {"a2", "b1"})


@pytest.mark.parametrize("reply", ["", "Done.", "mistakes: 3", "```\n[: {\n```", "- a"])
def test_a_reply_in_another_form_names_no_mistake(reply):
    assert mistakes_in(reply, {}) == []
