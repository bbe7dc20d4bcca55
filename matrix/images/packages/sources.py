"""Gathers the source of an MPI for compiling, and explains a failed compilation."""

import re
import tarfile
from pathlib import Path
from typing import IO

from matrix.core.errors import BrokenError
from matrix.core.git import tree_files
from matrix.core.model.build import FromSource
from matrix.engines import archive
from matrix.images import network

_ERROR_LINE = re.compile(r"^.*(?:\berror:|undefined reference|^E: ).*", re.MULTILINE | re.I)


def explain_failure(output: str, log: Path) -> BrokenError:
    """Return an error that gives the first error line as its reason, and the lines around it."""
    lines = output.splitlines()
    found = _ERROR_LINE.search(output)
    at = output.count("\n", 0, found.start()) if found else len(lines) - 1
    around = "".join(f"{line}\n" for line in lines[max(at - 10, 0) : at + 15])
    reason = lines[at].strip()[:250] if lines else "it printed nothing"
    return BrokenError(reason, f"{around}[the whole log is {log}]\n")


def write_inputs(source: FromSource, out: IO[bytes]) -> None:
    """Write an archive of the source and its patches, laid out as `build-mpi.sh` expects."""
    with tarfile.open(fileobj=out, mode="w") as inputs:
        if source.form == "folder":
            folder = Path(source.location)
            for name in tree_files(folder):
                inputs.add(folder / name, f"source/{name}", filter=archive.impersonal)
        elif source.form == "debian":
            archive.add_file(inputs, "debian", source.location.encode())
        elif source.form == "tarball":
            archive.add_file(inputs, "tarball", Path(source.location).read_bytes())
        else:
            archive.add_file(inputs, "tarball", network.download(source.location, source.sha256))
        for number, patch in enumerate(map(Path, source.patches), 1):
            archive.add_file(inputs, f"patches/{number:03}-{patch.name}", patch.read_bytes())
    out.seek(0)
