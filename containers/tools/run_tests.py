"""Runs a pytest or unittest suite on all ranks, and writes JUnit.

usage: run-tests [--install] [--launch-each] [PYTEST'S ARGUMENTS]

  --install      first builds and installs the package in this folder
  --launch-each  gives each test a launch of its own

A launch runs tests until one fails, and the next goes on from there. So one test's failure,
deadlock or crash loses no other.
"""

import sys

# A process that a test spawns may import this file, and would not find our other modules.
if __name__ == "__main__":
    from run_suite.suite import main

    sys.exit(print(__doc__) if sys.argv[1:] == ["--help"] else main(sys.argv[1:]))
