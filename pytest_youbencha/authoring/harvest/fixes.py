"""A merged pull request or a commit becomes a fix: two commits and the words for the task."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from pytest_youbencha.authoring.forge.address import Address, remote_of
from pytest_youbencha.authoring.forge.api import ForgeError
from pytest_youbencha.authoring.forge.base import Forge, ProposedCommit, PullRequest
from pytest_youbencha.authoring.forge.github import GitHub
from pytest_youbencha.authoring.forge.gitlab import GitLab
from pytest_youbencha.authoring.history import Commit, History
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.documents import PromptSource
from pytest_youbencha.workspace.git import GitError
from pytest_youbencha.workspace.mirror import Mirror

_FORGE_LINES = re.compile(
    r"^(?:Merge (?:pull request|commit|(?:remote-tracking )?branch) .*|See merge request .*|"
    r"[\w-]+-by: .*|Change-Id: .*|\(cherry picked from .*|-{9})$\n?",
    re.MULTILINE | re.IGNORECASE,
)
_MOST_MESSAGES = 50


@dataclass(frozen=True)
class Fix:
    history: History
    base: str
    commit: str
    prompt: str
    number: int | None = None
    url: str | None = None
    warnings: list[str] = field(default_factory=list)


def fix_of_commit(bench: Bench, revision: str, base: str | None = None) -> Fix:
    """Return a commit as a fix, with a prompt of commit messages and no use of the network."""
    history = History.of(bench)
    advice = ". Run `git fetch --unshallow`" if history.git.is_shallow() else ""
    if not (commit := history.commit(revision)):
        raise ConfigError(f"the repository has no commit '{revision}'{advice}")
    if not (base or commit.parents):
        raise ConfigError(f"{commit.id[:12]} has no parent for an agent to start from{advice}")
    if not (start := history.commit(base or commit.parents[0])):
        raise ConfigError(f"the repository has no commit '{base}'{advice}")
    if start.id == commit.id or history.log(start.id, f"^{commit.id}", limit=1):
        raise ConfigError(f"--base {base} is not an ancestor of {revision}")
    commits = history.log(commit.id, f"^{start.id}", limit=_MOST_MESSAGES)
    messages = [commit.message, *(other.message for other in reversed(commits[1:]))]
    if len(commit.parents) == 1:
        messages.append(messages.pop(0))
    texts = map(own_words, messages)
    # A pull request's title often repeats the subject of its commit.
    paragraphs: dict[str, str] = {}
    for paragraph in "\n\n".join(filter(None, texts)).split("\n\n"):
        paragraphs.setdefault(paragraph.lower().rstrip("."), paragraph)
    prompt = "\n\n".join(paragraphs.values()) or commit.subject
    warning = "the prompt is made of commit messages. Read it, or use --write-prompt AGENT"
    address, number = Address.of(bench), commit.pull_request
    url = address.pull_request_url(number) if address and number else None
    return Fix(history, start.id, commit.id, prompt, number, url, [warning])


def own_words(message: str) -> str:
    """Return a commit's message less what git and the forge added."""
    return re.sub(r"[ \t]*\([#!]\d+\)", "", _FORGE_LINES.sub("", message)).strip()


def fix_of_pull_request(
    bench: Bench, number: int, source: PromptSource, issue: int | None, tell: Callable[[str], None]
) -> Fix:
    forge = _forge_of(bench, tell)
    with _understood():
        request = forge.pull_request(number)
        prompt, warnings = _prompt(forge, request, source, issue)
    history = _history_with(request, bench, tell)
    commits = history.log(request.landed_as, limit=len(request.commits) + 1, first_parent=True)
    base = _base_of(commits, request, history)
    return Fix(history, base, commits[0].id, prompt, number, request.url, warnings)


def has_forge(bench: Bench) -> bool:
    address = Address.of(bench)
    return bool(address and address.provider)


def with_forge_prompt(bench: Bench, fix: Fix, tell: Callable[[str], None]) -> Fix:
    """Return the same commits, with the words of the pull request or of its issues."""
    assert fix.number
    forge = _forge_of(bench, tell)
    with _understood():
        request = forge.pull_request(fix.number)
        if request.landed_as != fix.commit:
            # The number in a fork's or a backport's message belongs to another change.
            return fix
        prompt, warnings = _prompt(forge, request, bench.config.harvest.prompt_source, None)
    return replace(fix, prompt=prompt, url=request.url, warnings=warnings)


def _forge_of(bench: Bench, tell: Callable[[str], None]) -> Forge:
    address = Address.of(bench)
    if not address or not address.provider:
        raise bench.node["source"].error(
            "cannot tell where the project's pull requests are. Set 'provider', 'host', 'owner' "
            "and 'repo' here, or use --commit SHA"
        )
    return GitHub(address, tell) if address.provider == "github" else GitLab(address, tell)


@contextmanager
def _understood() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise ForgeError(
            f"the forge's answer is not what its API documents ({error!r}). Check source.provider"
        ) from None


def _prompt(
    forge: Forge, request: PullRequest, source: PromptSource, issue: int | None
) -> tuple[str, list[str]]:
    if issue:
        return forge.issue(issue).markdown, []
    issues = [] if source == "pull_request" else forge.closed_issues(request)
    if issues:
        several = f"the prompt holds {len(issues)} issues. Keep those that the hidden tests check"
        return "\n\n".join(i.markdown for i in issues), [several] if len(issues) > 1 else []
    if source == "issue":
        raise ConfigError(
            f"pull request {request.number} closes no issue, and the prompt source is 'issue'. "
            f"Name one with --issue NUMBER, or use --prompt-source pull_request"
        )
    return request.text.markdown, ["the prompt is the pull request's text, which may tell the fix"]


def _history_with(request: PullRequest, bench: Bench, tell: Callable[[str], None]) -> History:
    """Return the clone if it has the commits, else the fetch cache. The clone is not changed."""
    if bench.clone:
        local = History.of(bench)
        depth = len(request.commits) + 2
        if local.commit(request.landed_as) and (
            not local.git.is_shallow()
            or len(local.log(request.landed_as, limit=depth, first_parent=True)) == depth
        ):
            return local
    address = Address.of(bench)
    assert address
    tell(f"fetching {request.landed_as[:12]}, which the local clone lacks")
    mirror = Mirror(remote_of(bench) or f"{address.site}/{address.path}.git", Deadline())
    with mirror.locked():
        mirror.fetch_all()
        if not mirror.git.commit_of(request.landed_as):
            with suppress(GitError):
                mirror.fetch_commit(request.landed_as)
    if not mirror.git.commit_of(request.landed_as):
        raise ForgeError(
            f"neither the clone nor the remote has {request.landed_as}, which pull request "
            f"{request.number} was merged as. If history was rewritten, use --commit SHA"
        )
    return History(mirror.git)


def _base_of(line: list[Commit], request: PullRequest, history: History) -> str:
    """Return the last commit of the target branch without the fix.

    `line` is its first-parent history.
    """
    own = {commit.id for commit in request.commits}
    if line[0].id in own:
        # A fast-forward. If the branch merged its target in, the newest such commit is the base.
        parents = history.git.text("rev-parse", *(f"{name}^@" for name in own)).split()
        outside = [parent for parent in parents if parent not in own]
        if outside:
            return history.git.text("merge-base", "--independent", *outside).split()[0]
    unmatched, first = list(request.commits), line[0]
    for commit in line:
        twin = next((other for other in unmatched if _is_rebased(other, commit)), None)
        if not twin or len(commit.parents) != 1:
            break
        unmatched.remove(twin)
        first = commit
    if not first.parents:
        raise ForgeError(f"pull request {request.number} has no commit before it to start from")
    return first.parents[0]


def _is_rebased(proposed: ProposedCommit, landed: Commit) -> bool:
    same_time = proposed.authored in (None, landed.authored)
    return same_time and proposed.message.split() == landed.message.split()
