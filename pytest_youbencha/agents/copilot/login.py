"""How Copilot CLI is logged in: to GitHub, or to the user's own model provider."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_youbencha.agents.cli_folder import CliFolder
from pytest_youbencha.agents.credentials import Credentials, host_of
from pytest_youbencha.agents.jsonvalue import Json, read_settings
from pytest_youbencha.agents.login import Login

_GITHUB_TOKENS = ("COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN")
_PROVIDER_KEYS = ("COPILOT_PROVIDER_BEARER_TOKEN", "COPILOT_PROVIDER_API_KEY")


class CopilotLogin(Login):
    credential_variables = (*_GITHUB_TOKENS, *_PROVIDER_KEYS)
    setting_variables = (
        "COPILOT_PROVIDER_*",
        "COPILOT_MODEL",
        "COPILOT_OFFLINE",
        "COPILOT_GH_HOST",
        "GH_HOST",
    )
    folder = CliFolder(".copilot", "COPILOT_HOME", "config.json")
    command = "copilot login"

    @property
    def provider_url(self) -> str | None:
        """The user's own model provider. With one, GitHub is not needed."""
        return self.environment.get("COPILOT_PROVIDER_BASE_URL")

    def accepted_variables(self) -> Sequence[str]:
        return _PROVIDER_KEYS if self.provider_url else _GITHUB_TOKENS

    def credentials(self) -> Credentials:
        chosen = super().credentials()
        return replace(chosen, file=None) if self.provider_url else chosen

    def hosts(self) -> list[str]:
        if self.provider_url:
            return [host_of(self.provider_url)]
        env = self.environment
        exported = env.get("COPILOT_GH_HOST") or env.get("GH_HOST", "github.com")
        github = (self._user["host"].text or exported).rpartition("://")[2].strip("/")
        models = "*.githubcopilot.com" if github == "github.com" else f"copilot-api.{github}"
        return [f"api.{github}:443", f"{models}:443"]

    def account(self) -> str | None:
        return self._user["login"].text or None

    @property
    def _user(self) -> Json:
        """A stored login belongs to the host that `copilot login --host` was given."""
        file = self.credentials().file
        config = read_settings(file) if file else Json()
        return config["lastLoggedInUser"] or config["last_logged_in_user"]
