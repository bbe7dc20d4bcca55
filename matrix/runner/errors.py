"""The errors that end a run with no verdict on the program. Imports nothing, so loads quickly."""


class SetupError(Exception):
    """Our side failed. The cell is `broken`, whatever the program did."""

    cause = "setup"  # a Cause

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class UnsupportedError(SetupError):
    cause = "unavailable"  # the build turns out to lack what the cell needs


class HostRefusesError(SetupError):
    cause = "host-lacks"
