"""`tool_version`, from an evaluation to the program that runs, with real npm."""

import json

import pytest

from tests.agents.test_install import registry  # noqa: F401
from tests.support.bench import SMOKE
from tests.support.sandboxes import require_backend

pytestmark = pytest.mark.real_tools

EVENTS = [
    {"type": "item.completed", "item": {"id": "1", "type": "agent_message", "text": "Done."}},
    {"type": "turn.completed", "usage": {"input_tokens": 3, "output_tokens": 2}},
]


def codex(version):
    return f"""#!/bin/sh
        [ "$1" = --version ] && exec echo codex-cli {version}
        echo 'a + b' > calc.py; echo {version} >&2
        printf '%s\\n' {" ".join(f"'{json.dumps(event)}'" for event in EVENTS)}
    """


def test_workers_install_each_version_once_and_agree_on_latest(
    empty,
    project,
    monkeypatch,
    registry,  # noqa: F811
):
    require_backend("bubblewrap", monkeypatch)
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-real-key")
    for version in ("1.0.0", "2.0.0"):
        registry.publish(version, codex(version))

    class Downloads(list):
        def append(self, path):
            """A release comes out while the run is under way."""
            super().append(path)
            if path == "/2.0.0.tgz":
                registry.publish("3.0.0", codex("3.0.0"))

    registry.downloads = Downloads()
    empty.cheap_task()
    block = {"tool": "codex", "model": "gpt-5.6-terra", "tool_version": ["latest", "1.0.0"]}
    empty.evaluation(block, attempts=3)

    assert project.run("-n", "2", path=SMOKE).ret == 0
    ran = []
    for artifacts in empty.path.glob(".youbencha-workspace/*/artifacts"):
        results = json.loads((artifacts / "results.json").read_text())
        said = (artifacts / "agent/stderr.log").read_text().strip()
        ran.append((results["trial"]["setup"].split("-")[-1], results["agent"]["version"], said))
    assert sorted(ran) == [("1.0.0", "1.0.0", "1.0.0")] * 3 + [("latest", "2.0.0", "2.0.0")] * 3
    assert sorted(registry.downloads) == ["/1.0.0.tgz", "/2.0.0.tgz"]
    assert "3.0.0" in registry.versions
