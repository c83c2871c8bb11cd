"""Decides which of the host's files a command sees, in the back ends that use the host's tools."""

import os
import pwd
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from pytest_youbencha.sandbox import toolchains
from pytest_youbencha.sandbox.backends.copies import Project
from pytest_youbencha.sandbox.base import Command, SandboxPaths

_ROOTS_SECRETS = """
    /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private /etc/krb5.keytab
    /etc/pki/tls/private /etc/letsencrypt /etc/kubernetes /etc/apt/auth.conf /etc/apt/auth.conf.d
"""
_MOST_LINKS = 40
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_OWN_PACKAGES = Path(toolchains.__file__).parent / "guest/own_packages.cjs"


class Rule(Enum):
    READABLE = auto()
    WRITABLE = auto()
    HIDDEN = auto()
    UNREADABLE = auto()
    """Hidden, but the names in it may show if the folder around it cannot be listed otherwise."""

    @property
    def shows(self) -> bool:
        return self in (Rule.READABLE, Rule.WRITABLE)


@dataclass
class View:
    """Rules for real paths. The deepest decides, so a toolchain can lie within a hidden folder."""

    rules: dict[Path, Rule] = field(default_factory=dict)
    links: dict[Path, str] = field(default_factory=dict)
    """The links on the way to what is shown, with their targets."""
    stand_ins: dict[str, str] = field(default_factory=dict)
    """Additions to variables, which lead programs to the tree in place of a hidden copy."""

    def show(self, paths: Iterable[Path], rule: Rule = Rule.READABLE) -> None:
        for path in dict.fromkeys(paths):
            if os.path.exists(path):
                self.rules[self._follow(Path(os.path.abspath(path)))] = rule

    def hide(self, paths: Iterable[Path], rule: Rule = Rule.HIDDEN) -> None:
        for path in paths:
            real = path.resolve()
            if os.path.exists(real) and real not in (Path("/"), Path("/tmp").resolve()):
                self.rules[real] = rule

    def rule_above(self, path: Path) -> Rule:
        """Return the rule of the folder that holds `path`."""
        for folder in path.parents:
            if folder in self.rules:
                return self.rules[folder]
        return Rule.HIDDEN

    def with_stand_ins(self, env: Mapping[str, str]) -> dict[str, str]:
        extended = dict(env)
        for name, addition in self.stand_ins.items():
            separator = os.pathsep if name == "PYTHONPATH" else " "
            extended[name] = separator.join(filter(None, [env.get(name), addition]))
        return extended

    def _follow(self, path: Path) -> Path:
        """Return the real path, and note the links on the way to it."""
        real, ahead, followed = "/", list(path.parts[:0:-1]), 0
        while ahead:
            step = os.path.normpath(os.path.join(real, ahead.pop()))
            if followed < _MOST_LINKS and os.path.islink(step):
                target = self.links[Path(step)] = os.readlink(step)
                ahead += reversed(target.split("/"))
                followed += 1
                if target.startswith("/"):
                    real = "/"
            else:
                real = step
        return Path(real)


class HostView:
    """What all commands of a trial see. It is made before the agent can sway it."""

    def __init__(self, site: SandboxPaths) -> None:
        self._private = {path.resolve() for path in site.hidden}
        self._project = Project(site.tree, site.hidden)
        self._tools = toolchains.Toolchains(self._private)
        self._search_path = [
            _in_the_checkout(folder, site) or folder for folder in toolchains.search_path()
        ]
        self._common = View()
        self._common.show(toolchains.SYSTEM)
        self._common.show(self._tools.of_folders(filter(Path.is_absolute, self._search_path)))
        self._common.hide([*self._private, *toolchains.homes()])
        if os.getuid() == 0:
            self._common.hide(map(Path, _ROOTS_SECRETS.split()), Rule.UNREADABLE)

    def search_path(self, workspace: Path, place_of: Callable[[Path], Path] = Path) -> str:
        """Return PATH for commands that see their tree at `workspace`."""
        return os.pathsep.join(str(workspace / place_of(folder)) for folder in self._search_path)

    def of_command(
        self,
        command: Command,
        env: Mapping[str, str],
        interpreters: Iterable[Path],
        site: SandboxPaths,
        workspace: Path,
    ) -> View:
        """Return what a command sees besides its tree, which it knows as `workspace`."""
        access = command.access
        view = View(dict(self._common.rules), dict(self._common.links))
        own = (site.tree.absolute(), site.tree.resolve(), workspace)
        programs = [*access.programs, *interpreters]
        for named in self._named_by(command, env):
            # What a command could write may by now be a link to anywhere.
            if _lies_in(named, (*own, *access.writable)):
                continue
            if named.is_dir():
                view.show(self._tools.of_installation(named))
            else:
                programs.append(named)
        for program in programs:
            view.show(self._tools.of_program(program))
        for script in (*programs, *access.readable):
            view.show(self._tools.of_script(script))
        links = site.scratch.resolve() / "node-packages"
        self._hide_copies(view, workspace, links, access.programs)
        view.show([links])
        view.show(path for path in access.readable if not _lies_in(path, own))
        view.show((path for path in access.writable if not _lies_in(path, own)), Rule.WRITABLE)
        return view

    def _hide_copies(
        self, view: View, workspace: Path, links: Path, agents: Iterable[Path]
    ) -> None:
        roots = [
            path
            for path, rule in view.rules.items()
            if rule.shows and not view.rule_above(path).shows
        ]
        agents = [program.resolve() for program in agents]
        for copy in self._project.copies_in(roots):
            is_shown = view.rules.get(copy.path, view.rule_above(copy.path)).shows
            if not is_shown or any(agent.is_relative_to(copy.path) for agent in agents):
                continue
            view.hide([copy.path], Rule.HIDDEN if copy.kind == "clone" else Rule.UNREADABLE)
            # The test runner may itself import the project, as pytest does pluggy.
            if copy.kind == "python":
                folders = [str(workspace / folder) for folder in self._project.import_roots]
                view.stand_ins["PYTHONPATH"] = os.pathsep.join(folders)
            elif copy.kind == "node":
                script = self._link_node_packages(workspace, links)
                view.stand_ins["NODE_OPTIONS"] = f'--require "{script}"'

    def _link_node_packages(self, workspace: Path, links: Path) -> Path:
        """Make links to the tree's packages, and return the script that has Node use them."""
        for name, folder in self._project.node_packages.items():
            if not (links / name).is_symlink():
                (links / name).parent.mkdir(parents=True, exist_ok=True)
                (links / name).symlink_to(workspace / folder)
        if not (links / _OWN_PACKAGES.name).exists():
            shutil.copy(_OWN_PACKAGES, links)
        return links / _OWN_PACKAGES.name

    def _named_by(self, command: Command, env: Mapping[str, str]) -> Iterator[Path]:
        """Yield the programs, and folders of programs, that a command names by their whole path."""
        program, *arguments = command.argv
        if os.path.isabs(program) and os.path.isfile(program):
            yield Path(program)
        # Another program's arguments may hold a prompt, which is no reason to show anything.
        if os.path.basename(program) not in _SHELLS:
            return
        for argument in arguments:
            for path in toolchains.named_in(argument, env):
                in_the_project = not self._private.isdisjoint(path.parent.resolve().parents)
                if not in_the_project or _is_installed(path if path.is_dir() else path.parent):
                    yield path


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return "developer"


def user_variables(home: Path, tmp: Path) -> dict[str, str]:
    """Return the variables of a user who has the host's toolchains and nothing else."""
    own = {"HOME": str(home), "USER": user_name(), "LOGNAME": user_name(), "TMPDIR": str(tmp)}
    return toolchains.toolchain_variables() | own


def make_home(home: Path) -> Path:
    """Make a fresh HOME in which the host's toolchains work, unless it is there already."""
    if not home.exists():
        home.mkdir(parents=True)
        for name in toolchains.VERSION_FILES:
            if os.path.isfile(Path.home() / name):
                shutil.copyfile(Path.home() / name, home / name)
        for site in toolchains.user_sites():
            own = home / site.relative_to(Path.home())
            own.mkdir(parents=True, exist_ok=True)
            (own / "host.pth").write_text(f"{site}\n")
    return home.resolve()


def _lies_in(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(Path(os.path.abspath(path)).is_relative_to, folders))


def _is_installed(folder: Path) -> bool:
    return "node_modules" in folder.parts or os.path.exists(folder.parent / "pyvenv.cfg")


def _in_the_checkout(folder: Path, site: SandboxPaths) -> Path | None:
    """Return the relative path of a project's own `bin`, since the host's holds today's code."""
    if not _is_installed(folder):
        for root in site.hidden:
            if root in folder.parents and (site.tree / folder.relative_to(root)).is_dir():
                return folder.relative_to(root)
    return None
