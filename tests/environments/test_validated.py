"""A validated task records what was installed, and another machine builds the same or says so."""

import json

from tests.environments.support import commit_on
from tests.support.bench import CHEAP_COMMAND, CHEAP_TESTS, BenchProject


def test_another_machine_gets_the_same_versions_or_is_told(project, pypi, monkeypatch, tmp_path):
    pypi.publish("other", "1.0")
    bench = BenchProject(project.path)
    bench.repo.commit({"requirements.txt": "dep\nother\n"})
    bench.config(environment="auto")
    task = bench.real_task(tests=CHEAP_TESTS, command=CHEAP_COMMAND)
    result = bench.yb("validate", "--sandbox", "none")
    assert result.exit_code == 0, result.output
    installed = task.with_name("installed.txt")
    _, python, *packages = installed.read_text().splitlines()
    assert packages == ["python dep 2.0", "python other 1.0", "python pytest 0.1"]

    # The other machine's index has later releases of both, and has lost one that was used.
    monkeypatch.setenv("YB_CACHE_DIR", str(tmp_path / "another"))
    pypi.pages["/simple/other/"]["files"].clear()
    pypi.publish("other", "1.1")
    pypi.publish("dep", "2.1")
    installed.write_bytes(b"\xef\xbb\xbf" + installed.read_bytes().replace(b"\n", b"\r\n"))
    bench.evaluation({"tool": "reference"})
    project.run("--yb-sandbox", "none", path=".ber/bench").assert_outcomes(passed=1)
    [folder] = [one for one in project.run_folders() if "validate" not in one.name]
    results = json.loads((folder / "artifacts/results.json").read_text())
    assert python == f"Python {results['environment']['python']}"
    assert results["environment"]["packages"] == {"python": ["dep 2.0", "other 1.1", "pytest 0.1"]}
    assert "lacks what the task was validated with: other 1.0 (here 1.1)." in str(
        results["warnings"]
    )

    # As after an earlier release's validation, which wrote no such file.
    installed.unlink()
    assert bench.read_task(task).why_skipped() is None


def test_a_shared_date_brings_no_release_from_after_the_base_commit(project, npm, monkeypatch):
    npm.publish("app", "1.0.0")
    npm.publish("app", "1.0.1", "2024-03-20")
    npm.publish("tool", "1.0.0", dependencies={"app": "*"})
    manifest = {"name": "app", "version": "0.0.0-development", "devDependencies": {"tool": "*"}}
    start = {"package.json": json.dumps(manifest), "sum.js": "exports.sum = (a, b) => a - b;\n"}
    test = (
        "const test = require('node:test'), { equal } = require('assert');\n"
        "test('adds', () => equal(require('../sum').sum(1, 2), 3));\n"
    )
    bench = BenchProject(project.path)
    bench.config(environment="auto")
    commit_on("2024-03-01", bench.repo, start, monkeypatch)
    fix = {"sum.js": "exports.sum = (a, b) => a + b;\n", "test/sum.test.js": test}
    message = "The total is wrong when the second number is not zero"
    commit_on("2024-03-20", bench.repo, fix, monkeypatch, message)
    result = bench.yb("harvest", "--count", 1, "--sandbox", "none")
    assert result.exit_code == 0, result.output
    [installed] = bench.folder.glob("tasks/*/installed.txt")
    assert "node app 1.0.0" in installed.read_text().splitlines()
