"""Every key of youBencha's format, and of ours, reaches the trial as it was meant."""

import pytest

from pytest_youbencha.core.trial import AgentSpec, CopyIn, HookSpec, Reference, SandboxSpec, Source

COMPLETE = """
name: Add a coupon field
description: Can the agent extend the checkout form?
repo: https://example.org/shop.git
branch: release
commit: 4f2a9c
expected_source: branch
expected: feature/coupons
timeout: 420000  # seven minutes
workspace_dir: .runs
workspace_name: Coupons
agent:
  type: copilot-cli
  model: claude-sonnet-4.5
  agent_name: shop-keeper
  config:
    prompt_file: ./prompts/coupon.md
pre_execution:
  - name: script
    config:
      command: bash
      args: ["-c", "echo 'ready'"]
      timeout_ms: 20000
evaluators:
  - name: git-diff
    config:
      assertions:
        max_files_changed: 4
  - name: expected-diff
    config:
      threshold: 0.80
  - name: agentic-judge
    config:
      type: copilot-cli
      assertions:
        has_field: "The form has the field. Score 1 if so, 0 if not."
post_evaluation:
  - name: database
    config:
      type: json-file
      output_path: ./history.jsonl
      append: true
  - name: webhook
    config:
      url: ${CHAT_URL}
      method: POST
"""


def test_a_suite_with_every_top_level_key_of_the_original_format(folder):
    folder.write({"auth/prompts/coupon.md": "Add the field.\n"})
    trial = folder.trial(COMPLETE)
    task = trial.task
    assert (task.name, task.title) == ("add-a-coupon-field", "Add a coupon field")
    assert task.description == "Can the agent extend the checkout form?"
    assert task.source == Source("https://example.org/shop.git", "release", "4f2a9c")
    assert task.reference == Reference("branch", "feature/coupons")
    assert task.prompt == "Add the field.\n"
    assert (trial.timeout_s, trial.workspace_name) == (420, "coupons")
    assert trial.workspace_dir == folder.path / ".runs"
    [step] = trial.setup.steps
    assert step.agent == AgentSpec("copilot-cli", "claude-sonnet-4.5", None, "shop-keeper")
    script = {"command": "bash", "args": ["-c", "echo 'ready'"], "timeout_ms": 20000}
    assert task.pre_hooks == (HookSpec("script", script),)
    assert [check.name for check in task.checks] == ["git-diff", "expected-diff", "agentic-judge"]
    assert task.checks[1].config == {"threshold": 0.8}
    assert [hook.name for hook in task.post_hooks] == ["database", "webhook"]
    assert task.post_hooks[1].config["url"] == "${CHAT_URL}"


def test_three_keys_are_enough_and_the_rest_have_defaults(folder):
    trial = folder.trial()
    assert (trial.name, trial.timeout_s, trial.workspace_name) == ("auth", 300, "run")
    assert trial.workspace_dir == folder.path / ".youbencha-workspace"
    assert trial.task.source == Source("https://example.org/shop.git")
    assert (trial.sandbox.auto, trial.delete_workspace, trial.reuse) == (True, False, False)


def test_git_diff_takes_its_six_limits(folder):
    limits = {
        "max_files_changed": 7,
        "max_lines_added": 120,
        "max_lines_removed": 0,
        "max_total_changes": 160,
        "min_change_entropy": 0.4,
        "max_change_entropy": 2.0,
    }
    task = folder.task(f"evaluators: [{{name: git-diff, config: {{assertions: {limits}}}}}]")
    assert task.checks[0].config == {"assertions": limits}


def test_the_reference_may_be_a_commit_or_a_patch_beside_the_suite(folder):
    by_commit = folder.task("expected_source: commit\nexpected: 0a1b2c3d4e5f")
    assert by_commit.reference == Reference("commit", "0a1b2c3d4e5f")
    folder.write({"auth/fix.patch": ""})
    by_patch = folder.task("expected_source: patch\nexpected: fix.patch")
    assert by_patch.reference == Reference("patch", str(folder.path / "auth/fix.patch"))


def test_several_judges_under_each_spelling_of_the_name(folder):
    folder.write({"auth/strict.txt": "Be strict."})
    task = folder.task("""
        evaluators:
          - name: agentic-judge-errors
            config:
              type: copilot-cli
              agent_name: agentic-judge
              model: gpt-5.1
              timeout: 600000
              assertions: {caught: "Errors are caught. Score 1-10."}
          - name: agentic-judge:docs
            config:
              prompt_file: ./strict.txt
              criteria: [The README was updated, Functions are described]
          - name: agentic-judge
            config: {prompt: Be kind., assertions: {covered: "Coverage is ≥80%."}}
    """)
    errors, docs, plain = task.checks
    assert {check.evaluator for check in task.checks} == {"agentic-judge"}
    assert (errors.name, errors.config["model"]) == ("agentic-judge-errors", "gpt-5.1")
    assert (docs.config["type"], len(docs.config["criteria"])) == ("copilot-cli", 2)
    assert docs.config["prompt_file"] == folder.path / "auth/strict.txt"
    assert plain.config["assertions"] == {"covered": {"text": "Coverage is ≥80%."}}


def test_evaluators_with_one_name_get_rows_of_their_own(folder):
    task = folder.task("evaluators: [git-diff, git-diff, 'git-diff:2', git-diff]")
    names = [check.name for check in task.checks]
    assert names == ["git-diff", "git-diff-2", "git-diff:2-2", "git-diff-3"]


JUDGE_FILE = """\
name: agentic-judge:tests
description: Changes come with tests
config:
  type: copilot-cli
  prompt_file: notes.md
  assertions:
    tested: There are new tests.
"""


@pytest.mark.parametrize("notes", ["auth/notes.md", "shared/notes.md"])
def test_an_evaluator_file_finds_its_prompt_beside_itself_or_the_suite(folder, notes):
    folder.write({"shared/tests.yaml": JUDGE_FILE, notes: "Look closely."})
    [check] = folder.task("evaluators: [{file: ../shared/tests.yaml}]").checks
    assert (check.name, check.config["prompt_file"]) == ("agentic-judge:tests", folder.path / notes)


def test_a_prompt_in_both_of_those_places_is_not_guessed_at(folder):
    folder.write({"shared/tests.yaml": JUDGE_FILE, "auth/notes.md": "A", "shared/notes.md": "B"})
    assert folder.error("evaluators: [{file: ../shared/tests.yaml}]") == (
        "shared/tests.yaml:5: config.prompt_file: this could be shared/notes.md or auth/notes.md. "
        "Rename one"
    )


def test_hooks_take_every_option(folder):
    task = folder.task("""
        pre_execution:
          - name: script
            config:
              command: bash
              args:
                - "-c"
                - |
                  cat > ${WORKSPACE_DIR}/local.json << END
                  {"debug": "yes"}
                  END
              env: {LEVEL: 3}
              working_dir: src
        post_evaluation:
          - name: script
            config:
              command: ./scripts/notify.sh
              args: ["${RESULTS_PATH}"]
              env: {CHAT: "${CHAT_URL}"}
          - name: database
            config: {output_path: h.jsonl, include_full_bundle: false, append: false}
          - name: webhook
            required: true
            config:
              url: https://example.org/hook
              method: PATCH
              headers: {Content-Type: "application/json"}
              include_artifacts: true
              retry_on_failure: false
              timeout_ms: 800
    """)
    before = task.pre_hooks[0].config
    assert before["args"][1] == 'cat > ${WORKSPACE_DIR}/local.json << END\n{"debug": "yes"}\nEND\n'
    assert (before["env"], before["working_dir"]) == ({"LEVEL": "3"}, "src")
    script, database, webhook = task.post_hooks
    assert script.config["args"] == ["${RESULTS_PATH}"]
    assert (database.config["append"], database.config["include_full_bundle"]) == (False, False)
    assert (webhook.required, script.required, webhook.config["timeout_ms"]) == (True, False, 800)


def test_claude_code_takes_the_original_tools_options(folder):
    options = {
        "system_prompt": "Be brief.",
        "append_system_prompt": "Test first.",
        "permission_mode": "acceptEdits",
        "allowed_tools": ["Read", "Edit"],
    }
    trial = folder.trial(f"agent: {{type: claude-code, config: {options | {'prompt': 'Go.'}}}}")
    assert trial.setup.steps[0].agent.config == options


def test_keys_that_the_original_format_lacks(folder):
    folder.write({"auth/bug.patch": "", "auth/Dockerfile": ""})
    trial = folder.trial("""
        repo: ../shop.bundle
        tags: [smoke, api.v2, smoke]
        min_pass_rate: 0.8
        history: 20
        start_patch: bug.patch
        sandbox: {type: container, cpus: 1.5, memory: 2GiB, pids: 64}
        allow_hosts: pypi.org
        pass_env: [CI, NPM_TOKEN]
        agent: {type: codex, model: any/Name 2, effort: high, config: {prompt: Go.}}
    """)
    task, agent = trial.task, trial.setup.steps[0].agent
    assert (task.tags, task.min_pass_rate) == (("smoke", "api.v2"), 0.8)
    assert task.source == Source("../shop.bundle", history=20)
    assert task.start_patch == folder.path / "auth/bug.patch"
    assert (agent.model, agent.effort) == ("any/Name 2", "high")
    image = folder.path / "auth/Dockerfile"
    assert trial.sandbox == SandboxSpec(
        "container", ("pypi.org",), ("CI", "NPM_TOKEN"), image, 1.5, 2 << 30, 64
    )


@pytest.mark.parametrize(
    ("written", "source", "target"),
    [
        ("AGENTS.md", "AGENTS.md", "AGENTS.md"),
        ("[../AGENTS.md]", "AGENTS.md", "AGENTS.md"),
        (r"['.claude\skills\']", ".claude/skills", ".claude/skills"),
        ("CLAUDE.md", "auth/CLAUDE.md", "CLAUDE.md"),
        ("{from: CLAUDE.md, to: 'docs/${NAME:-a}.md'}", "auth/CLAUDE.md", "docs/a.md"),
    ],
)
def test_copy_in_looks_beside_the_suite_and_then_in_the_project(folder, written, source, target):
    names = ("AGENTS.md", "CLAUDE.md", "auth/CLAUDE.md", ".claude/skills/a.md")
    folder.write(dict.fromkeys(names, ""))
    assert folder.task(f"copy_in: {written}").copy_in == (CopyIn(folder.path / source, target),)


@pytest.mark.parametrize(
    ("fragment", "key"),
    [
        ("agent: {type: copilot-cli, config: {prompt: Go., tools: [read, edit]}}", "tools"),
        ("agent: {type: claude-code, config: {prompt: Go., max_tokens: 900}}", "max_tokens"),
        ("agent: {type: claude-code, config: {prompt: Go., temperature: 0}}", "temperature"),
        ("metadata: {name: a, type: b, tags: [c]}", "metadata"),
        *((f"{key}: x", key) for key in ("version", "author", "id", "notes", "owner", "title")),
    ],
)
def test_a_key_that_nothing_reads_is_only_a_warning(folder, fragment, key):
    loaded = folder.load(fragment)
    [(place, warning)] = loaded.warnings
    assert (str(place), warning) == ("auth/suite.yaml:1", f"unknown key '{key}' is ignored")
    assert len(loaded.trials) == 1


@pytest.mark.parametrize(
    ("evaluator", "key"),
    [
        ("{name: tests, config: {command: pytest, secret_tests: a.patch}}", "secret_tests"),
        ("{name: tests, hidden: a.patch, config: {command: pytest}}", "hidden"),
        ("{name: git-diff, config: {no_deletions: true}}", "no_deletions"),
        ("{file: size.yaml}", "only_touch"),
    ],
)
def test_a_check_ignores_no_key(folder, evaluator, key):
    folder.write({"auth/size.yaml": "name: git-diff\nonly_touch: src\n"})
    error = folder.error(f"evaluators: [{evaluator}]")
    assert f"might pass bad work. Remove it, or call it 'x-{key}'" in error


@pytest.mark.parametrize("key", ["include_entropy", "x-owner"])
def test_a_check_may_have_a_note_or_a_needless_key_of_youbenchas(folder, key):
    assert folder.task(f"evaluators: [{{name: git-diff, config: {{{key}: true}}}}]").checks


@pytest.mark.parametrize("key", ["$schema", "x-agent", "comment", "_comment", "//"])
def test_a_key_for_other_tools_or_for_people_is_not_even_that(folder, key):
    assert folder.load(f"'{key}': anything").warnings == []
