"""The command line and the ini keys. Every pytest run imports this."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_youbencha.formats import discovery

if TYPE_CHECKING:
    from pytest_youbencha.formats.base import Format

import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from pytest_youbencha.core.durations import parse_duration
from pytest_youbencha.core.nesting import is_inside_a_trial
from pytest_youbencha.core.percentages import parse_rate

_IS_NESTED = pytest.StashKey[bool]()
_SEARCH = pytest.StashKey[discovery.Search]()


def count(text: str, least: int = 0) -> int:
    if not text.strip().isdecimal() or int(text) < least:
        raise ArgumentTypeError(f"'{text}' is not a whole number of {least} or more")
    return int(text)


def attempts(text: str) -> int:
    return count(text, 1)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def seconds(text: str) -> float:
    try:
        value = parse_duration(text) if text[-1:].isalpha() else _number(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    if not 0 < value < math.inf:
        raise ArgumentTypeError(f"'{text}' is not a time. Write seconds, or a duration like 10m")
    return value


def dollars(text: str) -> float:
    if not 0 <= (value := _number(text.removeprefix("$"))) < math.inf:
        raise ArgumentTypeError(f"'{text}' is not an amount in US dollars, such as 12.50")
    return value


def rate(text: str) -> float:
    try:
        return parse_rate(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def increase(text: str) -> float:
    try:
        return parse_rate(text, may_exceed_one=True)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def points(text: str) -> float:
    """Read percentage points, and return them as a share. `0.1` most likely means 10 points."""
    if not 1 <= (value := _number(text.removesuffix("%"))) < 100:
        raise ArgumentTypeError(f"'{text}' is not a number of points from 1 to 99, such as 10")
    return value / 100


def shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ArgumentTypeError(f"'{text}' is not a shard. Write I/N, from 1/N to N/N")
    return int(found[1]), int(found[2])


def word(text: str) -> str:
    """Refuse an empty value, which is most often a shell variable that was not set."""
    if not text.strip():
        raise ArgumentTypeError("the value is empty. Give one, or leave the option out")
    return text


def path(text: str) -> str:
    """Read a path, which starts where pytest was started, or at the folder of the ini file."""
    return word(text)


def backend(text: str) -> str:
    names = ("auto", "none", "bubblewrap", "landlock", "seatbelt", "container")
    if text not in names:
        raise ArgumentTypeError(f"'{text}' is not one of {', '.join(names)}")
    return text


class Flag(NamedTuple):
    """The option `--yb-NAME` and the ini key `youbencha_NAME`. Each sets the field of `Options`."""

    help: str
    parse: Callable[[str], Any] | None = None
    """It reads the one value. With None, this is a switch or a list."""
    metavar: str | None = None
    list_type: Literal["linelist", "args"] | None = None
    has_option: bool = True
    has_ini_key: bool = True
    repeats: bool = False
    """The option may be given several times, though its ini key has one value."""


FLAGS = {
    "workspace_dir": Flag("where run folders are made (.youbencha-workspace)", path, "DIR"),
    "timeout": Flag("time limit for each trial (300 for a suite)", seconds, "SECONDS"),
    "agent": Flag(
        "run this agent in place of each suite's; not for judges", word, "TYPE", has_ini_key=False
    ),
    "model": Flag("use this model, not for judges; repeat to compare", word, "MODEL", repeats=True),
    "sandbox": Flag("auto, bubblewrap, landlock, seatbelt, container or none", backend, "NAME"),
    "attempts": Flag("run each task and setup N times", attempts, "N"),
    "store": Flag("where finished trials are kept for reuse", path, "DIR"),
    "summary": Flag("write the run's trials and leaderboard as JSON", path, "FILE"),
    "baseline": Flag("fail if a setup has regressed against this summary", path, "FILE"),
    "against": Flag(
        "fail if the instruction files do worse than at REV", word, "REV", has_ini_key=False
    ),
    "patch": Flag(
        "fail if the instruction files do worse with this patch", path, "FILE", has_ini_key=False
    ),
    "ablate": Flag("give each trial half of this file's sections", path, "FILE", has_ini_key=False),
    "min_pass_rate": Flag("hold each task to this pass rate", rate, "RATE"),
    "max_errors": Flag("errors that a gate tolerates (0)", count, "N"),
    "max_cost": Flag("start no trial that would not fit in this budget", dollars, "USD"),
    "max_cost_increase": Flag("fail if an attempt costs this much more", increase, "PERCENT"),
    "margin": Flag("the drop in pass rate that is still good enough (10)", points, "POINTS"),
    "shard": Flag("run part I of N, with 1/N of the budget", shard, "I/N", has_ini_key=False),
    "rescore": Flag(
        "score this run's change again, with no agent", path, "RUN_DIR", has_ini_key=False
    ),
    "copy_in": Flag(
        "a file or folder of the project that replaces the checkout's", None, "PATH", "linelist"
    ),
    "delete_workspace": Flag("delete each trial's source trees, and keep its artifacts"),
    "delete_passed": Flag("delete the source trees of trials that pass, and keep the others"),
    "instructions": Flag("give today's instruction files to other repositories' checkouts too"),
    "resume": Flag("reuse suites' finished trials from the store"),
    "pay_again": Flag("run again the stored trials that a new default keeps from being reused"),
    "stop_early": Flag("under a baseline gate, start no more trials once the verdict is settled"),
    "fresh": Flag("reuse nothing from the store", has_ini_key=False),
    "dry_run": Flag("show what would run, and run nothing", has_ini_key=False),
    "instruction_files": Flag(
        "patterns of further instruction files, as in .gitignore",
        list_type="linelist",
        has_option=False,
    ),
    "allow_repo_hosts": Flag(
        "private hosts that a 'repo' may name", list_type="args", has_option=False
    ),
}

# pytest's own TOML table has real numbers, which pytest 9.2 first accepts beside text.
_TEXT_OR_NUMBER: Any = str | int | float if pytest.version_tuple >= (9, 2) else None


def add(parser: pytest.Parser) -> None:
    group = parser.getgroup("youbencha", "trials of coding agents")
    for name, flag in FLAGS.items():
        option: dict[str, Any]
        ini_key: dict[str, Any]
        if flag.parse:
            option = {"metavar": flag.metavar, "type": flag.parse}
            if flag.repeats:
                option["action"] = "append"
            ini_key = {"type": _TEXT_OR_NUMBER, "default": ""}
        elif flag.list_type:
            option = {"metavar": flag.metavar, "action": "append", "default": []}
            ini_key = {"type": flag.list_type}
        else:
            option = {"action": "store_true"}
            ini_key = {"type": "bool", "default": None}
        if flag.has_option:
            group.addoption(f"--yb-{name.replace('_', '-')}", help=flag.help, **option)
        if flag.has_ini_key:
            parser.addini(f"youbencha_{name}", flag.help, **ini_key)
    parser.addini("youbencha_files", "patterns of suite files, replacing the usual", type="args")


def on_command_line(config: pytest.Config) -> dict[str, Any]:
    """Return the values of the options that were given."""
    given = {}
    for name in FLAGS:
        value = config.getoption(f"yb_{name}", None)
        if value is not None and value is not False and value != []:
            given[name] = value
    return given


def in_ini_file(config: pytest.Config) -> dict[str, Any]:
    """Return the values of the ini keys that are set."""
    given = {}
    for name, flag in FLAGS.items():
        if flag.has_ini_key and (value := _ini_value(config, name)) not in (None, ()):
            given[name] = value
    return given


def _ini_value(config: pytest.Config, name: str) -> Any:
    try:
        value = config.getini(f"youbencha_{name}")
        if name == "allow_repo_hosts":
            return tuple(" ".join(value).replace(",", " ").split())
        if name in FLAGS and (parse := FLAGS[name].parse):
            text = str(value).strip()
            return parse(text) if text else None
        return tuple(value) if isinstance(value, list) else value
    except (ArgumentTypeError, TypeError, ValueError, pytest.UsageError) as error:
        raise pytest.UsageError(f"the ini key youbencha_{name}: {error}") from None


def refuse_conflicts(config: pytest.Config) -> None:
    """Refuse options that contradict each other, and bad ini values, before any collection."""
    if config.option.yb_resume and config.option.yb_fresh:
        raise pytest.UsageError("--yb-resume and --yb-fresh contradict each other. Give one")
    _refuse_gate_conflicts(config)
    in_ini_file(config)
    _ini_value(config, "files")


def _refuse_gate_conflicts(config: pytest.Config) -> None:
    """Refuse the command line only. An ini file's keys hold in the runs that they fit."""
    option = config.option
    if option.yb_against and option.yb_baseline:
        raise pytest.UsageError("--yb-against brings its own baseline. Leave out --yb-baseline")
    for own in ("ablate", "patch"):
        others = {"ablate", "patch", "against", "baseline", "rescore"} - {own}
        if own == "ablate":
            others |= {"min_pass_rate", "stop_early", "max_cost_increase"}
        given = on_command_line(config)
        if own in given and (clashing := sorted(others & given.keys())):
            other = clashing[0].replace("_", "-")
            raise pytest.UsageError(f"--yb-{own} brings its own comparison. Leave out --yb-{other}")
    if option.yb_stop_early and option.yb_shard and option.yb_shard[1] > 1:
        raise pytest.UsageError("--yb-stop-early needs the whole run. Use -n in place of shards")
    if not (
        option.yb_against or option.yb_patch or option.yb_baseline or _ini_value(config, "baseline")
    ):
        needs = "needs something to compare with. Add --yb-against REV or --yb-baseline FILE"
        if option.yb_stop_early:
            raise pytest.UsageError(f"--yb-stop-early {needs}")
        if option.yb_max_cost_increase is not None:
            raise pytest.UsageError(f"--yb-max-cost-increase {needs}")


def is_preview(config: pytest.Config) -> bool:
    """Whether no trial will run."""
    names = ("yb_dry_run", "collectonly", "setuponly", "setupplan")
    return any(config.getoption(name, False) for name in names)


def requires_a_gate(config: pytest.Config) -> bool:
    """Whether the command line asks for a gate, so that a run with no trial is red."""
    option = config.option
    compares = option.yb_baseline or option.yb_against or option.yb_patch or option.yb_ablate
    return bool(compares) or option.yb_min_pass_rate is not None


def is_nested(config: pytest.Config) -> bool:
    """Whether an agent, hook or test of a trial started this pytest."""
    if _IS_NESTED not in config.stash:
        config.stash[_IS_NESTED] = is_inside_a_trial(config.invocation_params.dir)
    return config.stash[_IS_NESTED]


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def format_of(path: Path, session: pytest.Session) -> "type[Format] | None":
    if not discovery.may_have_a_format(path.name):
        return None
    return discovery.format_of(path, search_of(session.config), named=session.isinitpath(path))


def search_of(config: pytest.Config) -> discovery.Search:
    if _SEARCH not in config.stash:
        project = config.rootpath if config.inipath else None
        patterns = config.getini("youbencha_files")
        config.stash[_SEARCH] = discovery.Search(named_paths(config), patterns, project)
    return config.stash[_SEARCH]


def named_paths(config: pytest.Config) -> list[Path]:
    started_in = config.invocation_params.dir
    return [Path(os.path.normpath(started_in / str(arg).partition("::")[0])) for arg in config.args]


def names_a_bench(config: pytest.Config) -> bool:
    return any(discovery.in_bench(path) for path in named_paths(config))


def leave_out_our_output(config: pytest.Config) -> None:
    """Drop the arguments that lie in run folders, as those of a shell's `**/suite.yaml` do."""
    started_in = config.invocation_params.dir

    def is_output(path: Path) -> bool:
        # Started inside a run folder, pytest is the agent's own or that of someone looking around.
        around = (folder for folder in (path, *path.parents) if discovery.is_marked(folder))
        return any(not started_in.is_relative_to(folder) for folder in around)

    named = zip(config.args, named_paths(config), strict=True)
    kept = [arg for arg, path in named if not is_output(path)]
    if config.args and not kept:
        raise pytest.UsageError(
            f"{config.args[0]} is in a run folder or a store, where nothing is collected. To run "
            f"the tests of a checkout, start pytest inside it"
        )
    config.args[:] = kept
