"""What the default sandbox gives to a check's `setup`, and that it drops no test quietly."""

import sys
from pathlib import Path

import pytest

from tests.sandbox.test_auto import CURL, internet, with_answer  # noqa: F401
from tests.support.project import shell
from tests.support.repos import write_files

pytestmark = [pytest.mark.real_tools, pytest.mark.usefixtures("internet")]

FIX = "echo \"x = 'the fix'\" > app.py"
PYTEST = f"{sys.executable} -m pytest -q --disable-plugin-autoload"


class TestTheSetup:
    def run(self, project, agent, files, setup="sh install.sh"):
        project.make_repo({"app.py": "", "install.sh": "true\n", **files})
        check = {"name": "tests", "config": {"setup": setup, "command": "grep 'the fix' app.py"}}
        project.suite(agent=shell(agent), evaluators=[check], sandbox=None, **with_answer(project))
        return project.run()

    def test_an_agents_install_script_gets_no_login_that_the_task_does_not_name(
        self, project, monkeypatch
    ):
        named = ["GITHUB_TOKEN", "CI_JOB_TOKEN", "OPENAI_API_KEY", "NPM_TOKEN"]
        others = ["ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "GH_TOKEN", "GITLAB_TOKEN"]
        for name in (*named, *others):
            monkeypatch.setenv(name, f"value-of-{name}")
        logins = [f"machine {host} login dev password p\n" for host in ("github.com", "pypi.corp")]
        users = {".netrc": "".join(logins), ".npmrc": "//npm.corp/:_authToken=${CI_JOB_TOKEN}\n"}
        write_files(Path.home(), users)
        script = "env | cut -d= -f1; cat ~/.netrc"
        agent = f"{FIX}; echo '{script}' > more.sh; echo 'a=${{GH_TOKEN}}' >> .npmrc"
        files = {".npmrc": "//npm.pkg.github.com/:_authToken=${GITHUB_TOKEN}\n", "more.sh": ""}
        files["install.sh"] = "cat more.sh | sh\n"

        self.run(project, agent, files, "export OPENAI_API_KEY; sh install.sh")

        seen = project.artifact("evaluators/tests/output.log").split()
        assert [name for name in (*named, *others) if name in seen] == named
        assert ("pypi.corp" in seen, "github.com" in seen) == (True, False)

    def test_it_cannot_fetch_the_answer_from_a_forge(self, project, internet):  # noqa: F811
        fetch = f"{CURL} http://pypi.org/; {CURL} http://github.com/ || exit 1"
        files = {"install.sh": "cat more.sh | sh\n", "more.sh": ""}

        result = self.run(project, f"{FIX}; echo '{fetch}' > more.sh", files)

        result.assert_outcomes(failed=1)
        result.stdout.fnmatch_lines(["*withheld github.com:80 from the setup*"])
        assert {path for _, path, _ in internet.seen} == {"http://pypi.org/"}

    def test_a_task_that_needs_a_forge_itself_keeps_it(self, project):
        files = {"install.sh": f"{CURL} http://github.com/\n"}
        self.run(project, f"{FIX}; touch notes", files).assert_outcomes(passed=1)


class TestATestThatNeedsWhatIsWithheld:
    """The agent fixes one half of the task, and the test of the other half needs the user's."""

    def run(self, project, test, **keys):
        first = "import os, pytest, app\ndef test_a(): assert app.a\n"
        project.make_repo({"app.py": "a = b = 0\n", "test_app.py": f"{first}{test}\n"})
        project.repo.branch("fix", {"app.py": "a = b = 1\n"})
        project.suite(
            agent=shell("echo 'a, b = 1, 0' > app.py"),
            evaluators=[{"name": "tests", "config": {"command": PYTEST}}],
            **{"sandbox": None, "expected_source": "branch", "expected": "fix", **keys},
        )
        return project.run()

    FAILS = "def test_b(): assert os.environ['DATABASE_URL'] and app.b"
    SKIPS = "@pytest.mark.skipif(not os.getenv('DATABASE_URL'), reason='no')\ndef test_b(): app.c"
    CALLS = "import urllib.request as r\ndef test_b(): assert r.urlopen('http://a.test') and app.b"

    @pytest.mark.parametrize(
        ("test", "lacked"),
        [(FAILS, "DATABASE_URL"), (SKIPS, "DATABASE_URL"), (CALLS, "a.test:80")],
        ids=["fails", "skips", "host"],
    )
    def test_it_stops_the_task_first(self, project, monkeypatch, test, lacked):
        monkeypatch.setenv("DATABASE_URL", "sqlite://")

        result = self.run(project, test)

        result.assert_outcomes(errors=1)
        result.stdout.fnmatch_lines(["*1 test would not count*test_b*", f"*withheld {lacked}.*"])
        assert project.results()["steps"] == []

    def test_one_that_the_users_own_terminal_skips_too_does_not(self, project, monkeypatch):
        monkeypatch.delenv("DATABASE_URL", raising=False)
        self.run(project, self.SKIPS).assert_outcomes(passed=1)


def test_a_missing_module_is_not_blamed_on_the_network(project):
    check = {"name": "tests", "config": {"command": "echo ModuleNotFoundError; false"}}
    project.suite(evaluators=[check], sandbox=None)
    said = project.run().stdout.str()
    assert ("ModuleNotFoundError" in said, "no DNS" in said) == (True, False)


def test_yb_run_speaks_of_no_tests_where_there_are_none(project):
    judge = {"type": "command", "command": "true", "assertions": {"good": "It is good."}}
    project.suite(evaluators=[{"name": "agentic-judge", "config": judge}], **with_answer(project))
    said = project.yb("run", "-c", "suites/demo/suite.yaml").stdout.str()
    assert ("  checks " in said, "must pass here" in said) == (True, False)
