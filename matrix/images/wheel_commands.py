"""Writes the commands of the wheels that lie unpacked in a prefix: `wheel_commands.py PREFIX`.

It runs inside build containers too, so it uses the standard library only.
"""

import importlib.metadata
import sys
from pathlib import Path

# The first python3 on a cell's PATH is the cell's one Python.
_FIRST_LINE = "#!/usr/bin/env python3\n"
_COMMAND = """\
import sys
from importlib.metadata import EntryPoint

if __name__ == "__main__":
    sys.exit(EntryPoint({name!r}, {value!r}, "console_scripts").load()())
"""


def write_commands(prefix: Path) -> None:
    folder = prefix / "bin"
    folder.mkdir(exist_ok=True)
    for script in filter(Path.is_file, folder.iterdir()):
        content = script.read_bytes()
        if content.startswith(b"#!python"):  # a wheel leaves this line for its installer
            script.write_bytes(_FIRST_LINE.encode() + content.partition(b"\n")[2])
        script.chmod(0o755)
    for package in importlib.metadata.distributions(path=[str(prefix)]):
        for entry in package.entry_points.select(group="console_scripts"):
            command = folder / Path(entry.name).name
            command.write_text(_FIRST_LINE + _COMMAND.format(name=entry.name, value=entry.value))
            command.chmod(0o755)


if __name__ == "__main__":
    write_commands(Path(sys.argv[1]))
