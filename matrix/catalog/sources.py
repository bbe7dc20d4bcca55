"""Gathers a source file and the files beside it that it includes or imports."""

import codecs
import os
import re
from pathlib import Path

from matrix.catalog import limits
from matrix.catalog.text import read_bytes
from matrix.errors import UsageError
from matrix.model.reproducer import SUFFIXES, known_suffix

_INCLUDE = re.compile(
    rb"""^(?:\xef\xbb\xbf)?[ \t]*#?[ \t]*include[ \t]*["']([^"'\0\n]{1,200})["']""", re.I | re.M
)
_IMPORT = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*(?:from|import)[ \t]+(\w{1,200})", re.M)


def gather(folder: Path, source: str) -> dict[str, bytes]:
    """Nothing outside `folder` is read: a reproducer is somebody else's code."""
    if not known_suffix(source):
        suffixes = " ".join(dict.fromkeys(suffix.lower() for suffix in SUFFIXES))
        raise UsageError(f"{folder / source} is not a source file that we know ({suffixes})")
    files = {source: read_bytes(folder / source, limits.SOURCE_BYTES)}
    if files[source].startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UsageError(
            f"{folder / source} is UTF-16, which compilers cannot read; save it as UTF-8"
        )
    pending = [source]
    while pending:
        current = pending.pop()
        for wanted in _mentions(current, files[current]):
            name = os.path.normpath(Path(current).parent / wanted)
            if name not in files and is_inside(folder, name) and (folder / name).is_file():
                files[name] = read_bytes(folder / name, limits.SOURCE_BYTES)
                pending.append(name)
        if sum(map(len, files.values())) > limits.SOURCE_BYTES:
            size = limits.SOURCE_BYTES // 2**20
            raise UsageError(f"{folder / source} and its includes pass the limit of {size} MiB")
    return files


def is_inside(folder: Path, name: str) -> bool:
    plain = not os.path.isabs(name) and ".." not in Path(name).parts
    return plain and (folder / name).resolve().is_relative_to(folder.resolve())


def _mentions(name: str, content: bytes) -> list[str]:
    if name.lower().endswith(".py"):
        return [f"{os.fsdecode(module)}.py" for module in _IMPORT.findall(content)]
    return [os.fsdecode(included) for included in _INCLUDE.findall(content)]
