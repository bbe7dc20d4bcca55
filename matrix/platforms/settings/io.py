"""`--set io`: the component that implements MPI-IO."""

from matrix.core.model.contribution import CellContext, Contribution, ProbeStep
from matrix.core.protocol.job import Claim
from matrix.platforms.families import FAMILIES
from matrix.platforms.settings.setting import Setting


class IoSetting(Setting):
    """This setting chooses between OMPIO and ROMIO, and proves which one opens a file."""

    def __init__(self) -> None:
        super().__init__("io", ("ompio", "romio"), "I/O component")

    def contribute(self, value: str, context: CellContext) -> Contribution:
        build, title = context.cell.build, value.upper()
        absent = {"none": f"{build.id} has no {title} that can open a file here"}
        claim = Claim(says=f"MPI-IO goes through {title}", fact="io", match=[value], skip=absent)
        return Contribution(
            variables=FAMILIES[build.family].io_variables(build, value),
            probe_steps=(ProbeStep.shipped("io"),),
            claims=(claim,),
        )
