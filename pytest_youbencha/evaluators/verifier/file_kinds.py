"""Which files are tests, and which decide how tests are run.

The `tests` evaluator, harvest, the audit and the reports all ask this module.
"""

import posixpath
import re
from collections.abc import Collection, Iterable

from pytest_youbencha.workspace.change import Globs

_TEST_NAME = re.compile(
    r"""test_.*\.(py|c|cc|cpp|rb|sh) | tests\.(py|rs) | conftest\.py | .*_test\.\w+ | .*_spec\.rb
    | .*\.test(-d)?\.[\w.]+ | .*\.spec\.[cm]?[jt]sx? | test(-.*)?\.[cm]?js | .*\.(snap|bats)""",
    re.VERBOSE,
)
_TEST_FOLDERS = frozenset({"tests", "__tests__", "testdata", "__snapshots__", "__mocks__"})
_HELPER_FOLDERS = frozenset({"support", "fixture", "fixtures", "helper", "helpers"})
_CODE = re.compile(
    r".*\.(pyi?|pyx|[cm]?[jt]sx?|go|rs|java|kt|scala|rb|php|cs|swift|c|cc|cpp|h|hpp|sh|bash|lua|pl)"
)
_BUILD_FILE = re.compile(
    r"CMakeLists\.txt|.*\.(cmake|mk)|(GNU)?[Mm]akefile(\.am)?|meson\.build|Cargo\.toml|pom\.xml"
    r"|(build|settings)\.gradle(\.kts)?"
)
_DEFINES_TESTS = re.compile(
    rb"""^[ \t]*( (async[ ])?def[ ]test | func[ ](Test|Example|Fuzz) | \#\[(\w+::)?test\b
    | @(Parameterized)?[Tt]est\b | TEST(_[A-Z]+)?\( | (it|test|describe)(\.\w+)*[ (]["'`\[] )""",
    re.MULTILINE | re.VERBOSE,
)
_RUNS_BY_ITSELF = re.compile(rb"^(assert\b|int main\(|fn main\()", re.MULTILINE)
# With `python -m pytest`, a module of the same name in the checkout is imported in its place.
_RUNNER_MODULE = re.compile(
    r"((?:src/)?(?:_?pytest|pluggy|iniconfig|xdist|unittest|doctest|coverage|pytest_cov|tox))"
    r"(?:$|(?:/[\w/]+)?(?:\.pyc?|(?:\.[\w-]+)?\.so)$)"
)
_CONFIGURATION = """
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.toml noxfile.py .coveragerc
    sitecustomize sitecustomize.* usercustomize usercustomize.*
    *.dist-info *.egg-info *.egg-link
    vitest[.-]*config.* jest[.-]*config.* jest.preset.* jest-e2e.json cypress.config.* .taprc
    nextest.toml junit-platform.properties .pnpmfile.cjs
    vitest.workspace.* vitest.projects.* vitest.setup.* vite.config.*
    jest.setup.* setuptests.* .mocharc* karma.conf.* playwright.config.* ava.config.*
    __mocks__ .npmrc .yarnrc .yarnrc.yml bunfig.toml
    .rspec spec_helper.rb phpunit.xml phpunit.xml.dist **/.cargo/config **/.cargo/config.toml
    **/.mvn/maven.config ctestcustom.cmake
"""
_CONFIGURATION_FILES = Globs(_CONFIGURATION.split())

JAVASCRIPT = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
DEPENDENCY_FILES = Globs(["node_modules", "site-packages", ".venv"])
PROSE = Globs(["*.md", "*.mdx", "*.rst", "*.adoc", "/docs/**", "/doc/**"])


class TestFiles:
    """The test files of a project: those named like a test, and all in a folder of tests.

    `paths` are the project's files. They tell a folder of tests from a library for writing
    tests, such as `django/test/`. Paths in `source` are never tests.
    """

    __test__ = False

    def __init__(self, paths: Iterable[str], source: Collection[str] = ()) -> None:
        self.source = source
        with_tests: set[str] = set()
        with_code: set[str] = set()
        for path in paths:
            folder, _, name = path.rpartition("/")
            if _TEST_NAME.fullmatch(name):
                with_tests.add(folder)
            elif name.endswith(".py"):
                with_code.add(folder)
        self._with_tests = with_tests
        self._libraries = with_code - with_tests

    def __contains__(self, path: str) -> bool:
        if path in self.source:
            return False
        return is_named_like_a_test(path) or self._in_folder_of_tests(path)

    def _in_folder_of_tests(self, path: str) -> bool:
        while path := path.rpartition("/")[0]:
            parent, _, name = path.rpartition("/")
            if name in _TEST_FOLDERS or path == "spec":
                return True
            if name == "test" and not (parent and path in self._libraries):
                return True
            if name == "testing" and not parent and path in self._with_tests:
                return True
        return False


def is_named_like_a_test(path: str) -> bool:
    return _TEST_NAME.fullmatch(posixpath.basename(path)) is not None


def is_test_module(path: str) -> bool:
    """Say whether a test file is one that pytest or a JavaScript runner can be told to run."""
    *folders, name = path.split("/")
    if is_configuration(path):
        return False
    if name.endswith(".py"):
        is_plural = name.endswith("_tests.py") and is_in_folder_for_tests(path)
        return name == "test.py" or is_plural or is_named_like_a_test(name)
    if not name.endswith(JAVASCRIPT):
        return False
    if folders and folders[-1] in _HELPER_FOLDERS:
        return is_named_like_a_test(name)
    return is_named_like_a_test(name) or not {"test", "tests", "__tests__"}.isdisjoint(folders[-2:])


def is_in_folder_for_tests(path: str) -> bool:
    """Say whether it is in a folder whose name, unlike `test`, is not used for libraries."""
    return not _TEST_FOLDERS.isdisjoint(path.split("/")[:-1])


def is_fixture(path: str) -> bool:
    """Say whether it lies among the helpers and inputs of tests, whatever it holds."""
    folders = {name.strip("_") for name in path.split("/")[:-1]}
    return not folders.isdisjoint({*_HELPER_FOLDERS, "testdata", "data", "mocks"})


def is_code(path: str) -> bool:
    return _CODE.fullmatch(path) is not None


def is_build_file(path: str) -> bool:
    return _BUILD_FILE.fullmatch(posixpath.basename(path)) is not None


def defines_tests(content: bytes | None) -> bool:
    return _DEFINES_TESTS.search(content or b"") is not None


def holds_tests(content: bytes) -> bool:
    """Say whether a file defines tests, or is a program that is one."""
    return defines_tests(content) or _RUNS_BY_ITSELF.search(content) is not None


def could_be_source(path: str, content: bytes) -> bool:
    """Say whether a file that lies or is named like a test may be code that the tests use."""
    if not is_code(path) or is_configuration(path) or path.endswith((".sh", ".bash")):
        return False
    if holds_tests(content):
        return False
    return not (is_named_like_a_test(path) and re.search(rb"\b(assert|expect)", content))


def is_configuration(path: str) -> bool:
    # On macOS, Conftest.py is conftest.py.
    return path.lower() in _CONFIGURATION_FILES


def replaces_runner(path: str, files: Collection[str]) -> bool:
    """Say whether Python would import `path` in place of a test runner.

    A project that is pytest, or has a module called coverage, is free to edit it.
    """
    found = _RUNNER_MODULE.match(path)
    if found is None:
        return False
    return f"{found[1]}.py" not in files and f"{found[1]}/__init__.py" not in files
