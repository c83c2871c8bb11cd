"""How opencode is launched."""

import json
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_youbencha.agents import instructions
from pytest_youbencha.agents.base import Job
from pytest_youbencha.agents.cli import FIRST_REQUEST_REFUSED, Call, CliAgent, CliConfig, option
from pytest_youbencha.agents.cli_folder import mirror, private_home
from pytest_youbencha.agents.events import EventParser
from pytest_youbencha.agents.install import NpmPackage
from pytest_youbencha.agents.jsonvalue import Json, merged, read_lines
from pytest_youbencha.agents.mcp import START_SECONDS, servers_in
from pytest_youbencha.agents.opencode.events import (
    DATABASE,
    NO_RIPGREP,
    OpencodeEvents,
    find_ripgrep,
)
from pytest_youbencha.agents.opencode.login import OpencodeLogin
from pytest_youbencha.agents.process import Launch
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError
from pytest_youbencha.core.trial import Pin, SandboxSpec
from pytest_youbencha.sandbox.base import Access

_JUDGE = "youbencha-judge"
_READ_ONLY = {"*": "deny", "read": "allow", "grep": "allow", "glob": "allow"}
_UNATTENDED = {"share": "disabled", "autoupdate": False, "snapshot": False}
_NO_DOWNLOADS = {
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
}
_OWN_FOLDERS = (".agents", ".claude", ".opencode", ".config")
"""opencode finds instructions, skills and settings in these folders of HOME."""
_OWN_VARIABLES = ("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR")
_SERVER_FAILED = re.compile(
    r'timestamp=\S+ level=WARN run=\S+ message="server unavailable" key="?(.+?)"? .*status=(\w+)'
)


class Opencode(CliAgent):
    name = "opencode"
    Config = CliConfig
    has_effort = True
    definition_folders = (".opencode/agents", ".opencode/agent")
    instruction_files = instructions.OPENCODE
    mcp_files = ("opencode.json", "opencode.jsonc", ".opencode/opencode.json")

    package = NpmPackage("opencode-ai", "opencode", oldest="1.17.12", has_install_script=True)
    login_kind = OpencodeLogin
    login: OpencodeLogin

    def get_ready(self, folder: Path, deadline: Deadline, pin: Pin) -> None:
        if self.model and "/" not in self.model:
            raise ConfigError(f"opencode needs the provider too: write PROVIDER/{self.model}")
        super().get_ready(folder, deadline, pin)

    def require_login(self, sandbox: SandboxSpec, deadline: Deadline) -> None:
        super().require_login(sandbox, deadline)
        # An image may have its own.
        if sandbox.backend in ("bubblewrap", "landlock", "seatbelt") and not find_ripgrep():
            raise TrialError(Failure.AGENT_MISSING, NO_RIPGREP)

    def launch(self, job: Job) -> Launch:
        """Show a sandbox the `rg` that opencode has downloaded, if PATH has none."""
        launch, found = super().launch(job), find_ripgrep()
        if not (job.sandbox.confines and found) or shutil.which("rg"):
            return launch
        folder = Path(found).parent
        start = ["sh", "-c", 'PATH="$PATH:$0" exec "$@"', job.sandbox.inside(folder)]
        access = launch.access | Access(readable=(folder,))
        return replace(launch, argv=[*start, *launch.argv], access=access)

    def why_outdated(self, output: Path, sandbox: SandboxSpec) -> str | None:
        first = next(read_lines(output / "stdout.log", output), Json())
        if first["error"]["name"].text == "ContextOverflowError":
            return FIRST_REQUEST_REFUSED
        return None

    def before_launch(self, job: Job) -> None:
        """Refuse an effort that the model lacks, which opencode would ignore."""
        if not (self.effort and self.model):
            return
        args = ["models", self.model.partition("/")[0], "--verbose"]
        _, listing = self.ask(replace(self.call(job), args=args), job)
        found = re.search(rf"^{re.escape(self.model)}\n(\{{.*?\n\}})$", listing, re.M | re.S)
        efforts = Json.parse(found[1])["variants"].value if found else None
        if isinstance(efforts, dict) and self.effort not in efforts:
            remedy = f"Choose from: {', '.join(efforts)}" if efforts else "Remove 'effort'"
            cause = f"opencode has no effort '{self.effort}' for {self.model}. {remedy}"
            raise TrialError(Failure.MODEL, cause)

    def call(self, job: Job) -> Call:
        agent = _JUDGE if job.read_only else self.named_agent(job)
        args = [
            # Without a title it asks a model for one.
            *("run", "--format", "json", "--title", "youbencha"),
            *("--print-logs", "--log-level", "ERROR" if job.read_only else "WARN"),
            "--pure" if job.read_only else "--auto",
            *option("--model", self.model),
            *option("--variant", self.effort),
            *option("--agent", agent),
        ]
        env = {
            "OPENCODE_CONFIG_CONTENT": json.dumps(self._config_for(agent, job)),
            "OPENCODE_DB": f"{job.sandbox.inside(job.scratch)}/{DATABASE}",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "PWD": job.sandbox.inside(job.tree),
        }
        if job.read_only:
            env |= {"OPENCODE_DISABLE_PROJECT_CONFIG": "1", "OPENCODE_DISABLE_EXTERNAL_SKILLS": "1"}
        if job.sandbox.confines:
            env |= _NO_DOWNLOADS
        elif self.variant:
            config_home = private_home(job.scratch) / ".config"
            mirror(self.login.config_home, config_home, ["opencode"])
            env["XDG_CONFIG_HOME"] = str(config_home)
            # Without a hint the login file stays where it is, and is refreshed there.
            return Call(args, env, _OWN_VARIABLES, self._login_files(), hidden=_OWN_FOLDERS)
        return Call(args, env, settings=self._login_files())

    def _login_files(self) -> dict[str, str]:
        """Blank the stored login where it would win over the variable that a hint names."""
        return {self.login.folder.login: "{}"} if self.spec.credential_env else {}

    def _config_for(self, agent: str | None, job: Job) -> dict[str, Any]:
        config: dict[str, Any] = dict(_UNATTENDED)
        if agent:
            # With only the option, an unknown agent is a warning and the default one runs.
            config["default_agent"] = agent
        if job.read_only:
            outside = {f"{job.sandbox.inside(folder)}/*": "allow" for folder in job.writable}
            permission = {**_READ_ONLY, "external_directory": {"*": "deny", **outside}}
            judge = {"mode": "primary", "permission": permission}
            config |= {"agent": {_JUDGE: judge}, "lsp": False, "formatter": False}
        if servers := self.mcp_servers.settings(job.sandbox):
            config["mcp"] = {name: _server(entry) for name, entry in servers.items()}
        login, inline = self.login, self.login.inline_config
        if self.variant:
            inline = {key: inline[key] for key in inline.keys() - {"instructions", "mcp", "skills"}}
        if job.sandbox.confines or self.variant:
            if not self.model and login.user_config["model"]:
                config["model"] = login.user_config["model"].text
            if login.provider:
                config["provider"] = {login.provider_id: login.provider.value}
        return merged(inline, config)

    def parser(self, job: Job) -> EventParser:
        servers = list(self.mcp_servers.names)
        servers += [name for file in self.mcp_files for name in servers_in(job.tree / file)]
        logged_in = self.login.is_logged_in
        return OpencodeEvents(job.prompt, job.scratch, logged_in=logged_in, servers=servers)

    def failed_servers(self, line: str) -> Iterator[tuple[str, str]]:
        if found := _SERVER_FAILED.match(line):
            yield found[1], f"opencode gives its status as '{found[2]}'"


def _server(entry: dict[str, Any]) -> dict[str, Any]:
    common = {"enabled": True, "timeout": START_SECONDS * 1000}
    if "url" in entry:
        remote = {"type": "remote", "url": entry["url"], "headers": entry["headers"]}
        return common | remote | {"oauth": False}
    command = [entry["command"], *entry["args"]]
    return common | {"type": "local", "command": command, "environment": entry["env"]}
