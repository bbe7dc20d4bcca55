"""What the NFS and GlusterFS environments share: the proof of their mounts and their locks."""

from abc import abstractmethod

from matrix.core.model.contribution import CellContext, Contribution, ProbeStep, fold
from matrix.core.protocol.job import Claim
from matrix.platforms.environments.on_guests import OnGuests

# What a lock held on node0 does to a request from node1, as the probe words it.
_LOCKS = {
    "exclude": "a lock held on one node keeps the other out",
    "overlap": "a lock succeeds on both nodes at once",
    "fail": "a lock request fails",
}


class Storage(OnGuests):
    """In a storage environment, the network file system is the thing under test."""

    locks = "exclude"

    def contribute(self, context: CellContext) -> Contribution:
        locks = Claim(says=_LOCKS[self.locks], fact="locks", match=[f"^{self.locks}$"])
        own = Contribution(
            probe_steps=(ProbeStep.shipped("locks"), ProbeStep.shipped("io")),
            claims=(*self.mount_claims(context), locks),
        )
        return fold([super().contribute(context), own])

    @abstractmethod
    def mount_claims(self, context: CellContext) -> list[Claim]: ...
