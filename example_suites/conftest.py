"""What the examples need wherever this folder is copied to."""

import os
import sys
from pathlib import Path

LIVE = Path(__file__).resolve().with_name("live")

# The projects are for the agents to work on. Their tests are run by the `tests` evaluator.
collect_ignore_glob = ["project", "*/project"]
# These start a script as the agent or judge, which takes a sandbox. They run only when named.
collect_ignore = ["ablate-rules", "scripted-judge", "suggest-rule", "two-agents-md"]


def pytest_configure(config):
    config.addinivalue_line("markers", "live: an example suite that pays for a real agent")
    # The suites run `python3 -m pytest`, and this environment may not have been activated.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])


def pytest_collection_modifyitems(config, items):
    """A live suite costs money. It runs only with `-m live`, or if it or `live/` is named."""
    named = (Path(arg.partition("::")[0]).resolve() for arg in config.args)
    if "live" in config.option.markexpr or any(path.is_relative_to(LIVE) for path in named):
        return
    if unasked := [item for item in items if item.get_closest_marker("live")]:
        config.hook.pytest_deselected(items=unasked)
        items[:] = [item for item in items if item not in unasked]
