"""Builds the checker for one MPI: `build.py OUTPUT MPICC [FLAGS]`, in this folder.

It wraps only the procedures that this MPI declares, since mpi4py takes a name that exists as a
sign that the library has the call.
"""

import re
import subprocess
import sys
from pathlib import Path

COLLECTIVES = (
    "barrier|bcast|(all)?gatherv?|scatterv?|alltoall[vw]?|(all)?reduce|reduce_scatter(_block)?"
    "|(ex)?scan|neighbor_(allgatherv?|alltoall[vw]?)"
)
# The first pattern that fits a procedure names the family of checker.h that understands it.
FAMILIES = {
    "lifetime": "init|init_thread|finalize|abort|session_(init|finalize)|(comm|win)_set_errhandler"
    "|(buffer_attach|(comm|session)_attach_buffer)",
    "point_to_point": "i?[bsr]?send|i?m?recv|[bsr]?send_init|recv_init|i?sendrecv(_replace)?"
    "|i?m?probe",
    "collectives": f"i?({COLLECTIVES})|({COLLECTIVES})_init",
    "completion": "(wait|test)(all|any|some)?|request_get_status(_all|_any|_some)?",
    "requests": "start|startall|cancel|request_free",
    "datatypes": "type_(contiguous|h?vector|h?indexed|struct|dup|commit)"
    "|type_create_(h?indexed_block|hindexed|hvector|struct|subarray|darray|resized)",
    "communicators": "comm_(i?dup(_with_info)?|create(_group|_from_group)?|split(_type)?"
    "|spawn(_multiple)?|accept|connect|join|get_parent)|intercomm_.*|(cart|graph)_create|cart_sub"
    "|dist_graph_create(_adjacent)?|win_(create(_dynamic)?|allocate(_shared)?)|file_open",
    "files": "file_(close|sync|set_(view|size|atomicity)|preallocate|seek_shared"
    "|(read|write)(_at)?_all|(read|write)_ordered)",
    "accesses": "r?(put|get|accumulate|get_accumulate)|fetch_and_op|compare_and_swap",
    "epochs": "win_(fence|(un)?lock(_all)?|flush.*|post|start|complete|wait|test|free)",
    "not_understood": "file_(i?(read|write)|seek|delete).*|p(send|recv)_init|pready.*|parrived"
    "|grequest_.*|session_.*|.*_port|.*(publish|lookup)_name|register_datarep|.*flush.*",
    "queries": ".*",
}
KINDS = {
    f"MPI_{name}": name.upper() for name in ("Comm", "Datatype", "Op", "Group", "Win", "Request")
}
KINDS["MPI_File"] = "FILE_HANDLE"
_PARAMETER = re.compile(
    r"(?P<base>\w+)(?P<shape>\*|\[\])?(?P<mark>>|<>|\+)?(?P<root>@)?:(?P<name>\w+)"
)
_SHAPES = {"*": "POINTER", "[]": "ARRAY", None: "SCALAR"}
_MARKS = {">": "WRITTEN", "<>": "UPDATED", "+": "NOT_NEGATIVE", None: "READ"}


def family_of(name: str) -> str:
    plain = name.removesuffix("_c").lower()
    return next(family for family, pattern in FAMILIES.items() if re.fullmatch(pattern, plain))


def wrapper(line: str) -> str:
    name, *words = line.split()
    declared, described, values, passed = [], [], [], []
    for index, word in enumerate(words):
        found = _PARAMETER.fullmatch(word)
        assert found, word
        base, shape = found["base"], found["shape"]
        c_type = "void *" if shape else base
        kind = KINDS.get(base, "NO_HANDLE")
        width = "0" if base == "void" else f"sizeof({base})"
        declared.append(f"{c_type} a{index}")
        fields = [f'"{found["name"]}"', kind, _SHAPES[shape], _MARKS[found["mark"]], width]
        described.append(f"{{{', '.join(fields)}, {'true' if found['root'] else 'false'}}}")
        # A number may be wider than a pointer.
        cast = "" if c_type in ("int", "MPI_Count", "MPI_Offset") else "(intptr_t)"
        values.append(f"{cast}a{index}")
        passed.append(f"({c_type}){cast}values[{index}]")
    lists = [declared or ["void"], described or ["{0}"], values or ["0"], passed]
    joined = ", ".join(f"({', '.join(each)})" for each in lists)
    return f'WRAP({name}, "{name.removesuffix("_c")}", {family_of(name)}, {len(words)}, {joined})\n'


def main(output: str, *compiler: str) -> int:
    header = subprocess.run([*compiler, "-E", "-dD", "checker.h"], stdout=subprocess.PIPE)
    if header.returncode:
        return header.returncode
    declared = set(re.findall(r"\bPMPI_(\w+)\s*\(", header.stdout.decode(errors="replace")))
    lines = Path("procedures.txt").read_text().splitlines()
    wrappers = [wrapper(line) for line in lines if line.split()[0] in declared]
    Path("wrappers.c").write_text('#include "wrapper.h"\n' + "".join(wrappers))
    # As one unit, the compiler reads mpi.h once.
    sources = sorted(each.name for each in Path().glob("*.c") if each.name != "all.c")
    Path("all.c").write_text("".join(f'#include "{name}"\n' for name in sources))
    # Nothing refers to the MPI, so it is not linked, and a shell that inherits us loads none.
    flags = ["-std=gnu11", "-Og", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,--as-needed"]
    return subprocess.call([*compiler, *flags, "all.c", "-ldl", "-lpthread", "-o", output])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
