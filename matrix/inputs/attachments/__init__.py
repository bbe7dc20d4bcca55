"""Loads a reproducer as a bug tracker hands it out: renamed to .txt, compressed or archived."""
