"""A file as people really save it gives the same trial as a clean one, or a clear message."""

import codecs
import json
import re
import unicodedata
from dataclasses import replace

import pytest
import yaml

from tests.formats.support import whole

PROMPT = "Écris « 你好 » 🙂\n\n  - et vérifie\n"
FILES = {
    "auth/suite.yaml": """\
name: Café 結帳
repo: https://example.org/shop.git
branch: ${WHICH}
agent:
  type: codex
  config:
    prompt_file: my prompts/tâche.md
pre_execution:
  - name: script
    config:
      command: |
        make
        make check
evaluators:
  - file: size.yaml
""",
    "auth/size.yaml": "name: git-diff\nconfig:\n  assertions:\n    max_lines_added: 9\n",
    ".youbencharc": "timeout_ms: 60000\nvariables:\n  WHICH: été\n",
    "auth/my prompts/tâche.md": PROMPT,
}

SAVED = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "two marks": lambda text: codecs.BOM_UTF8 + text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "notepad's unicode": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "ctrl-z": lambda text: text.encode() + b"\x1a",
}


def as_json(text, **style):
    return json.dumps(yaml.safe_load(text), **style)


LAID_OUT = {
    "leading ---": lambda text: f"# A comment\n--- # and another\n{text}",
    "directive and end": lambda text: f"%YAML 1.2\n---\n{text}...\n",
    "trailing ---": lambda text: f"{text}---\n",
    "indented": lambda text: re.sub(r"(?m)^(?=.)", "   ", text),
    "tab after the colon": lambda text: text.replace(": ", ":\t"),
    "tabs on empty lines": lambda text: text.replace("\n", "\n\t\n\t# note\n", 1),
    "no last newline": lambda text: text.rstrip("\n"),
    "trailing blanks": lambda text: text.replace(":\n", ":  \t\n"),
    "flow style": lambda text: yaml.safe_dump(yaml.safe_load(text), default_flow_style=True),
    "all quoted": lambda text: yaml.safe_dump(yaml.safe_load(text), default_style='"'),
    "json in a yaml file": as_json,
}


def meaning(loaded):
    assert loaded.warnings == []
    [trial] = loaded.trials
    return replace(trial, task=replace(trial.task, file=None, variable_places={}))


@pytest.fixture
def clean(folder):
    folder.write(FILES)
    trial = meaning(folder.read())
    assert (trial.name, trial.task.prompt, trial.timeout_s) == ("café-結帳", PROMPT, 60)
    assert trial.variables == {"WHICH": "été"}
    return trial


@pytest.mark.parametrize("how", SAVED)
def test_any_encoding_and_line_ending_of_any_file(folder, clean, how):
    folder.write({name: SAVED[how](text) for name, text in FILES.items()})
    assert meaning(folder.read()) == clean


@pytest.mark.parametrize("how", LAID_OUT)
def test_any_layout_of_a_suite_an_evaluator_and_the_defaults(folder, clean, how):
    folder.write({name: LAID_OUT[how](text) for name, text in FILES.items() if ".md" not in name})
    assert meaning(folder.read()) == clean


@pytest.mark.parametrize(
    "write",
    [
        lambda text: as_json(text, separators=(",", ":")),
        lambda text: as_json(text, indent="\t", ensure_ascii=False),
        lambda text: as_json(text, indent=0, separators=("\n,", "\n:")),
        lambda text: as_json(text).replace("/", "\\/"),
        lambda text: "// Ours\n" + as_json(text, indent=1).replace(",\n", ', /* "a" */ // b\n'),
        lambda text: as_json(text, indent=2).replace("\n}", ",\n}"),
    ],
    ids=["minified", "tabs", "comma first", "escaped slashes", "comments", "trailing comma"],
)
def test_json_as_programs_and_people_write_it(folder, clean, write):
    folder.write({"auth/suite.json": write(FILES["auth/suite.yaml"])})
    folder.write({".youbencharc": write(FILES[".youbencharc"])})
    assert meaning(folder.read(folder.path / "auth/suite.json")) == clean


@pytest.mark.parametrize(
    "path",
    [
        r"'.\my prompts\tâche.md'",
        r"my prompts\tâche.md",
        "../auth//my prompts/./tâche.md",
        "${SUITE_DIR}/my prompts/tâche.md",
        "~/auth/my prompts/tâche.md",
        unicodedata.normalize("NFD", "my prompts/tâche.md"),
    ],
)
def test_any_spelling_of_a_path(folder, monkeypatch, path):
    monkeypatch.setenv("HOME", str(folder.path))
    folder.write({"auth/my prompts/tâche.md": PROMPT})
    assert folder.task(f"agent:\n type: codex\n config:\n  prompt_file: {path}").prompt == PROMPT


@pytest.mark.parametrize(
    "text",
    ["1234567", "12e4567", "0123456", "1.10", "0x1f", "1_000", "no", "off", "2026-01-02", "12:30"],
)
def test_text_is_read_as_it_was_typed(folder, text):
    folder.write({".youbencharc": f"variables:\n  A: {text}\n"})
    trial = folder.trial(f"""
        name: {text}
        branch: {text}
        commit: {text}
        agent: {{type: command, model: {text}, config: {{command: x, args: [{text}]}}}}
        pre_execution: [{{name: script, config: {{command: x, env: {{{text}: {text}}}}}}}]
    """)
    task, agent = trial.task, trial.setup.steps[0].agent
    assert (task.title, task.source.branch, task.source.commit) == (text, text, text)
    assert (agent.model, agent.config["args"], trial.variables) == (text, [text], {"A": text})
    assert task.pre_hooks[0].config["env"] == {text: text}


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        *((text, 300) for text in ("300000", "'300000'", "300_000", "3e5", "300000.0")),
        *((text, 300) for text in ("5m", "5 min", "5 Minutes", "300s", "4m60s")),
        ("1h30m", 5400),
        ("1.5h", 5400),
        ("500ms", 0.5),
    ],
)
def test_a_timeout_in_milliseconds_or_with_a_unit(folder, written, seconds):
    assert folder.trial(f"timeout: {written}").timeout_s == seconds


def test_a_timeout_that_was_probably_meant_as_seconds_is_not_paid_for_in_silence(folder):
    assert "Write 300s for seconds, or 300ms" in folder.error("timeout: 300")
    assert "Write 1800s for seconds, or 1800ms" in folder.error("timeout: 1800")
    assert folder.trial("timeout: 1800ms").timeout_s == 1.8
    assert folder.trial("timeout: 1800\nagent: {type: noop}").timeout_s == 1.8


@pytest.mark.parametrize("written", ["0.85", "'0.85'", ".85", "85%", "85.0 %", "8.5e-1"])
def test_a_fraction_in_any_clear_form(folder, written):
    assert folder.task(f"min_pass_rate: {written}").min_pass_rate == 0.85


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        ("85", "For 85%, write 0.85"),
        ("0,85", "a number"),
        (".nan", "a number"),
        ("x%", "such as 0.8 or 80%"),
    ],
)
def test_a_fraction_in_an_unclear_one(folder, written, advice):
    check = f"evaluators:\n- name: expected-diff\n  config:\n    threshold: {written}"
    assert advice in folder.error(f"expected_source: branch\nexpected: a\n{check}")


@pytest.mark.parametrize(
    ("written", "value"),
    [("off", False), ("on", True), ("No", False), ("'true'", True), ("FALSE", False), ("1", True)],
)
def test_a_switch_in_any_form(folder, written, value):
    hook = f"post_evaluation: [{{name: database, config: {{output_path: h, append: {written}}}}}]"
    assert folder.task(hook).post_hooks[0].config["append"] is value


def test_blanks_around_a_name_are_not_part_of_it(folder):
    trial = folder.trial("branch: ' main '\nagent:\n  type: noop\n  model: >\n    big\n")
    assert (trial.task.source.branch, trial.setup.id) == ("main", "noop-big")


def test_a_key_with_no_value_is_left_out(folder):
    blank = "name:\nbranch: ~\ntags:\ntimeout: null\npre_execution:\n"
    task = folder.task(blank + "evaluators:\n  - name: git-diff\n    config:\n")
    assert replace(task, config_hash="") == replace(folder.task(), config_hash="")


@pytest.mark.parametrize("holder", ["x-shared", ".agent", "_agent", "common_evaluators", "config"])
def test_anchors_and_merge_keys_with_a_key_that_only_holds_them(folder, holder):
    task = folder.task(f"""
        {holder}:
          small: &small {{max_files_changed: 1, max_lines_added: 5}}
          tidy: &tidy {{max_lines_added: 7, max_lines_removed: 2}}
        evaluators:
          - name: git-diff
            config:
              assertions:
                max_files_changed: 3
                <<: [*small, *tidy]
    """)
    limits = {"max_files_changed": 3, "max_lines_added": 5, "max_lines_removed": 2}
    assert task.checks[0].config == {"assertions": limits}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "the file is empty"),
        ("# soon\n---\n", 1, "the file is empty"),
        ("- repo: a\n", 1, "expected 'key: value' lines"),
        (whole() + "---\n" + whole(), 5, "a second document"),
        ("agent:\n\ttype: noop\n", 2, "a tab indents this line"),
        ("agent:\n  type: noop\n\tmodel: a\n", 3, "a tab indents this line"),
        ("evaluators:\n-\tgit-diff\n", 2, "a tab follows"),
        ("agent:\n\xa0\xa0type: noop\n", 2, "only looks like a space"),
        ("name: a\nrepo:\xa0b\nbranch: c\n", 2, "only looks like a space"),
        ("name: a\n<<<<<<< HEAD\nbranch: b\n=======\n", 2, "merge conflict"),
        ("name: a\ndescription: Note: this\n", 2, "Put quotes around a value that holds ': '"),
        ("name: é\ndescription: Répare le bug #12\n", 2, "the text ends at 'Répare le bug'"),
        ('name: a\nrepo: "C:\\Users\\me"\n', 2, "use single quotes"),
        ("name: a\ntags: [${A}, b]\n", 2, "put quotes around a value that holds ${...}"),
        ("name: a\ncopy_in: *.md\n", 2, "starts with '*'"),
        ("```yaml\nname: a\n```\n", 1, "a fence from a Markdown page"),
        ('name: a\nbranch: "b\\0"\n', 2, "with \\0 in it"),
        ("name: a\nbranch: *main\n", 2, "no finished anchor"),
        ("name: a\nbranch: {{ branch }}\n", 2, "starts with '{'"),
        ("name: a\nbranch: `main`\n", 2, "starts with '@', '%' or '`'"),
        ('name: a\nbranch: "main\n\ncommit: b\n', 2, "quotes"),
        ("name: a\ntags: [a, b\n", 2, "brackets"),
        ("name: a\nagent: !include agent.yaml\n", 2, "!include is not supported"),
        ("name: !!python/object/apply:os.getcwd []\n", 1, "not supported"),
        ("name: a\nagent: &a [*a]\n", 2, "no finished anchor"),
        ("agent:\n  <<: base\n", 2, "Write '<<: *name'"),
        ("name: a\nbranch: \x1b[0m\n", 2, "U+001B"),
        ("name: a\ndescription: café\n".encode("cp1252"), 2, "Save it as UTF-8"),
        ("имя: a\n".encode("utf-16-le")[:4] + b"\0\0a", 1, "Save it as UTF-8"),
    ],
)
def test_text_that_cannot_be_read_one_way_says_why(folder, text, line, cause):
    folder.write({folder.file: text})
    message = folder.error()
    assert message.startswith(f"auth/suite.yaml:{line}: ")
    assert cause in message


@pytest.mark.parametrize("line", ["'Fix #12'", "Fix it # 12 lines", "Fix it  #12", "|\n  Fix #12"])
def test_a_real_comment_and_a_quoted_number_sign_are_fine(folder, line):
    assert folder.task(f"description: {line}\nhistory: 3 #3 commits").description.startswith("Fix")


@pytest.mark.parametrize("how", ["crlf", "utf-8 with a mark", "notepad's unicode"])
def test_patches_as_a_windows_shell_saves_them(project, how):
    start, fix = (project.repo.patch({name: "x = 2\n"}) for name in ("hello.txt", "app.py"))
    files = {"suites/demo/start.patch": start, "suites/demo/my patches/fix é.patch": fix}
    project.write({name: SAVED[how](text) for name, text in files.items()})
    project.suite(
        start_patch=".\\start.patch",
        expected_source="patch",
        expected="my patches\\fix é.patch",
        agent={"type": "replay", "config": {"patch": "my patches\\fix é.patch"}},
        evaluators=[{"name": "expected-diff", "config": {"threshold": 1}}],
    )
    project.run().assert_outcomes(passed=1)
    for name in ("hello.txt", "app.py"):
        assert (project.last / "src-modified" / name).read_bytes() == b"x = 2\n"
