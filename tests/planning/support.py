"""Plans of suites that are written as text, and the files that their trials get."""

from dataclasses import replace

from pytest_youbencha.formats.suite import SuiteFormat
from pytest_youbencha.options import Options
from pytest_youbencha.planning.planner import Planner
from tests.formats.support import whole

SKILL = ".claude/skills/notes/SKILL.md"


def agent(kind):
    return f"agent: {{type: {kind}, config: {{prompt: Do it.}}}}\n"


def plan(folder, fragment="", **options):
    folder.write({folder.file: whole(fragment)})
    options = replace(Options(folder.path, folder.path), **options)
    return Planner(options).plan(SuiteFormat(folder.file, options))


def files_of(trial):
    return {item.target: item.source.read_text() for item in trial.setup.variant.copy_in}


def sides(folder, fragment="", **options):
    before, after = plan(folder, fragment, **{"against": "HEAD"} | options).trials
    return files_of(before), files_of(after)


def warnings_of(planned):
    return [note for note in planned.notes if note.startswith("warning: ")]
