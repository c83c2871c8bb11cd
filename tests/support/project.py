"""A user's project in a temporary folder, run through real pytest."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import junitparser
import yaml

from tests.support.repos import Repo, write_files

HELLO = {"hello.txt": "hello\n", "app.py": "x = 1\n"}


def shell(script, prompt="Do the task.", **more):
    """The `agent` of a suite, played by a shell script."""
    config = {"command": "sh", "args": ["-c", script], "prompt": prompt, **more}
    return {"type": "command", "config": config}


@dataclass
class Row:
    name: str
    classname: str
    outcome: str
    message: str
    properties: dict


class Project:
    def __init__(self, pytester):
        self.pytester = pytester
        self.path = pytester.path
        self._repo = None
        pytester.makeini("[pytest]\n")

    @property
    def repo(self):
        """The repository that suites use by default, made on first use."""
        return self._repo or self.make_repo(HELLO)

    def make_repo(self, files):
        self._repo = Repo(self.path / ".source", files)
        return self._repo

    def write(self, files):
        write_files(self.path, files)

    def suite(self, folder="demo", **keys):
        """Write `suites/FOLDER/suite.yaml`. A key set to None is left out.

        Most tests' agents leave traces outside their checkout, so the suite says `sandbox: none`.
        `sandbox=None` gives the product's own default.
        """
        defaults = {"agent": {"type": "noop"}, "evaluators": [{"name": "git-diff"}]}
        if "repo" not in keys:
            defaults["repo"] = str(self.repo.path)
        keys.setdefault("sandbox", "none")
        document = {k: v for k, v in (defaults | keys).items() if v is not None}
        self.write({f"suites/{folder}/suite.yaml": yaml.safe_dump(document, sort_keys=False)})
        return self.path / "suites" / folder / "suite.yaml"

    def run(self, *args, path="suites"):
        """Run pytest in this process, or in a new one when xdist is asked for."""
        args = [*([path] if path else []), "--junitxml=junit.xml", *map(str, args)]
        args += ["-p", "no:hypothesispytest", "-p", "no:anyio"]
        if "--reruns" not in args:
            # It leaves a socket and a thread behind in every run.
            args += ["-p", "no:rerunfailures"]
        if any(str(arg).startswith(("-n", "--tx")) for arg in args):
            return self.pytester.runpytest_subprocess(*args)
        return self.pytester.runpytest_inprocess(*args)

    def start(self, *args, **popen):
        """Start pytest as a process of its own, to signal it."""
        return subprocess.Popen(
            [sys.executable, "-m", "pytest", "--junitxml=junit.xml", *map(str, args)],
            cwd=self.path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            **popen,
        )

    def yb(self, *args):
        return self.pytester.run(sys.executable, "-m", "pytest_youbencha.cli.main", *args)

    def run_folders(self, workspace=".youbencha-workspace"):
        """Oldest first."""
        locks = (self.path / workspace).glob("*/.youbencha.lock")
        return [lock.parent for lock in sorted(locks, key=lambda lock: lock.stat().st_mtime_ns)]

    @property
    def last(self) -> Path:
        return self.run_folders()[-1]

    def artifact(self, name):
        return (self.last / "artifacts" / name).read_text(errors="replace")

    def results(self):
        return json.loads(self.artifact("results.json"))

    def all_results(self):
        return [json.loads((f / "artifacts/results.json").read_text()) for f in self.run_folders()]

    def log(self):
        return json.loads(self.artifact("youbencha.log.json"))

    def check(self, name):
        """One evaluator's entry in the last `results.json`."""
        return next(c for c in self.results()["evaluators"] if c["evaluator"] == name)

    def rows(self, counted_twice=0):
        """The junit rows, after making sure that the totals equal them."""
        [suite] = junitparser.JUnitXml.fromfile(str(self.path / "junit.xml"))
        rows = [_row(case) for case in suite]
        counted = [sum(row.outcome == o for row in rows) for o in ("failure", "error", "skipped")]
        assert suite.tests == len(rows) + counted_twice
        assert [suite.failures, suite.errors, suite.skipped] == counted
        return rows


def _row(case):
    properties = case.child(junitparser.Properties) or ()
    result = case.result[0] if case.result else None
    return Row(
        case.name,
        case.classname,
        type(result).__name__.lower() if result is not None else "passed",
        f"{result.message}\n{result.text}" if result is not None else "",
        {item.name: item.value for item in properties},
    )
