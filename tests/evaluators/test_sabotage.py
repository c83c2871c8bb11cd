"""Hidden tests are made to fail after their assertions, in code that still compiles."""

import pytest

from pytest_youbencha.evaluators.verifier.probes import failing_late


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (
            "t.py",
            "def test_a():\n    assert f(\n        'é')<>\n@XFAIL\ndef test_b():\n    assert 0\n",
        ),
        ("t.py", "def test_a():\n    assert 1\n    raises(E, f)<>\n"),
        ("t.py", "import sys\nif f() != 5:\n    print('no')\n<>sys.exit(0)\n"),
        ("t.sh", "check 1\n<>exit $failures\n"),
        ("t.js", "t('a', () => {\n  expect(f(')'))\n    .toBe(5)<>\n})\n"),
        ("a_test.go", "func TestMain(m *testing.M) {}\nfunc TestA(t *testing.T) {<>\n}\n"),
        ("t.c", "int main(void) { assert(f() == 5)<>; return 0; }\n"),
        ("T.java", "void a() {\n  assertEquals(1, f());\n  assertEquals(5, g(2,\n 3))<>;\n}\n"),
    ],
)
def test_the_failure_comes_after_the_last_assertion(path, text):
    before, after = (part.encode() for part in text.split("<>"))
    failing = failing_late(path, before + after)[0]
    assert (failing[: len(before)], failing[-len(after) :]) == (before, after)
    assert len(failing) > len(before + after)
    if path.endswith(".py"):
        compile(failing, path, "exec")


def test_data_has_no_such_version():
    assert failing_late("expected.txt", b"assert 1\n") == []
