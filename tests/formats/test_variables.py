"""`${NAME}`: where its value comes from, where it is filled in, and when."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_youbencha.core.variables import UnsetVariableError, Variables, names_in
from tests.support.project import shell

SECRET = "ghp_0123456789abcdef"
TEXT = st.text("${}:-A_a1 \n\\'\"")


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("${YB_A}/${YB_A}", "a/a"),
        ("${YB_A:-b} ${YB_NONE:-b c} ${YB_EMPTY:-b} [${YB_NONE:-}${YB_EMPTY}]", "a b c b []"),
        ("$${YB_A} $${YB_NONE}", "${YB_A} ${YB_NONE}"),
        ("$YB_A $$ ${} ${1} ${a.b} ${{ x }} ${YB_A", "$YB_A $$ ${} ${1} ${a.b} ${{ x }} ${YB_A"),
    ],
)
def test_the_syntax(text, expanded):
    assert Variables({"YB_A": "a", "YB_EMPTY": ""}).expand(text) == expanded


@given(TEXT)
def test_any_text_can_be_escaped(text):
    escaped = text.replace("${", "$${")
    assert (Variables().expand(escaped), names_in(escaped)) == (text, [])


@given(TEXT)
def test_any_value_stays_text(value):
    variables = Variables({"A": value})
    assert variables.expand_all({"${A}": ["<${A}>", 1]}) == {"${A}": [f"<{value}>", 1]}


@given(st.lists(st.sampled_from(["${YB_NONE}", "${YB_A}", "x", "}", "{"])))
def test_an_unset_name_stays_or_is_an_error(parts):
    text, variables = "".join(parts), Variables({"YB_A": "a"})
    assert variables.expand(text, keep_unset=True) == text.replace("${YB_A}", "a")
    if "${YB_NONE}" in parts:
        with pytest.raises(UnsetVariableError, match="YB_NONE is not set"):
            variables.expand(text)


def test_numbers_choices_and_paths_are_filled_in_when_the_file_is_read(folder, monkeypatch):
    monkeypatch.setenv("N", "2")
    folder.write({"auth/p2.md": "Go.", ".youbencharc": "variables: {KIND: codex, TIME: 9m}"})
    _, trial = folder.load("""
        attempts: ${N}
        timeout: ${TIME}
        sandbox: ${BOX:-bubblewrap}
        tags: ["t${N}"]
        workspace_name: w${N}
        agent: {type: "${KIND}", model: "m${N}", config: {prompt_file: "p${N}.md"}}
        evaluators:
          - name: agentic-judge
            config:
              assertions:
                - a: {text: "Has ${N}.", threshold: "0.${N}"}
    """).trials
    assert (trial.name, trial.timeout_s) == ("auth[codex-m2-attempt2]", 540)
    assert (trial.sandbox.backend, trial.workspace_name) == ("bubblewrap", "w2")
    assert (trial.task.tags, trial.task.prompt) == (("t2",), "Go.")
    assert trial.task.checks[0].config["assertions"] == {
        "a": {"text": "Has ${N}.", "threshold": 0.2}
    }


@pytest.mark.parametrize(
    "key", ["attempts", "timeout", "start_patch", "workspace_dir", "workspace_name", "copy_in"]
)
def test_an_unset_one_there_names_its_line(folder, key):
    assert folder.error(f"name: a\n{key}: ${{YB_NONE}}").startswith(
        f"auth/suite.yaml:2: {key}: the variable YB_NONE is not set"
    )


def test_an_empty_model_is_no_model(folder):
    fragment = "agent: {type: codex, model: '${YB_NONE:-}', config: {prompt: Go.}}"
    assert folder.ids(fragment, defaults={"model": "usual"}) == ["codex-usual"]


def test_reading_a_suite_needs_no_secret_and_shows_none(folder, monkeypatch):
    fragment = """
        repo: https://me:${GIT_TOKEN}@example.org/a.git
        agent: {type: command, model: "${MODEL_KEY}", config: {command: x, env: {A: "${API_KEY}"}}}
        post_evaluation: [{name: webhook, required: true, config: {url: "${CHAT_URL}"}}]
    """
    folder.trial(fragment)
    for name in ("GIT_TOKEN", "MODEL_KEY", "API_KEY"):
        monkeypatch.setenv(name, SECRET)
    trial = folder.trial(fragment)
    assert SECRET not in repr(trial)
    monkeypatch.setenv("MODEL_KEY", "another-model")
    assert folder.trial(fragment).setup.id != trial.setup.id
    for key in ("pass_env", "attempts"):
        assert SECRET not in folder.error(f"{key}: ${{API_KEY}}")


def script(command, **more):
    return {"name": "script", "config": {"command": command, **more}}


def left(project, name):
    return (project.last / "src-modified" / name).read_text()


def test_the_runs_own_come_first_then_the_rc_files_then_the_environment(project, monkeypatch):
    for name in ("TEST_CASE_NAME", "IN_BOTH", "ONLY_HERE"):
        monkeypatch.setenv(name, "environment")
    project.write({".youbencharc": "variables: {TEST_CASE_NAME: rc, IN_BOTH: rc}"})
    three = "${TEST_CASE_NAME} ${IN_BOTH} ${ONLY_HERE}"
    project.suite(
        agent=shell("cat > prompt", prompt=three), pre_execution=[script(f"echo {three} > hook")]
    )
    project.run().assert_outcomes(passed=1)
    assert left(project, "prompt") == left(project, "hook").strip() == "demo rc environment"


def test_a_value_is_never_yaml_or_shell_code(project, monkeypatch):
    value = "a: [b]\n\"'; touch pwned; $(touch pwned) ${HOME} #"
    monkeypatch.setenv("VALUE", value)
    project.suite(
        agent=shell("cat > prompt", prompt="${VALUE}"),
        pre_execution=[
            script('printf %s "${VALUE}" > code'),
            script("bash", args=["-c", 'printf %s "${VALUE}" > after-c']),
            script("sh", args=["-c", 'printf %s "$1" > argument', "sh", "${VALUE}"]),
            script('printf %s "$PASSED" > env', env={"PASSED": "${VALUE}"}),
        ],
    )
    project.run().assert_outcomes(passed=1)
    assert {left(project, n) for n in ("prompt", "code", "after-c", "argument", "env")} == {value}
    assert not (project.last / "src-modified/pwned").exists()


def test_an_unset_name_stays_in_prompts_assertions_and_arguments(project):
    reply = json.dumps({"status": "passed", "metrics": {"a": 1}, "message": "Fine."})
    seen = project.path / "seen"
    judge = {"command": f"cat > {seen}; echo '{reply}'", "assertions": {"a": "Uses ${YB_NONE}."}}
    project.suite(
        agent=shell("cat > prompt", prompt="Print `${YB_NONE}`."),
        pre_execution=[script("sh", args=["-c", 'printf %s "$1" > argument', "sh", "${YB_NONE}"])],
        evaluators=[{"name": "agentic-judge", "config": {"type": "command", **judge}}],
    )
    project.run().assert_outcomes(passed=1)
    assert left(project, "prompt") == "Print `${YB_NONE}`."
    assert left(project, "argument") == "${YB_NONE}"
    assert "Uses ${YB_NONE}." in seen.read_text()


def test_elsewhere_it_is_an_error_before_the_agent_starts(project):
    ran, unset = project.path / "ran", "${YB_NONE}"
    agent = shell(f"touch {ran}", prompt=f"Prose may say {unset}.")
    chat = {"name": "webhook", "required": True, "config": {"url": unset}}
    project.write({"suites/file/size.yaml": f"name: git-diff\nconfig:\n  ignore: {unset}\n"})
    cases = {
        "branch": {"branch": unset},
        "model": {"agent": agent | {"model": unset}},
        "pre": {"pre_execution": [script("true", env={"A": unset})]},
        "post": {"post_evaluation": [chat]},
        "file": {"evaluators": [{"file": "size.yaml"}]},
    }
    for name, keys in cases.items():
        project.suite(name, **{"agent": agent} | keys)
    project.run().assert_outcomes(errors=len(cases))
    assert not ran.exists()
    for row in (row for row in project.rows() if row.name in cases):
        file, line = row.message.partition(": the variable YB_NONE")[0].split()[-1].split(":")
        written = (project.path / file).read_text().splitlines()[int(line) - 1]
        assert (unset in written, "Prose" in written) == (True, False)


def test_a_post_hook_that_is_not_required_is_skipped_with_a_warning(project):
    project.suite(post_evaluation=[{"name": "webhook", "config": {"url": "${YB_NONE}"}}])
    done = project.run()
    done.assert_outcomes(passed=1)
    done.stdout.fnmatch_lines(["*the webhook hook was skipped: *YB_NONE is not set*"])


def test_a_hooks_values_are_expanded_when_it_runs(project):
    hook = script("cp", args=["${RESULTS_PATH}", "${OVERALL_STATUS}.json"])
    project.suite(post_evaluation=[hook])
    project.run().assert_outcomes(passed=1)
    assert json.loads((project.path / "passed.json").read_text())["summary"]["passed"] == 1


def test_prompt_files_are_not_expanded_and_results_keep_what_was_written(project, monkeypatch):
    monkeypatch.setenv("WHERE", str(project.repo.path))
    project.write({"suites/demo/task.md": "${WHERE} $${WHERE}"})
    project.suite(repo="${WHERE}", agent=shell("cat > prompt", prompt=None, prompt_file="task.md"))
    project.run().assert_outcomes(passed=1)
    assert left(project, "prompt") == "${WHERE} $${WHERE}"
    assert project.results()["test_case"]["repo"] == "${WHERE}"
