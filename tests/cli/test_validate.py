import pytest

from tests.cli.support import EXTENSIONS

SUITE = "suites/demo/suite.yaml"


def test_a_suite_is_validated_with_no_secret_agent_or_network(project, yb, monkeypatch):
    monkeypatch.setenv("PATH", "")
    project.suite(
        repo="https://user:${GIT_TOKEN}@git.invalid/app.git",
        agent={"type": "claude-code", "model": ["a", "b"], "config": {"prompt": "Go."}},
        post_evaluation=[{"name": "webhook", "config": {"url": "${HOOK_URL}"}}],
    )
    said = yb("validate", "-c", SUITE, "-v")
    assert said.code == 0
    assert f"valid    {SUITE} (2 trials)" in said.text
    assert "setup    claude-code-a, claude-code-b" in said.text
    assert not project.run_folders()


def test_every_file_of_a_folder_is_told_and_one_mistake_exits_2(project, yb):
    project.suite("good", owner="platform team")
    project.write({"suites/bad/suite.yaml": "repo: .\nagent: {type: noop}\nevaluatrs: []\n"})
    said = yb("validate", "suites")
    assert said.code == 2
    assert "invalid  suites/bad/suite.yaml:3: evaluatrs: unknown key. Did you mean" in said.text
    assert "valid    suites/good/suite.yaml" in said.text
    assert "unknown key 'owner' is ignored" in said.text


def test_the_projects_extensions_and_allowed_hosts_are_seen(project, yb):
    project.suite(repo="http://127.0.0.1:9/app.git", evaluators=["shouting"])
    assert yb("validate", "-c", SUITE).code == 2
    project.write({"conftest.py": EXTENSIONS})
    assert "youbencha_allow_repo_hosts" in yb("validate", "-c", SUITE).text
    project.write({"tox.ini": "[pytest]\nyoubencha_allow_repo_hosts = 127.0.0.1\n"})
    assert yb("validate", "-c", SUITE).code == 0


def test_a_folder_with_no_suite_is_not_valid(project, yb):
    project.write({"empty/notes.txt": ""})
    assert yb("validate", "empty").code == 2


def test_every_berbench_document_of_a_project_is_checked(project, yb, evaluation):
    said = yb("validate", ".ber/bench", "--yb-sandbox=none")
    assert said.code == 0, said.text
    assert [line.rpartition("/")[2] for line in said.text.splitlines()[:-1]] == [
        *("config.yaml", "smoke.yaml", "task.yaml")
    ]
    with open(".ber/bench/config.yaml", "a") as file:
        file.write("defalts: {}\n")
    broken = yb("validate", "-c", ".ber/bench/config.yaml")
    assert (broken.code, "defalts" in broken.text) == (2, True)


@pytest.mark.parametrize(
    ("name", "text", "code", "words"),
    [
        ("eval.yaml", "directory: .\nevaluators: [git-diff]\n", 0, "valid    eval.yaml"),
        (".youbencharc", "timeout_ms: 5m\n", 0, "valid    .youbencharc"),
        (".youbencharc", "log_level: loud\n", 2, ".youbencharc:1: log_level"),
        (".youbencharc", "# Nothing yet.\n", 0, "valid    .youbencharc"),
        ("stray.yaml", "apiVersion: bench.ber.run/v1alpha1\nkind: Task\n", 2, "belongs in"),
    ],
)
def test_other_kinds_of_file_are_read_as_what_they_are(project, yb, name, text, code, words):
    project.write({name: text})
    said = yb("validate", "-c", name)
    assert (said.code, words in said.text) == (code, True), said.text
