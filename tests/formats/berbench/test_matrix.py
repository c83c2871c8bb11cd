import itertools
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_youbencha.core.errors import ConfigError
from tests.support.bench import CLAUDE, PLAN_BUILD

PLUGIN = {
    "default": "off",
    "values": {
        "off": {"args": ["--plain"]},
        "on": {
            "args": ["--plugin-dir", "/opt/plugin"],
            "pre": ["plugin init"],
            "post": ["plugin clean"],
            "env": {"PLUGIN_LEVEL": 2},
            "require_env": {"PLUGIN_KEY": "Get one from the vendor."},
            "network": {"allow": ["plugin.example.net"]},
        },
    },
}


def agents(setup):
    return [(step.agent.type, step.agent.model, step.agent.effort) for step in setup.steps]


def test_lists_multiply_and_blocks_add_up(bench):
    axes = {"model": ["sonnet-5", "opus-5"], "effort": ["medium", "high"]}
    more = {"tool_version": "latest", "options": {"max_turns": [50, 100]}}
    bench.evaluation(CLAUDE | axes | more, {"tool": "reference"}, {"tool": "noop"}, attempts=3)
    setups = bench.setups()
    assert (len(setups), len(bench.load().trials)) == (10, 30)
    [step] = setups["claude-code-opus-5-high-latest-max_turns-100"].steps
    assert (step.agent.model, step.agent.effort) == ("claude-opus-5", "high")
    assert (step.agent.version, step.agent.config) == ("latest", {"max_turns": 100})


def test_every_cell_has_an_attempt_before_any_has_its_second(bench):
    bench.task("10")
    bench.task("9")
    bench.evaluation({"tool": "noop"}, {"tool": "reference"}, attempts=2)
    assert [trial.name for trial in bench.load().trials] == [
        f"{task}[{tool}-attempt{attempt}]"
        for attempt in (1, 2)
        for task in ("9", "10", "one")
        for tool in ("noop", "reference")
    ]


def test_a_setup_that_two_blocks_describe_is_paid_for_once(bench):
    bench.overlay(options={"plugin": PLUGIN})
    bench.evaluation(CLAUDE, CLAUDE | {"options": {"plugin": ["off", "on", "on"]}})
    assert list(bench.setups()) == ["claude-code-sonnet-5", "claude-code-sonnet-5-plugin-on"]


def test_pre_commands_make_a_setup_of_their_own(bench):
    bench.evaluation(CLAUDE, CLAUDE | {"pre": "make a"}, CLAUDE | {"pre": ["make b"]})
    assert [s.steps[0].pre for s in bench.setups().values()] == [(), ("make a",), ("make b",)]


def test_two_setups_never_share_an_id(bench):
    bench.overlay(models={"sonnet-5-high": {"id": "other"}})
    bench.evaluation(CLAUDE | {"effort": "high"}, CLAUDE | {"model": "sonnet-5-high"})
    assert "would both be called claude-code-sonnet-5-high" in bench.error()


@pytest.mark.parametrize(
    ("name", "model"), [("copilot", "claude-sonnet-4.5"), ("copilot-cli", "claude-sonnet-5")]
)
def test_copilot_is_a_tool_with_its_earlier_and_its_current_models(bench, name, model):
    bench.evaluation({"tool": name, "model": model})
    [setup] = bench.setups().values()
    assert agents(setup) == [("copilot-cli", model, None)]


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ({"tool": "claude"}, ["tools[0].tool", "Did you mean 'claude-code'?", "To add one"]),
        ({"tool": "command"}, ["unknown tool 'command'"]),
        ({"tool": "codex"}, ["codex needs a model", "gpt-5.6-terra"]),
        (CLAUDE | {"model": ["opus-5", "opus-9"]}, [":7: tools[0].model[1]", "tools/claude-code"]),
        (CLAUDE | {"effort": "ultra"}, ["unknown sonnet-5 effort 'ultra'", "max, ultra]"]),
        (CLAUDE | {"model": ["opus-5", "opus-4-6"], "effort": "xhigh"}, ["opus-4-6 effort"]),
        (CLAUDE | {"options": {"max_turn": 5}}, ["Did you mean 'max_turns'?", "To add it"]),
        (CLAUDE | {"options": {"max_turns": 0}}, ["any positive whole number"]),
        (CLAUDE | {"options": {"max_turns": "1.5"}}, ["any positive whole number"]),
        (CLAUDE | {"options": {"project_doc": "no"}}, ["Choose from: default, none", "To add it"]),
        (CLAUDE | {"tool_version": "^2.1"}, ["'^2.1' is not a version"]),
        (CLAUDE | {"model": []}, ["cannot be empty"]),
        (CLAUDE | {"steps": {"plan": {}}}, ["is not a workflow"]),
        ({"tool": "noop", "model": "opus-5"}, ["noop takes no model"]),
        ({"tool": "noop", "effort": "low"}, ["noop has no effort"]),
        ({"tool": "noop", "tool_version": "latest"}, ["noop has no versions"]),
    ],
)
def test_an_unknown_value_is_an_error_that_says_how_to_add_it(bench, block, expected):
    bench.evaluation(block)
    message = bench.error()
    assert all(part in message for part in ["smoke.yaml:", *expected]), message


@pytest.mark.parametrize("argument", ["{home}/plug", "--plugin-dir=~/plug", "{project}/.ber"])
def test_a_setup_is_not_ranked_on_a_plugin_that_the_sandbox_hides(bench, argument):
    (Path.home() / "plug").mkdir()
    args = ["/usr", argument.format(home=Path.home(), project=bench.path)]
    bench.overlay(options={"plugin": {"values": {"on": {"args": args}, "off": {"args": "/usr"}}}})
    bench.evaluation(CLAUDE | {"options": {"plugin": "off"}})
    assert len(bench.setups()) == 1
    bench.evaluation(CLAUDE | {"options": {"plugin": ["on", "off"]}})
    assert "claude-code-sonnet-5-plugin-on the path" in bench.error()
    assert len(bench.setups(sandbox="none")) == 2


def test_a_matrix_past_the_limit_is_refused_without_being_expanded(bench):
    values = [f"v{n}" for n in range(100)]
    options = {name: {"values": values, "args": ["{value}"]} for name in "abcdefgh"}
    bench.overlay(options=options)
    bench.evaluation(CLAUDE | {"options": dict.fromkeys(options, values)})
    assert f"a file ({100**8:,} setups x 1 task x 1 attempt)" in bench.error()
    bench.evaluation(CLAUDE, attempts=100_001)
    assert "limit of 100,000" in bench.error()


class TestTheCommandLine:
    def test_picks_one_tool_of_the_evaluation_or_puts_another_in_its_place(self, bench):
        bench.evaluation(CLAUDE, {"tool": "codex", "model": "gpt-5.6-sol"})
        assert list(bench.setups(agent="codex")) == ["codex-gpt-5.6-sol"]
        assert list(bench.setups(agent="reference")) == ["reference"]
        assert list(bench.setups(agent="copilot", model="gpt-5")) == ["copilot-gpt-5"]
        assert "--yb-model: gemini-cli needs a model" in bench.error(agent="gemini-cli")

    def test_replaces_the_model_by_key_or_id(self, bench):
        bench.evaluation(CLAUDE | {"model": ["sonnet-5", "opus-4-8"]}, {"tool": "noop"})
        for model in ("opus-5", "claude-opus-5"):
            assert list(bench.setups(model=model)) == ["claude-code-opus-5", "noop"]

    def test_makes_a_setup_of_each_model_and_needs_no_overlay(self, bench):
        bench.evaluation(CLAUDE | {"effort": "high"}, {"tool": "noop"})
        setups = bench.setups(model=["opus-5", "haiku", "claude-opus-5"])
        assert {name: setup.steps[0].agent.model for name, setup in setups.items()} == {
            "claude-code-opus-5-high": "claude-opus-5",
            "claude-code-haiku-high": "haiku",
            "noop": None,
        }


class TestOverlays:
    def test_the_project_replaces_the_users_entry_which_replaces_the_built_in_one(self, bench):
        models = {"sonnet-5": {"id": "users"}, "mine": {"id": "users", "effort": ["low"]}}
        bench.overlay(models=models, user=True)
        bench.overlay(models={"mine": {"id": "projects"}})
        bench.evaluation(CLAUDE | {"model": ["opus-5", "sonnet-5", "mine"]})
        found = [setup.steps[0].agent.model for setup in bench.setups().values()]
        assert found == ["claude-opus-5", "users", "projects"]
        bench.evaluation(CLAUDE | {"model": "mine", "effort": "low"})
        assert "unknown mine effort 'low'" in bench.error()

    def test_an_option_that_is_not_listed_stays_at_its_default(self, bench):
        bench.overlay(options={"plugin": PLUGIN})
        assert bench.setups()["claude-code-sonnet-5"].steps[0].agent.config == {"args": ["--plain"]}

    def test_a_value_brings_all_of_its_effects(self, bench):
        colour = {"values": ["red", "blue"], "args": ["--colour={value}"]}
        bench.overlay(options={"plugin": PLUGIN, "colour": colour})
        options = {"plugin": "on", "colour": "red", "project_doc": "none"}
        bench.evaluation(CLAUDE | {"pre": ["first"], "options": options})
        [[step]] = [setup.steps for setup in bench.setups().values()]
        args = ["--colour=red", "--plugin-dir", "/opt/plugin"]
        assert step.agent.config == {"args": args, "project_doc": "none"}
        assert (step.pre, step.post) == (("first", "plugin init"), ("plugin clean",))
        assert step.agent.env == {"PLUGIN_LEVEL": "2"}
        assert step.agent.required_env == {"PLUGIN_KEY": "Get one from the vendor."}
        assert step.agent.allow_hosts == ("plugin.example.net",)

    @pytest.mark.parametrize("key", ["install", "invoke", "auth", "network", "artifacts"])
    def test_cannot_replace_what_is_built_in(self, bench, key):
        bench.overlay(**{key: {}})
        assert f"claude-code.yaml:5: {key}: an overlay cannot replace" in bench.error()

    @pytest.mark.parametrize(
        ("option", "expected"),
        [
            ({"values": {"on": {"env": {"ANTHROPIC_API_KEY": "x"}}}}, "tool's authentication"),
            ({"values": {"on": {"env": {"PATH": "/opt"}}}}, "tool's installation"),
            ({"values": {"on": {"network": {"allow": ["github.com"]}}}}, "code forge"),
            ({"values": {"on": {}}, "default": "off"}, "'off' is not one of the values: on"),
            ({"values": ["a"]}, "needs 'args' that hold {value}"),
            ({"values": {"on": {"arg": []}}}, "Did you mean 'args'?"),
            ({"values": [["a"]], "args": ["{value}"]}, "expected text"),
        ],
    )
    def test_an_unsound_option_is_an_error(self, bench, option, expected):
        bench.overlay(options={"x": option})
        assert "claude-code.yaml:" in bench.error()
        assert expected in bench.error()

    def test_only_a_built_in_tool_can_be_extended_and_once_in_each_folder(self, bench):
        path = bench.overlay("aider")
        assert "aider.yaml:3: tool: unknown tool 'aider'" in bench.error()
        path.write_text(bench.overlay().read_text())
        assert "is for claude-code too" in bench.error()


class TestWorkflows:
    def test_steps_multiply(self, bench):
        bench.workflow(
            [PLAN_BUILD[0] | {"timeout": "15m", "prompt": "Plan {prompt}"}, PLAN_BUILD[1]]
        )
        steps = {"plan": {"effort": ["low", "high"]}, "build": {"effort": ["low", "ultra"]}}
        bench.evaluation({"tool": "plan-build", "steps": steps, "pre": "make"})
        setups = list(bench.setups().values())
        assert len(setups) == 4
        assert setups[1].id.startswith("plan-build-plan-opus-5-low-build-gpt-5.6-terra-ultra")
        assert [(s.name, s.prompt, s.timeout_s, s.pre) for s in setups[1].steps] == [
            ("plan", "Plan {prompt}", 900, ("make",)),
            ("build", "{prompt}", None, ()),
        ]

    def test_the_block_then_the_workflow_then_the_evaluations_step(self, bench):
        steps = [{"name": name, "tool": "claude-code", "model": "opus-4-8"} for name in "abc"]
        del steps[0]["model"]
        bench.workflow([*steps, {"name": "d", "tool": "noop"}])
        block = {"tool": "plan-build", "model": "sonnet-5", "effort": "low"}
        bench.evaluation(block | {"steps": {"c": {"model": "opus-5"}}})
        [setup] = bench.setups().values()
        models = [f"claude-{key}" for key in ("sonnet-5", "opus-4-8", "opus-5")]
        assert agents(setup) == [*(("claude-code", m, "low") for m in models), ("noop", None, None)]

    def test_a_blocks_model_is_one_axis_for_all_the_steps_that_take_it(self, bench):
        bench.workflow([{"name": name, "tool": "claude-code"} for name in "ab"])
        bench.evaluation({"tool": "plan-build", "model": ["sonnet-5", "opus-5"]})
        assert list(bench.setups()) == [
            "plan-build-a-sonnet-5-b-sonnet-5",
            "plan-build-a-opus-5-b-opus-5",
        ]

    def test_a_model_that_no_step_takes_is_told_and_costs_nothing(self, bench):
        bench.workflow(PLAN_BUILD)
        bench.evaluation({"tool": "plan-build", "model": ["sonnet-5", "opus-5"]})
        loaded = bench.load()
        assert len(loaded.trials) == 1
        assert "'model' has no effect" in loaded.warnings[0][1]

    def test_a_workflow_that_tells_no_step_the_task_is_refused(self, bench):
        bench.workflow([step | {"prompt": "Do your best."} for step in PLAN_BUILD])
        bench.evaluation({"tool": "plan-build"})
        with pytest.raises(ConfigError, match="no agent would be told the task"):
            bench.load()

    def test_a_blocks_option_goes_to_the_steps_that_have_it(self, bench):
        bench.workflow(PLAN_BUILD)
        bench.evaluation({"tool": "plan-build", "options": {"max_turns": 5}})
        [setup] = bench.setups().values()
        assert [step.agent.config for step in setup.steps] == [{"max_turns": 5}, {}]

    def test_the_projects_replaces_the_users(self, bench):
        bench.workflow(PLAN_BUILD, user=True)
        bench.workflow(PLAN_BUILD[:1])
        bench.evaluation({"tool": "plan-build"})
        assert list(bench.setups()) == ["plan-build-plan-opus-5-medium"]

    @pytest.mark.parametrize(
        ("block", "expected"),
        [
            ({"steps": {"build": {"model": "sonnet-5"}}}, "step 'build' runs codex: unknown codex"),
            ({"steps": {"biuld": {}}}, "Did you mean 'build'?"),
            ({"options": {"colour": "red"}}, "unknown plan-build option 'colour'"),
            ({"tool_version": "1.2.3"}, "Put 'tool_version' under each of its 'steps'"),
        ],
    )
    def test_a_mistake_in_the_evaluation_names_the_step(self, bench, block, expected):
        bench.workflow(PLAN_BUILD)
        bench.evaluation({"tool": "plan-build", **block})
        assert expected in bench.error()

    @pytest.mark.parametrize(
        ("step", "expected"),
        [
            ({"name": "Plan"}, "an earlier step has this name"),
            ({"name": "../up"}, "is not a name"),
            ({"tool": "plan-build"}, "plan-build is a workflow"),
            ({"model": "opus-5"}, "step 'build' runs codex: unknown codex model"),
        ],
    )
    def test_a_mistake_in_the_workflow_is_found_in_its_file(self, bench, step, expected):
        path = bench.workflow([PLAN_BUILD[0], PLAN_BUILD[1] | step])
        bench.evaluation({"tool": "plan-build"})
        assert bench.error() == bench.error(path)
        assert "plan-build.yaml:1" in bench.error()
        assert expected in bench.error()


def _axis(*values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=3)


BLOCKS = st.lists(
    st.fixed_dictionaries(
        {"tool": st.just("claude-code"), "model": _axis("sonnet-5", "opus-5", "opus-4-8")},
        optional={
            "effort": _axis("low", "high"),
            "tool_version": _axis("latest", "2.1.0"),
            "options": st.fixed_dictionaries({"max_turns": _axis(1, 10, 100)}),
        },
    ),
    min_size=1,
    max_size=3,
)
SHARES_THE_FIXTURE = settings(
    max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


@SHARES_THE_FIXTURE
@given(blocks=BLOCKS, attempts=st.integers(1, 3))
def test_the_cells_are_exactly_the_union_of_the_cross_products(bench, blocks, attempts):
    bench.evaluation(*blocks, attempts=attempts)
    expected = {
        cell
        for block in blocks
        for cell in itertools.product(
            [f"claude-{model}" for model in block["model"]],
            block.get("effort", [None]),
            block.get("tool_version", [None]),
            block.get("options", {}).get("max_turns", [None]),
            range(1, attempts + 1),
        )
    }
    trials = bench.load().trials
    specs = [(trial.setup.steps[0].agent, trial.attempt) for trial in trials]
    assert {
        (a.model, a.effort, a.version, a.config.get("max_turns"), n) for a, n in specs
    } == expected
    assert len({trial.name for trial in trials}) == len(trials) == len(expected)


@SHARES_THE_FIXTURE
@given(blocks=BLOCKS)
def test_a_setup_and_its_id_do_not_depend_on_the_other_cells(bench, blocks):
    bench.evaluation(*blocks)
    together = bench.setups()
    block = blocks[-1]
    last = {key: values[-1] for key, values in block.items() if isinstance(values, list)}
    bench.evaluation(dict(reversed((block | last).items())))
    assert bench.setups().items() <= together.items()
