"""`yb report` on files. test_standings.py gives it those of real runs."""

import csv
import io
import json
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pytest_youbencha.analysis.run import Shard
from pytest_youbencha.core import words
from pytest_youbencha.reports import markdown
from tests.reports.samples import of, original_results, report_of, trials, write_summary, yb_report

FIXTURES = Path(__file__).parents[1] / "fixtures"

MARKUP = "<img src=x onerror=alert(1)> **b** [l](http://e.test) `c` | ~~s~~ _i_ &lt; @team #1 \\"
OUR_TAGS = {"h2", "h3", "p", "ul", "li", "table", "thead", "tbody", "tr", "th", "td", "pre", "code"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Rendered(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(MarkdownIt().enable(["table", "strikethrough"]).render(source))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data.replace("\u200b", "")


def as_json(*args):
    return json.loads(yb_report(*args, "--format", "json").stdout)


def write_shards(records, count=3, plan="plan", **more):
    return [
        write_summary(
            f"shards/{n}/summary.json", records[n - 1 :: count], shard=Shard(n, count, plan), **more
        )
        for n in range(1, count + 1)
    ]


def test_one_result_of_the_original_tool_gives_its_checks_and_scores():
    done = yb_report("--from", original_results("run-1", "failed"))
    assert done.exit_code == 0
    for part in ("## Add a greeting: failed", "### git-diff: passed", "| is_friendly | 0.9 |"):
        assert part in done.stdout
    assert "Agent cost: unknown" in done.stdout
    assert "Leaderboard" not in done.stdout


def test_json_of_one_result_keeps_every_key_of_that_result():
    path = original_results("run-1")
    assert yb_report("--from", path, "--format", "json", "--output", "out/r.json").exit_code == 0
    written = json.loads(Path("out/r.json").read_text())
    assert written.items() >= json.loads(path.read_text()).items()
    assert written["trials"][0]["results"] == "../run-1/artifacts/results.json"


@pytest.mark.parametrize(
    "args",
    [
        [".work"],
        [".work/run-*"],
        [".work/run-*/artifacts"],
        ["**/results.json"],
        [f".work/run-{n}/artifacts/results.json" for n in range(3)],
        [".work/run-0", "--from", ".work/run-[12]", "--from", ".work"],
    ],
)
def test_files_folders_and_globs_all_find_each_run_once(args):
    for n, status in enumerate(["passed", "failed", "skipped"]):
        original_results(f".work/run-{n}", status)
    [setup] = as_json("--from", *args)["setups"]
    assert (setup["trials"], setup["passed"], setup["errors"], setup["pass_rate"]) == (3, 1, 1, 0.5)
    assert (setup["cost_usd"], setup["mean_tokens"], setup["mean_lines_changed"]) == (None, None, 4)


def test_a_history_file_is_read_line_by_line():
    lines = [original_results(f"r{n}", s).read_text() for n, s in enumerate(["passed", "failed"])]
    Path("history.jsonl").write_text("\r\n".join(lines) + "\r\n\r\n")
    assert as_json("--from", "history.jsonl")["setups"][0]["pass_rate"] == 0.5


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_summary_saved_by_a_windows_shell_reads_the_same(encoding):
    clean = write_summary("a.json", trials("a", {"x": "PF"}))
    Path("other").mkdir()
    Path("other/b.json").write_text(clean.read_text(), encoding, newline="\r\n")
    assert as_json("--from", "other") == as_json("--from", clean) == json.loads(clean.read_text())


def test_a_summary_has_the_documented_keys_and_null_for_what_is_unknown():
    whole = json.loads(write_summary("s.json", trials("a", {"x": "PF"})).read_text())
    [setup] = whole["setups"]
    assert {
        key: setup[key] for key in ("id", "trials", "passed", "errors", "pass_rate", "cost_usd")
    } == {
        "id": "a",
        "trials": 2,
        "passed": 1,
        "errors": 0,
        "pass_rate": 0.5,
        "cost_usd": None,
    }
    assert (setup["pass_at_k"], setup["pass_all_k"]) == ({"1": 0.5, "2": 1}, {"1": 0.5, "2": 0})
    assert setup["interval"] == pytest.approx([0.0945, 0.9055], abs=1e-4)
    assert [whole["trials"][0][key] for key in ("cost_usd", "tokens", "seconds")] == [None] * 3
    assert "comparisons" not in whole


def test_a_trial_that_is_in_two_summaries_counts_once():
    records = [replace(r, run=f"run-{r.attempt}") for r in trials("a", {"x": "PFF"})]
    write_summary("first.json", records[:2])
    write_summary("resumed.json", records)
    assert as_json("--from", "*.json")["totals"]["trials"] == 3


def test_pooling_attempts_with_different_inputs_is_pointed_out():
    write_summary("old.json", trials("a", {"x": "PP"}, identity={"prompt": "1"}))
    write_summary("new.json", trials("a", {"x": "FF"}, identity={"prompt": "2"}))
    assert "differ in prompt are counted together in x" in yb_report("--from", "*.json").stdout


def test_shards_merge_into_the_whole_run():
    records = trials("a", {"x": "PPF", "y": "FFP"}, cost_usd=0.1) + trials(
        "b", {"x": "P", "y": "E"}
    )
    write_shards(records)
    assert as_json("--from", "shards") == json.loads(
        write_summary("whole.json", records).read_text()
    )


@pytest.mark.parametrize("gates", [[], ["--min-pass-rate", "0.5"]])
def test_a_missing_shard_is_named_and_is_not_green(gates):
    write_shards(trials("a", {"x": "PPP"}))[1].unlink()
    done = yb_report("--from", "shards", *gates)
    assert done.exit_code == 1
    assert "shard 2/3 is missing" in done.stdout
    assert "shard 2/3 is missing" in done.stderr


def test_a_missing_shard_is_still_missing_in_the_merged_summary():
    write_shards(trials("a", {"x": "PPP"}))[1].unlink()
    yb_report("--from", "shards", "--output", "merged.json")
    assert yb_report("--from", "merged.json", "--min-pass-rate", "50%").exit_code == 1


def test_a_repeated_shard_is_refused():
    Path("again.json").write_text(write_shards(trials("a", {"x": "PPP"}))[0].read_text())
    done = yb_report("--from", "shards", "again.json")
    assert (done.exit_code, done.stdout) == (2, "")
    assert "shard 1/3 is repeated: in shards/1/summary.json and in again.json" in done.stderr


def test_shards_of_different_runs_are_refused():
    first = write_summary("a.json", trials("a", {"x": "P"}), shard=Shard(1, 2, "one"))
    second = write_summary("b.json", trials("a", {"y": "P"}), shard=Shard(2, 2, "other"))
    assert "parts of different runs" in yb_report("--from", first, second).stderr


@pytest.mark.parametrize(("passes", "exit_code"), [(0, 1), (8, 0)])
def test_an_average_of_98_percent_does_not_hide_a_dead_task(passes, exit_code):
    tasks = {f"healthy-{n}": of(10, 10) for n in range(49)} | {"weak": of(passes, 10)}
    done = yb_report("--from", write_summary("s.json", trials("a", tasks)), "--min-pass-rate", 0.8)
    assert done.exit_code == exit_code
    assert ("weak [a]: 0/10 passed" in done.stderr) is bool(exit_code)
    assert "healthy" not in done.stderr


def test_the_gates_apply_to_the_merged_shards():
    write_shards(trials("a", {"x": of(4, 10) + "E"}))
    main = write_summary("main.json", trials("a", {"x": of(10, 10)}))

    def exit_code(*gates):
        return yb_report("--from", "shards", *gates).exit_code

    assert exit_code() == 0
    assert exit_code("--min-pass-rate", "0.4") == 1
    assert exit_code("--min-pass-rate", "0.4", "--max-errors", "1") == 0
    assert exit_code("--min-pass-rate", "0.5", "--max-errors", "1") == 1
    assert exit_code("--baseline", main, "--max-errors", "1") == 1
    [comparison] = as_json("--from", "shards", "--baseline", main)["comparisons"]
    assert (comparison["verdict"], round(comparison["p_value"], 6)) == ("regressed", 0.005418)


@pytest.mark.parametrize(
    ("floor", "baseline"), [(0.8, None), (None, trials("a", {"x": of(10, 10)}))]
)
def test_the_gates_that_the_shards_ran_under_need_not_be_given_again(floor, baseline):
    write_shards(trials("a", {"x": of(4, 10)}, min_pass_rate=floor), baseline=baseline)
    done = yb_report("--from", "shards")
    assert done.exit_code == 1
    assert "\n## The gate did not hold\n\n- **FAILED**" in done.stdout


def _with(**keys):
    return json.dumps({"version": "1.0.0", "trials": [], **keys})


def _trial(**changes):
    trial = {"id": "i", "task": "t", "setup": "s", "attempt": 1, "outcome": "passed"} | changes
    return json.dumps({"version": "1.0.0", "trials": [trial]})


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "bad.json: is empty"),
        ('{\n"version": "1.0.0",\n"trials": [', "bad.json:3: is not valid JSON"),
        ("[" * 100_000, "is not valid JSON"),
        ("[1]", "does not hold a trial's results"),
        ('{"name": "a package"}', "does not hold a trial's results"),
        ('{"version": "2.0.0", "trials": []}', "format version 2.0.0"),
        ('{"version": "1.0.0", "trials": []}', "no finished trial"),
        ('{"version": "1.0.0", "trials": [{}]}', "trials[0].id: is missing"),
        ('{"version": "1.0.0", "trials": [], "shard": 3}', "damaged"),
        ('{"version": "1", "trials": [], "shard": {"number": 3, "of": 2, "plan": ""}}', "damaged"),
        (_trial(outcome="great"), "trials[0].outcome: is not valid"),
        (_trial(cost_usd="3"), "trials[0].cost_usd: is not valid"),
        (_trial(cost_usd=-1), "trials[0].cost_usd: is not valid"),
        (_trial(checks={"tests": "yes"}), "trials[0].checks: is not valid"),
        ('{"version": "1", "trials": [3]}', "trials[0]: is not valid"),
        (_with(baseline={"name": "m", "tallies": {"s": {"t": [2, 1]}}, "facets": {}}), "damaged"),
        (_with(stop_early={"rule": 3, "order": []}), "a rule that this release lacks"),
        (_trial(seconds=float("nan")), "trials[0].seconds: is not valid"),
    ],
    ids=lambda value: value[:30],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(content, says):
    Path("bad.json").write_text(content)
    done = yb_report("--from", "bad.json")
    assert (done.exit_code, done.stdout) == (2, "")
    assert says in done.stderr


@pytest.mark.parametrize(
    ("args", "says"),
    [
        ([], "Name the results"),
        (["--from", "gone.json"], "gone.json: does not exist"),
        (["--from", "run-*/results.json"], "nothing matches"),
        (["--from", "empty"], "no results in this folder"),
        (["--from", "s.json", "--min-pass-rate", "80"], "such as 0.8 or 80%"),
        (["--from", "s.json", "--baseline", "gone.json"], "gone.json: does not exist"),
        (["--from", "s.json", "--output", "s.json"], "one of the results that were read"),
        (["--from", "s.json", "--output", "s.json/out.md"], "cannot be written"),
    ],
)
def test_a_mistaken_command_says_what_to_do_and_loses_nothing(args, says):
    Path("empty").mkdir()
    before = write_summary("s.json", trials("a", {"x": "PF"})).read_text()
    done = yb_report(*args)
    assert done.exit_code == 2
    assert says in done.stderr
    assert Path("s.json").read_text() == before


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1"])
def test_a_formula_stays_text_in_csv(name):
    write_summary("s.json", trials(name, {"x": "PF"}))
    [row] = csv.DictReader(io.StringIO(yb_report("--from", "s.json", "--format", "csv").stdout))
    assert (row["setup"], row["pass_rate"], row["cost_usd"]) == (f"'{name.strip()}", "0.5", "")


def test_markup_in_a_trial_stays_text_in_markdown():
    judge = {"message": MARKUP, "assertions": {MARKUP: MARKUP}}
    path = original_results("run", name=MARKUP, **judge)
    page = Rendered(yb_report("--from", path).stdout)
    assert set(page.tags) <= OUR_TAGS
    assert page.text.count(MARKUP) == 4


def test_details_cannot_close_their_code_block():
    path = original_results("run", evaluator="tests", details=["```", "````", "<b>x</b>"])
    page = Rendered(yb_report("--from", path).stdout)
    assert set(page.tags) <= OUR_TAGS
    assert "```\n````\n<b>x</b>" in page.text


def test_markup_in_a_leaderboard_stays_text_in_markdown():
    records = trials(MARKUP, {MARKUP: "PFE"}, min_pass_rate=1, message=MARKUP)
    source = markdown.markdown(report_of(records + trials("b", {MARKUP: "PP"})))
    assert set(Rendered(source).tags) <= OUR_TAGS | {"strong", "details", "summary"}
    assert Rendered(source).tags.count("strong") == 3
    assert "@team" not in source
    assert "#1" not in source


@given(st.text("ab1 \n\\`*_[]()<>|~#+-=.!&;:/@$"))
@example("1. a")
@example("---")
@example("[a]: b")
def test_any_text_comes_back_from_markdown_as_typed(value):
    escaped = markdown.text(value)
    for source, tags in [
        (f"x\n\n{escaped}", {"p"}),
        (f"- {escaped}\n\nx", {"ul", "li", "p"}),
        (f"| x |\n|---|\n| {escaped} |", {"table", "thead", "tbody", "tr", "th", "td"}),
    ]:
        page = Rendered(source)
        assert set(page.tags) == tags
        assert page.text.replace("x", "").strip() == words.one_line(value)


def test_markdown_of_a_huge_run_fits_in_a_pull_request_comment():
    tasks = {f"a-task-with-quite-a-long-name-{n}": "PF" for n in range(2500)}
    source = markdown.markdown(report_of(trials("a", tasks, min_pass_rate=1)))
    assert len(source) < 65_536
    assert "and 2,480 more" in source
    assert source.endswith("</details>\n")


@pytest.mark.parametrize(
    "stored", sorted(FIXTURES.glob("release-*/summary.json")), ids=lambda p: p.parent.name
)
def test_a_summary_of_an_earlier_release_opens_whole(stored):
    then = json.loads(stored.read_text())
    now = json.loads(yb_report(stored, "--format", "json").stdout)
    assert now["totals"] == then["totals"]
    for old, new in zip(then["trials"], now["trials"], strict=True):
        assert new | old == new | {"results": old["results"]}


def test_a_name_that_is_no_unicode_is_written_and_read_again():
    write_summary("s.json", trials("a", {"caf\udce9": "PF"}, message="\udc80"))
    assert json.loads(yb_report("s.json", "-f", "json").stdout)["shared_tasks"] == ["caf\udce9"]


def test_the_command_loads_none_of_the_heavy_libraries():
    code = "import sys, pytest_youbencha.cli.report; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"pytest", "yaml", "git", "scipy"} & set(loaded.stdout.split())
