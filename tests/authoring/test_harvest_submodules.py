"""Fixes are harvested from a project whose test cases lie in a submodule."""

from tests.support.bench import FIXED, BenchProject
from tests.support.repos import Repo, git

CASES = "tests/cases"
CHECK = f"""\
while read -r a b sum; do
    python3 -c "from calc import add; assert add($a, $b) == $sum" || exit 1
done < {CASES}/sums.txt
"""


def test_a_fix_whose_only_new_test_is_the_submodules_next_commit_is_a_task(project, tmp_path):
    bench, cases = BenchProject(project.path), Repo(tmp_path / "cases", {"sums.txt": "1 0 1\n"})
    bench.repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(cases.path), CASES)
    bench.repo.commit({"tests/check.sh": CHECK})
    cases.commit({"sums.txt": "1 0 1\n1 2 3\n"})
    git(bench.path / CASES, "-c", "protocol.file.allow=always", "pull", "-q")
    bench.repo.git("add", CASES)
    bench.repo.commit({"calc.py": FIXED}, "Sums are wrong when the second number is not zero")

    options = ("--sandbox=none", "--repeat=1", "--count=1", "--command=sh tests/check.sh")
    result = bench.yb("harvest", *options)

    assert result.exit_code == 0, result.output
    [patch] = bench.folder.glob("tasks/*/tests.patch")
    assert "+Subproject commit" in patch.read_text()
