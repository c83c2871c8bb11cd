"""Runs a task's servers, such as PostgreSQL, in one sandbox and for that sandbox alone."""

import os
import re
import shlex
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.folders import remove
from pytest_youbencha.core.trial import EnvironmentSpec, ServiceSpec
from pytest_youbencha.core.variables import Variables, as_shell_code
from pytest_youbencha.environments.addresses import HOST, Expected, Protocol, expected_by, moved
from pytest_youbencha.sandbox.auto import DATABASE_PORTS, ports_in
from pytest_youbencha.sandbox.base import Command, Exit, Mount, Sandbox, Sink, discard

_SECONDS_TO_START = 120
_PORTS = range(21_000, 22_000)
"""Below those that the kernel hands out to any program."""
_CLOSED_PORT = 1
_NOT_INSTALLED = 127
_USES_PORT = re.compile(r"\$\{?PORT\b")
_ANY_DATABASE = "|DB_|DATABASE_"

_SUPERVISE = """\
mkdir -p "$SERVICE_DIR"
give_up() { cat "$SERVICE_DIR/log"; exit "$(cat "$SERVICE_DIR/exit" 2>/dev/null || echo 1)"; }
trap give_up TERM
{ sh -ec "$1" || echo $? >"$SERVICE_DIR/exit"; } >"$SERVICE_DIR/log" 2>&1 </dev/null &
until sh -ec "$2" >/dev/null 2>&1; do
    if [ -s "$SERVICE_DIR/exit" ]; then give_up; fi
    sleep 0.05
done
"""
# A server's own log cannot mistake another server on its port for it.
_LOG_SAYS_READY = (
    "grep -Eiq 'ready to accept connections|d: ready for connections' \"$SERVICE_DIR/log\""
)

_POSTGRES = """\
cd "$SERVICE_DIR"
for bin in "$(dirname "$(command -v initdb)")" $(ls -d /usr/lib/postgresql/*/bin /usr/pgsql-*/bin \\
        /opt/homebrew/opt/postgresql*/bin /usr/local/opt/postgresql*/bin 2>/dev/null | sort -rV); do
    if [ -x "$bin/initdb" ] && [ -x "$bin/postgres" ]; then break; fi
done
[ -x "$bin/postgres" ] || exit 127
# PostgreSQL refuses root. In a user namespace of its own, root is nobody.
as=
if [ "$(id -u)" = 0 ]; then
    as='unshare --user'
    if ! $as true 2>/dev/null; then
        as='setpriv --reuid=65534 --regid=65534 --clear-groups'
        if ! { $as true && chown 65534 . && chmod go+x ..; } 2>/dev/null; then
            echo "PostgreSQL refuses root, and root cannot become another user in this sandbox."
            echo "Run pytest as an ordinary user, allow user namespaces, or use --yb-sandbox none."
            exit 1
        fi
    fi
fi
locale=$(locale -a 2>/dev/null | grep -Ei '^(en_US|C)[.]utf-?8$' | sort -rf | head -n 1)
$as "$bin/initdb" -D data -U postgres -A trust -E UTF8 --locale="${locale:-C}" \\
    --lc-messages=C --no-sync
options='-D data -F -c dynamic_shared_memory_type=mmap -c shared_buffers=32MB'
printf '%s\\n' "$SQL" | $as "$bin/postgres" --single $options -c exit_on_error=on postgres
exec $as "$bin/postgres" $options -p "$PORT" -h 127.0.0.1,::1 -k ''
"""
_MYSQL = """\
cd "$SERVICE_DIR"
PATH=$PATH:/usr/sbin:/usr/libexec
server=$(command -v mariadbd || command -v mysqld) || exit 127
options="--no-defaults --datadir=$PWD/data --tmpdir=$PWD --innodb-use-native-aio=0"
if "$server" --version | grep -q MariaDB; then
    options="$options --innodb-log-file-size=8M"
    "$(command -v mariadb-install-db || command -v mysql_install_db)" $options --skip-test-db \\
        --auth-root-authentication-method=normal --skip-name-resolve >install.log 2>&1 ||
        { cat install.log; exit 1; }
else
    options="$options --loose-mysqlx=0"
    "$server" $options --user="$(id -un)" --initialize-insecure
fi
printf '%s\\n' "$SQL" >init.sql
exec "$server" $options --user="$(id -un)" --port="$PORT" --bind-address=127.0.0.1 \\
    --socket="$PWD/socket" --pid-file="$PWD/pid" --init-file="$PWD/init.sql" --skip-name-resolve \\
    --character-set-server=utf8mb4 --innodb-flush-log-at-trx-commit=0
"""
_REDIS = """\
cd "$SERVICE_DIR"
server=$(command -v redis-server || command -v valkey-server) || exit 127
exec "$server" --port "$PORT" --bind 127.0.0.1 --save ''"""


@dataclass(frozen=True)
class _Server:
    """A service that is known by name."""

    protocol: Protocol
    start: Callable[[Expected], str]
    client_variables: Callable[[Expected, int, str], dict[str, str]]
    """What its client library goes by if the project says nothing, for a port and a folder."""
    program: str
    debian: str
    homebrew: str


def _start_postgres(expected: Expected) -> str:
    """Any password is taken, since a project may keep its own in a file."""

    def quoted(name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    users = dict.fromkeys(user for user in expected.logins if user not in ("", "postgres"))
    databases = dict.fromkeys([*expected.databases, *users])
    statements = [f"CREATE ROLE {quoted(user)} SUPERUSER LOGIN" for user in users]
    statements += [f"CREATE DATABASE {quoted(name)}" for name in databases if name != "postgres"]
    return _with_sql(statements, _POSTGRES)


def _start_mysql(expected: Expected) -> str:
    def quoted(text: str) -> str:
        return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"

    names = (name.replace("`", "``") for name in expected.databases)
    statements = [f"CREATE DATABASE IF NOT EXISTS `{name}`" for name in names]
    for user, password in {"root": "", **expected.logins}.items():
        for host in ("localhost", HOST):
            account = f"{quoted(user or 'root')}@'{host}'"
            statements += [
                f"CREATE USER IF NOT EXISTS {account}",
                f"ALTER USER {account} IDENTIFIED BY {quoted(password)}",
                f"GRANT ALL ON *.* TO {account} WITH GRANT OPTION",
            ]
    return _with_sql(statements, _MYSQL)


def _start_redis(expected: Expected) -> str:
    words = []
    for user, password in expected.logins.items():
        if user not in ("", "default"):
            words += ["--user", user, "on", f">{password}", "~*", "&*", "+@all"]
        elif password:
            words += ["--requirepass", password]
    return f"{_REDIS} {shlex.join(words)}"


def _with_sql(statements: Sequence[str], script: str) -> str:
    sql = "".join(f"{statement};\n" for statement in statements)
    return f"SQL={shlex.quote(sql)}\n{script}"


def _postgres_variables(expected: Expected, port: int, folder: str) -> dict[str, str]:
    user = next(filter(None, expected.logins), "postgres")
    database = next(iter(expected.databases), user)
    return {"PGHOST": HOST, "PGPORT": str(port), "PGUSER": user, "PGDATABASE": database}


def _mysql_variables(expected: Expected, port: int, folder: str) -> dict[str, str]:
    # To MySQL's clients, `localhost` means the socket.
    return {"MYSQL_HOST": HOST, "MYSQL_TCP_PORT": str(port), "MYSQL_UNIX_PORT": f"{folder}/socket"}


_MARIADB = _Server(
    Protocol(3306, "mysql2?|mariadb", "(?:MYSQL|MARIADB)_(?:ROOT_)?"),
    _start_mysql,
    _mysql_variables,
    "mariadbd or mysqld",
    "mariadb-server",
    "mariadb",
)
SERVERS = {
    "postgres": _Server(
        Protocol(5432, "postgres(ql)?|postgis|psql|pgsql", "POSTGRES(?:QL)?_|PG_?"),
        _start_postgres,
        _postgres_variables,
        "initdb and postgres",
        "postgresql",
        "postgresql",
    ),
    "mysql": _MARIADB,
    "mariadb": _MARIADB,
    "redis": _Server(
        Protocol(6379, "redis|valkey", "REDIS_"),
        _start_redis,
        lambda *_: {},
        "redis-server",
        "redis-server",
        "redis",
    ),
}


class ServiceError(TrialError):
    """A service did not start."""

    def __init__(self, service: ServiceSpec, problem: str, *, may_be_the_change: bool = False):
        super().__init__(Failure.ENVIRONMENT, f"the service '{service.name}' {problem}")
        self.may_be_the_change = may_be_the_change
        """Its command is the user's, and may run the project's code."""


def unreachable(spec: EnvironmentSpec, variables: Variables) -> dict[str, str]:
    """Return variables that lead a command without the services to no server of the user's."""
    env = variables.expand_all(spec.env, keep_unset=True)
    found: dict[str, str] = {}
    for service in spec.services:
        if not service.start:
            found |= _address_variables(service, spec, env, _CLOSED_PORT, "/nonexistent")
    return found


@contextmanager
def running(
    spec: EnvironmentSpec, variables: Variables, sandbox: Sandbox, deadline: Deadline, log: Sink
) -> Iterator[None]:
    """Start fresh services, and give the sandbox's commands their addresses.

    Afterwards the sandbox is closed. This may wait for as long as another trial's agent works.
    Raises ServiceError if one does not start.
    """
    with ExitStack() as ending:
        launcher = _Launcher(spec, variables, sandbox, deadline, log, ending)
        try:
            for service in spec.services:
                launcher.start(service, launcher.reserve(service))
            yield
        finally:
            sandbox.close()


class _Launcher:
    """Finds ports for one sandbox's services, and starts them. `ending` gives all that back."""

    def __init__(
        self,
        spec: EnvironmentSpec,
        variables: Variables,
        sandbox: Sandbox,
        deadline: Deadline,
        log: Sink,
        ending: ExitStack,
    ) -> None:
        self._spec, self._variables, self._sandbox = spec, variables, sandbox
        self._deadline, self._log, self._ending = deadline, log, ending
        self._env = variables.expand_all(spec.env, keep_unset=True)
        # The back ends that have mounts also have a loopback and a /tmp of their own.
        self._shares_ports = not sandbox.has_mounts
        self._has_turn = False
        if spec.services:
            sandbox.additions = replace(sandbox.additions, service_ports=self._usual_ports())
        self._folder = "/tmp/yb-services"
        if self._shares_ports:
            # A socket's path must be short.
            folder = Path(tempfile.mkdtemp(prefix="yb-services-", dir="/tmp")).resolve()
            ending.callback(remove, folder)
            self._folder = str(folder)
            mounts = (*sandbox.additions.mounts, Mount(folder, self._folder, writable=True))
            sandbox.additions = replace(sandbox.additions, mounts=mounts)

    def reserve(self, service: ServiceSpec) -> int:
        """Return the port for a service, and keep other trials from it."""
        if service.start:
            is_movable = _USES_PORT.search(" ".join([service.start, *service.env.values()]))
            if self._shares_ports and not is_movable:
                self._wait_for_turn()
                if self._run(["sh", "-ec", as_shell_code(service.ready)], {}).ok:
                    raise self._taken(service, "passes its 'ready' already", "use $PORT in it")
            return self._free_port()
        expected = expected_by(_protocol(service, self._spec), self._env)
        if not self._shares_ports:
            return expected.port
        if expected.is_movable:
            return self._free_port()
        self._wait_for_turn()
        if _is_listening(expected.port):
            remedy = "name the port in a variable under 'environment.env', such as a URL"
            raise self._taken(service, f"listens on port {expected.port} already", remedy)
        return expected.port

    def start(self, service: ServiceSpec, port: int) -> None:
        sandbox, folder = self._sandbox, f"{self._folder}/{service.name}"
        own = {"PORT": str(port), "SERVICE_DIR": folder}
        if service.start:
            known = self._variables.including({**sandbox.additions.variables, **own})
            addresses = known.expand_all(service.env)
            start, ready = as_shell_code(service.start), as_shell_code(service.ready)
        else:
            addresses = _address_variables(service, self._spec, self._env, port, folder)
            expected = expected_by(_protocol(service, self._spec), self._env)
            start, ready = SERVERS[service.name].start(expected), _LOG_SAYS_READY
        variables = {**sandbox.additions.variables, **addresses}
        sandbox.additions = replace(sandbox.additions, variables=variables)
        self._log(f"Starting the service '{service.name}'\n".encode())
        output = bytearray()
        ended = self._run(["sh", "-c", _SUPERVISE, "sh", start, ready], own, output.extend)
        if ended.ok:
            return
        self._log(bytes(output))
        self._deadline.require(f"starting the service '{service.name}'")
        if ended.code == _NOT_INSTALLED and not service.start:
            raise self._not_installed(service)
        problem = f"exited with {ended.code}"
        if ended.timed_out:
            problem = f"was not ready after {_SECONDS_TO_START} s"
        tail = output.decode(errors="replace").splitlines()[-12:]
        raise ServiceError(
            service, "\n".join([problem, *tail]), may_be_the_change=bool(service.start)
        )

    def _usual_ports(self) -> frozenset[int]:
        """Return the ports at which the user may run servers like the task's."""
        ports = set(DATABASE_PORTS)
        for service in self._spec.services:
            if service.start:
                ports |= ports_in(" ".join([service.start, service.ready, *service.env.values()]))
            else:
                ports.add(expected_by(_protocol(service, self._spec), self._env).port)
        return frozenset(ports)

    def _run(self, argv: list[str], env: dict[str, str], output: Sink = discard) -> Exit:
        command = Command(argv, env=env, stdout=output, stderr=output, linger=True)
        return self._sandbox.run(command, self._deadline.within(_SECONDS_TO_START))

    def _free_port(self) -> int:
        for port in _PORTS:
            if self._lock(str(port)) and not _is_listening(port):
                return port
        raise TrialError(Failure.ENVIRONMENT, f"no port from {_PORTS[0]} to {_PORTS[-1]} is free")

    def _wait_for_turn(self) -> None:
        """Wait until no other sandbox has a service whose port cannot be moved."""
        while not (self._has_turn or self._lock("fixed")):
            self._deadline.require("another trial used a service's port")
            time.sleep(0.1)
        self._has_turn = True

    def _lock(self, name: str) -> bool:
        """Take a lock that all of this user's runs on the machine share, if it is free."""
        folder = Path("/tmp", f"yb-ports-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        with suppress(Timeout):
            self._ending.enter_context(FileLock(folder / name, timeout=0))
            return True
        return False

    def _taken(self, service: ServiceSpec, sign: str, remedy: str) -> ServiceError:
        return ServiceError(
            service,
            f"cannot start, since another server {sign}, and the tests must not reach that one. "
            f"With the sandbox '{self._sandbox.spec.backend}', trials share this machine's ports. "
            f"Stop that server, or {remedy}",
        )

    def _not_installed(self, service: ServiceSpec) -> ServiceError:
        server = SERVERS[service.name]
        remedy = (
            f"Install it with `sudo apt-get install {server.debian}` or "
            f"`brew install {server.homebrew}`. It need not be running"
        )
        if self._sandbox.spec.backend == "container":
            remedy = f"Install it in the Dockerfile, as with `apt-get install {server.debian}`"
        return ServiceError(service, f"is not installed: it needs {server.program}. {remedy}")


def _protocol(service: ServiceSpec, spec: EnvironmentSpec) -> Protocol:
    """Variables such as DB_PORT are about the first SQL server."""
    protocol = SERVERS[service.name].protocol
    first = next((s for s in spec.services if not s.start and s.name != "redis"), None)
    if service == first:
        return replace(protocol, prefixes=protocol.prefixes + _ANY_DATABASE)
    return protocol


def _address_variables(
    service: ServiceSpec, spec: EnvironmentSpec, env: Mapping[str, str], port: int, folder: str
) -> dict[str, str]:
    """Return the variables that lead to a named service on `port`."""
    protocol = _protocol(service, spec)
    expected = expected_by(protocol, env)
    # The user's shell may name a server of their own. Its login must not enter a sandbox.
    inherited = {
        name: _without_login(value, expected)
        for name, value in moved(protocol, os.environ, port).items()
    }
    defaults = SERVERS[service.name].client_variables(expected, port, folder)
    unset = {name: value for name, value in (inherited | defaults).items() if name not in env}
    return unset | moved(protocol, env, port)


def _without_login(value: str, expected: Expected) -> str:
    """Return a URL with the recipe's login and database in place of its own."""
    scheme, separator, rest = value.partition("://")
    if not separator:
        return value
    address = re.split("[/?]", rest)[0].rpartition("@")[2]
    logins = [f"{quote(user)}:{quote(word, safe='')}@" for user, word in expected.logins.items()]
    return f"{scheme}://{''.join(logins[:1])}{address}/{quote(''.join(expected.databases[:1]))}"


def _is_listening(port: int) -> bool:
    for host in (HOST, "::1"):
        with suppress(OSError):
            socket.create_connection((host, port), 1).close()
            return True
    return False
