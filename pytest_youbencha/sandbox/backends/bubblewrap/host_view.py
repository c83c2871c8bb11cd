"""What of the host a command in bubblewrap sees."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from pytest_youbencha.sandbox import toolchains
from pytest_youbencha.sandbox.backends.box import WORKSPACE, Order
from pytest_youbencha.sandbox.backends.bubblewrap.mounts import Mounts, place_of
from pytest_youbencha.sandbox.base import Command, Site
from pytest_youbencha.sandbox.processes.program import SHELL

_ROOTS_SECRETS = """
    /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private /etc/krb5.keytab
    /etc/pki/tls/private /etc/letsencrypt /etc/kubernetes /etc/apt/auth.conf /etc/apt/auth.conf.d
"""


class HostView:
    def __init__(self, site: Site) -> None:
        self._private = private = {path.resolve() for path in site.hidden}
        moved = {folder: _in_the_checkout(folder, site) for folder in toolchains.search_path()}
        self.search_path = os.pathsep.join(str(new or place_of(old)) for old, new in moved.items())
        self._tools = toolchains.Toolchains(private)
        self._mounts = Mounts()
        self._mounts.show(toolchains.SYSTEM)
        self._mounts.show(self._tools.of_folders(old for old, new in moved.items() if not new))
        secrets = map(Path, _ROOTS_SECRETS.split() if os.getuid() == 0 else ())
        self._mounts.hide([*private, *toolchains.homes(), *secrets])

    def mounts_for(self, order: Order, is_in_the_tree: Callable[[Path], bool]) -> Mounts:
        command = order.command
        mounts, access = self._mounts.copy(), command.access
        programs = list(access.programs)
        # What a command could write may by now be a link to anywhere.
        writable = (WORKSPACE, *access.writable)
        for named in self._named_by(command, {**order.env, **command.env}):
            if is_in_the_tree(named) or any(map(named.is_relative_to, writable)):
                continue
            if named.is_dir():
                mounts.show(self._tools.of_installation(named))
            else:
                programs.append(named)
        for program in programs:
            mounts.show(self._tools.of_program(program))
        for script in (*programs, *access.readable):
            mounts.show(self._tools.of_script(script))
        mounts.show(path for path in access.readable if not is_in_the_tree(path))
        mounts.show((path for path in access.writable if not is_in_the_tree(path)), writable=True)
        return mounts

    def installations(self, programs: Iterable[Path]) -> Iterator[Path]:
        for program in programs:
            yield from self._tools.of_program(program)

    def _named_by(self, command: Command, env: Mapping[str, str]) -> Iterator[Path]:
        program, *arguments = command.argv
        if os.path.isabs(program) and os.path.isfile(program):
            yield Path(program)
        # Another program's arguments may hold a prompt, which is no reason to show anything.
        for argument in arguments if SHELL.fullmatch(os.path.basename(program)) else ():
            for path in toolchains.named_in(argument, env):
                in_the_project = not self._private.isdisjoint(path.parent.resolve().parents)
                if not in_the_project or _is_installed(path if path.is_dir() else path.parent):
                    yield path


def _is_installed(folder: Path) -> bool:
    return "node_modules" in folder.parts or os.path.exists(folder.parent / "pyvenv.cfg")


def _in_the_checkout(folder: Path, site: Site) -> Path | None:
    """A project's own `bin` on PATH is today's code, so the checkout's takes its place."""
    if _is_installed(folder):
        return None
    own = (folder.relative_to(root) for root in site.hidden if root in folder.parents)
    return next((WORKSPACE / path for path in own if (site.tree / path).is_dir()), None)
