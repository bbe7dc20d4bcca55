"""The parts of `run-tests`."""
