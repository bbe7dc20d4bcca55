"""A bundle's entry point.

docker run --rm TAG             run the cell: exit 0 on a pass, 1 on a failure, 3 if it cannot run
docker run --rm TAG repeat N    run it until it fails, N times at most
docker run --rm -it TAG shell   a shell on the first node, to edit, launch and debug
docker run --rm TAG compose     print the Compose file of a two-node cell
"""

import ctypes
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

from matrix.core.protocol.cluster import HEAD, ContainerSpec
from matrix.core.protocol.staging import (
    ABOUT,
    BUNDLE_FOLDER,
    COMPOSE,
    BundleManifest,
    BundleReply,
    StagedJob,
    bundle_command,
    load_staged,
    shell_command,
)
from matrix.core.text import printable
from matrix.runner.errors import SetupError
from matrix.runner.nodes.limits import KernelLimits
from matrix.runner.nodes.node import Node
from matrix.runner.roles import agent, replay, shell
from matrix.runner.tools import TOOLS_HERE

_CAPABILITY_BITS = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "KILL": 5,
    "SETGID": 6,
    "SETUID": 7,
    "SETPCAP": 8,
    "NET_ADMIN": 12,
    "SYS_CHROOT": 18,
    "SYS_PTRACE": 19,
    "SYS_ADMIN": 21,
    "SYS_NICE": 23,
}


def main(arguments: list[str]) -> int:
    manifest: BundleManifest = json.loads((TOOLS_HERE / ABOUT).read_text())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        match arguments:
            case [] | ["run"]:
                return _run(manifest, manifest["most_runs"])
            case ["repeat", count] if count.isdecimal() and int(count) > 0:
                return _run(manifest, int(count))
            case ["shell", *words]:
                return _shell(manifest, words)
            case ["attached", *words]:
                threading.Thread(target=_end_with_the_driver, daemon=True).start()
                return main(words)
            case ["confirm"]:
                return _reply(manifest, load_staged(Path(BUNDLE_FOLDER)), manifest["most_runs"])
            case ["observe", variables]:
                return _reply(manifest, _with_variables(json.loads(variables)), 1)
            case ["sh", script]:
                return subprocess.run(["sh", "-c", script], stdin=subprocess.DEVNULL).returncode
            case ["compose"] if (TOOLS_HERE / COMPOSE).exists():
                print((TOOLS_HERE / COMPOSE).read_text(), end="")
                return 0
            case ["node"]:
                _be_a_further_node()
            case _:
                print((__doc__ or "").partition("\n\n")[2].replace("TAG", manifest["tag"]), end="")
                return replay.USAGE
    except SetupError as error:
        print(printable(f"{error.log}\n{error}".strip()))
        return replay.CANNOT_RUN
    except KeyboardInterrupt:
        return replay.INTERRUPTED


def _run(manifest: BundleManifest, most: int) -> int:
    if lack := _lack(manifest, bundle_command):
        print(f"{lack}\nverdict: broken the container lacks what this cell needs")
        return replay.CANNOT_RUN
    _introduce(manifest)
    staged = load_staged(Path(BUNDLE_FOLDER))
    staged["job"]["environment"] |= _adaptation(manifest)
    report, runs = replay.run_until_failure(staged, Path(BUNDLE_FOLDER), most)
    if most == 1 or not report.verdict.is_judged:
        return replay.print_report(report)
    failures = 1 if report.verdict.is_failure else 0
    return replay.print_report(report, f"It failed in {failures} of {runs} runs here.")


def _reply(manifest: BundleManifest, staged: StagedJob, most: int) -> int:
    """Run it for the driver, which reads the last line."""
    staged["job"]["environment"] |= _adaptation(manifest, quietly=True)
    report, runs = replay.run_until_failure(staged, Path(BUNDLE_FOLDER), most)
    print(json.dumps(asdict(BundleReply(report.diagnosis, report.log, runs))), flush=True)
    return 0


def _with_variables(variables: dict[str, str]) -> StagedJob:
    """Return the job with more variables for its ranks. Its set-up has been proved already."""
    staged = load_staged(Path(BUNDLE_FOLDER))
    staged["job"]["probes"] = []
    for group in staged["job"]["workload"]["groups"]:
        group["variables"] |= variables
    return staged


def _end_with_the_driver() -> None:
    """The daemon closes our input when the driver goes, however that goes."""
    while os.read(0, 4096):
        pass
    os._exit(replay.INTERRUPTED)


def _shell(manifest: BundleManifest, words: list[str]) -> int:
    if not words:
        _introduce(manifest, without=("compile", "launch", "command", "preloaded"))
    # With no second node, a launch could only fail, or pass where the bug cannot show.
    if _lacks_peers(ContainerSpec(**manifest["container"])):
        print(_lack(manifest, shell_command))
        return replay.CANNOT_RUN
    if not words and (lack := _lack(manifest, shell_command)):
        print(lack, end="\n\n")
    os.environ.update(_adaptation(manifest, quietly=bool(words)))
    return shell.open_shell(Path(BUNDLE_FOLDER), words, sys.stdout)


def _be_a_further_node() -> NoReturn:
    node = Node(KernelLimits())
    node.spare_scratch()
    agent.listen(node)
    while True:
        signal.pause()


def _introduce(manifest: BundleManifest, without: tuple[str, ...] = ()) -> None:
    for name, text in manifest["facts"].items():
        if text and name not in without:
            print(f"{name + ':':11}{printable(text)}")
    print(flush=True)


def _lack(manifest: BundleManifest, command_for: Callable[[str, ContainerSpec], str]) -> str:
    wanted = ContainerSpec(**manifest["container"])
    command = command_for(manifest["tag"], wanted)
    if _lacks_peers(wanted):
        return f"This cell needs two containers. Run it with:\n{command}"
    if flags := _missing_from(wanted).flags():
        return f"Missing: {' '.join(flags)}\nRun it with:\n{command}"
    return ""


def _adaptation(manifest: BundleManifest, quietly: bool = False) -> dict[str, str]:
    lacks = {}
    if not _can_copy_between_processes():
        cause = "This Docker forbids process_vm_readv, unless given --cap-add=SYS_PTRACE"
        lacks[cause] = manifest["without_cross_memory"]
    if not _has_a_network():
        lacks["There is no network"] = manifest["without_a_network"]
    for cause, variables in lacks.items():
        if variables and not quietly:
            pairs = " ".join(f"{name}={value}" for name, value in variables.items())
            print(f"{cause}, so the MPI gets {pairs}\n", flush=True)
    return {name: value for variables in lacks.values() for name, value in variables.items()}


def _missing_from(wanted: ContainerSpec) -> ContainerSpec:
    """Return the part of the spec that this container lacks."""
    status, hosts = Path("/proc/self/status").read_text(), Path("/etc/hosts").read_text().split()
    bounding = int(re.findall(r"CapBnd:\s*(\w+)", status)[0], 16)
    held = {name for name, bit in _CAPABILITY_BITS.items() if bounding & (1 << bit)}
    confined = not re.search(r"Seccomp:\s*0", status)
    small = shutil.disk_usage("/dev/shm").total < wanted.shared_memory
    return ContainerSpec(
        shared_memory=wanted.shared_memory if small else 0,
        capabilities=tuple(name for name in wanted.capabilities if name not in held),
        security=wanted.security if confined else (),
        sysctls={name: value for name, value in wanted.sysctls.items() if _sysctl(name) != value},
        extra_hosts={name: at for name, at in wanted.extra_hosts.items() if name not in hosts},
    )


def _lacks_peers(wanted: ContainerSpec) -> bool:
    """The Compose file gives the first node its name, and `docker run` does not."""
    return bool(wanted.peers) and socket.gethostname() != HEAD


def _can_copy_between_processes() -> bool:
    """Try to copy nothing, which is enough to meet an older Docker's system-call filter."""
    return bool(ctypes.CDLL(None).process_vm_readv(0, None, 0, None, 0, 0) == 0)


def _has_a_network() -> bool:
    """Docker lists a container's name only if it has an address."""
    return socket.gethostname() in Path("/etc/hosts").read_text().split()


def _sysctl(name: str) -> str:
    file = Path("/proc/sys", *name.split("."))
    return file.read_text().strip() if file.exists() else ""
