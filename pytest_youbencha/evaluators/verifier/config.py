"""The keys of the `tests` and `own-tests` evaluators."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.settings import (
    ExistingFile,
    Milliseconds,
    OneOrMany,
    Settings,
    key_error,
)
from pytest_youbencha.core.textfile import read_text
from pytest_youbencha.sandbox.network.hosts import check_allowed_host

REVISION = 3
"""Of the rules. A verdict from an earlier revision is not used."""


def _shell_code(text: str) -> str:
    if not text.strip():
        raise ValueError("an empty command always passes. Write the command that runs the tests")
    return text


def _in_checkout(text: str) -> str:
    path = PurePosixPath(text.replace("\\", "/").removeprefix("/workspace/"))
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError(f"'{text}' must be a path inside the checkout, such as reports/junit.xml")
    return str(path)


_ShellCode = Annotated[str, AfterValidator(_shell_code)]


class CommandConfig(Settings):
    """How the tests are run."""

    unexpanded = frozenset({"command", "setup"})

    command: _ShellCode = Field(description="Shell code that runs the tests.")
    setup: OneOrMany[_ShellCode] = Field([], description="Shell code to run before it.")
    network: bool = False
    allow_hosts: OneOrMany[Annotated[str, AfterValidator(check_allowed_host)]] = Field(
        [], description="With network, the only hosts that can be reached."
    )
    timeout_ms: Milliseconds = Field(600_000, description="For setup and command together.")
    junit: OneOrMany[Annotated[str, AfterValidator(_in_checkout)]] = Field(
        [], description="The junit files that the command writes, if they are not found."
    )

    @model_validator(mode="after")
    def _hosts_need_a_network(self) -> Self:
        if self.allow_hosts and not self.network:
            raise key_error("allow_hosts", "the tests have no network. Add 'network: true'")
        return self

    @property
    def commands(self) -> list[str]:
        return [*self.setup, self.command]


class TestsConfig(CommandConfig):
    __test__ = False

    tests_patch: ExistingFile | None = Field(None, description="Tests that the agent never sees.")
    protected_paths: OneOrMany[str] | None = Field(
        None, description="Edits here are not used. As in .gitignore. Default: existing tests."
    )
    agent_tests: Literal["leave_out", "run"] = Field(
        "leave_out", description="Whether the agent's own tests run beside the hidden tests."
    )
    must_pass: ExistingFile | None = Field(None, description="A file with one test id a line.")


@dataclass(frozen=True)
class MustPass:
    """The file that `must_pass` names: one test id a line."""

    file: Path
    lines: dict[str, int]
    """The line of each id."""

    @classmethod
    def read(cls, file: Path) -> Self:
        lines = {}
        for number, line in enumerate(map(str.strip, read_text(file).split("\n")), 1):
            if line and not line.startswith("#"):
                lines[line] = number
        if not lines:
            cause = "this names no test. Write one id a line, or remove 'must_pass'"
            raise ConfigError(cause, Place(file))
        return cls(file, lines)
