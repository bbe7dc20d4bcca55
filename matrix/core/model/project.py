"""What the command line says about a folder, and about the command that runs there."""

import re
import shlex
from dataclasses import dataclass


@dataclass(frozen=True)
class ProjectOptions:
    """These options come from outside a reproducer, and decide how its folder is loaded."""

    command: str = ""
    exclude: tuple[str, ...] = ()


def with_arguments(command: str, args: tuple[str, ...]) -> str:
    """Give a command its arguments: as $1 or $@ if it uses these, and otherwise at its end."""
    if not args:
        return command
    if re.search(r"\$\{?[@*1-9]", re.sub(r"""("[^"]*")|'[^']*'""", r"\1", command)):
        return f"set -- {shlex.join(args)}; {command}"
    return f"{command} {shlex.join(args)}"
