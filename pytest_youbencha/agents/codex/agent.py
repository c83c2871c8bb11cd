"""How OpenAI's Codex CLI is launched."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_youbencha.agents.base import Job
from pytest_youbencha.agents.cli import (
    Call,
    CliAgent,
    CliConfig,
    ProjectDoc,
    folder_options,
    option,
)
from pytest_youbencha.agents.cli_folder import CliFolder
from pytest_youbencha.agents.codex.events import CodexEvents
from pytest_youbencha.agents.credentials import host_of, secrets_in
from pytest_youbencha.agents.events import EventParser
from pytest_youbencha.agents.file_tools import FileTools, FileToolServer
from pytest_youbencha.agents.jsonvalue import Json, read_settings, read_text
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.results.transcript import AgentResult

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
_CONNECTION_KEYS = ("model", "model_provider", "openai_base_url", "chatgpt_base_url")


class CodexConfig(CliConfig):
    project_doc: ProjectDoc = "default"


class Codex(CliAgent):
    name = "codex"
    Config = CodexConfig
    config: CodexConfig
    has_effort = True

    executable = "codex"
    npm_package = "@openai/codex"
    credential_variables = ("CODEX_API_KEY", "OPENAI_API_KEY")
    folder = CliFolder(".codex", "CODEX_HOME", "auth.json", sessions="sessions")
    login_command = "codex login"

    def run(self, job: Job) -> AgentResult:
        if not job.read_only:
            return super().run(job)
        # Codex reads files only through its shell, which a judge must not have.
        with FileToolServer(FileTools((job.tree, *job.writable), job.sandbox)) as server:
            env = {**job.env, _FILE_TOOLS: server.url}
            if not job.sandbox.isolated:
                direct = self.environment.get("NO_PROXY") or self.environment.get("no_proxy", "")
                env |= dict.fromkeys(("NO_PROXY", "no_proxy"), f"127.0.0.1,{direct}".rstrip(","))
            return super().run(replace(job, env=env))

    @property
    def _user_config(self) -> Json:
        path = self.home / "config.toml"
        try:
            return Json(tomllib.loads(read_text(path)))
        except tomllib.TOMLDecodeError as error:
            raise ConfigError(f"{path} is not valid TOML: {error}") from None

    @property
    def _provider(self) -> Json:
        """The user's own provider, if they have selected one."""
        return self._user_config["model_providers"][self._user_config["model_provider"].text]

    @property
    def _base_url(self) -> str | None:
        """Codex no longer reads OPENAI_BASE_URL, and would send a gateway's key to OpenAI.

        The variable may be set for other programs, so a stored login is never sent there unasked.
        """
        stored = self.credentials().file and not self.spec.credential_file
        return None if self._provider or stored else self.environment.get("OPENAI_BASE_URL")

    def accepted_credentials(self) -> Sequence[str]:
        if key := self._provider["env_key"].text:
            return (key,)
        # Codex itself ignores OPENAI_API_KEY, so that one must not displace a login.
        logged_in = self.default_login_file.is_file() and not self.spec.credential_env
        return self.credential_variables[: 1 if logged_in else None]

    def secrets(self) -> list[str]:
        return [*super().secrets(), *secrets_in(self._provider.value)]

    def hosts(self) -> list[str]:
        config, file = self._user_config, self.credentials().file
        url = self._provider["base_url"].text or self._base_url or config["openai_base_url"].text
        if file and read_settings(file)["tokens"]:
            url = url or config["chatgpt_base_url"].text or "https://chatgpt.com"
            return [host_of(url), "auth.openai.com:443"]
        return [host_of(url or "https://api.openai.com")]

    def call(self, job: Job) -> Call:
        settings = self._settings_for(job) | self._base_url_provider()
        args = [
            *("exec", "--json", "--skip-git-repo-check"),
            *option("--model", self.model),
            *(["--ignore-rules"] if job.read_only else folder_options("--add-dir", job)),
            *(f"--config={key}={_toml(value)}" for key, value in settings.items()),
        ]
        env, chosen = self.environment, self.credentials().variables
        headers = self._provider["env_http_headers"].mapping.values()
        passed = {name: env[name] for name in map(str, headers) if name in env}
        if chosen and not self._provider["env_key"]:
            passed["CODEX_API_KEY"] = env[chosen[0]]
        hosts = [host_of(job.env[_FILE_TOOLS])] if job.read_only else []
        return Call(args, passed, settings=self._connection_file(job), hosts=hosts)

    def _settings_for(self, job: Job) -> dict[str, Any]:
        # Codex's own sandbox cannot start in many containers, and then every command fails.
        settings: dict[str, Any] = {**_UNATTENDED, "sandbox_mode": "danger-full-access"}
        trust = {"trust_level": "untrusted" if job.read_only else "trusted"}
        settings["projects"] = {job.sandbox.inside(job.tree): trust}
        if self.effort:
            settings["model_reasoning_effort"] = self.effort
        if job.read_only or self.config.project_doc == "none":
            settings["project_doc_max_bytes"] = 0
        if job.read_only or job.sandbox.isolated:
            # The API runs the search, so the sandbox's proxy could not stop it.
            settings |= {**_NO_ADD_ONS, "web_search": "disabled"}
        if job.read_only:
            theirs = {} if job.sandbox.isolated else self._user_config["mcp_servers"].mapping
            servers: dict[str, Any] = {name: {"enabled": False} for name in theirs}
            servers["project_files"] = {"url": job.env[_FILE_TOOLS], "required": True}
            settings |= {**_AS_JUDGE, "mcp_servers": servers}
        return settings

    def _base_url_provider(self) -> dict[str, Any]:
        if not self._base_url:
            return {}
        provider = {"name": "OPENAI_BASE_URL", "base_url": self._base_url, "wire_api": "responses"}
        chosen = self.credentials()
        login = {"env_key": "CODEX_API_KEY"} if chosen.variables else {"requires_openai_auth": True}
        selection = {"model_provider": "youbencha", "model_providers.youbencha": provider | login}
        return selection | _NO_ADD_ONS

    def _connection_file(self, job: Job) -> dict[str, str]:
        """Of the user's configuration, only how to reach the model enters a sandbox."""
        config = self._user_config
        kept = {key: config[key].value for key in _CONNECTION_KEYS if config[key]}
        if self._provider:
            kept["model_providers"] = {config["model_provider"].text: self._provider.value}
        if not kept or not job.sandbox.isolated:
            return {}
        return {"config.toml": "".join(f"{key} = {_toml(value)}\n" for key, value in kept.items())}

    def parser(self, job: Job) -> EventParser:
        return CodexEvents(job.prompt, self.folder.sessions_of_call(self.home, job.scratch))


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
