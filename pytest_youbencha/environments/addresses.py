"""Where a project's variables expect a database, and how to move it to another port."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

HOST = "127.0.0.1"
"""Not `localhost`, which MySQL's clients take for the socket of the machine's own server."""

_URL = re.compile(
    r"(?P<start>(?:jdbc:)?(?P<scheme>[a-z0-9]+)(?:\+\w+)?://"
    r"(?:(?P<user>[^:/]*?)(?::(?P<password>[^/]*))?@)?)"
    r"(?P<host>\[[^]]*\]|[^:/?@]*)(?::(?P<port>\d+))?(?P<end>(?:/(?P<database>[^?]*))?(?:\?.*)?)"
)
_MEANINGS = {
    "host": "HOST|HOSTNAME|SERVER",
    "port": "PORT|TCP_PORT",
    "user": "USER|USERNAME",
    "password": "PASSWORD|PASS|PWD",
    "database": "DB|DATABASE|NAME|DBNAME|DB_NAME",
}


@dataclass(frozen=True)
class Protocol:
    """How variables name a kind of server."""

    port: int
    schemes: str
    """A regular expression, as is `prefixes`."""
    prefixes: str

    def meaning(self, name: str, value: str) -> str | None:
        """Return `url`, `host`, `port`, `user`, `password` or `database`, if it is about one."""
        if url := _URL.fullmatch(value):
            return "url" if re.fullmatch(self.schemes, url["scheme"]) else None
        for meaning, endings in _MEANINGS.items():
            if re.fullmatch(rf"(\w+_)?({self.prefixes})(TEST_)?({endings})", name):
                return meaning
        return None


@dataclass
class Expected:
    """What a project's variables expect of a server."""

    port: int
    is_movable: bool = False
    """A variable names the port, so the server may have another."""
    logins: dict[str, str] = field(default_factory=dict)
    """Passwords by user. The user is empty if no variable names one."""
    databases: list[str] = field(default_factory=list)


def expected_by(protocol: Protocol, env: Mapping[str, str]) -> Expected:
    apart: dict[str, str] = {}
    addresses = []
    for name, value in env.items():
        meaning = protocol.meaning(name, value)
        if meaning == "url" and (url := _URL.fullmatch(value)):
            parts = {key: unquote(url[key] or "") for key in _MEANINGS}
            addresses.append(parts | {"port": url["port"] or str(protocol.port)})
        elif meaning in apart:
            addresses.append({meaning: value})
        elif meaning:
            apart[meaning] = value
    expected = Expected(protocol.port)
    for address in (*addresses, apart):
        if address.get("port", "").isdecimal() and not expected.is_movable:
            expected.port, expected.is_movable = int(address["port"]), True
        user, password = address.get("user", ""), address.get("password", "")
        if user or password:
            expected.logins[user] = expected.logins.get(user) or password
        if database := address.get("database"):
            expected.databases.append(database)
    return expected


def moved(protocol: Protocol, env: Mapping[str, str], port: int) -> dict[str, str]:
    """Return the variables that hold such a server's address, changed to a port of this machine."""
    changed = {}
    for name, value in env.items():
        meaning = protocol.meaning(name, value)
        if meaning == "url" and (url := _URL.fullmatch(value)):
            changed[name] = f"{url['start']}{HOST}:{port}{url['end']}"
        elif meaning == "host":
            changed[name] = f"{HOST}:{port}" if re.fullmatch(r"[^:]+:\d+", value) else HOST
        elif meaning == "port":
            changed[name] = str(port)
    return changed
