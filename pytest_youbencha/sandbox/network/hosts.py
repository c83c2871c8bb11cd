"""Entries of `allow_hosts`: their normal form, what they match, and the ones that are refused."""

import ipaddress
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import unquote

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_FORGES = """
    github.com githubusercontent.com github.io github.dev githubassets.com ghe.com git.io
    gitlab.com gitlab.io gitlab.net gitlab-dedicated.com bitbucket.org bitbucket.com bitbucket.io
    dev.azure.com visualstudio.com codeberg.org codeberg.page sr.ht gitea.com gitee.com gitcode.com
    jihulab.com sourceforge.net googlesource.com launchpad.net pagure.io salsa.debian.org
    invent.kde.org framagit.org savannah.gnu.org repo.or.cz
"""
_FORGE_MIRRORS = """
    jsdelivr.net githack.com rawgit.com statically.io gitclone.com ghproxy.com ghproxy.net
    gh-proxy.com kkgithub.com github1s.com uithub.com gitingest.com gitmcp.io deepwiki.com
    sourcegraph.com grep.app softwareheritage.org
"""
_FORGE_DOMAINS = (_FORGES + _FORGE_MIRRORS).split()
_FORGE_LABEL = re.compile(r"(git|github|gitlab|bitbucket|gitea|forgejo|gerrit|git-codecommit)\.")
_FORGE_NETWORKS = [
    ipaddress.ip_network(network)
    for network in (
        "140.82.112.0/20",
        "143.55.64.0/20",
        "185.199.108.0/22",
        "192.30.252.0/22",
        "2606:50c0::/32",
        "2a0a:a440::/29",
    )
]
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_ENTRY = re.compile(r"(?P<wild>\*\.)?(?P<host>\[[^\]]+\]|[^:\[\]]+)(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_REMOTE_HOST = re.compile(r"(?:[\w+]+://(?:[^/]*@)?|(?:[^/@]*@)?(?=[^/]+:(?!//)))(\[.*?\]|[^:/]+)")
_THIS_MACHINE = {"localhost", "127.0.0.1", "::1"}
_FORMS = "Write host, host:port or *.domain, such as pypi.org"


@dataclass(frozen=True)
class HostRule:
    """Without a port it matches every port. A wildcard matches subdomains, not the domain."""

    host: str
    port: int | None = None
    wildcard: bool = False

    @classmethod
    def parse(cls, text: str) -> "HostRule":
        text = text.strip()
        bare_ipv6 = text.count(":") > 1 and address_of(text) is not None
        found = _ENTRY.fullmatch(f"[{text}]" if bare_ipv6 else text)
        host = normal_host(found["host"]) if found else None
        if not found or not host or (found["wild"] and address_of(host)):
            raise ValueError(f"'{text}' is not a host. {_FORMS}")
        port = int(found["port"]) if found["port"] else None
        if port is not None and not 0 < port < 65536:
            raise ValueError(f"'{text}' has a port that is not from 1 to 65535")
        return cls(host, port, bool(found["wild"]))

    def covers(self, host: str) -> bool:
        return host.endswith(f".{self.host}") if self.wildcard else host == self.host

    def matches(self, host: str, port: int) -> bool:
        return self.port in (None, port) and self.covers(host)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return ("*." if self.wildcard else "") + host + (f":{self.port}" if self.port else "")


def address_of(host: str) -> Address | None:
    """The address that `host` spells, read as resolvers do: 2130706433 and 0x7f.1 are loopback."""
    try:
        if ":" not in host:
            spelt = re.fullmatch(r"[0-9a-fx.]+", host, re.IGNORECASE)
            return ipaddress.IPv4Address(socket.inet_aton(host)) if spelt else None
        address = ipaddress.IPv6Address(host.partition("%")[0])
    except (OSError, ValueError):
        return None
    if address in _NAT64:
        return ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
    return address.ipv4_mapped or address.sixtofour or address


def normal_host(text: str) -> str | None:
    """One spelling for each name and address, or None if `text` is neither."""
    if ":" in text:
        address = address_of(text.removeprefix("[").removesuffix("]"))
        return str(address) if address else None
    try:
        name = unquote(text).encode("idna").decode().lower().removesuffix(".")
    except UnicodeError:
        return None
    if len(name) > 253 or not _NAME.fullmatch(name):
        return None
    return str(address_of(name) or name)


def check_allowed_host(text: str) -> str:
    """The normal form of an entry, or ValueError. Text with `${` waits for its expansion."""
    if "${" in text:
        return text
    written = text.strip()
    url = re.match(r"(?:\w+://)?(?:[^/]*@)?([^/?#]*)", written)
    authority = url[1] if url else written
    rule = HostRule.parse(authority or written)
    if is_forge(rule):
        raise ValueError(_forge_refusal(rule))
    if authority != written:
        raise ValueError(f"write the host alone, not a URL: {rule}")
    return str(rule)


def refuse_own_forge(entries: Iterable[str], remote: str) -> None:
    """ValueError if an entry leads to the host of `remote`, a git URL. A path has no host."""
    for entry in entries:
        if "${" not in entry and serves_repository(entry, [remote]):
            raise ValueError(_forge_refusal(HostRule.parse(entry)))


def serves_repository(entry: str, remotes: Iterable[str]) -> bool:
    """Whether an entry leads to the host of one of these git URLs."""
    rule = HostRule.parse(entry)
    for remote in remotes:
        found = _REMOTE_HOST.match(remote)
        forge = normal_host(found[1]) if found else None
        port = re.match(r"https?://[^/]*:([0-9]+)(/|$)", remote)
        # One machine may serve a registry on one port and the repository on another.
        if not forge or (port and rule.port not in (None, int(port[1]))):
            continue
        if _touches(rule, forge) or {rule.host, forge} <= _THIS_MACHINE:
            return True
    return False


def is_forge(rule: HostRule) -> bool:
    if address := address_of(rule.host):
        return any(address in network for network in _FORGE_NETWORKS)
    return bool(_FORGE_LABEL.match(rule.host)) or any(_touches(rule, d) for d in _FORGE_DOMAINS)


def _touches(rule: HostRule, domain: str) -> bool:
    return rule.host == domain or rule.host.endswith(f".{domain}") or rule.covers(domain)


def _forge_refusal(rule: HostRule) -> str:
    verb = "covers" if rule.wildcard else "is"
    return (
        f"{rule} {verb} a code forge or a mirror of one, where an agent could fetch the answer. "
        f"List package registries only, and put what must come from a forge into the image or "
        f"copy_in"
    )
