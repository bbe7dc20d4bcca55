"""Data and plumbing that every other package uses."""
