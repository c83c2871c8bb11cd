"""Seeded properties of the loader and of durations."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_youbencha.core.durations import parse_duration
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.formats import loader
from tests.formats.test_keys import COMPLETE

TEXT = st.text(
    st.characters(codec="utf-8", min_codepoint=1) | st.sampled_from("\"'\\/*#:-{}[]\n\t "),
    max_size=12,
)
VALUES = st.recursive(
    TEXT | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)
DOCUMENTS = st.dictionaries(TEXT, VALUES, max_size=3)
ONE_FOLDER = settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])


@given(DOCUMENTS, st.sampled_from([None, True, False]), st.sampled_from([None, '"', "'"]))
def test_any_yaml_gives_back_what_was_written(document, flow, quotes):
    text = yaml.safe_dump(document, default_flow_style=flow, default_style=quotes)
    assert loader.parse(text, Path("a.yaml")) == document


@given(DOCUMENTS, st.booleans(), st.sampled_from([None, 0, 2, "\t"]))
def test_any_json_gives_back_what_was_written(document, only_ascii, indent):
    text = json.dumps(document, ensure_ascii=only_ascii, indent=indent)
    assert loader.parse(text, Path("a.json")) == document


def test_the_loader_is_the_same_without_libyaml(monkeypatch):
    fast = loader.parse(COMPLETE, Path("a.yaml"))
    monkeypatch.setattr(loader, "_Parser", yaml.SafeLoader)
    slow = loader.parse(COMPLETE, Path("a.yaml"))
    assert (slow, slow.lines) == (fast, fast.lines)
    with pytest.raises(ConfigError, match=r"a\.yaml:2: "):
        loader.parse("a: b\nc: \x07\n", Path("a.yaml"))


DAMAGE = st.sampled_from([*"\"'\t\n:#&*!%|>[]{},-?\0\xa0\u2028", "${", "<<: ", "\n- ", ": x\n", ""])


@ONE_FOLDER
@given(st.lists(st.tuples(st.integers(0, len(COMPLETE)), st.integers(0, 9), DAMAGE), max_size=3))
def test_a_damaged_suite_loads_or_names_its_file_and_line(folder, edits):
    text = COMPLETE
    for at, cut, inserted in edits:
        text = text[:at] + inserted + text[at + cut :]
    folder.write({folder.file: text, "auth/prompts/coupon.md": "Go."})
    try:
        folder.read()
    except ConfigError as error:
        place = error.place
    else:
        return
    assert (place.file, place.line >= 1) == (folder.file, True)


def places(value):
    for step in value if isinstance(value, dict) else range(len(value)):
        yield value, step
        if isinstance(value[step], dict | list):
            yield from places(value[step])


@pytest.mark.parametrize("wrong", [None, "", "${UNSET}", [], {}, [None], [["a"]], {"a": ["b"]}])
def test_a_value_of_any_shape_in_any_place_is_never_a_traceback(folder, wrong):
    folder.write({"auth/prompts/coupon.md": "Go."})
    suite = yaml.safe_load(COMPLETE)
    suite |= dict.fromkeys(("tags", "copy_in", "sandbox", "allow_hosts", "pass_env", "start_patch"))
    refused = []
    for parent, step in list(places(suite)):
        right, parent[step] = parent[step], wrong
        folder.write({folder.file: json.dumps(suite, indent=1)})
        parent[step] = right
        try:
            folder.read()
        except ConfigError as error:
            refused.append(error)
    assert refused
    assert all(error.place.line and error.key for error in refused)


UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
PARTS = st.tuples(st.decimals(0, 999, places=2), st.sampled_from(list(UNITS)))


@given(st.lists(PARTS, min_size=1, max_size=4), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts(parts, gap):
    text = gap.join(f"{number}{gap}{unit}" for number, unit in parts)
    assert parse_duration(text) == pytest.approx(sum(float(n) * UNITS[u] for n, u in parts))


@given(st.text("0123456789.hms -+e,", max_size=8))
def test_no_part_of_a_duration_is_skipped(text):
    with suppress(ValueError):
        assert parse_duration(text) >= 0
        assert not set(text) & set("-+e,")
        assert text.strip()[-1] in "hms"


@pytest.mark.parametrize("text", ["", "5", "m", "1h30", "1.2.3s", "-5s", "1,5h", "5 weeks", "1:30"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(ValueError, match="Write it like 90s"):
        parse_duration(text)
