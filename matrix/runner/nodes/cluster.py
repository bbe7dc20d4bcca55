"""The nodes and folders that one runner serves."""

import contextlib
import os
import re
import shlex
import time
from collections.abc import Iterable
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePosixPath

from matrix.core.files import remove_tree
from matrix.core.globs import matches
from matrix.core.protocol.cluster import WORK, ClusterSpec
from matrix.core.protocol.diagnosis import Cause, Diagnosis, Limit, Movement
from matrix.runner.errors import SetupError
from matrix.runner.nodes.clock import CLOCK, LONGEST_FREEZE_SECONDS
from matrix.runner.nodes.limits import KernelLimits, LowWater, SampledLimits
from matrix.runner.nodes.link import over_network
from matrix.runner.nodes.node import Node, RemoteNode

PROJECTS = "projects"  # the entry of a root that holds what the driver sent
_HARMLESS_FREEZE_SECONDS = 5
_PORT_TRIES = 4
_MOUNT_SECONDS = 120  # a job may have left its mount dead
_SOURCE_NAMES = r".*\.\(c\|cc\|cpp\|cxx\|c\+\+\|h\|hh\|hpp\|inc\|f\|for\|f[0-9][0-9]\|py\)"


class Cluster:
    """Nodes that all see one folder, `root`, under the same path."""

    own_entry = ""  # the entry of `root` that is the environment's own
    about = ""  # facts that no rank can see, in lines like a probe's
    slowdown = 1  # by which our own time limits are multiplied, where the nodes are emulated

    def __init__(self, spec: ClusterSpec, root: Path) -> None:
        self.root = root
        self._scratch = root / "job"
        contained = os.getpid() == 1
        # What is stored in these counts as the node's memory.
        self.memory_folders = ("/dev/shm/", "/tmp/", "/var/tmp/") if contained else ("/dev/shm/",)
        limits = KernelLimits() if contained else SampledLimits(spec["memory"])
        self.here = Node(limits, segments=spec["segment_prefixes"])
        peers = [RemoteNode(over_network(host)) for host in spec["peers"]]
        self.nodes: list[Node] = [self.here, *peers]
        self._peers = list(spec["peers"])
        self._serial = 0
        self._low_water = LowWater(root)
        CLOCK.follow("here")
        for host in spec["peers"]:
            link = over_network(host, LONGEST_FREEZE_SECONDS, time.monotonic)
            CLOCK.follow(host, partial(link.call, "is_alive", 1))

    @property
    def head(self) -> Node:
        """The node on which the launcher runs."""
        return self.nodes[0]

    def node_named(self, host: str) -> Node:
        """Return the node that has this host name. Only the first may have any name."""
        return self.nodes[self._peers.index(host) + 1] if host in self._peers else self.head

    def clock(self) -> float:
        """Return the seconds by which a job's time limits are kept. Frozen time is left out."""
        return CLOCK.now()

    def boot(self) -> None:
        """Bring the nodes up, if they are not."""

    def check(self) -> None:
        """Raise SetupError if the environment itself has failed."""

    def before_a_run(self) -> None:
        """Make the run's conditions the same, whatever ran before it."""
        self._low_water = LowWater(self.root)
        CLOCK.take_longest_stop()

    def excuse(self, diagnosis: Diagnosis) -> Diagnosis | None:
        """Return what our nodes did to a failed run, if that may be why it failed."""
        if limit := self.full_storage():
            return Diagnosis(Cause.LIMIT, limit=limit)
        # The program, the MPI and the file system have time limits too, by clocks that ran on.
        frozen = CLOCK.take_longest_stop()
        if frozen > _HARMLESS_FREEZE_SECONDS and diagnosis.progress is not Movement.STUCK:
            return Diagnosis(
                Cause.SETUP, f"the run failed after a node was frozen for {frozen:.0f} s"
            )
        return None

    def ready_for_a_probe(self) -> contextlib.AbstractContextManager[None]:
        """Lift, for a while, a fault that is meant for the reproducer alone."""
        return contextlib.nullcontext()

    def new_folder(self, purpose: str) -> Path:
        self._serial += 1
        folder = self._scratch / f"{purpose}-{self._serial}"
        folder.mkdir(parents=True)
        return folder

    def new_working_folder(self) -> Path:
        return self.new_folder("cell")

    def home_of(self, working_folder: Path) -> tuple[Node, Path]:
        """Return the node whose disk holds a working folder, and the folder's path there."""
        return self.head, working_folder

    def run_on_head(self, script: str, *arguments: object) -> tuple[int, str]:
        """Run a script where a working folder is sure to be seen. Its arguments begin at $0."""
        words = ["sh", "-c", script, *map(str, arguments)]
        return self.head.run(shlex.join(words), {"PATH": os.environ["PATH"]})

    def limit_reached(self, thorough: bool = True) -> Limit | None:
        """A look that is not thorough leaves out nodes that asking would slow down."""
        self._low_water.look()
        return next(filter(None, [node.limit_reached() for node in self.nodes]), None)

    def full_storage(self) -> Limit | None:
        """Say what is full, or has been during this run."""
        if self._low_water.was_reached:
            return Limit.STORAGE
        return next(filter(None, (node.full_storage(str(self.root)) for node in self.nodes)), None)

    def sweep(self) -> None:
        for node in self.nodes:
            node.sweep()

    def reset(self) -> None:
        """Remove what a run has left. Raise SetupError if the next one needs new nodes."""
        for entry in self.root.iterdir():
            if entry.name not in (self.own_entry, PROJECTS):
                remove_tree(entry)
        if str(self.root) == WORK:  # under Apptainer too, where no sweep takes /tmp for ours
            for entry in Path("/tmp").iterdir():
                remove_tree(entry)
        if not self._free_ports():
            raise SetupError("a closed connection still holds its port")

    def _free_ports(self) -> bool:
        """Return whether all ports are free, apart from some that the kernel may have chosen."""
        for _ in range(_PORT_TRIES):
            closed = [each for node in self.nodes for each in node.closed_connections()]
            if not closed:
                return True
            for node in self.nodes:
                node.reset_connections(closed)
            if all(each["is_ephemeral"] for each in closed):
                return True
        return False


class WorkingFolder:
    """Where ranks work. It may be a mount that only the nodes see, so the first one handles it."""

    def __init__(self, cluster: Cluster, path: Path | None = None) -> None:
        self._cluster, self.path = cluster, path or cluster.new_working_folder()

    def unpack(self, archive: Path) -> None:
        script = 'mkdir -p "$0" && cd "$0" && tar --extract --no-same-owner --file "$1"'
        status, said = self._cluster.run_on_head(script, self.path, archive)
        if status:
            raise folder_error(said)

    def copy_in(self, names: Iterable[str], source: Path) -> None:
        if listing := self._listing_of(dict.fromkeys(names)):
            copy = 'xargs -0a "$2" cp --parents --preserve=mode,timestamps -d -t "$0" --'
            script = f'mkdir -p "$0" && cd "$1" && {copy}'
            status, said = self._cluster.run_on_head(script, self.path, source, listing)
            if status:
                raise SetupError(f"cannot copy files to the working folder: {said.strip()}")

    def sizes(self) -> dict[str, int | None]:
        """Return the size of all but folders, or None for what is no plain file, such as a link."""
        entries = self._find(["."], "%y")
        return {name: int(size) if kind == "f" else None for kind, size, name in entries}

    def matching(self, glob: str) -> list[str]:
        """Return the plain files that match. Links are followed, but not into a `**`."""
        parts = PurePosixPath(glob).parts
        fixed = list(takewhile(lambda part: not re.search(r"[*?[]", part), parts))
        top = "/".join([".", *fixed])
        depth = str(len(parts) - len(fixed))
        entries = self._find(
            ["-H", top] if "**" in parts else ["-L", top, "-maxdepth", depth], "%Y"
        )
        return sorted(name for kind, _, name in entries if kind == "f" and matches(glob, name))

    def fetch(self, names: Iterable[str], copies: Path, follow_links: bool = False) -> str:
        """Copy files into a folder that every node sees. Return what went wrong, if anything."""
        copy = ["cp", "--parents", "-L" if follow_links else "-P", "--no-preserve=mode"]
        return self._with_each(names, [*copy, "-t", str(copies)])

    def remove(self, names: Iterable[str]) -> str:
        """Return what went wrong, if anything did."""
        return self._with_each(names, ["rm", "-f"])

    def source_names(self) -> list[str]:
        """Return the names of the sources that are there now, which a script may have written."""
        try:
            found = self._find([".", "-iregex", _SOURCE_NAMES], "%y")
        except SetupError:  # it may have removed the folder
            return []
        return sorted({os.path.basename(name) for _, _, name in found})

    def mentions_a_launcher(self, name: str) -> bool:
        """Say whether any file with this last name does, since we do not know its folder."""
        script = 'find "$0" -type f -name "$1" -exec grep -liE "mpi(run|exec)" {} +'
        return bool(self._cluster.run_on_head(script, self.path, os.path.basename(name))[1])

    def _find(self, where: list[str], kind: str) -> list[list[str]]:
        listing = self._cluster.new_folder("listing") / "found"
        find = ["find", *where, "!", "-type", "d", "-fprintf", str(listing), rf"{kind} %s %p\0"]
        status, said = self._run(find)
        # With status 1, it has listed all but the folders that it may not read.
        if status > 1 or not listing.exists():
            raise SetupError(said.strip() or "the working folder cannot be read")
        lines = os.fsdecode(listing.read_bytes()).split("\0")[:-1]
        return [line.replace(" ./", " ", 1).split(" ", 2) for line in lines]

    def _with_each(self, names: Iterable[str], command: list[str]) -> str:
        listing = self._listing_of(names)
        status, said = self._run(["xargs", "-0a", listing, *command, "--"]) if listing else (0, "")
        return (said.strip() or "out of time") if status else ""

    def _listing_of(self, names: Iterable[str]) -> str:
        """Return the path of a list for xargs, or nothing if there are no names."""
        if not (content := b"".join(os.fsencode(name) + b"\0" for name in names)):
            return ""
        listing = self._cluster.new_folder("listing") / "names"
        listing.write_bytes(content)
        return str(listing)

    def _run(self, command: list[str]) -> tuple[int, str]:
        script = '[ ! -L "$0" ] && cd "$0" && exec "$@"'
        limited = f'exec timeout -s KILL {_MOUNT_SECONDS * self._cluster.slowdown} sh -c "$0" "$@"'
        return self._cluster.run_on_head(limited, script, self.path, *command)


def folder_error(said: str) -> SetupError:
    return SetupError(f"cannot use the working folder: {said.strip()[-300:]}", said)
