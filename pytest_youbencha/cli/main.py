"""The `yb` command. Each subcommand is a module here, loaded only when it is asked for."""

import io
import sys
from importlib import import_module
from typing import Any

import click

from pytest_youbencha import __version__
from pytest_youbencha.core.errors import MEANINGS, Failure, TrialError, unknown

_COMMANDS = {
    "compare": "Find out whether your edit helps, or which model is good enough.",
    "ablate": "Find which sections of AGENTS.md earn their tokens.",
    "suggest": "Find what to add to AGENTS.md, from what goes wrong.",
    "history": "Show the runs by date, and whether it got worse.",
    "run": "Run suites or BERBench evaluations.",
    "validate": "Check files, with no agent, secret or network.",
    "eval": "Score a finished trial again, or a folder, with no agent.",
    "report": "Report on finished trials, and merge and gate shards.",
    "comment": "Keep one comment with a report on a pull request.",
    "audit": "Test a suite's checks before paying for an agent.",
    "task": "Turn the project's history into BERBench tasks.",
    "environment": "Say what is installed for a task and why, or build it.",
    "init": "Write a first suite that runs as it is.",
    "list": "List the agents, evaluators and hooks that a suite may name.",
    "doctor": "Check git, agent CLIs, logins and sandboxes.",
    "clean": "Free the disk space that finished runs take.",
    "schema": "Print a JSON Schema for editors.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _COMMANDS:
            command: click.Command = import_module(f"pytest_youbencha.cli.{cmd_name}").command
            return command
        if ctx.resilient_parsing:
            return None
        raise click.UsageError(unknown("command", cmd_name, _COMMANDS), ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TrialError as error:
            failure, message = error.kind, error.message
        except KeyboardInterrupt:
            failure, message = Failure.INTERRUPTED, "interrupted"
        except BrokenPipeError:
            raise
        except OSError as error:
            failure, message = Failure.INTERNAL, str(error)
        click.echo(f"error: {message}", err=True)
        raise SystemExit(MEANINGS[failure].exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "-V", "--version", message="%(version)s")
def yb() -> None:
    """Find out whether a coding agent does good work on your own code."""


def main() -> None:
    # A name that the terminal's encoding lacks must not end a paid run.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    yb(prog_name="yb")


if __name__ == "__main__":
    main()
