"""Which of the collected tests a run holds, decided without pytest."""

from dataclasses import replace
from pathlib import Path

import pytest

from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.options import Options
from pytest_youbencha.planning.selection import Candidate, select
from pytest_youbencha.registry import Registry


def candidates_of(trials, file="a.yaml"):
    registry = Registry.builtin()
    return [
        Candidate(f"{file}::{trial.name}", Path(file), True, True, trial, registry)
        for trial in trials
    ]


def test_shards_share_out_every_selected_test_once_in_whatever_order_it_came(folder):
    trials = folder.load("attempts: 6").trials
    due = []
    for index in (1, 2, 3):
        candidates = [*candidates_of(trials), Candidate("test_unit", Path("test_a.py"), True)]
        candidates[0].selected = False
        if index == 2:
            candidates.reverse()
        plan = select(candidates, Options(folder.path, shard=(index, 3)), unchanged=False)
        assert (len(plan.trials), len(plan.selected)) == (6, 5)
        due.append([one.id for one in candidates if one.is_due])
    assert [len(ids) for ids in due] == [2, 2, 2]
    assert len({name for ids in due for name in ids}) == 6


def test_a_trial_that_two_files_hold_runs_once_unless_they_disagree(folder):
    trial, options = folder.trial(), Options(folder.path)
    candidates = candidates_of([trial]) + candidates_of([trial], "b.yaml")
    plan = select(candidates, options, unchanged=False)
    assert [planned.id for planned in plan.trials] == ["a.yaml::auth"]
    assert [one.is_due for one in candidates] == [True, False]

    other = replace(trial, task=replace(trial.task, checks=()))
    with pytest.raises(ConfigError, match="other checks or files"):
        select(candidates_of([trial]) + candidates_of([other], "b.yaml"), options, unchanged=False)


def test_agents_that_read_no_files_are_refused_only_if_they_are_the_whole_gate(folder):
    options = Options(folder.path, against="HEAD")
    blind, reading = folder.trial(agent="noop"), folder.trial()
    with pytest.raises(ConfigError, match="noop reads no instruction file"):
        select(candidates_of([blind]), options, unchanged=False)
    assert len(select(candidates_of([blind, reading]), options, unchanged=False).due) == 2
