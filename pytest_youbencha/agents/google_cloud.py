"""What Claude Code and Gemini CLI both need to reach Vertex AI."""

from collections.abc import Mapping
from pathlib import Path

from pytest_youbencha.agents.jsonvalue import read_settings
from pytest_youbencha.agents.login import host_of

_KEY_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
NO_KEY_FILE = (
    f"Vertex AI needs {_KEY_FILE} in a sandbox. The login of gcloud opens more than a model, so it "
    f"enters only if you name it: export {_KEY_FILE}="
    f"$HOME/.config/gcloud/application_default_credentials.json"
)
_TOKEN_URLS = ("token_uri", "token_url", "service_account_impersonation_url")


def vertex_url(region: str) -> str:
    if region == "global":
        return "https://aiplatform.googleapis.com"
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com"
    return f"https://{region}-aiplatform.googleapis.com"


def key_files(env: Mapping[str, str]) -> dict[str, Path]:
    return {_KEY_FILE: Path(env[_KEY_FILE]).absolute()} if _KEY_FILE in env else {}


def token_hosts(env: Mapping[str, str]) -> list[str]:
    """Return the hosts at which Google's libraries exchange a key for a token."""
    hosts = ["oauth2.googleapis.com:443"]
    for key in map(read_settings, key_files(env).values()):
        hosts.append("www.googleapis.com:443")
        hosts += [host_of(key[name].text) for name in _TOKEN_URLS if key[name]]
    return hosts
