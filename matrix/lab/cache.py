"""What is remembered between cells and between commands: binaries, proofs and inventories."""

import base64
import contextlib
import json
import logging
import threading
from typing import Protocol

from matrix.core import paths
from matrix.core.files import write_atomically
from matrix.core.protocol.job import Facts, Job, false_reports_in, our_programs_in, programs_in
from matrix.core.protocol.messages import CacheUpdates

_log = logging.getLogger(__name__)
_MOST_BYTES_IN_MEMORY = 256 * 2**20


class CacheBackend(Protocol):
    """It may lose any entry."""

    def read(self, folder: str, name: str) -> bytes | None: ...

    def write(self, folder: str, name: str, content: bytes) -> None: ...


class DiskBackend:
    def read(self, folder: str, name: str) -> bytes | None:
        try:
            return paths.cache(folder, name).read_bytes()
        except OSError:
            return None

    def write(self, folder: str, name: str, content: bytes) -> None:
        # A cache that cannot be written costs time, and no more.
        with contextlib.suppress(OSError):
            # A program may hold what only its owner can read.
            mode = 0o600 if folder == "programs" else 0o666
            write_atomically(paths.cache(folder, name), content, mode)


class MemoryBackend:
    """When it is full, its oldest entries go."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], bytes] = {}
        self._lock = threading.Lock()

    def read(self, folder: str, name: str) -> bytes | None:
        return self._entries.get((folder, name))

    def write(self, folder: str, name: str, content: bytes) -> None:
        with self._lock:
            self._entries[folder, name] = content
            while sum(map(len, self._entries.values())) > _MOST_BYTES_IN_MEMORY:
                del self._entries[next(iter(self._entries))]


class BuildCache:
    def __init__(self, backend: CacheBackend) -> None:
        self._backend = backend
        self._proofs: dict[str, Facts] = {}
        self._inventories: dict[str, str] = {}

    def apply(self, job: Job) -> Job:
        """Return the job without the probes that have held, and with the binaries that exist."""
        shorter: Job = {**job, "probes": [], "binaries": {}}
        for probe in job["probes"]:
            facts = self.facts(probe["key"])
            if facts is None:
                _log.debug("proof %s is not in the cache", probe["key"])
                shorter["probes"].append(probe)
            else:
                _log.debug("proof %s comes from the cache", probe["key"])
                if "checker" in job:
                    shorter["noise"] = [*shorter.get("noise", []), *false_reports_in(facts)]
        for program in [*our_programs_in(shorter), *programs_in(job["workload"])]:
            binary = self._backend.read("programs", program["key"])
            if binary is None:
                _log.debug("%s is not in the cache as %s", program["source"], program["key"])
            else:
                _log.debug("%s comes from the cache as %s", program["source"], program["key"])
                shorter["binaries"][program["key"]] = base64.b64encode(binary).decode()
        return shorter

    def store(self, learned: CacheUpdates) -> None:
        # Keys come back from a container that ran somebody else's code, and become file names.
        for key in filter(str.isalnum, learned.proofs):
            self._proofs[key] = learned.proofs[key]
            self._backend.write("proofs", f"{key}.json", json.dumps(learned.proofs[key]).encode())
        for key in filter(str.isalnum, learned.binaries):
            self._backend.write("programs", key, base64.b64decode(learned.binaries[key]))

    def facts(self, key: str) -> Facts | None:
        if key not in self._proofs:
            with contextlib.suppress(ValueError):
                self._proofs[key] = json.loads(self._backend.read("proofs", f"{key}.json") or b"")
        return self._proofs.get(key)

    def store_inventory(self, key: str, text: str) -> None:
        self._inventories[key] = text
        self._backend.write("proofs", f"{key}.txt", text.encode())

    def inventory(self, key: str) -> str:
        if key not in self._inventories:
            self._inventories[key] = (self._backend.read("proofs", f"{key}.txt") or b"").decode()
        return self._inventories[key]
