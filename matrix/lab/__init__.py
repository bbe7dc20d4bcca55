"""Schedules cells, hands each to a runner, and records the results."""
