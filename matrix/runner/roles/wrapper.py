"""Takes over from a script's `mpicc` when that is asked a question, or is given Intel's flags."""

import json
import os
import shlex
from pathlib import Path

from matrix.runner.scripts.commands import NOTES, WRAPPERS_FILE
from matrix.runner.scripts.wrappers import command_line, for_gcc, part_of
from matrix.runner.tools import become


def main(arguments: list[str]) -> int:
    folder, action, name, *words = arguments
    home = Path(folder)
    if action == "translate":
        translated, dropped = for_gcc(words)
        with (home / NOTES).open("a") as notes:
            notes.writelines(f"flag\t{flag}\t{name}\n" for flag in dropped)
        become([str(home / "bin" / name), *translated], dict(os.environ))
    wrappers, commands = json.loads((home / WRAPPERS_FILE).read_text())
    part = words[0].partition(":")[2]
    # Before 1.5, Meson asks every wrapper this. Others ask it to learn whether it is Open MPI's.
    asker = Path(f"/proc/{os.getppid()}/cmdline").read_bytes().split(b"\0")[:3]
    if part == "version" and any(b"meson" in os.path.basename(word) for word in asker):
        print(wrappers["version"])
    elif part != "version" and (line := command_line(commands[name], wrappers)):
        print(shlex.join(part_of(line, part) if part else line))
    else:
        become([commands[name][0], *words], dict(os.environ))
    return 0
