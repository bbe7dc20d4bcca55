"""One node on which CRIU takes each job through a checkpoint."""

from matrix.core.errors import UnavailableError, UsageError
from matrix.core.model.contribution import CellContext, Contribution, ProbeStep, fold
from matrix.core.model.host import Ability, Host
from matrix.core.model.image import ImagePart
from matrix.core.protocol.cluster import CheckpointSetup, ContainerSpec
from matrix.core.protocol.job import Claim
from matrix.platforms.environments.plain import Single
from matrix.platforms.families import FAMILIES
from matrix.platforms.settings import Setting

PRIVILEGES = ContainerSpec(
    as_root=True,
    capabilities=(
        "SYS_ADMIN",  # to give processes their old numbers
        "NET_ADMIN",  # to restore sockets
        "SYS_NICE",  # which every cell's container has
        "SYS_PTRACE",  # to seize the job
        "CHOWN",  # to hand the work folder to the job's user
        "DAC_OVERRIDE",  # to read the job's mapped files in /proc
        "FOWNER",  # to restore a deleted file's times
        "KILL",  # to keep restored ranks stopped until we watch them again
        "SETGID",  # these three, to make the restored job the user's again
        "SETPCAP",
        "SETUID",
        "SYS_CHROOT",  # to restore each process's root folder
    ),
    security=("seccomp=unconfined", "apparmor=unconfined"),
    # A closed connection that lingers would keep a restored socket from its port.
    sysctls={"net.ipv4.tcp_max_tw_buckets": "0"},
    volumes=("/checkpoint", "/tmp"),
    tmpfs=("/run",),
)


class CheckpointOn(Setting):
    """The text that every rank prints before the checkpoint is taken."""

    splits_at_commas = False

    def parse(self, value: str) -> str:
        if not value.strip() or "\0" in value:
            raise UsageError(f"{self.key} takes a text that every rank prints")
        return value

    def contribute(self, value: str, context: CellContext) -> Contribution:
        return Contribution(cue=value)


class Checkpointed(Single):
    name = "checkpoint"
    summary = "one node, where the whole job is dumped with CRIU, killed and restored"
    needs = Ability.CONTAINER_SPEC
    is_privileged = True
    takes_checkers = False
    settings = (CheckpointOn("checkpoint-on"),)
    no_measures_because = "the job is stopped and restored as it runs"
    no_scripts_because = "CRIU cannot dump a launch whose output goes to a script"
    remedy = "CRIU needs an engine that runs as root, on a kernel with CONFIG_CHECKPOINT_RESTORE."

    def host_obstacle(self, host: Host) -> str:
        if host.emulated:
            return f"{self.name} needs CRIU, which does not work under emulation"
        return ""

    def setup(self, context: CellContext) -> CheckpointSetup:
        return CheckpointSetup(kind="checkpoint")

    def contribute(self, context: CellContext) -> Contribution:
        family = FAMILIES[context.cell.build.family]
        if family.has_daemons:
            raise UnavailableError(
                f"{family.title}'s daemons leave the job's process tree, which CRIU dumps"
            )
        says = "each rank is a new process after the restore"
        own = Contribution(
            # A System V segment is gone once its last user is killed, and is no part of the dump.
            variables={"UCX_TLS": "^sysv"},
            image_parts=(ImagePart("criu", (), "criu.sh", ("criu-preload.c",)),),
            container=PRIVILEGES,
            probe_steps=(ProbeStep.shipped("restore"),),
            claims=(Claim(says=says, fact="new_process", match=["yes"]),),
            cue="",
            probe_cue="ready for the checkpoint",
        )
        return fold([super().contribute(context), own])
