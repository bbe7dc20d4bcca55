"""Keeps the results folder, and draws conclusions from it as data."""
