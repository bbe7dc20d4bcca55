"""Describes the files that a program wrote. It runs on the node whose disk holds them."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from matrix.core.comparing.output import describe_file
from matrix.core.protocol.limits import COMPARED_FILES, KEPT_BYTES

_COMPILED = (b"\x7fELF", b"!<ar")


def main(arguments: list[str]) -> int:
    folder, exchange = map(Path, arguments)
    asked = json.loads(exchange.read_text())
    not_written = {folder / name for name in asked["not_written"]}
    try:
        paths = [
            path
            for path in _plain_files(folder)
            if path not in not_written and _is_a_result(path, asked["since"])
        ]
        if len(paths) > COMPARED_FILES:
            print(f"there are more than {COMPARED_FILES:,}")
            return 1
        files, room = {}, KEPT_BYTES
        for path in sorted(paths, key=os.path.getsize):
            room -= path.stat().st_size
            name = os.fsencode(path.relative_to(folder)).decode(errors="backslashreplace")
            files[name] = asdict(describe_file(path, with_content=room >= 0))
    except OSError as error:
        print(error)
        return 1
    exchange.with_suffix(".out").write_text(json.dumps(files))
    return 0


def _plain_files(folder: Path) -> Iterator[Path]:
    """Leave out what MPI-IO, NFS and Python make for themselves."""
    for path in folder.iterdir():
        is_theirs = path.name.startswith(".") or ".locktest." in path.name
        if is_theirs or path.name == "__pycache__" or path.is_symlink():
            continue
        if path.is_dir():
            yield from _plain_files(path)
        elif path.is_file():
            yield path


def _is_a_result(path: Path, since: float) -> bool:
    if path.stat().st_mtime < since:
        return False
    with path.open("rb") as stream:
        return not stream.read(4).startswith(_COMPILED)
