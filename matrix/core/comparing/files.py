"""Describes the files that a program wrote, and finds where those of two runs differ."""

import base64
import hashlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from matrix.core.protocol.comparison import BLOCK_BYTES, Product, WrittenFile

_BYTES_SHOWN = 8
_PIECE = 4096


class ChangedFile(NamedTuple):
    """A changed file is one that two runs did not write alike."""

    name: str
    # The bytes from `offset` in hexadecimal, as far as they are known. None means no such file.
    left: str | None
    right: str | None
    offset: int | None = None
    is_exact: bool = True  # if not, `offset` is the start of the first block that differs


def describe_file(path: Path, with_content: bool) -> WrittenFile:
    blocks, packer, packed = [], zlib.compressobj(1), []
    with path.open("rb") as stream:
        while block := stream.read(BLOCK_BYTES):
            blocks.append(hashlib.sha256(block).hexdigest()[:16])
            if with_content:
                packed.append(packer.compress(block))
    if not with_content:
        return WrittenFile(blocks)
    return WrittenFile(blocks, base64.b64encode(b"".join([*packed, packer.flush()])).decode())


def without_contents(product: Product, but: str = "") -> Product:
    """Return the product with only the digests of its files, apart from the one that is named."""
    if product.files is None:
        return product
    files = {n: f if n == but else WrittenFile(f.blocks) for n, f in product.files.items()}
    return replace(product, files=files)


def unsteady_files(runs: Sequence[Product]) -> set[str]:
    """Return the names of the files that runs of one build did not write alike."""
    written = [run.files for run in runs if run.files is not None]
    names = {name for files in written for name in files}
    return {name for name in names if len({_identity(files.get(name)) for files in written}) > 1}


def changed_files(
    left: Mapping[str, WrittenFile], right: Mapping[str, WrittenFile], unsteady: set[str]
) -> Iterator[ChangedFile]:
    for name in sorted({*left, *right} - unsteady):
        one, other = left.get(name), right.get(name)
        if one is None or other is None:
            yield ChangedFile(name, None if one is None else "", None if other is None else "")
        elif _identity(one) != _identity(other):
            yield _first_change(name, one, other)


def _identity(file: WrittenFile | None) -> tuple[str, ...] | None:
    return None if file is None else tuple(file.blocks)


def _first_change(name: str, one: WrittenFile, other: WrittenFile) -> ChangedFile:
    pairs = enumerate(zip(one.blocks, other.blocks, strict=False))
    shorter = min(len(one.blocks), len(other.blocks))
    offset = BLOCK_BYTES * next((number for number, (a, b) in pairs if a != b), shorter)
    if one.content is None or other.content is None:
        return ChangedFile(name, "", "", offset, is_exact=False)
    first, second = (zlib.decompress(base64.b64decode(x)) for x in (one.content, other.content))
    end = min(len(first), len(second))
    for step in (_PIECE, 1):
        while offset < end and first[offset : offset + step] == second[offset : offset + step]:
            offset += step
    shown = slice(offset, offset + _BYTES_SHOWN)
    return ChangedFile(name, first[shown].hex(" "), second[shown].hex(" "), offset)
