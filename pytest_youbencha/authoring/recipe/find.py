"""Looks for a project's recipe where a new colleague would: CI, instructions and manifests."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_youbencha.authoring import commands
from pytest_youbencha.authoring.recipe import ci
from pytest_youbencha.authoring.recipe.task_runners import code_behind
from pytest_youbencha.core.shell import Command, read_shell
from pytest_youbencha.environments import node
from pytest_youbencha.environments.python.declared import PythonProject
from pytest_youbencha.environments.recipe import Files, command_in, join, table, texts, upwards
from pytest_youbencha.formats.berbench.documents import ProjectVerify

_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", "CONTRIBUTING.md", ".github/CONTRIBUTING.md")
_CODE_IN_MARKDOWN = re.compile(r"```[^\n]*\n(.*?)```|`([^`\n]+)`", re.DOTALL)
_SERVICES = {
    "postgres": re.compile(r"postgres(?!t)|postgis|pgvector|timescale", re.IGNORECASE),
    "mysql": re.compile(r"mysql|mariadb", re.IGNORECASE),
    "redis": re.compile(r"redis|valkey", re.IGNORECASE),
}
_NAMES_A_SERVER = re.compile(r"(\w+_)?(DATABASE|DB|POSTGRES\w*|MYSQL|MARIADB|REDIS)_\w+|PG[A-Z]+")
_COMPOSE_FILES = ("compose.yml", "compose.yaml", "docker-compose.yml", "docker-compose.yaml")
_ABOUT_CI_ITSELF = re.compile(
    r"PATH|HOME|CI|TERM|\w*COLORS?|(PIP|UV|POETRY|NPM|npm|YARN|PNPM|TURBO|TOX|PRE_COMMIT|GITHUB|GH"
    r"|GIT|DOCKER|COVERAGE|CODECOV|COVERALLS|CIBW|MYPY|PYTEST|ACTIONS)_\w+|\w+_(VERSION|LATEST)"
    r"|\w*CACHE_(DIR|FOLDER|KEY)|PYTHON(UTF8|IOENCODING)|TOXENV|NODE|PYTHON|OS"
)
_PREPARES_A_DATABASE = re.compile(r"(?<!make)migrat|alembic upgrade|\bseed|db[: ](push|setup)")
_SETS_UP_GIT = re.compile(r"git config --global (user\.(name|email)|init\.defaultbranch) ", re.I)
_BUILD_SCRIPT = re.compile(
    r"(npm|pnpm|yarn|bun|turbo|lerna|nx)( (?!add |install )\S+)*? "
    r"([\w-]+:)?(build|compile|generate)(?![:-]?(docs|site|storybook))\S*( -\S+)*"
)
_TEST_SCRIPT = re.compile(r"(npm|pnpm|yarn|bun)( run)? ([\w-]+:)?(test|unit|cov)\S*( .*)?")
_INSTALLS_PYTHON_PACKAGES = re.compile(r"\b(pip3?|poetry|pdm) (install|sync)|\buv (sync|run)")
_NAMES_EXTRAS = re.compile(
    r"\.\[(.*?)\]| (?:--extras?|--group|--with|--only|-[EGr])[ =](\S+(?: [^ -]\S*)*)"
)
_FOR_REPORTS = re.compile(r"cov|report|result|junit|artifact|cache")
_KEPT_OPTIONS = {
    "pytest": ("--ds", "--dc", "-c", "--import-mode"),
    "django": ("--settings", "--configuration", "--testrunner", "--pattern", "--exclude-tag"),
}
_WITH_A_VALUE = ("--cov", "--ignore", "--deselect", "--cov-config", "--rootdir", "-k", "-m")
_ASSIGNMENT = re.compile(r"^(?:export +)?([A-Za-z_]\w*)=(.*)$", re.MULTILINE)
_REFERENCE = re.compile(r"\$\{(\w+)(?::?-([^}]*)|:?\?[^}]*)?\}|\$(\w+)")
_DEEPEST_SCRIPT = 4


@dataclass(frozen=True)
class ProjectRecipe:
    """What a project's tests need beyond what its manifests install."""

    origin: str = field(compare=False)
    """Where it was found, in words."""
    verify: ProjectVerify | None = None
    """None if each package's own command is used."""
    environment: Mapping[str, object] = field(default_factory=dict)
    """Keys of `environment`."""
    is_whole: bool = False
    """It takes the place of the keys in config.yaml, and is not added to them."""


def recipes(files: Files, tests: Sequence[str]) -> list[ProjectRecipe]:
    """Return the recipes that could run these tests, the likeliest first."""
    found, jobs = [], ci.jobs(files)
    for job in jobs:
        found += _of_job(files, job, tests)
    from_ci = found[0].environment if found else _of_unread_job(files, jobs)
    for name in _INSTRUCTIONS:
        for block, span in _CODE_IN_MARKDOWN.findall(files.text(name)):
            step = ci.Step(re.sub(r"(?m)^\$ ", "", block or span))
            for recipe in _of_job(files, ci.Job(name, "", [step]), tests):
                # Instructions mostly show how to run one file.
                recipe = replace(recipe, environment={**from_ci, **recipe.environment})
                found.append(_for_all_tests(recipe))
    from_ci = found[0].environment if found else from_ci
    plain = [
        ProjectRecipe("the manifests", verify, environment)
        for environment in (from_ci, {})
        for verify in _by_manifests(files, tests)
    ]
    unique: list[ProjectRecipe] = []
    for recipe in (*found[:3], *plain):
        if recipe not in unique:
            unique.append(recipe)
    return unique


def _of_unread_job(files: Files, jobs: Sequence[ci.Job]) -> Mapping[str, object]:
    """Return the services and variables of a job that starts its tests in a way not read here."""
    for job in jobs:
        if "test" in f"{job.file} {job.name}":
            env = {name: value for step in job.steps for name, value in step.env.items()}
            keys = _environment(files, "", job.servers, env)
            if "services" in keys:
                return keys
    return {}


def _for_all_tests(recipe: ProjectRecipe) -> ProjectRecipe:
    if recipe.verify and "." in recipe.verify.all_tests:
        return replace(recipe, verify=recipe.verify.model_copy(update={"all_tests": ""}))
    return recipe


def _by_manifests(files: Files, tests: Sequence[str]) -> Sequence[ProjectVerify | None]:
    """Return the commands that the manifests suggest, or None where there are several packages."""
    found = commands.suggested(files, tests)
    if found and all(commands.folder_of(verify) for verify in found):
        return [*found[:-1], None]
    return found


def _of_job(files: Files, job: ci.Job, tests: Sequence[str]) -> list[ProjectRecipe]:
    """Return the job's recipe, and then the same with its build. Empty if it runs other tests."""
    servers = list(job.servers)
    copied: dict[str, str] = {}
    always: list[str] = []
    setup: list[str] = []
    build: list[str] = []
    extras: list[str] = []
    for step in job.steps:
        for command in read_shell(step.code, step.folder).all_commands():
            started = list(_followed(files, command))
            for one in started:
                extras += _installed_by(files, one)
                verify = _test_command(files, one)
                if verify and _is_for(verify, files, tests, in_ci=bool(job.name)):
                    env = {**copied, **step.env, **_assigned(command), **_assigned(one)}
                    keys = _environment(files, one.folder or "", servers, env)
                    verify = verify.model_copy(update={"setup": always + (setup if keys else [])})
                    if extras and commands.runner_of(one) in _KEPT_OPTIONS:
                        keys["extras"] = list(dict.fromkeys(extras))
                    origin = f"{job.file}, job {job.name}" if job.name else job.file
                    found = [ProjectRecipe(origin, verify, keys)]
                    if build:
                        found.append(ProjectRecipe(origin, verify, {**keys, "build": build}))
                    return found
                servers += _servers_started_by(files, one)
                copied |= _copied_variables(files, one)
            if command.folder is None or not all(word.known for word in command.words):
                continue
            code = command_in(command.folder, shlex.join(word.text for word in command.words))
            if _BUILD_SCRIPT.fullmatch(command.line):
                build.append(code)
            elif command.program == "mkdir":
                always += _makes_folders(command)
            elif _SETS_UP_GIT.match(command.line):
                always.append(code)
            elif any(_prepares_a_database(one) for one in started):
                setup.append(code)
    return []


def _is_for(verify: ProjectVerify, files: Files, tests: Sequence[str], *, in_ci: bool) -> bool:
    """Say whether a command runs such tests. Instructions name a path only as an example."""
    if not commands.of_recipe(verify, files, tests):
        return False
    paths = [join(commands.folder_of(verify), word) for word in shlex.split(verify.all_tests)]
    if not (in_ci and paths and all(_is_there(files, path) for path in paths)):
        return True
    return any(f"{test}/".startswith(f"{path}/") for test in tests for path in paths)


def _installed_by(files: Files, command: Command) -> list[str]:
    """Return the Python extras, dependency groups and requirements files that a command names."""
    line = " ".join(word.text for word in (*command.prefix, *command.words))
    if command.folder is None or not _INSTALLS_PYTHON_PACKAGES.search(line):
        return []
    project = PythonProject(files, command.folder)
    words = re.findall(r"[\w./-]+", " ".join(map("".join, _NAMES_EXTRAS.findall(line))))
    words += project.extras if "--all-extras" in line else ()
    words += project.groups if "--all-groups" in line else ()
    declared = {*project.extras, *project.groups}
    return [w for w in words if w in declared or (w.endswith(".txt") and project.has(w))]


def _makes_folders(command: Command) -> list[str]:
    """Return a `mkdir` for the folders within the checkout that this one makes, if any."""
    names = [
        name
        for name in command.arguments
        if not re.match(r"[-/~]|\.\.|\d+$", name) and not _FOR_REPORTS.search(name)
    ]
    return [command_in(command.folder or "", "mkdir -p", shlex.join(names))] if names else []


def _prepares_a_database(command: Command) -> bool:
    is_other = command.program in ("echo", "docker", "git", "pip") or "--check" in command.line
    return not is_other and bool(_PREPARES_A_DATABASE.search(command.line))


def _followed(files: Files, command: Command, depth: int = 0) -> Iterator[Command]:
    """Yield a command, and those of the script or the task runner's target that it runs."""
    yield command
    if command.folder is None or depth == _DEEPEST_SCRIPT:
        return
    code = code_behind(files, command.folder, command)
    for inner in read_shell(code, command.folder).all_commands():
        yield from _followed(files, inner, depth + 1)


def _test_command(files: Files, command: Command) -> ProjectVerify | None:
    """Return a command that runs tests, less what measures coverage or picks some of them."""
    folder, runner = command.folder, commands.runner_of(command)
    if folder is None:
        return None
    if runner in _KEPT_OPTIONS:
        return _python_command(files, command, runner, folder)
    if runner == "unittest" and not {"-p", "--pattern"}.isdisjoint(command.arguments):
        # pytest runs unittest's tests too, but would not find files of such names.
        discover = shlex.join(word.text for word in command.words).partition("unittest ")[2]
        code = command_in(folder, "python -m unittest", commands.TESTS)
        return ProjectVerify(command=code, all_tests=discover)
    if runner not in commands.NODE_RUNNERS and not _TEST_SCRIPT.fullmatch(command.line):
        return None
    if join(folder, "package.json") not in files:
        return None
    # A root script such as `turbo test` only starts each package's own, and is no runner.
    script = node.started_by(files, folder, shlex.join(w.text for w in command.words if w.known))
    if not script:
        return None
    code = command_in(folder, script.command, commands.TESTS)
    return ProjectVerify(command=code, all_tests=script.paths)


def _python_command(
    files: Files, command: Command, runner: str, folder: str
) -> ProjectVerify | None:
    words = [word.text for word in command.words if word.known]
    start = commands.pytest_in(files, folder).split()
    if runner == "django":
        script = next((word for word in words if word.endswith(commands.DJANGO_SCRIPTS)), "")
        start = ["python", *([script] if script else ["-m", "django"]), "test", "--noinput"]
        if script.endswith("runtests.py"):
            text = files.text(join(folder, script))
            # A script of that name may as well start pytest, or anything else.
            if "django" not in text or "pytest" in text:
                return None
            start = ["python", script]
    paths = []
    arguments = iter(words[1:])
    for word in arguments:
        option, has_value, _ = word.partition("=")
        if option in _KEPT_OPTIONS[runner]:
            start += [word] if has_value else [word, next(arguments, "")]
        elif word in _WITH_A_VALUE:
            next(arguments, None)
        elif runner == "pytest" and _is_there(files, join(folder, word)):
            paths.append(word)
    return ProjectVerify(
        command=command_in(folder, shlex.join(start), commands.TESTS), all_tests=shlex.join(paths)
    )


def _is_there(files: Files, path: str) -> bool:
    return path in files or any(other.startswith(f"{path}/") for other in files.paths)


def _assigned(command: Command) -> dict[str, str]:
    return dict(_ASSIGNMENT.findall("\n".join(word.text for word in command.prefix)))


def _servers_started_by(files: Files, command: Command) -> list[tuple[str, dict[str, str]]]:
    """Return the names or images of what a command starts, each with its variables."""
    words = [command.program, *command.arguments]
    if command.program in ("systemctl", "service", "brew") and "start" in words:
        return [(command.line, {})]
    if command.program == "redis-server" or words[:2] == ["docker", "run"]:
        return [(command.line, dict(_ASSIGNMENT.findall("\n".join(words))))]
    if not re.match(r"docker[ -]compose\b", command.line) or "up" not in words:
        return []
    at = words.index("up")
    named = [word for word in words[:at] if word.endswith((".yml", ".yaml"))]
    wanted = {word for word in words[at + 1 :] if not word.startswith("-")}
    path = files.nearest(command.folder or "", *(named or _COMPOSE_FILES)) or ""
    found = []
    for name, service in table(ci.read_yaml(files, path), "services").items():
        if name in wanted or not wanted:
            env = {key: str(value) for key, value in table(service, "environment").items()}
            env |= _ASSIGNMENT.findall("\n".join(texts(table(service).get("environment"))))
            found.append((str(table(service).get("image", "")), env))
    return found


def _copied_variables(files: Files, command: Command) -> dict[str, str]:
    """Return the variables of the example that a command such as `cp .env.example .env` copies."""
    if command.program in ("cp", "mv") and len(command.arguments) == 2:
        source, target = command.arguments
        if posixpath.basename(target).startswith(".env"):
            return _dotenv(files.text(join(command.folder or "", source)))
    return {}


def _dotenv(text: str) -> dict[str, str]:
    lines = _ASSIGNMENT.findall(text)
    return {name: value.partition(" #")[0].strip().strip("'\"") for name, value in lines}


def _environment(
    files: Files,
    folder: str,
    servers: Sequence[tuple[str, dict[str, str]]],
    given: Mapping[str, str],
) -> dict[str, object]:
    """Return the keys `services` and `env`, as far as there is something to say."""
    services = []
    env: dict[str, str] = {}
    known: dict[str, str] = {}
    for above in reversed(list(upwards(folder))):
        known |= _dotenv(files.text(join(above, ".env")))
    for name, pattern in _SERVICES.items():
        if matching := [variables for image, variables in servers if pattern.search(image)]:
            services.append(name)
            # A server is set up from the variables that name its address and its login.
            about = known | matching[0]
            env |= {key: value for key, value in about.items() if _NAMES_A_SERVER.fullmatch(key)}
    known |= {name: value for name, value in given.items() if "$" not in value}

    def referred_to(found: re.Match[str]) -> str:
        return known.get(found[1] or found[3]) or found[2] or found[0]

    usable = {}
    for name, written in (env | dict(given)).items():
        value = _REFERENCE.sub(referred_to, written)
        is_wanted = re.fullmatch(r"[A-Z_][A-Z\d_]*", name) and not _ABOUT_CI_ITSELF.fullmatch(name)
        if is_wanted and value and "$" not in value:
            usable[name] = value
    keys: dict[str, object] = {"services": services, "env": usable}
    return {key: value for key, value in keys.items() if value}
