"""Two nodes on kernel NFS or on GlusterFS, with the proof of their mounts and locks."""

import re
from abc import abstractmethod
from dataclasses import dataclass

from matrix.core.errors import UsageError, unknown
from matrix.core.invocation import our_command
from matrix.core.model.cell import Cell
from matrix.core.model.contribution import CellContext, Contribution, ProbeStep, fold
from matrix.core.model.image import ImagePart
from matrix.core.protocol.cluster import GuestSetup
from matrix.core.protocol.job import Claim
from matrix.platforms.environments.guests import OnGuests
from matrix.platforms.settings import Setting

# What a lock held on node0 does to a request from node1, as the probe words it.
_LOCKS = {
    "exclude": "a lock held on one node keeps the other out",
    "overlap": "a lock succeeds on both nodes at once",
    "fail": "a lock request fails",
}
# The options that users may add, and how the kernel shows each once it holds. Those that choose
# the version or the locking are the environment's own.
_FLAGS = ("noac", "sync", "dirsync", "nocto", "soft", "hard", "nordirplus", "noacl", "noatime")
_NUMBERS = ("rsize", "wsize", "timeo", "retrans", "nconnect")
_CACHE_TIMES = ("acregmin", "acregmax", "acdirmin", "acdirmax")
_DEFAULT_CACHE_TIMES = dict(zip(_CACHE_TIMES, ("3", "60", "30", "60"), strict=True))
_LOOKUP_CACHES = ("none", "pos")


class Storage(OnGuests):
    locks = "exclude"

    def contribute(self, context: CellContext) -> Contribution:
        locks = Claim(says=_LOCKS[self.locks], fact="locks", match=[f"^{self.locks}$"])
        own = Contribution(
            probe_steps=(ProbeStep.shipped("locks"), ProbeStep.shipped("io")),
            claims=(*self.mount_claims(context), locks),
        )
        return fold([super().contribute(context), own])

    @abstractmethod
    def mount_claims(self, context: CellContext) -> list[Claim]: ...


class MountOptions(Setting):
    """Adds options to the clients' mount. A `+` joins several."""

    def parse(self, value: str) -> str:
        options = [option.strip().lower() for option in value.split("+")]
        for option in options:
            _check_option(option)
        return "+".join(options)


_MOUNT = MountOptions("mount")


@dataclass
class Nfs(Storage):
    name: str
    summary: str
    version: str = "3"
    locks: str = "exclude"
    server: str = "server"
    settings = (*Storage.settings, _MOUNT)

    def setup(self, context: CellContext) -> GuestSetup:
        options = [f"vers={self.version}"]
        if self.locks == "overlap":
            options.append("nolock")
        options += _mount_options(context.cell)
        export = "/storage" if self.version == "3" else "/"
        statd = "dead-statd" if self.locks == "fail" else "statd"
        mount = ["nfs-client", "{server}", export, ",".join(options), statd]
        return super().setup(context) | {"server": self.server, "mount": mount}

    def mount_claims(self, context: CellContext) -> list[Claim]:
        serving = [host == self.server for host in context.layout.hosts]

        def on_clients(says: str, fact: str, pattern: str, on_server: str = "") -> Claim:
            return Claim(says=says, fact=fact, match=[on_server if s else pattern for s in serving])

        where = "a local disk on node0 and NFS on node1" if any(serving) else "NFS on every rank"
        claims = [
            on_clients(f"the working folder is {where}", "file_system", "^nfs4?$", "^ext4$"),
            on_clients(
                f"the protocol is NFSv{self.version}", "mount", _has_option(f"vers={self.version}")
            ),
        ]
        for option in _mount_options(context.cell):
            claims.append(on_clients(f"the mount has {option}", "mount", _mount_pattern(option)))
        return claims


def _check_option(option: str) -> None:
    name, equals, given = option.partition("=")
    if name in (*_NUMBERS, *_CACHE_TIMES, "actimeo"):
        if not re.fullmatch(r"0|[1-9][0-9]{0,8}", given):
            raise UsageError(f"the mount option {name} takes a number, as in {name}=8192")
    elif name == "lookupcache":
        if given not in _LOOKUP_CACHES:
            raise unknown("value of lookupcache", given, _LOOKUP_CACHES)
    elif name in ("nolock", "lock", "local_lock", "vers", "nfsvers"):
        listing = our_command("list", "envs")
        raise UsageError(f"{name} is chosen by the environment; see `{listing}`")
    elif equals or name not in _FLAGS:
        known = [*_FLAGS, *_NUMBERS, *_CACHE_TIMES, "actimeo", "lookupcache"]
        raise unknown("mount option", option, known)


def _mount_options(cell: Cell) -> list[str]:
    return cell.settings[_MOUNT.key].split("+") if _MOUNT.key in cell.settings else []


def _has_option(option: str) -> str:
    return f"^(?=(.*,)?{re.escape(option)}(,|$))"


def _mount_pattern(option: str) -> str:
    name, _, value = option.partition("=")
    if name == "actimeo":
        return "".join(_mount_pattern(f"{each}={value}") for each in _CACHE_TIMES)
    # The kernel leaves out a cache time that is at its default.
    return f"^(?!.*{name}=)" if _DEFAULT_CACHE_TIMES.get(name) == value else _has_option(option)


NFS = (
    Nfs("nfs3", "two nodes on NFSv3, with working locks"),
    Nfs("nfs4", "two nodes on NFSv4.2", version="4.2"),
    Nfs("nfs3-nolock", "NFSv3 mounted nolock: a lock holds on one node only", locks="overlap"),
    Nfs("nfs3-nolockd", "NFSv3 with the lock service down: a lock request fails", locks="fail"),
    Nfs(
        "nfs3-crossmount",
        "rank 0's node has a local disk, and exports it to the other",
        server="node0",
    ),
)


class GlusterFs(Storage):
    """Uses the guests' own FUSE, so the container needs no device for it."""

    name = "glusterfs"
    summary = "two nodes on a GlusterFS volume, over FUSE"
    image_parts = (
        ImagePart("glusterfs", ("glusterfs-server", "glusterfs-client"), "glusterfs.sh"),
    )

    def setup(self, context: CellContext) -> GuestSetup:
        serve, mount = ["gluster-server", "{server}"], ["gluster-client", "{server}"]
        return super().setup(context) | {"export": "/storage/brick", "serve": serve, "mount": mount}

    def mount_claims(self, context: CellContext) -> list[Claim]:
        says = "the working folder is GlusterFS on every rank"
        return [Claim(says=says, fact="file_system", match=[r"^fuse\.glusterfs$"])]
