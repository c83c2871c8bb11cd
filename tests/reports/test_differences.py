"""The lines that differ between two sides."""

from dataclasses import replace

from pytest_youbencha.analysis.report import Report
from pytest_youbencha.analysis.run import Baseline, Rules, Run
from pytest_youbencha.reports.html.page import page
from pytest_youbencha.reports.markdown import markdown
from pytest_youbencha.reports.view import RunView
from tests.reports.samples import trials, yb_report
from tests.support.project import shell

OWN = "Be careful.\nRun the tests.\nUse tabs.\nBe brief.\n"


def changed_lines(text):
    lines = (line.strip() for line in text.splitlines())
    return sorted(line for line in lines if line[:1] in ("+", "-") and line[1:2].isalpha())


def test_a_variant_is_compared_with_the_checkouts_own_file(project):
    project.make_repo({"AGENTS.md": OWN, "docs/RULES.md": "Never push.\n"})
    project.write({"suites/demo/short.md": "Be careful.\nBe brief.\n"})
    variants = {
        "own": {},
        "short": {"copy_in": [{"from": "short.md", "to": "AGENTS.md"}]},
        "unruly": {"remove": ["docs"]},
    }
    project.suite(agent=shell("true"), variants=variants)
    deleted = ["-Never push.", "-Run the tests.", "-Use tabs."]

    for _ in ("fresh", "reused"):
        result = project.run("--yb-resume", "--yb-summary=s.json", "--yb-delete-workspace")
        result.assert_outcomes(passed=3)
        assert changed_lines(result.stdout.str()) == deleted
    (project.path / ".youbencha-workspace").rename(project.path / "gone")
    assert changed_lines(yb_report("--from", "s.json").stdout) == deleted


def test_no_lines_are_shown_where_an_earlier_release_did_not_keep_the_own_file():
    variant = {"control": "own", "changes": ["AGENTS.md edited"]}
    records = trials("own", {"x": "P"}, identity={"commit": "c"}) + trials(
        "short", {"x": "P"}, identity={"commit": "c", "file AGENTS.md": "new"}, **variant
    )
    said = markdown(Report.of(Run(records, texts={"new": "Be careful.\n"}), Rules()))
    assert "AGENTS.md edited" in said
    assert "+Be careful." not in said


def test_like_differences_are_one_and_the_page_has_them_all():
    texts = {"low": "effort: low", "high": "effort: high"}
    runs = {"low": [], "high": []}
    for effort, records in runs.items():
        for n in range(12):
            texts[f"{effort}{n}"] = f"Fix bug {n} {effort}ly."
            identity = {"prompt": f"{effort}{n}", "setup": effort, "commit": f"{effort}-commit-{n}"}
            records += trials("a", {f"t{n:02}": "P"}, identity=identity)
    baseline = replace(Baseline.of("main.json", runs["low"]), texts=texts)
    report = Report.of(Run(runs["high"]), Rules(baseline))

    [comparison] = RunView(report).comparisons

    assert [difference.sentence for difference in comparison.differences] == [
        "Changed since main.json: commit, in all 12 tasks.",
        "Changed since main.json: the prompt, in all 12 tasks.",
        "Changed since main.json: the agent's settings.",
    ]
    said = markdown(report)
    assert "+effort: high" in said
    assert "The HTML report has 11 other edits of it." in said
    whole = page(report)
    for n in range(12):
        assert f"+Fix bug {n} highly." in whole
        assert f"low-commit-{n} to high-commit-{n}, in t{n:02}" in whole
