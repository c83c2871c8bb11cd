"""Plans of suites that are written as text, and the files that their trials get."""

from dataclasses import replace

from pytest_youbencha.formats.request import Request
from pytest_youbencha.formats.suite import SuiteFormat
from pytest_youbencha.planning.planner import Planner
from pytest_youbencha.registry import Registry
from tests.formats.support import whole

SKILL = ".claude/skills/notes/SKILL.md"


def agent(kind):
    return f"agent: {{type: {kind}, config: {{prompt: Do it.}}}}\n"


def plan(folder, fragment="", **request):
    folder.write({folder.file: whole(fragment)})
    request = replace(Request(Registry.builtin(), folder.path, folder.path), **request)
    return Planner(request).plan(SuiteFormat(folder.file, request))


def files_of(trial):
    return {item.target: item.source.read_text() for item in trial.setup.variant.copy_in}


def sides(folder, fragment="", **request):
    before, after = plan(folder, fragment, **{"against": "HEAD"} | request).trials
    return files_of(before), files_of(after)


def warnings_of(planned):
    return [note for note in planned.notes if note.startswith("warning: ")]
