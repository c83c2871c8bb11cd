"""The action's and the recipes' own shell steps, run as their services would run them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.manual.pages import ROOT, files
from tests.support.comment_server import CommentServer
from tests.support.project import shell
from tests.support.repos import Repo, write_files
from tests.support.tools import missing

RECIPES = files("docs/ci.md")
WORKFLOW = ".github/workflows/evals.yml"
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
TOKENS = "printf 'tokens: '; env | grep -c ^GITLAB_TOKEN; true"
JOB = yaml.safe_load(RECIPES[".gitlab-ci.yml"])["evals"]
# A Mac's bash is 3.2, and it has no sha256sum.
AS_ON_A_MAC = "BASH_COMPAT=32; enable -n mapfile readarray; sha256sum() { return 127; }\n"
# The recipes' tasks, attempts and workers are swapped for quick ones. All other options are theirs.
SWAPS = """#!/bin/sh
for word; do
    shift
    case $word in .ber/bench) word=suites ;; esac
    set -- "$@" "$word"
done
"""
QUICK = "-n0 --yb-sandbox=none -p no:hypothesispytest"
PYTEST = f'{SWAPS}exec {sys.executable} -m pytest "$@" {QUICK}\n'
YB = f"""{SWAPS}[ "$1" != compare ] || set -- "$@" {QUICK} --yb-attempts=4
exec {sys.executable} -m pytest_youbencha.cli.main "$@"
"""


def evaluated(expression, context):
    """The value of one of GitHub's expressions, as far as the action uses their language."""
    code = re.sub(
        r"(?<![\w'.:/])[a-z]+(\.[\w-]+)+", lambda n: repr(context.get(n[0], "")), expression
    )
    code = re.sub("!(?!=)", " not ", code.replace("&&", " and ").replace("||", " or "))
    return eval(f"({code})", {"always": lambda: True, "endsWith": str.endswith})


def filled(text, context):
    return re.sub(r"\$\{\{(.*?)}}", lambda found: str(evaluated(found[1], context)), text)


class GitHubCaches:
    """Runs the action's steps for the store. A branch tries every key on its own caches first."""

    def __init__(self, ci):
        self.ci, self.saved = ci, []
        self.store = ci.temporary / "youbencha/store"

    def _steps(self, kind, branch):
        context = {
            "inputs.name": "evals",
            "github.ref_name": branch,
            "github.base_ref": "" if branch == "main" else "main",
            "github.event.repository.default_branch": "main",
            "github.run_id": len(self.saved),
            "steps.report.outputs.has-store": "true",
        }
        for step in ACTION["runs"]["steps"]:
            is_of_store = f"cache/{kind}" in step.get("uses", "") and "store" in step["name"]
            if is_of_store and evaluated(step.get("if", "True"), context):
                keys = f"{step['with']['key']} {step['with'].get('restore-keys', '')}"
                yield filled(keys, context).split()

    def restore(self, branch):
        shutil.rmtree(self.store, ignore_errors=True)
        for keys in self._steps("restore", branch):
            found = [
                folder
                for scope in (branch, "main")
                for prefix in keys
                for saved_by, key, folder in reversed(self.saved)
                if saved_by == scope and key.startswith(prefix)
            ]
            if found:
                shutil.copytree(found[0], self.store, dirs_exist_ok=True)

    def save(self, branch):
        for [key] in self._steps("save", branch):
            folder = shutil.copytree(self.store, self.ci.temporary / f"cache-{len(self.saved)}")
            self.saved.append((branch, key, folder))

    def job(self, branch):
        self.restore(branch)
        self.ci.step("Run the trials", {}, GITHUB_BASE_REF="" if branch == "main" else "main")
        self.save(branch)


class GitLabCaches:
    def __init__(self, ci):
        self.ci, self.store = ci, ci.project.path / ".youbencha-ci/store"

    def job(self, branch):
        number = "" if branch == "main" else "7"
        caches = [
            (self.ci.temporary / cache["key"].replace("$CI_MERGE_REQUEST_IID", number), cache)
            for cache in JOB["cache"]
        ]
        shutil.rmtree(self.store, ignore_errors=True)
        for folder, _ in caches:
            if folder.exists():
                shutil.copytree(folder, self.store, dirs_exist_ok=True)
        self.ci.run(*JOB["script"], CI_MERGE_REQUEST_DIFF_BASE_SHA=number and "origin/main")
        for folder, cache in caches:
            if cache.get("policy") != "pull":
                shutil.copytree(self.store, folder, dirs_exist_ok=True)


class Ci:
    """A repository whose agent does well as long as AGENTS.md says so."""

    def __init__(self, project, programs):
        self.project = project
        self.temporary = programs / "runner"
        pays = f"""echo >>'{programs}/calls'; echo '{{"cost_usd": 0.01}}' >"$YB_USAGE_FILE" """
        self.agent = shell(f"{pays}; cat AGENTS.md; {TOKENS}", reports_usage=True)
        self.task("easy", "careful")
        self._calls = programs / "calls"
        self.repo = Repo(project.path, RECIPES | {"AGENTS.md": "Be careful.\n"})
        self.repo.git("update-ref", "refs/remotes/origin/main", "HEAD")
        for folder in (programs, self.temporary / "youbencha/venv/bin"):
            write_files(folder, {"pytest": PYTEST, "yb": YB})

    def task(self, name, answer):
        check = {"name": "response", "config": {"matches": answer}}
        self.project.suite(name, agent=self.agent, evaluators=[check])

    def paid(self):
        """How many agents have run since the last question."""
        self._calls.touch()
        count = len(self._calls.read_text())
        self._calls.unlink()
        return count

    def run(self, script, **variables):
        return subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            env=os.environ | variables,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def step(self, name, context, **variables):
        """Run a step of the action. `context` has the values of its expressions."""
        [step] = [step for step in ACTION["runs"]["steps"] if step.get("name") == name]
        given = yaml.safe_load(RECIPES[WORKFLOW])["jobs"]["evals"]["steps"][-1]["with"]
        inputs = {key: about["default"] for key, about in ACTION["inputs"].items()} | given
        values = {f"inputs.{key}": value for key, value in inputs.items()} | context
        env = {key: filled(text, values) for key, text in step.get("env", {}).items()}
        script = AS_ON_A_MAC + step["run"]
        return self.run(script, RUNNER_TEMP=str(self.temporary), **env, **variables)

    def action(self, forge=None, inputs=()):
        """Run the action for a push, or for a pull request on `forge`. Gives the gate's step."""
        given = {f"inputs.{key}": value for key, value in dict(inputs).items()}
        trials = self.step("Run the trials", given, GITHUB_BASE_REF="main" if forge else "")
        outputs = self.temporary / "outputs"
        outputs.write_text("")
        context = {"steps.trials.outcome": "failure" if trials.returncode else "success"}
        files = {"GITHUB_OUTPUT": str(outputs), "GITHUB_STEP_SUMMARY": "step.md"}
        report = self.step("Write the report", context, **files)
        assert report.returncode == 0, report.stdout
        if forge:
            written = (line.split("=") for line in outputs.read_text().splitlines())
            context = {f"steps.report.outputs.{key}": value for key, value in written}
            context["github.event.pull_request.html_url"] = forge.request_url
            comment = self.step("Comment", context | {"inputs.github-token": forge.token})
            assert "::warning::" not in comment.stdout, comment.stdout
        return trials


@pytest.fixture
def ci(project, programs):
    return Ci(project, programs)


@pytest.mark.real_tools
def test_actionlint_accepts_the_workflow_and_the_actions_steps(project):
    if not shutil.which("actionlint"):
        missing("actionlint is not on PATH")
    # actionlint reads the steps of workflows only, so the action's are also given to it as one.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    written = {
        "action.yml": (ROOT / "action.yml").read_text(),
        WORKFLOW: RECIPES[WORKFLOW].replace("OWNER/pytest-youbencha@REF", "./"),
        ".github/workflows/steps.yml": yaml.safe_dump(
            {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
        ),
    }
    Repo(project.path, written)
    linted = subprocess.run(["actionlint"], text=True, capture_output=True)
    assert (linted.returncode, linted.stdout) == (0, "")


def test_the_action_installs_itself_and_what_it_is_given(ci, programs):
    says = '#!/bin/sh\necho "$(basename "$0")" "$@"\n'
    write_files(programs, {"python": says, "npm": says, "runner/youbencha/venv/bin/pip": says})
    context = {
        "steps.python.outputs.python-path": "python",
        "inputs.requirements": "a b.txt",
        "inputs.agent-cli": "@anthropic-ai/claude-code@2.1.358\nopencode-ai",
    }
    assert ci.step("Install", context, GITHUB_ACTION_PATH="/action").stdout.splitlines()[1:] == [
        "pip install --quiet /action -r a b.txt",
        "npm install --global --allow-scripts=@anthropic-ai/claude-code "
        "@anthropic-ai/claude-code@2.1.358",
        "npm install --global --allow-scripts=opencode-ai opencode-ai",
    ]


def test_a_runner_with_no_sudo_goes_on_to_the_sandbox_that_it_has(ci, programs):
    write_files(programs, {"sudo": "#!/bin/sh\nexit 1\n", "sysctl": "#!/bin/sh\necho 1\n"})
    ended = ci.step("Set up the sandbox", {})
    assert (ended.returncode, ended.stdout) == (0, "")


@pytest.mark.parametrize("service", [GitHubCaches, GitLabCaches])
def test_a_pull_request_reads_its_own_store_and_mains(ci, service):
    caches = service(ci)
    ci.repo.commit({"AGENTS.md": "Be very careful.\n"})
    caches.job("7/merge")
    assert ci.paid() == 8
    moved_on = ci.repo.commit({"AGENTS.md": "Be careful now.\n"})
    ci.repo.git("update-ref", "refs/remotes/origin/main", moved_on)
    caches.job("main")
    assert ci.paid() == 4
    ci.repo.commit({"AGENTS.md": "Be very careful.\n"})
    caches.job("7/merge")
    assert ci.paid() == 0
    [summary] = [*Path().glob("summary.json"), *ci.temporary.glob("youbencha/out/summary.json")]
    assert json.loads(summary.read_text())["totals"]["reused"] == 8


@pytest.mark.parametrize(
    ("server", "uploads"),
    [("https://github.com", True), ("https://a.ghe.com", True), ("https://github.example", False)],
)
def test_the_action_uploads_only_where_that_works(server, uploads):
    [step] = [step for step in ACTION["runs"]["steps"] if "upload-artifact" in step.get("uses", "")]
    assert evaluated(step["if"], {"github.server_url": server}) is uploads


def test_no_event_makes_the_action_green_without_comparing(ci):
    base = ci.repo.git("rev-parse", "HEAD")
    target = {"GITHUB_EVENT_NAME": "pull_request_target", "GITHUB_BASE_REF": "main"}
    ended = ci.step("Run the trials", {}, GITHUB_SHA=base, **target)
    assert (ended.returncode, "lacks the change" in ended.stdout) == (1, True)
    ci.repo.commit({"AGENTS.md": "Hurry.\n"})
    queued = ci.step("Run the trials", {"github.event.merge_group.base_sha": base})
    assert (queued.returncode, "worse than" in queued.stdout) == (1, True)


def test_the_action_pays_for_the_control_once_and_tells_of_a_regression(ci):
    ci.task("hard", "never said")
    ci.project.write({"pytest.ini": "[pytest]\naddopts = --option-of-another-plugin\n"})
    pushed = ci.action()
    assert (pushed.returncode, ci.paid()) == (0, 8), pushed.stdout
    with CommentServer("github") as forge:
        ci.repo.commit({"app.py": "x = 1\n"})
        assert (ci.action(forge).returncode, ci.paid(), forge.comments) == (0, 0, [])

        ci.repo.commit({"AGENTS.md": "Hurry.\n"})
        assert (ci.action(forge).returncode, ci.paid()) == (1, 8)
        [comment] = forge.comments
        assert ("AGENTS.md" in comment, "worse" in comment) == (True, True)

        ci.repo.commit({"AGENTS.md": "Be careful.\n"})
        assert ci.action(forge).returncode == 0
        [comment] = forge.comments
        assert "no trial ran" in comment


def test_the_action_stops_early_and_limits_cost_only_where_it_compares(ci):
    ci.task("other", "careful")
    inputs = {"stop-early": "true", "max-cost-increase": "25%"}
    assert (ci.action(inputs=inputs).returncode, ci.paid()) == (0, 8)
    ci.repo.commit({"AGENTS.md": "Hurry.\n"})
    with CommentServer("github") as forge:
        assert (ci.action(forge, inputs).returncode, ci.paid() < 8) == (1, True)
        assert "cost-command-after" in forge.comments[0]


def test_gitlab_is_red_for_a_regression_and_comments(ci):
    assert (ci.run(*JOB["script"]).returncode, ci.paid()) == (0, 4)
    assert ci.run(*JOB["after_script"]).returncode == 0
    base = ci.repo.git("rev-parse", "HEAD")
    ci.repo.commit({"AGENTS.md": "Hurry.\n"})
    assert ci.run(*JOB["script"], CI_MERGE_REQUEST_DIFF_BASE_SHA=base).returncode == 1
    assert ci.paid() == 4
    with CommentServer("gitlab") as forge:
        project_url, _, number = forge.request_url.partition("/-/merge_requests/")
        request = {"CI_MERGE_REQUEST_PROJECT_URL": project_url, "CI_MERGE_REQUEST_IID": number}
        ci.run(*JOB["after_script"], GITLAB_TOKEN=forge.token, **request)
        assert ["AGENTS.md" in comment for comment in forge.comments] == [True]


def test_gitlab_names_a_protected_key_and_keeps_its_token_from_the_trials(ci):
    ended = ci.run(JOB["before_script"][0])
    assert (ended.returncode != 0, "no protected variable" in ended.stdout) == (True, True)
    assert ci.run(JOB["before_script"][0], ANTHROPIC_API_KEY="dummy").returncode == 0
    ci.task("easy", "tokens: 0")
    assert "4 passed" in ci.run(*JOB["script"], GITLAB_TOKEN="may-write").stdout


def test_jenkins_compares_with_the_merge_base(ci):
    compare, comment = re.findall(r"sh '(.*ci/com.*)'", RECIPES["Jenkinsfile"])
    ci.repo.git(
        "update-ref", "refs/remotes/origin/main", ci.repo.branch("on", {"AGENTS.md": "On."})
    )
    ended = ci.run(compare, CHANGE_TARGET="main")
    assert (ended.returncode, ci.paid()) == (0, 0), ended.stdout
    with CommentServer("github") as forge:
        forge.comments.append("<!-- pytest-youbencha: evals -->\nWorse.")
        ci.run(comment, CHANGE_URL=forge.request_url, GITHUB_TOKEN=forge.token)
        assert ["no trial ran" in text for text in forge.comments] == [True]


def test_the_baseline_recipe_keeps_a_hard_task_and_sees_a_wrecked_file(ci):
    assert (ci.run("sh ci/evals.sh change").returncode, ci.paid()) == (1, 0)
    ci.task("hard", "never said")
    assert ci.run("sh ci/evals.sh main").returncode == 0
    ci.project.write({"AGENTS.md": "Hurry.\n"})
    ended = ci.run("sh ci/evals.sh change")
    assert ended.returncode == 1
    assert "AGENTS.md" in ended.stdout.partition("= gate =")[2]


def test_the_workflow_leaves_out_pull_requests_that_get_no_secrets():
    condition = yaml.safe_load(RECIPES[WORKFLOW])["jobs"]["evals"]["if"]
    assert "head.repo.full_name == github.repository &&" in condition
    assert "user.login != 'dependabot[bot]'" in condition
