"""How Claude Code is logged in."""

import hashlib
import json
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_youbencha.agents import google_cloud, keychain
from pytest_youbencha.agents.cli_folder import CliFolder
from pytest_youbencha.agents.jsonvalue import Json, read_settings, read_text
from pytest_youbencha.agents.login import Credentials, Login, RunCli, host_of
from pytest_youbencha.agents.subscription import Subscription, TokenFields
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError, shown
from pytest_youbencha.core.redaction import is_secret
from pytest_youbencha.core.trial import SandboxSpec
from pytest_youbencha.sandbox.processes.environment import user_environment
from pytest_youbencha.sandbox.processes.process import capture

_ENTRY = "claudeAiOauth"
_TOKENS = TokenFields("accessToken", "refreshToken", "expiresAt")
_HELPER_SECONDS = 60
_LONG_CALL_SECONDS = 3600
_USE_A_TOKEN = "Run `claude setup-token`, and export its token as CLAUDE_CODE_OAUTH_TOKEN."
_CLOUD_CREDENTIALS = {
    "BEDROCK": ("AWS_BEARER_TOKEN_BEDROCK",),
    "VERTEX": (),
    "FOUNDRY": ("ANTHROPIC_FOUNDRY_API_KEY",),
}


class ClaudeLogin(Login):
    credential_variables = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")
    setting_variables = (
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_CUSTOM_HEADERS",
        "ANTHROPIC_*MODEL",
        "ANTHROPIC_BEDROCK_*",
        "ANTHROPIC_FOUNDRY_*",
        "ANTHROPIC_VERTEX_*",
        "API_TIMEOUT_MS",
        "AWS_*REGION",
        "AWS_EC2_METADATA_DISABLED",
        "CLAUDE_CODE_DISABLE_*",
        "CLAUDE_CODE_MAX_*",
        "CLAUDE_CODE_SKIP_*_AUTH",
        "CLAUDE_CODE_USE_*",
        "CLOUD_ML_REGION",
        "METADATA_SERVER_DETECTION",
        "VERTEX_REGION_*",
    )
    folder = CliFolder(".claude", "CLAUDE_CONFIG_DIR", ".credentials.json")
    command = "claude auth login"

    @property
    def user_settings(self) -> Json:
        return read_settings(self.home / "settings.json")

    @property
    def stored_variables(self) -> dict[str, str]:
        """The `env` of the user's files, which Claude Code puts over the exported variables."""
        stored = self._state["env"].mapping | self.user_settings["env"].mapping
        return {name: v if isinstance(v, str) else json.dumps(v) for name, v in stored.items()}

    @property
    def environment(self) -> dict[str, str]:
        given = self.exported | self.stored_variables
        return {name: value for name, value in given.items() if value}

    @property
    def cloud(self) -> str | None:
        """The cloud that serves the model in place of Anthropic."""
        env = self.environment
        for name in _CLOUD_CREDENTIALS:
            if env.get(f"CLAUDE_CODE_USE_{name}", "").lower() in ("1", "true", "yes", "on"):
                return name
        return None

    @property
    def key_helper(self) -> str | None:
        """The user's command that prints a key. It wins over a login file."""
        if self.cloud or self.spec.credential_env or self.spec.credential_file:
            return None
        return self.user_settings["apiKeyHelper"].text or None

    @property
    def console_key(self) -> str | None:
        """The key that logging in with a Console account stores."""
        if self.cloud or self.spec.credential_file or self.credentials().variables:
            return None
        return self._state["primaryApiKey"].text or None

    def credentials(self) -> Credentials:
        chosen = super().credentials()
        if self.spec.credential_env or self.spec.credential_file:
            return chosen
        if self.cloud:
            own = [name for name in _CLOUD_CREDENTIALS[self.cloud] if name in self.environment]
            return Credentials((*own, *chosen.variables))
        return replace(chosen, file=None) if self.key_helper else chosen

    def subscriptions(self) -> list[Subscription]:
        file = self.credentials().file
        if not file:
            return []
        obstacle = None
        if keychain.IS_MACOS:
            obstacle = "on macOS Claude Code would move the new token to another keychain entry"
        subscription = Subscription(
            file,
            _ENTRY,
            _TOKENS,
            place=f"{self.folder.name}/{self.folder.login}",
            remedy=_USE_A_TOKEN,
            renewal_args=("auth", "status"),
            renewal_env={"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
            obstacle=obstacle,
        )
        return [subscription] if subscription.can_expire else []

    def private_copy(self) -> str | None:
        """Return the login alone, without the tokens of the user's MCP servers."""
        file = self.credentials().file
        if not file:
            return None
        copy: dict[str, Any] = read_settings(file).mapping
        copy.pop("mcpOAuth", None)
        for subscription in self.subscriptions():
            copy = subscription.without_refresh_token()
        return json.dumps(copy)

    def from_keychain(self, deadline: Deadline, run_cli: RunCli) -> dict[str, str]:
        """Read the macOS keychain, which wins over a file. Its refresh token stays there."""
        has_another = self.cloud or self.key_helper or self.credentials().variables
        if not keychain.IS_MACOS or has_another or self.console_key or self.spec.credential_file:
            return {}
        tokens = self._keychain_tokens(deadline)
        if not tokens[_TOKENS.access]:
            key = keychain.password(self._keychain_service(""), None, deadline)
            return {"ANTHROPIC_API_KEY": key} if key else {}
        if _ends_too_soon(tokens, deadline):
            # The CLI renews a token that is about to expire, and stores the new one itself.
            run_cli(["auth", "status"])
            tokens = self._keychain_tokens(deadline)
        if _ends_too_soon(tokens, deadline):
            cause = "the login in the keychain would expire before the agent's time is over"
            raise TrialError(Failure.LOGIN, f"{cause}. Log in again, or: {_USE_A_TOKEN}")
        return {"CLAUDE_CODE_OAUTH_TOKEN": tokens[_TOKENS.access].text}

    def _keychain_tokens(self, deadline: Deadline) -> Json:
        service = self._keychain_service("-credentials")
        return Json.parse(keychain.password(service, None, deadline))[_ENTRY]

    def _keychain_service(self, kind: str) -> str:
        if folder := self.exported.get(self.folder.variable):
            return f"Claude Code{kind}-{hashlib.sha256(folder.encode()).hexdigest()[:8]}"
        return f"Claude Code{kind}"

    def why_not_in(self, sandbox: SandboxSpec) -> str | None:
        cloud, env = self.cloud, self.environment
        if not cloud or f"CLAUDE_CODE_SKIP_{cloud}_AUTH" in env:
            return None
        if self.key_files() or any(name in env for name in _CLOUD_CREDENTIALS[cloud]):
            return None
        if cloud == "VERTEX":
            return google_cloud.NO_KEY_FILE
        if cloud == "BEDROCK" and not self.is_passed_in("AWS_ACCESS_KEY_ID", sandbox):
            return (
                "your AWS login opens more than a model, so it does not enter a sandbox unasked. "
                "Set AWS_BEARER_TOKEN_BEDROCK; or export keys, as `aws configure "
                "export-credentials --format env` prints them, and write `pass_env: "
                "[AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN]`"
            )
        if cloud == "FOUNDRY" and not self.is_passed_in("AZURE_CLIENT_ID", sandbox):
            return "the login of `az` does not enter a sandbox. Set ANTHROPIC_FOUNDRY_API_KEY"
        return None

    def key_files(self) -> dict[str, Path]:
        return google_cloud.key_files(self.environment) if self.cloud == "VERTEX" else {}

    def hosts(self) -> list[str]:
        env, cloud = self.environment, self.cloud
        if not cloud:
            return [host_of(env.get("ANTHROPIC_BASE_URL", "https://api.anthropic.com"))]
        token_hosts = google_cloud.token_hosts(env) if cloud == "VERTEX" else []
        if url := env.get(f"ANTHROPIC_{cloud}_BASE_URL"):
            return [host_of(url), *token_hosts]
        if cloud == "VERTEX":
            regions = [env.get("CLOUD_ML_REGION", "us-east5")]
            regions += [value for name, value in env.items() if name.startswith("VERTEX_REGION_")]
            return [*(host_of(google_cloud.vertex_url(region)) for region in regions), *token_hosts]
        if cloud == "BEDROCK":
            region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION", "us-east-1")
            return [f"{name}.{region}.amazonaws.com:443" for name in ("bedrock-runtime", "bedrock")]
        resource = env.get("ANTHROPIC_FOUNDRY_RESOURCE")
        return [f"{resource}.services.ai.azure.com:443"] if resource else []

    def source(self) -> str | None:
        settings, variables = shown(self.home / "settings.json"), self.credentials().variables
        if variables and variables[0] in self.stored_variables:
            in_settings = variables[0] in self.user_settings["env"].mapping
            return f"{variables[0]} in {settings if in_settings else shown(self._state_file)}"
        if self.key_helper and not variables:
            return f"apiKeyHelper in {settings}"
        return super().source() or (shown(self._state_file) if self.console_key else None)

    def account(self) -> str | None:
        is_own_login = self.credentials().file or self.console_key or not self.source()
        if self.cloud or self.spec.credential_file or not is_own_login:
            return None
        return self._state["oauthAccount"]["emailAddress"].text or None

    def secrets(self) -> list[str]:
        stored = [value for name, value in self.stored_variables.items() if is_secret(name, value)]
        found = [*super().secrets(), *stored, self._state["primaryApiKey"].text]
        return list(dict.fromkeys(filter(None, found)))

    def run_key_helper(self, command: str, deadline: Deadline) -> str:
        """Run the helper on the host: a sandbox has neither it nor what it reads."""
        env = user_environment() | self.environment
        ended, key, stderr = capture(
            ["sh", "-c", command], deadline.within(_HELPER_SECONDS), env=env
        )
        deadline.require("running apiKeyHelper")
        if not ended.ok or not key.strip():
            raise TrialError(Failure.LOGIN, f"apiKeyHelper printed no key\n{stderr[-500:]}".strip())
        return key.strip()

    @property
    def _state_file(self) -> Path:
        is_moved = self.folder.variable in self.exported
        return (self.home if is_moved else Path.home()) / ".claude.json"

    @cached_property
    def _state(self) -> Json:
        """It is read once, since it can hold megabytes of history."""
        return Json.parse(read_text(self._state_file))


def _ends_too_soon(tokens: Json, deadline: Deadline) -> bool:
    milliseconds = tokens["expiresAt"].amount
    needed = min(deadline.remaining, _LONG_CALL_SECONDS)
    return milliseconds is not None and milliseconds / 1000 < time.time() + needed
