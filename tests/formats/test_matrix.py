"""Attempts and matrices, and the ids of setups."""

import json
import re

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from pytest_youbencha.core.trial import setup_id, short_slug, slug

ONE_FOLDER = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])


def agent(kind="claude-code", **keys):
    return {"type": kind, **keys, "config": {"prompt": "Go.", **keys.get("config", {})}}


def suite(agents):
    return f"agent: {json.dumps(agents)}"


def test_every_setup_has_an_attempt_before_any_has_its_next(folder):
    agents = [agent(model=["sonnet-5", "opus-5"], effort="high"), {"type": "codex"}]
    trials = folder.load(f"attempts: 2\n{suite(agents)}").trials
    setups = ["claude-code-sonnet-5-high", "claude-code-opus-5-high", "codex"]
    assert [t.name for t in trials] == [f"auth[{s}-attempt{n}]" for n in (1, 2) for s in setups]
    assert [t.attempt for t in trials] == [1, 1, 1, 2, 2, 2]
    assert {t.task.prompt for t in trials} == {"Go."}


def test_a_tasks_only_trial_has_no_label(folder):
    trial = folder.trial(f"attempts: 1\n{suite([agent(model=['opus-5'])])}")
    assert (trial.name, trial.setup.id) == ("auth", "claude-code-opus-5")


@pytest.mark.parametrize(
    ("entry", "pattern"),
    [
        (agent("copilot-cli", model="gpt-5.1", agent_name="qa"), "copilot-cli-gpt-5.1-agent-qa"),
        (agent(model="opus-5", config={"max_turns": 50}), "claude-code-opus-5-max_turns-50"),
        (agent("opencode", model="openai/gpt-5"), "opencode-openai--gpt-5"),
        (agent("codex", model="gpt-5-codex", effort="max"), "codex-gpt-5-codex-max"),
        (agent("codex", model="gpt-5-codex-max"), "codex-gpt-5-codex-max-[0-9a-f]{8}"),
        (agent(model="opus[1m]"), "claude-code-opus-1m-[0-9a-f]{6}"),
        (agent(config={"args": ["--bare"]}), "claude-code-[0-9a-f]{8}"),
        (agent("command", model="mine", config={"command": "x"}), "command-mine"),
        ([agent("command", model="medium", config={"command": "x"})], "command-medium"),
        ([agent("command", config={"command": "x"})], "command-[0-9a-f]{8}"),
        (agent(effort="medium"), "claude-code-effort-medium"),
    ],
)
def test_an_id_is_words_where_it_can_be(folder, entry, pattern):
    assert re.fullmatch(pattern, folder.trial(suite(entry)).setup.id)


def test_two_programs_with_one_label_are_told_apart(folder):
    ids = folder.ids(suite([agent("command", model="m", config={"command": c}) for c in "ab"]))
    assert len(set(ids)) == 2
    assert all(re.fullmatch("command-m-[0-9a-f]{8}", name) for name in ids)


def test_ids_with_a_digest_stay_as_they_are_in_baselines(folder):
    agents = [agent(config={"args": ["--bare"]}), agent(model="opus[1m]")]
    assert folder.ids(suite(agents)) == ["claude-code-23376b8f", "claude-code-opus-1m-760a86"]


def test_an_id_does_not_depend_on_where_the_project_lies(folder):
    folder.write({"auth/a.patch": "", "moved/a.patch": ""})
    here = folder.ids("agent: [{type: replay, config: {patch: a.patch}}]")
    folder.file = folder.path / "moved/suite.yaml"
    assert folder.ids("agent: [{type: replay, config: {patch: ./a.patch}}]") == here


WORDS = st.sampled_from(["a", "A", "high", "agent", "effort", "max_turns", "5", "é"])
NAMES = st.builds(str.join, st.sampled_from("-/_ ") | st.just("--"), st.lists(WORDS, min_size=1))
OPTIONS = {"max_turns": st.integers(4, 5), "system_prompt": NAMES, "args": st.lists(NAMES)}
ENTRIES = st.fixed_dictionaries(
    {"config": st.fixed_dictionaries({}, optional=OPTIONS)},
    optional={"model": NAMES, "effort": NAMES, "agent_name": NAMES},
).map(lambda keys: agent(**keys))


@ONE_FOLDER
@given(st.lists(ENTRIES, min_size=2, max_size=6, unique_by=lambda e: json.dumps(e, sort_keys=True)))
@example([agent(model="a-high"), agent(model="a", effort="high"), agent(effort="a-high")])
@example([agent(model="high"), agent(effort="high"), agent(model="effort", effort="high")])
@example([agent(model="agent-a"), agent(agent_name="a"), agent(effort="agent-a")])
@example([agent(model=name) for name in ("a/a", "a_a", "a--a", "a-a", "a a", "A-a")])
@example([agent(model="max_turns-5"), agent(config={"max_turns": 5})])
@example([agent("command", config={"command": name}) for name in ("a", "b")])
def test_different_setups_have_different_ids_whatever_stands_beside_them(folder, entries):
    together = folder.ids(suite(entries))
    assert len(set(together)) == len(entries)
    assert [folder.ids(suite([entry]))[0] for entry in entries] == together


@ONE_FOLDER
@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 3)), min_size=1, max_size=3),
    st.integers(1, 3),
)
def test_lists_multiply_and_entries_add_up(folder, sizes, attempts):
    efforts = ["low", "medium", "high"]
    agents = [
        agent(model=[f"e{n}m{m}" for m in range(models)], effort=efforts[:levels])
        for n, (models, levels) in enumerate(sizes)
    ]
    trials = folder.load(f"attempts: {attempts}\n{suite(agents)}").trials
    assert len({t.name for t in trials}) == len(trials) == attempts * sum(m * e for m, e in sizes)


@given(st.text())
@example("⚠️ Warn [twice]::now")
def test_a_slug_is_safe_in_ids_and_folder_names(text):
    name = short_slug(text)
    assert slug(name) == name
    assert not re.search(r"[\s/\\:\[\]<>&\"'\ufe0f]|--|^[-.]", name.replace("a\ufe0f", ""))
    assert len(short_slug(text * 99).encode()) <= 100


def test_ids_too_long_to_spell_out_still_differ():
    ids = {setup_id("plan-build", "x" * 90, str(number)) for number in range(20_000)}
    assert len(ids) == 20_000
    assert max(map(len, ids)) <= 81


@pytest.mark.parametrize(
    ("agents", "advice"),
    [
        (agent(model=["a", "a"]), "Use 'attempts' to repeat"),
        ([agent(), agent("codex", config={"prompt": "Stop."})], "need the same prompt"),
    ],
)
def test_a_matrix_that_compares_nothing_is_refused(folder, agents, advice):
    assert advice in folder.error(suite(agents))


JUDGE = "evaluators: [{name: agentic-judge, config: {model: mini, assertions: [Good.]}}]"


def test_the_judge_of_a_matrix_needs_its_own_type(folder):
    assert "needs a 'type'" in folder.error(f"{JUDGE}\n{suite(agent(model=['a', 'b']))}")


def test_the_options_replace_the_agent_and_model_and_never_the_judge(folder):
    written = agent(model="opus-5", effort="high", config={"args": ["-x"], "project_doc": "none"})
    trial = folder.trial(f"{JUDGE}\n{suite(written)}", agent="codex", model="gpt-5")
    assert trial.setup.id == "codex-gpt-5-high-project_doc-none"
    judge = trial.task.checks[0].config
    assert (judge["type"], judge["model"]) == ("claude-code", "mini")


def test_the_options_narrow_a_matrix_and_add_no_setup(folder):
    matrix = suite([agent(model=["a", "b"]), agent("codex", model="c")])
    assert folder.ids(matrix, agent="claude-code") == ["claude-code-a", "claude-code-b"]
    assert folder.ids(matrix, agent="gemini-cli") == ["gemini-cli"]
    assert folder.ids(matrix, model="m") == ["claude-code-m", "codex-m"]
    assert folder.ids(matrix, agent="codex", model=["m", "n", "m"]) == ["codex-m", "codex-n"]
    assert "with --yb-agent codx: unknown agent type" in folder.error(matrix, agent="codx")


@given(st.text("a1-._", max_size=8))
def test_a_name_in_capitals_has_the_same_slug(text):
    assert slug(text) == slug(text.upper())
