import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_youbencha.core.redaction import Masking, RedactingStream, Redactor, without_login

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


KEY = "3f9a1c07be52d4a68c095e17d3b8f264"
PAT = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        (f"'{KEY[:12]}...{KEY[-13:]}'", "'[REDACTED]...[REDACTED]'"),
        (f"{KEY[:10]}\n{KEY[10:22]}\n{KEY[22:]}", "[REDACTED]\n[REDACTED]\n[REDACTED]"),
        (f"é{KEY[5:20]}é", "é[REDACTED]é"),
        (f"commit {KEY[:7]}", f"commit {KEY[:7]}"),
    ],
)
def test_a_part_of_a_secret_is_masked(printed, expected):
    assert Redactor({"API_KEY": KEY}).text(printed) == expected


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("GH_PAT", "0a1b2c3d4e5f", "[REDACTED]"),
        ("ANYTHING", PAT, "[REDACTED]"),
        ("DATABASE_URL", "postgres://app:Tr0ub%40dor@db/a", "postgres://app:[REDACTED]@db/a"),
        ("REDIS_URL", "redis://default:p4ss@cache", "redis://[REDACTED]@cache"),
        ("EXTRA_INDEX", "https://s3cr3t-value@i.example/s", "https://[REDACTED]@i.example/s"),
        ("EXTRA_INDEX", "git+https://s3cr3t-value:@i.example", "git+https://[REDACTED]:@i.example"),
        ("REMOTE", "https://0a1b2c3d4e:x-oauth-basic@h", "https://[REDACTED]:[REDACTED]@h"),
        ("BUILD_REPOSITORY_URI", "https://acme-corp@dev.azure.com/acme-corp/app", None),
        ("REMOTE", "ssh://deploy-user@host https://developer@host", None),
        ("CONNECTION", "Server=db;Pwd=Tr0ub4dor;", "Server=db;Pwd=[REDACTED];"),
        ("OTEL_HEADERS", "Authorization: Bearer 0a1b2c3d4e", "Authorization: Bearer [REDACTED]"),
        ("PYTHONPATH", "/opt/lib-3a9f8c7d", None),
        ("SSH_KEY_FILE", sys.executable, None),
        ("HOMEPAGE", "https://example.com:8443/a@b", None),
    ],
)
def test_a_variable_is_secret_by_its_shape_and_place_too(name, value, expected):
    assert Redactor({name: value}).text(value) == (expected or value)


def test_a_word_in_a_password_is_no_secret():
    redactor = Redactor({"A_PASSWORD": "password123", "CACHE_KEY": "Linux-python311-deps"})
    assert redactor.text("form.password1 on python311") == "form.password1 on python311"


def test_the_host_of_a_secret_url_is_no_secret():
    redactor = Redactor()
    redactor.add(["https://hooks.example.com/services/T0A1B2C3D4/xY7zW8vU9t"])
    assert redactor.text("https://hooks.example.com/services/") == (
        "https://hooks.example.com/services/"
    )


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("import postgres, postgresql://db\npostgres is up", None),
        ("POSTGRES_PASSWORD=postgres", "POSTGRES_PASSWORD=[REDACTED]"),
        ("a\npostgres\n", "a\n[REDACTED]\n"),
        ("postgresql://me:postgres@db", "postgresql://me:[REDACTED]@db"),
        ("https://user:password@host https://u:${TOKEN}@host", None),
        ("mysql://root:hunter2@db", "mysql://root:[REDACTED]@db"),
        ("index-url = https://9fK2mQ7xLp04ZtR8wB@i/s", "index-url = https://[REDACTED]@i/s"),
        ("https://continuous-integration@host", None),
        (f"token: {PAT}.", "token: [REDACTED]."),
        ("task-list-of-things-that-must-be-done-in-2024-Q1", None),
    ],
)
def test_output_is_masked_by_shape_and_place_and_code_is_not(printed, expected):
    redactor = Redactor({"POSTGRES_PASSWORD": "postgres"})
    assert redactor.text(printed, Masking.OUTPUT) == (expected or printed)
    assert redactor.text(printed) == printed


def test_fingerprints_leave_out_what_they_did_in_the_first_release():
    named = Redactor({"POSTGRES_PASSWORD": "postgres", "GH_PAT": PAT, "A_KEY": KEY}).named
    assert named.text(f"postgresql {PAT} {KEY} {KEY[:20]}") == (
        f"[REDACTED]ql {PAT} [REDACTED] {KEY[:20]}"
    )
