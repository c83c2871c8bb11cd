"""Finds what a sandbox withheld from a command that failed, and the key that would admit it."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from pytest_youbencha.core.words import some
from pytest_youbencha.sandbox import auto, toolchains
from pytest_youbencha.sandbox.base import Access, Sandbox
from pytest_youbencha.sandbox.network.hosts import HostRule, is_forge

_END_OF_LOG_BYTES = 1 << 20
_OF_EVERY_SHELL = {"CI", "LOGNAME", "SHELL", "SHLVL", "TERM", "USER", "_"}
_NO_DNS = re.compile(
    r"name resolution|Name or service not known|Could not resolve host|\bENOTFOUND|EAI_AGAIN"
    r"|UnknownHostException|no such host|nodename nor servname",
    re.IGNORECASE,
)
_NAME = re.compile(r"\b[A-Z][A-Z0-9_]+\b")
_READS_A_VARIABLE = re.compile(r"(?i:env(?:iron)?)(?:\.get|::var)?\W{1,3}([A-Z][A-Z0-9_]+)\b")
_NOT_CONNECTED = re.compile(r"(?im)^.*(?:refused|connect).*$")


def hosts(sandbox: Sandbox, refused_before: Counter[str], log: Path, remedy: str) -> list[str]:
    """Return a line on each kind of connection that failed. `remedy` names the key for hosts."""
    if not sandbox.confines:
        return []
    output = _end_of(log)
    refused = list(sandbox.refused_hosts() - refused_before)
    if not refused:
        # A client that ignores the proxy may leave no record, and then only its output tells.
        refused = list(auto.local_servers("\n".join(_NOT_CONNECTED.findall(output)), {}))
    forges = [host for host in refused if is_forge(HostRule.parse(host))]
    others = [host for host in refused if host not in forges]
    lines = []
    if others:
        lines.append(f"the sandbox withheld {some(others)}. To admit a host, {remedy}")
    if forges:
        lines.append(
            f"the sandbox withheld {some(forges)}. Fetch from a code forge in a pre-execution "
            f"hook or the tests' `setup`, under `sandbox: auto`"
        )
    if not lines and _NO_DNS.search(output):
        lines.append(
            f"the sandbox has no DNS, so a client must use the proxy in $HTTPS_PROXY. To admit a "
            f"host, {remedy}"
        )
    return lines


def variables(sandbox: Sandbox, log: Path) -> list[str]:
    """Return a line on the user's variables that the output names, and the command lacked."""
    return variables_in(sandbox, _end_of(log))


def variables_in(sandbox: Sandbox, output: str, source: str = "") -> list[str]:
    """Return a line on the withheld variables that `output` names or that `source` reads."""
    names = [*_NAME.findall(output), *_READS_A_VARIABLE.findall(source)]
    if not (lacked := _lacked(sandbox, names)):
        return []
    return [f"the sandbox withheld {some(lacked)}. To admit a variable, add it to `pass_env`"]


def forges_of_setup(refused: Collection[str]) -> list[str]:
    """Return a line on the code forges that the tests' `setup` was refused."""
    if not refused:
        return []
    why = "which gets a code forge only if it needs one without the agent's change"
    return [f"the sandbox withheld {some(refused)} from the setup, {why}"]


def variables_of_setup(sandbox: Sandbox, kept: Access, log: Path) -> list[str]:
    """Return a line on the logins that the output names, and that a hook would have had."""
    names = [name for name in _NAME.findall(_end_of(log)) if name not in kept.env]
    if not (lacked := _lacked(sandbox, names)):
        return []
    remedy = f"To admit a variable, name it there: `export {lacked[0]}`"
    return [f"the sandbox withheld {some(lacked)} from the setup. {remedy}"]


def _lacked(sandbox: Sandbox, names: Collection[str]) -> list[str]:
    if not sandbox.confines:
        return []
    given = {*sandbox.spec.pass_env, *sandbox.additions.variables}
    given |= toolchains.toolchain_variables().keys()
    return sorted((auto.users_variables().keys() - given - _OF_EVERY_SHELL).intersection(names))


def _end_of(log: Path) -> str:
    if not log.is_file():
        return ""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _END_OF_LOG_BYTES))
        return file.read().decode(errors="replace")
