"""Run MPI reproducers across MPI builds and environments.

The command line is the public interface. Every module here is internal.
"""
