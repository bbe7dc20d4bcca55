import click
from rich.filesize import decimal

from matrix import paths
from matrix.engines.daemon import Daemon, NoDaemonError
from matrix.images import housekeeping
from matrix.reports.layout import plural


@click.command("clean")
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
def command(dry_run: bool) -> None:
    """Remove our images, our cache, and what killed runs left. Results are never touched."""
    verb = "Would remove" if dry_run else "Removed"
    try:
        daemon = Daemon()
    except NoDaemonError as error:
        click.echo(f"No images were looked at: {error}")
    else:
        images = housekeeping.our_images(daemon)
        names = [name for image in images for name in housekeeping.removable_names(image)]
        kept = []
        if not dry_run:
            daemon.remove_abandoned()
            housekeeping.remove_volumes(daemon)
            kept = housekeeping.remove_images(daemon, names)
        click.echo(f"{verb} {plural(len(names) - len(kept), 'image')}.")
        for name in kept:
            click.echo(f"Kept {name}, which is in use.")
    size = housekeeping.cache_bytes()
    if not dry_run:
        housekeeping.remove_cache()
    click.echo(f"{verb} {decimal(size)} from {paths.cache()}.")
