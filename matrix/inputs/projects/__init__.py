"""Loads scripts, and the folders in which scripts and commands run."""
