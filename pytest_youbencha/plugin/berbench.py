"""What a run does before it collects a BERBench evaluation."""

from collections.abc import Iterator
from contextlib import suppress

import pytest

from pytest_youbencha.authoring.validation.run import Validator
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.formats.berbench.bench import Bench, bench_folder_of
from pytest_youbencha.formats.berbench.tasks import load_tasks
from pytest_youbencha.plugin import flags
from pytest_youbencha.plugin.flags import named_paths
from pytest_youbencha.plugin.options import options_of, registry_of
from pytest_youbencha.session.trials import TrialRunner


def choose_workers(config: pytest.Config) -> None:
    """Take the number of workers from `defaults.concurrency`, unless the user has chosen."""
    option = config.option
    chosen = getattr(option, "numprocesses", 0) is not None or option.tx
    if chosen or option.usepdb or flags.is_preview(config) or flags.is_worker(config):
        return
    workers = min((bench.concurrency for bench in _benches(config)), default=1)
    if workers > 1:
        option.numprocesses = workers


def before_run(config: pytest.Config) -> None:
    """Validate again the tasks that only BERBench itself has validated."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    say = terminal.write_line if terminal else lambda line: None
    for bench in _benches(config):
        with suppress(ConfigError):
            options = options_of(config, registry_of(config))
            validator = Validator(options, TrialRunner.for_command(options))
            for task in (task for task in load_tasks(bench) if task.validated_elsewhere):
                say(f"task {task.id} was validated by another tool; validating it again")
                # A failure may be this machine's alone, so it does not erase the older evidence.
                for line in validator.validate(task, record_failure=False).lines(task.id):
                    say(line)


def _benches(config: pytest.Config) -> Iterator[Bench]:
    for folder in dict.fromkeys(filter(None, map(bench_folder_of, named_paths(config)))):
        # Collection reports a broken file, as an item of its own.
        with suppress(ConfigError):
            yield Bench.at(folder)
