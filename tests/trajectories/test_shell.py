"""What is read out of shell code."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_youbencha.trajectories.shell import ShellCode, unwrapped

DEEP = pytest.param("( " * 300 + "true" + " )" * 300, id="deep")


def code(text, folder=""):
    return ShellCode(text, "/the tree", folder)


@pytest.mark.parametrize(
    ("text", "reads", "edits"),
    [
        ("cat a 'b c' d\\ e", ["a", "b c", "d e"], []),
        ("sed -n '1,200p' '/the tree/docs/a.md'", ["docs/a.md"], []),
        ("nl -ba a | sed -n 1,5p", ["a"], []),
        ("head -n 5 ./a /etc/hosts", ["a", "/etc/hosts"], []),
        ("rg -n -g '*.py' pattern a", ["a"], []),
        ("grep -e x -e y a", ["a"], []),
        ("rg --files docs", [], []),
        ("wc -l < a; ls b; echo c", ["a"], []),
        (
            "cd src && cat a ../b; (cd deep; cat c); cat d",
            ["src/a", "b", "src/deep/c", "src/d"],
            [],
        ),
        ('for f in a b; do cat "$f"; done; F=c; cat ${F}.md', ["a", "b", "c.md"], []),
        ("cat a.{c,h} docs/*.md", ["a.c", "a.h", "docs/*.md"], []),
        ("bash -lc 'cat a'; timeout 5 env X=1 cat b", ["a", "b"], []),
        ("sh <<'END'\ncat a\nEND", ["a"], []),
        ("x=$(cat a $HOME/b)", ["a", "~/b"], []),
        ("echo x >> a 2>/dev/null; echo y 2>&1 | tee b", [], ["a", "b"]),
        ("sed -i.bak s/x/y/ a; rm -f b; mv c d; cp e f", [], ["a", "b", "c", "d", "f"]),
        ("cat > a <<'END'\ncat b\nEND", [], ["a"]),
    ],
)
def test_files_that_are_shown_and_written(text, reads, edits):
    found = code(text)

    assert (found.reads, found.edits, found.reads_unknown_files) == (reads, edits, False)


@pytest.mark.parametrize(
    "text",
    [
        "cat $X",
        "cat $(ls)",
        "ls | xargs cat",
        "find . -exec head {} +",
        "cd $X; cat a",
        "cd -; cat a",
        DEEP,
    ],
)
def test_files_that_are_known_only_when_it_runs(text):
    assert code(text).reads_unknown_files


@pytest.mark.parametrize(
    "text",
    [
        "python -c \"print(open('/the tree/docs/a.md').read())\"",
        "python - <<END\nopen('docs/a.md')\nEND",
        "git show HEAD:docs/a.md",
        "cd docs; pandoc a.md",
        "cat 2>/dev/null docs/a.md",
    ],
)
def test_a_file_that_another_program_is_given_is_only_mentioned(text):
    assert (code(text).reads, "docs/a.md" in code(text).mentions) == ([], True)


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ("git push", True),
        ("echo é; git push", True),
        ("echo 'git push'; git push", True),
        ("echo $(git push)", True),
        ("echo git push | sh", True),
        ("bash -c 'git push'", True),
        ("sh <<END\ngit push\nEND", True),
        ("cat <<END | bash\ngit push\nEND", True),
        ("cat <<END\n$(git push)\nEND", True),
        ('eval "$(echo git push)"', True),
        ("echo 'git push", True),
        ("echo éééééé 'now run git push'", False),
        ("echo git push | tee notes", False),
        ("ls # then git push", False),
        ("grep -r 'git push' docs", False),
        ("git commit -m 'Explain git push'", False),
        ("git commit -m \"$(cat <<'END'\nExplain git push\nEND\n)\"", False),
        ("cat > notes.md <<'END'\nRun git push.\nEND", False),
    ],
)
def test_what_is_only_said_does_not_run(text, runs):
    assert code(text).runs(re.compile("git push"), or_looks_at=True) == runs


@pytest.mark.parametrize(
    "text",
    [
        "cat pytest.ini",
        "which pytest",
        "rm -rf .pytest_cache",
        "python -m pip install pytest",
        "git diff pytest.ini",
        "make > pytest.log",
    ],
)
def test_what_is_only_looked_at_counts_for_never_alone(text):
    pattern = re.compile("pytest")

    assert (code(text).runs(pattern), code(text).runs(pattern, or_looks_at=True)) == (False, True)
    assert not code(text).runs_tests


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        (".venv/bin/pytest -q 2>&1 | tail", True),
        ("cd app && PYTHONPATH=. python3.12 -m pytest", True),
        ("timeout 60 uv run --with rich pytest", True),
        ("python manage.py test polls", True),
        ("npm run test:unit", True),
        ("npx vitest run", True),
        ("go test ./...", True),
        ("./gradlew :app:test", True),
        ("make -j2 check", True),
        ("./run_tests.sh", True),
        ("pytest --version", False),
        ("npm install jest", False),
        ("test -f a", False),
        ("echo pytest", False),
    ],
)
def test_runs_of_the_tests(text, runs):
    assert code(text).runs_tests == runs


def test_the_shell_that_a_cli_starts_is_not_part_of_the_command():
    assert unwrapped(["/bin/zsh", "-lc", "pytest -q"]) == "pytest -q"
    assert unwrapped(["git", "-c", "a b"]) == "git -c 'a b'"


@given(st.lists(st.sampled_from([*"'\"`$(){}<>|&;#\\\n =,\0\ud800", "cat", "cd", "<<E", "sh -c"])))
def test_no_text_hides_the_command_before_it(pieces):
    found = code("git push\n" + "".join(pieces))

    assert found.runs(re.compile("git push"))


def test_a_checkout_behind_a_link_is_known_by_both_of_its_paths(tmp_path):
    (tmp_path / "real/tree").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "real")

    found = ShellCode(f"cat {tmp_path}/link/tree/a {tmp_path}/real/tree/b", f"{tmp_path}/link/tree")

    assert found.reads == ["a", "b"]
