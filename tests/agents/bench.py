"""Calls one adapter through the runner, without the rest of a trial."""

import itertools
from pathlib import Path

from pytest_youbencha.agents.base import Job
from pytest_youbencha.agents.runner import run_agent
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.trial import AgentSpec, SandboxSpec
from pytest_youbencha.registry import Registry
from pytest_youbencha.sandbox.base import SandboxPaths, discard
from pytest_youbencha.sandbox.registry import backend_class, why_unavailable
from tests.support.repos import Repo, write_files
from tests.support.tools import missing


def unpinned(key, compute):
    return compute()


def adapter(kind, **spec):
    return Registry.builtin().agent(kind)(AgentSpec(kind, **spec))


def write_home(files):
    write_files(Path.home(), files)


class Bench:
    def __init__(self, folder, use_cli):
        self.folder = folder
        self.repo = Repo(folder / "the tree", {"hello.txt": "hello\n"})
        self.tree = self.repo.path
        self.output = None
        self.denied = []
        self.fresh_starts = 0
        self._use_cli = use_cli
        self._numbers = itertools.count()

    def agent(self, kind, **spec):
        """The real CLI, pointed at the model server."""
        return adapter(kind, **{"model": self._use_cli(kind)["model"], **spec})

    def job(self, prompt="Do the task.", backend="none", deadline=None, **more):
        folder = self.folder / f"call{next(self._numbers)}"
        for name in ("sandbox", "scratch"):
            (folder / name).mkdir(parents=True)
        spec = SandboxSpec(backend)
        if reason := why_unavailable(spec):
            missing(reason)
        sandbox = backend_class(backend)(spec, SandboxPaths(self.tree, folder / "sandbox"))
        self.output = folder / "output"
        deadline = deadline or Deadline(240)
        return Job(prompt, sandbox, deadline, self.output, folder / "scratch", **more)

    def run(self, agent, **more):
        """`agent` is an adapter, or the type of one."""
        agent = self.agent(agent) if isinstance(agent, str) else agent
        agent.get_ready(self.folder, Deadline(240), unpinned)
        job = self.job(**more)
        with job.sandbox:
            job.sandbox.prepare(Deadline(240), discard)
            result = run_agent(agent, job, self._start_over)
        self.denied = job.sandbox.describe()["denied_requests"]
        return result

    def launch(self, agent, **more):
        """What would be started."""
        agent.get_ready(self.folder, Deadline(240), unpinned)
        job = self.job(**more)
        with job.sandbox:
            return agent.launch(job)

    def _start_over(self):
        self.fresh_starts += 1

    @property
    def changed(self):
        lines = self.repo.git("status", "--porcelain", "--ignored").splitlines()
        return sorted(line.split()[-1] for line in lines)
