"""Past a limit the refusal is quick and clear. Each file is read under caps on memory and time."""

import json
import subprocess
import sys

import pytest

from pytest_youbencha.core.textfile import MAX_FILE_BYTES
from tests.formats.support import whole

READER = """
import json, resource, sys
from pathlib import Path

if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_AS, (700 << 20, 700 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))

from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.formats.discovery import shows_a_suite
from tests.formats.support import Folder

answers = {}
for path in Path(sys.argv[1]).iterdir():
    print(path.name, file=sys.stderr)
    shows_a_suite(path, named=True)
    try:
        answers[path.name] = f"{len(Folder(path.parent).read(path).trials)} trials"
    except ConfigError as error:
        answers[path.name] = error.message
print(json.dumps(answers))
"""
LONG = 1 << 20


def laughs(first, item):
    lines = (f"x-{n}: &a{n} " + item.format(*[f"*a{n - 1}"] * 9) for n in range(1, 40))
    return "\n".join([f"x-0: &a0 {first}", *lines])


def matrix(models, efforts):
    axes = f"model: {list(range(models))}, effort: {list(range(efforts))}"
    return f"agent: {{type: codex, {axes}, config: {{prompt: Go.}}}}"


CASES = {
    "size.yaml": ("#" * MAX_FILE_BYTES, "larger than the limit of 4 MiB"),
    "endless-prompt.yaml": (
        "agent: {type: codex, config: {prompt_file: ../sparse.md}}",
        "larger than the limit of 4 MiB",
    ),
    "device.yaml": ("agent: {type: codex, config: {prompt_file: /dev/zero}}", "no file"),
    "lists.yaml": ("x-a: " + "[" * LONG, "more than 50 levels"),
    "blocks.yaml": ("x-a:\n" + "- " * LONG, "more than 50 levels"),
    "deepest.yaml": ("x-a: " + "[" * 50 + "]" * 50, "1 trials"),
    "deep-by-alias.yaml": (laughs("a", "[" * 40 + "{}" + "]" * 40), "more than 50 levels"),
    "aliases.yaml": (laughs("a", "[" + "{}, " * 9 + "]"), "more than 200,000 values"),
    "merges.yaml": (laughs("{a: b}", "{{<<: [" + "{}, " * 9 + "]}}"), "more than 200,000 values"),
    "long-aliases.yaml": (laughs("a" * LONG, "[" + "{}, " * 9 + "]"), "32 MiB of text"),
    "values.yaml": ("x-a: [" + "a," * LONG + "]", "more than 200,000 values"),
    "matrix.yaml": (matrix(9_000, 9_000), "81,000,000 trials are over the limit of 100,000"),
    "attempts.yaml": ("attempts: 1000000000000", "over the limit of 100,000"),
    "both.yaml": (matrix(20, 20) + "\nattempts: 251", "100,400 trials are over the limit"),
    "large-matrix.yaml": (matrix(5_000, 2) + "\nattempts: 2", "20000 trials"),
    "keys.yaml": ("".join(f"k{n}: a\n" for n in range(20_000)), "over 100 keys"),
    "variables.yaml": ("tags: [" + "'${YB_NONE:-a}'," * 10_000 + "]", "1 trials"),
    "open-variables.yaml": ("branch: " + "${a:-" * (LONG // 5), "1 trials"),
    "digits.yaml": ("timeout: " + "1" * LONG + "x", "not a duration"),
    "word.yaml": ("attempts: " + "a" * LONG, "expected a whole number"),
    "word.json": ('{"repo": ' + "a" * LONG, "invalid JSON"),
    "quotes.json": ('{"repo": "' + '\\"' * (LONG // 2), "invalid JSON"),
    "comments.json": ('{"repo": ' + "/* " * (LONG // 3), "invalid JSON"),
}


@pytest.fixture(scope="module")
def answers(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("limits") / "files"
    folder.mkdir()
    with (folder.parent / "sparse.md").open("wb") as file:
        file.truncate(2 << 30)
    for name, (text, _) in CASES.items():
        (folder / name).write_text(text if name.endswith(".json") else whole(text))
    done = subprocess.run(
        [sys.executable, "-c", READER, folder],
        cwd=pytestconfig.rootpath,
        env={"HOME": str(folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout)


def test_every_oversized_file_is_refused_in_a_few_words_and_every_large_one_is_read(answers):
    for name, (_, words) in CASES.items():
        assert words in answers[name][:500], name
        assert len(answers[name]) < 500, name
