"""A person's shell among a cell's nodes, and the commands that it has."""
