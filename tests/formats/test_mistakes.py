"""A mistake is told with its file, line and key, and with what to do."""

import pytest

from pytest_youbencha.formats.suite_schema import AgentEntry, SuiteFile
from tests.formats.support import AGENT, CHECKS, REPO

GIT_DIFF = "evaluators:\n  - name: git-diff\n"
COMMAND = "agent:\n  type: command\n  config:\n    command: ./agent.sh\n"
JUDGE = "evaluators:\n  - name: agentic-judge\n    config:\n"

MISSPELT = [
    ("brnach: main", "1: brnach", "Did you mean 'branch'?"),
    ("postEvaluation: []", "1: postEvaluation", "Did you mean 'post_evaluation'?"),
    ("timeout_ms: 9000", "1: timeout_ms", "Did you mean 'timeout'?"),
    (COMMAND + "    pormpt: Go.", "5: agent.config.pormpt", "Did you mean 'prompt'?"),
    (COMMAND + "    evn: {}", "5: agent.config.evn", "Did you mean 'env'?"),
    (GIT_DIFF + "    confg: {}", "3: evaluators[0].confg", "Did you mean 'config'?"),
    (
        GIT_DIFF + "    config:\n      assertions:\n        max_file_changed: 1",
        "5: evaluators[0].config.assertions.max_file_changed",
        "Did you mean 'max_files_changed'?",
    ),
    (
        GIT_DIFF + "    config:\n      assertions:\n        speed: 1",
        "5: evaluators[0].config.assertions.speed",
        "unknown assertion 'speed'",
    ),
    ("evaluators:\n  - git-diff\n  - gitdiff", "3: evaluators[1].name", "mean 'git-diff'?"),
    ("agent:\n  type: claude", "2: agent.type", "Did you mean 'claude-code'?"),
    ("expected: x\nexpected_source: brunch", "2: expected_source", "Did you mean 'branch'?"),
    ("post_evaluation:\n  - name: web-hook", "2: post_evaluation[0].name", "mean 'webhook'?"),
    ("start_patch: suit.yaml", "1: start_patch", "Did you mean 'suite.yaml'?"),
    ("expected_source: patch\nexpected: suit.yaml", "2: expected", "Did you mean 'suite.yaml'?"),
]
MISPLACED = [
    ("prompt: Go.", "1: prompt", "belongs under 'agent.config'"),
    ("model: gpt-5", "1: model", "belongs under 'agent'"),
    ("agent:\n  type: noop\n  evaluators: []", "3: agent.evaluators", "at the top level"),
    (COMMAND + "    model: big", "5: agent.config.model", "belongs under 'agent'"),
    (GIT_DIFF + "    assertions: {}", "3: evaluators[0].assertions", "'config' of git-diff"),
    (
        GIT_DIFF + "    config:\n      assertions:\n      max_lines_added: 1",
        "5: evaluators[0].config.max_lines_added",
        "belongs under the 'config.assertions' of git-diff",
    ),
    (
        GIT_DIFF + "    config:\n      limits:\n        max_lines_added: 1",
        "4: evaluators[0].config.limits",
        "'max_lines_added' in it does nothing",
    ),
    (GIT_DIFF + "    with: {assertions: {}}", "3: evaluators[0].with", "'assertions' in it"),
    ("hooks:\n  pre_execution: []", "1: hooks", "That belongs at the top level"),
    ("pre_execution:\n  - name: webhook", "2: pre_execution[0].name", "to 'post_evaluation'"),
    ("name: a\nname: b", "2: name", "also on line 1"),
]
WRONG = [
    ("name: a\nrepo:", "2: repo", "required"),
    ("agent:\n  model: gpt-5", "1: agent.type", "required"),
    ("agent: copilot-cli", "1: agent", "expected 'key: value' lines, but found 'copilot-cli'"),
    ("agent: {type: codex}", "1: agent", "codex needs a task"),
    ("agent: {type: reference}", "1: agent", "needs a reference"),
    ("agent: {type: noop, effort: high}", "1: agent.effort", "no effort setting"),
    ("agent: {type: noop, agent_name: x}", "1: agent.agent_name", "no named agents"),
    ("agent: {type: noop, model: []}", "1: agent.model", "cannot be empty"),
    (COMMAND + "    prompt: ' '", "5: agent.config.prompt", "the prompt is empty"),
    (
        COMMAND + "    prompt: a\n    prompt_file: suite.yaml",
        "6: agent.config.prompt_file",
        "not both",
    ),
    (COMMAND + "    prompt_file: .", "5: agent.config.prompt_file", "is a folder"),
    (COMMAND + "    prompt_file: " + "Do it. " * 900, "5: agent.config.prompt_file", "no file"),
    ("start_patch: ~nobody-at-all/a.patch", "1: start_patch", "there is no file"),
    ("evaluators: []", "1: evaluators", "cannot be empty"),
    ("evaluators: {name: git-diff}", "1: evaluators", "a list, with '- ' before each item"),
    ("evaluators:\n  - config: {}", "2: evaluators[0].name", "needs a name"),
    (GIT_DIFF + "    file: suite.yaml", "3: evaluators[0].file", "not both"),
    ("evaluators: [{file: suite.yaml, config: {}}]", "1: evaluators[0].config", "be ignored"),
    ("evaluators: [expected-diff]", "1: evaluators[0].name", "needs a reference"),
    (f"evaluators: ['git-diff:{'x' * 200}']", "1: evaluators[0].name", "Shorten it"),
    (JUDGE + "      type: codex", "3: evaluators[0].config.assertions", "nothing to score"),
    (
        JUDGE + "      assertions:\n        - a: One.\n        - b: {text: Two., threshold: 7}",
        "6: evaluators[0].config.assertions.b.threshold",
        "For 7%, write 0.07",
    ),
    ("expected: done", "1: expected", "add 'expected_source: branch'"),
    ("expected_source: commit", "1: expected_source", "add 'expected'"),
    ("attempts: 0", "1: attempts", "greater than 0"),
    ("attempts: twice", "1: attempts", "expected a whole number, but found 'twice'"),
    ("repo: git@example.org:a/b.git", "1: repo", "not an HTTP(S) URL"),
    ("repo: http://localhost/a.git", "1: repo", "youbencha_allow_repo_hosts"),
    ("sandbox: container", "1: sandbox", "needs a Dockerfile"),
    ("sandbox: {type: none, memory: lots}", "1: sandbox.memory", "like 512MiB"),
    ("pass_env: [$HOME]", "1: pass_env[0]", "without '$'"),
    ("copy_in: [NOTES.md]", "1: copy_in[0]", "there is no NOTES.md"),
    ("copy_in: [.git/config]", "1: copy_in[0]", "inside the project"),
    ("copy_in:\n  from: suite.yaml\n  to: ../x", "3: copy_in.to", "inside the project"),
    ("tags: smoke, slow", "1: tags", "Write tags: [smoke, slow]"),
    ("tags: [two words]", "1: tags[0]", "-m could not select"),
    *((f"tags: [a, {t}]", "1: tags[1]", "pytest or a plugin") for t in ("skip", "xfail", "flaky")),
    ("tags: timeout", "1: tags", "pytest or a plugin"),
]


@pytest.mark.parametrize(
    ("fragment", "where", "advice"), MISSPELT + MISPLACED + WRONG, ids=lambda text: text[:30]
)
def test_a_mistake_names_its_line_its_key_and_the_way_out(folder, fragment, where, advice):
    message = folder.error(fragment)
    assert message.startswith(f"auth/suite.yaml:{where}: ")
    assert advice in message
    assert len(message) < 500


@pytest.mark.parametrize("missing", [REPO, AGENT, CHECKS])
def test_each_required_key_is_asked_for(folder, missing):
    folder.write({folder.file: (REPO + AGENT + CHECKS).replace(missing, "")})
    key = missing.partition(":")[0]
    assert folder.error().startswith(f"auth/suite.yaml:1: {key}: this key is required")


def test_a_file_for_yb_eval_is_told_apart(folder):
    folder.write({folder.file: CHECKS + "directory: out\n"})
    assert folder.error().endswith("is not a suite. Run it with `yb eval -c`")


def slips(key):
    for at in range(len(key)):
        yield key[:at] + key[at + 1 :]
        yield key[:at] + "q" + key[at + 1 :]
        yield key[:at] + key[at + 1 : at + 2] + key[at] + key[at + 2 :]
    yield from (key + "s", key.upper(), key.replace("_", "-"))


@pytest.mark.parametrize(
    ("model", "form"), [(SuiteFile, "{}: x"), (AgentEntry, "agent: {{type: noop, {}: x}}")]
)
def test_no_slip_of_one_letter_in_a_key_goes_unnoticed(folder, model, form):
    for key in model.model_fields:
        for slip in set(slips(key)) - {key}:
            assert "Did you mean" in folder.error(form.format(slip)), slip


def test_a_mistake_in_an_evaluator_file_names_that_file(folder):
    folder.write({"auth/size.yaml": "name: git-diff\nconfig:\n  asertions: {}\n"})
    assert folder.error("evaluators: [{file: size.yaml}]") == (
        "auth/size.yaml:3: config.asertions: unknown key. Did you mean 'assertions'?"
    )


def test_a_mistake_in_a_merged_mapping_names_the_line_it_was_written_on(folder):
    message = folder.error("base: &base\n  type: noop\n  modle: x\nagent:\n  <<: *base")
    assert message.startswith("auth/suite.yaml:3: agent.modle: ")


def test_an_anchor_does_not_excuse_a_misspelt_key(folder):
    fragment = (
        "pre_executon: &hooks [{name: script, config: {command: ls}}]\npost_evaluation: *hooks"
    )
    assert "Did you mean 'pre_execution'?" in folder.error(fragment)


def test_a_link_that_loops_is_a_missing_file(folder):
    folder.write({"auth/other": ""})
    (folder.path / "auth/loop.patch").symlink_to("loop.patch")
    assert "there is no file auth/loop.patch" in folder.error("start_patch: loop.patch")
