"""A prompt is fair if it gives what the hidden tests need, and does not tell the fix."""

import pytest

from tests.support.bench import BenchProject

APP = """\
class App:
    defaults = {"DEBUG": False}

    def open(self, name):
        return name

    def reply(self, headers):
        self.headers.extend(headers)
"""


@pytest.fixture
def create(project):
    """Make a task of a commit. Gives the project and the prompt's path."""
    bench = BenchProject(project.path)

    def run(before, after, message="Let callers choose how replies are built"):
        bench.repo.commit(before)
        result = bench.yb("create", "--commit", bench.repo.commit(after, message), "--id", "t")
        assert result.exit_code == 0, result.output
        return bench, bench.folder / "tasks/t/prompt.md"

    return run


def python(code, test):
    return {"app.py": APP}, {"app.py": code, "tests/test_app.py": f"def test_new(app):\n{test}\n"}


NEEDS = {
    "a key": (
        *python(
            APP.replace("False}", 'False, "OLD_KEYS": None}'), '    app.config["OLD_KEYS"] = ["a"]'
        ),
        "the name `OLD_KEYS`",
        "the name `OLD_KEYS`",
    ),
    "a function": (
        *python(
            f'{APP}\n\ndef stream(\n    source: str,\n    **context,\n) -> str:\n    return "x"\n',
            '    assert app.stream("a")',
        ),
        "`def stream(source: str, **context) -> str`, in `app.py`",
        "the name `stream`",
    ),
    "a parameter under a name that is used elsewhere": (
        *python(
            APP.replace("self, name", "self, name, headers=()"), '    app.open("a", headers=1)'
        ),
        "`def open(self, name, headers=())` of `App`",
        "the name `headers`",
    ),
    "an attribute": (
        *python(APP.replace("App:\n", "App:\n    reuse = 41 + 1\n"), "    assert app.reuse"),
        "`reuse` of `App`",
        "the name `reuse`",
    ),
    "a message in pieces, matched by a pattern": (
        *python(
            APP.replace("return name", 'raise E(f"{name}: errors during " "request teardown")'),
            '    raises(Exception, match=r"during request teardown$")',
        ),
        "the text `during request teardown`",
        "the text `during request teardown`",
    ),
    "TypeScript": (
        {"url.ts": "export const a = 1;\n"},
        {
            "url.ts": "export function withPort(url: string, port = 80): string {\n}\n",
            "url.test.ts": "test('it', () => expect(withPort('a')).toBe('a'));\n",
        },
        "`export function withPort(url: string, port = 80): string`, in `url.ts`",
        "the name `withPort`",
    ),
    "an option in TypeScript": (
        {"url.ts": "interface Options {\n  strict?: boolean;\n}\n"},
        {
            "url.ts": "interface Options {\n  strict?: boolean;\n  keepHash?: boolean;\n}\n",
            "url.test.ts": "parse('a', { keepHash: true });\n",
        },
        "`keepHash?: boolean` of `Options`",
        "the name `keepHash`",
    ),
    "Go": (
        {"p.go": "package p\n"},
        {
            "p.go": "package p\n\nfunc (s *Set) Size() int {\n\treturn 0\n}\n",
            "p_test.go": "package p\n\nfunc TestIt(t *testing.T) {\n\ts.Size()\n}\n",
        },
        "`func (s *Set) Size() int`",
        "the name `Size`",
    ),
    "Rust": (
        {"src/lib.rs": "impl Version {\n}\n"},
        {
            "src/lib.rs": "impl Version {\n    pub fn bump(&mut self) -> u64 {\n    }\n}\n",
            "tests/v.rs": "fn it() {\n    v.bump();\n}\n",
        },
        "`pub fn bump(&mut self) -> u64` of `Version`",
        "the name `bump`",
    ),
}


@pytest.mark.parametrize(("before", "after", "given", "named"), NEEDS.values(), ids=NEEDS)
def test_what_the_tests_need_is_added_by_create_and_missed_by_lint(
    create, before, after, given, named
):
    bench, prompt = create(before, after)

    [line] = [line for line in prompt.read_text().splitlines() if line.startswith("- ")]
    assert given in line
    assert bench.yb("lint").output == "no findings in 1 prompt\n"

    prompt.write_text("Let callers choose how replies are built\n")
    result = bench.yb("lint")
    assert (result.exit_code, f"prompt.md: lacks {named}" in result.output) == (1, True)
    assert bench.yb("lint", "--fix").exit_code == 0
    assert line in prompt.read_text()


def test_names_that_the_tests_do_not_take_from_the_fix_are_not_asked_for(create):
    code = APP.replace("return name", "result = tidy(name)\n        return result")
    code += '\n\ndef tidy(message):\n    """Mentions OLD_KEYS."""\n    return message\n'
    test = '    result = app.open("OLD_KEYS")\n    assert result.message == "DEBUG"'

    _, prompt = create(*python(code, test))

    assert prompt.read_text() == "Let callers choose how replies are built\n"


def test_a_name_that_the_prompt_gives_is_not_repeated(create):
    before, after, *_ = NEEDS["a key"]

    _, prompt = create(before, after, "Add the setting OLD_KEYS")

    assert prompt.read_text() == "Add the setting OLD_KEYS\n"


@pytest.mark.parametrize(
    ("message", "tells"),
    [
        ("change reply to use headers.update", True),
        ("Call `update` there", True),
        ("App.reply keeps old headers when a view wants to update them", False),
    ],
)
def test_a_fix_that_is_told_in_words_is_found(create, message, tells):
    change = python(APP.replace("extend", "update"), '    assert app.reply({"a": 1}) is None')

    bench, _ = create(*change, message)

    result = bench.yb("lint")
    assert ("prompt.md:1: tells the fix" in result.output, result.exit_code) == (tells, int(tells))
