"""The `.git` that an agent gets: the base commit, and nothing that leads anywhere else."""

from pathlib import Path

from pytest_youbencha.workspace import git, packs
from pytest_youbencha.workspace.trees import Trees

_CONFIG = (
    "\tbare = false\n\tlogallrefupdates = true\n"
    "[user]\n\tname = developer\n\temail = developer@localhost\n[commit]\n\tgpgsign = false\n"
)


def write_repository(
    git_dir: Path, trees: Trees, base: str, *, head: str, branch: str, history: int
) -> None:
    """`head` is `base`, or the commit on top of it that a start patch made."""
    ref = f"refs/heads/{branch or 'main'}"
    git.init(git_dir, head=f"ref: {ref}", config=_CONFIG)
    (git_dir / ref).parent.mkdir(parents=True, exist_ok=True)
    (git_dir / ref).write_text(f"{head}\n")
    packs.add_base(git_dir, trees, base, history)
    if head != base:
        packs.add_objects(git_dir, trees, "-n1", head, f"^{base}")
