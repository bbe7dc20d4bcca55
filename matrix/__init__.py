"""Run MPI reproducers across MPI builds and environments.

The command line and `matrix.api` are the public interface. Every other module is internal.
"""
