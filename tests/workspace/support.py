"""A workspace without the pipeline around it, and ways to look at folders and runs."""

import os
import stat
import subprocess
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.trial import Source
from pytest_youbencha.workspace.origin import Lookup, find_origin
from pytest_youbencha.workspace.run_folder import RunFolder
from pytest_youbencha.workspace.start import Start
from pytest_youbencha.workspace.workspace import Workspace

ALLOW_LOOPBACK = ("-o", "youbencha_allow_repo_hosts=127.0.0.1")


class Run:
    """What the trials of one run share."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self._pins = {}

    def pin(self, key, compute):
        if key not in self._pins:
            self._pins[key] = compute()
        return self._pins[key]

    def origin(self, repo, reference=None, deadline=None, offline=False, **source):
        lookup = Lookup(self.folder, self.pin, deadline or Deadline(), ["127.0.0.1"], offline)
        return find_origin(Source(str(repo), **source), reference, lookup)

    def workspace(self, repo, reference=None, before="", start=None, **source):
        """Ready for an agent. `before` stands in for a pre-execution hook."""
        origin = self.origin(repo, reference, **source)
        folder = RunFolder.create(self.folder / "runs")
        workspace = Workspace(folder, origin, start or Start())
        workspace.check_out(Deadline())
        if before:
            sh(workspace.path, before)
        workspace.record_start()
        workspace.find_reference(None)
        return workspace


def sh(folder, script):
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env["GIT_CEILING_DIRECTORIES"] = str(Path(folder).parent)
    done = subprocess.run(["sh", "-ec", script], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return os.fsdecode(done.stdout).strip()


def contents(folder):
    """Every file as (executable, bytes) and every link as ("link", target), less `.git`."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(parent, name) for name in (*folders, *names)):
            mode, name = path.lstat().st_mode, str(path.relative_to(folder))
            if stat.S_ISLNK(mode):
                found[name] = ("link", os.readlink(path))
            elif stat.S_ISREG(mode):
                found[name] = (bool(mode & 0o100), path.read_bytes())
    return found


def counts(change):
    return {file.path: (file.status, file.additions, file.deletions) for file in change.files}


def hook(script):
    return [{"name": "script", "config": {"command": "sh", "args": ["-ec", script]}}]


def verdict(project):
    trial = project.results()["trial"]
    return trial["outcome"], trial["failure"]


def message(project):
    return project.results()["trial"]["message"]


def said(project):
    """What the last trial's agent printed."""
    assert verdict(project)[1] is None, message(project)
    return project.log()["final_message"].strip()


def changed(project):
    return project.check("git-diff")["metrics"]["changed_files"]


def cache():
    return Path(os.environ["YB_CACHE_DIR"])
