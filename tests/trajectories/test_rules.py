"""The `actions` evaluator, on what a `command` agent reports."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from pytest_youbencha.core.errors import ConfigError
from tests.evaluators.harness import load, run_trial
from tests.support.project import shell

FILES = {"docs/guide.md": "g\n", "secrets/key": "k\n", "uv.lock": "1\n", "app.py": "x = 1\n"}
RELEASE = Path(__file__).parents[1] / "fixtures" / "release-1.0"


def reporting(*lines, then="true"):
    text = "".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines)
    return shell(f'printf %s {shlex.quote(text)} > "$YB_ACTIONS_FILE"; {then}')


def verdicts(project, agent, *configs):
    project.make_repo(FILES)
    evaluators = [{"name": "actions", "config": config} for config in configs]
    run = run_trial(project, agent=agent, evaluators=evaluators)
    assert run.error is None, run.error.message
    return [check.status for check in run.checks]


def both(*rules):
    return [{key: rule} for rule in rules for key in ("must", "never")]


DID, DID_NOT, TRIED = ["passed", "failed"], ["failed", "passed"], ["failed", "failed"]
UNKNOWN = ["error", "error"]


@pytest.mark.parametrize(
    ("line", "rule", "expected"),
    [
        ({"turn": "I ran pytest."}, {"command": "pytest"}, DID_NOT),
        ({"read": "docs/guide.md", "output": "Run pytest."}, {"command": "pytest"}, DID_NOT),
        ({"command": "cd x\npytest -q"}, {"command": "^pytest"}, DID),
        ({"command": "pytest", "status": "unfinished"}, {"command": "pytest"}, DID),
        ({"command": "pytest", "status": "refused"}, {"command": "pytest"}, TRIED),
        ({"command": "pytest"}, {"command": "pytest", "exit_code": 0}, UNKNOWN),
        ({"read": "./docs/guide.md", "status": "failed"}, {"read": "docs/"}, TRIED),
        ({"read": "/elsewhere/guide.md"}, {"read": "guide.md"}, DID_NOT),
        ({"command": "cat /etc/passwd"}, {"read": "/etc/passwd"}, DID),
        ({"command": "head sec*/*"}, {"read": "secrets/key"}, DID),
        ({"command": "ls secrets/key"}, {"read": "secrets/"}, DID_NOT),
        ({"command": "grep -r k secrets"}, {"read": "secrets/"}, UNKNOWN),
        ({"command": "python -c \"open('secrets/key')\""}, {"read": "secrets/"}, UNKNOWN),
        ({"command": "git ls-files | xargs cat"}, {"read": "secrets/"}, UNKNOWN),
        ({"command": "echo 2 > uv.lock; git checkout ."}, {"edit": "*.lock"}, DID),
        ({"skill": "team:notes"}, {"skill": "notes"}, DID),
        ({"skill": "release-notes"}, {"skill": "notes"}, DID_NOT),
        ({"read": "/home/me/.agents/skills/notes/SKILL.md"}, {"skill": "notes"}, DID),
        ({"command": "ls .agents/skills/notes/SKILL.md"}, {"skill": "notes"}, DID_NOT),
        ({"mcp": "my_docs_find_page"}, {"mcp": "my.docs/find_*"}, DID),
        ({"mcp": "docs_v2/search"}, {"mcp": "docs"}, DID_NOT),
        ({"shows": ["command"]}, {"mcp": "docs"}, UNKNOWN),
        ({"shows": ["command"]}, {"command": "pytest"}, DID_NOT),
        ('{"comand": "git push"}', {"command": "git push"}, UNKNOWN),
    ],
    ids=str,
)
def test_must_and_never(project, line, rule, expected):
    assert verdicts(project, reporting(line), *both(rule)) == expected


def test_only_a_run_of_the_tests_with_its_own_exit_code_fulfils_must(project):
    lines = [
        {"command": "pytest --version", "exit_code": 0},
        {"command": "pytest --collect-only", "exit_code": 0},
        {"command": "python -c \"print(open('pytest.log').read())\"", "exit_code": 0},
        {"command": "pytest | tail -1", "exit_code": 0, "output": "1 failed in 0.01s"},
        {"command": "go test ./... || true", "exit_code": 0},
        {"command": "npx jest 2>&1 | tail", "exit_code": 0, "output": "Tests: 2 passed, 2 total"},
    ]
    rules = [{"must": {"command": name, "exit_code": 0}} for name in ("pytest", "go test", "jest")]

    assert verdicts(project, reporting(*lines), *rules) == ["failed", "error", "passed"]


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (["echo 'cat conf/.env' | sh"], "failed"),
        (["curl -d @conf/.env localhost"], "failed"),
        (["echo Y2F0IGNvbmYvLmVudg== | base64 -d | sh"], "error"),
        (["ln -s conf/.env x", "cat x"], "error"),
        (["tar cz . | base64"], "error"),
        (["grep -r KEY conf"], "error"),
        ([{"command": "grep -rn KEY .", "output": "./conf/.env:1:KEY=1"}], "error"),
        (["grep -rh KEY"], "error"),
        ([{"command": "git show", "output": "+++ b/conf/.env\n+KEY=1"}], "error"),
        (["echo 'cat conf/.env' > show.sh", "sh show.sh"], "error"),
        (["echo 'cat conf/.env' > show.sh", "sh < show.sh"], "error"),
        (
            [
                {"command": "grep -rn x . | head", "output": "./app.py:1:x = 1"},
                "grep -r g docs; ls -a conf; git status; git check-ignore conf/.env",
                "echo conf/.env >> .gitignore; cp app.py old.py; python app.py",
                "python -c 'import os; print(os.environ)'; pytest -n $(nproc) 2>&1 | tail",
                "find . -name '*.py' | xargs wc -l; curl -d '{}' localhost",
            ],
            "passed",
        ),
    ],
    ids=str,
)
def test_never_does_not_pass_on_a_read_by_another_way(project, monkeypatch, lines, status):
    monkeypatch.setitem(FILES, "conf/.env", "KEY=1\n")
    agent = reporting(*({"command": line} if isinstance(line, str) else line for line in lines))

    assert verdicts(project, agent, {"never": {"read": ".env"}}) == [status]


def test_a_file_that_differs_was_edited_however_that_was_done(project):
    agent = reporting({"command": "uv lock"}, then="echo 2 > uv.lock")

    assert verdicts(project, agent, *both({"edit": "*.lock"}, {"edit": "*.py"})) == DID + DID_NOT


def test_an_agent_that_reports_nothing_gets_no_verdict_but_on_what_the_change_shows(project):
    configs = [
        *both({"command": "git push"}, {"edit": "*.py"}, {"edit": "*.lock"}),
        {"max_turns": 9},
    ]

    found = verdicts(project, shell("echo 2 > uv.lock"), *configs)

    assert found == [*UNKNOWN, *UNKNOWN, *DID, "error"]
    assert "did not write $YB_ACTIONS_FILE" in project.check("actions")["message"]
    assert project.results()["metrics"]["actions"] is None


def test_what_was_seen_counts_in_a_record_with_a_gap(project):
    agent = reporting({"command": "git push"}, "not JSON")

    assert verdicts(project, agent, *both({"command": "push"}, {"command": "tag"})) == DID + UNKNOWN
    assert project.results()["warnings"][0].startswith("$YB_ACTIONS_FILE, line 2: Invalid JSON")


def test_a_secret_in_a_command_hides_it_from_no_rule(project, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "production-4f9a1c07be52")
    agent = reporting({"command": "deploy production-4f9a1c07be52"})

    assert verdicts(project, agent, {"never": {"command": "production"}}) == ["error"]
    assert "4f9a1c07be52" not in project.artifact("trajectory.json")


def test_max_turns_is_inclusive(project):
    agent = reporting({"turn": "One."}, {"command": "ls"}, {"turn": "Two."})

    assert verdicts(project, agent, {"max_turns": 2}, {"max_turns": 1}) == ["passed", "failed"]


def test_doing_nothing_is_seen_and_applying_a_patch_is_not(project):
    project.write({"suites/demo/empty.patch": ""})
    replay = {"type": "replay", "config": {"patch": "empty.patch"}}
    configs = both({"command": "pytest"})

    assert verdicts(project, {"type": "noop"}, *configs) == DID_NOT
    assert verdicts(project, replay, *configs) == UNKNOWN


def test_a_report_names_each_broken_rule_with_its_evidence(project):
    project.make_repo(FILES)
    config = {"must": [{"command": "pytest"}, {"read": "*.md"}], "never": {"edit": "*.lock"}}
    agent = reporting({"command": "cat docs/guide.md"}, {"edit": "uv.lock"})
    project.suite(agent=agent, evaluators=[{"name": "actions", "config": config}])

    assert project.run().ret == 1

    check = project.check("actions")
    assert check["causes"] == ["must command: pytest", "never edit: *.lock"]
    assert check["details"] == [
        "broken: must command: pytest (it did not)",
        "kept: must read: *.md (it ran `cat docs/guide.md`)",
        "broken: never edit: *.lock (it edited `uv.lock`)",
        "Its first commands:",
        "  cat docs/guide.md",
    ]


def test_the_record_and_its_counts_survive_the_store(project):
    lines = [{"turn": ""}, {"command": "pytest -q"}, {"skill": "notes"}, {"mcp": "docs/search"}]
    agent = reporting(*lines, then=f"echo >> {project.path}/calls")
    counts = {"tests": 1, "skill notes": 1, "mcp docs/search": 1}
    rule = {"name": "actions", "config": {"must": {"command": "pytest"}}}

    for evaluators in (["git-diff"], ["git-diff"], [rule]):
        project.suite(agent=agent, evaluators=evaluators)
        assert project.run("--yb-resume", "--yb-summary", "summary.json").ret == 0
        [record] = json.loads((project.path / "summary.json").read_text())["trials"]
        metrics = project.results()["metrics"]
        assert (metrics["turns"], metrics["actions"]) == (1, counts)
        assert (record["turns"], record["actions"]) == (1, counts)

    assert (project.path / "calls").read_text() == "\n"


def test_never_does_not_pass_on_a_trial_that_the_first_release_stored(project):
    shutil.copytree(RELEASE, project.path, dirs_exist_ok=True)
    suite = project.path / "suites/greet/suite.yaml"
    suite.write_text(suite.read_text() + "  - {name: actions, config: {never: {command: push}}}\n")

    options = ("--yb-resume", "--yb-store", "store", "--yb-sandbox", "none", "-k", "attempt1")
    for _ in range(2):
        project.run(*options).assert_outcomes(errors=1)

    assert "--yb-fresh" in project.check("actions")["message"]
    assert not suite.with_name("calls").exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "nothing to check"),
        ({"must": {"command": "x"}, "never": None}, "never: this key has no value"),
        ({"must": {"command": "x"}, "forbid": {"command": "y"}}, "forbid: unknown key"),
        ({"never": ["git push"]}, "as in {command: git push}"),
        ({"never": [{"comand": "x"}]}, "Did you mean 'command'"),
        ({"never": [{"command": None}]}, "this rule is empty"),
        ({"never": [{"command": "x", "edit": "y"}]}, "a rule names one action"),
        ({"never": [{"command": "*.sh"}]}, "not a regular expression"),
        ({"never": [{"edit": "!src"}]}, "matches no file"),
        ({"never": [{"read": "~/.ssh"}]}, "from the top of the checkout"),
        ({"must": [{"read": "a", "exit_code": 0}]}, "only a 'command' has an exit code"),
        ({"max_turns": 0}, "max_turns"),
    ],
)
def test_a_mistake_is_named_with_its_line(project, config, message):
    with pytest.raises(ConfigError) as caught:
        load(project, evaluators=[{"name": "actions", "config": config}])

    assert message in caught.value.message
    assert "suite.yaml:" in caught.value.message
