"""What a cell runs on: MPI families, environments and settings."""
