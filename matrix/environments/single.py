from matrix.environments.environment import SHARED_FOLDER, Environment
from matrix.model.cell import Cell
from matrix.runner.job import Claim


class Single(Environment):
    name = "single"
    summary = "all ranks on one node, with a local disk"
    engines: tuple[str, ...] = ("docker", "local", "apptainer")

    def claims(self, cell: Cell) -> list[Claim]:
        nodes = self.node_numbers(cell.ranks)
        return [Claim(says="all ranks are on one node", fact="node", groups=nodes), SHARED_FOLDER]
