"""A setting that only the tests have. It brings a package, a flag, a variable and a claim."""

from matrix.core.model.contribution import Contribution, ProbeStep
from matrix.core.model.image import ImagePart
from matrix.core.protocol.job import Claim
from matrix.platforms.settings import Setting

ASKS_THE_ALLOCATOR = r"""
#include <jemalloc/jemalloc.h>

static void report_allocator(int rank, int size)
{
    unsigned arenas = 0;
    size_t length = sizeof arenas;
    mallctl("opt.narenas", &arenas, &length, NULL, 0);
    printf("fact arenas=%u\n", arenas);
}
"""


class Allocator(Setting):
    def __init__(self):
        super().__init__("allocator", ["jemalloc"])

    def contribute(self, value, context):
        return Contribution(
            image_parts=(ImagePart("jemalloc", ("libjemalloc-dev",)),),
            cflags=("-ljemalloc",),
            variables={"MALLOC_CONF": "narenas:3"},
            probe_steps=(ProbeStep("allocator", ASKS_THE_ALLOCATOR),),
            claims=(Claim(says="jemalloc has three arenas", fact="arenas", match=["^3$"]),),
        )
