"""A stand-in for the model providers: a proxy on loopback that answers for every name itself.

    def test_it(provider):                       # the fixture sets the proxy and its CA
        provider.log_in("claude-code", seconds=-60)      # a subscription whose token has expired
        ...
        assert provider.hosts_sent(provider.access_token) == {"api.anthropic.com"}

It forwards nothing. It is a `ModelServer`, so `script` works as there. As with the real services,
an access token expires, and a refresh token works once; a refresh also ends the old access token.
A token that it never issued counts as an API key, and is accepted.
"""

import base64
import json
import os
import re
import socket
import ssl
import subprocess
import threading
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl

import pytest

from tests.support import clis, model_server
from tests.support.loopback import read_body
from tests.support.repos import write_files
from tests.support.tools import missing

EMAIL = "dev@example.com"
ACCOUNT = "account-1"
LOGIN_FILES = {
    "claude-code": ".claude/.credentials.json",
    "codex": ".codex/auth.json",
    "opencode": ".local/share/opencode/auth.json",
}
OTHER_LOGINS = {
    "claude-code": {"mcpOAuth": {"tracker": {"accessToken": "tracker-token-0123456789"}}},
    "codex": {"a_later_versions_key": "kept-0123456789"},
    "opencode": {"xai": {"type": "api", "key": "xai-key-0123456789"}},
}
"""What else the login files hold."""
_NAMES = (
    *("*.anthropic.com", "*.claude.com", "claude.ai", "*.openai.com", "chatgpt.com"),
    *("*.chatgpt.com", "*.googleapis.com", "*.example.com"),
    *("*.github.com", "*.githubcopilot.com"),
)
_COPILOT_MODEL = {
    "id": "claude-haiku-4.5",
    "name": "Claude Haiku 4.5",
    "object": "model",
    "version": "1",
    "preview": False,
    "policy": {"state": "enabled", "terms": ""},
    "model_picker_enabled": True,
    "supported_endpoints": ["/chat/completions"],
    "capabilities": {
        "family": "claude-haiku-4.5",
        "type": "chat",
        "object": "model_capabilities",
        "tokenizer": "o200k_base",
        "supports": {"tool_calls": True, "streaming": True},
        "limits": {"max_context_window_tokens": 128_000, "max_prompt_tokens": 100_000},
    },
}
_GITHUB = {
    "api.github.com/copilot_internal/user": {
        "login": "dev",
        "copilot_plan": "business",
        "endpoints": {"api": "https://api.githubcopilot.com"},
    },
    "api.github.com/repos/acme/app/commits": [{"message": "the-answer"}],
    "api.githubcopilot.com/models": {"data": [_COPILOT_MODEL]},
}
_SWITCHED_OFF = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "METADATA_SERVER_DETECTION": "none",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "npm_config_offline": "true",
}


@dataclass
class Contact:
    host: str
    path: str
    text: str
    """The headers and the body."""


class Provider(model_server.ModelServer):
    def __init__(self, certificates):
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificates / "server.pem", certificates / "server.key")
        self.agent = "claude-code"
        self.contacts = []
        self.lifetime = 8 * 3600
        self.backend_origin = "https://chatgpt.com"
        self.limit_reached = False
        """Set it to answer as a subscription does whose five hours' allowance is used up."""
        self.access_token = self.refresh_token = None
        self.refreshes = self.refused_refreshes = 0
        self.expiry = {}
        self._tokens_lock = threading.Lock()
        super().__init__()
        self.RequestHandlerClass = _Handler

    def log_in(self, kind, seconds=8 * 3600):
        """Write the login file of a subscription whose access token lasts for `seconds` more."""
        self.agent = kind
        access, refresh = self._issue(seconds)
        expires = round(self.expiry[access] * 1000)
        claude = {"accessToken": access, "refreshToken": refresh, "expiresAt": expires}
        claude |= {"scopes": ["user:inference", "user:profile"], "subscriptionType": "max"}
        codex = {"id_token": _jwt(0), "access_token": access, "refresh_token": refresh}
        opencode = {"type": "oauth", "access": access, "refresh": refresh, "expires": expires}
        login = {
            "claude-code": {"claudeAiOauth": claude},
            "codex": {
                "auth_mode": "chatgpt",
                "tokens": codex | {"account_id": ACCOUNT},
                "last_refresh": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            },
            "opencode": {"openai": opencode | {"accountId": ACCOUNT}},
        }[kind]
        write_files(Path.home(), {LOGIN_FILES[kind]: json.dumps(login | OTHER_LOGINS[kind])})
        file = Path.home() / LOGIN_FILES[kind]
        file.chmod(0o600)
        return file

    def hosts_sent(self, token):
        return {contact.host for contact in self.contacts if token in contact.text}

    def refresh(self, token):
        with self._tokens_lock:
            if not token or token != self.refresh_token:
                self.refused_refreshes += 1
                return None
            self.refreshes += 1
            self.expiry[self.access_token] = 0
            access, refresh = self._issue(self.lifetime)
        tokens = {"access_token": access, "refresh_token": refresh, "id_token": _jwt(0)}
        return tokens | {"expires_in": self.lifetime, "scope": "user:inference user:profile"}

    def _issue(self, seconds):
        expires = time.time() + seconds
        self.access_token, self.refresh_token = _jwt(expires), f"refresh-{uuid.uuid4().hex}"
        self.expiry[self.access_token] = expires
        return self.access_token, self.refresh_token


def _jwt(expires):
    claims = {
        "exp": round(expires),
        "jti": uuid.uuid4().hex,
        "email": EMAIL,
        "https://api.openai.com/auth": {"chatgpt_account_id": ACCOUNT, "chatgpt_plan_type": "pro"},
    }
    parts = (json.dumps({"alg": "none"}), json.dumps(claims), "unsigned")
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)


class _Handler(model_server._Handler):
    host = ""

    def do_CONNECT(self):
        self.host = self.path.rpartition(":")[0]
        self.server.contacts.append(Contact(self.host, "", ""))
        self.send_response(200)
        self.end_headers()
        try:
            self.request = self.server.tls.wrap_socket(self.connection, server_side=True)
        except OSError:
            self.close_connection = True
            return
        self.setup()
        self.close_connection = False

    def do_GET(self):
        body = read_body(self)
        text = body.decode(errors="replace")
        self.server.contacts.append(Contact(self.host, self.path, f"{self.headers}{text}"))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.path.endswith("/oauth/token"):
            return self._refresh(json.loads(text) if text[:1] == "{" else dict(parse_qsl(text)))
        if self.server.expiry.get(token, float("inf")) < time.time():
            error = {"type": "authentication_error", "message": "OAuth token has expired."}
            return self._send(401, json.dumps({"type": "error", "error": error}))
        if self.headers.get("Upgrade"):
            return self._send(426, "{}")
        if "/accounts/check" in self.path:
            account = {"id": ACCOUNT, "workspace_backend_origin": self.server.backend_origin}
            account |= {"account_routing_override": "NO_CONSTRAINT"}
            return self._send(200, json.dumps({"accounts": [account]}))
        if page := _GITHUB.get(f"{self.host}{self.path}"):
            return self._send(200, json.dumps(page))
        if self.command != "POST" or not model_server.model_wire.encoder(self.path.split("?")[0]):
            return self._send(404, "{}")
        if self.server.limit_reached:
            return self._refuse_for_hours()
        if not re.match("claude|gpt|gemini", json.loads(body).get("model", "gemini")):
            return self._send(400, '{"detail": "The model is not supported."}')
        return self.answer(f"/{self.server.agent}{self.path}", json.loads(body))

    do_POST = do_HEAD = do_GET

    def _refuse_for_hours(self):
        resets = round(time.time()) + 7200
        error = {"type": "usage_limit_reached", "message": "Rate limited", "resets_at": resets}
        body = json.dumps({"type": "error", "error": error}).encode()
        self.send_response(429)
        limit = {"status": "rejected", "representative-claim": "five_hour", "reset": resets}
        for name, value in limit.items():
            self.send_header(f"anthropic-ratelimit-unified-{name}", value)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def _refresh(self, form):
        if tokens := self.server.refresh(form.get("refresh_token")):
            return self._send(200, json.dumps(tokens))
        return self._send(400, '{"error": "invalid_grant", "code": "refresh_token_reused"}')

    def finish(self):
        super().finish()
        self.request.close()


def make_certificates(folder):
    """A CA, and its certificate for the providers' names."""
    new = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    names = ",".join(f"DNS:{name}" for name in _NAMES)
    for options in (
        "-subj /CN=test-ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        "-subj /CN=provider -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key "
        f"-addext basicConstraints=CA:FALSE -addext subjectAltName={names}",
    ):
        subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)


def environment(server, certificates):
    trust = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "CODEX_CA_CERTIFICATE")
    return {
        **dict.fromkeys(("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"), server.url),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,localhost"),
        **dict.fromkeys(trust, str(certificates / "ca.pem")),
        **_SWITCHED_OFF,
    }


@pytest.fixture
def provider(monkeypatch, tmp_path_factory):
    """The CLIs use the providers' real names here, so nothing but loopback may be reachable."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        missing("the provider stand-in needs a network with only loopback, as .ci/run makes")
    if not (clis.BIN / "claude").exists():
        missing("the agent CLIs are not installed: run `npm install` in tests/clis")
    certificates = tmp_path_factory.mktemp("certificates")
    make_certificates(certificates)
    monkeypatch.setenv("PATH", str(clis.BIN), prepend=os.pathsep)
    for name in ("XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    with Provider(certificates) as server:
        for name, value in environment(server, certificates).items():
            monkeypatch.setenv(name, value)
        yield server
