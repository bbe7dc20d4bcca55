"""The parts of `make test-all`. Each holds the slow tests of some files of `tests/real`."""

PARTS = {
    "releases": ("every_build",),
    "families": ("verdicts", "transports", "blame", "host_limits"),
    "distributions": ("more_builds", "debian_archive"),
    "debug": ("debug_builds",),
    "sources": ("source_builds",),
    "byte-order": ("endian",),
    "processors": ("architectures",),
    "storage": ("storage", "guests", "nodes"),
    "networks": ("networks", "layouts"),
    "bundles": ("bundles",),
    "programs": ("packages", "reproducers", "suites"),
    "checkers": ("check", "mpi_checker", "comparing"),
    "investigating": ("investigate", "tutorial"),
    "bisect": ("bisect",),
    "engines": ("engines", "remote_daemons", "caseless_disk", "checkpoint"),
}


def part_of(file_stem):
    return next((part for part, files in PARTS.items() if file_stem[len("test_") :] in files), None)
