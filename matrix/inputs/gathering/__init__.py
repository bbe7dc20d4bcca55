"""Finds and reads the files that a reproducer needs on this machine."""
