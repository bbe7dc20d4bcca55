"""Asks a conda channel's index, in a process of its own so that Ctrl-C can end it.

It reads one JSON request on standard input, and writes the answer as JSON.
"""

import asyncio
import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import SolverError

NO_SOLUTION = 4
_PATIENCE_SECONDS = 90


async def solve(request: dict[str, Any]) -> dict[str, str]:
    """Return the checksum of each package that the specifications need, by its path.

    The versions are those for the last of the processors. The builds are for the first one that
    gets the same versions, so that the image runs on as many machines as it can.
    """
    gateway = rattler.Gateway(cache_dir=Path(request["cache"]))
    *older, newest = request["archspecs"]
    chosen = await _solve_for(newest, request, gateway)
    versions = {entry["name"]: entry["version"] for entry in chosen}
    if versions.pop(request["level_package"], None):
        for archspec in older:
            with contextlib.suppress(SolverError):
                found = await _solve_for(archspec, request, gateway)
                if all(versions.get(e["name"], e["version"]) == e["version"] for e in found):
                    chosen = found
                    break
    return {f"{entry['subdir']}/{entry['fn']}": entry["sha256"] for entry in chosen}


async def _solve_for(
    archspec: str, request: dict[str, Any], gateway: rattler.Gateway
) -> list[dict[str, Any]]:
    system = [("__unix", "0", "0"), ("__linux", "4.18", "0"), ("__glibc", request["glibc"], "0")]
    records = await rattler.solve(
        [request["channel"]],
        request["specs"],
        gateway=gateway,
        platforms=[request["subdir"], "noarch"],
        virtual_packages=[
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString(build)
            )
            for name, version, build in (*system, ("__archspec", "1", archspec))
        ],
    )
    return [json.loads(record.to_json()) for record in records]


async def releases(request: dict[str, Any]) -> list[str]:
    """Return the versions of a package. An `external` build is empty, and does not count."""
    gateway = rattler.Gateway(cache_dir=Path(request["cache"]))
    # Every channel has noarch, so asking for it tells a wrong address from an empty channel.
    subdirs: list[Any] = [request["subdir"], "noarch"]
    query = gateway.query([request["channel"]], subdirs, [request["name"]], False)
    try:
        found = await asyncio.wait_for(query, _PATIENCE_SECONDS)
    except TimeoutError:
        raise TimeoutError(f"no answer came in {_PATIENCE_SECONDS} s") from None
    records = [record for source in found for record in source]
    return sorted({str(r.version) for r in records if not str(r.build).startswith("external")})


def main() -> int:
    request = json.load(sys.stdin)
    try:
        if request["do"] == "solve":
            json.dump(asyncio.run(solve(request)), sys.stdout)
        else:
            json.dump(asyncio.run(releases(request)), sys.stdout)
    except Exception as error:  # rattler's errors share no base class
        print(error, file=sys.stderr)
        return NO_SOLUTION if isinstance(error, SolverError) else 1
    return 0


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    os._exit(status)  # rattler's threads can crash an interpreter that shuts down in order
