"""Makes a small conda channel in a folder."""

import hashlib
import io
import json
import tarfile

from matrix.images.archive import add_file


def make_channel(folder, *packages):
    """Return the channel's address. A package is `NAME-VERSION-BUILD`, then its dependencies."""
    (folder / "linux-64").mkdir(parents=True)
    (folder / "noarch").mkdir()
    entries = {}
    for stem, *depends in (package.split(", ") for package in packages):
        name, version, build = stem.rsplit("-", 2)
        about = {"name": name, "version": version, "build": build, "build_number": 0}
        about |= {"subdir": "linux-64", "depends": depends}
        content = _archive(about, stem)
        (folder / f"linux-64/{stem}.tar.bz2").write_bytes(content)
        entries[f"{stem}.tar.bz2"] = about | {"sha256": hashlib.sha256(content).hexdigest()}
    for subdir, listed in (("linux-64", entries), ("noarch", {})):
        index = {"info": {"subdir": subdir}, "packages": listed, "packages.conda": {}}
        (folder / subdir / "repodata.json").write_text(json.dumps(index))
    return folder.as_uri()


def _archive(about, text):
    path = f"share/{about['name']}"
    paths = {"paths_version": 1, "paths": [{"_path": path, "path_type": "hardlink"}]}
    files = {"info/index.json": json.dumps(about), "info/paths.json": json.dumps(paths), path: text}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:bz2") as archive:
        for name, content in files.items():
            add_file(archive, name, content.encode())
    return buffer.getvalue()
