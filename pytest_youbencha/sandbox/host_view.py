"""What of the host a command in bubblewrap sees."""

import os
from collections.abc import Callable
from pathlib import Path

from pytest_youbencha.sandbox import toolchains
from pytest_youbencha.sandbox.base import Command, Site
from pytest_youbencha.sandbox.box import WORKSPACE
from pytest_youbencha.sandbox.mounts import Mounts, place_of

_ROOTS_SECRETS = """
    /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private /etc/krb5.keytab
    /etc/pki/tls/private /etc/letsencrypt /etc/kubernetes /etc/apt/auth.conf /etc/apt/auth.conf.d
"""


class HostView:
    def __init__(self, site: Site) -> None:
        private = {path.resolve() for path in site.hidden}
        moved = {folder: _in_the_checkout(folder, site) for folder in toolchains.search_path()}
        self.search_path = os.pathsep.join(str(new or place_of(old)) for old, new in moved.items())
        self._tools = toolchains.Toolchains(private)
        self._mounts = Mounts()
        self._mounts.show(toolchains.SYSTEM)
        self._mounts.show(self._tools.of_folders(old for old, new in moved.items() if not new))
        secrets = map(Path, _ROOTS_SECRETS.split() if os.getuid() == 0 else ())
        self._mounts.hide([*private, *toolchains.homes(), *secrets])

    def mounts_for(self, command: Command, is_in_the_tree: Callable[[Path], bool]) -> Mounts:
        mounts, access = self._mounts.copy(), command.access
        programs = list(access.programs)
        named = Path(command.argv[0])
        if named.is_absolute() and os.path.isfile(named) and not named.is_relative_to(WORKSPACE):
            programs.append(named)
        for program in programs:
            mounts.show(self._tools.of_program(program))
        for script in (*programs, *access.readable):
            mounts.show(self._tools.of_script(script))
        mounts.show(path for path in access.readable if not is_in_the_tree(path))
        mounts.show((path for path in access.writable if not is_in_the_tree(path)), writable=True)
        return mounts


def _in_the_checkout(folder: Path, site: Site) -> Path | None:
    """A project's own `bin` on PATH is today's code, so the checkout's takes its place."""
    if "node_modules" in folder.parts or os.path.exists(folder.parent / "pyvenv.cfg"):
        return None
    own = (folder.relative_to(root) for root in site.hidden if root in folder.parents)
    return next((WORKSPACE / path for path in own if (site.tree / path).is_dir()), None)
