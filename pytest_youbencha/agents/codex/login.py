"""How Codex is logged in, and which provider it calls."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_youbencha.agents.cli_folder import CliFolder
from pytest_youbencha.agents.jsonvalue import Json, read_settings, read_text
from pytest_youbencha.agents.login import Credentials, Login, host_of, read_dotenv, secrets_in
from pytest_youbencha.agents.subscription import Subscription, TokenFields, claims_of
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.trial import SandboxSpec

_TOKENS = TokenFields(
    "access_token", "refresh_token", beside={"last_refresh": "2000-01-01T00:00:00Z"}
)
_LOCAL_PORTS = {"ollama": 11434, "oss": 11434, "lmstudio": 1234}
"""Of the providers that Codex knows by itself."""
_CONNECTION_KEYS = ("model", "model_provider", "openai_base_url", "chatgpt_base_url")


class CodexLogin(Login):
    credential_variables = ("CODEX_API_KEY", "OPENAI_API_KEY")
    setting_variables = ("CODEX_OSS_*",)
    folder = CliFolder(".codex", "CODEX_HOME", "auth.json", sessions="sessions")
    command = "codex login"

    @property
    def environment(self) -> dict[str, str]:
        stored = read_dotenv(self.home / ".env")
        return self.exported | {k: v for k, v in stored.items() if not k.startswith("CODEX_")}

    @property
    def user_config(self) -> Json:
        path = self.home / "config.toml"
        try:
            return Json(tomllib.loads(read_text(path)))
        except tomllib.TOMLDecodeError as error:
            raise ConfigError(f"{path} is not valid TOML: {error}") from None

    @property
    def provider(self) -> Json:
        """The user's own provider, if they have selected one."""
        return self.user_config["model_providers"][self.user_config["model_provider"].text]

    @property
    def connection(self) -> dict[str, Any]:
        """The part of the user's configuration that says how to reach the model."""
        config = self.user_config
        kept = {key: config[key].value for key in _CONNECTION_KEYS if config[key]}
        if self.provider:
            kept["model_providers"] = {config["model_provider"].text: self.provider.value}
        return kept

    @property
    def base_url(self) -> str | None:
        """Codex no longer reads OPENAI_BASE_URL, and would send a gateway's key to OpenAI.

        The variable may be set for other programs, so a stored login is never sent there unasked.
        """
        stored = (self.credentials().file and not self.spec.credential_file) or self.is_in_keyring
        return None if self.provider or stored else self.environment.get("OPENAI_BASE_URL")

    @property
    def is_in_keyring(self) -> bool:
        """Such a login belongs to the path of the user's folder, so no other folder has it."""
        chosen = self.credentials()
        store = self.user_config["cli_auth_credentials_store"].text
        return store in ("keyring", "auto") and not (chosen.variables or chosen.file)

    def accepted_variables(self) -> Sequence[str]:
        if key := self.provider["env_key"].text:
            return (key,)
        # Codex itself ignores OPENAI_API_KEY, so that one must not displace a login.
        logged_in = self.default_file.is_file() and not self.spec.credential_env
        return self.credential_variables[: 1 if logged_in else None]

    def credentials(self) -> Credentials:
        chosen = super().credentials()
        if self.provider and not self.provider["requires_openai_auth"]:
            return replace(chosen, file=None)
        return chosen

    def subscriptions(self) -> list[Subscription]:
        file = self.credentials().file
        if not file:
            return []
        subscription = Subscription(
            file,
            "tokens",
            _TOKENS,
            place=f"{self.folder.name}/{self.folder.login}",
            remedy="Run `codex login`, or set CODEX_API_KEY.",
            renewal_args=("debug", "models"),
            renewal_files={f"{self.folder.name}/config.toml": toml_document(self.connection)},
        )
        return [subscription] if subscription.can_expire else []

    def private_copy(self) -> str | None:
        file = self.credentials().file
        if not file:
            return None
        copy = read_settings(file)
        if not copy["tokens"]:
            return json.dumps(copy.mapping)
        return json.dumps(copy.mapping | {"tokens": copy["tokens"].mapping | {"refresh_token": ""}})

    def settings(self) -> list[str]:
        in_headers = (name.text for _, name in self.provider["env_http_headers"].items())
        return [*super().settings(), *(name for name in in_headers if name in self.environment)]

    def why_not_in(self, sandbox: SandboxSpec) -> str | None:
        provider = self.provider
        if provider["auth"]["command"]:
            return (
                "the provider's `auth.command` cannot run in a sandbox. Export its token, and name "
                "that variable as the provider's `env_key`"
            )
        needs_login = provider["requires_openai_auth"] or not (provider or self._local_url)
        if self.is_in_keyring and needs_login:
            return (
                "Codex keeps its login in the system's keychain, which a sandbox cannot reach. Set "
                'CODEX_API_KEY; or write cli_auth_credentials_store = "file" in config.toml, and '
                "run `codex login`"
            )
        return None

    @property
    def _local_url(self) -> str | None:
        env, port = self.environment, _LOCAL_PORTS.get(self.user_config["model_provider"].text)
        if self.provider or not port:
            return None
        return env.get("CODEX_OSS_BASE_URL", f"http://localhost:{env.get('CODEX_OSS_PORT', port)}")

    def hosts(self) -> list[str]:
        if self._local_url:
            return [host_of(self._local_url)]
        config, file = self.user_config, self.credentials().file
        url = self.provider["base_url"].text or self.base_url or config["openai_base_url"].text
        if not (file and read_settings(file)["tokens"]):
            return [host_of(url or "https://api.openai.com")]
        if url := url or config["chatgpt_base_url"].text:
            return [host_of(url)]
        # chatgpt.com sends a workspace on to the origin of its region.
        return ["chatgpt.com:443", "*.chatgpt.com:443"]

    def account(self) -> str | None:
        file = self.credentials().file
        claims = claims_of(read_settings(file)["tokens"]["id_token"].text) if file else Json()
        return claims["email"].text or None

    def secrets(self) -> list[str]:
        return [*super().secrets(), *secrets_in(self.provider.value)]


def toml_document(settings: Mapping[str, Any]) -> str:
    return "".join(f"{key} = {toml_value(value)}\n" for key, value in settings.items())


def toml_value(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{toml_value(key)} = {toml_value(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
