"""Two nodes on GlusterFS."""

from matrix.core.model.contribution import CellContext
from matrix.core.model.image import ImagePart
from matrix.core.protocol.cluster import GuestSetup
from matrix.core.protocol.job import Claim
from matrix.platforms.environments.storage import Storage


class GlusterFs(Storage):
    """This environment uses the guests' own FUSE, so the container needs no device for it."""

    name = "glusterfs"
    summary = "two nodes on a GlusterFS volume, over FUSE"
    image_parts = (
        ImagePart("glusterfs", ("glusterfs-server", "glusterfs-client"), "glusterfs.sh"),
    )

    def setup(self, context: CellContext) -> GuestSetup:
        serve, mount = ["gluster-server", "{server}"], ["gluster-client", "{server}"]
        return super().setup(context) | {"export": "/storage/brick", "serve": serve, "mount": mount}

    def mount_claims(self, context: CellContext) -> list[Claim]:
        says = "the working folder is GlusterFS on every rank"
        return [Claim(says=says, fact="file_system", match=[r"^fuse\.glusterfs$"])]
