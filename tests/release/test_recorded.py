"""Today's code does what release 1.0.0 did. It may add to that, but change or remove nothing.

Release 1.0.0 itself wrote everything in `fixtures/recorded-1.0` but the project. Never regenerate
those files. A failure here means that users would pay again, or that their programs would break.
"""

import json
import shutil

import pytest

from pytest_youbencha import __version__
from tests.release import interface
from tests.release.scenario import PARTS, RECORDED, Scenario, has_hidden_tests, stand_ins
from tests.support.sandboxes import require_backend

BACKENDS = {"bubblewrap": "bubblewrap", "workflow": "bubblewrap", "container": "container"}
EACH_PART = [
    pytest.param(part, marks=[pytest.mark.real_tools] if part in BACKENDS else []) for part in PARTS
]
# Lists that may gain entries, and mappings that may not gain keys.
GROWING = ("attributes", "artifacts", "evaluator_artifacts", ".schema.json")
CLOSED = ("work", "identity", "rows")
# What was removed on purpose. The manual never named it.
REMOVED = {"handed.json > own_tree() > attributes: isolated is gone"}


def differences(recorded, today, path=()):
    """What was changed or removed."""
    name = path[-1] if path else ""
    where = " > ".join(path)
    if name == "adapter_version":
        # It names the release that wrote the file.
        recorded = __version__
    if isinstance(recorded, dict) and isinstance(today, dict):
        for key, value in recorded.items():
            if key in today:
                yield from differences(value, today[key], (*path, key))
            else:
                yield f"{where}: {key} is gone"
        if name in CLOSED:
            yield from (f"{where}: {key} is new" for key in today if key not in recorded)
    elif isinstance(recorded, list) and isinstance(today, list) and name.endswith(GROWING):
        for item in recorded:
            if all(any(differences(item, other)) for other in today):
                yield f"{where}: {item} is gone"
    elif isinstance(recorded, list) and isinstance(today, list) and len(recorded) == len(today):
        for index, (item, other) in enumerate(zip(recorded, today, strict=True)):
            yield from differences(item, other, (*path, str(index)))
    elif recorded != today or isinstance(recorded, bool) != isinstance(today, bool):
        yield f"{where}: was {recorded!r}, is {today!r}"


def recording(name):
    return json.loads((RECORDED / "seen" / f"{name}.json").read_text())


def assert_holds(seen, output=""):
    __tracebackhide__ = True
    found = [
        line
        for name, today in seen.items()
        for line in differences(recording(name), today, (f"{name}.json",))
        if line.rpartition("/")[2] not in REMOVED
    ]
    if found:
        pytest.fail("\n".join([output[-1500:], *found[:40]]), pytrace=False)


@pytest.fixture
def scenario(tmp_path):
    return Scenario(tmp_path / "elsewhere")


@pytest.mark.parametrize("part", EACH_PART)
def test_a_new_run_has_the_same_fingerprints_and_writes_the_same_files(scenario, monkeypatch, part):
    require_backend(BACKENDS.get(part, "none"), monkeypatch)
    scenario.put_on_path(stand_ins(working=True))

    done = scenario.run(part)

    assert (scenario.folder / "summary.json").exists(), done.stdout
    seen = scenario.observe(done.returncode)
    assert sorted(seen) == sorted(file.stem for file in (RECORDED / "seen" / part).iterdir())
    assert_holds({f"{part}/{name}": today for name, today in seen.items()}, done.stdout)


@pytest.mark.parametrize("part", EACH_PART)
def test_what_the_real_clis_left_in_a_store_is_reused_with_no_call(scenario, monkeypatch, part):
    require_backend(BACKENDS.get(part, "none"), monkeypatch)
    scenario.put_on_path(stand_ins(working=False))
    shutil.copytree(RECORDED / "store", scenario.folder / "store")
    files = (RECORDED / "store").glob("trials/*/*/artifacts/results.json")
    stored = {one["trial"]["id"]: one for one in (json.loads(file.read_text()) for file in files)}

    done = scenario.run(part, "--yb-resume")

    results = {id: one for id, one in scenario.results().items() if "test_python" not in id}
    assert results.keys() == recording(f"{part}/identities").keys() & stored.keys(), done.stdout
    for id, today in results.items():
        trial, earlier = today["trial"], stored[id]
        assert trial["reused"], done.stdout
        assert not trial["rescored"] or has_hidden_tests(today), id
        assert trial["outcome"] == earlier["trial"]["outcome"], id
        paid_for = {key: earlier[key] for key in ("agent", "steps", "cost", "change")}
        assert list(differences(paid_for, today, (id,))) == []


def test_items_and_setups_keep_their_ids(scenario):
    today, recorded = scenario.item_ids(), recording("ids")

    assert today == recorded


def test_options_keys_and_exports_are_still_there():
    assert_holds({"interface": interface.observe()})


@pytest.mark.parametrize(
    ("recorded", "today", "count"),
    [
        ({"a": 1}, {"a": 1, "b": 2}, 0),
        ({"attributes": ["a"]}, {"attributes": ["b", "a"]}, 0),
        ({"a": 1}, {}, 1),
        ({"a": 1}, {"a": True}, 1),
        ({"a": [1]}, {"a": [1, 2]}, 1),
        ({"attributes": ["a"]}, {"attributes": ["b"]}, 1),
        ({"work": {"a": 1}}, {"work": {"a": 1, "b": 2}}, 1),
    ],
)
def test_only_additions_are_let_through(recorded, today, count):
    assert len(list(differences(recorded, today))) == count
