"""The commands and files by which a comparison tells two sides apart."""

import pytest

from pytest_youbencha import Action, ActionRecorder
from pytest_youbencha.trajectories.shell import ShellCode
from tests.trajectories.test_trajectory import SECRET, written


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("git commit --no-verify -m 'Fix -x'", "git commit|git commit --no-verify|git commit -m"),
        ("cd a && git -C b push", "git push|git push -C"),
        ("bash -lc 'timeout 60 npm run lint'", "npm run lint"),
        ("python3 -m mypy src | tail -n 5", "python3 -m mypy"),
        ("python tools/gen.py --out=x", "python gen.py|python gen.py --out"),
        ("uv run pytest -x tests/test_a.py", "uv|pytest -x"),
        ("./scripts/check.sh", "check.sh"),
        ("mysql -phunter22 --password=hunter22", "mysql|mysql --password"),
        ("echo 'git push --force'; ls; cat a; $TOOL", ""),
    ],
)
def test_a_command_is_named_with_each_option_and_no_value(code, names):
    assert "|".join(ShellCode(code).names()) == names


def test_only_what_happened_in_the_checkout_counts_and_no_secret_is_kept(tmp_path):
    recorder = ActionRecorder()
    recorder.turn()
    recorder.add(Action("read", "/tree/docs/style.md"))
    recorder.add(Action("read", f"/tree/{SECRET}"))
    recorder.add(Action("command", "sed -n 1,9p README.md /tmp/x > notes.txt; make"))
    recorder.add(Action("command", "git push", status="refused"))

    assert written(tmp_path, recorder).behaviour == [
        "command make",
        "edit notes.txt",
        "read README.md",
        "read [REDACTED]",
        "read docs/style.md",
    ]
    recorder.gap("some output was lost")
    assert written(tmp_path, recorder).behaviour is None


def test_a_record_with_too_many_things_to_list_lists_none(tmp_path):
    recorder = ActionRecorder()
    recorder.turn()
    for number in range(500):
        recorder.add(Action("read", f"/tree/{number}.py"))
    recorder.add(Action("command", "git commit"))

    assert written(tmp_path, recorder).behaviour is None
