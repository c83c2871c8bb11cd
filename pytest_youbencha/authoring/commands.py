"""Works out the commands that run a project's tests at a commit."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_youbencha.core.shell import Command, read_shell
from pytest_youbencha.environments.auto import Files, Package, find_packages
from pytest_youbencha.environments.recipe import command_in, join, upwards
from pytest_youbencha.evaluators.verifier.file_kinds import JAVASCRIPT, is_test_module
from pytest_youbencha.formats.berbench.documents import ProjectVerify

TESTS = "{tests}"
DJANGO_SCRIPTS = ("manage.py", "runtests.py")
_NODE_PACKAGES = ("vitest", "jest", "mocha", "ava", "tap", "jasmine", "tape", "uvu", "borp")
NODE_RUNNERS = (*_NODE_PACKAGES, "node", "bun")

_RUNNERS = {
    "pytest": r"(python\S* (-\S+ )*-\w*m )?py\.?test",
    "django": r"(python\S* (-\S+ )*)?((\S*manage\.py|django-admin|django) test|\S*runtests\.py)",
    "unittest": r"(python\S* (-\S+ )*-\w*m )?unittest",
    "go": "go test",
    "cargo": "cargo test",
    "node": r"node (\S+ )*--test",
    "bun": "bun test",
    **{name: rf"((pnpm|yarn) )?{name}" for name in _NODE_PACKAGES},
}
_SUFFIXES = {
    **dict.fromkeys(("pytest", "django", "unittest"), (".py",)),
    **dict.fromkeys(NODE_RUNNERS, JAVASCRIPT),
    "go": (".go",),
    "cargo": (".rs",),
}
_SNAPSHOT = re.compile(r"__snapshots__/([^/]+)\.snap$")
_IMPORTS_A_BROWSER = re.compile(r"""["']@playwright/test["']|^from playwright\b""", re.MULTILINE)
_ADDS_COVERAGE = re.compile(r"(?m)^addopts *=(?:.*\n(?=[ \t\n]))*?[^#\n]*--cov\b")
_DJANGO_SETTINGS = (
    *(f"settings/{name}" for name in ("test", "tests", "testing", "ci", "dev", "development")),
    "settings",
)
_PYTEST_SETTINGS = ("pytest.ini", "pyproject.toml", "setup.cfg", "tox.ini")


@dataclass(frozen=True)
class TestCommands:
    __test__ = False

    whole: str
    """Runs the project's whole suite."""
    hidden: str
    """Runs as little besides the hidden tests as the runner allows."""
    setup: tuple[str, ...] = ()


def runner_of(command: Command) -> str | None:
    """Return the test runner that a command starts, if it is one that is known here."""
    return next(
        (name for name, s in _RUNNERS.items() if re.match(rf"{s}( |$)", command.line)), None
    )


def folder_of(verify: ProjectVerify) -> str:
    """Return the folder in which a recipe's command runs the tests."""
    command = _main_command(verify.command)
    return (command and command.folder) or ""


def pytest_in(files: Files, folder: str) -> str:
    """Return pytest's command. Coverage is slow, and its threshold fails a part of a suite."""
    settings = (
        files.text(join(above, name)) for above in upwards(folder) for name in _PYTEST_SETTINGS
    )
    has_coverage = any(_ADDS_COVERAGE.search(text) for text in settings)
    return "python -m pytest --no-cov" if has_coverage else "python -m pytest"


def needs_a_browser(path: str, text: str) -> bool:
    """Say whether a test is Playwright's or Cypress's."""
    return bool(re.search(r"(^|/)cypress/|\.cy\.\w+$", path) or _IMPORTS_A_BROWSER.search(text))


def with_tests(code: str, tests: Sequence[str]) -> str:
    """Replace `{tests}` with the hidden tests, written as the command's runner wants them."""
    return code.replace(TESTS, shlex.join(_names(code, tests) or tests))


def ways_to_test(
    verify: ProjectVerify | None, files: Files, tests: Sequence[str], *, automatic: bool = True
) -> Iterator[TestCommands]:
    """Yield the commands for a commit's tests: the recipe's if it fits, then the commit's own."""
    candidates = [*filter(None, [verify]), *(suggested(files, tests) if automatic else ())]
    for candidate in candidates:
        if found := of_recipe(candidate, files, tests):
            yield found
    if found := on_the_path(files, tests):
        yield found


def of_recipe(verify: ProjectVerify, files: Files, tests: Sequence[str]) -> TestCommands | None:
    """Return a recipe's commands for some tests of a commit, or None if it does not fit them."""
    command = _main_command(verify.command)
    if command and not _fits(command, files, tests):
        return None
    whole = verify.command.replace(f" {TESTS}", f" {verify.all_tests}".rstrip())
    names = _names(verify.command, tests)
    hidden = verify.command.replace(TESTS, shlex.join(names)) if names else whole
    setup = [code for code in verify.setup if _has_its_scripts(code, files)]
    return TestCommands(whole, hidden, tuple(setup))


def of_package(package: Package) -> ProjectVerify:
    if package.kind == "go":
        return ProjectVerify(
            command=command_in(package.folder, "go test", TESTS), all_tests="./..."
        )
    if package.kind == "rust":
        return ProjectVerify(command=command_in(package.folder, package.test_command))
    command = command_in(package.folder, package.test_command, TESTS)
    return ProjectVerify(command=command, all_tests=package.test_paths)


def suggested(files: Files, tests: Sequence[str]) -> list[ProjectVerify]:
    """Return the commands that the manifests suggest for some tests, the likeliest first."""
    found = []
    for package in find_packages(files, _tested_by(tests)):
        own = [path for path in tests if _is_in(package.folder, path)]
        if not own:
            continue
        if package.kind == "python":
            package = replace(package, test_command=pytest_in(files, package.folder))
        found.append(of_package(package))
        script = files.nearest(posixpath.dirname(own[0]), "manage.py")
        if package.kind == "python" and script:
            start = posixpath.dirname(script)
            options = _django_settings(files, script)
            code = command_in(start, "python manage.py test --noinput", *options, TESTS)
            settings = [join(above, name) for above in upwards(start) for name in _PYTEST_SETTINGS]
            has_pytest = files.nearest(posixpath.dirname(own[0]), "conftest.py") or any(
                "DJANGO_SETTINGS_MODULE" in text and "pytest" in text
                for text in map(files.text, settings)
            )
            found.insert(len(found) if has_pytest else -1, ProjectVerify(command=code))
    return found


def _django_settings(files: Files, script: str) -> list[str]:
    """Return the option that names the tests' settings, for a `manage.py` that names none."""
    start = posixpath.dirname(script)
    if "settings" in files.text(script).lower() + files.text(join(start, ".env")).lower():
        return []
    inside = [path.removeprefix(f"{start}/") for path in files.paths if _is_in(start, path)]
    for name in _DJANGO_SETTINGS:
        if found := [path for path in inside if f"/{path}".endswith(f"/{name}.py")]:
            return [shlex.quote(f"--settings={_module_of(min(found))}")]
    return []


def in_environment(files: Files, tests: Sequence[str]) -> TestCommands | None:
    """Return the commands for `environment: auto`, or None if it knows no such package."""
    found = (of_recipe(verify, files, tests) for verify in suggested(files, tests))
    return next(filter(None, found), None)


def on_the_path(files: Files, tests: Sequence[str]) -> TestCommands | None:
    """Return the commands for a task whose programs come from PATH or a Dockerfile."""
    paths = files.paths
    if found := [path for path in _runnable(tests) if path.endswith(".py")]:
        # An installed copy of the project would otherwise be tested in place of the checkout.
        src_layout = "src/__init__.py" not in paths and any(
            path.startswith("src/") and path.endswith(".py") for path in paths
        )
        prefix = "PYTHONPATH=src " if src_layout else ""
        return _taking_files(f"{prefix}python3 -m pytest -q", found)
    if found := [path for path in tests if path.endswith("_test.go")]:
        return TestCommands("go test ./...", f"go test {shlex.join(_go_packages(found))}")
    if found := _runnable(tests):
        return _taking_files(_node_runner(files.text("package.json")), found)
    if "Cargo.toml" in paths:
        return TestCommands("cargo test --offline", "cargo test --offline")
    if found := [path for path in tests if path.endswith("_spec.rb")]:
        return _taking_files("bundle exec rspec", found)
    if found := [path for path in tests if path.endswith(".sh")]:
        scripts = " && ".join(f"bash {shlex.quote(path)}" for path in found)
        return TestCommands(scripts, scripts)
    return None


def _main_command(code: str) -> Command | None:
    """Return the command that is given the tests, or else the last that starts a runner."""
    every = read_shell(code).all_commands()
    taking = [command for command in every if TESTS in command.line]
    return next(reversed(taking or list(filter(runner_of, every))), None)


def _fits(command: Command, files: Files, tests: Sequence[str]) -> bool:
    """Say whether a commit has the command's runner, and these tests are for it."""
    runner, folder = runner_of(command), command.folder or ""
    own = [path for path in _tested_by(tests) if _is_in(folder, path)]
    if not own or not runner:
        return bool(own)
    of_any_runner = tuple(suffix for suffixes in _SUFFIXES.values() for suffix in suffixes)
    if code := [path for path in own if path.endswith(of_any_runner)]:
        if not any(path.endswith(_SUFFIXES[runner]) for path in code):
            return False
    elif len(own) < len(tests):
        return False
    if "--no-cov" in command.arguments:
        # Without pytest-cov the option is an error.
        names = (*_PYTEST_SETTINGS, "setup.py")
        listing = [
            p for p in files.paths if p.endswith(names) or re.search(r"requirements.*txt$", p)
        ]
        return any(re.search(r"pytest.cov|--cov\b", files.text(path)) for path in listing)
    if runner in _NODE_PACKAGES:
        manifests = [join(above, "package.json") for above in upwards(folder)]
        return any(runner in files.text(manifest) for manifest in manifests)
    return all(join(folder, script) in files for script in _manage_script(command))


def _has_its_scripts(code: str, files: Files) -> bool:
    for command in read_shell(code).all_commands():
        script = command.script.text if command.script else ""
        is_own = script.endswith((".sh", ".py", ".js")) and not script.startswith(("/", "$"))
        if is_own and join(command.folder or "", script) not in files:
            return False
    return True


def _manage_script(command: Command) -> list[str]:
    return [word.text for word in command.words if word.text.endswith(DJANGO_SCRIPTS)][:1]


def _names(code: str, tests: Sequence[str]) -> list[str]:
    """Return the hidden tests as a command's runner names them. Empty if it can name none."""
    command = _main_command(code)
    runner = command and runner_of(command)
    folder = (command and command.folder) or ""
    if command and runner == "django":
        folder = join(folder, posixpath.dirname("".join(_manage_script(command))))
    own = [path for path in _tested_by(tests) if _is_in(folder, path)]
    if runner == "go":
        return _go_packages([posixpath.relpath(path, folder or ".") for path in own])
    runnable = [path for path in _runnable(own) if path.endswith(_SUFFIXES.get(runner or "", ""))]
    paths = [posixpath.relpath(path, folder or ".") for path in runnable or (() if runner else own)]
    if runner in ("django", "unittest"):
        return list(map(_module_of, paths))
    return paths


def _module_of(path: str) -> str:
    return path.removesuffix(".py").replace("/", ".")


def _tested_by(tests: Sequence[str]) -> list[str]:
    """Return the files, with each snapshot replaced by the test that it belongs to."""
    return list(dict.fromkeys(_SNAPSHOT.sub(r"\1", path) for path in tests))


def _is_in(folder: str, path: str) -> bool:
    return not folder or path.startswith(f"{folder}/")


def _runnable(tests: Sequence[str]) -> list[str]:
    return [path for path in _tested_by(tests) if is_test_module(path)]


def _taking_files(command: str, files: Sequence[str]) -> TestCommands:
    return TestCommands(command, f"{command} {shlex.join(files)}")


def _go_packages(files: Sequence[str]) -> list[str]:
    folders = {posixpath.dirname(path.partition("testdata/")[0]) for path in files}
    return sorted(f"./{folder}".rstrip("/") for folder in folders)


def _node_runner(manifest: str) -> str:
    for name, command in (("vitest", "vitest run"), ("jest", "jest"), ("mocha", "mocha")):
        if f'"{name}"' in manifest:
            return f"npx {command}"
    return "node --test"
