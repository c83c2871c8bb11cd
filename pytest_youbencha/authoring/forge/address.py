"""Which forge a project lives on, from its settings and its git remote."""

import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from pytest_youbencha.authoring.history import History
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.documents import Provider

_REMOTE = re.compile(
    r"(?:(?P<scheme>[\w+]+)://(?:[^/]*@)?(?P<host>[^/]+)/|(?:[^/@]+@)?(?P<ssh_host>[^/:]+):/?)"
    r"(?P<path>.+/.+?)(?:\.git)?/?"
)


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
        else:
            # The port of an SSH remote is not that of the site.
            host = found["ssh_host"] or found["host"].partition(":")[0]
            site = "https://" + re.sub(r"^(?:alt)?ssh\.(?=git(?:hub|lab)\.com$)", "", host)
        return cls(site, found["path"], _provider_of(site))

    @classmethod
    def of(cls, bench: Bench) -> Self | None:
        """What `source` says, and the rest from the remote."""
        given = bench.config.source
        remote = remote_of(bench)
        guess = cls.of_remote(remote) if remote else None
        site, path = (guess.site, guess.path) if guess else (None, None)
        if given.host and "://" in given.host:
            site = given.host.rstrip("/")
        elif given.host and not (guess and guess.host == given.host):
            site = f"https://{given.host}"
        if not site and given.provider:
            site = f"https://{given.provider}.com"
        if given.owner and given.repo:
            path = f"{given.owner}/{given.repo}"
        return cls(site, path, given.provider or _provider_of(site)) if site and path else None


def remote_of(bench: Bench) -> str | None:
    return bench.remote or (History.of(bench).remote() if bench.clone else None)


def _provider_of(site: str) -> Provider | None:
    if "github" in site.lower() or site.endswith(".ghe.com"):
        return "github"
    return "gitlab" if "gitlab" in site.lower() else None
