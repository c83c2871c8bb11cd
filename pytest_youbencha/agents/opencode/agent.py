"""How opencode is launched."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_youbencha.agents.base import Job
from pytest_youbencha.agents.cli import Call, CliAgent, CliConfig, option
from pytest_youbencha.agents.cli_folder import CliFolder
from pytest_youbencha.agents.credentials import host_of, secrets_in
from pytest_youbencha.agents.events import EventParser
from pytest_youbencha.agents.jsonvalue import Json, merged, read_settings
from pytest_youbencha.agents.opencode.events import DATABASE, OpencodeEvents
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.trial import Pin

_PROVIDERS = {
    "anthropic": (["ANTHROPIC_API_KEY"], ["api.anthropic.com"]),
    "openai": (["OPENAI_API_KEY"], ["api.openai.com", "chatgpt.com", "auth.openai.com"]),
    "google": (
        ["GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY"],
        ["generativelanguage.googleapis.com"],
    ),
    "opencode": (["OPENCODE_API_KEY"], ["opencode.ai"]),
    "openrouter": (["OPENROUTER_API_KEY"], ["openrouter.ai"]),
    "deepseek": (["DEEPSEEK_API_KEY"], ["api.deepseek.com"]),
    "groq": (["GROQ_API_KEY"], ["api.groq.com"]),
    "mistral": (["MISTRAL_API_KEY"], ["api.mistral.ai"]),
    "xai": (["XAI_API_KEY"], ["api.x.ai"]),
}
_JUDGE = "youbencha-judge"
_READ_ONLY = {"*": "deny", "read": "allow", "grep": "allow", "glob": "allow"}
_UNATTENDED = {"share": "disabled", "autoupdate": False, "snapshot": False}
_NO_DOWNLOADS = {
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
}
_VARIABLE = re.compile(r"\{env:(\w+)\}")


class Opencode(CliAgent):
    name = "opencode"
    Config = CliConfig
    has_effort = True
    definition_folders = (".opencode/agents", ".opencode/agent")

    executable = "opencode"
    npm_package = "opencode-ai"
    credential_variables = tuple(name for names, _ in _PROVIDERS.values() for name in names)
    setting_variables = ("OPENCODE_DISABLE_*", "npm_config_offline")
    folder = CliFolder(".local/share", "XDG_DATA_HOME", "opencode/auth.json")
    login_command = "opencode auth login"

    def get_ready(self, folder: Path, deadline: Deadline, pin: Pin) -> None:
        if self.model and "/" not in self.model:
            raise ConfigError(f"opencode needs the provider too: write PROVIDER/{self.model}")
        super().get_ready(folder, deadline, pin)

    @property
    def _inline_config(self) -> dict[str, Any]:
        return Json.parse_settings(self.environment.get("OPENCODE_CONFIG_CONTENT", "")).mapping

    @property
    def _user_config(self) -> Json:
        env = self.environment
        folder = Path(env.get("XDG_CONFIG_HOME", Path.home() / ".config"), "opencode")
        files = [folder / name for name in ("config.json", "opencode.json", "opencode.jsonc")]
        files += [Path(env["OPENCODE_CONFIG"])] if "OPENCODE_CONFIG" in env else []
        return Json(merged(*(read_settings(file).mapping for file in files), self._inline_config))

    @property
    def _provider_id(self) -> str:
        return (self.model or self._user_config["model"].text).partition("/")[0]

    @property
    def _provider(self) -> Json:
        return self._user_config["provider"][self._provider_id]

    def accepted_credentials(self) -> Sequence[str]:
        if not self._provider_id:
            return self.credential_variables
        named = [*_VARIABLE.findall(json.dumps(self._provider.value))]
        named += [name.text for name in self._provider["env"]]
        usual = [re.sub(r"\W", "_", self._provider_id).upper() + "_API_KEY"]
        return [*_PROVIDERS.get(self._provider_id, (usual, []))[0], *named]

    def secrets(self) -> list[str]:
        written = secrets_in(self._user_config["provider"].value)
        return [*super().secrets(), *(text for text in written if not text.startswith("{"))]

    def hosts(self) -> list[str]:
        if url := self._provider["options"]["baseURL"].text:
            return [host_of(_VARIABLE.sub(lambda name: self.environment.get(name[1], ""), url))]
        if not self._provider_id:
            raise ConfigError("in a sandbox opencode needs a model, which says what it may reach")
        return [f"{host}:443" for host in _PROVIDERS.get(self._provider_id, ([], []))[1]]

    def call(self, job: Job) -> Call:
        agent = _JUDGE if job.read_only else self.named_agent(job)
        args = [
            # Without a title it asks a model for one.
            *("run", "--format", "json", "--title", "youbencha"),
            *("--print-logs", "--log-level", "ERROR"),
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
        if job.sandbox.isolated:
            env |= _NO_DOWNLOADS
        if (job.sandbox.isolated or self.spec.credential_file) and (
            logins := self._stored_logins()
        ):
            env["OPENCODE_AUTH_CONTENT"] = json.dumps(logins)
        return Call(args, env)

    def _config_for(self, agent: str | None, job: Job) -> dict[str, Any]:
        config = dict(_UNATTENDED)
        if agent:
            # With only the option, an unknown agent is a warning and the default one runs.
            config["default_agent"] = agent
        if job.read_only:
            outside = {f"{job.sandbox.inside(folder)}/*": "allow" for folder in job.writable}
            permission = {**_READ_ONLY, "external_directory": {"*": "deny", **outside}}
            judge = {"mode": "primary", "permission": permission}
            config |= {"agent": {_JUDGE: judge}, "lsp": False, "formatter": False}
        connection = {}
        if job.sandbox.isolated:
            connection = {"model": self._user_config["model"].text} if not self.model else {}
            if self._provider:
                config["provider"] = {self._provider_id: self._provider.value}
        return merged(self._inline_config, connection, config)

    def login_file(self) -> Path | None:
        """The file holds the logins of all providers. The one in use goes in by a variable."""
        return None

    def parser(self, job: Job) -> EventParser:
        logged_in = bool(self._provider or self.credentials().variables or self._stored_logins())
        return OpencodeEvents(job.prompt, job.scratch, logged_in=logged_in)

    def _stored_logins(self) -> dict[str, Any]:
        file = self.credentials().file
        logins = read_settings(file).mapping if file else {}
        return {name: login for name, login in logins.items() if self._provider_id in (name, "")}
