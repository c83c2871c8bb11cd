"""A prompt that an agent writes is checked by a fresh call, written once more, and then dropped."""

import json

import pytest
import yaml

from pytest_youbencha.authoring.prompts.check import Verdict
from pytest_youbencha.core.errors import TrialError
from tests.support.bench import BenchProject
from tests.support.clis import model_server, use_cli  # noqa: F401
from tests.support.model_server import Say

REPORT = "The page lacks its greeting"
SECRET = "a line that is long enough to tell"


def verdict(*, follows=True, tells=False):
    assertions = [{"what": "the page greets", "follows": follows}]
    return json.dumps({"assertions": assertions, "tells_the_fix": tells, "why": "It names a file."})


@pytest.fixture
def bench(project):
    bench = BenchProject(project.path)
    bench.repo.commit({"README.md": "A project.\n"})
    return bench


@pytest.fixture
def fix(bench):
    def commit(name="a", message="fix bug"):
        files = {f"{name}.txt": f"{SECRET}\n", f"tests/{name}.sh": f"grep -q long {name}.txt\n"}
        return bench.repo.commit(files, message)[:8]

    return commit


class Agent:
    """A command that gives its replies in turn, and keeps the requests."""

    def __init__(self, folder):
        self._folder = folder
        folder.mkdir()
        count = f"n=$(ls {folder} | grep -c request)"
        self.option = (
            f"--write-prompt=command:{count}; cat > {folder}/request$n; cat {folder}/reply$n"
        )

    def replies(self, *texts):
        for number, text in enumerate(texts, len(self.requests)):
            (self._folder / f"reply{number}").write_text(text)

    @property
    def requests(self):
        return [path.read_text() for path in sorted(self._folder.glob("request*"))]


@pytest.fixture
def agent(tmp_path):
    return Agent(tmp_path / "agent")


def harvest(bench, *args):
    return bench.yb("harvest", "--sandbox=none", "--repeat=1", "--count=1", "-j1", *args)


def file_of(bench, task, name):
    return bench.folder / "tasks" / task / name


def test_the_check_sees_the_prompt_and_the_tests_but_not_the_fix(bench, fix, agent):
    name = fix()
    agent.replies(REPORT, f"Here it is:\n```json\n{verdict()}\n```")

    result = harvest(bench, agent.option)

    assert result.exit_code == 0, result.output
    writing, checking = agent.requests
    assert (SECRET in writing, SECRET in checking, "fix bug" in checking) == (True, False, False)
    assert (REPORT in checking, "+grep -q long a.txt" in checking) == (True, True)
    assert file_of(bench, name, "prompt.md").read_text() == f"{REPORT}\n"
    assert file_of(bench, name, "prompt.original.md").read_text() == "fix bug\n"
    record = json.loads(file_of(bench, name, "prompt.check.json").read_text())
    assert (record["source"], record["label"]) == ("model-labelled", "fair")
    assert bench.read_task(file_of(bench, name, "task.yaml")).why_skipped() is None
    assert "calls of" not in harvest(bench, agent.option).output


@pytest.mark.parametrize(
    ("first", "fault"),
    [
        (("It is wrong", verdict(follows=False)), "it does not say: the page greets"),
        (("Edit the file", verdict(tells=True)), "it tells the fix. It names a file."),
        ((f"Write {SECRET}", verdict()), "quotes a line of the reference patch"),
    ],
)
def test_a_prompt_that_fails_is_written_once_more(bench, fix, agent, first, fault):
    name = fix()
    agent.replies(*first, REPORT, verdict())

    result = bench.yb("create", "--commit", name, "--sandbox=none", agent.option)

    assert (result.exit_code, len(agent.requests)) == (0, 4)
    assert (fault in agent.requests[2], first[0] in agent.requests[3]) == (True, False)
    assert file_of(bench, name, "prompt.md").read_text() == f"{REPORT}\n"


@pytest.mark.parametrize("message", ["fix bug", "The page should greet its visitors"])
def test_a_harvest_drops_a_task_that_fails_twice_and_never_pays_for_it_again(
    bench, fix, agent, message
):
    name = fix(message=message)
    agent.replies(*[REPORT, verdict(follows=False)] * 2)

    result = harvest(bench, agent.option)

    assert (result.exit_code, file_of(bench, name, "").exists()) == (1, False)
    assert "With no fair prompt, 1 task was dropped" in result.output
    assert "model-labelled" in (bench.folder / "ledger.jsonl").read_text()
    harvest(bench, agent.option, "--retry")
    assert len(agent.requests) == 4


def test_no_more_prompts_are_written_than_were_agreed(bench, fix, agent):
    fix("a"), fix("b")
    agent.replies(*[REPORT, verdict(tells=True)] * 4)

    result = harvest(bench, agent.option)

    assert ("checking 1 prompt takes 2 calls" in result.output, len(agent.requests)) == (True, 4)


def test_a_task_of_the_users_own_keeps_its_prompt_if_none_is_fair(bench, fix, agent):
    name = fix()
    bench.yb("create", "--commit", name)
    agent.replies(*[REPORT, verdict(follows=False)] * 2)

    result = bench.yb("lint", "--sandbox=none", agent.option)

    assert (result.exit_code, f"yb task drop {name}" in result.output) == (1, True)
    assert file_of(bench, name, "prompt.md").read_text() == "fix bug\n"
    assert json.loads(file_of(bench, name, "prompt.check.json").read_text())["label"] == "unfair"
    bench.yb("lint", "--sandbox=none", agent.option)
    assert len(agent.requests) == 4


def test_a_check_with_no_verdict_passes_nothing_and_loses_no_paid_prompt(bench, fix, agent):
    name = fix()
    agent.replies(REPORT, "It looks fine to me.")

    result = harvest(bench, agent.option)

    assert (result.exit_code, file_of(bench, name, "").exists()) == (1, False)
    assert "holds no verdict: It looks fine to me." in result.output
    agent.replies(verdict())
    assert (harvest(bench, agent.option).exit_code, len(agent.requests)) == (0, 3)
    assert file_of(bench, name, "prompt.md").read_text() == f"{REPORT}\n"


@pytest.mark.parametrize(
    "reply",
    [
        '{"assertions": [], "tells_the_fix": false}',
        '{"assertions": [{"what": "a", "follows": "maybe"}], "tells_the_fix": false}',
        '{"assertions": [{"what": "a", "follows": true}]}',
        verdict()[:-5],
    ],
)
def test_half_a_verdict_is_none(reply):
    with pytest.raises(TrialError, match="holds no verdict"):
        Verdict.in_reply(reply)


def test_a_writer_that_fails_changes_nothing_and_is_not_called_again(bench, fix, tmp_path):
    names = [fix("a"), fix("b")]
    bench.yb("create", *(f"--commit={name}" for name in names))
    writer = f"command:echo called >> {tmp_path}/calls; exit 9"

    result = bench.yb("lint", *names, "--sandbox=none", "--write-prompt", writer)

    assert (result.exit_code, (tmp_path / "calls").read_text()) == (3, "called\n")
    assert file_of(bench, names[0], "prompt.md").read_text() == "fix bug\n"


@pytest.mark.real_tools
class TestTheOffer:
    @pytest.fixture
    def answers(self, monkeypatch, use_cli):  # noqa: F811
        """What the user types at a terminal. Each question takes one."""
        use_cli("claude-code")
        answers = []
        monkeypatch.setattr("pytest_youbencha.cli.task.common.is_at_a_terminal", lambda: True)
        monkeypatch.setattr("click.confirm", lambda question: answers.pop())
        return answers

    def test_a_real_cli_writes_and_checks_after_the_cost_is_said(
        self,
        bench,
        fix,
        answers,
        model_server,  # noqa: F811
    ):
        name = fix()
        answers.append(True)
        model_server.script(Say(f"{REPORT}. See {name}."))
        model_server.script(Say(verdict()), when="Check whether an issue is a fair task")

        result = harvest(bench)

        assert result.exit_code == 0, result.output
        assert file_of(bench, name, "prompt.md").read_text() == f"{REPORT}. See [removed].\n"
        task = yaml.safe_load(file_of(bench, name, "task.yaml").read_text())
        assert task["prompt_written_by"] == "claude-code (claude-sonnet-5)"
        before, after = result.output.split(f"wrote the prompt of {name}")
        assert ("2 calls of claude-code" in before, ", or $0.00" in before) == (True, True)
        assert after.startswith(" (cost: $")

    def test_it_is_made_once(self, bench, fix, answers):
        name = fix()
        answers.append(False)

        first, second = harvest(bench), harvest(bench)

        assert ("calls of" in first.output, "calls of" in second.output) == (True, False)
        assert (second.exit_code, file_of(bench, name, "").exists()) == (1, False)
        assert "--write-prompt" in second.output
