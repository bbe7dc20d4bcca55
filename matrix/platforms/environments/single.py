"""The plainest environment."""

from matrix.core.model.contribution import CellContext, Contribution
from matrix.core.model.host import Ability
from matrix.core.protocol.job import Claim
from matrix.platforms.environments.environment import (
    SHARED_FOLDER,
    Environment,
    container_for_each_node,
)


class Single(Environment):
    """This environment has one node with a local disk, and every engine can give it."""

    name = "single"
    summary = "all ranks on one node, with a local disk"
    needs: Ability | None = None
    remedy = (
        "Check that `docker run --rm --memory=1g --pids-limit=100 debian:12-slim true` works, and"
        " fix what it names. --engine local needs no containers."
    )

    def contribute(self, context: CellContext) -> Contribution:
        together = Claim(says="all ranks are on one node", fact="node", groups=context.layout.nodes)
        return Contribution(
            container=container_for_each_node(context), claims=(together, SHARED_FOLDER)
        )
