"""Today's instruction files: which they are, which tasks get them, and what counts as an edit."""

import json
import os
import tracemalloc

import pytest

from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.formats.suite import SuiteFormat
from pytest_youbencha.options import Options
from pytest_youbencha.planning.planner import Planner
from pytest_youbencha.workspace.change import Globs
from tests.formats.support import whole
from tests.planning.support import SKILL, agent, files_of, plan, sides
from tests.support.repos import Repo


@pytest.fixture
def past(folder):
    """A repository whose first commit has an old AGENTS.md. Gives it, and a task on that commit."""
    repo = Repo(folder.path, {"AGENTS.md": "Old.", "docs/api.md": "Old API.", "app.py": "old"})
    return repo, f"repo: ..\ncommit: '{repo.git('rev-parse', 'HEAD')}'\n"


def only_trial(folder, fragment, **options):
    [trial] = plan(folder, fragment, **options).trials
    return trial


def test_a_past_commit_gets_todays_files_unless_the_ini_key_says_no(folder, past):
    repo, task = past
    repo.commit({"AGENTS.md": "Today."})
    trial = only_trial(folder, task)
    assert (trial.name, files_of(trial)) == ("auth", {"AGENTS.md": "Today."})
    assert trial.setup.variant.today_by_default
    assert trial.setup.variant == only_trial(folder, task, instructions=True).setup.variant
    assert trial.setup.former == only_trial(folder, task, instructions=False).setup
    assert trial.setup.former.variant is None


def test_a_commit_that_has_todays_files_is_the_trial_that_it_always_was(folder, past):
    repo, task = past
    repo.commit({"app.py": "new"})
    assert only_trial(folder, task).setup.variant is None
    folder.write({"AGENTS.md": "Today."})
    assert only_trial(folder, task + "copy_in: AGENTS.md").setup.variant is None
    variants = task + "variants: {full: {}, bare: {remove: AGENTS.md}}"
    full, bare = plan(folder, variants).trials
    assert files_of(full) == {"AGENTS.md": "Today."}
    assert bare.setup.variant.differences == ("AGENTS.md deleted",)
    assert bare.setup == plan(folder, variants, instructions=False).trials[1].setup


def test_a_file_that_was_deleted_since_leaves_the_checkout(folder, past):
    repo, task = past
    repo.commit({"AGENTS.md": None})
    assert "AGENTS.md" in Globs(only_trial(folder, task).setup.variant.remove)


@pytest.mark.parametrize(
    ("source", "is_own"),
    [
        ("repo: ..", True),
        ("repo: https://example.org/Team/shop", True),
        ("repo: https://example.org/fork/shop.git\ncommit: '{commit}'", True),
        ("repo: https://example.org/team/other.git", False),
        ("repo: ../other", False),
    ],
)
def test_the_projects_repository_is_known_by_path_remote_or_commit(folder, past, source, is_own):
    repo, _ = past
    repo.git("remote", "add", "origin", "git@work:team/shop.git")
    Repo(folder.path / "other", {"AGENTS.md": "Theirs."})
    folder.write({"AGENTS.md": "Today."})
    trial = only_trial(folder, source.format(commit=repo.git("rev-parse", "HEAD")))
    assert bool(trial.setup.variant) == is_own


def test_a_control_with_no_keys_and_a_copy_of_todays_file_are_refused(folder, past):
    repo, task = past
    repo.commit({"AGENTS.md": "Today."})
    suite = task + "variants: {bare: {}, ruled: {copy_in: AGENTS.md}}"
    with pytest.raises(ConfigError) as raised:
        plan(folder, suite)
    assert "copilot-cli-bare and copilot-cli-ruled are equal on every task" in raised.value.message
    assert "under 'remove'" in raised.value.message
    assert "youbencha_instructions = false" in raised.value.message
    assert len(plan(folder, suite, instructions=False).trials) == 2


@pytest.mark.parametrize(
    "key", ["copy_in: {from: own.md, to: AGENTS.md}", "start_patch: own.patch"]
)
def test_what_a_suite_itself_puts_in_wins_over_todays(folder, past, key):
    repo, task = past
    patch = repo.patch({"AGENTS.md": "The suite's."})
    folder.write({"auth/own.md": "The suite's.", "auth/own.patch": patch})
    folder.write({"AGENTS.md": "Today.", SKILL: "Skill."})
    trial = only_trial(folder, task + key)
    assert files_of(trial) == {SKILL: "Skill."}
    assert "AGENTS.md" not in Globs(trial.setup.variant.remove)


def test_a_named_agent_beside_the_suite_stays_on_both_sides(folder, past):
    defined = ".github/agents/fixer.agent.md"
    folder.write({f"auth/{defined}": "Fix.", "AGENTS.md": "Today."})
    named = "agent: {type: copilot-cli, agent_name: fixer, config: {prompt: Go.}}"
    before, after = plan(folder, past[1] + named, against="HEAD").trials
    assert defined not in Globs(before.setup.variant.remove)
    assert defined not in Globs(after.setup.variant.remove)


@pytest.mark.parametrize("answer", ["patch", "branch", "hidden tests", "unknown commit"])
def test_a_linked_file_that_could_tell_the_fix_stays_as_the_commit_has_it(folder, past, answer):
    repo, task = past
    fix = {"docs/api.md": "The fix.", "app.py": "new"}
    folder.write({"auth/fix.patch": repo.patch(fix).replace("\n", "\r\n")})
    repo.branch("fix", fix)
    links = "[a](docs/api.md) [b](CHANGELOG.md) [c](docs/releases/2.md) [d](docs/style.md)"
    logs = {"CHANGELOG.md": "Fixed.", "docs/releases/2.md": "Fixed."}
    repo.commit({"AGENTS.md": links, "docs/style.md": "Style.", **fix, **logs})
    task += {
        "patch": "expected_source: patch\nexpected: fix.patch",
        "branch": "expected_source: branch\nexpected: fix",
        "hidden tests": "evaluators: [{name: tests, config: {command: x, tests_patch: fix.patch}}]",
        "unknown commit": f"expected_source: commit\nexpected: {'a' * 40}",
    }[answer]
    expected = ["AGENTS.md"] if answer == "unknown commit" else ["AGENTS.md", "docs/style.md"]
    for more in ((), ("docs/",)):
        trial = only_trial(folder, task, instruction_files=more)
        assert list(files_of(trial)) == expected
        assert "docs/api.md" not in Globs(trial.setup.variant.remove)
    folder.write({"docs/api.md": "Edited."})
    planned = plan(folder, task, against="HEAD")
    assert planned.unchanged
    assert planned.notes[0].startswith("auth keeps docs/api.md as its commit has it")


SCRIPT = ".claude/skills/notes/run.py"


@pytest.mark.parametrize(
    ("fix", "given"),
    [
        (["AGENTS.md"], [SKILL, SCRIPT]),
        ([SCRIPT, "AGENTS.md", "app.py"], [SKILL, "AGENTS.md"]),
    ],
    ids=["the file is the task", "a skill's script"],
)
def test_an_instruction_file_that_is_itself_the_fix_is_not_given(folder, past, fix, given):
    repo, task = past
    folder.write({"auth/fix.patch": repo.patch(dict.fromkeys(fix, "Fixed."))})
    folder.write(dict.fromkeys([SKILL, SCRIPT, "AGENTS.md"], "Fixed."))
    trial = only_trial(folder, task + "expected_source: patch\nexpected: fix.patch")
    assert list(files_of(trial)) == given


def test_a_login_that_git_would_commit_is_not_given(folder, past):
    logins = [".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json"]
    folder.write(dict.fromkeys([*logins, ".gemini/.env", "AGENTS.md"], "Today."))
    assert list(files_of(only_trial(folder, past[1]))) == ["AGENTS.md"]


def hook(command):
    return json.dumps({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": command}]}]}})


@pytest.mark.parametrize(
    ("kind", "others", "edited"),
    [
        (
            "claude-code",
            {SKILL: "See [rules](../../../references/rules.md#a)."},
            "references/rules.md",
        ),
        ("claude-code", {"CLAUDE.md": "See [it][1].\n\n[1]: </docs/a b.md> 'T'"}, "docs/a b.md"),
        ("claude-code", {"CLAUDE.md": "@docs/a.md", "docs/a.md": "[b](b.md)"}, "docs/b.md"),
        ("claude-code", {"CLAUDE.md": "\ufeff[a](docs/a.md)\r\n".encode("utf-16-le")}, "docs/a.md"),
        ("copilot-cli", {".github/copilot-instructions.md": "[a](docs/a.md)"}, "docs/a.md"),
        ("copilot-cli", {}, ".github/copilot/settings.json"),
        ("copilot-cli", {".github/hooks/a.json": '{"hooks": {"a": [{"bash": "./ci/a"}]}}'}, "ci/a"),
        (
            "claude-code",
            {".claude/settings.json": hook('"$CLAUDE_PROJECT_DIR"/ci/a.sh')},
            "ci/a.sh",
        ),
        ("claude-code", {".claude/settings.json": hook("x && uv run -q ci/a.py")}, "ci/a.py"),
        ("claude-code", {".claude/settings.json": hook("timeout 60 ./ci/a")}, "ci/a"),
        ("claude-code", {".claude/settings.json": hook("npx -y tsx ci/a.ts b")}, "ci/a.ts"),
        ("opencode", {}, "pkg/CONTEXT.md"),
        ("opencode", {"opencode.jsonc": '{// a\n"instructions": ["r/*.{md,txt}",]}'}, "r/a.txt"),
        ("opencode", {".opencode/opencode.json": '{"instructions": ["RULES.md"]}'}, "RULES.md"),
        ("opencode", {"opencode.json": '{"agent": {"a": {"prompt": "{file:./p.txt}"}}}'}, "p.txt"),
        ("gemini-cli", {".gemini/settings.json": '{"context": {"fileName": "R.md"}}'}, "pkg/R.md"),
        ("codex", {".codex/config.toml": "project_doc_fallback_filenames = ['T.md']"}, "T.md"),
        ("codex", {".codex/config.toml": "model_instructions_file = '../d/a.md'"}, "d/a.md"),
    ],
)
def test_what_is_linked_to_or_named_in_settings_is_compared(folder, kind, others, edited):
    task = f"repo: ..\n{agent(kind)}"
    Repo(folder.path, {edited: "Old.", **others})
    folder.write({edited: "Wrecked."})
    before, after = plan(folder, task, against="HEAD").trials
    assert after.setup.variant.differences == (f"{edited} edited",)
    given = [
        next(item.source.read_text() for item in t.setup.variant.copy_in if item.target == edited)
        for t in (before, after)
    ]
    assert given == ["Old.", "Wrecked."]
    assert edited not in [item.target for item in before.setup.former.variant.copy_in]
    folder.write({edited: None})
    _, after = plan(folder, task, against="HEAD").trials
    assert edited in Globs(after.setup.variant.remove)


def test_code_keys_and_what_is_only_quoted_are_not_brought_along(folder):
    text = (
        "[a](app.py) [b](requirements.txt) `[c](c.md)` [d](https://x.example/c.md) [e](README.md)"
    )
    start = {
        "AGENTS.md": f"{text}\n\n    [c](c.md)\n",
        "README.md": "[further](c.md)",
        ".claude/settings.json": hook("pytest tests/test_a.py; prettier --config package.json"),
        "opencode.json": '{"apiKey": "{file:key}", "instructions": ["https://x.y/c.md", "/"]}',
    }
    others = ["app.py", "requirements.txt", "c.md", "tests/test_a.py", "package.json", "key"]
    others += [".claude/skills/a/evals/suite.yaml", ".claude/skills/a/evals/answer.patch"]
    Repo(folder.path, start | dict.fromkeys(others, "old"))
    folder.write(dict.fromkeys(others, "new"))
    assert plan(folder, against="HEAD").unchanged


def test_files_that_a_release_has_stored_keep_their_variant(folder):
    Repo(folder.path, {"AGENTS.md": "@docs/a.md @gone.md", "docs/a.md": "Old."})
    folder.write({"docs/a.md": "New."})
    assert [t.setup.former for t in plan(folder, "repo: ..", against="HEAD").trials] == [None] * 2


@pytest.mark.parametrize("ignores_case", [True, False])
def test_a_name_in_other_capitals_counts_where_the_file_system_ignores_case(folder, ignores_case):
    repo = Repo(folder.path, {"agents.md": "Old."})
    repo.git("config", "core.ignorecase", str(ignores_case).lower())
    folder.write({"agents.md": "New."})
    trials = plan(folder, f"repo: ..\n{agent('codex')}", against="HEAD").trials
    assert [files_of(t)["agents.md"] for t in trials] == (["Old.", "New."] if ignores_case else [])
    folder.write({"agents.md": None})
    trials = plan(folder, f"repo: ..\n{agent('codex')}", against="HEAD").trials
    assert any("agents.md" in Globs(t.setup.variant.remove) for t in trials) == ignores_case


def sparse(repo):
    repo.git("sparse-checkout", "set", "auth")


def without_file_modes(repo):
    repo.git("config", "core.fileMode", "false")
    (repo.path / "AGENTS.md").chmod(0o755)


def without_symlinks(repo):
    repo.git("config", "core.symlinks", "false")
    (repo.path / "CLAUDE.md").unlink()
    (repo.path / "CLAUDE.md").write_text("AGENTS.md")


def with_crlf(repo):
    (repo.path / "AGENTS.md").write_bytes(b"Old.\r\n")


@pytest.mark.parametrize("make", [sparse, without_file_modes, without_symlinks, with_crlf])
def test_what_git_calls_unchanged_is_unchanged(folder, make):
    start = {"AGENTS.md": "Old.\n", "pkg/AGENTS.md": "Inner.", ".gitattributes": "* text=auto\n"}
    repo = Repo(folder.path, start)
    os.symlink("AGENTS.md", folder.path / "CLAUDE.md")
    repo.git("add", "CLAUDE.md")
    repo.commit({})
    make(repo)
    planned = plan(folder, against="HEAD")
    assert planned.notes == ["no instruction file differs from HEAD: nothing to compare"]
    assert only_trial(folder, "repo: ..").setup.variant is None
    assert repo.git("diff", "HEAD") == ""
    folder.write({"AGENTS.md": "New.\n"})
    expected = {"AGENTS.md": "New.\n", "CLAUDE.md": "New.\n", "pkg/AGENTS.md": "Inner."}
    assert sides(folder)[1] == expected


@pytest.mark.parametrize("flag", ["assume-unchanged", "skip-worktree"])
def test_an_edit_that_git_is_told_not_to_see_says_why_it_is_not_compared(folder, flag):
    Repo(folder.path, {"AGENTS.md": "Old."}).git("update-index", f"--{flag}", "AGENTS.md")
    folder.write({"AGENTS.md": "New."})
    planned = plan(folder, against="HEAD")
    assert planned.unchanged
    assert f"git update-index --no-{flag} AGENTS.md" in planned.notes[0]
    assert plan(folder, "repo: ..").notes == planned.notes[:1]


def test_a_linked_file_that_git_ignores_says_why_it_is_not_compared(folder):
    Repo(folder.path, {"AGENTS.md": "[mine](notes/a.md)", ".gitignore": "notes/\n"})
    folder.write({"notes/a.md": "New."})
    assert "git ignores notes/a.md" in plan(folder, against="HEAD").notes[1]


def test_a_link_into_a_submodule_of_skills_is_followed(folder, tmp_path_factory):
    shared = Repo(tmp_path_factory.mktemp("shared"), {"notes/SKILL.md": "Old."})
    repo = Repo(folder.path, {".claude/settings.json": "{}"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", shared.path, "vendor")
    os.symlink("../vendor", folder.path / ".claude/skills")
    repo.git("add", ".claude")
    repo.commit({})
    folder.write({"vendor/notes/SKILL.md": "New."})
    assert [files[SKILL] for files in sides(folder)] == ["Old.", "New."]


def test_planning_many_commits_takes_about_the_memory_of_one(folder):
    repo = Repo(folder.path, {f"src/{number}.py": "" for number in range(1000)})
    commits = [repo.commit({"AGENTS.md": f"Rule {number}."}) for number in range(8)]
    options = Options(folder.path, folder.path)

    def peak(count):
        planner = Planner(options)
        tracemalloc.start()
        try:
            for commit in commits[:count]:
                variants = "variants: {full: {}, bare: {remove: AGENTS.md}}"
                folder.write({folder.file: whole(f"repo: ..\ncommit: '{commit}'\n{variants}")})
                assert len(planner.plan(SuiteFormat(folder.file, options)).trials) == 2
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(8) < 1.5 * peak(1)
