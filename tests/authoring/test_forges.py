import time
from types import SimpleNamespace

import pytest
import yaml

from pytest_youbencha.authoring.forge import api
from pytest_youbencha.authoring.forge.address import Address
from pytest_youbencha.authoring.forge.github import GitHub
from tests.support.bench import FIX, FIXED, NEW_TEST, START
from tests.support.forge_server import ForgeServer, Proposal
from tests.support.git_server import GitServer
from tests.support.repos import Repo, git

TOKEN = "token-for-the-test"
VARIABLE = {"github": "GITHUB_TOKEN", "gitlab": "GITLAB_TOKEN"}
BOTH = pytest.mark.parametrize("forge", VARIABLE, indirect=True)


@pytest.fixture
def forge(request, empty, monkeypatch):
    provider = getattr(request, "param", "github")
    path = "acme/widgets" if provider == "github" else "acme/tools/widgets"
    with ForgeServer(provider, path, TOKEN) as server:
        monkeypatch.setenv(VARIABLE[provider], TOKEN)
        empty.config(source=server.source)
        server.issues[7] = ("Adding subtracts", "<!-- Describe it -->\r\nadd(1, 2) is -1.\r\n")
        yield server


@pytest.fixture
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(api, "time", SimpleNamespace(sleep=slept.append, time=time.time))
    return slept


@pytest.fixture
def squashed(empty, forge):
    forge.requests[12] = Proposal("Use plus", "Fixes #7", empty.repo.commit(FIX), closes=[7])
    return forge.requests[12]


def listed(repo, revisions):
    lines = repo.git("log", "--reverse", "--format=%H|%s|%aI", revisions).splitlines()
    return [tuple(line.split("|")) for line in lines]


def propose(repo):
    """A branch of three commits, while main moves on with a commit of the same message."""
    repo.git("checkout", "-q", "-b", "topic")
    for files in ({"calc.py": FIXED}, {"tests/test_calc.py": NEW_TEST}, {"extra.py": "x = 1\n"}):
        repo.commit(files, "Work")
    repo.git("checkout", "-q", "main")
    repo.commit({"unrelated.py": "y = 1\n"}, "Work")
    repo.git("commit", "-q", "--amend", "--no-edit", "--date=2001-01-01T00:00:00Z")
    return Proposal("Use plus", "Fixes #7", commits=listed(repo, "main..topic"), closes=[7])


def created(bench, *args):
    result = bench.yb("create", 12, *args)
    assert result.exit_code == 0, result.output
    folder = bench.folder / "tasks/12"
    assert not any(TOKEN in path.read_text() for path in folder.iterdir())
    return SimpleNamespace(
        source=yaml.safe_load((folder / "task.yaml").read_text())["source"],
        prompt=(folder / "prompt.md").read_text(),
        output=result.output,
    )


def refusal(bench, *args):
    result = bench.yb("create", 12, *args)
    assert result.exit_code != 0
    assert TOKEN not in result.output
    assert not (bench.folder / "tasks").exists()
    return result.output


@BOTH
@pytest.mark.parametrize("style", ["merge", "squash", "rebase", "fast-forward"])
def test_the_base_is_the_last_commit_without_the_fix(empty, forge, style):
    repo = empty.repo
    forge.requests[12] = proposal = propose(repo)
    base = repo.git("rev-parse", "main")
    if style == "merge":
        repo.git("merge", "-q", "--no-ff", "-m", "Merge", "topic")
    elif style == "squash":
        repo.git("merge", "-q", "--squash", "topic")
        repo.git("commit", "-q", "-m", "Use plus")
    elif style == "rebase":
        repo.git("cherry-pick", "main..topic")
    else:
        repo.git("checkout", "-q", "topic")
        repo.git("merge", "-q", "-m", "Catch up", "main")
        proposal.commits = listed(repo, "main..topic")
    fix = repo.git("rev-parse", "HEAD")
    if forge.provider == "github" or style == "merge":
        proposal.merged_as = fix
    elif style == "squash":
        proposal.squashed_as = fix
    else:
        proposal.commits = listed(repo, f"{base}..{fix}")
    repo.commit({"later.py": "z = 1\n"})
    task = created(empty)
    assert (task.source["base_commit"], task.source["fix_commit"]) == (base, fix)
    assert "reference: calc.py, extra.py\n" in task.output
    assert task.source["pull_request"].startswith(f"{forge.url}/{forge.path}/")
    assert task.prompt == "# Adding subtracts\n\nadd(1, 2) is -1.\n"


def test_github_is_asked_for_the_version_that_names_the_merge_commit(empty, forge, squashed):
    forge.has_merge_commit_sha = False
    assert created(empty).source["fix_commit"] == squashed.merged_as
    for _, headers in forge.calls:
        assert headers["X-GitHub-Api-Version"] == "2022-11-28"
        assert headers["User-Agent"].startswith("pytest-youbencha/")


def test_commits_that_the_clone_lacks_are_fetched_beside_it(empty, forge, tmp_path):
    upstream = Repo(tmp_path / "upstream", START)
    git(empty.path, "init", "-q")
    forge.requests[12] = Proposal("Use plus", "Fixes #7", upstream.commit(FIX))
    with GitServer(upstream.path) as server:
        empty.config(source=forge.source | {"remote": server.repo_url})
        assert created(empty).source["remote"] == server.repo_url
    assert git(empty.path, "count-objects", "-v").count(": 0") == 8


@BOTH
def test_the_prompt_source_decides(empty, forge, squashed):
    squashed.body, squashed.closes = None, []
    assert "closes no issue" in refusal(empty, "--prompt-source", "issue")
    assert created(empty).prompt == "# Use plus\n"
    for name, args, title in (
        ("named", ["--issue", 7], "# Adding subtracts"),
        ("own", ["--prompt-source", "pull_request"], "# Use plus"),
    ):
        squashed.body, squashed.closes = ("Fixes #7", [7]) if name == "own" else (None, [])
        empty.yb("create", f"{forge.url}/a/b/pull/12/files", "--id", name, *args)
        assert (empty.folder / "tasks" / name / "prompt.md").read_text().startswith(title)


@BOTH
def test_every_issue_that_it_closes_is_in_the_prompt_and_nothing_else(empty, forge, squashed):
    forge.issues |= {n: (f"Issue {n}", None) for n in (1, 2, 8, 9)}
    squashed.closes = [7, "JIRA-1", 8, 9]
    squashed.body = (
        f"<!-- fixes #1 -->Like #2, prefixes #2. Closes: #7, resolves {forge.path}#8, "
        f"fixed https://example.org/{forge.path}/issues/9, fixes #7, fixes #12, fixes #404"
    )
    task = created(empty)
    titles = [line for line in task.prompt.splitlines() if line.startswith("#")]
    assert titles == ["# Adding subtracts", "# Issue 8", "# Issue 9"]
    assert "holds 3 issues" in task.output


@BOTH
def test_one_that_was_not_merged_is_refused(empty, forge, squashed):
    squashed.merged = False
    assert "was not merged" in refusal(empty)


@BOTH
def test_a_missing_or_wrong_token_names_the_variable(empty, forge, squashed, monkeypatch):
    name = VARIABLE[forge.provider]
    monkeypatch.setenv(name, f"{TOKEN}-expired")
    assert f"401 Unauthorized. Check that the token in {name}" in refusal(empty)
    monkeypatch.setenv(name, f"{TOKEN}\nmore")
    assert f"{name} does not hold a token" in refusal(empty)
    monkeypatch.delenv(name)
    assert "404 Not Found" in refusal(empty)
    assert "Put a token in" in refusal(empty)


NOON = {"Date": "Thu, 01 Jan 2026 12:00:00 GMT"}
NOON_EPOCH = 1767268800


@pytest.mark.parametrize(
    ("status", "headers", "message", "seconds"),
    [
        (429, {"Retry-After": 7}, "", [7, 7]),
        (429, NOON | {"Retry-After": "Thu, 01 Jan 2026 12:00:09 GMT"}, "", [9, 9]),
        (
            403,
            NOON | {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": NOON_EPOCH + 30},
            "",
            [31, 31],
        ),
        (429, NOON | {"RateLimit-Remaining": 0, "RateLimit-Reset": NOON_EPOCH + 4}, "", [5, 5]),
        (403, {"X-RateLimit-Remaining": 9}, "You have exceeded a secondary rate limit", [60, 120]),
        (502, {}, "", [0.01, 0.02]),
    ],
)
def test_it_waits_as_long_as_it_is_told(
    empty, forge, squashed, waits, status, headers, message, seconds
):
    forge.refusals = [(status, headers, message)] * 2
    created(empty)
    assert waits == seconds


@pytest.mark.parametrize(
    ("answer", "calls", "expected"),
    [
        ((429, {"Retry-After": 3000}, ""), 1, "used up for 50 more minutes"),
        ((429, {"Retry-After": 1}, ""), 4, "Try again later"),
        ((403, {}, "Resource not accessible"), 1, "403 Forbidden"),
        ((200, {}, "a login page"), 1, "was not merged"),
    ],
)
def test_it_gives_up_in_bounded_time(empty, forge, squashed, waits, answer, calls, expected):
    forge.refusals = [answer] * 9
    assert expected in refusal(empty)
    assert len(forge.calls) == calls


def test_a_server_that_is_down_points_to_the_way_with_no_network(empty, forge, squashed):
    forge.close()
    assert "use --commit SHA" in refusal(empty)


@BOTH
def test_the_token_follows_a_redirect_only_on_the_same_server(empty, forge, squashed):
    with ForgeServer(forge.provider) as other:
        forge.refusals = [(301, {"Location": f"{other.url}/elsewhere"}, "")]
        assert "redirects to" in refusal(empty)
        assert other.calls == []
    forge.refusals = [(301, {"Location": forge.calls[0][0]}, "")]
    created(empty)


@pytest.mark.parametrize(
    ("remote", "root"),
    [
        ("git@github.com:a/b.git", "https://api.github.com"),
        ("ssh://git@ssh.github.com:443/a/b.git", "https://api.github.com"),
        ("acme@acme.ghe.com:a/b.git", "https://api.acme.ghe.com"),
        ("https://github.example.org/a/b", "https://github.example.org/api/v3"),
    ],
)
def test_each_edition_of_github_has_its_api_root(empty, monkeypatch, remote, root):
    roots = []
    monkeypatch.setattr(api.Api, "__init__", lambda self, root, *rest: roots.append(root))
    GitHub(Address.of_remote(remote), print)
    assert roots == [root]


@pytest.mark.parametrize(
    ("options", "known", "prompt"),
    [([], True, "# Adding subtracts"), (["--offline"], True, "Use plus"), ([], False, "Use plus")],
)
def test_harvest_takes_the_issues_words_where_it_can(empty, forge, options, known, prompt):
    files = {"calc.py": FIXED, "tests/add.sh": "grep -q 'a + b' calc.py\n"}
    commit = empty.repo.commit(files, "Use plus (#12)")
    if known:
        forge.requests[12] = Proposal("Use plus", "Fixes #7", commit, closes=[7])

    result = empty.yb("harvest", "--count=1", "--repeat=1", "--sandbox=none", *options)

    assert result.exit_code == 0, result.output
    assert (empty.folder / "tasks/12/prompt.md").read_text().startswith(prompt)
    assert ("commit messages from here on" in result.output) == (not known)
