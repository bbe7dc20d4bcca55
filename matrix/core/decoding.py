"""Turns a user's file into text."""

# Latin-1 fits any bytes, so there is always an answer.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def decode(content: bytes) -> str:
    """Return the text without its byte-order mark. Line ends stay as they are."""
    from charset_normalizer import from_bytes  # slow to import

    # Left to weigh how much a text looks like prose, it takes short scripts in UTF-8 for Chinese or
    # Kazakh. With a sample of one byte, the first encoding that fits the whole file wins.
    matches = from_bytes(
        content,
        cp_isolation=_ENCODINGS,
        steps=1,
        chunk_size=1,
        threshold=100,
        preemptive_behaviour=False,
    )
    return str(matches.best())
