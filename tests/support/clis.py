"""The pinned agent CLIs, pointed at a scripted model server.

    from tests.support.clis import AGENTS, model_server, use_cli  # noqa: F401

    @pytest.mark.real_tools
    @pytest.mark.parametrize("kind", AGENTS)
    def test_it(project, model_server, use_cli, kind):
        model_server.script(Write("new.txt", "hi\\n"), Say("Done."))
        project.suite(agent=use_cli(kind, prompt="Add a file."))
        project.run()

`use_cli(kind, **config)` puts our copy of the CLI first on PATH, sets the variables that lead it to
`model_server` with a dummy key and with telemetry, updates and its own retries off, and returns the
`agent` of a suite. It may be called for several CLIs in one test. All of it is in the environment,
so it also holds under xdist and in a sandbox, where the adapter asks for `model_server.host`.

CPU seconds for one run: claude-code and codex 0.5, copilot-cli 2, gemini-cli 4, opencode 6.
"""

import json
import os
from pathlib import Path

import pytest

from tests.support.model_server import ModelServer
from tests.support.tools import missing

BIN = Path(__file__).parents[1] / "clis" / "node_modules" / ".bin"
DUMMY_KEY = "dummy-key-0123456789"
EXECUTABLES = {
    "copilot-cli": "copilot",
    "claude-code": "claude",
    "codex": "codex",
    "gemini-cli": "gemini",
    "opencode": "opencode",
}
MODELS = {
    "copilot-cli": "gpt-4.1",
    "claude-code": "claude-sonnet-4-5",
    "codex": "gpt-5",
    "gemini-cli": "gemini-2.5-pro",
    "opencode": "scripted/gpt-4.1",
}
AGENTS = list(EXECUTABLES)


def environment(kind, server):
    """The variables that lead one CLI to `server` and nowhere else."""
    url = f"{server.url}/{kind}"
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": DUMMY_KEY},
        "models": {"gpt-4.1": {}},
    }
    opencode = {"enabled_providers": ["scripted"], "provider": {"scripted": provider}}
    return {
        "copilot-cli": {
            "COPILOT_OFFLINE": "true",
            "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
            "COPILOT_PROVIDER_API_KEY": DUMMY_KEY,
        },
        "claude-code": {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": DUMMY_KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
        },
        "codex": {"OPENAI_BASE_URL": f"{url}/v1", "CODEX_API_KEY": DUMMY_KEY},
        "gemini-cli": {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": DUMMY_KEY},
        "opencode": {
            "OPENCODE_CONFIG_CONTENT": json.dumps(opencode),
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "npm_config_offline": "true",
        },
    }[kind]


@pytest.fixture
def model_server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def use_cli(model_server, monkeypatch, tmp_path_factory):
    def use(kind, prompt="Do the task.", **config):
        if not (BIN / EXECUTABLES[kind]).exists():
            missing(f"{kind} is not installed: run `npm install` in tests/clis")
        monkeypatch.setenv("PATH", str(BIN), prepend=os.pathsep)
        # Copilot unpacks 235 MB into every cache folder that is new to it.
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cli-cache"))
        for name in ("XDG_DATA_HOME", "XDG_STATE_HOME"):
            monkeypatch.delenv(name, raising=False)
        for name, value in environment(kind, model_server).items():
            monkeypatch.setenv(name, value)
        return {"type": kind, "model": MODELS[kind], "config": {"prompt": prompt, **config}}

    return use
