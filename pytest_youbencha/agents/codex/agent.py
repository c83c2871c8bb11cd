"""How OpenAI's Codex CLI is launched."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pytest_youbencha.agents import instructions
from pytest_youbencha.agents.base import Job
from pytest_youbencha.agents.cli import (
    Call,
    CliAgent,
    CliConfig,
    ProjectDoc,
    folder_options,
    option,
)
from pytest_youbencha.agents.codex.events import CodexEvents
from pytest_youbencha.agents.codex.login import CodexLogin, toml_document, toml_value
from pytest_youbencha.agents.events import EventParser
from pytest_youbencha.agents.file_tools import FileTools, FileToolServer
from pytest_youbencha.agents.install import NpmPackage
from pytest_youbencha.agents.login import host_of
from pytest_youbencha.agents.mcp import START_SECONDS
from pytest_youbencha.core.errors import shown
from pytest_youbencha.results.transcript import AgentResult
from pytest_youbencha.sandbox.network.certificates import CA_VARIABLES

_UNATTENDED = {
    "approval_policy": "never",
    "check_for_update_on_startup": False,
    "analytics.enabled": False,
    "features.daemon_auto_start": False,
    "features.daemon_updates": False,
    "features.unbounded_connection_retries": False,
}
_NO_ADD_ONS = {"features.plugins": False, "features.apps": False}
_AS_JUDGE = {
    "sandbox_mode": "read-only",
    "features.shell_tool": False,
    "features.goals": False,
    "features.hooks": False,
    "features.multi_agent": False,
    "features.image_generation": False,
    "notify": [],
}
_FILE_TOOLS = "YB_FILE_TOOLS_URL"
_MODEL_KEYS = ("model_reasoning_effort", "service_tier")
_FOR_SERVERS = (
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("NODE_USE_ENV_PROXY", *CA_VARIABLES),
)
"""Codex passes an MCP server few variables unless it is told to."""
_SERVERS_FAILED = re.compile(r"Error: .*?required MCP servers failed to initialize: (.+?): (.*)")
_RUST_TYPES = re.compile(r"Send message error Transport \[.*?\] error: ")


class CodexConfig(CliConfig):
    project_doc: ProjectDoc = "default"


class Codex(CliAgent):
    name = "codex"
    Config = CodexConfig
    config: CodexConfig
    has_effort = True
    instruction_files = instructions.CODEX
    mcp_files = (".codex/config.toml",)

    package = NpmPackage("@openai/codex", "codex", oldest="0.44.0")
    login_kind = CodexLogin
    login: CodexLogin
    _keeps_own_folder = False

    def run(self, job: Job) -> AgentResult:
        if not job.read_only:
            return super().run(job)
        # Codex reads files only through its shell, which a judge must not have.
        with FileToolServer(FileTools((job.tree, *job.writable), job.sandbox)) as server:
            env = {**job.env, _FILE_TOOLS: server.url}
            if not job.sandbox.confines:
                direct = self.login.environment.get("NO_PROXY") or self.login.environment.get(
                    "no_proxy", ""
                )
                env |= dict.fromkeys(("NO_PROXY", "no_proxy"), f"127.0.0.1,{direct}".rstrip(","))
            return super().run(replace(job, env=env))

    def call(self, job: Job) -> Call:
        login = self.login
        settings, own = self._settings_for(job) | self._base_url_provider(), self._own_config(job)
        args = [
            *("exec", "--json", "--skip-git-repo-check"),
            *option("--model", self.model),
            *(["--ignore-rules"] if job.read_only else folder_options("--add-dir", job)),
        ]
        files, shared = {}, None
        self._keeps_own_folder = (
            login.is_in_keyring and not job.sandbox.confines and bool(self.variant)
        )
        if own is not None and self._keeps_own_folder:
            args.append("--ignore-user-config")
            settings = own | {"cli_auth_credentials_store": "auto"} | settings
        elif own is not None:
            files, shared = {"config.toml": toml_document(own)}, (".env",)
        args += [f"--config={key}={toml_value(value)}" for key, value in settings.items()]
        env, chosen = login.environment, login.credentials().variables
        headers = login.provider["env_http_headers"].mapping.values()
        passed = {name: env[name] for name in map(str, headers) if name in env}
        if chosen and not login.provider["env_key"]:
            passed["CODEX_API_KEY"] = env[chosen[0]]
        return Call(
            args,
            passed,
            settings=files,
            shared=shared,
            hidden=(".agents",) if self.variant else (),
            hosts=[host_of(job.env[_FILE_TOOLS])] if job.read_only else [],
        )

    def _settings_for(self, job: Job) -> dict[str, Any]:
        # Codex's own sandbox cannot start in many containers, and then every command fails.
        settings: dict[str, Any] = {**_UNATTENDED, "sandbox_mode": "danger-full-access"}
        trust = {"trust_level": "untrusted" if job.read_only else "trusted"}
        settings["projects"] = {job.sandbox.inside(job.tree): trust}
        if self.effort:
            settings["model_reasoning_effort"] = self.effort
        if job.read_only or self.config.project_doc == "none":
            settings["project_doc_max_bytes"] = 0
        if self.variant:
            # An account's plugins and apps are the user's own too.
            settings |= _NO_ADD_ONS
            copied = set(self.required_servers(job)) - set(self.mcp_servers.names)
            settings |= {f"mcp_servers.{name}.required": True for name in sorted(copied)}
        if job.read_only or job.sandbox.confines:
            # The API runs the search, so the sandbox's proxy could not stop it.
            settings |= {**_NO_ADD_ONS, "web_search": "disabled"}
        if job.read_only:
            theirs = {} if job.sandbox.confines else self.login.user_config["mcp_servers"].mapping
            servers: dict[str, Any] = {name: {"enabled": False} for name in theirs}
            servers["project_files"] = {"url": job.env[_FILE_TOOLS], "required": True}
            settings |= {**_AS_JUDGE, "mcp_servers": servers}
        return settings

    def _base_url_provider(self) -> dict[str, Any]:
        if not self.login.base_url:
            return {}
        provider = {
            "name": "OPENAI_BASE_URL",
            "base_url": self.login.base_url,
            "wire_api": "responses",
        }
        chosen = self.login.credentials()
        login = {"env_key": "CODEX_API_KEY"} if chosen.variables else {"requires_openai_auth": True}
        selection = {"model_provider": "youbencha", "model_providers.youbencha": provider | login}
        return selection | _NO_ADD_ONS

    def _own_config(self, job: Job) -> dict[str, Any] | None:
        """Return what replaces the user's configuration, in a sandbox and under a variant."""
        if not (job.sandbox.confines or self.variant):
            return None
        config, user = self.login.connection, self.login.user_config
        if not job.sandbox.confines:
            config |= {key: user[key].value for key in _MODEL_KEYS if user[key]}
        if servers := self.mcp_servers.settings(job.sandbox):
            config["mcp_servers"] = {name: _server(entry) for name, entry in servers.items()}
        return config

    def failed_servers(self, line: str) -> Iterator[tuple[str, str]]:
        if found := _SERVERS_FAILED.match(line):
            yield found[1], _RUST_TYPES.sub("", found[2])

    def warnings(self, result: AgentResult) -> list[str]:
        found, home = super().warnings(result), self.login.home
        if self._keeps_own_folder:
            own = [*home.glob("AGENTS*.md"), *home.glob("skills/[!.]*")]
            found += [
                f"Codex read your own {shown(path)}, because a login in the keyring works only "
                f"with your own folder. Set CODEX_API_KEY, or store the login in a file."
                for path in sorted(own)
            ]
        return found

    def parser(self, job: Job) -> EventParser:
        return CodexEvents(
            job.prompt, self.login.folder.sessions_of_call(self.login.home, job.scratch)
        )


def _server(entry: dict[str, Any]) -> dict[str, Any]:
    common = {"required": True, "startup_timeout_sec": START_SECONDS}
    if "url" in entry:
        return common | {"url": entry["url"], "http_headers": entry["headers"]}
    program = {key: entry[key] for key in ("command", "args", "env")}
    return common | program | {"env_vars": list(_FOR_SERVERS)}
