"""Runs trials that test a task side by side, and stops them all at Ctrl-C."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from pathlib import Path
from typing import ParamSpec, Self, TypeVar

from pytest_youbencha.core.trial import Trial
from pytest_youbencha.registry import Registry
from pytest_youbencha.runner.pipeline import run_alone
from pytest_youbencha.runner.run import Progress, TrialRun
from pytest_youbencha.session.client import ControllerClient

P = ParamSpec("P")
T = TypeVar("T")

_MOST_JOBS = 8


class TrialPool:
    """Leaving the `with` block cancels what has not ended, and waits until it has cleared up."""

    def __init__(self, jobs: int | None = 1) -> None:
        """With None, the number of jobs follows the machine's cores."""
        self.jobs = jobs or min(os.cpu_count() or 1, _MOST_JOBS)
        self._threads = ThreadPoolExecutor(self.jobs)
        self._lock = threading.Lock()
        self._running: dict[int, TrialRun] = {}
        self._stopped = False
        self._client = ControllerClient.standalone(Path.cwd())

    def submit(self, job: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return self._threads.submit(job, *args, **kwargs)

    def run(
        self, trial: Trial, registry: Registry, allowed_repo_hosts: tuple[str, ...] = ()
    ) -> TrialRun:
        """Run one trial in the caller's thread. A trial that was cut off gives no result."""
        run = run_alone(trial, registry, allowed_repo_hosts, self._follow, self._client)
        if self._stopped:
            raise CancelledError
        return run

    def _follow(self, run: TrialRun, progress: Progress) -> None:
        with self._lock:
            self._running[id(run)] = run
            if progress is Progress.FINISHED:
                del self._running[id(run)]
            elif self._stopped:
                run.deadline.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._stopped = True
            for run in self._running.values():
                run.deadline.cancel()
        self._threads.shutdown(cancel_futures=True)
