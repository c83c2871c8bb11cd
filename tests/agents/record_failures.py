"""Records how each pinned CLI fails: `python -m tests.agents.record_failures`.

Run it after changing a version in tests/clis. It takes minutes, since the CLIs retry.
"""

import json
import os
import re
import tempfile
from pathlib import Path
from unittest import mock

from pytest_youbencha.core.deadline import Deadline
from tests.agents.bench import Bench, adapter, unpinned, write_home
from tests.support.clis import AGENTS, BIN, MODELS, environment
from tests.support.model_server import Fail, ModelServer, Run

FOLDER = Path(__file__).with_name("fixtures")
CASES = ("401", "404", "429", "500", "no-login", "max-turns")
HAVE_MAX_TURNS = ("claude-code", "gemini-cli")


def without_login(kind, env):
    """The variables and the model for a CLI that has no key."""
    if kind == "copilot-cli":
        return {}, MODELS[kind]
    keyless = {name: value for name, value in env.items() if not name.endswith("_KEY")}
    return keyless, "anthropic/claude-sonnet-4-5" if kind == "opencode" else MODELS[kind]


def record(kind, case, folder, server):
    env, model = environment(kind, server), MODELS[kind]
    if case == "no-login":
        env, model = without_login(kind, env)
        server.script(Fail(401, message="Missing bearer or basic authentication in header"))
    elif case == "max-turns":
        server.script(*(Run(f"echo {n}") for n in range(5)))
    else:
        server.script(Run("true"), Fail(int(case)))
    env |= {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "HOME": str(folder / "home")}
    with mock.patch.dict(os.environ, env | {"TMPDIR": str(folder)}, clear=True):
        write_home({".gemini/settings.json": '{"general": {"maxAttempts": 2}}'})
        config = {"max_turns": 2} if case == "max-turns" else {}
        agent, job = adapter(kind, model=model, config=config), Bench(folder, None).job()
        agent.get_ready(folder, Deadline(60), unpinned)
        code = agent.run(job).exit_code
    stdout, stderr = ((job.output / f"{name}.log").read_text() for name in ("stdout", "stderr"))
    # What only lists the CLI's tools and skills, and stack traces, would be most of the file.
    events = [line for line in stdout.splitlines() if not re.search('skills"|toolTelemetry', line)]
    logs = [line[:400] for line in stderr.splitlines() if not re.match(r"\s+at |WARNING", line)]
    text = json.dumps({"exit": code, "stdout": events, "stderr": logs}, indent=1)
    return text.replace(str(folder), "/run").replace(str(BIN.parents[1]), "") + "\n"


def main():
    for kind in AGENTS:
        for case in CASES if kind in HAVE_MAX_TURNS else CASES[:-1]:
            with tempfile.TemporaryDirectory() as folder, ModelServer() as server:
                text = record(kind, case, Path(folder), server)
            FOLDER.mkdir(exist_ok=True)
            (FOLDER / f"{kind}-{case}.json").write_text(text)


if __name__ == "__main__":
    main()
