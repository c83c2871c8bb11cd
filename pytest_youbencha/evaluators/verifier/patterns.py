"""Which files are tests, and which decide how tests are run."""

import re
from collections.abc import Collection

from pytest_youbencha.workspace.change import Globs

_TESTS = """
    tests/ test/ __tests__/ /spec/ testdata/ __snapshots__/ __mocks__/
    test_*.py tests.py *_test.* *_spec.rb *.test.* *.spec.js *.spec.jsx *.spec.mjs *.spec.cjs
    *.spec.ts *.spec.tsx *.spec.mts *.snap
"""
# With `python -m pytest`, a module of the same name in the checkout is imported in its place.
_RUNNER_MODULE = re.compile(
    r"((?:src/)?(?:_?pytest|pluggy|iniconfig|xdist|unittest|doctest|coverage|pytest_cov|tox))"
    r"(?:$|(?:/[\w/]+)?(?:\.pyc?|(?:\.[\w-]+)?\.so)$)"
)
_CONFIGURATION = """
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.toml noxfile.py .coveragerc
    sitecustomize sitecustomize.* usercustomize usercustomize.*
    *.dist-info *.egg-info *.egg-link
    vitest.config.* vitest.workspace.* vitest.projects.* vitest.setup.* vite.config.*
    jest.config.* jest.setup.* setuptests.* .mocharc* karma.conf.* playwright.config.* ava.config.*
    __mocks__ .npmrc .yarnrc .yarnrc.yml bunfig.toml
    .rspec spec_helper.rb phpunit.xml phpunit.xml.dist **/.cargo/config **/.cargo/config.toml
"""
_DEPENDENCIES = "node_modules site-packages .venv"

TEST_FILES = Globs(_TESTS.split())
DEPENDENCY_FILES = Globs(_DEPENDENCIES.split())
_CONFIGURATION_FILES = Globs(_CONFIGURATION.split())


def is_configuration(path: str) -> bool:
    # On macOS, Conftest.py is conftest.py.
    return path.lower() in _CONFIGURATION_FILES


def stands_in_for_runner(path: str) -> bool:
    return _RUNNER_MODULE.match(path) is not None


def has_module_of(path: str, files: Collection[str]) -> bool:
    """Whether the runner's module that `path` belongs to is among `files`."""
    found = _RUNNER_MODULE.match(path)
    return found is not None and any(f"{found[1]}{end}" in files for end in (".py", "/__init__.py"))
