"""The project under `fixtures/recorded-1.0`, and what can be seen of a run of it.

This drives the plugin as a user does and imports nothing from it, so the same code observed
release 1.0.0 and observes today's.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from tests.support.repos import GIT_ENV, write_files

RECORDED = Path(__file__).parents[1] / "fixtures" / "recorded-1.0"
PARTS = {
    "host": ["suites/host", "--yb-sandbox", "none", "--yb-min-pass-rate", "0.5"],
    "bubblewrap": ["suites/bubblewrap"],
    "workflow": [".ber/bench/evaluations/flow.yaml", "--yb-sandbox", "bubblewrap"],
    "container": ["suites/container"],
}
PROGRAMS = {
    "claude-code": "claude",
    "codex": "codex",
    "copilot-cli": "copilot",
    "gemini-cli": "gemini",
    "opencode": "opencode",
}

# These differ from run to run, or are prose that may be reworded. Only their type is held.
_VARYING = {
    *("started_at", "completed_at", "finished_at", "timestamp", "seconds", "mean_seconds"),
    *("duration_ms", "agent_duration_ms", "run", "run_folder", "results", "workspace_dir"),
    *("os", "python_version", "node_version", "youbencha_version", "limits_not_enforced"),
    *("message", "description", "details", "warnings", "notes", "reason"),
    *("image", "engine", "limits"),
}


class Scenario:
    def __init__(self, folder, python=sys.executable):
        self.folder = folder
        self.python = python
        self.env = {"FLAVOUR": "mint", "ROTATED_TOKEN": os.urandom(8).hex()}
        self.env["XDG_CONFIG_HOME"] = str(folder / "user")
        shutil.copytree(RECORDED / "project", folder)
        # A folder this large is one facet of an identity, and not one for each file.
        write_files(folder / "many", {f"{number}.md": f"{number}\n" for number in range(51)})
        _make_source(folder / ".source")

    def put_on_path(self, scripts):
        folder = self.folder.parent / "programs" / "bin"
        write_files(folder, scripts)
        self.env["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"
        self.env |= dict.fromkeys(
            ("ANTHROPIC_API_KEY", "CODEX_API_KEY", "COPILOT_GITHUB_TOKEN", "GEMINI_API_KEY"),
            "dummy-key-0123456789",
        )

    def module(self, *args):
        return subprocess.run(
            [self.python, "-m", *args],
            cwd=self.folder,
            env=os.environ | self.env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def pytest(self, *args):
        return self.module("pytest", "-p", "no:hypothesispytest", "-p", "no:anyio", *args)

    def run(self, part, *args):
        files = ["--junitxml=junit.xml", "--yb-summary=summary.json", "--yb-store=store"]
        return self.pytest(*PARTS[part], *files, *args)

    def results(self):
        """Each `results.json`, by its trial's id."""
        files = self.folder.glob(".youbencha-workspace/*/artifacts/results.json")
        found = [json.loads(file.read_text()) for file in files]
        return {results["trial"]["id"]: results for results in found}

    def observe(self, exit_code):
        """The files of the last run, by the name of the recording of each."""
        results = dict(sorted(self.results().items()))
        summary = json.loads((self.folder / "summary.json").read_text())
        identities = {id: _identity(one) for id, one in results.items()}
        for record in summary["trials"]:
            record["identity"].pop("checks", None)
        logs = {}
        for id, one in results.items():
            one["trial"]["identity"].pop("checks", None)
            run = self.folder / ".youbencha-workspace" / one["execution"]["run_folder"]
            logs[id] = _log(json.loads((run / "artifacts/youbencha.log.json").read_text()))
        seen = {
            "identities": identities,
            "results": _steady(results),
            "logs": _steady(logs),
            "summary": {"exit_code": exit_code, **_steady(summary)},
            "junit": _junit(self.folder / "junit.xml"),
        }
        if (handed := self.folder / "handed.jsonl").exists():
            notes = [json.loads(line) for line in handed.read_text().splitlines()]
            seen["handed"] = {name: values for note in notes for name, values in note.items()}
        return self._without_places(seen)

    def _without_places(self, seen):
        text = json.dumps(seen).replace(str(self.folder), "<project>")
        # This undoes what `_replay` did to the name of the model.
        text = text.replace('"model": "claude-opus-5"', '"model": "claude-sonnet-4-5"')
        text = re.sub(r'<project>/\.youbencha-workspace/[^ ,"]*', "<in the run folder>", text)
        return json.loads(re.sub(r"run-\d{4}-\d\d-\d\d-\d{6}-\w+", "<run>", text))

    def item_ids(self):
        done = self.pytest("suites", ".ber/bench", "--collect-only", "-q", "--yb-sandbox", "none")
        assert done.returncode == 0, done.stdout
        return sorted(line for line in done.stdout.splitlines() if "::" in line)


def stand_ins(working):
    """Programs in place of the CLIs, which tell the version that was recorded.

    A working one makes the edit and prints what the real CLI printed. The others fail.
    """
    scripts = {}
    for kind, program in PROGRAMS.items():
        said = json.loads((RECORDED / "clis" / f"{kind}.json").read_text())
        script = f'#!/bin/sh\n[ "$1" = --version ] && echo {said["version"]} && exit\n'
        scripts[program] = script + (_replay(said) if working else "exit 1\n")
    return scripts


def _replay(said):
    script = "prompt=$(cat)\n"
    if judged := said.get("as_judge"):
        script += f"case $prompt in *'You are judging'*)\n{_print(judged)}exit;; esac\n"
    if usage := said.get("usage_file"):
        script += 'for word; do [ "$last" = --usage-output-file ] && file=$word; last=$word; done\n'
        script += _print([json.dumps(usage)], '> "$file"')
    # The workflow asks for Opus, so Claude Code's first line must name that model.
    script += 'case "$*" in *opus-5*) first=1s/claude-sonnet-4-5/claude-opus-5/;; esac\n'
    printed = _print(said["stdout"], '| sed "$first"')
    return f"{script}echo goodbye > greeting.txt\n{printed}"


def _print(lines, redirection=""):
    return "\n".join([f"cat <<'END' {redirection}", *lines, "END\n"])


def _make_source(folder):
    """A repository whose commits have the same ids on every machine."""
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2026-01-01T00:00:00Z")
    env = {"PATH": os.environ["PATH"], **GIT_ENV, **dates}

    def git(*args):
        subprocess.run(["git", *args], cwd=folder, env=env, check=True, capture_output=True)

    def commit(files):
        write_files(folder, files)
        git("add", "-A")
        git("commit", "-m", "Change")

    folder.mkdir()
    git("init", "-b", "main")
    commit({"README.md": "A greeting.\n"})
    commit({"greeting.txt": "hello\n"})
    git("checkout", "-b", "fixed")
    commit({"greeting.txt": "goodbye\n"})
    git("checkout", "main")


def _identity(results):
    """The agent's work apart from the checks: a change to these alone costs no agent call."""
    work = dict(results["trial"]["identity"])
    checks = work.pop("checks", None)
    identity = {"fingerprint": results["trial"]["fingerprint"], "work": work}
    if not has_hidden_tests(results):
        identity["checks"] = checks
    return identity


def has_hidden_tests(results):
    """A release that mends the `tests` evaluator scores such trials again, which is free."""
    return any(check["evaluator"] == "tests" for check in results["evaluators"])


def _log(log):
    """Without what names this machine."""
    return log | {"environment": dict.fromkeys(log["environment"], "varies")}


def _steady(value):
    if isinstance(value, list):
        return [_steady(item) for item in value]
    if isinstance(value, dict):
        return {
            key: _kind(item) if key in _VARYING else _steady(item) for key, item in value.items()
        }
    return value


def _kind(value):
    if isinstance(value, int | float):
        return "<number>"
    return None if value is None else f"<{type(value).__name__}>"


def _junit(path):
    [suite] = ElementTree.parse(path).getroot()
    rows = {}
    for case in suite.iter("testcase"):
        properties = {item.get("name"): item.get("value") for item in case.iter("property")}
        for name in properties:
            if name.endswith("_ms"):
                properties[name] = "varies"
        outcome = [child.tag for child in case if child.tag in ("failure", "error", "skipped")]
        rows[f"{case.get('classname')}::{case.get('name')}"] = {
            "outcome": outcome or ["passed"],
            "properties": properties,
        }
    totals = {name: suite.get(name) for name in ("tests", "failures", "errors", "skipped")}
    return {"totals": totals, "rows": rows}
