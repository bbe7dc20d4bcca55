"""The copy of a cell's input that a results folder keeps."""

from matrix.core.errors import UsageError
from matrix.core.model.digest import digest
from matrix.core.model.stdin import Input, StoredInput
from matrix.results.folder import ResultsFolder, ResultsWriter


def keep_input(given: Input, folder: ResultsWriter) -> StoredInput:
    copy = folder.write_shared(_copy_name(given.content), [given.content], given.mode)
    return StoredInput(folder.stored_origin(given.origin), copy)


def stored_input(stored: StoredInput, folder: ResultsFolder) -> Input:
    """Return the input as it was when the cell ran."""
    path = folder.file(stored.copy)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the stored {path}: {error.strerror}") from None
    if _copy_name(content) != stored.copy:
        raise UsageError(f"the copy of the input in {path} has been changed since the run")
    return Input(folder.live_origin(stored.origin), content, path.stat().st_mode)


def _copy_name(content: bytes) -> str:
    return f"inputs/{digest(content)}"
