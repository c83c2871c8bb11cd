"""`yb comment`, against GitHub's and GitLab's comment APIs on loopback."""

import pytest
from click.testing import CliRunner

from pytest_youbencha.cli.main import yb
from tests.support.comment_server import CommentServer


@pytest.fixture(params=["github", "gitlab"])
def forge(request, monkeypatch):
    with CommentServer(request.param) as server:
        monkeypatch.setenv(server.token_variable, server.token)
        yield server


@pytest.fixture
def comment(forge, tmp_path):
    def run(text, *options, url=forge.request_url):
        (tmp_path / "report.md").write_text(text)
        return CliRunner().invoke(
            yb, ["comment", str(tmp_path / "report.md"), "--on", url, *options]
        )

    return run


def test_each_job_keeps_one_comment_and_leaves_the_others_alone(forge, comment):
    forge.comments += ["Looks good.", "> <!-- pytest-youbencha: evals -->\nQuoted.", "Thanks."]
    others = list(forge.comments)
    comment("Nothing ran.", "--update-only")
    assert forge.comments == others
    for arguments in (["First."], ["Codex.", "--name", "codex"], ["Second.", "--update-only"]):
        assert comment(*arguments).exit_code == 0
    assert forge.comments[:3] == others
    assert [text.splitlines()[1:] for text in forge.comments[3:]] == [["Second."], ["Codex."]]


def test_a_long_report_is_cut_to_what_the_forge_takes(forge, comment):
    assert comment("| a row |\n" * 10_000).exit_code == 0
    assert "cut short" in forge.comments[0]
    assert 50_000 < len(forge.comments[0]) < 65_536


@pytest.mark.parametrize("forge", ["gitlab"], indirect=True)
def test_quoted_text_is_no_quick_action(forge, comment):
    comment("/close\nThe agent said:\n/merge")
    assert [line for line in forge.comments[0].splitlines() if line.startswith("/")] == []


def test_a_refusal_names_the_token_and_not_its_value(forge, comment, monkeypatch):
    monkeypatch.setenv(forge.token_variable, "read-only-token")
    ended = comment("Report.")
    assert (ended.exit_code != 0, forge.comments) == (True, [])
    assert forge.token_variable in ended.output
    assert "read-only-token" not in ended.output


def test_an_address_that_is_no_pull_request_is_refused(forge, comment):
    ended = comment("Report.", url=forge.url)
    assert (ended.exit_code, "--on: give the address" in ended.output) == (2, True)
