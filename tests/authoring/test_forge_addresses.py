"""Which server gets the token: SSH aliases, and a GitLab that lives under a path."""

import shutil

import pytest
from click.testing import CliRunner

from pytest_youbencha.authoring.forge.address import Address
from pytest_youbencha.cli.main import yb
from pytest_youbencha.formats.berbench.bench import Bench
from tests.support.bench import BenchProject
from tests.support.comment_server import CommentServer
from tests.support.tools import missing

SSH_CONFIG = """
Host github.com-work work.github
    HostName ssh.github.com
Host github-corp
    HostName github.example.org
Host lab
    HostName gitlab.com
Host github-tunnel
    HostName localhost
"""


@pytest.fixture
def address_of(tmp_path, monkeypatch):
    if not shutil.which("ssh"):
        missing("ssh is not on PATH")
    (tmp_path / "ssh_config").write_text(SSH_CONFIG)
    monkeypatch.setenv("GIT_SSH_COMMAND", f"ssh -F {tmp_path / 'ssh_config'}")

    def address_of(remote, **source):
        project = BenchProject(tmp_path / "project")
        project.config(source={"remote": remote, **source})
        found = Address.of(Bench.at(project.folder))
        return found.site, found.path, found.provider

    return address_of


@pytest.mark.parametrize("as_release_1_1_wrote_it", [False, True])
@pytest.mark.parametrize(
    ("alias", "site", "provider"),
    [
        ("github.com-work", "https://github.com", "github"),
        ("work.github", "https://github.com", "github"),
        ("github.com-of-a-colleague", "https://github.com", "github"),
        ("github-corp", "https://github.example.org", "github"),
        ("lab", "https://gitlab.com", "gitlab"),
        ("github-unknown", "https://github-unknown", None),
        ("github-tunnel", "https://github-tunnel", None),
    ],
)
def test_an_ssh_alias_is_resolved_or_gets_nothing(
    address_of, alias, site, provider, as_release_1_1_wrote_it
):
    source = {"host": alias, "provider": provider or "github"} if as_release_1_1_wrote_it else {}
    assert address_of(f"git@{alias}:a/b.git", **source) == (site, "a/b", provider)


def test_a_url_in_source_host_is_taken_at_its_word(address_of):
    found = address_of("git@github-unknown:a/b.git", host="https://github-unknown")
    assert found == ("https://github-unknown", "a/b", "github")


@pytest.mark.parametrize("remote", ["https://example.org/gitlab/a/b", "git@example.org:a/b.git"])
def test_the_path_of_a_gitlab_is_no_part_of_the_project(address_of, remote):
    site = "https://example.org/gitlab"
    assert address_of(remote, host=site) == (site, "a/b", "gitlab")


@pytest.mark.parametrize("in_ci", [False, True])
def test_a_comment_reaches_a_gitlab_under_a_path(tmp_path, monkeypatch, in_ci):
    (tmp_path / "report.md").write_text("Worse.")
    with CommentServer("gitlab") as forge:
        site, forge.listing = f"{forge.url}/tools/git", f"/tools/git{forge.listing}"
        monkeypatch.setenv("GITLAB_TOKEN", forge.token)
        if in_ci:
            monkeypatch.setenv("CI_SERVER_URL", site)
            monkeypatch.setenv("CI_API_V4_URL", f"{site}/api/v4")
        url = f"{site}/acme/widgets/-/merge_requests/7"
        ended = CliRunner().invoke(yb, ["comment", str(tmp_path / "report.md"), "--on", url])
        assert (ended.exit_code, len(forge.comments)) == (0, 1), ended.output
