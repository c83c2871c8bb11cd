"""`sandbox: auto`: the back end that it takes, and what it leaves open that a named one closes.

Files are confined as in a named sandbox. Only variables and the network differ.
"""

import os
import re
import socket
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.core.trial import SandboxChoice, SandboxSpec
from pytest_youbencha.sandbox.base import Access
from pytest_youbencha.sandbox.indexes import Indexes, netrc_entries
from pytest_youbencha.sandbox.network.certificates import CA_VARIABLES
from pytest_youbencha.sandbox.network.hosts import HostRule, is_forge, serves_repository
from pytest_youbencha.sandbox.processes.environment import user_environment
from pytest_youbencha.sandbox.registry import choose_backend

_OF_THE_SANDBOX = re.compile(
    r"HOME|PATH|TMP|TEMP|TMPDIR|XDG_.*|(HTTPS?|FTP|ALL|NO)_PROXY|NPM_CONFIG_(HTTPS_)?PROXY"
    r"|SSH_AUTH_SOCK|DBUS_.*|DISPLAY|BASH_ENV|ZDOTDIR",
    re.IGNORECASE,
)
"""Variables that a sandbox sets itself, or that lead to a service which it does not reach."""
_OF_A_TOOLS_STATE = re.compile(
    r".*CACHE.*|(CARGO|GRADLE_USER|PNPM|CODEX|COPILOT|GEMINI_CLI)_HOME|GOPATH|GOBIN|GOENV|NETRC"
    r"|(UV|YB)_.*_DIR|CLAUDE_CONFIG_DIR|(PIP|UV)_CONFIG_FILE|NPM_CONFIG_(PREFIX|USERCONFIG)",
    re.IGNORECASE,
)
"""These name the host's own folders. Without them a tool uses the fresh HOME."""
_OF_AGENTS_AND_FORGES = re.compile(
    r"(ANTHROPIC|CLAUDE|(AZURE_)?OPENAI|CODEX|COPILOT|GEMINI|OPENCODE)_.*|AWS_BEARER_TOKEN_BEDROCK"
    r"|(GOOGLE.*|OPENROUTER|DEEPSEEK|GROQ|MISTRAL|XAI)_API_KEY"
    r"|(GH|GITHUB|ACTIONS|GL|GITLAB|CI_JOB|GITEA|BITBUCKET)(_.*)?_(TOKEN|PAT|PASSWORD)"
    r"|CI_REPOSITORY_URL"
)
"""The logins of agent CLIs and of code forges."""
_LOCAL_URL = re.compile(r"(?<![\w.])(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]):(\d{2,5})\b")
_MAY_BE_A_PORT = re.compile(r"\b\d{4,5}\b")
_LARGEST_SCRIPT = 100_000
DATABASE_PORTS = (3306, 5432, 6379, 27017)
"""The clients of MySQL, PostgreSQL, Redis and MongoDB use these unless they are told others."""


def resolve(spec: SandboxSpec, choice: SandboxChoice | None) -> SandboxSpec:
    """Return `spec` with the back end that was named, or else with the best one here."""
    if choice is not None and choice != "auto":
        return replace(spec, backend=choice)
    try:
        return replace(spec, backend=choose_backend(), auto=True)
    except TrialError as error:
        return replace(spec, backend="none", auto=True, why_unconfined=error.message)


def for_users_commands(
    spec: SandboxSpec, redactor: Redactor, code: str, scripts: Iterable[Path]
) -> Access:
    """Return what a pre-execution hook keeps, given what it runs."""
    if not spec.is_loose:
        return Access()
    indexes = Indexes.of_user(confined=True)
    redactor.add(indexes.secrets)
    variables = users_variables()
    code += _text_of(scripts)
    return Access(
        readable=indexes.folders,
        hosts=local_servers(f"{code} {indexes.hosts} {DATABASE_PORTS}", variables),
        open_network="all",
        env={**indexes.variables, **variables},
        home_files=indexes.home_files,
    )


def for_tests_setup(
    spec: SandboxSpec, redactor: Redactor, code: str, scripts: Sequence[Path], settings: str
) -> Access:
    """Return what a hook would keep, less the logins of agents and forges that nothing names.

    The setup runs the agent's install scripts. `settings` are those of the starting tree.
    """
    access = for_users_commands(spec, redactor, code, scripts)
    texts = (code, settings, _text_of([*scripts, *access.home_files.values()]))
    named = set(re.findall(r"\w+", "\n".join(texts)))
    env = {
        name: value
        for name, value in access.env.items()
        if name in named or not _OF_AGENTS_AND_FORGES.fullmatch(name)
    }
    return replace(access, env=env)


def without_forges(access: Access, spec: SandboxSpec, scratch: Path) -> Access:
    """Return `access` less code forges and their logins. `.netrc` is copied to `scratch`."""
    if not access.open_network:
        return access
    files = dict(access.home_files)
    if netrc := files.get(".netrc"):
        files[".netrc"] = scratch / "netrc"
        files[".netrc"].touch(0o600)
        files[".netrc"].write_text(netrc_entries(netrc, lambda host: not holds_code(spec, host)))
    return replace(access, open_network="all but forges", home_files=files)


def holds_code(spec: SandboxSpec, host: str) -> bool:
    """Say whether `host` or `host:port` is a code forge, or serves the task's repository."""
    try:
        return is_forge(HostRule.parse(host)) or serves_repository(host, spec.repositories)
    except ValueError:
        return False


def for_unknown_agent(spec: SandboxSpec, settings: str) -> Access:
    """Return what a `command` agent or a user's adapter keeps. `settings` is its configuration."""
    if not spec.is_loose:
        return Access()
    variables = users_variables()
    servers = local_servers(settings, variables)
    return Access(
        hosts=tuple(one for one in servers if not serves_repository(one, spec.repositories)),
        open_network="all but forges",
        env=variables,
    )


def for_installing(spec: SandboxSpec, redactor: Redactor, scratch: Path) -> Access:
    """Return what an agent needs to install packages. Settings files are copied to `scratch`."""
    if not spec.is_loose:
        return Access()
    indexes = Indexes.of_user(confined=True)
    redactor.add(indexes.secrets)
    return indexes.for_agent(spec.repositories, scratch)


def users_variables() -> dict[str, str]:
    """Return the user's variables, less those that would lead to what a sandbox hides."""
    kept = {}
    for name, value in user_environment().items():
        if _OF_THE_SANDBOX.fullmatch(name) or name in CA_VARIABLES:
            continue
        if _OF_A_TOOLS_STATE.fullmatch(name) and os.path.isabs(value):
            continue
        kept[name] = value
    return kept


def local_servers(text: str, variables: Mapping[str, str]) -> tuple[str, ...]:
    """Return the host's servers that these may name, for clients that do not use the proxy.

    A port on which nothing listens stays free, since the command may start that server itself.
    """
    ports = ports_in(text)
    for name, value in variables.items():
        ports |= ports_in(value) if "PORT" in name else set(map(int, _LOCAL_URL.findall(value)))
    return tuple(f"localhost:{port}" for port in sorted(ports) if _is_taken(port))


def ports_in(text: str) -> set[int]:
    """Return the numbers in a text that may be ports."""
    return set(map(int, _MAY_BE_A_PORT.findall(text)))


def _text_of(files: Iterable[Path]) -> str:
    small = [file for file in files if file.is_file() and file.stat().st_size < _LARGEST_SCRIPT]
    return "".join(f"\n{file.read_text(errors='replace')}" for file in small)


def _is_taken(port: int) -> bool:
    if not 1024 <= port <= 65535:
        return False
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return True
    return False
