"""The scheduled run of docs/history.md, night after night."""

import shutil
import subprocess
import sys

import pytest

from tests.manual.pages import files
from tests.support.repos import Repo, write_files
from tests.support.tools import missing
from tests.support.trials import calls, counted

RECIPES = files("docs/history.md")
# The recipe's tasks, agent and workers are swapped for quick ones. All other options are its own.
YB = f"""#!/bin/sh
for word; do
    shift
    case $word in .ber/bench) word=suites ;; claude-code) word=command ;; esac
    set -- "$@" "$word"
done
[ "$1" != run ] || set -- "$@" -n0 --yb-attempts=7 -p no:hypothesispytest
exec {sys.executable} -m pytest_youbencha.cli.main "$@"
"""


def test_the_nightly_run_pays_afresh_and_turns_red_when_the_model_gets_worse(project, programs):
    model, store = programs / "model", programs / "store"
    write_files(programs, {"yb": YB})
    check = {"name": "response", "config": {"matches": "clever"}}
    project.suite(agent=counted(project, f"cat {model}", usd=0.01), evaluators=[check])
    # With this key the store would be reused, if the recipe did not forbid it.
    project.write(RECIPES | {"pytest.ini": "[pytest]\nyoubencha_resume = true\n"})

    def night(answer):
        model.write_text(answer)
        return subprocess.run(["sh", "ci/nightly.sh", store], capture_output=True, text=True)

    first = night("clever")
    assert first.returncode == 0, first.stdout + first.stderr
    second = night("dull")

    assert len(calls(project)) == 14
    assert second.returncode == 1
    assert "What differed: nothing that we can see." in second.stderr
    assert "has got worse" in (project.path / "history.html").read_text()


@pytest.mark.real_tools
def test_actionlint_accepts_the_workflow(project):
    if not shutil.which("actionlint"):
        missing("actionlint is not on PATH")
    Repo(project.path, RECIPES)
    linted = subprocess.run(["actionlint"], text=True, capture_output=True)
    assert (linted.returncode, linted.stdout) == (0, "")
