from collections.abc import Sequence

from matrix.model.build import Build
from matrix.mpi.family import NODE_SHELL, Family

_ROMIO_NAMES = (((5,), "romio341"), ((4,), "romio321"), ((2,), "romio314"), ((0,), "romio"))


class OpenMpi(Family):
    name = "openmpi"
    title = "Open MPI"
    library_name = "Open MPI v"
    header_version = (
        r"define OMPI_MAJOR_VERSION (\d+).*?OMPI_MINOR_VERSION (\d+).*?OMPI_RELEASE_VERSION (\d+)"
    )
    compiler_variables = ("OMPI_CC", "OMPI_CXX", "OMPI_FC")
    error_signs = (
        r"\*\*\* (?P<what>An error occurred in .*)"
        r"(?:\n.*\*\*\* reported by process \[\d+,(?P<rank>\d+)\])?"
        r"(?:\n.*\*\*\* on .*)?(?:\n.*\*\*\* (?P<detail>MPI_ERR_.*|Unknown error.*))?",
        r"\*\*\* (?P<what>The \w+\(\) function was called .*)",
        r"(?P<what>It looks like MPI_INIT failed for some reason)",
    )
    abort_signs = (
        r"^MPI_ABORT was invoked on rank (?P<rank>\d+) in communicator[\s\S]{0,200}?"
        r"(?:with errorcode|Errorcode:) (?P<code>-?\d+)",
    )
    lost_peer_sign = "Socket closed|MPI_ERR_PROC_FAILED"

    def variables_by_hand(self, build: Build) -> dict[str, str]:
        return {
            "MPIEXEC_BY_HAND": "--allow-run-as-root",
            "OMPI_MCA_plm_rsh_agent": "false",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
            "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        }

    def io_variables(self, build: Build, component: str) -> dict[str, str]:
        romio = next(name for since, name in _ROMIO_NAMES if build.release >= since)
        return {"OMPI_MCA_io": romio if component == "romio" else component}

    def launcher(self, build: Build, hosts: Sequence[str]) -> list[str]:
        prrte = build.release >= (5,)
        command = ["mpiexec", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        # Every rank's own message is wanted: the first one tells who ended the job.
        command += [
            "--mca",
            "opal_base_help_aggregate" if prrte else "orte_base_help_aggregate",
            "0",
        ]
        # On one node too: it will not start where it finds no remote shell.
        command += ["--prtemca", "plm_ssh_agent"] if prrte else ["--mca", "plm_rsh_agent"]
        command += [NODE_SHELL]
        if len(set(hosts)) > 1:
            command += ["--host", ",".join(hosts)]
            # The nodes share their cores, which neither can see.
            command += ["--mca", "mpi_yield_when_idle", "1"]
        return [*command, "-n", str(len(hosts))]
