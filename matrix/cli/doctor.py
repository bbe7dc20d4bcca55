import importlib.metadata
import platform
import shutil
import textwrap

import click
from rich.filesize import decimal

from matrix.cli.executing import engine_option
from matrix.cli.options import base_option
from matrix.cli.progress import Progress
from matrix.core import paths
from matrix.core.errors import Status, UnavailableError, known_name
from matrix.core.model.host import GIB
from matrix.core.paths import scratch_folder
from matrix.core.text import one_line, plural
from matrix.engines import connect, installer_for
from matrix.engines.docker import DockerEngine
from matrix.engines.engine import Engine
from matrix.images import housekeeping, network
from matrix.images.daemon import UnreachableDaemonError
from matrix.images.toolchain import platform_named
from matrix.investigate.doctor import HostTest, HostTestResult, doctor, host_tests
from matrix.lab.lab import Lab, LabOptions
from matrix.lab.plan import obstacle
from matrix.platforms.environments import ENVIRONMENTS
from matrix.results.folder import writing

_NAME_WIDTH = 18


@click.command("doctor")
@click.option("--env", "asked", multiple=True, metavar="NAME", help="Try this environment too.")
@click.option("--quick", is_flag=True, help="Try nothing, and build no image.")
@engine_option
@base_option
def command(
    asked: tuple[str, ...], quick: bool, engine: str | None, base_image: str | None
) -> Status:
    """Find out what this machine can run, by running small cells.

    It tries a container, ptrace, the memory limit, two nodes and an NFS guest. The first time,
    that builds images, which later runs use too.
    """
    also = [known_name("environment", name, list(ENVIRONMENTS)) for name in asked]
    version = importlib.metadata.version("mpi-matrix")
    _line("mpi-matrix", f"{version}, Python {platform.python_version()}")
    try:
        connected = connect(engine)
    except UnreachableDaemonError as error:
        _line("docker", str(error))
        return Status.BROKEN
    with connected:
        _describe(connected)
        try:
            platform_named(connected.host.platform)
        except UnavailableError as error:
            _line("nothing can run", str(error))
            return Status.BROKEN
        obstacles = {name: obstacle(each, connected.host) for name, each in ENVIRONMENTS.items()}
        tests = [each for each in host_tests(also) if not obstacles[each.environment]]
        results = [] if quick else _try(tests, connected, base_image)
    tried = {result.test.name for result in results}
    for name in (name for name in ENVIRONMENTS if name not in tried):
        _line(name, obstacles[name] or "not tried")
    if any(result.cause for result in results) or any(obstacles[name] for name in also):
        return Status.BROKEN
    return Status.AS_EXPECTED


def _describe(engine: Engine) -> None:
    if isinstance(engine, DockerEngine):
        images = plural(len(housekeeping.our_images(engine.daemon)), "image")
        used = decimal(housekeeping.image_bytes(engine.daemon))
        _line("docker", f"{engine.daemon.product}; we have {images}, {used}")
    host = engine.host
    _line("engine", host.engine if host.isolates else f"{host.engine}, which isolates nothing")
    _line("host", f"{host.platform}, {host.cores} cores, {host.memory / GIB:.0f} GiB")
    cache = paths.cache()
    free = shutil.disk_usage(next(p for p in [cache, *cache.parents] if p.exists())).free
    _line("cache", f"{cache}, {decimal(housekeeping.cache_bytes())} ({decimal(free)} free)")
    _line("proxy", ", ".join(network.proxy_variables()) or "none")
    _line("certificates", network.ca_bundle() or "the usual ones")


def _try(tests: list[HostTest], engine: Engine, base_image: str | None) -> list[HostTestResult]:
    with Progress() as progress, scratch_folder() as scratch, writing(scratch) as folder:
        installer = installer_for(engine, base_image, progress.building)
        options = LabOptions(scratch, base_image=base_image)
        results = doctor(Lab(installer, folder, options, progress, remembers=False), tests)
    for result in results:
        _line(result.test.name, f"FAILS: {result.cause}" if result.cause else "works")
        width = max(shutil.get_terminal_size().columns - _NAME_WIDTH, 40)
        for line in textwrap.wrap(result.remedy, width, break_on_hyphens=False):
            _line("", line)
    return results


def _line(name: str, text: str) -> None:
    click.echo(f"{name:{_NAME_WIDTH - 1}} {one_line(text)}")
