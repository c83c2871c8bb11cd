from tests.cli.support import EXTENSIONS


def test_built_ins_and_the_projects_own_are_listed_from_any_of_its_folders(
    project, yb, monkeypatch
):
    project.write({"conftest.py": EXTENSIONS, "tests/conftest.py": "import not_installed_here\n"})
    (project.path / "docs").mkdir()
    for folder in (project.path, project.path / "docs"):
        monkeypatch.chdir(folder)
        lines = yb("list").text.splitlines()
        names = {line.split()[0] for line in lines if line[2] != " "}
        assert {"git-diff", "claude-code", "replay", "webhook", "shouting"} <= names
        assert "  shouting        The final message is in capitals." in lines


def test_verbose_gives_defaults(yb):
    assert "config.threshold (default 0.85)" in yb("list", "-v").text
