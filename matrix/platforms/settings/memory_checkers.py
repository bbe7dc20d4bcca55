"""What `--set check=asan` and `--set check=valgrind` add to a cell."""

from matrix.core.errors import HostLacksError, UnavailableError
from matrix.core.model.contribution import CellContext, Contribution, ProbeStep, fold
from matrix.core.model.host import Ability
from matrix.core.model.image import ImagePart
from matrix.core.model.preload import Preload
from matrix.core.model.reproducer import Language
from matrix.core.protocol.job import Claim
from matrix.core.protocol.limits import SANITIZER_STATUS

_ASAN_OPTIONS = (
    # The program's own first error ends it. The library's errors do not, since some are noise.
    "halt_on_error=0",
    # Otherwise one noisy memcpy would hide the errors of every later one.
    "suppress_equal_pcs=0",
    f"exitcode={SANITIZER_STATUS}",
    "detect_leaks=0",  # every Open MPI leaks
    "detect_odr_violation=0",
    "allocator_may_return_null=1",
    "handle_segv=0:handle_sigbus=0:handle_sigfpe=0",  # a crash is judged as in any other cell
    "print_legend=0",
)
_VALGRIND = (
    *("valgrind", "--quiet", "--vgdb=no", "--error-limit=no", "--num-callers=40"),
    *("--show-leak-kinds=none", "--errors-for-leak-kinds=none", "--child-silent-after-fork=yes"),
)


def asan(context: CellContext) -> Contribution:
    if context.cell.language is Language.PYTHON:
        raise UnavailableError("asan needs a program that is compiled")
    own = Contribution(
        cflags=("-fsanitize=address,undefined", "-fno-omit-frame-pointer"),
        variables={
            "ASAN_OPTIONS": ":".join(_ASAN_OPTIONS),
            "UBSAN_OPTIONS": f"print_stacktrace=1:exitcode={SANITIZER_STATUS}",
        },
        slowdown=2,
    )
    return fold([own, _of_both("asan")])


def valgrind(context: CellContext) -> Contribution:
    if Ability.IMAGES not in context.host.abilities:
        raise HostLacksError("valgrind can be had in images only")
    own = Contribution(
        rank_prefix=_VALGRIND,
        image_parts=(ImagePart("valgrind", ("valgrind", "libc6-dbg")),),
        variables={"PYTHONMALLOC": "malloc"},
        slowdown=10,
        hides_stacks=True,
    )
    return fold([own, _of_both("valgrind", "-DUNDER_VALGRIND")])


def _of_both(name: str, *cflags: str) -> Contribution:
    purpose = f"asks {name} whether the buffers that are given to MPI calls are large enough"
    headers = ("arguments.h", "buffer_notes.h", "memory_tool.h")
    says = f"{name} knows where a block of memory ends"
    return Contribution(
        preloads=(Preload("buffers.c", purpose, headers, cflags, uses_mpi=True),),
        probe_steps=(ProbeStep.shipped("control"),),
        claims=(Claim(says=says, fact="memory_checker", match=[f"^{name}$"]),),
    )
