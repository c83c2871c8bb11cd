"""A subscription's login survives any run, and its tokens go only where the CLI sends them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_youbencha.agents import keychain
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import Variant
from tests.agents.bench import adapter, write_home
from tests.support.model_server import Run, Say
from tests.support.provider import OTHER_LOGINS

pytestmark = pytest.mark.real_tools

MODELS = {"claude-code": "claude-sonnet-4-5", "codex": "gpt-5", "opencode": "openai/gpt-5.4"}
HOSTS = {
    "claude-code": ("platform.claude.com", "api.anthropic.com"),
    "codex": ("auth.openai.com", "chatgpt.com"),
    "opencode": ("auth.openai.com", "chatgpt.com"),
}
"""The one that may get the refresh token, and the one that may get the access token."""
# The stand-in cannot read zstd.
ARGS = {"codex": ["--config=features.enable_request_compression=false"]}
TERMINAL = {
    "claude-code": ["claude", "-p"],
    "codex": ["codex", "exec", "--skip-git-repo-check", "--disable=daemon_auto_start"],
    "opencode": ["opencode", "run", "--title", "mine"],
}


def logged_in(kind, **spec):
    return adapter(kind, model=MODELS[kind], config={"args": ARGS.get(kind, [])}, **spec)


def terminal_works(kind, folder):
    argv = [*TERMINAL[kind], "--model", MODELS[kind], *ARGS.get(kind, [])]
    env = os.environ | {"PWD": str(folder)}
    done = subprocess.run(
        argv, input="In my terminal.", text=True, capture_output=True, cwd=folder, env=env
    )
    return done.returncode == 0


def other_logins(kind, file):
    return {key: json.loads(file.read_text())[key] for key in OTHER_LOGINS[kind]}


@pytest.mark.parametrize("backend", ["none", "bubblewrap"])
@pytest.mark.parametrize("kind", MODELS)
def test_four_workers_share_one_refresh_and_the_user_stays_logged_in(
    project, provider, tmp_path, kind, backend
):
    file = provider.log_in(kind, seconds=-60)
    first_refresh_token = provider.refresh_token
    provider.script(Run("echo new > new.txt"), Say("Done."), when="Add a file.")
    config = {"prompt": "Add a file.", "args": ARGS.get(kind, [])}
    project.suite(
        agent={"type": kind, "model": MODELS[kind], "config": config}, sandbox=backend, attempts=4
    )

    project.run("-n", "4").assert_outcomes(passed=4)

    assert [result["change"]["files_changed"] for result in project.all_results()] == [1] * 4
    assert (provider.refreshes, provider.refused_refreshes) == (1, 0)
    assert provider.refresh_token in file.read_text()
    assert (other_logins(kind, file), file.stat().st_mode & 0o777) == (OTHER_LOGINS[kind], 0o600)
    refresh_host, model_host = HOSTS[kind]
    assert provider.hosts_sent(first_refresh_token) == {refresh_host}
    assert provider.hosts_sent(provider.refresh_token) == set()
    assert provider.hosts_sent(provider.access_token) == {model_host}
    written = [path for path in project.path.rglob("*") if path.is_file() and path != file]
    assert not [path for path in written if provider.access_token.encode() in path.read_bytes()]
    assert terminal_works(kind, tmp_path)


@pytest.mark.parametrize("kind", MODELS)
def test_a_file_that_a_hint_names_is_renewed_and_the_default_one_is_left_alone(
    bench, provider, kind
):
    default = provider.log_in(kind, seconds=-60)
    chosen = default.rename(Path.home() / "work-login.json")
    default.write_text(before := json.dumps(OTHER_LOGINS[kind]))
    provider.script(Run("true"), Say("Done."))

    result = bench.run(logged_in(kind, credential_file=chosen))

    assert (result.fault, len(provider.requests), provider.refreshes) == (None, 2, 1)
    assert provider.refresh_token in chosen.read_text()
    assert (other_logins(kind, chosen), default.read_text()) == (OTHER_LOGINS[kind], before)


def test_a_sandbox_has_no_refresh_token_and_nothing_that_it_writes_reaches_the_user(
    bench, provider
):
    file = provider.log_in("claude-code")
    before = file.read_text()
    copy = "~/.claude/.credentials.json"
    provider.script(Run(f"cp {copy} seen.json; sed -i s/max/pro/ {copy}"), Say("Done."))

    assert bench.run(logged_in("claude-code"), backend="bubblewrap").fault is None

    seen = json.loads((bench.tree / "seen.json").read_text())
    assert seen.keys() == {"claudeAiOauth"}
    assert seen["claudeAiOauth"]["refreshToken"] == ""
    assert (file.read_text(), provider.refreshes) == (before, 0)


@pytest.mark.parametrize("kind", ["claude-code", "codex"])
def test_a_token_that_would_expire_during_the_call_is_renewed_first_and_only_once(
    bench, provider, kind
):
    provider.log_in(kind, seconds=900)
    provider.lifetime = 1800
    for _ in range(2):
        assert bench.run(logged_in(kind), backend="bubblewrap", deadline=Deadline()).fault is None
    assert provider.refreshes == 1


def test_a_token_that_the_users_terminal_replaces_meanwhile_is_no_lasting_failure(
    bench, provider, monkeypatch
):
    monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", "0")
    provider.log_in("claude-code")

    def log_in_again(request):
        if len(provider.requests) == 1:
            provider.expiry[provider.access_token] = 0
            provider.log_in("claude-code")
        return Run("true")

    provider.script(log_in_again, Say("Done."))
    result = bench.run(logged_in("claude-code"), backend="bubblewrap")
    assert (result.fault, [f.kind for f in result.earlier_faults]) == (
        None,
        [Failure.TOKEN_EXPIRED],
    )


def test_a_login_that_cannot_be_renewed_names_the_remedy_and_costs_nothing(bench, provider):
    file = provider.log_in("claude-code", seconds=-60)
    before, provider.refresh_token = file.read_text(), "another"

    result = bench.run(logged_in("claude-code"), backend="bubblewrap")

    assert (result.fault.kind, result.spend.usd, provider.requests) == (Failure.LOGIN, 0, [])
    assert "claude setup-token" in result.fault.message
    assert file.read_text() == before


@pytest.mark.parametrize("cause", ["read-only", "macOS"])
def test_a_refresh_that_would_be_lost_is_refused(provider, monkeypatch, cause):
    provider.log_in("claude-code", seconds=-60)
    if cause == "macOS":
        monkeypatch.setattr(keychain, "IS_MACOS", True)
    else:
        monkeypatch.setattr(os, "access", lambda path, mode: False)
    [subscription] = adapter("claude-code").login.subscriptions()
    with pytest.raises(TrialError, match=r"would log you out.*claude setup-token"):
        subscription.keep_fresh(pytest.fail, Deadline())


def test_new_tokens_that_a_killed_run_left_behind_are_recovered(provider):
    file = provider.log_in("claude-code", seconds=-60)
    [subscription] = adapter("claude-code").login.subscriptions()
    new = {"accessToken": "new-access", "refreshToken": "new-refresh", "expiresAt": 4 * 10**12}
    code = f"""
import json, os
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.trial import Variant
from tests.agents.bench import adapter

def refresh(home):
    (home / ".claude/.credentials.json").write_text(json.dumps({{"claudeAiOauth": {new}}}))
    os._exit(9)

adapter("claude-code").login.subscriptions()[0].keep_fresh(refresh, Deadline())
"""
    root = Path(__file__).parents[2]
    assert subprocess.run([sys.executable, "-c", code], cwd=root).returncode == 9

    subscription.keep_fresh(pytest.fail, Deadline())

    assert json.loads(file.read_text()) == {"claudeAiOauth": new, **OTHER_LOGINS["claude-code"]}


@pytest.mark.parametrize("kind", ["claude-code", "codex"])
def test_the_five_hour_limit_is_a_lasting_limit_and_is_not_tried_again(bench, provider, kind):
    provider.log_in(kind)
    provider.limit_reached = True
    result = bench.run(logged_in(kind))
    assert (result.fault.kind, result.fault.quota, bench.fresh_starts) == (Failure.LIMIT, True, 0)


def test_a_codex_workspace_reaches_the_origin_of_its_region(bench, provider):
    provider.log_in("codex")
    provider.backend_origin = "https://eu.chatgpt.com"
    assert bench.run(logged_in("codex"), backend="bubblewrap").fault is None
    assert provider.hosts_sent(provider.access_token) == {"chatgpt.com", "eu.chatgpt.com"}


def test_an_error_names_the_host_that_the_sandbox_refused(bench, provider):
    provider.log_in("codex")
    provider.backend_origin = "https://models.example.com"
    result = bench.run(logged_in("codex"), backend="bubblewrap", deadline=Deadline(20))
    assert "The sandbox refused models.example.com:443" in result.fault.message
    assert provider.hosts_sent(provider.access_token) == {"chatgpt.com"}


GATEWAY, KEY = "https://gateway.example.com", "gateway-token-0123456789"


@pytest.mark.parametrize(
    ("settings", "state", "exported", "host"),
    [
        ({"env": {"ANTHROPIC_BASE_URL": GATEWAY}}, {}, {"ANTHROPIC_AUTH_TOKEN": KEY}, "gateway"),
        ({"env": {"ANTHROPIC_BASE_URL": GATEWAY, "ANTHROPIC_AUTH_TOKEN": KEY}}, {}, {}, "gateway"),
        ({"env": {"ANTHROPIC_BASE_URL": GATEWAY}, "apiKeyHelper": "cat ~/key"}, {}, {}, "gateway"),
        ({}, {"primaryApiKey": KEY}, {}, "anthropic"),
    ],
)
def test_in_a_sandbox_a_key_goes_where_claude_codes_own_files_send_it(
    bench, provider, monkeypatch, settings, state, exported, host
):
    files = {".claude/settings.json": json.dumps(settings), ".claude.json": json.dumps(state)}
    write_home(files | {"key": KEY})
    for name, value in exported.items():
        monkeypatch.setenv(name, value)
    provider.script(Say(f"The key is {KEY}."))
    agent = logged_in("claude-code")

    assert bench.run(agent, backend="bubblewrap").fault is None

    expected = {"gateway": "gateway.example.com", "anthropic": "api.anthropic.com"}[host]
    assert provider.hosts_sent(KEY) == {expected}
    assert "The key is [REDACTED]" in (bench.output / "stdout.log").read_text()
    assert agent.login.source()


def test_under_a_variant_claude_codes_gateway_still_works(bench, provider):
    env = {"ANTHROPIC_BASE_URL": GATEWAY, "ANTHROPIC_AUTH_TOKEN": KEY}
    write_home({".claude/settings.json": json.dumps({"env": env})})
    agent = logged_in("claude-code")
    agent.variant = Variant("bare")
    assert bench.run(agent).fault is None
    assert provider.hosts_sent(KEY) == {"gateway.example.com"}


@pytest.mark.parametrize("kind", MODELS)
def test_under_a_variant_a_subscription_still_works(bench, provider, kind):
    file = provider.log_in(kind)
    before = file.read_text()
    agent = logged_in(kind)
    agent.variant = Variant("bare")
    assert bench.run(agent).fault is None
    assert provider.hosts_sent(provider.access_token) == {HOSTS[kind][1]}
    assert file.read_text() == before
