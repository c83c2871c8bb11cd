"""Which login a CLI gets, on the host and in a sandbox."""

import json
from pathlib import Path

import pytest

from pytest_youbencha.agents.faults import api_fault
from pytest_youbencha.agents.login import host_of
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError
from tests.agents.bench import adapter, write_home
from tests.support.clis import AGENTS, DUMMY_KEY
from tests.support.model_server import Edit, Read, Run, Say, Write

real_tools = pytest.mark.real_tools

TOKEN, REFRESH = "token-from-a-file-0123456789", "refresh-from-a-file-0123456789"
CLAUDE_LOGIN = {"accessToken": TOKEN, "refreshToken": REFRESH, "expiresAt": 4 * 10**12}
LOGIN_FILES = {
    "copilot-cli": (".copilot/config.json", {"copilotTokens": {"a": TOKEN, "b": REFRESH}}),
    "claude-code": (
        ".claude/.credentials.json",
        {"claudeAiOauth": CLAUDE_LOGIN | {"scopes": ["user:inference"]}},
    ),
    "codex": (".codex/auth.json", {"OPENAI_API_KEY": TOKEN, "spare_token": REFRESH}),
    "gemini-cli": (
        ".gemini/oauth_creds.json",
        {"access_token": TOKEN, "refresh_token": REFRESH, "token_type": "Bearer"},
    ),
    "opencode": (
        ".local/share/opencode/auth.json",
        {"anthropic": {"type": "api", "key": TOKEN}, "xai": {"type": "oauth", "refresh": REFRESH}},
    ),
}


def log_in(kind):
    name, content = LOGIN_FILES[kind]
    write_home({name: json.dumps(content)})
    return Path.home() / name


def keys_sent(request):
    return " ".join(request.headers.get(name, "") for name in ("authorization", "x-api-key"))


@pytest.mark.parametrize("kind", AGENTS)
def test_a_login_is_named_but_not_shown_and_its_tokens_are_secrets(monkeypatch, kind):
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    agent = adapter(kind, model="anthropic/claude-sonnet-4-5")
    assert agent.login.source() is None

    file = log_in(kind)
    assert agent.login.source() == str(file)
    assert set(agent.secrets()) == {TOKEN, REFRESH}

    variable = agent.login.credential_variables[0]
    monkeypatch.setenv(variable, DUMMY_KEY)
    assert agent.login.source() == (str(file) if kind == "opencode" else f"${variable}")
    assert set(agent.secrets()) == {TOKEN, REFRESH, DUMMY_KEY}


@real_tools
@pytest.mark.parametrize(
    ("kind", "variable"), [("claude-code", "CLAUDE_CODE_OAUTH_TOKEN"), ("codex", "OPENAI_API_KEY")]
)
def test_a_chosen_variable_wins_over_the_usual_one(
    bench, model_server, monkeypatch, kind, variable
):
    monkeypatch.setenv(variable, TOKEN)
    bench.run(bench.agent(kind, credential_env=variable))
    assert TOKEN in keys_sent(model_server.requests[0])
    assert DUMMY_KEY not in keys_sent(model_server.requests[0])


@real_tools
@pytest.mark.parametrize("backend", ["none", "bubblewrap"])
@pytest.mark.parametrize("kind", ["claude-code", "codex"])
def test_a_chosen_file_wins_over_variables_and_no_copy_of_it_stays(
    bench, model_server, kind, backend
):
    file = log_in(kind).rename(bench.folder.parent / f"{kind}-{backend}.json")

    result = bench.run(bench.agent(kind, credential_file=file), backend=backend)

    assert TOKEN in keys_sent(model_server.requests[0])
    assert DUMMY_KEY not in keys_sent(model_server.requests[0])
    assert (result.fault, result.spend.tokens) == (None, model_server.used)
    files = [path for path in bench.folder.rglob("*") if path.is_file()]
    assert not [path for path in files if TOKEN.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("spec", "kind", "words"),
    [
        ({"credential_env": "ANTHROPIC_KEY"}, Failure.CONFIG, "Did you mean 'ANTHROPIC_API_KEY'"),
        ({"credential_env": "ANTHROPIC_API_KEY"}, Failure.LOGIN, "is not set"),
        ({"credential_file": Path("~/gone.json")}, Failure.LOGIN, "gone.json was chosen"),
    ],
)
def test_a_choice_that_cannot_be_had_never_falls_back(monkeypatch, spec, kind, words):
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", TOKEN)
    with pytest.raises(TrialError, match=words) as raised:
        adapter("claude-code", **spec).login.credentials()
    assert raised.value.kind is kind


@real_tools
@pytest.mark.parametrize("kind", AGENTS)
def test_in_a_sandbox_each_cli_works_with_its_own_key_alone_and_without_web_search(
    bench, model_server, monkeypatch, kind
):
    monkeypatch.setenv("GH_TOKEN", "a-forge-token-0123456789")
    monkeypatch.setenv("XAI_API_KEY", "another-key-0123456789")
    write_home({".codex/AGENTS.md": "my notes", ".gemini/GEMINI.md": "my notes"})
    edit = Edit("hello.txt", "hello", "goodbye")
    model_server.script(Read("hello.txt"), edit, Run("env; pwd"), Say("Done."))

    result = bench.run(kind, backend="bubblewrap")

    assert (result.fault, bench.changed) == (None, ["hello.txt"])
    assert result.spend.tokens == model_server.used
    assert result.spend.usd > 0
    seen = model_server.requests[-1]
    assert "/workspace" in seen.results[2]
    assert not [text for text in ("a-forge-token", "another-key", "my notes") if text in seen.text]
    assert not [tool for tool in seen.tools if "web" in tool.lower() and "search" in tool.lower()]
    assert not result.can_reach_forge
    assert bench.denied == []


@real_tools
@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_in_a_sandbox_codex_keeps_the_users_provider_and_can_judge(
    backend, bench, model_server, monkeypatch
):
    agent = bench.agent("codex")
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("GATEWAY_PASS", TOKEN)
    config = f"""
        model_provider = "our gateway"
        developer_instructions = "my notes"
        [model_providers."our gateway"]
        name = "Ours"
        base_url = "{model_server.url}/codex/v1"
        env_key = "GATEWAY_PASS"
    """
    write_home({".codex/config.toml": config})
    model_server.script(Read("hello.txt"), Write("new.txt", "new\n"), Say("My verdict."))

    result = bench.run(agent, backend=backend, read_only=True)

    last = model_server.requests[-1]
    assert (result.fault, result.provider, bench.changed) == (None, "our gateway", [])
    assert "1: hello" in last.results[0]
    assert TOKEN in keys_sent(last)
    assert TOKEN in agent.secrets()
    assert "my notes" not in last.text


@real_tools
def test_copilot_gets_github_only_without_a_provider_of_its_own(bench, model_server, monkeypatch):
    agent = bench.agent("copilot-cli")
    monkeypatch.setenv("GH_TOKEN", TOKEN)
    log_in("copilot-cli")
    access = bench.launch(agent, backend="bubblewrap").access
    assert (access.hosts, access.home_files) == ((model_server.host,), {})
    assert "GH_TOKEN" not in access.variables

    monkeypatch.delenv("COPILOT_PROVIDER_BASE_URL")
    access = bench.launch(agent, backend="bubblewrap").access
    assert access.hosts == ("api.github.com:443", "*.githubcopilot.com:443")
    assert "GH_TOKEN" in access.variables
    assert "COPILOT_PROVIDER_API_KEY" not in access.variables


@real_tools
def test_a_sandbox_gets_only_the_opencode_login_of_the_provider_in_use(bench):
    log_in("opencode")
    launch = bench.launch(bench.agent("opencode", model="anthropic/x"), backend="bubblewrap")
    [copy] = launch.access.home_files.values()
    assert json.loads(copy.read_text()).keys() == {"anthropic"}
    assert launch.access.hosts == ("api.anthropic.com:443",)


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("https://Gateway.example/v1", "gateway.example:443"),
        ("http://me:pass@localhost:8080", "localhost:8080"),
        (" http://[::1]/v1\n", "[::1]:80"),
    ],
)
def test_a_base_url_admits_its_host_and_port(url, host):
    assert host_of(url) == host


@pytest.mark.parametrize("url", ["gateway.example", "https://me:hunter2@host:port", "https://"])
def test_a_broken_base_url_is_refused_without_showing_its_password(url):
    with pytest.raises(ConfigError, match="is not like https://host/path") as raised:
        host_of(url)
    assert "hunter2" not in raised.value.message


def test_codexs_stored_login_is_not_sent_to_a_base_url_that_other_programs_use(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/v1")
    monkeypatch.setenv("OPENAI_API_KEY", DUMMY_KEY)
    assert adapter("codex").login.hosts() == ["gateway.example:443"]
    write_home({".codex/auth.json": json.dumps({"tokens": {"access_token": TOKEN}})})
    assert adapter("codex").login.hosts() == ["chatgpt.com:443", "*.chatgpt.com:443"]


def test_a_token_in_a_gateways_headers_is_a_secret(monkeypatch):
    headers = f"X-Tenant: blue\\nAuthorization: Bearer {TOKEN}\nX-Gate:{REFRESH}"
    monkeypatch.setenv("COPILOT_PROVIDER_HEADERS", headers)
    assert adapter("copilot-cli").secrets() == [TOKEN, REFRESH]


VERTEX = {"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "eu"}


@pytest.mark.parametrize(
    ("kind", "variables", "first_host"),
    [
        (
            "claude-code",
            {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "ours"},
            "ours.services.ai.azure.com",
        ),
        (
            "claude-code",
            {"CLAUDE_CODE_USE_BEDROCK": "true", "AWS_REGION": "eu-west-1"},
            "bedrock-runtime.eu-west-1.amazonaws.com",
        ),
        ("claude-code", VERTEX, "aiplatform.eu.rep.googleapis.com"),
        ("claude-code", VERTEX | {"CLOUD_ML_REGION": "global"}, "aiplatform.googleapis.com"),
        ("claude-code", VERTEX | {"ANTHROPIC_VERTEX_BASE_URL": "https://a.example"}, "a.example"),
        ("claude-code", VERTEX | {"CLAUDE_CODE_USE_VERTEX": "0"}, "api.anthropic.com"),
        (
            "gemini-cli",
            {"GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_CLOUD_LOCATION": "us"},
            "aiplatform.us.rep.googleapis.com",
        ),
    ],
)
def test_a_clouds_host_is_derived(monkeypatch, kind, variables, first_host):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    hosts = adapter(kind).login.hosts()
    assert hosts[0] == f"{first_host}:443"
    assert "api.anthropic.com:443" not in hosts[1:]


@real_tools
def test_a_clouds_key_file_enters_the_sandbox_and_a_subscription_does_not(bench, monkeypatch):
    agent = bench.agent("claude-code")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    log_in("claude-code")
    key = Path.home() / "key.json"
    key.write_text(json.dumps({"private_key": REFRESH[::-1], "token_uri": "https://sts.example/t"}))
    for name, value in (VERTEX | {"GOOGLE_APPLICATION_CREDENTIALS": str(key)}).items():
        monkeypatch.setenv(name, value)
    write_home({"bin/claude": '#!/bin/sh\ncp "$GOOGLE_APPLICATION_CREDENTIALS" seen.json\n'})
    monkeypatch.setenv("PATH", str(Path.home() / "bin"), prepend=":")

    access = bench.launch(agent, backend="bubblewrap").access
    (bench.tree / "seen.json").unlink(missing_ok=True)
    bench.run(agent, backend="bubblewrap")

    assert (bench.tree / "seen.json").read_text() == key.read_text()
    assert ("sts.example:443" in access.hosts, access.home_files) == (True, {})
    assert REFRESH[::-1] in agent.secrets()


@pytest.mark.parametrize("key", ["lastLoggedInUser", "last_logged_in_user"])
def test_copilots_login_goes_to_the_host_that_it_was_made_for(key):
    config = {key: {"host": "https://ours.ghe.com", "login": "dev"}}
    write_home({".copilot/config.json": f"// Managed by Copilot\n{json.dumps(config)}"})
    login = adapter("copilot-cli").login
    assert login.hosts() == ["api.ours.ghe.com:443", "copilot-api.ours.ghe.com:443"]
    assert login.account() == "dev"


def test_gemini_keeps_the_google_login_that_is_selected_unless_a_hint_overrides_it(
    bench, monkeypatch
):
    file = log_in("gemini-cli")
    selected = {"security": {"auth": {"selectedType": "oauth-personal"}}}
    write_home({".gemini/settings.json": json.dumps(selected)})

    def launched(**hint):
        access = bench.launch(bench.agent("gemini-cli", **hint), backend="bubblewrap").access
        settings = json.loads(access.home_files[".gemini/settings.json"].read_text())
        has_login = file in access.home_files.values()
        kind = settings["security"]["auth"]["selectedType"]
        return kind, "GEMINI_API_KEY" in access.variables, has_login

    assert launched() == ("oauth-personal", False, True)
    assert launched(credential_env="GEMINI_API_KEY") == ("gemini-api-key", True, False)


def test_a_gateway_in_geminis_own_env_file_gets_the_key(monkeypatch):
    text = (
        f"# Ours\nexport GOOGLE_GEMINI_BASE_URL='https://a.example' \r\nGEMINI_API_KEY={TOKEN}\r\n"
    )
    write_home({".gemini/.env": text})
    agent = adapter("gemini-cli")
    assert (agent.login.hosts(), agent.secrets()) == (["a.example:443"], [TOKEN])


@pytest.mark.parametrize(
    ("message", "status", "lasts"),
    [
        ("You exceeded your current quota. insufficient_quota", 429, True),
        ("Your credit balance is too low", 400, True),
        ("Payment required", 402, True),
        ("Quota exceeded for metric: requests per minute. Retry in 20s", 429, False),
        ("Too many requests", 429, False),
    ],
)
def test_a_used_up_quota_is_told_from_a_rate_limit(message, status, lasts):
    fault = api_fault(message, status)
    assert (fault.kind, fault.quota) == (Failure.LIMIT if lasts else Failure.RATE_LIMIT, lasts)
