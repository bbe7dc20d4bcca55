"""Compares what runs printed, wrote and used. Bundles do too, so it needs no library."""
