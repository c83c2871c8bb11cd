"""Variants as they are planned: which files each side gets, and what the user is told first."""

import os

import pytest

from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.trial import McpServer
from tests.planning.support import SKILL, agent, files_of, plan, sides, warnings_of
from tests.support.repos import Repo


def test_variants_multiply_with_setups_and_each_names_its_control(folder):
    folder.write({"AGENTS.md": "Rules.", "auth/short.md": "Short."})
    trials = folder.load("""
        agent: {type: codex, model: [a, b], config: {prompt: Go.}}
        variants:
          bare:
          Short: {copy_in: [{from: short.md, to: AGENTS.md}], remove: .claude/skills}
          docs: {mcp_servers: {docs: {command: docs-server, args: [--port, 80]}}}
    """).trials
    assert [(t.setup.id, t.setup.variant.control) for t in trials] == [
        ("codex-a-bare", None),
        ("codex-a-short", "codex-a-bare"),
        ("codex-a-docs", "codex-a-bare"),
        ("codex-b-bare", None),
        ("codex-b-short", "codex-b-bare"),
        ("codex-b-docs", "codex-b-bare"),
    ]
    assert [files_of(trial) for trial in trials[:3]] == [{}, {"AGENTS.md": "Short."}, {}]
    assert [trial.setup.variant.differences for trial in trials[:3]] == [
        (),
        ("AGENTS.md added", ".claude/skills removed"),
        ("MCP server docs added",),
    ]
    assert trials[1].setup.variant.remove == (".claude/skills",)
    assert trials[2].setup.variant.mcp_servers == (
        McpServer("docs", "docs-server", ("--port", "80")),
    )


def test_a_suites_variants_replace_those_of_youbencharc(folder):
    rc = "variants: {bare: {}, ruled: {copy_in: {from: rules.md, to: AGENTS.md}}}"
    folder.write({".youbencharc": rc, "rules.md": "Rules."})
    assert [files_of(trial) for trial in folder.load().trials] == [{}, {"AGENTS.md": "Rules."}]
    assert folder.ids("variants: {own: {}}") == ["copilot-cli-own"]
    assert folder.ids("variants: {}") == ["copilot-cli"]


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("[a, b]", "variants: expected 'key: value' lines"),
        ("{a b: {}}", "a variant's name"),
        ("{a: {}, A: {}}", "variants.A: another variant has this name"),
        ("{a: {copyin: x}}", "Did you mean 'copy_in'?"),
        ("{a: {copy_in: nothing.md}}", "variants.a.copy_in: there is no nothing.md"),
        ("{a: {copy_in: {from: suite.yaml, to: ../x}}}", "must be a path inside the project"),
        ("{a: {mcp_servers: {d: {}}}}", "either 'command' with a program, or 'url'"),
        ("{a: {mcp_servers: {d: {command: x, headers: {a: b}}}}}", "for a server with 'url'"),
        ("{a: {mcp_servers: {d: {url: docs.example}}}}", "must begin with http"),
        ("{a: {mcp_servers: {my.docs: {command: x}}}}", "a server's name"),
    ],
)
def test_a_mistake_in_a_variant_names_its_line(folder, written, words):
    message = folder.error(f"variants: {written}")
    assert "suite.yaml:1: " in message
    assert words in message


def test_two_setups_never_share_an_id(folder):
    agents = "agent: {type: codex, model: [a, a-b], config: {prompt: Go.}}\n"
    assert "both be called codex-a-b-c" in folder.error(agents + "variants: {b-c: {}, c: {}}")


def test_added_edited_and_deleted_files_all_count(folder):
    start = {"AGENTS.md": "Old.", "src/AGENTS.md": "Gone.", ".mcp.json": "{}", "app.py": "old"}
    commit = Repo(folder.path, start).git("rev-parse", "HEAD")
    folder.write({"AGENTS.md": "New.", "src/AGENTS.md": None, SKILL: "Added.", "app.py": "new"})
    planned = plan(folder, against="HEAD")
    assert [(t.name, files_of(t)) for t in planned.trials] == [
        (
            "auth[copilot-cli-before-attempt1]",
            {".mcp.json": "{}", "AGENTS.md": "Old.", "src/AGENTS.md": "Gone."},
        ),
        (
            "auth[copilot-cli-after-attempt1]",
            {".mcp.json": "{}", "AGENTS.md": "New.", SKILL: "Added."},
        ),
    ]
    assert planned.notes == [
        f"against HEAD ({commit[:12]}): {SKILL} added, AGENTS.md edited, src/AGENTS.md deleted"
    ]


def test_imported_prose_comes_along_and_imported_code_does_not(folder):
    text = "See @docs/style.md, @src/fix.py and `@docs/quoted.md`. Ask a@docs/mail.md @../out.md"
    docs = {"docs/style.md": "@more.md", "docs/more.md": "Old.", "src/fix.py": "the fix"}
    Repo(folder.path, {"CLAUDE.md": text, "docs/quoted.md": "", "docs/mail.md": "", **docs})
    folder.write({"docs/more.md": None})
    before, after = plan(folder, against="HEAD").trials
    assert list(files_of(before)) == ["CLAUDE.md", "docs/more.md", "docs/style.md"]
    assert list(files_of(after)) == ["CLAUDE.md", "docs/style.md"]
    assert "/docs/more.md" in after.setup.variant.remove


def test_links_are_followed_on_each_side(folder):
    repo = Repo(folder.path, {"AGENTS.md": "Old.", "skills/notes/SKILL.md": "Old skill."})
    (folder.path / ".claude").mkdir()
    links = {"CLAUDE.md": "AGENTS.md", ".claude/skills": "../skills", ".claude/loop": "."}
    for name, target in (links | {"GEMINI.md": "/etc/hostname"}).items():
        os.symlink(target, folder.path / name)
    repo.git("add", "-A")
    repo.commit({})
    folder.write({"AGENTS.md": "New.", "skills/notes/SKILL.md": "New skill."})
    assert sides(folder) == (
        {"AGENTS.md": "Old.", "CLAUDE.md": "Old.", SKILL: "Old skill."},
        {"AGENTS.md": "New.", "CLAUDE.md": "New.", SKILL: "New skill."},
    )


def test_a_submodule_of_skills_is_compared_by_its_files(folder, tmp_path_factory):
    shared = Repo(tmp_path_factory.mktemp("shared"), {"notes/SKILL.md": "Old."})
    repo = Repo(folder.path, {"app.py": ""})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", shared.path, ".claude/skills")
    repo.commit({})
    folder.write({SKILL: "New."})
    assert sides(folder) == ({SKILL: "Old."}, {SKILL: "New."})
    repo.git("submodule", "deinit", "-f", "--all")
    with pytest.raises(ConfigError, match="git submodule update --init"):
        sides(folder)


def test_what_is_not_the_projects_own_makes_no_difference(folder):
    attributes = {".gitattributes": "*.md eol=crlf\n", ".gitignore": "CLAUDE.local.md\n"}
    Repo(folder.path, {"AGENTS.md": b"Rules.\r\n", **attributes})
    others = ["CLAUDE.local.md", ".claude/settings.local.json", "node_modules/a/AGENTS.md"]
    others += ["runs/1/.youbencha.lock", "runs/1/src-expected/AGENTS.md", "app.py"]
    folder.write(dict.fromkeys(others, "x"))
    planned = plan(folder, against="HEAD")
    assert (planned.trials, planned.unchanged) == ([], True)
    assert planned.notes == [
        "no instruction file differs from HEAD: nothing to compare",
        "warning: git ignores CLAUDE.local.md, so no change there is compared",
    ]


def test_the_ini_key_adds_files(folder):
    Repo(folder.path, {"docs/rules/a.md": "Old."})
    folder.write({"docs/rules/a.md": "New."})
    assert plan(folder, against="HEAD").unchanged
    assert sides(folder, instruction_files=("docs/rules/",))[1] == {"docs/rules/a.md": "New."}


def test_a_task_on_a_sub_folder_gets_that_folders_files(folder):
    Repo(folder.path, {"AGENTS.md": "Top.", "api/AGENTS.md": "Old."})
    folder.write({"AGENTS.md": "New top."})
    assert "do not receive AGENTS.md" in plan(folder, "repo: ../api", against="HEAD").notes[1]
    folder.write({"api/AGENTS.md": "New."})
    assert sides(folder, "repo: ../api") == ({"AGENTS.md": "Old."}, {"AGENTS.md": "New."})


def test_a_project_in_a_sub_folder_finds_the_repositorys_files(folder):
    Repo(folder.path, {"AGENTS.md": "Old."})
    folder.write({"AGENTS.md": "New."})
    assert sides(folder, project=folder.file.parent)[1] == {"AGENTS.md": "New."}


def test_three_dots_mean_the_merge_base(folder):
    repo = Repo(folder.path, {"AGENTS.md": "Shared."})
    repo.branch("base", {"AGENTS.md": "Later on the base."})
    repo.commit({"AGENTS.md": "Ours."})
    assert sides(folder, against="base")[0] == {"AGENTS.md": "Later on the base."}
    assert sides(folder, against="base...")[0] == {"AGENTS.md": "Shared."}


def test_a_revision_that_is_not_there_is_an_error(folder):
    with pytest.raises(ConfigError, match="is in no git repository"):
        plan(folder, against="main")
    Repo(folder.path, {"AGENTS.md": "Rules."})
    with pytest.raises(ConfigError, match="--yb-against: 'origin/main' names no commit"):
        plan(folder, against="origin/main")


def test_todays_files_change_no_id_and_lie_under_a_variants_own(folder):
    folder.write({"AGENTS.md": "Today.", SKILL: "Skill."})
    [trial] = plan(folder, instructions=True).trials
    assert (trial.name, trial.setup.id) == ("auth", "copilot-cli")
    assert files_of(trial) == {"AGENTS.md": "Today.", SKILL: "Skill."}
    _, less = plan(folder, "variants: {a: {}, b: {remove: .claude/}}", instructions=True).trials
    assert files_of(less) == {"AGENTS.md": "Today."}


def test_an_edit_after_planning_reaches_no_trial(folder):
    folder.write({"AGENTS.md": "Planned."})
    [trial] = plan(folder, instructions=True).trials
    folder.write({"AGENTS.md": "Edited meanwhile."})
    assert files_of(trial) == {"AGENTS.md": "Planned."}


@pytest.mark.parametrize(
    ("kind", "others", "edited", "why"),
    [
        ("claude-code", {}, "AGENTS.md", None),
        ("claude-code", {}, "pkg/AGENTS.md", None),
        ("claude-code", {}, "GEMINI.md", "claude-code never reads the change to GEMINI.md"),
        ("claude-code", {"CLAUDE.md": "Own."}, "AGENTS.md", "It reads CLAUDE.md in place of"),
        ("claude-code", {"CLAUDE.md": "Own."}, "pkg/AGENTS.md", "CLAUDE.md in place of pkg/"),
        ("claude-code", {"CLAUDE.md": "@AGENTS.md"}, "AGENTS.md", None),
        ("claude-code", {"CLAUDE.md": "@AGENTS.md", "AGENTS.md": "A"}, "pkg/AGENTS.md", "pkg/"),
        ("claude-code", {"CLAUDE.md": "Read the nearest AGENTS.md."}, "pkg/AGENTS.md", None),
        ("claude-code", {}, ".agents/skills/a/SKILL.md", "to .agents/skills/a/SKILL.md"),
        ("claude-code", {"GEMINI.md": "[x](docs/x.md)"}, "docs/x.md", "the change to docs/x.md"),
        ("claude-code", {"CLAUDE.md": "[x](docs/my%20x.md)"}, "docs/my x.md", None),
        ("claude-code", {}, "pkg/CONTEXT.md", "the change to pkg/CONTEXT.md"),
        ("codex", {}, "CLAUDE.md", "codex never reads the change to CLAUDE.md"),
        ("codex", {"AGENTS.override.md": "Own."}, "AGENTS.md", "reads AGENTS.override.md"),
        ("codex", {}, ".agents/skills/a/SKILL.md", None),
        ("codex", {"AGENTS.md": "Skills are in .claude/skills."}, SKILL, None),
        ("copilot-cli", {}, SKILL, None),
        ("copilot-cli", {}, ".codex/config.toml", "the change to .codex/config.toml"),
        ("gemini-cli", {}, "AGENTS.md", "gemini-cli never reads the change to AGENTS.md"),
        ("gemini-cli", {".gemini/settings.json": '"fileName": "AGENTS.md"'}, "AGENTS.md", None),
        ("opencode", {"AGENTS.md": "Own."}, "CLAUDE.md", "It reads AGENTS.md in place of"),
        ("opencode", {"pkg/CLAUDE.md": "Own."}, "pkg/CONTEXT.md", "reads pkg/CLAUDE.md in place"),
    ],
)
def test_an_edit_that_the_cli_never_reads_costs_nothing(folder, kind, others, edited, why):
    Repo(folder.path, {edited: "Old.", **others})
    folder.write({edited: "New."})
    planned = plan(folder, agent(kind), against="HEAD")
    if why:
        assert (planned.trials, planned.unchanged) == ([], True)
        assert planned.notes[-1].startswith("nothing to compare: ")
        assert why in planned.notes[-1]
    else:
        assert (len(planned.trials), warnings_of(planned)) == (2, [])


LONG = "# AGENTS.md\n" + "A rule.\n" * 4100
DESCRIBED = "---\nname: a\ndescription: >\n  {}\n  More.\n---\ndescription: {}\n"
CODEX_SKILL = ".agents/skills/a/SKILL.md"


@pytest.mark.parametrize(
    ("path", "old", "new", "why", "setting"),
    [
        (
            "AGENTS.md",
            LONG,
            LONG + "One more.",
            "first 32,768 bytes",
            "project_doc_max_bytes=40000",
        ),
        (
            CODEX_SKILL,
            DESCRIBED.format("Old.", "Body."),
            DESCRIBED.format("New.", "Body."),
            "without their descriptions",
            "features.omit_skill_descriptions = false",
        ),
    ],
    ids=["long", "description"],
)
def test_a_part_that_codex_leaves_out_costs_nothing(folder, path, old, new, why, setting):
    repo = Repo(folder.path, {path: old})
    folder.write({path: new})
    planned = plan(folder, agent("codex"), against="HEAD")
    assert (planned.trials, why in planned.notes[-1]) == ([], True)
    folder.write({path: new.replace("A rule.", "Another.", 1).replace("Body.", "Other.")})
    assert len(plan(folder, agent("codex"), against="HEAD").trials) == 2
    folder.write({path: new})
    repo.commit({".codex/config.toml": setting})
    assert len(plan(folder, agent("codex"), against="HEAD").trials) == 2


def test_only_the_agents_that_read_an_edit_are_paid_for(folder):
    Repo(folder.path, {"GEMINI.md": "Old.", "CLAUDE.md": "Old too."})
    folder.write({"GEMINI.md": "New."})
    both = "agent: [{type: claude-code, config: {prompt: Go.}}, {type: gemini-cli}]"
    planned = plan(folder, both, against="HEAD")
    assert [t.setup.id for t in planned.trials] == ["gemini-cli-before", "gemini-cli-after"]
    folder.write({"CLAUDE.md": "New too."})
    planned = plan(folder, agent("claude-code"), against="HEAD")
    assert len(planned.trials) == 2
    assert "never reads the change to GEMINI.md" in warnings_of(planned)[0]


@pytest.mark.parametrize(
    ("fragment", "more"),
    [
        ("agent: {type: codex, config: {prompt: Follow GEMINI.md.}}", {}),
        ("agent: {type: codex, config: {prompt: Go., args: [--profile, x]}}", {}),
        (agent("codex") + "pre_execution: [{name: script, config: {command: make}}]", {}),
        (agent("codex"), {"instruction_files": ("GEMINI.md",)}),
    ],
)
def test_an_edit_that_may_reach_the_agent_in_another_way_is_compared(folder, fragment, more):
    Repo(folder.path, {"GEMINI.md": "Old."})
    folder.write({"GEMINI.md": "New."})
    assert len(plan(folder, fragment, against="HEAD", **more).trials) == 2


@pytest.mark.parametrize(
    ("variants", "words"),
    [
        (
            "{bare: {}, ruled: {copy_in: AGENTS.md}}",
            "from the checkout's own files. List what bare",
        ),
        ("{bare: {}, none: {remove: [GEMINI.md, .codex/]}}", "or remove a variant"),
        (
            "{bare: {}, short: {copy_in: {from: short.md, to: AGENTS.md}}}",
            "It reads CLAUDE.md in place of AGENTS.md",
        ),
    ],
)
def test_variants_that_the_agent_cannot_tell_apart_are_refused(folder, variants, words):
    Repo(folder.path, {"AGENTS.md": "Rules.", "CLAUDE.md": "Own.", "auth/short.md": "Short."})
    message = folder.error(f"repo: ..\n{agent('claude-code')}variants: {variants}")
    assert "are equal on every task" in message
    assert words in message


@pytest.mark.parametrize(
    "other",
    [
        "{remove: docs/}",
        "{copy_in: {from: short.md, to: docs/notes.md}}",
        "{mcp_servers: {docs: {command: docs-server}}}",
    ],
)
def test_variants_may_differ_in_what_is_no_instruction_file(folder, other):
    Repo(folder.path, {"CLAUDE.md": "Own.", "auth/short.md": "Short."})
    assert (
        len(folder.ids(f"repo: ..\n{agent('claude-code')}variants: {{a: {{}}, b: {other}}}")) == 2
    )


def test_efforts_that_the_model_ignores_are_refused(folder):
    def suite(model, efforts):
        return agent(f"claude-code, model: {model}, effort: {efforts}")

    message = folder.error(suite("claude-haiku-4-5", "[low, high]"))
    assert "claude-haiku-4-5 does not tell their efforts apart. Remove one" in message
    assert "or choose a model" in message
    assert "equal on every task" in folder.error(suite("claude-opus-4-5", "[high, max]"))
    assert len(folder.ids(suite("claude-opus-4-5", "[low, max]"))) == 2


def test_copied_files_draw_a_warning_only_if_the_cli_reads_none(folder):
    folder.write({"AGENTS.md": "Rules.", "GEMINI.md": "Other rules."})
    [warning] = plan(folder, agent("gemini-cli") + "copy_in: AGENTS.md").notes
    assert "gemini-cli never reads AGENTS.md" in warning
    assert plan(folder, agent("gemini-cli") + "copy_in: [AGENTS.md, GEMINI.md]").notes == []
