"""What a Python project says that it and its tests need. None of its code is run to find out."""

import ast
import configparser
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from pytest_youbencha.core.python_code import parse_python
from pytest_youbencha.environments.recipe import Files, join, table, texts

_FOR_TESTS = re.compile(r"(unit[-_]?)?(tests?|testing|pytest)([-_](unit|base|core|common))?")
_FOR_DEVELOPERS = re.compile(r"dev|devel|develop|development")
_REQUIREMENT_FILES = (
    "requirements/{}.txt",
    "requirements-{}.txt",
    "requirements_{}.txt",
    "requirements.{}.txt",
    "{}-requirements.txt",
    "{}_requirements.txt",
    "{}/requirements.txt",
)
_INCLUDE = re.compile(r"(?:-r|-c|--requirement|--constraint)[ =]*(\S+)")
_TOX_FACTOR = re.compile(r"([\w!{},.-]+):\s+(.*)")


@dataclass
class TestNeeds:
    __test__ = False
    groups: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    """Requirements files, from the project's folder."""
    requirements: list[str] = field(default_factory=list)
    urls: list[str] = field(default_factory=list)
    """Archives of a branch, which cannot be had as they were."""
    sources: list[str] = field(default_factory=list)
    """Where all this was found, in words."""


class PythonProject:
    """The manifests in one folder."""

    def __init__(self, files: Files, folder: str) -> None:
        self.files = files
        self.folder = folder
        self.pyproject = files.toml(self.path("pyproject.toml"))
        self.poetry = table(self.pyproject, "tool", "poetry")
        self.pipfile = files.toml(self.path("Pipfile"))
        self._standard = table(self.pyproject, "project")
        self._setup = _setup_cfg(self._ini("setup.cfg")) | _setup_py(self.text("setup.py"))

    def path(self, name: str) -> str:
        return join(self.folder, name)

    def text(self, name: str) -> str:
        return self.files.text(self.path(name))

    def has(self, name: str) -> bool:
        return self.path(name) in self.files

    @property
    def name(self) -> str:
        return self._value("name") or str(self._flit.get("dist-name", self._flit.get("module", "")))

    @property
    def version(self) -> str:
        return self._value("version")

    @property
    def requires_python(self) -> str:
        written = self._standard.get("requires-python") or self._setup.get("python_requires")
        poetry = str(table(self.poetry, "dependencies").get("python", ""))
        return str(written or "") or re.sub(r"[\^~](?=\d)", ">=", poetry)

    @property
    def manifest(self) -> str | None:
        """The file from which uv can learn the dependencies."""
        if self._standard or self._flit or (self.poetry and self.is_installable):
            return "pyproject.toml"
        if self.has("setup.py"):
            return "setup.py"
        return "setup.cfg" if self._setup.get("name") else None

    @property
    def is_installable(self) -> bool:
        switches = (
            table(self.pyproject, "tool", "uv").get("package"),
            self.poetry.get("package-mode"),
        )
        if False in switches:
            return False
        return self.has("setup.py") or bool(self.name)

    @property
    def dependencies(self) -> list[str] | None:
        """None if only running `setup.py` would tell."""
        if self._standard and "dependencies" not in texts(self._standard.get("dynamic")):
            return texts(self._standard.get("dependencies"))
        if self.poetry:
            return list(_from_poetry(table(self.poetry, "dependencies")))
        if self._setup.get("install_requires") is not None:
            return texts(self._setup["install_requires"])
        return None if self.manifest else list(_from_pipfile(table(self.pipfile, "packages")))

    @property
    def extras(self) -> dict[str, list[str]]:
        found = (
            table(self._standard, "optional-dependencies")
            or table(self.poetry, "extras")
            or table(self._flit, "requires-extra")
            or table(self._setup, "extras_require")
        )
        return {name: texts(value) for name, value in found.items()}

    @property
    def groups(self) -> dict[str, list[str]]:
        """Dependency groups, in the standard's place and in those of uv, PDM, Poetry and Hatch."""
        tools = table(self.pyproject, "tool")
        found: dict[str, list[str]] = {}
        for name, settings in table(tools, "hatch", "envs").items():
            lists = (table(settings).get(key) for key in ("dependencies", "extra-dependencies"))
            if listed := [text for one in lists for text in texts(one)]:
                found[{"default": "dev", "hatch-test": "test"}.get(name, name)] = listed
        found |= {n: texts(v) for n, v in table(tools, "pdm", "dev-dependencies").items()}
        for tool in ("rye", "uv"):
            if listed := texts(table(tools, tool).get("dev-dependencies")):
                found["dev"] = listed
        if old := table(self.poetry, "dev-dependencies"):
            found["dev"] = list(_from_poetry(old))
        for name, group in table(self.poetry, "group").items():
            found[name] = [*found.get(name, ()), *_from_poetry(table(group, "dependencies"))]
        if in_pipfile := table(self.pipfile, "dev-packages"):
            found["dev"] = [*found.get("dev", ()), *_from_pipfile(in_pipfile)]
        standard = table(self.pyproject, "dependency-groups")
        return found | {name: list(_group(standard, name, ())) for name in standard}

    def test_needs(self, *, locked: bool, also: Collection[str] = ()) -> TestNeeds:
        """What is named for tests or in `also`; failing that, what is named for development."""
        needs = self._from_tox(locked)
        if not needs.groups:
            # `uv run pytest` has these.
            also = [*also, *texts(table(self.pyproject, "tool", "uv").get("default-groups"))]
        if also:
            self._add_named(needs, re.compile("|".join(re.escape(n.lower()) for n in also)), ())
        for name in () if locked else also:
            self._add_file(needs, [name] if name.endswith(".txt") else [])
        if not locked:
            needs.requirements += texts(self._setup.get("tests_require"))
            needs.sources += ["tests_require"] if self._setup.get("tests_require") else []
        self._add_named(needs, _FOR_TESTS, () if locked else ("test", "tests", "testing"))
        if not self.names_pytest(needs):
            self._add_named(needs, _FOR_DEVELOPERS, () if locked else ("dev", "development"))
        is_application = not self.manifest or not self.dependencies
        if not locked and (is_application or not self.names_pytest(needs)):
            self._add_file(needs, ["requirements.txt", "requirements/base.txt"])
        return needs

    def listed(self, needs: TestNeeds) -> list[str]:
        """Every requirement that `needs` stands for."""
        lists = [*map(self.groups.get, needs.groups), *map(self.extras.get, needs.extras)]
        in_files = (line for name in self.with_includes(needs.files) for line in self.lines(name))
        return [*needs.requirements, *(text for one in lists for text in one or ()), *in_files]

    def names_pytest(self, needs: TestNeeds) -> bool:
        return any(name.startswith("pytest") for name in names_of(self.listed(needs)))

    def lines(self, name: str) -> list[str]:
        joined = self.text(name).replace("\\\n", " ")
        bare = (re.sub(r"(^|\s)(#|--hash).*", "", line).strip() for line in joined.splitlines())
        return [line for line in bare if line]

    def with_includes(self, names: Iterable[str]) -> list[str]:
        found = list(dict.fromkeys(names))
        for name in found:
            for include in filter(None, map(_INCLUDE.match, self.lines(name))):
                other = join(posixpath.dirname(name), include[1])
                if other not in found and self.has(other):
                    found.append(other)
        return found

    @property
    def _flit(self) -> dict[str, Any]:
        return table(self.pyproject, "tool", "flit", "metadata")

    def _value(self, key: str) -> str:
        return str(self._standard.get(key) or self.poetry.get(key) or self._setup.get(key) or "")

    def _ini(self, name: str) -> configparser.ConfigParser:
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        with suppress(configparser.Error):
            parser.read_string(self.text(name))
        return parser

    def _add_named(self, needs: TestNeeds, pattern: re.Pattern[str], words: Iterable[str]) -> None:
        for kind, declared, chosen in (
            ("group", self.groups, needs.groups),
            ("extra", self.extras, needs.extras),
        ):
            for name in declared:
                if pattern.fullmatch(name.lower()) and name not in chosen:
                    chosen.append(name)
                    needs.sources.append(f"the {kind} '{name}'")
        self._add_file(needs, [form.format(w) for w in words for form in _REQUIREMENT_FILES])

    def _add_file(self, needs: TestNeeds, candidates: Iterable[str]) -> None:
        name = next(filter(self.has, candidates), None)
        if name and name not in needs.files:
            needs.files.append(name)
            needs.sources.append(name)

    def _from_tox(self, locked: bool) -> TestNeeds:
        """From the settings that all of tox's test environments share."""
        settings: dict[str, list[str]] = {}
        ini = self._ini("tox.ini")
        in_toml = tox_table(self.files, self.folder)
        for key in ("deps", "extras", "dependency_groups"):
            written = for_every_factor(ini.get("testenv", key, fallback=""))
            settings[key] = written or texts(in_toml.get(key))
        needs = TestNeeds()
        for key, declared, chosen in (
            ("extras", self.extras, needs.extras),
            ("dependency_groups", self.groups, needs.groups),
        ):
            named = re.findall(r"[\w.-]+", " ".join(settings[key]))
            chosen += [name for name in dict.fromkeys(named) if name in declared]
        for line in () if locked else settings["deps"]:
            line = re.sub(r"\{tox_?(inidir|root)\}/", "", line)
            if (include := _INCLUDE.match(line)) and not line.startswith(("-c", "--c")):
                needs.files += [join("", include[1])] if self.has(include[1]) else []
            elif _parsed(line):
                needs.requirements.append(line)
            elif "://" in line and not line.startswith("-"):
                needs.urls.append(line)
        if needs != TestNeeds():
            needs.sources.append("tox's settings")
        return needs


def names_of(requirements: Iterable[str]) -> set[str]:
    return {canonicalize_name(one.name) for one in map(_parsed, requirements) if one}


def is_pinned(line: str) -> bool:
    requirement = _parsed(line)
    if not requirement:
        return line.startswith("-") and not line.startswith(("-e", "--editable"))
    return any(s.operator in ("==", "===") and "*" not in s.version for s in requirement.specifier)


def installable(requirements: Iterable[str]) -> list[str]:
    """Without what is in a tool's own notation, such as PDM's `-e file:///${PROJECT_ROOT}`."""
    return [text for text in dict.fromkeys(requirements) if _parsed(text)]


def _parsed(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def tox_table(files: Files, folder: str) -> dict[str, Any]:
    """The settings of an ordinary run of tox, where they are written in TOML."""
    in_pyproject = table(files.toml(join(folder, "pyproject.toml")), "tool", "tox")
    settings = in_pyproject or files.toml(join(folder, "tox.toml"))
    return table(settings, "env_run_base") | table(settings, "env", "py")


def for_every_factor(setting: str) -> list[str]:
    """The lines of a tox setting that hold for an ordinary run on CPython."""
    lines = []
    for line in (re.sub(r"(^|\s)#.*", "", line).strip() for line in setting.splitlines()):
        conditional = _TOX_FACTOR.fullmatch(line)
        if not conditional:
            lines.append(line)
        elif re.fullmatch(r"tests?|(![\w.]+-?)+", conditional[1]):
            lines.append(conditional[2])
    return [line for line in lines if line]


def _group(groups: Mapping[str, Any], name: str, within: tuple[str, ...]) -> Iterator[str]:
    entries = groups.get(name) if name not in within else None
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, str):
            yield entry
        else:
            yield from _group(groups, table(entry).get("include-group", ""), (*within, name))


def _from_poetry(dependencies: Mapping[str, Any]) -> Iterator[str]:
    """Without versions, which the lock file or the date decides."""
    for name, value in dependencies.items():
        about = table(value)
        if name == "python" or about.get("optional") or "path" in about:
            continue
        extras = ",".join(texts(about.get("extras")))
        text = f"{name}[{extras}]" if extras else name
        if "git" in about:
            revision = about.get("rev") or about.get("tag") or about.get("branch")
            text += f" @ git+{about['git']}" + (f"@{revision}" if revision else "")
        marker = about.get("markers")
        if limit := re.fullmatch(r"([<>]=?)\s*([\d.]+)", str(about.get("python", ""))):
            marker = f'python_version {limit[1]} "{limit[2]}"'
        yield f"{text} ; {marker}" if marker else text


def _from_pipfile(packages: Mapping[str, Any]) -> Iterator[str]:
    for name, value in packages.items():
        about = table(value) or {"version": value}
        if "path" in about:
            continue
        extras = ",".join(texts(about.get("extras")))
        text = f"{name}[{extras}]" if extras else name
        if "git" in about:
            text += f" @ git+{about['git']}@{about.get('ref', 'HEAD')}"
        elif about.get("version", "*") != "*":
            text += str(about["version"])
        yield f"{text} ; {about['markers']}" if "markers" in about else text


def _setup_cfg(ini: configparser.ConfigParser) -> dict[str, Any]:
    def lines(text: str) -> list[str]:
        return [line.strip() for line in text.splitlines() if line.strip()]

    found: dict[str, Any] = {}
    for section, key in (
        ("metadata", "name"),
        ("metadata", "version"),
        ("options", "python_requires"),
    ):
        found[key] = ini.get(section, key, fallback=None)
    for key in ("install_requires", "tests_require"):
        if ini.has_option("options", key):
            found[key] = lines(ini.get("options", key))
    if ini.has_section("options.extras_require"):
        extras = ini.items("options.extras_require")
        found["extras_require"] = {name: lines(text) for name, text in extras}
    return found


def _setup_py(code: str) -> dict[str, Any]:
    """The arguments of `setup()`, as far as they are literals or names of literals."""
    try:
        module = parse_python(code)
    except (SyntaxError, ValueError):
        return {}
    assigned = {
        target.id: node.value
        for node in module.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }

    def value_of(node: ast.expr, known: Mapping[str, ast.expr]) -> Any:
        if isinstance(node, ast.Name) and node.id in known:
            return value_of(known[node.id], {n: v for n, v in known.items() if n != node.id})
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            return {k.value: value_of(v, known) for k, v in pairs if isinstance(k, ast.Constant)}
        with suppress(ValueError, TypeError):
            return ast.literal_eval(node)
        return None

    calls = (node for node in ast.walk(module) if isinstance(node, ast.Call))
    setups = (call for call in calls if ast.unparse(call.func).split(".")[-1] == "setup")
    return {k.arg: value_of(k.value, assigned) for call in setups for k in call.keywords if k.arg}
