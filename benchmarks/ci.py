"""The time from the start of a CI shard to its first verdict, with a cold cache and a warm one.

.venv/bin/python -m benchmarks.ci [ROUNDS [WORDS OF RUN]]

Each shard gets a new Docker daemon, so this needs root, dockerd, ip and zstd.
"""

import contextlib
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from tests.command import HELLO, MPICH
from tests.real.ci_services import GitHub, GitLab, Service

BRIDGE = "mpi-matrix-ci"


@contextlib.contextmanager
def new_daemon(folder: Path) -> Iterator[str]:
    """Yield the address of a daemon that has no images, and leaves the host's rules alone."""
    address = f"unix://{folder}/socket"
    (folder / "daemon.json").write_text("{}")
    words = ["dockerd", f"--host={address}", f"--config-file={folder}/daemon.json"]
    words += [f"--data-root={folder}/data", f"--exec-root={folder}/x", f"--pidfile={folder}/pid"]
    words += [f"--containerd-namespace={BRIDGE}", "--iptables=false", "--storage-driver=overlay2"]
    # With no bridge of its own, it would take over the host's docker0, or delete it.
    words += [f"--bridge={BRIDGE}", "--default-address-pool=base=10.213.128.0/17,size=24"]
    with contextlib.ExitStack() as cleanup:
        subprocess.run(["ip", "link", "add", BRIDGE, "type", "bridge"], check=True)
        cleanup.callback(subprocess.run, ["ip", "link", "delete", BRIDGE])
        subprocess.run(["ip", "address", "add", "10.213.0.1/24", "dev", BRIDGE], check=True)
        unmount = ["umount", f"{folder}/x/netns/default"]  # which the daemon may leave behind
        cleanup.callback(lambda: subprocess.run(unmount, capture_output=True))
        daemon = cleanup.enter_context(subprocess.Popen(words, stderr=subprocess.DEVNULL))
        cleanup.callback(daemon.terminate)
        while subprocess.run(["docker", "-H", address, "info"], capture_output=True).returncode:
            if daemon.poll() is not None:
                sys.exit(f"this did not start: {shlex.join(words)}")
            time.sleep(0.5)
        yield address


class NewMachines(Service):
    """Gives each job an empty cache and a Python with nothing but pip, and times the shards."""

    installs, cache_suffix = True, ".zst"
    seconds = 0.0

    @contextlib.contextmanager
    def machine(self, job: str) -> Iterator[dict[str, str]]:
        with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as cleanup:
            folder = Path(name)
            subprocess.run([sys.executable, "-m", "venv", folder / "python"], check=True)
            variables = {"PATH": f"{folder}/python/bin:/usr/bin:/bin", "XDG_CACHE_HOME": name}
            variables |= {"MPI_MATRIX_CACHE": f"{name}/ours", "PYTHONDONTWRITEBYTECODE": ""}
            if job == "shard":
                variables["DOCKER_HOST"] = cleanup.enter_context(new_daemon(folder))
                os.sync()
                ended = threading.Event()
                cleanup.callback(ended.set)
                threading.Thread(target=self._await_a_verdict, args=[ended]).start()
            yield variables

    def _await_a_verdict(self, ended: threading.Event) -> None:
        """A run's log is written when it has been judged."""
        start = time.monotonic()
        while not any(self.workspace.glob("*mpi-matrix-*/cells/**/*.log")) and not ended.wait(0.1):
            pass
        self.seconds = time.monotonic() - start


class TimedGitHub(NewMachines, GitHub): ...


class TimedGitLab(NewMachines, GitLab): ...


def main(rounds: int, words: list[str]) -> None:
    for kind in (TimedGitHub, TimedGitLab):
        seconds: dict[str, list[float]] = {"cold": [], "warm": []}
        for _ in range(rounds):
            with tempfile.TemporaryDirectory() as folder:
                shutil.copytree(HELLO.parent, Path(folder, "project"))
                service = kind(Path(folder, "project"), Path(folder, "service"))
                for times in seconds.values():
                    if service.call(args=shlex.join(words), shards="1"):
                        sys.exit(service.log)
                    times.append(round(service.seconds, 1))
                (cache,) = service.caches.values()
                size = cache.stat().st_size / 1e6
        cold, warm = map(statistics.median, seconds.values())
        print(f"{kind.__name__}: {seconds}, {warm / cold:.2f}, {size:.0f} MB", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3, sys.argv[2:] or ["main.c", "--mpi", MPICH])
