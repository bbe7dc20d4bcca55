"""Rewrites the checker's table of MPI procedures from the standard's own description.

Run it as `uv run --with pympistandard python -m ci.refresh_procedures`.
"""

import importlib
import re
from importlib.metadata import version
from typing import Any

from matrix.core.paths import CONTAINERS

TABLE = CONTAINERS / "checker/procedures.txt"
HEADER = """\
# Written by ci/refresh_procedures.py from pympistandard {version}. Do not edit it.
# A line is a procedure and its parameters, each as TYPE:NAME. After a type, * is a pointer to one
# value and [] an array, > is written by the call and <> read too, and + must not be negative.
# With @, the parameter is significant only at the root.
"""
# These may be called at any time and from any thread, or take nothing that we could check.
_LEFT_ALONE = re.compile(
    r"T_.*|Info_.*|Abi_.*|Aint_.*|Status_.*|Errhandler_.*|Error_.*|(Add|Remove)_error_.*"
    r"|.*_(c2f|f2c|toint|fromint|keyval|create_errhandler)|Keyval_.*|Wtime|Wtick|Pcontrol"
    r"|Initialized|Finalized|Query_thread|Is_thread_main|Test_cancelled|Session_.*_errhandler"
    r"|Get_(address|version|library_version|processor_name|hw_resource_info)"
)
_NOT_NEGATIVE = re.compile(r".*_(NNI|PI)|POLY(XFER|DTYPE)_NUM_ELEM|(WINDOW|WIN_ATTACH)_SIZE")
# The description gives these the kind of a size. In a dynamic window, a displacement is an address.
_SIGNED = ("stride", "target_disp")
# The standard has dropped these, but libraries have them and old programs call them.
_BLOCKS = "int+:count int[]:array_of_blocklengths MPI_Aint[]:array_of_displacements"
_REMOVED = (
    f"Type_hindexed {_BLOCKS} MPI_Datatype:oldtype MPI_Datatype*>:newtype",
    f"Type_struct {_BLOCKS} MPI_Datatype[]:array_of_types MPI_Datatype*>:newtype",
    "Type_hvector int+:count int+:blocklength MPI_Aint:stride MPI_Datatype:oldtype"
    " MPI_Datatype*>:newtype",
)
_SCALARS = ("int", "MPI_Aint", "MPI_Count", "MPI_Offset")


def parameter(procedure: str, described: Any) -> str:
    declared = str(described)
    kind = described.base_type
    # The package has the field, but no property for it.
    is_root_only = described._parseset["root_only"]
    # The description says so of MPI_Scatterv_init, though every rank receives in a scatter.
    if procedure.startswith("Scatter") and described.name == "recvbuf":
        is_root_only = False
    name = f"{'@' if is_root_only else ''}:{described.name}"
    if kind in ("void", "char") or "function" in kind:
        return f"void*{name}"
    if "[" in declared or described.name.startswith("array_of"):
        kind += "[]"
    elif "*" in declared:
        kind += "*"
    if kind[-1] in "*]":
        kind += {"OUT": ">", "INOUT": "<>"}.get(described.direction.name, "")
    is_size = _NOT_NEGATIVE.fullmatch(described.kind.name) and described.name not in _SIGNED
    if kind in _SCALARS and is_size and not described.kind.name.startswith("RANK"):
        kind += "+"
    return f"{kind}{name}"


def table() -> str:
    standard = importlib.import_module("pympistandard")
    standard.use_api_version(1)
    lines = list(_REMOVED)
    for procedure in standard.all_iso_c_procedures():
        forms = [procedure.express.iso_c]
        if procedure.has_embiggenment():
            forms.append(procedure.express.embiggen.iso_c)
        for form in forms:
            name = form.name.removeprefix("MPI_")
            if not _LEFT_ALONE.fullmatch(name):
                lines.append(" ".join([name, *(parameter(name, each) for each in form.parameters)]))
    return HEADER.format(version=version("pympistandard")) + "\n".join(sorted(lines)) + "\n"


if __name__ == "__main__":
    TABLE.write_text(table())
