from dataclasses import replace

from matrix.environments.environment import SHARED_FOLDER, Environment
from matrix.model.cell import Cell
from matrix.model.host import Site
from matrix.runner.job import Claim


class TwoNode(Environment):
    name = "two-node"
    summary = "half the ranks in each of two containers, on an internal network"
    nodes = ("node0", "node1")

    def site(self, cell: Cell, plain: Site) -> Site:
        return replace(plain, hosts=self.nodes)

    def claims(self, cell: Cell) -> list[Claim]:
        nodes = self.node_numbers(cell.ranks)
        return [
            Claim(says="the MPI sees two nodes, half the ranks on each", fact="node", groups=nodes),
            Claim(says="each node has its own network stack", fact="network", groups=nodes),
            SHARED_FOLDER,
        ]
