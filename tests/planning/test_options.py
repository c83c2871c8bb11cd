"""Options, ini keys and `.youbencharc`: option, suite, ini, the project's file, the user's."""

import os
from pathlib import Path

import pytest

from pytest_youbencha.plugin.options import options_of
from tests.formats.support import whole
from tests.support.repos import write_files

QUIET = ("-p", "no:hypothesispytest", "-p", "no:anyio")
OPTIONS = "--yb-timeout=10 --yb-model=option --yb-workspace-dir=option --yb-attempts=4"
OPTIONS += " --yb-min-pass-rate=90% --yb-sandbox=none"
IN_SUITE = """
timeout: 20000
workspace_dir: suite
attempts: 3
min_pass_rate: 0.8
sandbox: bubblewrap
agent: {type: codex, model: suite, config: {prompt: Go.}}
"""
IN_INI = """[pytest]
youbencha_timeout = 30
youbencha_model = ini
youbencha_workspace_dir = ini
youbencha_attempts = 2
youbencha_min_pass_rate = 0.7
youbencha_sandbox = container
"""
LEVELS = {
    "option": (10, 4, 0.9, "none"),
    "suite": (20, 3, 0.8, "bubblewrap"),
    "ini": (30, 2, 0.7, "container"),
    "project": (40, 1, None, "auto"),
    "user": (50, 1, None, "auto"),
}


def rc(name, seconds):
    return f"timeout_ms: {seconds}000\nworkspace_dir: {name}\nagent: {{model: {name}}}\n"


def write_for_user(files):
    write_files(os.environ["HOME"], files)


def trials_of(project, *args):
    items, _ = project.pytester.inline_genitems(*QUIET, *args)
    return [item.trial for item in items]


@pytest.mark.parametrize("first", LEVELS)
def test_each_level_wins_over_those_below_it(project, monkeypatch, tmp_path, first):
    monkeypatch.setenv("HOME", str(tmp_path))
    given = list(LEVELS)[list(LEVELS).index(first) :]
    suite = IN_SUITE if "suite" in given else "agent: {type: codex, config: {prompt: Go.}}"
    project.write({"suites/suite.yaml": whole(suite), "Dockerfile": ""})
    project.pytester.makeini(IN_INI if "ini" in given else "[pytest]")
    project.write({".youbencharc": rc("project", 40) if "project" in given else "# nothing yet"})
    write_for_user({".youbencharc": rc("user", 50)})
    *_, trial = trials_of(project, *(OPTIONS.split() if "option" in given else ()))
    assert (trial.setup.id, trial.workspace_dir) == (f"codex-{first}", project.path / first)
    sandbox = "auto" if trial.sandbox.auto else trial.sandbox.backend
    found = (trial.timeout_s, trial.attempt, trial.task.min_pass_rate, sandbox)
    assert found == LEVELS[first]


@pytest.mark.parametrize(
    ("args", "deleted"),
    [
        ([], True),
        (["-o", "youbencha_delete_workspace=off"], False),
        (["-o", "youbencha_delete_workspace=off", "--yb-delete-workspace"], True),
    ],
)
def test_deleting_the_workspace_follows_the_same_order(project, args, deleted):
    project.write({"suite.yaml": whole(), ".youbencharc": "keep_workspace: false"})
    assert trials_of(project, *args)[0].delete_workspace is deleted


def test_what_is_copied_in_adds_up_and_the_option_comes_last(project):
    project.write({"suite.yaml": whole("copy_in: b.md"), "a.md": "", "b.md": "", "c d.md": ""})
    [trial] = trials_of(project, "-o", "youbencha_copy_in=a.md", "--yb-copy-in=c d.md")
    assert [copy.target for copy in trial.task.copy_in] == ["a.md", "b.md", "c d.md"]
    done = project.run("-o", "youbencha_copy_in=gone.md", path="suite.yaml")
    done.stdout.fnmatch_lines(["youbencha_copy_in: there is no gone.md to copy in*"])


def test_the_agent_can_be_replaced_and_a_private_host_allowed(project):
    project.write({"suite.yaml": whole("repo: http://127.0.0.1:9/a.git")})
    hosts = "youbencha_allow_repo_hosts=git.example,127.0.0.1:9"
    assert trials_of(project, "--yb-agent=noop", "-o", hosts)[0].setup.id == "noop"


def test_paths_start_at_the_ini_file_or_where_pytest_was_started(project, monkeypatch):
    project.write({"sub/a": ""})
    keys = ("store = kept", "summary = a.json", "max_cost = $12.50", "max_errors = 2")
    project.pytester.makeini("\nyoubencha_".join(["[pytest]", *keys]))
    monkeypatch.chdir(project.path / "sub")
    args = ("--yb-summary=b.json", "--yb-baseline=~/c.json", "--yb-max-errors=0", "--yb-shard=2/5")
    options = options_of(project.pytester.parseconfig(*args))
    assert (options.store, options.summary) == (project.path / "kept", project.path / "sub/b.json")
    assert options.baseline == Path.home().resolve() / "c.json"
    assert (options.max_errors, options.shard, options.budget) == (0, (2, 5), 2.5)


def test_scoring_again_leaves_the_projects_gate_and_summary_alone(project):
    project.suite()
    project.run("--yb-summary=main.json").assert_outcomes(passed=1)
    before = (project.path / "main.json").read_text()
    project.pytester.makeini("[pytest]\nyoubencha_summary=main.json\nyoubencha_baseline=main.json")
    done = project.run(f"--yb-rescore={project.last}")
    assert (done.ret, done.parseoutcomes()) == (0, {"passed": 1})
    assert (project.path / "main.json").read_text() == before


@pytest.mark.skipif(pytest.version_tuple < (9, 2), reason="older ones take only text there")
def test_pytests_own_toml_table_may_hold_numbers(pytester):
    keys = ("attempts = 3", "min_pass_rate = 0.5", "timeout = '10m'", "resume = true")
    pytester.makepyprojecttoml("\nyoubencha_".join(["[tool.pytest]", *keys]))
    options = options_of(pytester.parseconfig())
    assert (options.attempts, options.min_pass_rate, options.timeout) == (3, 0.5, 600)
    assert options.resume


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("--yb-timeout=soon", "not a duration"),
        ("--yb-timeout=0", "not a time"),
        ("--yb-attempts=0", "1 or more"),
        ("--yb-min-pass-rate=80", "such as 0.8 or 80%"),
        ("--yb-max-cost=nan", "US dollars"),
        ("--yb-shard=0/2", "from 1/N to N/N"),
        ("--yb-sandbox=docker", "none, bubblewrap, landlock, seatbelt, container"),
        ("--yb-store=", "the value is empty"),
        ("--yb-resume --yb-fresh", "contradict"),
        ("-o youbencha_max_cost=ten", "the ini key youbencha_max_cost: 'ten' is not an amount"),
        ("-o youbencha_resume=maybe", "the ini key youbencha_resume: "),
    ],
)
def test_a_bad_value_is_a_usage_error(project, args, words):
    project.write({"suites/suite.yaml": whole("agent: {type: noop}\nrepo: .")})
    done = project.run(*args.split())
    assert done.ret == pytest.ExitCode.USAGE_ERROR
    assert words in done.stderr.str()


@pytest.mark.parametrize(
    "name",
    [f"{stem}.{end}" for stem in (".youbencharc", ".youbencha") for end in ("yaml", "yml", "json")],
)
def test_the_rc_file_under_each_of_its_names(folder, name):
    folder.write({name: '{"timeout_ms": 7000}'})
    assert folder.trial().timeout_s == 7


def test_the_projects_rc_file_is_laid_over_the_users_key_by_key(folder):
    write_for_user(
        {".youbencha.yml": "variables: {A: u, B: u}\nagent: {model: u}\nlog_level: warn"}
    )
    ours = "variables: {B: p}\nagent: {timeout_ms: 60000}\nevaluators: {max_concurrent: 2}\n"
    folder.write({".youbencharc": ours + "output_dir: out\n"})
    trial = folder.trial()
    assert (trial.variables, trial.setup.id) == ({"A": "u", "B": "p"}, "copilot-cli-u")
    assert (trial.agent_timeout_s, trial.max_parallel_checks) == (60, 2)


def test_a_default_model_is_only_for_agents_that_call_one(folder):
    folder.write({".youbencharc": "agent: {model: big}"})
    assert folder.ids("agent: {type: noop}") == ["noop"]


def test_the_default_time_limit_does_not_cut_an_agents_own_short(folder):
    folder.write({".youbencharc": "agent: {timeout_ms: 20m}"})
    trial = folder.trial()
    assert (trial.agent_timeout_s, trial.timeout_s) == (1200, 1500)
    assert folder.trial("timeout: 1h").agent_timeout_s is None


def test_a_mistake_in_the_rc_file_names_it(folder):
    folder.write({".youbencharc": "colour: blue\n"})
    assert [str(place) for place, _ in folder.load().warnings] == [".youbencharc:1"]
    folder.write({".youbencharc": "variables:\nkeep_worksapce: false\n"})
    assert folder.error() == (
        ".youbencharc:2: keep_worksapce: unknown key. Did you mean 'keep_workspace'?"
    )
