"""How Google's Gemini CLI is launched."""

import json
from typing import Any

from pytest_youbencha.agents.base import Job
from pytest_youbencha.agents.cli import (
    Call,
    CliAgent,
    CliConfig,
    MaxTurns,
    folder_options,
    option,
)
from pytest_youbencha.agents.cli_folder import CliFolder
from pytest_youbencha.agents.credentials import host_of
from pytest_youbencha.agents.events import EventParser
from pytest_youbencha.agents.gemini.events import GeminiEvents
from pytest_youbencha.agents.jsonvalue import Json, merged, read_settings
from pytest_youbencha.core.folders import write_atomically

_UNATTENDED = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
}
_AS_JUDGE = {
    "hooksConfig": {"enabled": False},
    "advanced": {"ignoreLocalEnv": True},
    "context": {"fileFiltering": {"respectGitIgnore": False}},
}
_READING_TOOLS = ["read_file", "read_many_files", "list_directory", "glob", "grep_search"]
_WEB_TOOLS = ["google_web_search", "web_fetch"]
_KEY, _VERTEX, _ACCOUNT = "gemini-api-key", "vertex-ai", "oauth-personal"


class GeminiConfig(CliConfig):
    max_turns: MaxTurns = None


class Gemini(CliAgent):
    name = "gemini-cli"
    Config = GeminiConfig
    config: GeminiConfig

    executable = "gemini"
    npm_package = "@google/gemini-cli"
    credential_variables = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    setting_variables = (
        "GEMINI_MODEL",
        "GEMINI_CLI_CUSTOM_HEADERS",
        "GOOGLE_CLOUD_LOCATION",
        "GOOGLE_CLOUD_PROJECT*",
        "GOOGLE_GENAI_*",
        "GOOGLE_*_BASE_URL",
    )
    folder = CliFolder(
        ".gemini",
        "GEMINI_CLI_HOME",
        "oauth_creds.json",
        sessions="tmp",
        moves_home=True,
        unshared=("history", "projects.json"),
    )
    login_command = "gemini"

    @property
    def _user_settings(self) -> Json:
        return read_settings(self.home / "settings.json")

    def _auth_type(self) -> str | None:
        """Gemini CLI does not work this out when a base URL is set."""
        chosen, selected = (
            self.credentials(),
            self._user_settings["security"]["auth"]["selectedType"],
        )
        if chosen.file and self.spec.credential_file:
            return _ACCOUNT
        if self.environment.get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
            return _VERTEX
        if chosen.variables:
            return _KEY if chosen.variables[0] == "GEMINI_API_KEY" else selected.text or _VERTEX
        return selected.text or (_ACCOUNT if chosen.file else None)

    def hosts(self) -> list[str]:
        env, kind = self.environment, self._auth_type()
        if kind == _ACCOUNT:
            return [f"{name}.googleapis.com:443" for name in ("cloudcode-pa", "oauth2", "www")]
        if kind == _VERTEX:
            region = env.get("GOOGLE_CLOUD_LOCATION", "global")
            regional = f"https://{region}-aiplatform.googleapis.com".replace("global-", "")
            url = env.get("GOOGLE_VERTEX_BASE_URL", regional)
            return [host_of(url), "aiplatform.googleapis.com:443", "oauth2.googleapis.com:443"]
        url = env.get("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com")
        return [host_of(url)]

    def call(self, job: Job) -> Call:
        args = [
            *("--output-format", "stream-json", "--skip-trust"),
            *option("--model", self.model),
            *folder_options("--include-directories", job),
            *_policy(job),
        ]
        files = {"settings.json": json.dumps(self._settings_for(job))}
        env = {"NO_BROWSER": "true", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        if not job.read_only:
            return Call([*args, "--approval-mode", "yolo"], env, settings=files)
        # It runs only in a folder that it trusts, and obeys that folder's hooks and settings.
        tree, elsewhere = job.sandbox.inside(job.tree), job.scratch / "judge"
        elsewhere.mkdir()
        args += [
            "--approval-mode",
            "default",
            "--extensions",
            "none",
            "--include-directories",
            tree,
        ]
        prompt = f"The project is in {tree}. Paths below start there.\n\n{job.prompt}"
        return Call(args, env, settings=files, cwd=elsewhere, stdin=prompt)

    def _settings_for(self, job: Job) -> dict[str, Any]:
        user = self._user_settings
        settings = user.mapping
        if job.sandbox.isolated or job.read_only:
            settings = {key: user[key].value for key in ("general", "model") if user[key]}
        return merged(
            settings,
            _UNATTENDED,
            _AS_JUDGE if job.read_only else {},
            {"security": {"auth": {"selectedType": kind}}} if (kind := self._auth_type()) else {},
            {"model": {"maxSessionTurns": self.config.max_turns}} if self.config.max_turns else {},
        )

    def parser(self, job: Job) -> EventParser:
        return GeminiEvents(job.prompt, self.folder.sessions_of_call(self.home, job.scratch))


def _policy(job: Job) -> list[str]:
    """No approval mode is read-only: the model may leave plan mode by itself."""
    if job.read_only:
        rules = [(_READING_TOOLS, "allow", 999), ("*", "deny", 998)]
    elif job.sandbox.isolated:
        # The API runs these, so the sandbox's proxy could not stop them.
        rules = [(_WEB_TOOLS, "deny", 999)]
    else:
        return []
    path = job.scratch / "policy.toml"
    rule = '[[rule]]\ntoolName = {}\ndecision = "{}"\npriority = {}\n'
    write_atomically(path, "".join(rule.format(json.dumps(n), *rest) for n, *rest in rules))
    return option("--policy", job.sandbox.inside(path))
