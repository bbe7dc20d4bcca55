"""Picks the command, and is the one place that turns an error into an exit status."""

import contextlib
import gc
import importlib
import io
import os
import signal
import sys
from typing import NoReturn

import click
from click.shell_completion import CompletionItem, get_completion_class

from matrix.cli.options import with_verbose
from matrix.core.errors import MatrixError, Status, unknown
from matrix.core.invocation import note_how_we_were_started
from matrix.core.text import printable

# Each command's `module:function` in this package, and its summary, which is kept here so that
# `--help` imports no command. One with no summary is not listed.
COMMANDS = {
    "run": ("run:run", "Run reproducers across MPI builds and environments"),
    "check": ("investigate:check", "Say whether a program is itself at fault"),
    "list": ("list:lists", "List builds, environments, reproducers or cells"),
    "show": ("report:show", "Show what ran in a cell, and its output"),
    "shell": ("shell:command", "Open a shell in a cell's environment, with its source"),
    "report": ("report:report", "Write the grid as HTML, Markdown or JUnit"),
    "diff": ("report:diff", "Compare two results folders"),
    "bundle": (
        "investigate:bundle",
        "Make an image that shows a cell, and a report for the maintainers",
    ),
    "versions": ("investigate:versions", "Find the releases in which a reproducer fails"),
    "bisect": ("investigate:bisect", "Find the commit of an MPI that broke or fixed a reproducer"),
    "shrink": ("investigate:shrink", "Reduce a failing cell to a small program"),
    "plan": ("ci:plan", "Split a grid into jobs for GitHub Actions or GitLab"),
    "merge": ("plan:merge", "Join the results of a grid's shards"),
    "new": ("chores:new", "Start a reproducer"),
    "doctor": ("doctor:command", "Check what this machine can run"),
    "clean": ("chores:clean", "Remove our images and cache"),
    "completion": ("main:completion", "Print a script that lets your shell complete this command"),
    "run-job": ("run:run_job", ""),
}
SUMMARIES = {name: summary for name, (_, summary) in COMMANDS.items() if summary}


def load_command(place: str) -> click.Command:
    module, _, function = place.partition(":")
    return with_verbose(getattr(importlib.import_module(f"matrix.cli.{module}"), function))


class _Commands(click.Group):
    """Imports a command's module only when the command is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:  # a shell asks for completions
                return None
            raise unknown("command", cmd_name, SUMMARIES)
        return load_command(COMMANDS[cmd_name][0])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        if incomplete.startswith("-"):
            return click.Command.shell_complete(self, ctx, incomplete)
        names = (name for name in SUMMARIES if name.startswith(incomplete))
        return [CompletionItem(name, help=SUMMARIES[name]) for name in names]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(SUMMARIES.items()))


@with_verbose
@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mpi-matrix")
def cli() -> None:
    """Run an MPI reproducer across MPI builds and environments, and get a pass/fail grid.

    \b
    Start with:  mpi-matrix run bug.c -n 4
    """


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
def completion(shell: str) -> None:
    """Print a script that lets a shell complete commands, options, builds and cells.

    \b
    bash, in ~/.bashrc:  eval "$(mpi-matrix completion bash)"
    zsh, in ~/.zshrc:    eval "$(mpi-matrix completion zsh)"
    fish, once:          mpi-matrix completion fish > ~/.config/fish/completions/mpi-matrix.fish
    """
    completion = get_completion_class(shell)
    assert completion
    root = click.get_current_context().find_root().command
    click.echo(completion(root, {}, "mpi-matrix", "_MPI_MATRIX_COMPLETE").source())


def execute(arguments: list[str]) -> int:
    """Run a command line, and return its exit status."""
    try:
        return int(cli.main(arguments, "mpi-matrix", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return Status.USAGE
    except MatrixError as error:
        return _fail(str(error), error.status)
    except OSError as error:
        return _fail(str(error), Status.BROKEN)
    except (click.Abort, KeyboardInterrupt):
        return _fail("interrupted", Status.INTERRUPTED)


def main() -> NoReturn:
    # Imports and results make many objects that last, which the collector would search in vain.
    gc.set_threshold(200_000)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, _interrupt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    note_how_we_were_started()
    status = execute(sys.argv[1:])
    if status == Status.INTERRUPTED:
        from matrix.core import paths  # imported late, so that `--help` stays quick

        paths.remove_lasting_scratch()
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(status)  # an orderly exit would wait for downloads that nobody wants
    sys.exit(status)


def _interrupt(*_: object) -> NoReturn:
    # A second Ctrl-C would cut short the removal of containers, which takes a moment.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _fail(message: str, status: Status) -> int:
    with contextlib.suppress(OSError):  # the terminal may have been closed
        print(f"mpi-matrix: {printable(message)}", file=sys.stderr)
    return status
