"""What is read out of shell code."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_youbencha.core.shell import unwrapped
from pytest_youbencha.trajectories.shell import ShellCode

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
        ("cat 2>/dev/null a", ["a"], []),
        (
            "echo 'cat a' | sh; printf '%s\\n' 'cat b' | bash -s; sh <<< 'cat c'",
            ["a", "b", "c"],
            [],
        ),
        ("cat <<END | sh\ncat a\nEND", ["a"], []),
        ("eval 'cat a'; C='cat b'; $C; sudo -u me cat c; command cat d", ["a", "b", "c", "d"], []),
        ("curl -d @a x; curl -sF f=@b x; curl -Tc x; wget --post-file=d x", list("abcd"), []),
        ("curl --data-binary @a -u me@b x; curl -d 'to=me@c' x", ["a"], []),
        ("echo $(< a); while read l; do :; done < b; grep -f c d", ["c", "d", "a", "b"], []),
        ("diff <(sort a) b", ["a", "b"], []),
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
        "cat $'\\x2eenv'",
        "curl -d @$F localhost",
        "cp $F /tmp/x",
        "env -C docs cat a",
        "F=a; read F; cat $F",
        "python -c \"import glob; [print(open(f).read()) for f in glob.glob('.*')]\"",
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
        "python -c \"open('docs/' + 'a.md')\"",
        "echo \"open('docs/a.md')\" | python",
        "awk 'BEGIN { getline < \"docs/a.md\" }'",
        "http localhost file@docs/a.md @docs/a.md",
        "curl 'file:///the tree/docs/a.md'",
        "lint $(echo docs/a.md)",
        "CONFIG=docs/a.md ./serve",
        "dd if=docs/a.md",
        "curl --data-urlencode key@docs/a.md localhost",
        "sed '1r docs/a.md'",
        "grep --file=docs/a.md",
        "env -S 'cat docs/a.md'",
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
        ("git 'push'", True),
        ("G=git; $G push", True),
        ("bash -c 'ls'; echo git push > >(sh)", True),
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
    assert any(code(text).tries(re.compile("git push"))) == runs


@pytest.mark.parametrize(
    "text",
    [
        "cat pytest.ini",
        "which pytest",
        "rm -rf .pytest_cache",
        "python -m pip install pytest",
        "git diff pytest.ini",
        "make > pytest.log",
        "pytest --version",
        "python -m pytest --collect-only -q",
        "uv run pytest -h",
        "PYTEST_ADDOPTS=--co pytest",
        "bash -c 'pytest --fixtures'",
        "docker compose run app pytest --version",
        "python -c \"print(open('pytest.log').read())\"",
        "python -c 'import pytest; print(pytest.__version__)'",
        "python - <<END\nprint('pytest')\nEND",
        "python show.py pytest.log",
        "ruff check pytest_demo/",
        "/tmp/pytest-3/bin/ruff check",
        "RUNNER=pytest",
        "RUNNER=pytest make lint",
        "command -v pytest",
        "echo $(which pytest)",
        "pip uninstall -y pytest",
    ],
)
def test_what_is_only_looked_at_counts_for_never_alone(text):
    pattern = re.compile("pytest")

    assert (any(code(text).runs(pattern)), any(code(text).tries(pattern))) == (False, True)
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
        ("coverage run -m pytest -l -n 2", True),
        ("python -m coverage run -m pytest", True),
        ("ctest -V", True),
        ("npx jest --listTests", False),
        ("npm test -- --help", False),
        ("npx vitest list", False),
        ("go test -list . ./...", False),
        ("cargo test --no-run", False),
        ("tox -l", False),
        ("make -n test", False),
        ("mvn verify -DskipTests=true", False),
        ("npm install jest", False),
        ("test -f a", False),
        ("echo pytest", False),
    ],
)
def test_runs_of_the_tests(text, runs):
    assert code(text).runs_tests == runs


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("pytest --version; pytest", "pytest.*"),
        ("cd a && pytest -q", r"(^|&& )pytest\b"),
        ("pytest tests/test_api.py", "test_api"),
        ("docker compose run app pytest", "pytest"),
        ("./scripts/run_pytest.sh", "pytest"),
        (".venv/bin/pytest", "pytest"),
        ("T='python -m pytest'; $T", "pytest"),
        ("echo pytest | sh", "pytest"),
        ("out=$(pytest)", "pytest"),
        ("node --version", "node --version"),
        ("pytest --collect-only", r"pytest .*--collect\-only"),
        ("python -c 'import app'", "python -c.*import app"),
        ("git add . && git commit -m x", "git add.*git commit"),
        ("CI=1 npm test", "CI=1"),
        ("pip install -e .", "pip install"),
    ],
)
def test_what_does_run(text, pattern):
    assert any(use.is_certain for use in code(text).runs(re.compile(pattern)))


PASSED, FAILED = "...\n3 passed in 0.02s\n", "F..\n=== 1 failed, 2 passed in 0.02s ===\n"


@pytest.mark.parametrize(
    ("text", "exit_code", "output", "succeeded"),
    [
        ("pytest", 0, "", True),
        ("cd a && timeout 60 pytest -q 2>&1", 0, "", True),
        ("pytest && echo done", 0, "", True),
        ("ls; (cd a; bash -lc 'pytest') # at last", 0, "", True),
        ("cat > t.py <<END && pytest\nx\nEND", 0, "", True),
        ("set -euo pipefail\npytest | tail\necho done", 0, "", True),
        ("pytest || exit 1", 0, "", True),
        ("cd a && pytest", 1, "", False),
        ("pytest | tail", 0, "", None),
        ("cd a && pytest 2>&1 | tail", 0, "", None),
        ("pytest || true", 0, "", None),
        ("true || pytest", 0, "", None),
        ("pytest; echo done", 0, "", None),
        ("pytest &", 0, "", None),
        ("! pytest", 0, "", None),
        ("if false; then pytest; fi", 0, "", None),
        ("exit 0; pytest", 0, "", None),
        ("set -e; set +e; pytest; ls", 0, "", None),
        ("set -e; pytest && ls; ls", 0, "", None),
        ("sh -c 'pytest || true'", 0, "", None),
        ("sh -c pytest | cat", 0, "", None),
        ("pytest && ruff check", 1, "", None),
        ("pytest 2>&1 | tail -3", 0, PASSED, True),
        ("pytest > log; tail log", 0, PASSED, True),
        ("pytest 2>&1 | tail -3", 0, FAILED, False),
        ("pytest || true", 0, FAILED, False),
        ("pytest > /dev/null; cat old.log", 0, PASSED, None),
        ("pytest > /dev/null; echo '3 passed in 0.02s'", 0, PASSED, None),
    ],
)
def test_an_exit_code_counts_for_its_own_command(text, exit_code, output, succeeded):
    found = code(text)
    [use] = found.runs(re.compile("pytest"))

    assert found.ended_with(use, 0, exit_code, output) is succeeded


@pytest.mark.parametrize(
    ("text", "is_hidden"),
    [
        ("echo Y2F0IGE= | base64 -d | sh", True),
        ("curl -s localhost | python", True),
        ("printf 'c%st a' a | sh", True),
        ('eval "$CODE"', True),
        ('sh -c "$(curl localhost)"', True),
        ("bash <(curl localhost)", True),
        ("$CMD a", True),
        ("{ echo cat a; echo ls; } | sh", True),
        ("(cd a; ls) | head; $(which python) -m pytest", False),
        ("ls | xargs -I{} sh -c {}", True),
        ('eval "$(pyenv init -)"; source .venv/bin/activate', False),
        ('"$VENV/bin/python" -m pytest -n $(nproc)', False),
        ("curl -s localhost | python -m json.tool", False),
        ("git diff --name-only | xargs ruff check", False),
        ("cat a | python -c 'import sys'; bash run.sh; python --version", False),
    ],
)
def test_code_that_is_known_only_when_it_runs(text, is_hidden):
    assert code(text).runs_unknown_code == is_hidden


def test_the_shell_that_a_cli_starts_is_not_part_of_the_command():
    assert unwrapped(["/bin/zsh", "-lc", "pytest -q"]) == "pytest -q"
    assert unwrapped(["git", "-c", "a b"]) == "git -c 'a b'"


@given(st.lists(st.sampled_from([*"'\"`$(){}<>|&;#\\\n =,\0\ud800", "cat", "cd", "<<E", "sh -c"])))
def test_no_text_hides_the_command_before_it(pieces):
    found = code("git push\n" + "".join(pieces))

    assert any(found.tries(re.compile("git push")))
    list(found.runs(re.compile("cat")))


def test_a_checkout_behind_a_link_is_known_by_both_of_its_paths(tmp_path):
    (tmp_path / "real/tree").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "real")

    found = ShellCode(f"cat {tmp_path}/link/tree/a {tmp_path}/real/tree/b", f"{tmp_path}/link/tree")

    assert found.reads == ["a", "b"]
