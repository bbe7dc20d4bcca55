"""The nodes that a runner serves: starting, watching and ending processes on them."""
