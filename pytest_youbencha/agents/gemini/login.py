"""How Gemini CLI is logged in: with a key, a Google account or Vertex AI."""

from pathlib import Path

from pytest_youbencha.agents import google_cloud
from pytest_youbencha.agents.cli_folder import CliFolder
from pytest_youbencha.agents.jsonvalue import Json, read_settings
from pytest_youbencha.agents.login import Credentials, Login, host_of, read_dotenv
from pytest_youbencha.core.trial import SandboxSpec

_KEY, _VERTEX, _ACCOUNT = "gemini-api-key", "vertex-ai", "oauth-personal"


class GeminiLogin(Login):
    credential_variables = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    setting_variables = (
        "GEMINI_MODEL",
        "GEMINI_CLI_CUSTOM_HEADERS",
        "GOOGLE_CLOUD_LOCATION",
        "GOOGLE_CLOUD_PROJECT*",
        "GOOGLE_GENAI_*",
        "GOOGLE_*_BASE_URL",
        "METADATA_SERVER_DETECTION",
    )
    folder = CliFolder(
        ".gemini",
        "GEMINI_CLI_HOME",
        "oauth_creds.json",
        sessions="tmp",
        moves_home=True,
        unshared=("history", "projects.json"),
    )
    command = "gemini"

    @property
    def environment(self) -> dict[str, str]:
        files = (folder / ".env" for folder in (self.home, self.home.parent))
        return next((read_dotenv(file) for file in files if file.is_file()), {}) | self.exported

    @property
    def user_settings(self) -> Json:
        return read_settings(self.home / "settings.json")

    @property
    def auth_type(self) -> str | None:
        """A hint wins, then the user's choice. Gemini CLI does not guess when a base URL is set."""
        if self.spec.credential_file:
            return _ACCOUNT
        if self._selected and not self.spec.credential_env:
            return self._selected
        chosen = self.credentials()
        if self.environment.get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
            return _VERTEX
        if chosen.variables:
            return _KEY if chosen.variables[0] == "GEMINI_API_KEY" else _VERTEX
        return _ACCOUNT if chosen.file else None

    def credentials(self) -> Credentials:
        chosen = super().credentials()
        if not self._selected or self.spec.credential_env or self.spec.credential_file:
            return chosen
        if self._selected == _ACCOUNT:
            return Credentials(file=self.default_file if self.default_file.is_file() else None)
        if self._selected == _VERTEX:
            return Credentials(tuple(name for name in chosen.variables if name != "GEMINI_API_KEY"))
        return Credentials(chosen.variables)

    def key_files(self) -> dict[str, Path]:
        return google_cloud.key_files(self.environment) if self.auth_type == _VERTEX else {}

    def why_not_in(self, sandbox: SandboxSpec) -> str | None:
        chosen, kind = self.credentials(), self.auth_type
        if chosen.variables or chosen.file or self.key_files() or not kind:
            return None
        if kind == _VERTEX:
            return google_cloud.NO_KEY_FILE
        return (
            f"Gemini CLI's settings select {kind}, and no variable or file holds that login. One "
            f"in the system's keychain, or a cloud machine's own, does not enter a sandbox. "
            f"{self.ways_to_log_in()}"
        )

    def hosts(self) -> list[str]:
        env, kind = self.environment, self.auth_type
        if kind == _ACCOUNT:
            return [f"{name}.googleapis.com:443" for name in ("cloudcode-pa", "oauth2", "www")]
        if kind == _VERTEX:
            regional = google_cloud.vertex_url(env.get("GOOGLE_CLOUD_LOCATION", "global"))
            url = env.get("GOOGLE_VERTEX_BASE_URL", regional)
            return [host_of(url), "aiplatform.googleapis.com:443", *google_cloud.token_hosts(env)]
        url = env.get("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com")
        return [host_of(url)]

    def account(self) -> str | None:
        if self.auth_type != _ACCOUNT or self.spec.credential_file:
            return None
        return read_settings(self.home / "google_accounts.json")["active"].text or None

    def ways_to_log_in(self) -> str:
        if self._selected == _ACCOUNT:
            return "Your settings select a Google login, not a key. Run `gemini` to log in"
        return super().ways_to_log_in()

    @property
    def _selected(self) -> str:
        return self.user_settings["security"]["auth"]["selectedType"].text
