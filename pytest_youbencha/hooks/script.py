"""The `script` hook."""

import shlex
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pydantic import Field

from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.redaction import is_secret
from pytest_youbencha.core.settings import Milliseconds, resolve_path
from pytest_youbencha.hooks.base import Hook, HookConfig, HookContext, HookError
from pytest_youbencha.sandbox.base import Command
from pytest_youbencha.sandbox.processes.output import OutputFile
from pytest_youbencha.sandbox.processes.program import Program, resolve_program


class ScriptConfig(HookConfig):
    unexpanded = frozenset({"command", "args"})

    command: str = Field(min_length=1, description="A program, or shell code if there are no args.")
    args: list[str] | None = None
    env: dict[str, str] = Field(default_factory=dict)
    timeout_ms: Milliseconds = 30_000
    working_dir: str | None = None


class Script(Hook):
    Config = ScriptConfig
    config: ScriptConfig

    @cached_property
    def _program(self) -> Program:
        return resolve_program(self.config.command, self.config.args, self.folder, self.variables)

    def secrets(self) -> list[str]:
        return [
            v
            for name, v in self.config.env.items()
            if is_secret(name, v) or "WEBHOOK" in name.upper()
        ]

    def identity_files(self) -> list[Path]:
        return list(self._program.files)

    def run(self, context: HookContext) -> None:
        sandbox, limit = context.sandbox, self.config.timeout_ms / 1000
        argv = self._program.stopping_at_failure().argv(sandbox)
        write_atomically(
            context.log.with_suffix(".command.txt"), context.redactor.text(shlex.join(argv))
        )
        with OutputFile(context.log, context.redactor, context.echo) as output:
            command = Command(
                argv,
                cwd=self._working_dir(context),
                env={**self.variables.own, **self.config.env},
                stdout=output,
                stderr=output,
                access=replace(context.access, readable=self._program.files),
                linger=context.results is None,
            )
            ended = sandbox.run(command, context.deadline.within(limit))
        name = self.config.command.strip().splitlines()[0][:80]
        if ended.timed_out:
            limit_name = (
                "the trial's timeout"
                if context.deadline.expired
                else f"its timeout_ms ({limit:g} s)"
            )
            raise HookError(
                f"`{name}` reached {limit_name}\n{output.tail()}".strip(), timed_out=True
            )
        if not ended.ok:
            how = (
                "was killed at the memory limit"
                if ended.out_of_memory
                else f"exited with {ended.code}"
            )
            raise HookError(f"`{name}` {how}\n{output.tail()}".strip())

    def _working_dir(self, context: HookContext) -> Path | None:
        if self.config.working_dir is None:
            return None
        tree = context.sandbox.site.tree
        given, inside = Path(self.config.working_dir), context.sandbox.inside(tree)
        relative = given.relative_to(inside) if given.is_relative_to(inside) else given
        folder = resolve_path(str(relative), tree)
        if not folder.is_dir():
            raise HookError(f"its working_dir {self.config.working_dir} is not a folder")
        return folder
