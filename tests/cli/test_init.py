import pytest

from tests.support.repos import Repo


@pytest.mark.parametrize("in_repository", [False, True])
def test_the_first_suite_passes_as_written_and_fails_for_doing_nothing(project, yb, in_repository):
    if in_repository:
        Repo(project.path, {"app.py": "x = 1\n"})
    where = ["suites/first"] if in_repository else []
    next_step = yb("init", *where).text.partition("Next: yb ")[2].split()
    said = yb(*next_step)
    assert (said.code, "warning" in said.text) == (0, False), said.text
    assert (project.last / "src-modified/app.py").exists() == in_repository
    assert yb(*next_step, "--yb-agent", "noop").code == 1


def test_the_first_suite_passes_the_audit(yb):
    yb("init")
    assert yb("audit", "suite.yaml").code == 0


def test_a_file_is_replaced_only_with_force(project, yb):
    project.write({"suite.yaml": "mine"})
    assert yb("init").code == 2
    assert (project.path / "suite.yaml").read_text() == "mine"
    assert yb("init", "--force").code == 0
    assert "evaluators:" in (project.path / "suite.yaml").read_text()


def test_bench_sets_up_a_valid_project_once(project, yb):
    Repo(project.path, {"app.py": "x = 1\n"})
    assert "wrote .ber/bench/config.yaml" in yb("init", "--bench").text
    assert "set up already" in yb("init", "--bench").text
    assert yb("validate", ".", "--yb-sandbox=none").code == 0
