"""How opencode is logged in to the provider of its model."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_youbencha.agents.cli_folder import CliFolder
from pytest_youbencha.agents.jsonvalue import Json, merged, read_settings, read_text
from pytest_youbencha.agents.login import Credentials, Login, host_of, secrets_in
from pytest_youbencha.agents.subscription import Subscription, TokenFields, claims_of
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.trial import SandboxSpec

_PROVIDERS = {
    "anthropic": (["ANTHROPIC_API_KEY"], ["api.anthropic.com"]),
    "openai": (["OPENAI_API_KEY"], ["api.openai.com", "chatgpt.com"]),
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
_TOKENS = TokenFields("access", "refresh", "expires")
_NO_MODEL = "youbencha-renews-the-login"
_FILE = re.compile(r"\{file:([^}]+)\}")
_VARIABLE = re.compile(r"\{env:(\w+)\}")


class OpencodeLogin(Login):
    credential_variables = tuple(name for names, _ in _PROVIDERS.values() for name in names)
    setting_variables = ("OPENCODE_DISABLE_*", "npm_config_offline")
    folder = CliFolder(".local/share", "XDG_DATA_HOME", "opencode/auth.json")
    command = "opencode auth login"

    @property
    def config_home(self) -> Path:
        return Path(self.environment.get("XDG_CONFIG_HOME", Path.home() / ".config"))

    @property
    def inline_config(self) -> dict[str, Any]:
        return Json.parse_settings(self.environment.get("OPENCODE_CONFIG_CONTENT", "")).mapping

    @property
    def user_config(self) -> Json:
        names = ("config.json", "opencode.json", "opencode.jsonc")
        files = [self.config_home / "opencode" / name for name in names]
        if named := self.environment.get("OPENCODE_CONFIG"):
            files.append(Path(named))
        return Json(merged(*(read_settings(file).mapping for file in files), self.inline_config))

    @property
    def provider_id(self) -> str:
        return (self.spec.model or self.user_config["model"].text).partition("/")[0]

    @property
    def provider(self) -> Json:
        """The user's entry for the provider, with the files that it names filled in."""

        def content(named: re.Match[str]) -> str:
            file = self.config_home / "opencode" / Path(named[1]).expanduser()
            return json.dumps(read_text(file).strip())[1:-1]

        written = json.dumps(self.user_config["provider"][self.provider_id].value)
        return Json.parse(_FILE.sub(content, written))

    @property
    def is_logged_in(self) -> bool:
        chosen = self.credentials()
        return bool(self.provider or chosen.variables or self._logins_in(chosen.file))

    def accepted_variables(self) -> Sequence[str]:
        if not self.provider_id:
            return self.credential_variables
        named = [*self._variables_in_config, *(name.text for name in self.provider["env"])]
        usual = [re.sub(r"\W", "_", self.provider_id).upper() + "_API_KEY"]
        return [*_PROVIDERS.get(self.provider_id, (usual, []))[0], *named]

    def credentials(self) -> Credentials:
        """Unlike the other CLIs, opencode prefers a stored login to a variable."""
        chosen = super().credentials()
        has_hint = self.spec.credential_env or self.spec.credential_file
        if has_hint or not self.provider_id or not self._logins_in(self.default_file):
            return chosen
        needed = tuple(name for name in chosen.variables if name in self._variables_in_config)
        return Credentials(needed, self.default_file)

    def subscriptions(self) -> list[Subscription]:
        file = self.credentials().file
        found = [
            self._subscription(file, provider)
            for provider, login in self._logins_in(file).items()
            # A GitHub token is stored as its own refresh token, and never expires.
            if file and login["type"].text == "oauth" and login["expires"]
        ]
        return [subscription for subscription in found if subscription.can_expire]

    def private_copy(self) -> str | None:
        """Return the login of the provider in use, from the file that holds all."""
        logins = self._logins_in(self.credentials().file)
        copy = {provider: login.value for provider, login in logins.items()}
        for subscription in self.subscriptions():
            copy |= subscription.without_refresh_token()
        return json.dumps(copy)

    def hosts(self) -> list[str]:
        if url := self.provider["options"]["baseURL"].text:
            return [host_of(_VARIABLE.sub(lambda name: self.environment.get(name[1], ""), url))]
        if not self.provider_id:
            raise ConfigError("in a sandbox opencode needs a model, which says what it may reach")
        if self.provider_id == "github-copilot":
            return ["*.githubcopilot.com:443"]
        return [f"{host}:443" for host in _PROVIDERS.get(self.provider_id, ([], []))[1]]

    def why_not_in(self, sandbox: SandboxSpec) -> str | None:
        if self.hosts() or sandbox.allow_hosts or self.spec.allow_hosts:
            return None
        return (
            f"the host of opencode's provider '{self.provider_id}' is not known, so a sandbox "
            f"would refuse it. Add it to allow_hosts, and any variable of its login to pass_env"
        )

    def account(self) -> str | None:
        for subscription in self.subscriptions():
            claims = claims_of(subscription.access_token)
            email = claims["email"] or claims["https://api.openai.com/profile"]["email"]
            return email.text or None
        return None

    def secrets(self) -> list[str]:
        written = [
            *secrets_in(self.user_config["provider"].value),
            *secrets_in(self.provider.value),
        ]
        return [*super().secrets(), *(text for text in written if not text.startswith("{"))]

    @property
    def _variables_in_config(self) -> list[str]:
        return _VARIABLE.findall(json.dumps(self.provider.value))

    def _logins_in(self, file: Path | None) -> dict[str, Json]:
        logins = read_settings(file).items() if file else []
        return {name: login for name, login in logins if self.provider_id in (name, "")}

    def _subscription(self, file: Path, provider: str) -> Subscription:
        """Describe a subscription, which a request for a model that does not exist renews."""
        config = {
            "provider": {provider: {"models": {_NO_MODEL: {}}}},
            "mcp": {name: {"enabled": False} for name in self.user_config["mcp"].mapping},
            "autoupdate": False,
        }
        return Subscription(
            file,
            provider,
            _TOKENS,
            place=f"{self.folder.name}/{self.folder.login}",
            remedy=f"Run `{self.command}`.",
            renewal_args=("run", "--title", "login", "--model", f"{provider}/{_NO_MODEL}", "hi"),
            renewal_env={
                "OPENCODE_CONFIG_CONTENT": json.dumps(merged(self.inline_config, config)),
                "OPENCODE_DISABLE_PROJECT_CONFIG": "1",
            },
        )
