"""What lint finds in a change and its prompt, and what it leaves alone."""

import pytest

from pytest_youbencha.authoring.harvest.picks import most_promising
from pytest_youbencha.authoring.harvest.scan import Limits, scan
from pytest_youbencha.authoring.history import History
from pytest_youbencha.authoring.prompts.change import Change
from pytest_youbencha.authoring.prompts.lint import Linter
from pytest_youbencha.authoring.prompts.pointers import Pointers
from pytest_youbencha.formats.berbench.bench import Bench
from tests.support.repos import Repo

FAIR = "Orders lose their first item when the basket is saved"
SHOP = '''\
import json


class Scanner:
    def __init__(self, stream):
        self.text = stream.read()


def load(stream, strict=False):
    """Read a basket."""
    if not stream:
        raise ValueError("Basket is missing, so nothing was read")
    return json.loads(Scanner(stream).text)
'''
SCHEMA = """\
function isWrapper(kind: string): boolean {
  return kind === "optional";
}

export function describe(kind: string) {
  return { kind, label: isWrapper(kind) ? 'a wrapper type' : kind };
}
"""
START = {
    "shop/__init__.py": "",
    "shop/basket.py": SHOP,
    "shop/report.py": "def rows(table):\n    return f'[{table}]'\n",
    "shop/text.py": "def quoted(name):\n    return repr(name)\n",
    "shop/page.html": "<p>{{ total }} in all</p>\n",
    "shop/sums.py": 'def _total(items):\n    return len(items)\n\n\nSOLD = "It is sold out"\n',
    "src/schema.ts": SCHEMA,
    "tests/test_basket.py": "from shop import basket\n",
}
CHANGED = SHOP.replace("stream.read()", "stream.read().lstrip('?')")
CHECKS = "assert basket.load(open('saved')) == [1]"


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return Repo(tmp_path_factory.mktemp("shop"), START)


@pytest.fixture
def linter(repo):
    def of(reference, tests):
        if isinstance(tests, str):
            body = "".join(f"    {line}\n" for line in tests.splitlines())
            old = START["tests/test_basket.py"]
            tests = {"tests/test_basket.py": f"{old}\n\ndef test_basket_case():\n{body}"}
        patches = [repo.patch(files) for files in (reference, tests)]
        patches = [each if isinstance(each, bytes) else each.encode() for each in patches]
        return Linter(Change(*patches, History.at(repo.path), "HEAD"), Pointers({}))

    return of


def python(code):
    return {"shop/basket.py": code}


def typescript(code, test):
    imports = 'import * as s from "./schema";\n'
    return {"src/schema.ts": code}, {"src/schema.test.ts": f'{imports}test("it", () => {test});\n'}


def kinds(linter, prompt):
    return {finding.kind for finding in linter.findings(linter.mended(prompt))}


def listed(linter, prompt=FAIR):
    return [line[2:] for line in linter.mended(prompt).splitlines() if line.startswith("- ")]


CURRIED = f"{SCHEMA}export function matching<T>(): <S>(schema: S) => S {{\n  return (s) => s;\n}}\n"
NEEDS = {
    "a constant that a decorator patches": (
        python(f"{CHANGED}\nMOST_ITEMS = 200\n"),
        f"@patch('shop.basket.MOST_ITEMS', 3)\ndef check():\n    {CHECKS}",
        "`MOST_ITEMS`, in `shop/basket.py`",
    ),
    "a constant that is set by its name": (
        python(f"{CHANGED}\nMOST_ITEMS = 200\n"),
        f"monkeypatch.setattr(basket, 'MOST_ITEMS', 3)\n{CHECKS}",
        "`MOST_ITEMS`, in `shop/basket.py`",
    ),
    "a new module": (
        {"shop/taxes.py": "print(1)\n"},
        "import shop.taxes",
        "the module `shop/taxes.py`",
    ),
    "a name that a package starts to export": (
        {"shop/__init__.py": "from shop.basket import load\n"},
        "from shop import load",
        "`load`, in `shop/__init__.py`",
    ),
    "a parameter that is given by position": (
        python(SHOP.replace("strict=False", "strict=False, limit=9")),
        "assert basket.load(None, True, 3)",
        "`def load(stream, strict=False, limit=9)`, in `shop/basket.py`",
    ),
    "the type of an exception": (
        python(SHOP.replace("ValueError", "LookupError")),
        "pytest.raises(LookupError, basket.load, None)",
        "the exception `LookupError`",
    ),
    "a parameter within a URL": (
        python(SHOP.replace("if not stream", "if stream.get('dry-run')")),
        "assert get('/basket?dry-run=1')",
        "the text `dry-run`",
    ),
    "a message that another part of the project has": (
        python(SHOP.replace("return json", 'warn("It is sold out")\n    return json')),
        "assert 'It is sold out' in output()",
        "the text `It is sold out`",
    ),
    "a status code": (
        python(SHOP.replace("return json", "return 409, json")),
        "assert basket.load(1)[0] == 409",
        "the number `409`",
    ),
    "a template's text": (
        {"shop/page.html": "<p>{{ total }} in all</p>\n{{ n }} items are sold out\n"},
        "assert '3 items are sold out' in page()",
        "the text `items are sold out`",
    ),
    "a call of a call": (
        *typescript(CURRIED, "s.matching<Order>()(order)"),
        "`export function matching<T>(): <S>(schema: S) => S`, called as `matching(...)(...)`, "
        "in `src/schema.ts`",
    ),
    "an arrow function": (
        *typescript(f"{SCHEMA}export const pad = (n: number): string => `${{n}}`;\n", "s.pad(1)"),
        "`export const pad = (n: number): string`, in `src/schema.ts`",
    ),
    "a type, without what it stands for": (
        *typescript(f"{SCHEMA}export type Kind<T> = keyof T;\n", "check<s.Kind<Order>>()"),
        "`export type Kind<T>`, in `src/schema.ts`",
    ),
    "an error's code": (
        *typescript(SCHEMA.replace(": kind }", ": 'NO_KIND' }"), "expect(a).toBe('NO_KIND')"),
        "the name `NO_KIND`",
    ),
    "a key that only a snapshot has": (
        *typescript(
            SCHEMA.replace("{ kind,", "{ kind, isExact: true,"),
            'expect(s.describe("a")).toMatchInlineSnapshot(`{ "isExact": true }`)',
        ),
        "the name `isExact`",
    ),
    "a TypeScript module": (
        {"src/more/index.ts": "console.log(1);\n"},
        {"src/more.test.ts": 'test("it", () => import("./more/index.js"));\n'},
        "the module `src/more/index.ts`",
    ),
    "code that this Python cannot read": (
        python(f"{SHOP}\ndef shout(text):\n    print text\n"),
        "assert basket.shout('a')",
        "`def shout(text)`, in `shop/basket.py`",
    ),
}


@pytest.mark.parametrize(("reference", "tests", "line"), NEEDS.values(), ids=NEEDS)
def test_what_the_tests_need_is_missed_and_then_listed(linter, reference, tests, line):
    lint = linter(reference, tests)

    assert [finding.kind for finding in lint.findings(FAIR)] == ["missing"]
    assert (listed(lint), kinds(lint, FAIR)) == ([line], set())


def test_a_name_does_not_give_the_form_of_its_call(linter):
    lint = linter(*typescript(CURRIED, "s.matching<Order>()(order)"))
    log = "Add the s.matching helper\n\n* feat: add a helper\n\n* rename it to matching()\n"

    [finding] = lint.findings(log)

    assert finding.cause.startswith("lacks the form or the place of `matching`")
    assert listed(lint, f"{FAIR}. Write `s.matching<Order>()(schema)`") == []


def test_a_name_that_is_imported_needs_its_module(linter):
    reference = python(f"{SHOP}\ndef empty():\n    return []\n")
    lint = linter(reference, "from shop.basket import empty\nassert empty() == []")

    assert listed(lint, f"{FAIR}. Add empty()") == ["`def empty()`, in `shop/basket.py`"]
    assert listed(lint, f"{FAIR}. Add shop.basket.empty()") == []


def test_a_new_method_is_not_needed_for_sharing_a_name_with_one_that_the_tests_call(linter):
    code = CHANGED.replace("Scanner:\n", "Scanner:\n    def rows(self):\n        return 1\n\n")

    assert listed(linter(python(code), "assert report.rows('a')")) == []


@pytest.mark.parametrize(
    ("prompt", "tells"),
    [
        (f"{FAIR}.\n\nDrop the mark by stripping it in `Scanner.__init__`.", True),
        (f"{FAIR}. To fix this, skip one character.", True),
        (f"{FAIR}. Fixed by skipping one character.", True),
        (f"{FAIR}\n\nA mark comes first. Skip one character.", True),
        (f"{FAIR}\n\nSkip a leading question mark.", False),
        (f"{FAIR}, so add a check to basket.py", True),
        (f"{FAIR}. `load()` should pass over a leading question mark", False),
        (f'{FAIR}:\n\n    File "basket.py", in Scanner.__init__, which calls read\n', False),
    ],
)
def test_a_prompt_that_says_where_and_how_tells_the_fix(linter, prompt, tells):
    assert kinds(linter(python(CHANGED), CHECKS), prompt) == ({"telling"} if tells else set())


def test_the_name_of_the_private_function_at_fault_tells_the_fix(linter):
    lint = linter({"shop/sums.py": "def _total(items):\n    return sum(items)\n"}, CHECKS)

    assert (kinds(lint, f"{FAIR}, in _total"), kinds(lint, FAIR)) == ({"telling"}, set())


def test_a_first_sentence_that_is_the_one_line_fix_tells_it(linter):
    code = SCHEMA.replace('"optional"', '"optional" || kind === "lazy"')
    lint = linter(*typescript(code, 'expect(s.describe("lazy").label).not.toBe("lazy")'))

    assert kinds(lint, "`lazy` was missing from `isWrapper`, so its label is wrong.") == {"telling"}
    assert kinds(lint, "`describe()` should label `lazy` as it does `optional`.") == set()


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("Switch these places to the existing quoted() helper.", "it says to use quoted"),
        ("- shop/report.py: the rows\n- shop/basket.py: the text", "it lists the files to edit"),
    ],
)
def test_the_helper_and_the_files_to_edit_tell_the_fix(linter, how, cause):
    reference = {
        **python(CHANGED),
        "shop/report.py": "def rows(table):\n    return quoted(table)\n",
    }
    lint = linter(reference, "assert page(quoted('a]'))")

    [finding] = lint.findings(f"{FAIR}\n\n{how}\n")

    assert (finding.line, cause in finding.cause) == (3, True)


@pytest.mark.parametrize(
    ("prompt", "lines", "is_thin"),
    [
        ("fix bug", 1, True),
        ("Fixes #12, see https://example.org/some/long/path", 1, True),
        ("Fix it\n\n## Checklist\n\n- [x] I have read the guide for contributors", 1, True),
        ("Fix a bug with basket totals", 8, True),
        ("Fix basket totals", 1, False),
        ("Fix basket totals", 8, True),
        ("Fix basket totals when an item is free", 8, False),
        ("Fix basket totals when an item is free", 90, True),
        ("保存したかごの最初の商品が消える", 8, False),
    ],
)
def test_a_prompt_must_say_enough_for_the_size_of_its_change(linter, prompt, lines, is_thin):
    code = SHOP + "".join(f"    step({number})\n" for number in range(lines))

    assert kinds(linter(python(code), CHECKS), prompt) == ({"thin"} if is_thin else set())


def test_a_list_cannot_stand_in_for_markup_or_for_many_unexplained_names(linter):
    page = {"shop/page.html": '<h2 id="sum">In all</h2>\n'}
    assert kinds(linter(page, """assert '<h2 id="sum">In all</h2>' in page()"""), FAIR) == {"thin"}

    names = [f"RATE_{letter}" for letter in "ABCDEF"]
    code = SHOP + "".join(f"{name} = 1\n" for name in names)
    lint = linter(python(code), "\n".join(f"assert basket.{name}" for name in names))
    assert (kinds(lint, FAIR), kinds(lint, f"{FAIR}: {' '.join(names)}")) == ({"thin"}, set())


@pytest.mark.parametrize(
    ("reference", "tests"),
    [
        (python(f"{SHOP}\ndef _tidy(text):\n    return text\n"), "assert basket._tidy('a')"),
        (python(SHOP.replace("self.text =", "self._seen = self.text =")), "assert scanner._seen"),
        (
            {"shop/sums.py": "def _total(items):\n    return sum(items)\n"},
            "assert sums._total([2])",
        ),
        (python(f"import shutil\n{CHANGED}"), f"patch('shop.basket.shutil.copy')\n{CHECKS}"),
        typescript(f"{SCHEMA}export class Pool {{\n  private idle = 0;\n}}\n", "pool['idle']"),
    ],
)
def test_tests_of_private_details_make_any_prompt_unfair(linter, reference, tests):
    assert kinds(linter(reference, tests), FAIR) == {"private"}


@pytest.mark.parametrize(
    ("reference", "is_trivial"),
    [
        (python(SHOP.replace('"Basket is', '"basket is')), True),
        (python(SHOP.replace("is missing, so", "was not found, and")), True),
        (python(SHOP.replace("a basket.", "it.").replace('"B', "'B").replace('d")', "d')")), True),
        (
            python(SHOP.replace("(stream, strict=False)", "(  # Why.\n  stream, strict=False,\n)")),
            True,
        ),
        ({"src/schema.ts": SCHEMA.replace(";", "").replace("'a wrapper", "'A wrapper")}, True),
        ({"shop/page.html": "<p>\n  {{ total }} In All\n</p>\n"}, True),
        (python(SHOP.replace("    return json", "        return json")), False),
        (python(SHOP.replace('"Basket is', 'f"Basket {stream} is')), False),
        ({"src/schema.ts": SCHEMA.replace('"optional"', '"nullable"')}, False),
        ({"src/schema.ts": SCHEMA.replace("===", "!==")}, False),
        ({"shop/page.html": "<p>{{ total|round }} in all</p>\n"}, False),
    ],
)
def test_a_change_of_wording_case_comments_or_formatting_is_no_task(linter, reference, is_trivial):
    assert kinds(linter(reference, CHECKS), FAIR) == ({"trivial"} if is_trivial else set())


def test_windows_line_ends_and_a_byte_order_mark_change_nothing(linter):
    code = "\ufeff" + f"{CHANGED}\nMOST_ITEMS = 200\n".replace("\n", "\r\n")
    lint = linter(python(code.encode()), "assert basket.MOST_ITEMS")

    mended = lint.mended(f"{FAIR}\r\n")

    assert mended.endswith("\r\n- `MOST_ITEMS`, in `shop/basket.py`\r\n")
    assert list(lint.findings(mended)) == []


@pytest.mark.parametrize(
    ("title", "files"),
    [
        ("Set up mypy to catch regressions", {".mypy.ini": "[mypy]\n", "Makefile": "lint:\n"}),
        ("Cover calls with wrong arguments", {".mypy.ini": "[mypy]\n"}),
        ("Check types as well", {"requirements/lint.txt": "mypy\n"}),
        ("Fix the linter's complaints", python(CHANGED)),
    ],
)
def test_lint_and_ci_upkeep_comes_after_every_real_fix(tmp_path, title, files):
    repo = Repo(tmp_path / "shop", START)
    real = repo.commit({"shop/text.py": "x = 1\n", "tests/test_a.py": "assert 1\n"}, "Sums differ")
    repo.commit({**files, "tests/test_b.py": "assert 2\n"}, f"{title} when they should not pass")

    found = [
        c for c in scan(Bench.at(repo.path / ".ber/bench"), "HEAD", Limits()) if not c.rejection
    ]

    assert (len(found), most_promising(found, []).commit.id) == (2, real)


def test_a_change_that_was_made_in_many_places_is_not_taken_again_first(tmp_path):
    repo = Repo(tmp_path / "shop", START)
    titles = {"basket": FAIR} | {
        name: f"Messages to {name} lose their last line when the order is saved"
        for name in ("slack", "matrix")
    }
    for name, title in titles.items():
        repo.commit({f"shop/{name}.py": "x = 1\n", f"tests/test_{name}.py": f"{name}\n"}, title)

    matrix, slack, basket, _ = scan(Bench.at(repo.path / ".ber/bench"), "HEAD", Limits())

    assert most_promising([slack, basket], []) == slack
    assert most_promising([slack, basket], [matrix]) == basket
