"""Libraries of ours that are loaded into ranks."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preload:
    """A preload is a C file of `containers/preloads`. The cell's record says that it was loaded."""

    source: str
    purpose: str  # completes a sentence that begins with the file's name
    headers: tuple[str, ...] = ()
    cflags: tuple[str, ...] = ()
    uses_mpi: bool = False  # it includes mpi.h, and is linked with the library
    # Or it is this whole folder of `containers`, whose `build.py` compiles it against `mpi.h`.
    folder: str = ""

    @property
    def description(self) -> str:
        return f"{self.folder or self.source} (LD_PRELOAD) {self.purpose}"


OBSERVER = "observe.c"
FOREIGN_PROGRAMS = Preload("foreign.c", "starts the programs of the other architecture")
YIELD = Preload("yield.c", "makes a rank that polls in vain give up its core")


def observer(cflags: tuple[str, ...]) -> Preload:
    """`cflags` describe the family's binary interface, as `observe.c` asks."""
    purpose = (
        "notes MPI_Init, MPI_Finalize, MPI_Abort, endings and requests for space, asks for the"
        " library's version, has wrapped and spawned processes watched,"
        " and comes with ASAN_OPTIONS=verify_asan_link_order=0"
    )
    headers = (
        "abort.h",
        "executable.h",
        "space.h",
        "spawn.h",
        "exec.h",
        "usage.h",
        "watched.h",
    )
    return Preload(OBSERVER, purpose, headers, cflags)
