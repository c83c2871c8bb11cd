"""How Copilot CLI is logged in: to GitHub, or to the user's own model provider."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_youbencha.agents import keychain
from pytest_youbencha.agents.cli_folder import CliFolder
from pytest_youbencha.agents.jsonvalue import Json, read_settings
from pytest_youbencha.agents.login import Credentials, Login, RunCli, host_of, tokens_in
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError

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
        github = self._github
        models = "*.githubcopilot.com" if github == "github.com" else f"copilot-api.{github}"
        return [self.github_api, f"{models}:443"]

    @property
    def github_api(self) -> str:
        return f"api.{self._github}:443"

    def from_keychain(self, deadline: Deadline, run_cli: RunCli) -> dict[str, str]:
        """Look where Copilot looks if it has no variable: in the keychain, and then at `gh`."""
        chosen, user = self.credentials(), self.account()
        if self.provider_url or chosen.variables or (chosen.file and tokens_in(chosen.file)):
            return {}
        if user:
            token = keychain.password("copilot-cli", f"https://{self._github}:{user}", deadline)
        else:
            token = keychain.output_of(["gh", "auth", "token", "-h", self._github], deadline)
        if user and not token:
            raise TrialError(
                Failure.LOGIN,
                f"Copilot's login for {user} could not be read from the system's keychain. Unlock "
                f"it, install secret-tool on Linux, or set COPILOT_GITHUB_TOKEN",
            )
        return {"COPILOT_GITHUB_TOKEN": token, "COPILOT_GH_HOST": self._github} if token else {}

    @property
    def _github(self) -> str:
        env = self.environment
        exported = env.get("COPILOT_GH_HOST") or env.get("GH_HOST", "github.com")
        return (self._user["host"].text or exported).rpartition("://")[2].strip("/")

    def account(self) -> str | None:
        return self._user["login"].text or None

    @property
    def _user(self) -> Json:
        """A stored login belongs to the host that `copilot login --host` was given."""
        file = self.credentials().file
        config = read_settings(file) if file else Json()
        return config["lastLoggedInUser"] or config["last_logged_in_user"]
