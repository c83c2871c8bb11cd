"""Which forge a project lives on, from its settings and its git remote."""

import os
import re
import shlex
import subprocess
from dataclasses import dataclass
from functools import lru_cache
from typing import Self
from urllib.parse import urlsplit

from pytest_youbencha.authoring.history import History
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.documents import Provider

_REMOTE = re.compile(
    r"(?:(?P<scheme>[\w+]+)://(?:[^/]*@)?(?P<host>[^/]+)/|(?:[^/@]+@)?(?P<ssh_host>[^/:]+):/?)"
    r"(?P<path>.+/.+?)(?:\.git)?/?"
)
_PUBLIC_FORGE = re.compile(r"(?:[\w-]+\.)?(?P<host>git(?:hub|lab)\.com)(?:[-_][\w.-]+)?")
"""Such as `ssh.github.com`, and the usual aliases, such as `github.com-work`."""
_WEB_HOST = re.compile(r"(?:[a-z\d-]+\.)+(?:[a-z]{2,}|xn--[a-z\d-]+)|[\d.]+", re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    site: str
    """Such as `https://github.com`."""
    path: str
    """`owner/repo`. On GitLab the owner may be `group/subgroup`."""
    provider: Provider | None = None

    @property
    def host(self) -> str:
        return urlsplit(self.site).netloc

    def pull_request_url(self, number: int) -> str:
        part = "-/merge_requests" if self.provider == "gitlab" else "pull"
        return f"{self.site}/{self.path}/{part}/{number}"

    @classmethod
    def of_remote(cls, remote: str) -> Self | None:
        if not (found := _REMOTE.fullmatch(remote)):
            return None
        if found["scheme"] in ("http", "https"):
            site = f"{found['scheme']}://{found['host']}"
            return cls(site, found["path"], _provider_of(site))
        # The port of an SSH remote is not that of the site.
        name = found["ssh_host"] or found["host"].partition(":")[0]
        if host := _web_host(name):
            return cls(f"https://{host}", found["path"], _provider_of(host))
        # With no provider, nothing is sent there.
        return cls(f"https://{name}", found["path"])

    @classmethod
    def of(cls, bench: Bench) -> Self | None:
        """Return what `source` says, and the rest from the remote."""
        given = bench.config.source
        remote = remote_of(bench) or ""
        guess = cls.of_remote(remote)
        site, path = (guess.site, guess.path) if guess else (None, None)
        over_ssh = not remote.startswith(("http://", "https://"))
        if given.host and "://" in given.host:
            site = given.host.rstrip("/")
        elif given.host and not (guess and guess.host == given.host):
            site = f"https://{_named_host(given.host, remote)}"
        if not site and given.provider:
            site = f"https://{given.provider}.com"
        if given.owner and given.repo:
            path = f"{given.owner}/{given.repo}"
        elif site and path and not over_ssh:
            # The remote of a forge that lives under a path has that path too.
            path = f"/{path}".removeprefix(f"{urlsplit(site).path}/").lstrip("/")
        if not (site and path):
            return None
        is_from_ssh = over_ssh and guess and guess.site == site and given.host != site
        if is_from_ssh and not _WEB_HOST.fullmatch(urlsplit(site).netloc):
            return cls(site, path)
        return cls(site, path, given.provider or _provider_of(site))


def remote_of(bench: Bench) -> str | None:
    return bench.remote or (History.of(bench).remote() if bench.clone else None)


def _named_host(host: str, remote: str) -> str:
    """Return the web host for `source.host`, where release 1.1.0 wrote the remote's SSH alias."""
    found = _REMOTE.fullmatch(remote)
    over_ssh = found and found["scheme"] not in ("http", "https")
    if _PUBLIC_FORGE.fullmatch(host) or (over_ssh and host in remote):
        resolved = _web_host(host)
        if resolved and (_provider_of(resolved) or not _WEB_HOST.fullmatch(host)):
            return resolved
    return host


def _web_host(name: str) -> str | None:
    """Return the web host behind an SSH host, or None if it is an alias that leads nowhere."""
    if name not in ("github.com", "gitlab.com"):
        name = _ssh_hostname(name, os.environ.get("GIT_SSH_COMMAND") or "ssh")
    if public := _PUBLIC_FORGE.fullmatch(name):
        return public["host"]
    return name if _WEB_HOST.fullmatch(name) else None


@lru_cache
def _ssh_hostname(name: str, ssh: str) -> str:
    """Ask ssh which machine it would connect to. It only reads its settings."""
    try:
        command = [*map(os.path.expanduser, shlex.split(ssh)), "-G", "--", name]
        settings = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=10
        ).stdout
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return name
    found = re.search(r"(?m)^hostname (\S+)$", settings)
    return found[1] if found else name


def _provider_of(site: str) -> Provider | None:
    if "github" in site.lower() or site.endswith(".ghe.com"):
        return "github"
    return "gitlab" if "gitlab" in site.lower() else None
