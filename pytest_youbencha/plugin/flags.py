"""The command-line options and ini keys."""

import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any, NamedTuple

import pytest

from pytest_youbencha.core.durations import parse_duration
from pytest_youbencha.core.nesting import is_inside_a_trial
from pytest_youbencha.core.percentages import parse_rate

_IS_NESTED = pytest.StashKey[bool]()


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


def shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ArgumentTypeError(f"'{text}' is not a shard. Write I/N, from 1/N to N/N")
    return int(found[1]), int(found[2])


def word(text: str) -> str:
    """An empty value is most often a shell variable that was not set."""
    if not text.strip():
        raise ArgumentTypeError("the value is empty. Give one, or leave the option out")
    return text


def backend(text: str) -> str:
    names = ("auto", "none", "bubblewrap", "landlock", "seatbelt", "container")
    if text not in names:
        raise ArgumentTypeError(f"'{text}' is not one of {', '.join(names)}")
    return text


class Valued(NamedTuple):
    """`--yb-NAME VALUE`, and the ini key `youbencha_NAME` where that makes sense."""

    metavar: str
    parse: Callable[[str], Any]
    help: str
    has_ini_key: bool = True


VALUED = {
    "workspace_dir": Valued("DIR", word, "where run folders are made (.youbencha-workspace)"),
    "timeout": Valued("SECONDS", seconds, "time limit for each trial (300 for a suite)"),
    "agent": Valued("TYPE", word, "run this agent in place of each suite's; not for judges", False),
    "model": Valued("MODEL", word, "use this model; not for judges"),
    "sandbox": Valued("NAME", backend, "auto, bubblewrap, landlock, seatbelt, container or none"),
    "attempts": Valued("N", attempts, "run each task and setup N times"),
    "store": Valued("DIR", word, "where finished trials are kept for reuse"),
    "summary": Valued("FILE", word, "write the run's trials and leaderboard as JSON"),
    "baseline": Valued("FILE", word, "fail if a setup has regressed against this summary"),
    "against": Valued("REV", word, "fail if the instruction files do worse than at REV", False),
    "min_pass_rate": Valued("RATE", rate, "hold each task to this pass rate"),
    "max_errors": Valued("N", count, "errors that a gate tolerates (0)"),
    "max_cost": Valued("USD", dollars, "start no trial that would not fit in this budget"),
    "max_cost_increase": Valued("PERCENT", increase, "fail if an attempt costs this much more"),
    "shard": Valued("I/N", shard, "run part I of N, with 1/N of the budget", False),
    "rescore": Valued("RUN_DIR", word, "score this run's change again, with no agent", False),
}


# pytest's own TOML table has real numbers, which pytest 9.2 first accepts beside text.
_TEXT_OR_NUMBER: Any = str | int | float if pytest.version_tuple >= (9, 2) else None
_SWITCHES = {
    "delete_workspace": "delete each trial's source trees, and keep its artifacts",
    "instructions": "give every checkout today's instruction files in place of its own",
    "delete_passed": "delete the source trees of trials that pass, and keep the others",
    "resume": "reuse suites' finished trials from the store",
    "pay_again": "run again the stored trials that a new default keeps from being reused",
    "stop_early": "under a baseline gate, start no more trials once the verdict is settled",
}


def add(parser: pytest.Parser) -> None:
    group = parser.getgroup("youbencha", "trials of coding agents")
    for name, (metavar, parse, words, has_ini_key) in VALUED.items():
        group.addoption(f"--yb-{name.replace('_', '-')}", metavar=metavar, type=parse, help=words)
        if has_ini_key:
            parser.addini(f"youbencha_{name}", words, type=_TEXT_OR_NUMBER, default="")
    copy_in = "a file or folder of the project that replaces the checkout's"
    group.addoption("--yb-copy-in", metavar="PATH", action="append", default=[], help=copy_in)
    parser.addini("youbencha_copy_in", copy_in, type="linelist")
    for name, words in _SWITCHES.items():
        group.addoption(f"--yb-{name.replace('_', '-')}", action="store_true", help=words)
        parser.addini(f"youbencha_{name}", words, type="bool", default=None)
    group.addoption("--yb-fresh", action="store_true", help="reuse nothing from the store")
    group.addoption(
        "--yb-dry-run", action="store_true", help="show what would run, and run nothing"
    )
    more = "patterns of further instruction files, as in .gitignore"
    parser.addini("youbencha_instruction_files", more, type="linelist")
    parser.addini("youbencha_files", "patterns of suite files, replacing the usual", type="args")
    parser.addini("youbencha_allow_repo_hosts", "private hosts that a 'repo' may name", type="args")


def ini_value(config: pytest.Config, name: str) -> Any:
    try:
        value = config.getini(f"youbencha_{name}")
        if name not in VALUED:
            return value
        return VALUED[name].parse(text) if (text := str(value).strip()) else None
    except (ArgumentTypeError, TypeError, ValueError, pytest.UsageError) as error:
        raise pytest.UsageError(f"the ini key youbencha_{name}: {error}") from None


def refuse_conflicts(config: pytest.Config) -> None:
    """And bad ini values, which would be a traceback if they were first read in collection."""
    if config.option.yb_resume and config.option.yb_fresh:
        raise pytest.UsageError("--yb-resume and --yb-fresh contradict each other. Give one")
    _refuse_gate_conflicts(config)
    valued = (name for name, about in VALUED.items() if about.has_ini_key)
    for name in (*valued, *_SWITCHES, "copy_in", "instruction_files", "files", "allow_repo_hosts"):
        ini_value(config, name)


def _refuse_gate_conflicts(config: pytest.Config) -> None:
    """The same settings in an ini file are not refused: they hold in the runs that they fit."""
    option = config.option
    if option.yb_against and option.yb_baseline:
        raise pytest.UsageError("--yb-against brings its own baseline. Leave out --yb-baseline")
    if option.yb_stop_early and option.yb_shard and option.yb_shard[1] > 1:
        raise pytest.UsageError("--yb-stop-early needs the whole run. Use -n in place of shards")
    if not (option.yb_against or option.yb_baseline or ini_value(config, "baseline")):
        needs = "needs something to compare with. Add --yb-against REV or --yb-baseline FILE"
        if option.yb_stop_early:
            raise pytest.UsageError(f"--yb-stop-early {needs}")
        if option.yb_max_cost_increase is not None:
            raise pytest.UsageError(f"--yb-max-cost-increase {needs}")


def is_preview(config: pytest.Config) -> bool:
    """No trial will run."""
    names = ("yb_dry_run", "collectonly", "setuponly", "setupplan")
    return any(config.getoption(name, False) for name in names)


def requires_a_gate(config: pytest.Config) -> bool:
    """The command line asks for a gate, so a run with no trial must not be green."""
    option = config.option
    return bool(option.yb_baseline or option.yb_against) or option.yb_min_pass_rate is not None


def is_nested(config: pytest.Config) -> bool:
    """An agent, hook or test of a trial started this pytest."""
    if _IS_NESTED not in config.stash:
        config.stash[_IS_NESTED] = is_inside_a_trial(config.invocation_params.dir)
    return config.stash[_IS_NESTED]


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")
