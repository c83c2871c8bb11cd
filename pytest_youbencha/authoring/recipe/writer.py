"""Has an agent work out a recipe that could not be found."""

import re
from dataclasses import replace

import yaml
from pydantic import ValidationError

from pytest_youbencha.authoring.prompts.writer import Writer
from pytest_youbencha.authoring.recipe.find import ProjectRecipe
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import EnvironmentSpec, Trial
from pytest_youbencha.environments.config import EnvironmentConfig
from pytest_youbencha.environments.recipe import table
from pytest_youbencha.formats.berbench.documents import ProjectVerify
from pytest_youbencha.formats.berbench.tasks import BenchTask

_FENCED = re.compile(r"```[^\n]*\n(.*?)```", re.DOTALL)
_REQUEST = """\
Work out how the tests of the project in this folder are run on a fresh machine with no Docker. \
Read its CI workflows, instructions, scripts and settings. Then try it: install what is missing, \
start any server on 127.0.0.1, and run a few of the tests. What the last try could install is here \
already, and uv is on PATH. This folder is thrown away, so the \
recipe must hold every step, and must not depend on an edit to the project's files. Reply with one \
YAML block of this form, less the keys that are not needed:

```yaml
environment:
  auto: true            # installs what the manifests and lock files ask for
  setup: [CODE]         # runs once after that, and can reach package indexes
  services: [postgres]  # or mysql, mariadb, redis; set up from the addresses in env
  build: [CODE]         # runs in each checkout before its tests, with no network
  env: {NAME: value}    # plain values, with no reference to another variable
verify:
  setup: [CODE]         # runs before the tests, with the services, as migrations do
  command: cd FOLDER && RUNNER {tests}
```

Write {tests} as it is: it is replaced by the tests to run, or by nothing to run them all. The \
command must start the test runner itself, with no linter and no coverage limit.

This is what was tried last:

"""


class RecipeWriter(Writer):
    option = "--write-recipe"

    def cost_notice(self, failure: str) -> str:
        return self._cost_of("Writing a recipe", [_REQUEST + failure])

    def write(self, task: BenchTask, failure: str) -> tuple[str, float | None]:
        """Return the YAML of the agent's reply, and what the call cost."""
        text, run = self._ask(task, _REQUEST + failure)
        return next(reversed(_FENCED.findall(text)), text).strip(), run.work.spend.usd

    def _trial(self, task: BenchTask, request: str) -> Trial:
        """Return a trial in which the agent can install and run things. It has no fix to find."""
        trial = super()._trial(task, request)
        environment = task.environment or EnvironmentSpec()
        return replace(trial, task=replace(trial.task, reference=None, environment=environment))

    def recipe_in(self, text: str) -> ProjectRecipe:
        """Read a reply. It may not hand the user's variables or a further host to the project."""
        try:
            keys = yaml.safe_load(text)
            environment = table(keys, "environment") or {"auto": True}
            if EnvironmentConfig.model_validate(environment).allow_hosts or "${" in text:
                raise ValueError("it names a host or a variable, which only you may do")
            verify = ProjectVerify.model_validate(table(keys, "verify"))
        except (yaml.YAMLError, ValidationError, ValueError) as error:
            cause = f"the recipe above cannot be used, and nothing was changed: {error}"
            raise TrialError(Failure.ENVIRONMENT, cause) from None
        return ProjectRecipe(self._agent.type, verify, environment, is_whole=True)
