"""Loads the reproducer that an archive holds."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from matrix.core.errors import UsageError
from matrix.core.files import scratch_folder
from matrix.core.model.reproducer import Reproducer, known_suffix
from matrix.inputs.attachments.contents import Contents
from matrix.inputs.attachments.names import MEMBER, archive_stem, split_member
from matrix.inputs.attachments.unpacking import unpack
from matrix.inputs.text import plain_name


def load_archive(origin: str, load: Callable[[Contents, str], Reproducer]) -> Reproducer:
    """`load` gets the chosen member too. The origin stays the archive, which is unpacked anew."""
    archive, member = split_member(origin)
    with scratch_folder() as scratch:
        # A bare source may reach two folders up, where it must find nothing.
        folder = scratch.resolve() / "two/up/unpacked"
        folder.mkdir(parents=True)
        unpack(archive, folder)
        try:
            loaded = load(Contents(folder, archive), member)
        except UsageError as error:
            message = str(error).replace(f"{folder}/", f"{archive}{MEMBER}")
            raise UsageError(message.replace(str(folder), str(archive))) from None
    name = archive_stem(archive.name)
    if known_suffix(name) or name.endswith(".sh"):
        name = Path(name).stem
    if member:
        name = f"{name}-{Path(member).stem}"
    files = loaded.files.no_more_readable_than(archive.stat().st_mode)
    return replace(loaded, name=plain_name(name), origin=origin, files=files)
