"""The values of `--set transport`, and the claims about `containers/probes/transport.h`'s facts."""

from matrix.runner.job import Claim

TRANSPORT = "transport"
TRANSPORTS = {"shm": "shared memory", "tcp": "TCP", "ucx": "UCX", "ofi": "libfabric"}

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
