"""A workspace whose CI tests it unbuilt is not built in each tree."""

import json

import pytest
import yaml

from pytest_youbencha.authoring.recipe import builds, ci
from pytest_youbencha.environments.recipe import Files
from tests.cli.support import yb  # noqa: F401
from tests.environments.conftest import npm  # noqa: F401
from tests.support.bench import BenchProject

TEST = "core/a.test.js"


def workspace(*steps, **scripts):
    scripts = {"test": "node --test", "build": "exit 1", **scripts}
    job = {"steps": [{"run": "npm install"}, *steps, {"run": "npm test"}]}
    return {
        ".github/workflows/ci.yml": yaml.safe_dump({"jobs": {"test": job}}),
        "package.json": json.dumps({"workspaces": ["core"], "scripts": scripts}),
        "core/package.json": json.dumps({"name": "core", "main": "dist/index.js"}),
        TEST: "const test = require('node:test');\ntest('a', () => {});\n",
    }


@pytest.mark.parametrize(
    "texts",
    [
        workspace({"run": "npm run build"}),
        workspace({"uses": "./.github/actions/prepare"}),
        workspace({"run": "npm run ready"}, ready="npm run types", types="tsc -b"),
        workspace(pretest="rollup -c"),
        workspace(prepare="npm run build"),
    ],
)
def test_the_builds_stay_if_the_job_may_run_one(texts):
    files = Files(texts, texts.get)
    assert not builds.are_needless(files, ci.jobs(files)[0], [TEST])


@pytest.mark.real_tools
@pytest.mark.usefixtures("npm")
def test_otherwise_the_recipe_is_proven_and_written_without_them(project, yb):  # noqa: F811
    bench = BenchProject(project.path)
    bench.repo.commit(workspace())

    said = yb("environment", "--check", "--sandbox=none")

    written = yaml.safe_load((bench.folder / "config.yaml").read_text())
    assert (said.code, written["environment"]) == (0, {"auto": True, "build": "none"}), said.text
