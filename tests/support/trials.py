"""Scripted agents that leave a trace of each call, and waits that do not depend on speed."""

import json
import time

import psutil

from tests.support.project import shell

STRICT = [{"name": "git-diff", "config": {"assertions": {"max_files_changed": 1}}}]


def counted(project, script="echo new > new.txt", *, usd=None, **more):
    """An agent that notes each of its calls, for `calls`, and may report a cost."""
    note = f'echo "$TEST_CASE_NAME $YB_MODEL $YB_ATTEMPT" >> {project.path}/.calls; '
    if usd is not None:
        usage = f'{{\\"input\\": 10, \\"output\\": 5, \\"cost_usd\\": {usd}}}'
        note += f'echo "{usage}" > "$YB_USAGE_FILE"; '
        more["reports_usage"] = True
    return shell(note + script, **more)


def calls(project):
    path = project.path / ".calls"
    return (
        [" ".join(line.split()) for line in path.read_text().splitlines()] if path.exists() else []
    )


def script_hook(code, **more):
    return {"name": "script", "config": {"command": code, **more}}


def summary(project, name="summary.json"):
    return json.loads((project.path / name).read_text())


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def pid_in(path):
    return int(wait_for(lambda: path.exists() and path.read_text().strip()))


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
