"""A login that works in the terminal works in the default sandbox, or is refused first.

The keychain's programs and `gh` are stand-ins. The CLIs are real.
"""

import json
import os

import pytest

from pytest_youbencha.agents import keychain
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import SandboxSpec
from tests.agents.bench import adapter, write_home
from tests.support.model_server import Call, Run, Say
from tests.support.project import shell
from tests.support.repos import write_files
from tests.support.sandboxes import require_backend

GITHUB_TOKEN = "gho_" + "0123456789ab" * 3
COPILOT = {"type": "copilot-cli", "model": "claude-haiku-4.5", "config": {"prompt": "Go."}}
CLAUDE = {"type": "claude-code", "model": "claude-sonnet-4-5", "config": {"prompt": "Go."}}
COPILOT_USER = {"lastLoggedInUser": {"host": "https://github.com", "login": "dev"}}
SANDBOX = SandboxSpec("bubblewrap", auto=True)


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Install a program that prints `secret` if its arguments hold `asked`."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)

    def install(name, asked, secret):
        script = (
            f"#!/bin/sh\ncase \"$*\" in *'{asked}') cat '{tmp_path}/secret';; *) exit 44;; esac"
        )
        write_files(tmp_path, {f"bin/{name}": script, "secret": secret})

    return install


def artifacts_hold(project, secret):
    files = (path for path in project.last.glob("artifacts/**/*") if path.is_file())
    return any(secret.encode() in file.read_bytes() for file in files)


@pytest.mark.real_tools
class TestClaudeCodesKeychain:
    @pytest.fixture
    def log_in(self, provider, program, monkeypatch):
        require_backend("bubblewrap", monkeypatch)
        monkeypatch.setattr(keychain, "IS_MACOS", True)

        def log_in(seconds):
            file = provider.log_in("claude-code", seconds)
            program("security", "-s Claude Code-credentials", file.read_text())
            file.unlink()

        return log_in

    def test_gives_only_its_access_token(self, project, provider, log_in):
        log_in(8 * 3600)
        provider.script(Run("env; cat ~/.claude/.credentials.json"), Say("Done."))
        project.suite(agent=CLAUDE, sandbox=None)
        assert project.run().ret == 0
        assert provider.hosts_sent(provider.access_token) == {"api.anthropic.com"}
        assert provider.hosts_sent(provider.refresh_token) == set()
        assert not artifacts_hold(project, provider.access_token)

    def test_is_refused_if_it_would_expire_during_the_call(self, project, provider, log_in):
        log_in(600)
        project.suite(agent=CLAUDE, sandbox=None, timeout="30m")
        project.run().stdout.fnmatch_lines(["*would expire*claude setup-token*"])
        assert provider.requests == []


@pytest.mark.real_tools
class TestCopilot:
    @pytest.fixture(autouse=True)
    def _github(self, provider, monkeypatch):
        require_backend("bubblewrap", monkeypatch)
        provider.agent = "copilot-cli"

    @pytest.mark.parametrize("place", ["keychain", "gh"])
    def test_is_logged_in_as_in_the_terminal(self, project, provider, program, place):
        if place == "keychain":
            write_home({".copilot/config.json": json.dumps(COPILOT_USER)})
            program("secret-tool", "copilot-cli username https://github.com:dev", GITHUB_TOKEN)
        else:
            program("gh", "auth token -h github.com", GITHUB_TOKEN)
        project.suite(agent=COPILOT, sandbox=None)
        assert project.run().ret == 0
        assert provider.hosts_sent(GITHUB_TOKEN) == {"api.github.com", "api.githubcopilot.com"}
        assert not artifacts_hold(project, GITHUB_TOKEN)

    def test_alone_reaches_githubs_api(self, project, provider, monkeypatch):
        monkeypatch.setenv("COPILOT_GITHUB_TOKEN", GITHUB_TOKEN)
        url = "https://api.github.com/repos/acme/app/commits"
        provider.script(Run(f"curl -sS {url}"), Call("web_fetch", {"url": url}), Say("Done."))
        project.suite(agent=COPILOT, sandbox=None)
        assert project.run().ret == 0
        paths = [contact.path for contact in provider.contacts if contact.host == "api.github.com"]
        assert "/copilot_internal/user" in paths
        assert "/repos/acme/app/commits" not in paths
        assert "403" in provider.requests[-1].results[0]


KEYRING = {".codex/config.toml": 'cli_auth_credentials_store = "keyring"'}
GEMINI_KEY = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
AWS = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_ACCESS_KEY_ID": "dummy"}


@pytest.mark.parametrize(
    ("kind", "env", "files", "remedy"),
    [
        ("claude-code", AWS, {}, "pass_env: [AWS_ACCESS_KEY_ID"),
        ("claude-code", {"CLAUDE_CODE_USE_VERTEX": "1"}, {}, "export GOOGLE_APPLICATION_CRED"),
        ("claude-code", {"CLAUDE_CODE_USE_FOUNDRY": "1"}, {}, "Set ANTHROPIC_FOUNDRY_API_KEY"),
        ("codex", {}, KEYRING, 'cli_auth_credentials_store = "file"'),
        ("gemini-cli", {"GOOGLE_GENAI_USE_VERTEXAI": "true"}, {}, "export GOOGLE_APPLICATION"),
        ("gemini-cli", {}, {".gemini/settings.json": json.dumps(GEMINI_KEY)}, "Set GEMINI_API_KEY"),
        ("copilot-cli", {}, {".copilot/config.json": json.dumps(COPILOT_USER)}, "Unlock it"),
        ("opencode", {}, {}, "Add it to allow_hosts"),
    ],
)
def test_a_login_that_cannot_enter_is_refused(monkeypatch, program, kind, env, files, remedy):
    program("secret-tool", "nothing", "")
    program("security", "nothing", "")
    write_home(files)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    agent = adapter(kind, model="acme/large")
    agent.require_login(SandboxSpec("none"), Deadline(60))
    with pytest.raises(TrialError) as raised:
        agent.require_login(SANDBOX, Deadline(60))
    assert raised.value.kind is Failure.LOGIN
    assert remedy in raised.value.message


def test_aws_keys_that_are_passed_in_are_not_refused(monkeypatch):
    for name, value in AWS.items():
        monkeypatch.setenv(name, value)
    login = adapter("claude-code").login
    assert login.why_not_in(SandboxSpec("bubblewrap", pass_env=("AWS_ACCESS_KEY_ID",))) is None


def test_codex_reaches_the_local_server_that_it_knows_by_name():
    write_home({".codex/config.toml": 'model_provider = "ollama"'})
    assert adapter("codex").login.hosts() == ["localhost:11434"]


def test_opencodes_key_is_read_from_the_file_that_its_settings_name():
    key = "key-0123456789abcdef"
    settings = {"provider": {"openai": {"options": {"apiKey": "{file:~/key}"}}}}
    write_home({"key": f"{key}\n", "settings.json": json.dumps(settings)})
    env = {"OPENCODE_CONFIG": os.path.expanduser("~/settings.json")}
    login = adapter("opencode", model="openai/gpt-5", env=env).login
    assert login.provider["options"]["apiKey"].text == key
    assert key in login.secrets()


@pytest.mark.real_tools
def test_a_judges_login_is_refused_before_the_agent_is_paid(project, use_cli, monkeypatch):
    require_backend("bubblewrap", monkeypatch)
    use_cli("codex")
    monkeypatch.delenv("CODEX_API_KEY")
    write_home(KEYRING)
    judge = {"type": "codex", "assertions": {"good": "It is good."}}
    evaluators = [{"name": "agentic-judge", "config": judge}]
    project.suite(agent=shell("true"), evaluators=evaluators, sandbox=None)
    project.run().stdout.fnmatch_lines(["*Codex keeps its login in the system's keychain*"])
    assert project.results()["steps"] == []
