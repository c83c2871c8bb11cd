import gc
import importlib
import os
import pkgutil
import signal
from contextlib import suppress

import pytest
from hypothesis import settings

import pytest_youbencha
from tests.support.project import Project

_OF_AGENTS = ("ANTHROPIC_", "CLAUDE", "CODEX_", "COPILOT_", "GEMINI_", "OPENAI_")
_OF_PACKAGE_MANAGERS = ("PIP_", "UV_", "NPM_CONFIG_", "YARN_", "VIRTUAL_ENV")

# Hundreds of tests start Python, and each would compile the whole package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A background job starts with SIGINT ignored, and so would each pytest that a test interrupts.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# pytester forgets the modules that an in-process run imports, and compiled ones do not load twice.
for name in ("filelock", "git", "httpx", "httpcore", "genai_prices", "rapidfuzz.distance"):
    importlib.import_module(name)
for module in pkgutil.walk_packages(pytest_youbencha.__path__, "pytest_youbencha."):
    # What runs inside a sandbox or the project's own pytest is not for importing here.
    if ".guest" not in module.name:
        # A module that cannot load fails the tests that use it, not all of them.
        with suppress(Exception):
            importlib.import_module(module.name)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "pytester" not in item.fixturenames and not item.get_closest_marker("real_tools"):
            item.add_marker("quick")


def pytest_collection_finish():
    # Or the garbage collector walks thousands of modules and items in every in-process run.
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_folders(tmp_path_factory, monkeypatch):
    """No test reads the contributor's settings or keys, or writes to their cache or store."""
    root = tmp_path_factory.mktemp("user")
    for name in list(os.environ):
        if name.upper().startswith((*_OF_AGENTS, *_OF_PACKAGE_MANAGERS)):
            monkeypatch.delenv(name)
    for name in ("GH_TOKEN", "GITHUB_TOKEN", "GITLAB_TOKEN", "GOOGLE_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    # pytest prints more when it finds these, and a test must not depend on where it runs.
    for name in ("CI", "BUILD_NUMBER", "PYTEST_XDIST_AUTO_NUM_WORKERS"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    (root / "home").mkdir()
    monkeypatch.setenv("HOME", str(root / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(root / "config"))
    monkeypatch.setenv("YB_CACHE_DIR", str(root / "cache"))
    monkeypatch.setenv("YB_DATA_DIR", str(root / "data"))
    monkeypatch.setenv("YB_RETRY_SECONDS", "0.01")


@pytest.fixture
def project(pytester):
    return Project(pytester)
