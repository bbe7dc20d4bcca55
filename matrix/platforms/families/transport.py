"""The transports that a family can select, and claims about `containers/probes/transport.h`."""

from matrix.core.errors import UnavailableError
from matrix.core.model.build import Build
from matrix.core.model.layout import Layout
from matrix.core.protocol.job import Claim

TRANSPORTS = {
    "shm": "shared memory",
    "tcp": "TCP",
    "ucx": "UCX",
    "ofi": "libfabric",
    "openib": "openib with rdmacm",
}

OVER_TCP = Claim(says="messages arrive over TCP", fact="over_tcp", match=["yes"])
OFF_THE_NETWORK = Claim(says="messages stay off the network", fact="over_tcp", match=["no"])
EACH_RANK_APART = Claim(
    says="the MPI's own shared memory is off", fact="sharing_memory", match=["^1$"]
)
RANKS_TOGETHER = Claim(
    says="the MPI's own shared memory is on", fact="sharing_memory", match=["^(?!1$)"]
)


def through(title: str, layer: str) -> Claim:
    return Claim(says=f"messages go through {title}", fact="layer", match=[f"^{layer}$"])


def verbs_variables(transport: str, layout: Layout) -> dict[str, str]:
    """Return the variables that put UCX or libfabric on the layout's device, in any family."""
    if transport == "ucx":
        return {
            "UCX_TLS": "rc,sm,self",
            "UCX_NET_DEVICES": f"{layout.verbs_device}:1",
            # Soft-RoCE does not fill in the address that UCX checks, and UCX would wait for ever.
            "UCX_UD_VERBS_ETH_DGID_CHECK": "n",
            # Otherwise closing sends one more packet, which Soft-RoCE repeats for ever if the peer
            # has ended. MPICH from 4.2 on does not wait for its peers there.
            "UCX_RC_TX_CQ_MODERATION": "0",
            # With its other fence, Open MPI's MPI_Accumulate draws a remote access error here.
            "UCX_FENCE_MODE": "weak",
        }
    # By default it sizes its queues for 1,024 peers, which is more than the device allows.
    return {"FI_PROVIDER": "verbs", "FI_UNIVERSE_SIZE": "16"}


def lacking(build: Build, transport: str) -> UnavailableError:
    return UnavailableError(f"{build.id} has no transport through {TRANSPORTS[transport]}")
