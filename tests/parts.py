"""The parts of `make test-all`, and which of them a change needs.

As a program it reads changed paths, one a line, and prints their parts as a JSON list.
"""

import json
import sys
from fnmatch import fnmatch

# Each part holds the slow tests of these files of `tests/real`.
PARTS = {
    "releases": ("every_build",),
    "families": ("verdicts", "transports", "blame", "stacks"),
    "distributions": ("more_builds", "debian_archive"),
    "debug": ("debug_builds",),
    "sources": ("source_builds",),
    "byte-order": ("endian",),
    "processors": ("architectures",),
    "storage": ("storage", "guests", "nodes"),
    "networks": ("networks", "layouts"),
    "checkpoint": ("checkpoint",),
    "bundles": ("bundles", "shells"),
    "programs": ("packages", "reproducers", "installed"),
    "scripts": (
        "scripts",
        "hidden_failures",
        "suites",
        "script_commands",
        "python_projects",
        "batch_jobs",
    ),
    "checkers": ("check", "mpi_checker", "comparing"),
    "investigating": ("investigate", "tutorial"),
    "bisect": ("bisect",),
    "ci": ("ci",),
    "engines": ("engines", "remote_daemons", "caseless_disk", "host_limits"),
}

_GUESTS = ("matrix/*guest*", "containers/*guest*", "containers/*qemu*", "matrix/runner/nodes/*")
_EMULATION = ("matrix/*architecture*", "containers/architectures.toml", "containers/*foreign*")
# The sources whose change calls for a part. A star also matches a slash.
SOURCES = {
    "releases": ("containers/builds.toml", "containers/locks/*", "matrix/images/conda*"),
    "families": (
        "matrix/platforms/families/*",
        "matrix/platforms/settings*",
        "matrix/runner/judge/*",
        "matrix/runner/launch/*",
        "containers/helpers/*",
        "containers/preloads/*",
        "containers/probes/*",
    ),
    "distributions": ("containers/distributions.toml", "containers/*apt*", "matrix/*debian*"),
    "debug": ("containers/layers/build-mpi.sh", "containers/probes/debug.h"),
    "sources": ("containers/layers/build-mpi.sh", "containers/tarballs.toml"),
    "byte-order": (*_EMULATION, "matrix/platforms/families/lam.py"),
    "processors": _EMULATION,
    "storage": (*_GUESTS, "matrix/*storage*", "containers/*uml*"),
    "networks": (*_GUESTS, "matrix/*networks*", "matrix/*layout*", "containers/*verbs*"),
    "checkpoint": ("matrix/*checkpoint*", "containers/*checkpoint*", "containers/*criu*"),
    "bundles": (
        "matrix/*bundle*",
        "matrix/*shell*",
        "matrix/*console*",
        "containers/bundle/*",
        "matrix/images/dockerfile.py",
    ),
    "programs": ("matrix/images/*", "pyproject.toml"),
    "scripts": ("matrix/runner/*script*", "matrix/runner/roles/*", "containers/tools/[rs]*"),
    "checkers": ("containers/checker/*", "matrix/runner/instruments/*", "matrix/*compar*"),
    "investigating": ("matrix/investigate/*", "matrix/lab/*", "docs/tutorial.md", "examples/*"),
    "bisect": ("matrix/*bisect*",),
    "ci": ("action.yml", "ci/git*", ".github/*grid*", "matrix/*gitlab*", "matrix/cli/ci.py"),
    "engines": ("matrix/engines/*", "matrix/*slurm*"),
}


def part_of(file_stem):
    return next((part for part, files in PARTS.items() if file_stem[len("test_") :] in files), None)


def parts_for(paths):
    """Return the parts whose own tests, or whose sources, are among the changed paths."""
    return [
        part
        for part, files in PARTS.items()
        if any(f"tests/real/test_{file}.py" in paths for file in files)
        or any(fnmatch(path, glob) for path in paths for glob in SOURCES[part])
    ]


if __name__ == "__main__":
    print(json.dumps(parts_for(sys.stdin.read().splitlines())))
