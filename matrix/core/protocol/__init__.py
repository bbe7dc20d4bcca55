"""What the driver and the runner agree on: requests, replies and the words in them.

It is copied into containers with the runner, so it uses the standard library only.
"""
