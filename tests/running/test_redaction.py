import json

from hypothesis import given
from hypothesis import strategies as st

from pytest_youbencha.core.redaction import RedactingStream, Redactor, without_login

SECRET = 'sk-"é/live\\0123456789'


def test_only_long_values_of_variables_named_like_secrets_are_secret():
    redactor = Redactor(
        {"A_KEY": "12345678", "db_password": "abcdefgh", "TOKEN": "short", "HOME": "/home/someone"}
    )
    assert (
        redactor.text("12345678 abcdefgh short /home/someone")
        == "[REDACTED] [REDACTED] short /home/someone"
    )


def test_a_secret_is_found_where_json_or_a_url_has_escaped_it():
    redactor = Redactor({"KEY": SECRET})
    for text in (
        json.dumps(SECRET),
        json.dumps(json.dumps(SECRET)),
        "?k=sk-%22%C3%A9%2Flive%5C0123456789",
    ):
        assert "0123456789" not in redactor.text(text)


def test_each_line_of_a_key_is_found_behind_a_diffs_prefix():
    lines = ["MIIEvQIBADANBgkqhkiG9w0BAQEF", "AASCBKcwggS="]
    redactor = Redactor({"PRIVATE_KEY": "\n".join(lines)})
    assert redactor.text("".join(f"+{line}\n" for line in lines)) == "+[REDACTED]\n" * 2


def test_a_login_is_taken_out_of_a_url():
    assert without_login("see https://me:p@ss@example.com/a@b") == "see https://example.com/a@b"


@given(st.lists(st.sampled_from([SECRET, SECRET[:9], "sk-", "text\n", "é"])), st.integers(1, 30))
def test_a_stream_is_redacted_the_same_wherever_it_is_cut(parts, size):
    redactor, data, out = Redactor({"KEY": SECRET}), "".join(parts).encode(), bytearray()
    stream = RedactingStream(redactor, out.extend)
    for start in range(0, len(data), size):
        stream.write(data[start : start + size])
    stream.flush()
    assert out == data.replace(SECRET.encode(), b"[REDACTED]")
    assert stream.redacted == (SECRET.encode() in data)
