"""The rsh of our clusters: `node-shell [OPTION...] HOST COMMAND...`."""

import itertools
import math
import os
import sys

from matrix.runner.errors import SetupError
from matrix.runner.nodes.link import over_network


def main(arguments: list[str]) -> int:
    host, *words = itertools.dropwhile(_is_option, arguments)
    script = " ".join(itertools.dropwhile(_is_option, words))
    try:
        status, output = over_network(host, timeout=math.inf).call("run", script, dict(os.environ))
    except SetupError as error:
        print(f"node-shell: {error}", file=sys.stderr)
        return 255
    sys.stdout.write(output)
    return int(status)


def _is_option(word: str) -> bool:
    return word.startswith("-")
