"""junit and pytest-html show a row for the trial and one for each evaluator."""

import html
import json
import re

import pytest

from tests.support.project import shell
from tests.support.trials import STRICT, calls, counted


def html_rows(project):
    page = (project.path / "report.html").read_text()
    data = json.loads(html.unescape(re.search('data-jsonblob="([^"]*)"', page)[1]))
    return {name: rows for name, rows in data["tests"].items() if rows}


@pytest.mark.parametrize("workers", [(), ("-n2",)], ids=["serial", "xdist"])
def test_rows_are_the_same_serially_and_under_xdist(project, workers):
    both = [*STRICT, {"name": "response", "config": {"matches": "Done"}}]
    project.suite(
        "good", agent=counted(project, "echo fresh > a; echo Done", usd=0.5), evaluators=both
    )
    project.suite(
        "bad", agent=counted(project, "touch a b; echo Done"), evaluators=both, attempts=2
    )
    project.write({"suites/broken/suite.yaml": "repo: ["})

    result = project.run("--html=report.html", "--self-contained-html", "-W", "error", *workers)

    result.assert_outcomes(passed=1, failed=2, errors=1)
    assert sorted(calls(project)) == ["bad 1", "bad 2", "good 1"]
    rows = {(row.classname.removeprefix("suites."), row.name): row for row in project.rows()}
    assert {key: row.outcome for key, row in rows.items()} == {
        ("good.suite.yaml", "good"): "passed",
        ("good.suite.yaml.good", "git-diff"): "passed",
        ("good.suite.yaml.good", "response"): "passed",
        ("broken.suite.yaml", "broken"): "error",
        **{
            key: outcome
            for label in ("[command-attempt1]", "[command-attempt2]")
            for key, outcome in (
                (("bad.suite.yaml", f"bad{label}"), "failure"),
                (("bad.suite.yaml.bad", f"git-diff{label}"), "failure"),
                (("bad.suite.yaml.bad", f"response{label}"), "passed"),
            )
        },
    }
    trial = rows["good.suite.yaml", "good"].properties
    assert (trial["cost_usd"], trial["total_tokens"], trial["setup"]) == ("0.5", "15", "command")
    assert rows["good.suite.yaml.good", "git-diff"].properties["lines_added"] == "1"
    shown = html_rows(project)
    assert sum(map(len, shown.values())) == len(rows)
    [good] = shown["suites/good/suite.yaml::good"]
    [key] = re.findall('href="#(.*?)"', "".join(extra["content"] for extra in good["extras"]))
    page = (project.path / "report.html").read_text()
    panel = page.partition(f'id="yb-trial-{key}">')[2].partition("</script>")[0]
    assert all(text in panel for text in ("+fresh", "Do the task.", "git-diff"))
    assert shown["suites/bad/suite.yaml::bad::git-diff[command-attempt2]"][0]["result"] == "Failed"


def test_markup_in_a_folders_name_stays_text(project):
    project.suite("<img src=x>", name="plain")
    project.run("--html=report.html").assert_outcomes(passed=1)
    cells = [cell for rows in html_rows(project).values() for cell in rows[0]["resultsTableRow"]]
    assert sum("&lt;img src=x&gt;" in cell for cell in cells) == 2
    assert not any("<img" in cell for cell in cells)


def test_last_failed_and_x_count_trials_and_not_rows(project):
    for name in "abc":
        project.suite(
            name,
            agent=counted(project, "touch a" if name == "a" else "touch a b"),
            evaluators=STRICT,
        )
    project.run("-x").assert_outcomes(passed=1, failed=1)
    assert calls(project) == ["a 1", "b 1"]
    failed = json.loads((project.path / ".pytest_cache/v/cache/lastfailed").read_text())
    assert list(failed) == ["suites/b/suite.yaml::b"]
    project.run("--lf")
    assert calls(project)[2:] == ["b 1"]


def test_under_a_gate_a_failed_attempts_rows_are_not_red(project):
    project.suite(
        agent=shell("touch a; [ $YB_ATTEMPT = 1 ] || touch b"),
        evaluators=STRICT,
        attempts=2,
        min_pass_rate=0.5,
    )
    result = project.run()
    assert result.ret == 0
    result.assert_outcomes(passed=1, xfailed=1)
    assert {row.outcome for row in project.rows()} == {"passed", "skipped"}
