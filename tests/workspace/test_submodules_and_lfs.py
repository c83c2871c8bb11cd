"""The files of submodules and of Git LFS are there, or the task is refused first."""

import hashlib
import os
import shutil

import pytest

from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.trial import CopyIn, Reference
from pytest_youbencha.workspace.start import Start
from tests.support.git_server import GitServer
from tests.support.project import shell
from tests.support.repos import Repo, git, write_files
from tests.support.tools import missing
from tests.support.trials import calls, counted
from tests.workspace.support import Run, cache, changed, contents, hook, message, said, sh, verdict

LOCALLY = ("-c", "protocol.file.allow=always")
ATTRIBUTES = {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"}
TOKEN = "tok-4f9a1c77e2"


def add_submodules(repo):
    """`vendor/lib` has `deep`, both by a relative URL. The branch `fix` moves `vendor/lib` on."""
    Repo(repo.path.parent / "deep", {"deep.py": "d = 1\n"})
    library = Repo(repo.path.parent / "library", {"lib.py": "a = 1\n"})
    library.git(*LOCALLY, "submodule", "add", "../deep", "deep")
    library.commit({})
    repo.git(*LOCALLY, "submodule", "add", "../library", "vendor/lib")
    repo.git(*LOCALLY, "submodule", "update", "--init", "--recursive")
    repo.commit({})
    newer = library.commit({"lib.py": "a = 'later'\n"})
    git(repo.path / "vendor/lib", *LOCALLY, "fetch", "-q", "--no-recurse-submodules")
    repo.git("update-index", "--cacheinfo", f"160000,{newer},vendor/lib")
    repo.branch("fix", {"app.py": "x = 2\n"})


def in_lfs(repo, content):
    """Store `content` as git-lfs does, and return its pointer."""
    oid = hashlib.sha256(content).hexdigest()
    write_files(repo.path, {f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}": content})
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"


def text(workspace, path):
    return (workspace.path / path).read_text()


@pytest.mark.parametrize("reference", ["branch", "patch"])
def test_nested_submodules_come_from_the_local_clone_and_the_reference_moves_them(
    project, reference
):
    add_submodules(project.repo)
    for name in ("library", "deep"):
        shutil.rmtree(project.path / name)
    project.write({"suites/demo/fix": git(project.repo.path, "diff", "main", "fix")})
    look = "git cat-file --batch-all-objects --batch | grep -ac late[r]; git status --short"
    fix = "echo \"a = 'later'\" > vendor/lib/lib.py; echo 'x = 2' > app.py"
    tests = "cd vendor/lib && grep -q later lib.py && grep -q 'd = 1' deep/deep.py"
    project.suite(
        expected_source=reference,
        expected="fix",
        history=5,
        pre_execution=hook("git submodule update --init --recursive"),
        agent=shell(f"{look}; {fix}"),
        evaluators=[
            {"name": "git-diff"},
            {"name": "expected-diff", "config": {"threshold": 1}},
            {"name": "tests", "config": {"command": tests}},
        ],
    )
    project.run()
    assert verdict(project) == ("passed", None), message(project)
    assert (said(project), changed(project)) == ("0", ["app.py", "vendor/lib/lib.py"])
    assert "tree with submodules" in project.results()["trial"]["identity"]


def test_a_submodule_that_holds_the_suite_gives_no_answer_away(project, tmp_path):
    own = Repo(project.path, {"app.py": "x = 1\n"})
    evals = Repo(tmp_path / "evals", {"demo/fix.patch": own.patch({"app.py": "x = 2\n"}), "a": ""})
    own.git(*LOCALLY, "submodule", "add", evals.path, "suites")
    own.commit({})
    project.suite(repo="../..", expected_source="patch", expected="fix.patch")
    project.run().assert_outcomes(passed=1)
    assert contents(project.last / "src-modified").keys() == {".gitmodules", "app.py", "suites/a"}


def test_submodules_of_a_remote_are_fetched_with_its_login(run, repo):
    add_submodules(repo)
    with GitServer(repo.path, login=("me", TOKEN), beside=True) as server:
        url = server.repo_url.replace("//", f"//me:{TOKEN}@")
        workspace = run.workspace(url, Reference("branch", "fix"))
    assert text(workspace, "vendor/lib/deep/deep.py") == "d = 1\n"
    assert workspace.reference.paths == ["app.py", "vendor/lib/lib.py"]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://localhost:{port}/library", "localhost is a loopback"),
        ("git@localhost:library", "localhost is a loopback"),
        ("{folder}/library", "its URL is the path"),
    ],
)
def test_a_remotes_submodule_leads_neither_past_the_guard_nor_to_our_disk(run, repo, url, cause):
    add_submodules(repo)
    with GitServer(repo.path, beside=True) as server:
        url = url.format(port=server.url.rpartition(":")[2], folder=repo.path.parent)
        repo.git("config", "-f", ".gitmodules", "submodule.vendor/lib.url", url)
        repo.git("commit", "-qm", "Move it", ".gitmodules")
        with pytest.raises(TrialError, match=cause):
            run.workspace(server.repo_url)
    assert not [path for path in server.requests if "library" in path]


def test_a_submodule_that_cannot_be_had_is_refused_first_unless_it_is_switched_off(project):
    repo = project.repo
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},docs")
    repo.commit({".gitmodules": '[submodule "docs"]\npath = docs\nurl = ../lost\n'})
    project.suite(agent=counted(project))
    project.run()
    assert (verdict(project), calls(project)) == (("error", "checkout"), [])
    assert "the submodule docs cannot be had" in message(project)
    assert "git config --global submodule.docs.update none" in message(project)

    write_files(os.environ["HOME"], {".gitconfig": '[submodule "docs"]\nupdate = none\n'})
    project.run().assert_outcomes(passed=1)
    assert "lacks their content: docs" in str(project.results()["warnings"])


def test_an_agent_that_fills_a_switched_off_submodule_is_not_charged_for_its_files(run, repo):
    add_submodules(repo)
    repo.git("config", "submodule.vendor/lib.update", "none")
    workspace = run.workspace(repo.path)
    sh(workspace.path, f"git clone -q {repo.path.parent}/library vendor/lib")
    change = workspace.capture()
    assert (change.paths, change.left_out) == ([], ("vendor",))


def test_removing_a_submodule_is_a_change_that_replays(run, repo, tmp_path):
    add_submodules(repo)
    workspace = run.workspace(repo.path)
    sh(workspace.path, "git rm -qr vendor/lib")
    change = workspace.capture()
    assert "vendor/lib/lib.py" in change.paths
    by_git = git(repo.path, "diff", "-R", "HEAD~1", "HEAD", "--", "vendor").encode()
    for patch in (change.patch, by_git):
        other = run.workspace(repo.path)
        (tmp_path / "patch").write_bytes(patch)
        other.apply_patch(tmp_path / "patch")
        assert other.capture().end == change.end


def test_a_folder_whose_submodule_is_not_checked_out_has_not_deleted_it(run, repo, tmp_path):
    add_submodules(repo)
    git(tmp_path, "clone", "-q", repo.path, "clone")
    workspace = run.workspace(repo.path)
    assert workspace.trees.diff(workspace.start, workspace.tree_of(tmp_path / "clone")).paths == []


def test_lfs_files_come_from_the_local_clone_for_the_agent_and_the_hidden_tests(project):
    repo = project.make_repo(ATTRIBUTES)
    sample = in_lfs(repo, b"only a pointer")
    repo.commit({"a.bin": in_lfs(repo, b"old\0"), "plain.bin": "plain", "sample.txt": sample})
    fix = repo.patch({"a.bin": in_lfs(repo, b"new\0")})
    hidden = repo.patch({"tests/want.bin": in_lfs(repo, b"new\0")})
    project.write({"suites/demo/fix.patch": fix, "suites/demo/hidden.patch": hidden})
    failing = '[filter "lfs"]\nsmudge = false\nclean = false\nrequired = true\n'
    write_files(os.environ["HOME"], {".gitconfig": failing})
    tests = {"command": "cmp a.bin tests/want.bin", "tests_patch": "hidden.patch"}
    project.suite(
        expected_source="patch",
        expected="fix.patch",
        agent=shell("head -c3 a.bin; git status -s; printf 'new\\0' > a.bin; git commit -qam b"),
        evaluators=[{"name": "git-diff"}, {"name": "tests", "config": tests}],
    )
    project.run()
    assert verdict(project) == ("passed", None), message(project)
    assert (said(project), changed(project)) == ("old", ["a.bin"])
    assert contents(project.last / "src-modified") == contents(project.last / "src-expected")
    assert (project.last / "src-modified/sample.txt").read_text() == sample
    assert "tree with LFS files" in project.results()["trial"]["identity"]


def test_lfs_files_of_a_remote_are_fetched_once_and_again_if_damaged(run, repo, tmp_path):
    if not shutil.which("git-lfs"):
        missing("git-lfs is not installed")
    base = repo.commit({**ATTRIBUTES, "data/a.bin": in_lfs(repo, b"real")})
    with GitServer(repo.path, login=("me", TOKEN)) as server:
        url = server.repo_url.replace("//", f"//me:{TOKEN}@")
        assert text(run.workspace(url), "data/a.bin") == "real"
        server.requests.clear()
        assert text(Run(tmp_path).workspace(url, commit=base), "data/a.bin") == "real"
        assert server.requests == []
        next(cache().glob("lfs/objects/*/*/*")).write_text("junk")
        assert text(run.workspace(url), "data/a.bin") == "real"
        repo.commit(
            {".lfsconfig": "[lfs]\nurl = http://localhost:1/\n", "b.bin": in_lfs(repo, b"")}
        )
        with pytest.raises(TrialError, match="localhost is a loopback"):
            Run(tmp_path).workspace(url)
    files = [file for file in cache().rglob("*") if file.is_file()]
    assert [file for file in files if TOKEN.encode() in file.read_bytes()] == []


def test_an_lfs_file_that_cannot_be_had_is_refused_unless_replaced_or_excluded(run, repo, tmp_path):
    repo.commit({**ATTRIBUTES, "a.bin": in_lfs(repo, b"real")})
    shutil.rmtree(repo.path / ".git/lfs")
    with pytest.raises(TrialError, match=r"Git LFS cannot be had: a\.bin\. .*git lfs fetch origin"):
        run.workspace(repo.path)
    write_files(tmp_path, {"mine": "mine"})
    workspace = run.workspace(repo.path, start=Start(copies=[CopyIn(tmp_path / "mine", "a.bin")]))
    workspace.copy_in()
    assert text(workspace, "a.bin") == "mine"
    repo.git("config", "lfs.fetchexclude", "*.png, *.bin")
    assert run.workspace(repo.path).trees.switched_off == {"a.bin"}
