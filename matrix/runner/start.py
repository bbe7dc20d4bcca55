"""Entry point, run as a script: `start.py ROLE ...`, where a role is a module beside it."""

import importlib
import os
import sys

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    role = importlib.import_module("runner." + sys.argv[1].replace("-", "_"))
    sys.exit(role.main(sys.argv[2:]))
