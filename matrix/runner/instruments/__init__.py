"""Reads what a checker left behind in a launch, and turns it into findings."""
