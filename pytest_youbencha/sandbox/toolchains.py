"""Which of the host's folders the programs on PATH need, and no more than those."""

import os
import pwd
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pytest_youbencha.core.shell import read_shell

_SYSTEM = """
    /usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /sys /nix/store /gnu/store
    /var/cache/fontconfig /var/lib/alternatives /var/lib/ca-certificates /var/lib/dpkg /var/lib/gems
"""
SYSTEM = tuple(map(Path, _SYSTEM.split()))
_NEVER = set(map(Path, ("/", "/dev", "/home", "/proc", "/run", "/tmp", "/var", "/var/tmp")))
_PROGRAM_FOLDERS = ("bin", "sbin", "condabin")
_SIGNS_OF_A_PREFIX = ("lib", "lib64", "libexec", "pyvenv.cfg")
_MANAGERS = {
    "RUSTUP_HOME": (".rustup", "rustup"),
    "VOLTA_HOME": (".volta", "volta-shim"),
    "ASDF_DATA_DIR": (".asdf", "asdf"),
    "MISE_DATA_DIR": (".local/share/mise", "mise"),
}
"""Shims that look in HOME unless a variable says otherwise: its default, and their program."""
_LOCATIONS = ("LD_LIBRARY_PATH", "JAVA_HOME", "GOROOT", "DOTNET_ROOT")
_SETTINGS = ("LANG", "LC_ALL", "TZ", "PYENV_VERSION", "RBENV_VERSION", "RUSTUP_TOOLCHAIN")
VERSION_FILES = (".tool-versions",)
"""In HOME, where shims read which version to run."""


def homes() -> set[Path]:
    found = {Path.home()}
    with suppress(KeyError):
        found.add(Path(pwd.getpwuid(os.getuid()).pw_dir))
    return {home.resolve() for home in found}


def search_path() -> list[Path]:
    entries = os.environ.get("PATH", os.defpath).split(os.pathsep)
    return list(dict.fromkeys(Path(os.path.normpath(e)) for e in entries if os.path.isabs(e)))


def user_sites() -> list[Path]:
    """Return where `pip install --user` put what the scripts in ~/.local/bin import."""
    local = Path.home() / ".local"
    if local / "bin" not in search_path():
        return []
    return sorted(local.glob("lib/python*/site-packages"))


def toolchain_variables() -> dict[str, str]:
    variables = {
        name: os.environ[name] for name in (*_SETTINGS, *_LOCATIONS) if os.environ.get(name)
    }
    for name, (default, program) in _MANAGERS.items():
        if any(os.path.exists(folder / program) for folder in search_path()):
            variables[name] = os.environ.get(name) or str(Path.home() / default)
    return variables


def named_in(code: str, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield the programs, and folders of programs, that shell code names by their whole path."""
    scripts = read_shell(code, variables=env).scripts()
    for text in (code, *(word.text for script in scripts for word in script.words)):
        for part in re.split("[=:]", text):
            if part.startswith("/") and os.path.exists(part):
                path = Path(os.path.normpath(part))
                if (path if path.is_dir() else path.parent).name in _PROGRAM_FOLDERS:
                    yield path


class Toolchains:
    """Finds what programs need, less `private` folders. Paths come as named, links included."""

    def __init__(self, private: Iterable[Path]) -> None:
        self._homes = homes()
        self._private = {*private, *self._homes}

    def of_folders(self, on_path: Iterable[Path]) -> Iterator[Path]:
        """Yield what PATH needs, our own Python, and what variables such as JAVA_HOME name."""
        variables = toolchain_variables()
        for name in (*_MANAGERS, *_LOCATIONS):
            folders = map(Path, filter(os.path.isabs, variables.get(name, "").split(os.pathsep)))
            yield from filter(self._may_show, folders)
        yield from user_sites()
        yield from self.of_program(Path(sys.executable))
        yield from filter(self._may_show, [Path(sys.base_prefix)])
        for folder in filter(os.path.isdir, on_path):
            yield from self._of_folder(folder)
            for target in _linked_programs(folder):
                yield from self.of_program(target)

    def of_program(self, program: Path) -> Iterator[Path]:
        yield program
        for folder in dict.fromkeys((program.parent, program.resolve().parent)):
            yield from self.of_installation(folder)

    def of_installation(self, folder: Path) -> Iterator[Path]:
        is_installed = "node_modules" in folder.parts or folder.name in _PROGRAM_FOLDERS
        if is_installed and not self._is_a_projects_own(folder):
            yield from self._of_folder(folder)

    def of_script(self, script: Path) -> Iterator[Path]:
        with suppress(OSError), script.open("rb") as file:
            if found := re.match(rb"#!\s*(/\S+)", file.readline(512)):
                yield from self.of_program(Path(os.fsdecode(found[1])))

    def _is_a_projects_own(self, folder: Path) -> bool:
        return folder.resolve().parent in self._private and folder.name != "node_modules"

    def _of_folder(self, folder: Path) -> Iterator[Path]:
        if "node_modules" in folder.parts:
            folder = Path(*folder.parts[: folder.parts.index("node_modules") + 1])
        prefix = folder.parent
        yield from filter(self._may_show, [folder])
        is_prefix = folder.name in _PROGRAM_FOLDERS and any(
            os.path.exists(prefix / sign) for sign in _SIGNS_OF_A_PREFIX
        )
        if not is_prefix and folder.name != "shims":
            return
        settings = prefix / "pyvenv.cfg"
        if self._may_show(prefix) and not self._holds_more_than_tools(prefix):
            yield prefix
        elif os.path.exists(settings):
            yield from (prefix / sign for sign in _SIGNS_OF_A_PREFIX)
        with suppress(OSError):
            base = re.search(r"(?m)^home\s*=\s*(/.*?)\s*$", settings.read_text())
            if base and Path(base[1]) != folder:
                yield from self._of_folder(Path(base[1]))

    def _may_show(self, folder: Path) -> bool:
        real = folder.resolve()
        above_a_home = any(home.is_relative_to(real) for home in self._homes)
        return not above_a_home and real not in _NEVER and real not in self._private

    def _holds_more_than_tools(self, prefix: Path) -> bool:
        real = prefix.resolve()
        return real.name == ".local" or any(path.is_relative_to(real) for path in self._private)


def _linked_programs(folder: Path) -> list[Path]:
    """Return the links in a folder of programs that lead out of it, and not to the system."""
    if folder.resolve() in (Path("/usr/bin"), Path("/usr/sbin")) or not os.access(folder, os.R_OK):
        return []
    with os.scandir(folder) as entries:
        links = [Path(entry) for entry in entries if entry.is_symlink() and os.path.isfile(entry)]
    nearby = (folder.resolve(), *SYSTEM)
    return [link for link in links if not any(map(link.resolve().is_relative_to, nearby))]
