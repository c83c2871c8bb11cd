"""A task that was validated stays so when a later release learns of more inputs."""

from pydantic import create_model

from pytest_youbencha.formats.berbench import fingerprint
from pytest_youbencha.formats.berbench.documents import Verify

NAMES = ["its source", "its prompt", "'verify'", "the hidden tests", "the reference patch"]
INPUTS = {name: name.encode() for name in [*NAMES, "the Dockerfile", "must-pass.txt"]}
MARK = fingerprint.make("none", INPUTS)


def test_the_order_of_the_inputs_and_an_unused_one_change_nothing():
    later = {"its tools": b"", **dict(reversed(INPUTS.items()))}

    assert fingerprint.make("none", later) == MARK
    assert fingerprint.changes(MARK, later) == []


def test_a_later_input_is_named_when_it_comes_changes_or_goes():
    used = fingerprint.make("none", INPUTS | {"its tools": b"a"})

    assert fingerprint.backend_of(used) == "none"
    assert fingerprint.changes(used, INPUTS | {"its tools": b"a"}) == []
    assert fingerprint.changes(MARK, INPUTS | {"its tools": b"a"}) == ["its tools"]
    assert fingerprint.changes(used, INPUTS | {"its tools": b"b"}) == ["its tools"]
    assert fingerprint.changes(used, INPUTS | {"its tools": b""}) == ["its tools"]
    assert fingerprint.changes(used, INPUTS) == ["tools"]


def test_verify_is_written_in_the_order_of_the_first_release():
    verify = Verify.model_validate(
        {"junit": "é.xml", "timeout": "5m", "allow_hosts": ["a.invalid"], "network": True}
        | {"protected_paths": ["t/"], "setup": ["s"], "command": "c"}
    )
    shuffled = create_model("Shuffled", new=(int, 0), junit=(str, ...), command=(str, ...))

    assert fingerprint.of_verify(verify).decode() == (
        '{"command":"c","setup":["s"],"protected_paths":["t/"],"network":true,'
        '"allow_hosts":["a.invalid"],"timeout":300.0,"junit":"é.xml"}'
    )
    assert fingerprint.of_verify(shuffled(junit="j", command="c")) == b'{"command":"c","junit":"j"}'
