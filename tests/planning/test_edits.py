"""`--yb-ablate` and `--yb-patch`: what each trial is given, and what is refused."""

import json

import pytest

from pytest_youbencha.planning.sections import Instructions
from pytest_youbencha.workspace.file_patches import patch_of
from tests.support.project import shell
from tests.support.repos import Repo

RULES = "# Rules\n\n## Care\n\nBe careful.\n\n## Speed\n\nBe speedy.\n"
OBEYS = [{"name": "response", "config": {"matches": "careful"}}]
FINDS_ALL = (
    "grep -rh --exclude-dir=.git . .; git cat-file --batch-all-objects --batch | grep -a Be; "
    "git status --porcelain | sed 's/^/DIRTY/'"
)


def said(project):
    logs = (folder / "artifacts/youbencha.log.json" for folder in project.run_folders())
    return [json.loads(log.read_text())["final_message"] for log in logs]


def ablate(project, file="AGENTS.md", *more, attempts=4):
    return project.run(f"--yb-ablate={file}", f"--yb-attempts={attempts}", *more)


def own_suite(project, script, **keys):
    project.suite(repo=str(project.path), agent=shell(script), evaluators=OBEYS, **keys)


def test_no_link_copy_or_earlier_commit_shows_a_section_that_was_withheld(project):
    repo = Repo(project.path, {"docs/rules.md": RULES + "\nOlder.\n", "app.py": ""})
    (project.path / "AGENTS.md").symlink_to("docs/rules.md")
    (project.path / "CLAUDE.md").symlink_to("AGENTS.md")
    repo.git("add", "AGENTS.md", "CLAUDE.md")
    nearly = RULES.replace("# Rules", "# For Gemini")
    repo.commit({"docs/rules.md": RULES, ".cursorrules": RULES, "GEMINI.md": nearly})
    own_suite(project, FINDS_ALL, history=5)

    result = ablate(project, "CLAUDE.md")

    result.assert_outcomes(passed=2, xfailed=2)
    assert result.ret == 0
    assert sum("speedy" in text for text in said(project)) == 2
    assert "DIRTY" not in "".join(said(project))
    assert repo.git("status", "--porcelain", "--untracked-files=no") == ""


def test_the_result_that_an_unconfined_agent_can_read_names_no_section(project):
    Repo(project.path, {"AGENTS.md": "- Be careful.\n- Be speedy.\n"})
    own_suite(project, "cat AGENTS.md ../artifacts/results.json")

    ablate(project, attempts=2)

    assert all("interrupted" in text for text in said(project))
    assert sum("speedy" in text for text in said(project)) == 1
    assert all(results["trial"]["draw"] for results in project.all_results())


def test_a_folder_is_split_by_skill_and_a_withheld_one_is_gone_from_every_place(project):
    copy = ".agents/skills/x/SKILL.md"
    files = {"skills/careful/SKILL.md": "Be careful.\n", copy: "Be careful.\n"}
    files["skills/careful/run.sh"] = "# careful\n"
    files["skills/speedy/SKILL.md"] = "Be speedy.\n\nAnd more.\n"
    repo = Repo(project.path, files)
    (project.path / ".claude/skills").mkdir(parents=True)
    for name in ("careful", "speedy"):
        (project.path / ".claude/skills" / name).symlink_to(f"../../skills/{name}")
    repo.git("add", ".claude")
    repo.commit({})
    own_suite(project, FINDS_ALL)

    ablate(project, ".claude/skills").assert_outcomes(passed=2, xfailed=2)

    assert sum("speedy" in text for text in said(project)) == 2

    skills = Instructions(project.path / ".claude/skills")
    careful, speedy = skills.sections
    cut = skills.without([*careful.rules, speedy.rules[1]], [project.path / copy])
    project.write({"cut.patch": patch_of(cut, project.path)})
    project.run("--yb-patch=cut.patch", "--yb-attempts=3").assert_outcomes(passed=3, xfailed=3)
    repo.git("apply", "cut.patch")
    assert (project.path / ".claude/skills/speedy/SKILL.md").read_text() == "Be speedy.\n"
    assert [path.name for path in (project.path / ".claude/skills").iterdir()] == ["speedy"]


@pytest.mark.parametrize("how", ["today's", "copied in", "its own"])
def test_a_task_on_another_repository_gets_the_file_by_whatever_way_it_has(project, how):
    project.make_repo({"AGENTS.md": RULES if how == "its own" else "Other.\n"})
    file = {"today's": "AGENTS.md", "copied in": "rules.md", "its own": ".source/AGENTS.md"}[how]
    project.write({file: RULES})
    copy_in = {"from": "../../rules.md", "to": "AGENTS.md"} if how == "copied in" else None
    project.suite(agent=shell("cat AGENTS.md"), evaluators=OBEYS, copy_in=copy_in)

    ablate(project, file, attempts=2).assert_outcomes(passed=1, xfailed=1)


def test_a_run_resumes_and_a_longer_one_keeps_its_trials_whatever_the_task_is_called(project):
    Repo(project.path, {"AGENTS.md": RULES})
    log = project.path / "calls"
    own_suite(project, f"echo $YB_ATTEMPT >> '{log}'; cat AGENTS.md")
    ablate(project, "AGENTS.md", "--yb-resume")
    (project.path / "suites/demo").rename(project.path / "suites/renamed")

    ablate(project, "AGENTS.md", "--yb-resume", attempts=6).assert_outcomes(passed=3, xfailed=3)

    assert log.read_text().split() == list("123456")


def test_an_error_still_fails_the_run(project):
    Repo(project.path, {"AGENTS.md": RULES})
    own_suite(project, "grep careful AGENTS.md")

    result = ablate(project, attempts=2)

    assert (result.ret, result.parseoutcomes()["passed"]) == (1, 1)


@pytest.mark.parametrize(
    ("file", "more", "cause"),
    [
        ("AGENTS.md", ["--yb-agent=claude-code"], "*claude-code never reads*reads CLAUDE.md in*"),
        ("AGENTS.md", ["--yb-agent=noop"], "*noop reads no instruction file*"),
        ("README.md", [], "*README.md: demo does not receive it*youbencha_instruction_files*"),
        ("AGENT.md", [], "*AGENT.md: does not exist*"),
        ("AGENTS.md", ["--yb-attempts=1"], "*demo has only one. Add --yb-attempts 8*"),
        ("AGENTS.md", ["--yb-against=HEAD"], "*Leave out --yb-against*"),
    ],
)
def test_a_run_that_could_show_nothing_is_refused_before_any_trial(project, file, more, cause):
    Repo(project.path, {"AGENTS.md": RULES, "CLAUDE.md": "Other.\n", "README.md": "A.\n\nB.\n"})
    own_suite(project, "true")

    result = ablate(project, file, *more)

    assert result.ret != 0
    pytest.LineMatcher([*result.outlines, *result.errlines]).fnmatch_lines([cause])
    assert not project.run_folders()


def test_a_patch_is_tested_in_trials_of_its_own_that_resume(project):
    repo = Repo(project.path, {"AGENTS.md": RULES})
    edit = {"AGENTS.md": "See docs/more.md.\n", "docs/more.md": "Be quick.\n"}
    project.write({"edit.patch": repo.patch(edit)})
    log = project.path / "calls"
    own_suite(project, f"echo >> '{log}'; cat AGENTS.md docs/more.md; true", attempts=3)
    project.run("--yb-instructions")

    for _ in range(2):
        result = project.run("--yb-patch=edit.patch", "--yb-resume")
        assert log.read_text().count("\n") == 9

    assert result.ret == 1
    result.stdout.fnmatch_lines(["*with edit.patch: AGENTS.md edited, docs/more.md added*"])
    assert sum("Be quick" in text for text in said(project)[3:9]) == 3
    assert (project.path / "AGENTS.md").read_text() == RULES


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"app.py": "fixed\n"}, "*it changes app.py, which demo does not receive*"),
        ({"CLAUDE.md": "New.\n"}, "*edit.patch: does not apply*"),
    ],
)
def test_a_patch_of_other_files_or_of_other_contents_is_refused(project, edit, cause):
    repo = Repo(project.path, {"AGENTS.md": RULES, "CLAUDE.md": "Old.\n", "app.py": ""})
    project.write({"edit.patch": repo.patch(edit), "CLAUDE.md": "Edited since.\n"})
    own_suite(project, "true", attempts=4)

    project.run("--yb-patch=edit.patch").stdout.fnmatch_lines([cause])

    assert not project.run_folders()
