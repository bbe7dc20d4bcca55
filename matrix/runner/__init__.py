"""Runs beside the ranks: compile, prove, launch, judge. Standard library only.

The package is copied into containers as `runner`, so its imports are relative.
"""
