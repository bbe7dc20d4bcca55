"""The results folder: all that reports and reruns read."""
