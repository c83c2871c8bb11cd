"""What a command sees of the host, in every back end that confines."""

import os
from pathlib import Path

from pytest_youbencha.core.folders import remove
from pytest_youbencha.sandbox.base import Access
from tests.sandbox.bench import executable


def test_the_users_files_and_variables_stay_outside(bench, monkeypatch):
    secrets = [Path.home() / "key", bench.project / "fix.patch", bench.tree.parent / "other-trial"]
    secrets.append(bench.root / "another-clone")
    for secret in secrets:
        secret.write_text("secret")
    for name in ("SOME_TOKEN", "PASSED", "AGENT_KEY"):
        monkeypatch.setenv(name, name.lower())
    bench.open(pass_env=("PASSED", "UNSET"))
    ran = bench.run(["cat", *map(str, secrets), *map(bench.sandbox.inside, secrets[1:])])
    assert (ran.out, ran.err.count("cat: ")) == ("", 7)
    script = "echo $SOME_TOKEN,$PASSED,$AGENT_KEY,${UNSET-unset}; ls -A ~ | grep key; true"
    assert (
        bench.output(script, access=Access(variables=("AGENT_KEY",))) == ",passed,agent_key,unset"
    )
    assert bench.output(script) == ",passed,,unset"


def test_home_and_temporary_files_last_for_one_tree(bench):
    login = bench.project / "login.json"
    login.write_text("token")
    script = "cat ~/.cli/login; echo changed > ~/.cli/login; touch ~/mine ${TMPDIR-/tmp}/mine here"
    assert bench.output(script, access=Access(home_files={".cli/login": login})) == "token"
    assert login.read_text() == "token"
    assert (bench.tree / "here").stat().st_uid == os.getuid()
    listing = "for f in ~/.cli/login ~/mine ${TMPDIR-/tmp}/mine here; do test -e $f; echo $?; done"
    assert bench.output(listing).split() == ["1", "0", "0", "0"]
    bench.sandbox.close()
    assert bench.output(listing, sandbox=bench.beside()).split() == ["1", "1", "1", "1"]


def test_a_named_script_is_shown_read_only_and_alone_to_its_own_command(bench):
    suite = bench.project / "my suite"
    script = executable(
        suite / "hook.sh", '#!/bin/sh\nls "${0%/*}"\nchmod 777 "$0"; echo x >> "$0"\n'
    )
    (suite / "hidden.patch").write_text("secret")
    inside = bench.sandbox.inside(suite) + "/hook.sh"
    before = (script.read_text(), script.stat().st_mode)
    ran = bench.run([inside], access=Access(readable=(script,)))
    assert ran.out == ("hook.sh" if bench.sandbox.has_mounts else "")
    assert "chmod: " in ran.err
    assert (script.read_text(), script.stat().st_mode) == before
    assert not bench.run(["cat", inside]).exit.ok


def test_a_writable_folder_takes_changes_and_leads_nowhere_else(bench):
    output, secret = bench.folder("output"), bench.folder("secret")
    for folder, name in ((output, "old"), (output, "edited"), (secret, "fix")):
        (folder / name).write_text("before")
    access, there = Access(writable=(output,)), bench.sandbox.inside(output)
    script = (
        f"cd {there}; rm old; echo , after >> edited; mkdir d; touch d/fix; ln -s {secret} link"
    )
    bench.output(script, access=access)
    assert sorted(os.listdir(output)) == ["d", "edited", "link"]
    assert (output / "edited").read_text() == "before, after\n"
    script = f"cd {there}; cat link/fix; rm -r d link; ln -s {secret} d; mkdir link; touch link/new"
    assert bench.output(script, access=access) == ""
    assert [(file.name, file.read_text()) for file in secret.iterdir()] == [("fix", "before")]
    assert not bench.run(f"touch {there}/later").exit.ok


def test_what_a_hooks_server_writes_later_is_kept(bench):
    output = bench.folder("output")
    access, there = Access(writable=(output,)), bench.sandbox.inside(output)
    server = f"(until [ -e go ]; do sleep 0.05; done; echo late > {there}/log; touch done) &"
    bench.output(server, access=access, linger=True)
    bench.output(f"touch {there}/second", access=access)
    bench.output("touch go; until [ -e done ]; do sleep 0.05; done")
    bench.sandbox.close()
    assert sorted(os.listdir(output)) == ["log", "second"]


def test_a_tree_that_is_laid_afresh_is_the_one_that_commands_see(bench):
    bench.output("touch first")
    remove(bench.tree)
    (bench.tree / "sub").mkdir(parents=True)
    assert bench.output("pwd; ls ..", cwd=bench.tree / "sub") == f"{bench.workspace}/sub\nsub"


def test_paths_may_hold_commas_colons_quotes_and_accents(bench):
    tree = bench.folder('a,b:c "d" é')
    with bench.sandbox.beside(tree, bench.folder("x,y:z")) as other:
        bench.output("touch here", sandbox=other)
    assert (tree / "here").exists()
