"""Numbers that both sides must know."""

MAX_PROCESSES = 4096  # and threads, on a node
MAX_RANKS = 512
MAX_NODES = 64
SKIP_STATUS = 77  # with which a program says that it cannot run here
COMPARED_FILES = 10_000
KEPT_BYTES, KEPT_FILES = 64 * 2**20, 1000  # of the files that `keep` takes from one run
SANITIZER_STATUS = 86  # with which a sanitizer ends a rank
