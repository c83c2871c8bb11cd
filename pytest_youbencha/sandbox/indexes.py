"""The user's own package indexes, with their settings and logins, for commands that install."""

import configparser
import netrc
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import platformdirs

from pytest_youbencha.core.textfile import decode
from pytest_youbencha.sandbox.base import Access
from pytest_youbencha.sandbox.network.certificates import CA_VARIABLES
from pytest_youbencha.sandbox.network.hosts import HostRule, address_of, is_forge, serves_repository

_PUBLIC = """
    pypi.org files.pythonhosted.org registry.npmjs.org registry.yarnpkg.com
    proxy.golang.org sum.golang.org storage.googleapis.com index.crates.io static.crates.io
    repo.maven.apache.org repo1.maven.org rubygems.org index.rubygems.org
"""
_SETTING = re.compile(
    r"(UV|PIP|NPM_CONFIG|YARN_NPM|YARN_REGISTRY|CARGO_(REGISTRY|REGISTRIES|HTTP|NET))(_.*)?"
    r"|GO(PROXY|PRIVATE|NOPROXY|NOSUMDB|SUMDB|INSECURE|FLAGS|TOOLCHAIN)",
    re.IGNORECASE,
)
_NAMES_A_PLACE = re.compile(
    r".*(CACHE|_DIR|PREFIX|CONFIG_FILE|USERCONFIG|GLOBALCONFIG)|PIP_CONSTRAINT", re.IGNORECASE
)
"""Settings that name a file or folder of the host's, which a sandbox does not have."""
_PUBLISHES = re.compile(r"UV_PUBLISH_.*|CARGO_REGISTRY_TOKEN")
_URL = re.compile(r"(?:https?|file)://[^\s\"'<>,|;)\]]+")
_SOURCE_LINE = re.compile(r"(?im)^.*(?:resol(?:ved|ution)|registry|index|tarball|source|git\+).*$")
_LOGIN_LINE = re.compile(r"(?i)(?:token|password|_auth)\"?\s*[=: ]\s*\"?([^\s\"]+)")


@dataclass(frozen=True)
class Indexes:
    variables: Mapping[str, str]
    home_files: Mapping[str, Path]
    """Settings files, by their place in a fresh HOME."""
    hosts: tuple[str, ...]
    folders: tuple[Path, ...]
    """Indexes on this machine's disk."""
    secrets: tuple[str, ...]

    @classmethod
    def of_user(cls, *, confined: bool) -> "Indexes":
        files = _settings_files()
        written = [decode(file.read_bytes()) for file in files.values()]
        pip = _pip_settings()
        variables = _for_uv(pip, has_own_settings=".config/uv/uv.toml" in files)
        own = {name: value for name, value in os.environ.items() if _SETTING.fullmatch(name)}
        if confined:
            named = {name for text in written for name in re.findall(r"\$\{(\w+)", text)}
            variables |= {n: os.environ[n] for n in named if n in os.environ}
            variables |= {f"PIP_{key.upper().replace('-', '_')}": pip[key] for key in pip}
            variables |= own
            variables = {
                name: value
                for name, value in variables.items()
                if name not in CA_VARIABLES and not _NAMES_A_PLACE.fullmatch(name)
            }
        urls = [
            url
            for text in (*written, *variables.values(), *own.values())
            for url in _URL.findall(text)
        ]
        places = [*urls, *pip.get("find-links", "").split()]
        logins = [found for text in written for found in _LOGIN_LINE.findall(text)]
        logins += [
            unquote(found) for url in urls for found in re.findall(r"//(?:[^/:]*:)?([^/]+)@", url)
        ]
        return cls(
            variables,
            files,
            tuple(dict.fromkeys(_hosts_in([*(f"https://{h}" for h in _PUBLIC.split()), *urls]))),
            tuple(dict.fromkeys(filter(None, map(_local_folder, places)))),
            tuple(logins),
        )

    def for_agent(self, repositories: Sequence[str], scratch: Path) -> Access:
        """Return what installing takes, and no more: no forge, and only private indexes' logins.

        A login at a public registry serves to publish. The files are copied to `scratch`.
        """
        hosts = [
            host
            for host in self.hosts
            if not is_forge(HostRule.parse(host)) and not serves_repository(host, repositories)
        ]
        private = {HostRule.parse(host).host for host in hosts} - set(_PUBLIC.split())
        texts = {}
        for name, file in self.home_files.items():
            if name == ".netrc":
                texts[name] = netrc_entries(file, private.__contains__)
            else:
                texts[name] = _with_logins_for(private, decode(file.read_bytes()))
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        copies = {name: scratch / name.replace("/", "-") for name in texts}
        for name, text in texts.items():
            copies[name].write_text(text)
        env = {
            name: value
            for name, value in self.variables.items()
            if not _PUBLISHES.fullmatch(name)
            and (_SETTING.fullmatch(name) or any(name in text for text in texts.values()))
        }
        return Access(readable=self.folders, hosts=tuple(hosts), env=env, home_files=copies)


def _with_logins_for(private: set[str], settings: str) -> str:
    """Remove each login that names another host, and all if there is no private index."""
    kept = []
    for line in settings.splitlines(keepends=True):
        named = re.match(r"\W*//([^/:]+)", line)
        is_needed = named[1] in private if named else bool(private)
        if is_needed or not (_LOGIN_LINE.search(line) or "<password>" in line):
            kept.append(line)
    return "".join(kept)


def netrc_entries(file: Path, is_wanted: Callable[[str], bool]) -> str:
    """Return a `.netrc` with only the logins of the wanted hosts."""
    try:
        entries = netrc.netrc(str(file)).hosts
    except (netrc.NetrcParseError, ValueError):
        return ""
    return "".join(
        f"machine {host} login {login} password {password}\n"
        for host, (login, _, password) in entries.items()
        if is_wanted(host)
    )


def named_by_project(texts: Iterable[str]) -> list[str]:
    """The hosts that lock files and a project's own settings download from."""
    lines = (line for text in texts for line in _SOURCE_LINE.findall(text))
    return list(dict.fromkeys(_hosts_in({url for line in lines for url in _URL.findall(line)})))


def _hosts_in(urls: Iterable[str]) -> Iterator[str]:
    """Each with its port, which the proxy asks for before it connects to a private address."""
    for url in urls:
        with suppress(ValueError):
            parts = urlsplit(url)
            address = address_of(parts.hostname or "")
            if parts.hostname and not (address and address.is_link_local):
                port = parts.port or (443 if parts.scheme == "https" else 80)
                yield str(HostRule.parse(str(HostRule(parts.hostname, port))))


def _local_folder(place: str) -> Path | None:
    path = unquote(place.removeprefix("file://"))
    return Path(path) if os.path.isabs(path) and os.path.exists(path) else None


def _settings_files() -> dict[str, Path]:
    def chosen(variable: str, usual: Path) -> Path:
        return Path(os.environ.get(variable) or os.environ.get(variable.lower()) or usual)

    home = Path.home()
    config, cargo = (
        chosen("XDG_CONFIG_HOME", home / ".config"),
        chosen("CARGO_HOME", home / ".cargo"),
    )
    candidates = {
        ".netrc": chosen("NETRC", home / ".netrc"),
        ".config/uv/uv.toml": chosen("UV_CONFIG_FILE", config / "uv/uv.toml"),
        ".npmrc": chosen("NPM_CONFIG_USERCONFIG", home / ".npmrc"),
        ".config/pnpm/rc": config / "pnpm/rc",
        ".yarnrc": home / ".yarnrc",
        ".yarnrc.yml": home / ".yarnrc.yml",
        ".config/go/env": chosen("GOENV", platformdirs.user_config_path("go") / "env"),
        ".cargo/config.toml": cargo / "config.toml",
        ".cargo/credentials.toml": cargo / "credentials.toml",
        ".m2/settings.xml": home / ".m2/settings.xml",
    }
    return {
        name: file
        for name, file in candidates.items()
        if os.path.isfile(file) and os.access(file, os.R_OK)
    }


def _pip_settings() -> dict[str, str]:
    """Where pip would look for packages. Later files win, and variables win over all."""
    shared = os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep)
    named = os.environ.get("PIP_CONFIG_FILE", "")
    files = [
        *(Path(folder, "pip/pip.conf") for folder in shared),
        Path("/etc/pip.conf"),
        Path.home() / ".pip/pip.conf",
        Path.home() / ".config/pip/pip.conf",
        platformdirs.user_config_path("pip") / "pip.conf",
        Path(sys.prefix, "pip.conf"),
        *([Path(named)] if named else []),
    ]
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    for file in files if named != os.devnull else ():
        with suppress(configparser.Error, OSError):
            parser.read_string(decode(file.read_bytes()))
    found = {}
    for key in ("index-url", "extra-index-url", "find-links", "trusted-host", "cert"):
        places = [(s, k) for s in ("install", "global") for k in (key, key.replace("-", "_"))]
        in_file = next(filter(None, (parser.get(s, k, fallback="") for s, k in places)), "")
        if value := os.environ.get(f"PIP_{key.upper().replace('-', '_')}") or in_file:
            found[key] = " ".join(value.split())
    return found


def _for_uv(pip: Mapping[str, str], *, has_own_settings: bool) -> dict[str, str]:
    """uv reads none of pip's settings. They hold unless the user has told uv of an index."""

    def reachable(key: str) -> list[str]:
        places = pip.get(key, "").split()
        return [place for place in places if place.startswith("http") or _local_folder(place)]

    variables = {}
    bundles = (pip.get("cert"), *map(os.environ.get, ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")))
    if not os.environ.get("SSL_CERT_FILE"):
        variables["UV_SYSTEM_CERTS"] = "true"
        if bundle := next((file for file in bundles if file and os.path.isfile(file)), None):
            variables["SSL_CERT_FILE"] = bundle
    if has_own_settings or any(
        map(os.environ.get, ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX"))
    ):
        return variables
    variables |= {
        "UV_DEFAULT_INDEX": pip.get("index-url", ""),
        "UV_INDEX": " ".join(reachable("extra-index-url")),
        "UV_FIND_LINKS": ",".join(reachable("find-links")),
        "UV_INSECURE_HOST": pip.get("trusted-host", ""),
        # As pip does, take the best version from any of the indexes.
        "UV_INDEX_STRATEGY": "unsafe-best-match" if reachable("extra-index-url") else "",
    }
    return {name: value for name, value in variables.items() if value and name not in os.environ}
