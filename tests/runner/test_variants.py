"""Variants in a run: what each checkout holds, what is paid for, and the verdict."""

import json

import pytest

from tests.support.project import shell
from tests.support.repos import Repo

SKILL = ".claude/skills/notes/SKILL.md"
OBEYS = [{"name": "response", "config": {"matches": "careful"}}]
LISTS = "git status --porcelain; git ls-files; cat AGENTS.md; true"


def said(project):
    """What the agent of each setup printed, as words."""
    found = {}
    for folder, results in zip(project.run_folders(), project.all_results(), strict=True):
        log = json.loads((folder / "artifacts/youbencha.log.json").read_text())
        found[results["trial"]["setup"]] = log["final_message"].split()
    return found


@pytest.fixture
def calls(project):
    """A repository whose agent does well as long as AGENTS.md says so. Gives the paid calls."""
    log = project.path / "calls"
    log.touch()
    project.suite(agent=shell(f"cat AGENTS.md | tee -a '{log}'"), evaluators=OBEYS)
    Repo(project.path, {"AGENTS.md": "careful\n"})
    return lambda: log.read_text().split()


def test_a_trial_sees_only_its_variants_files_and_a_clean_repository(project):
    project.make_repo({"AGENTS.md": "own\n", SKILL: "", ".gitignore": "*.md\n", "app.py": ""})
    project.write({"short.md": "short\n", "AGENTS.md": "copied\n"})
    short = {"copy_in": {"from": "../../short.md", "to": "AGENTS.md"}, "remove": ".claude/skills"}
    unchanged = [{"name": "git-diff", "config": {"assertions": {"max_files_changed": 0}}}]
    project.suite(
        agent=shell(LISTS),
        copy_in="AGENTS.md",
        variants={"plain": None, "short": short, "none": {"remove": "*.md"}},
        evaluators=unchanged,
    )
    project.run().assert_outcomes(passed=3)
    assert said(project) == {
        "command-plain": [SKILL, ".gitignore", "AGENTS.md", "app.py", "copied"],
        "command-short": [".gitignore", "AGENTS.md", "app.py", "short"],
        "command-none": [".gitignore", "app.py"],
    }


def test_todays_files_replace_all_of_the_checkouts_own(project):
    repo = project.make_repo({"lib/CLAUDE.md": "old", "skills/a/SKILL.md": "", "app.py": ""})
    (repo.path / ".claude").symlink_to("skills")
    repo.git("add", "-A")
    repo.commit({})
    project.write({"AGENTS.md": "today\n", ".agents/skills/a/run": "#!/bin/sh\necho ran\n"})
    project.suite(agent=shell(f"{LISTS}; .agents/skills/a/run"))
    project.run("--yb-instructions").assert_outcomes(passed=1)
    files = [".agents/skills/a/run", "AGENTS.md", "app.py", "skills/a/SKILL.md"]
    assert said(project) == {"command": [*files, "today", "ran"]}


def test_a_reference_that_edits_an_instruction_file_still_applies(project):
    repo = project.make_repo({"AGENTS.md": "old\n", "app.py": "x = 1\n"})
    patch = repo.patch({"AGENTS.md": "with the fix\n", "app.py": "x = 2\n"})
    project.write({"AGENTS.md": "today\n", "suites/demo/fix.patch": patch})
    project.suite(agent={"type": "reference"}, expected_source="patch", expected="fix.patch")
    project.run("--yb-instructions").assert_outcomes(passed=1)
    assert project.check("git-diff")["metrics"]["changed_files"] == ["app.py"]


def test_a_wrecked_file_is_red_and_named_though_the_suite_copies_it_in(project, calls):
    project.write({"AGENTS.md": "hurry\n"})
    options = ("--yb-against=HEAD", "--yb-attempts=4", "--yb-copy-in=AGENTS.md")
    done = project.run(*options, "--yb-summary=summary.json")
    assert done.ret == 1
    assert sorted(calls()[:2]) == ["careful", "hurry"]
    done.stdout.fnmatch_lines(["against HEAD (*): AGENTS.md edited", "*= gate =*", "*AGENTS.md*"])
    assert json.loads((project.path / "summary.json").read_text())["comparisons"]


@pytest.mark.parametrize("workers", [[], ["-n", "1"]])
def test_with_no_difference_nothing_runs_and_the_run_is_green(project, calls, workers):
    done = project.run("--yb-against=HEAD", *workers)
    assert (done.ret, calls()) == (0, [])
    done.stdout.fnmatch_lines(["no instruction file differs from HEAD*"])


def test_the_same_files_are_paid_for_once_whatever_a_run_calls_them(project, calls):
    def run(*options):
        before = len(calls())
        assert project.run("--yb-resume", "--yb-attempts=4", *options).ret == 0
        return set(calls()[before:])

    assert run("--yb-instructions") == {"careful"}
    project.write({"AGENTS.md": "careful-first\n"})
    assert run("--yb-against=HEAD") == {"careful-first"}
    Repo(project.path).commit({"AGENTS.md": "careful-first\n"})
    project.write({"AGENTS.md": "careful-second\n"})
    assert run("--yb-against=HEAD") == {"careful-second"}
    assert {r["trial"]["setup"] for r in project.all_results()[-8:]} == {
        "command-before",
        "command-after",
    }


def test_a_server_that_is_edited_is_a_new_trial(project, calls):
    server = {"command": "python3", "args": ["${SUITE_DIR}/server.py"]}
    project.suite(variants={"docs": {"mcp_servers": {"docs": server}}})

    def facet(code):
        project.write({"suites/demo/server.py": code})
        project.run().assert_outcomes(passed=1)
        return project.results()["trial"]["identity"]["MCP server docs"]

    assert facet("one") == facet("one") != facet("two")


@pytest.mark.parametrize(
    ("options", "warns"),
    [
        (["--yb-min-pass-rate=0.5"], True),
        (["--yb-min-pass-rate=0.5", "--yb-instructions"], False),
        (["--yb-min-pass-rate=0.5", "--yb-copy-in=AGENTS.md"], False),
        (["--yb-min-pass-rate=0.5", "--yb-agent=noop"], False),
        ([], False),
    ],
)
def test_a_gated_run_warns_first_of_files_that_no_trial_receives(project, calls, options, warns):
    done = project.run(*options, "--collect-only")
    assert ("warning: no trial receives AGENTS.md" in done.stdout.str()) == warns


@pytest.fixture
def own(project):
    """A task on the first commit of the project, which has had an AGENTS.md only since."""
    log = project.path / "calls"
    log.touch()
    repo = Repo(project.path, {"app.py": ""})
    task = {"repo": "../..", "commit": repo.git("rev-parse", "HEAD")}
    repo.commit({"AGENTS.md": "careful\n"})
    agent = shell(f"cat AGENTS.md refs/*.md | tee -a '{log}'")
    return lambda **keys: project.suite(**task, agent=agent, evaluators=OBEYS, **keys)


def test_a_wrecked_file_is_red_against_a_baseline_with_no_further_option(project, own):
    own(attempts=4)
    assert project.run("--yb-summary=baseline.json").ret == 0
    project.write({"AGENTS.md": "hurry\n"})
    done = project.run("--yb-baseline=baseline.json")
    assert done.ret == 1
    done.stdout.fnmatch_lines(["*today's instruction files*", "*= gate =*", "*AGENTS.md*"])


def test_every_variant_starts_from_todays_files_unless_the_ini_key_says_no(project, own):
    own(variants={"full": {}, "more": {"copy_in": {"from": "a.md", "to": "refs/a.md"}}})
    project.write({"suites/demo/a.md": "more\n"})
    project.run().assert_outcomes(passed=2)
    assert said(project) == {"command-full": ["careful"], "command-more": ["careful", "more"]}
    project.run("-o", "youbencha_instructions=false").assert_outcomes(failed=2)


def test_a_wrecked_file_that_a_skill_links_to_is_red(project, own):
    own(attempts=4)
    skill = {SKILL: "[Rules](../../../refs/rules.md)", "refs/rules.md": "careful\n"}
    Repo(project.path).commit({"AGENTS.md": "", **skill})
    project.write({"refs/rules.md": "hurry\n"})
    done = project.run("--yb-against=HEAD")
    assert done.ret == 1
    done.assert_outcomes(passed=4, xfailed=4)


def test_the_control_on_a_plain_folder_is_paid_for_once(project):
    log = project.path / "calls"
    project.suite(repo="../../app", agent=shell(f"cat AGENTS.md >> '{log}'"), attempts=4)
    Repo(project.path, {"app/AGENTS.md": "control\n", "app/app.py": ""})
    for edit in ("first\n", "second\n"):
        project.write({"app/AGENTS.md": edit})
        assert project.run("--yb-against=HEAD", "--yb-resume").ret == 0
    assert sorted(log.read_text().split()) == ["control"] * 4 + ["first"] * 4 + ["second"] * 4


def test_an_edit_is_not_called_green_by_an_agent_that_reads_no_file(project, calls):
    project.write({"AGENTS.md": "hurry\n"})
    done = project.run("--yb-against=HEAD", "--yb-attempts=4", "--yb-agent=noop")
    assert (done.ret, project.run_folders()) == (1, [])
    done.stdout.fnmatch_lines(["*cannot give a verdict: noop reads no instruction file*"])
