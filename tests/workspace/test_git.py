"""Running git: its pipes, its time limit, and a git that is missing or old."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.workspace.git import Git, GitError
from tests.support.repos import write_files


def alias(script):
    return ("-c", f"alias.it=!{script}", "it")


def test_much_input_output_and_error_text_at_once_does_not_block(tmp_path):
    data = os.urandom(1 << 20)
    assert Git(None, tmp_path).run(*alias("tee /dev/stderr"), stdin=data) == data


def test_a_failure_has_gits_own_words_without_a_login(tmp_path):
    with pytest.raises(GitError, match=r"failed: no https://host/a$"):
        Git(None, tmp_path).run(
            *alias("echo no https://me:pw@host/a >&2; false"), stdin=bytes(1 << 20)
        )


def test_the_time_limit_ends_git_and_its_children_while_input_is_unread(tmp_path):
    deadline, children = Deadline(), []

    def on_output(chunk):
        children.append(psutil.Process(int(chunk)))
        deadline.cancel()

    git = Git(None, tmp_path, deadline=deadline)
    with pytest.raises(TrialError) as raised:
        git.stream(*alias("echo $$; exec sleep 600"), to=on_output, stdin=bytes(1 << 20))
    assert raised.value.kind == Failure.INTERRUPTED
    [child] = children
    psutil.wait_procs(children, timeout=0.2)
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE


def test_a_helper_that_outlives_git_is_not_waited_for(tmp_path):
    helper = int(Git(None, tmp_path, deadline=Deadline(60)).text(*alias("sleep 600 & echo $!")))
    assert psutil.pid_exists(helper)
    os.kill(helper, signal.SIGKILL)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "git was not found"),
        ({"git": "#!/bin/sh\necho git version 2.25.1\n"}, "2.25 is too old"),
    ],
)
def test_a_git_that_is_missing_or_old_is_named(tmp_path, files, words):
    write_files(tmp_path, files)
    code = "from pytest_youbencha.workspace.git import Git; Git(None).run('version')"
    env = {"PATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert f"{words}. Install git 2.32 or newer" in done.stderr.splitlines()[-1]
