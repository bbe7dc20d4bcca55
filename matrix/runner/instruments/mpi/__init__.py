"""The `mpi` checker: reads the logs of containers/checker. docs/mpi-checker.md has its rules."""
