"""Real git repositories for tests."""

import os
import subprocess
from pathlib import Path

GIT_ENV = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "test",
    "GIT_AUTHOR_EMAIL": "test@localhost",
    "GIT_COMMITTER_NAME": "test",
    "GIT_COMMITTER_EMAIL": "test@localhost",
}


def git(folder, *args, stdin=None):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(
        ["git", *map(str, args)], cwd=folder, env=clean | GIT_ENV, input=stdin, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return os.fsdecode(done.stdout)


def write_files(folder, files):
    """Write text or bytes by relative path. None deletes; text that starts `#!` is executable."""
    for name, content in files.items():
        path = Path(folder, name)
        if content is None:
            path.unlink()
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        data = content.encode() if isinstance(content, str) else content
        path.write_bytes(data)
        if data.startswith(b"#!"):
            path.chmod(0o755)


class Repo:
    def __init__(self, path, files=None):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "-b", "main")
        if files is not None:
            self.commit(files, "Start")

    def git(self, *args):
        return git(self.path, *args).strip()

    def commit(self, files, message="Change"):
        write_files(self.path, files)
        if files:
            self.git("add", "-A", "-f", "--", *(f":(literal){name}" for name in files))
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def branch(self, name, files, message="Change"):
        """Commit on a new branch, and go back to the current one."""
        self.git("checkout", "-q", "-b", name)
        commit = self.commit(files, message)
        self.git("checkout", "-q", "-")
        return commit

    def patch(self, files):
        """The patch that would make this change to the current commit."""
        commit = self.branch("for-a-patch", files)
        self.git("branch", "-q", "-D", "for-a-patch")
        return git(self.path, "diff", "--binary", "HEAD", commit)
