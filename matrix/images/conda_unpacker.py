"""Downloads conda packages, and unpacks them if the JSON request on its input names a prefix.

It runs in build containers and in a bundle's Dockerfile. On the host it is a process of its own,
so that Ctrl-C can end it.
"""

import asyncio
import hashlib
import json
import os
import shutil
import sys
import urllib.parse
import urllib.request
import uuid
from pathlib import Path
from typing import Any

import rattler
from rattler.networking import RetryMiddleware
from rattler.package_streaming import download_to_path

_DOWNLOADS_AT_ONCE = 8


async def download(channel: str, wanted: dict[str, str], folder: Path) -> list[Path]:
    """Return the archive of each package, after fetching those that the folder lacks."""
    files = {name: folder / sha256 / Path(name).name for name, sha256 in wanted.items()}
    missing = [name for name, file in files.items() if not file.exists()]
    if missing:
        base = rattler.Channel(channel).base_url.rstrip("/")
        client = rattler.Client([RetryMiddleware()])
        turns = asyncio.Semaphore(_DOWNLOADS_AT_ONCE)

        async def fetch(name: str) -> None:
            async with turns:
                await _fetch(client, f"{base}/{name}", wanted[name], files[name])

        await asyncio.gather(*map(fetch, missing))
    return list(files.values())


async def _fetch(client: rattler.Client, url: str, sha256: str, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{uuid.uuid4().hex}.part")
    try:
        if url.startswith("file:"):
            shutil.copyfile(urllib.request.url2pathname(urllib.parse.urlsplit(url).path), draft)
        else:
            await download_to_path(client, url, draft)
        found = hashlib.sha256(draft.read_bytes()).hexdigest()
        if found != sha256:
            raise ValueError(f"the channel's {file.name} has the checksum {found}, not {sha256}")
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


async def serve(request: dict[str, Any]) -> None:
    files = await download(request["channel"], request["packages"], Path(request["archives"]))
    if "prefix" not in request:
        return
    # The packages are checked files by now, so this client fetches nothing. But rattler makes one
    # in any case, and only this kind can be made in an image that has no certificates.
    idle = rattler.Client.from_config(rattler.Config.from_toml("tls-no-verify = true"))
    await rattler.install(
        [await rattler.RepoDataRecord.from_package_archive(file) for file in files],
        request["prefix"],
        cache_dir=Path(request["unpacked"]),
        platform=rattler.Subdir(request["subdir"]),
        client=idle,
        execute_link_scripts=False,
        show_progress=False,
    )
    # It names this machine's cache.
    shutil.rmtree(Path(request["prefix"], "conda-meta"))


def main() -> int:
    try:
        asyncio.run(serve(json.load(sys.stdin)))
    except Exception as error:  # rattler's errors share no base class
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main())  # rattler's threads can crash an interpreter that shuts down in order
