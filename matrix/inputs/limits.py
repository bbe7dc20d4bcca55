"""Limits on input, each well above real use. Those of options are in their table."""

CELLS = 100_000
SOURCE_BYTES = 16 * 1024 * 1024
PROJECT_BYTES = 1024**3
PROJECT_FILES = 100_000
PATH_CHARACTERS = 1000
TOML_BYTES = 1024 * 1024
SHARDS = 1000
