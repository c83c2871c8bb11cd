import jsonschema
import pytest
import yaml

from pytest_youbencha.formats.berbench import bench as bench_module
from pytest_youbencha.formats.berbench.documents import KINDS, user_rates
from tests.support.bench import CLAUDE, PLAN_BUILD, document
from tests.support.repos import write_files
from tests.support.sandboxes import require_backend

WHOLE = {
    "Project": (
        "config.yaml",
        {
            "defaults": {
                "attempts": 2,
                "concurrency": 1,
                "cell_timeout": "1h30m",
                "resources": {"cpus": 1.5, "memory": "4GiB", "pids": 64},
            },
            "source": {
                "provider": "gitlab",
                "host": "code.example.org",
                "owner": "acme/tools",
                "repo": "widgets",
                "remote": "git@code.example.org:acme/tools/widgets.git",
            },
            "dockerfile": "ci/Dockerfile",
            "results": "/srv/results",
            "harvest": {
                "prompt_source": "pull_request",
                "test_patterns": ["checks/**"],
                "noise_patterns": [],
            },
            "agent": {"allow_hosts": ["pypi.org"]},
        },
    ),
    "UserConfig": (
        "~config.yaml",
        {"defaults": {"concurrency": 4}, "credentials": {"codex": {"file": "~/login.json"}}},
    ),
    "Credentials": ("~credentials.yaml", {"credentials": {"codex": {"env": "CODEX_API_KEY"}}}),
    "Pricing": ("~pricing.yaml", {"models": {"m": {"input": 1, "output": 2.5}}}),
    "Task": (
        "tasks/one/task.yaml",
        {
            "source": {"base_commit": "1234567", "pull_request": "https://example.org/a/b/pull/3"},
            "prompt": "prompt.md",
            "verify": {"network": True, "allow_hosts": ["pypi.org"], "setup": [], "command": "x"},
            "reference_patch": "reference.patch",
        },
    ),
    "Evaluation": (
        "evaluations/smoke.yaml",
        {"attempts": 2, "tools": [CLAUDE | {"options": {"max_turns": [5, 10]}, "pre": ["make"]}]},
    ),
    "Tool": (
        "tools/codex.yaml",
        {
            "tool": "codex",
            "extends": "builtin",
            "models": {"mine": {"id": "api-id", "effort": ["low"]}},
            "options": {"x": {"default": "off", "values": {"off": {}, "on": {"args": ["-x", 1]}}}},
        },
    ),
    "Workflow": ("tools/two.yaml", {"tool": "two", "type": "workflow", "steps": PLAN_BUILD}),
}


def write_whole(bench, kind, before="", text=None):
    name, body = WHOLE[kind]
    path = bench.write(name.lstrip("~"), kind, before + yaml.safe_dump(body), user="~" in name)
    if text:
        path.write_text(text(path.read_text()))
    return path


@pytest.mark.parametrize("kind", KINDS)
class TestEveryKind:
    def test_loads_and_fits_its_schema(self, bench, kind):
        path = write_whole(bench, kind)
        bench.check(path)
        schema = KINDS[kind].model_json_schema()
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(path.read_text()) | {"colour": "red"}, schema)

    def test_an_unknown_field_stops_the_run(self, bench, kind):
        path = write_whole(bench, kind, "colour: red\n")
        assert f"{path.name}:3: colour: unknown field 'colour'" in bench.error()
        assert bench.error(path) == bench.error()

    def test_a_duplicate_key_is_an_error(self, bench, kind):
        path = write_whole(bench, kind, f"kind: {kind}\n")
        assert f"{path.name}:3: kind: this key is also on line 2" in bench.error()

    def test_another_version_is_refused_before_its_fields_are(self, bench, kind):
        path = write_whole(bench, kind, "new: 1\n", lambda text: text.replace("v1alpha1", "v2"))
        assert f"{path.name}:1: apiVersion: 'bench.ber.run/v2' is not supported" in bench.error()

    def test_another_kind_in_its_place_is_told_where_it_belongs(self, bench, kind):
        other, home = ("Task", "tasks/<id>") if kind != "Task" else ("Pricing", "pricing.yaml")
        path = write_whole(bench, kind, text=lambda t: t.replace(f"kind: {kind}", f"kind: {other}"))
        for message in (bench.error(), bench.error(path)):
            assert f"{path.name}:2: kind: kind {other} belongs in" in message
            assert home in message


@pytest.mark.parametrize("name", ["pricing.yaml", "credentials.yaml", "tasks/stray.yaml"])
def test_a_document_that_nothing_would_read_is_an_error(bench, name):
    bench.write(name, "Credentials", {})
    assert f"{name}:2: kind: kind Credentials belongs in ~/.config" in bench.error()


def test_an_evaluation_outside_its_folder_is_an_error(bench):
    write_files(bench.path, {"smoke.yaml": document("Evaluation", {"tools": [CLAUDE]})})
    assert "belongs in .ber/bench/evaluations" in bench.error(bench.path / "smoke.yaml")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("kind: Evaluation\n", "Begin the file with 'apiVersion: bench.ber.run/v1alpha1'"),
        ("apiVersion: bench.ber.run/v1alpha1\n", "kind: this key is required"),
        (document("evaluation", ""), "Did you mean 'Evaluation'?"),
        (document("[a]", ""), "unknown kind"),
        (document("Evaluation", "tools: []\n"), "smoke.yaml:3: tools: this cannot be empty"),
        (document("Evaluation", "attempts: 0\ntools: [{tool: noop}]\n"), "smoke.yaml:3: attempts"),
        ("", "the file is empty"),
    ],
)
def test_a_broken_header_or_body_says_what_to_do(bench, text, expected):
    write_files(bench.folder, {"evaluations/smoke.yaml": text})
    assert expected in bench.error()


def test_the_project_wins_over_the_user_key_by_key(bench):
    resources = {"cpus": 8, "memory": "512MiB"}
    users = {"attempts": 3, "cell_timeout": "1m", "resources": resources}
    bench.write("config.yaml", "UserConfig", {"defaults": users}, user=True)
    bench.config(defaults={"cell_timeout": "1h30m", "resources": {"cpus": 2, "pids": 9}})
    trials = bench.load().trials
    sandbox = trials[0].sandbox
    assert (len(trials), trials[0].agent_timeout_s) == (3, 5400)
    assert (sandbox.cpus, sandbox.memory_bytes, sandbox.pids) == (2, 512 << 20, 9)


def test_options_win_over_the_evaluation_which_wins_over_the_project_and_the_ini(bench):
    bench.config(defaults={"attempts": 2, "cell_timeout": "1m"})
    ini = {"attempts": 5, "timeout": 7}
    assert len(bench.load(defaults=ini).trials) == 2
    bench.evaluation(CLAUDE, attempts=3)
    assert [t.agent_timeout_s for t in bench.load(defaults=ini).trials] == [60] * 3
    assert [t.agent_timeout_s for t in bench.load(attempts=4, timeout=9).trials] == [9] * 4


def test_a_cell_is_reused_and_is_verified_after_its_twenty_minutes(bench):
    [trial] = bench.load().trials
    assert (trial.name, trial.reuse) == ("one[claude-code-sonnet-5-attempt1]", True)
    assert (trial.agent_timeout_s, trial.timeout_s, trial.grade_after_timeout) == (1200, None, True)
    assert not bench.load(fresh=True).trials[0].reuse


@pytest.mark.parametrize(
    ("written", "expected"),
    [("300", "Write 300s for seconds"), ("soon", "not a duration"), ("0s", "greater than 0")],
)
def test_a_duration_without_a_clear_meaning_is_refused(bench, written, expected):
    bench.write("config.yaml", "Project", f"defaults:\n  cell_timeout: {written}\n")
    assert "config.yaml:4: defaults.cell_timeout" in bench.error()
    assert expected in bench.error()


def test_results_lie_outside_the_repository(bench, tmp_path):
    bench.config(results=str(tmp_path / "store"))
    assert bench.load().trials[0].store == tmp_path / "store"
    bench.config(results="results")
    assert "config.yaml:3: results: write an absolute path" in bench.error()
    (tmp_path / "link").symlink_to(bench.path)
    bench.config(results=str(tmp_path / "link/store"))
    assert "inside the repository" in bench.error()


@pytest.mark.parametrize("host", ["api.github.com", "code.example.org", "example.org"])
def test_no_forge_can_be_an_allowed_host(bench, host):
    bench.config(source={"host": "code.example.org"}, agent={"allow_hosts": [host]})
    assert "code forge" in bench.error()


def test_prices_hold_only_the_rates_that_were_given(bench):
    assert user_rates() == {}
    bench.write("pricing.yaml", "Pricing", 'models:\n  m: {input: "3.00", output: 0}\n', user=True)
    assert bench.load().trials[0].rates == {"m": {"input": 3, "output": 0}}
    bench.write("pricing.yaml", "Pricing", "models:\n  m: {input: -1}\n", user=True)
    assert "pricing.yaml:4: models.m.input" in bench.error()


class TestCredentialHints:
    def agent(self, bench):
        return bench.load().trials[0].setup.steps[0].agent

    def test_select_a_file_or_a_variable_and_credentials_yaml_wins(self, bench):
        hints = {"credentials": {"claude-code": {"file": "~/login.json"}}}
        bench.write("config.yaml", "UserConfig", hints, user=True)
        assert self.agent(bench).credential_file == bench.path.home().resolve() / "login.json"
        hints = {"credentials": {"claude-code": {"env": "CLAUDE_CODE_OAUTH_TOKEN"}}}
        bench.write("credentials.yaml", "Credentials", hints, user=True)
        agent = self.agent(bench)
        assert (agent.credential_env, agent.credential_file) == ("CLAUDE_CODE_OAUTH_TOKEN", None)

    @pytest.mark.parametrize(
        "hint", ["sk-pasted-1234", {"env": "sk-pasted-1234"}, {"env": "sk_pasted_1234"}]
    )
    def test_a_pasted_secret_is_refused_and_not_repeated(self, bench, hint):
        bench.write("config.yaml", "UserConfig", {"credentials": {"claude-code": hint}}, user=True)
        assert "credentials.claude-code" in bench.error()
        assert "pasted" not in bench.error().partition("config.yaml")[2]


class TestTheSandbox:
    @pytest.fixture
    def with_dockerfile(self, bench):
        write_files(bench.path, {"Dockerfile.berbench": "FROM scratch\n"})
        bench.config(agent={"allow_hosts": ["pypi.org"]})
        bench.vouch_for(bench.folder / "tasks/one/task.yaml", "container")
        return bench

    def test_is_bubblewrap_without_a_dockerfile(self, bench, monkeypatch):
        require_backend("bubblewrap", monkeypatch)
        loaded = bench.load()
        assert loaded.trials[0].sandbox.backend == "bubblewrap"
        assert loaded.notes == ["sandbox: bubblewrap (the project has no Dockerfile.berbench)"]

    def test_is_a_container_with_a_dockerfile_and_an_engine(self, with_dockerfile, monkeypatch):
        monkeypatch.setattr(bench_module, "why_unavailable", lambda spec: None)
        loaded = with_dockerfile.load()
        spec = loaded.trials[0].sandbox
        assert (spec.backend, spec.dockerfile.name) == ("container", "Dockerfile.berbench")
        assert (spec.allow_hosts, loaded.warnings) == (("pypi.org",), [])

    def test_says_so_when_no_engine_runs(self, with_dockerfile, monkeypatch):
        require_backend("bubblewrap", monkeypatch)
        monkeypatch.setenv("YB_CONTAINER_ENGINE", "no-such-engine")
        loaded = with_dockerfile.load()
        assert loaded.trials[0].sandbox.backend == "bubblewrap"
        assert "no container engine runs" in loaded.notes[0]
        assert "validated with the sandbox container" in loaded.warnings[0][1]

    def test_is_none_only_when_asked(self, with_dockerfile):
        loaded = with_dockerfile.load(sandbox="none")
        assert loaded.trials[0].sandbox.backend == "none"
        assert "agents can read the hidden tests" in loaded.notes[0]

    def test_a_missing_dockerfile_is_told(self, bench):
        bench.config(dockerfile="Dockerfile.typo")
        assert "there is no Dockerfile.typo" in bench.load().warnings[0][1]
        assert "config.yaml:3: dockerfile: a container was" in bench.error(sandbox="container")
