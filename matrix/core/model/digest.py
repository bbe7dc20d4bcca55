import hashlib
import json


def digest(*parts: object, length: int = 16) -> str:
    """Name JSON-like content. Bytes may stand anywhere in it."""
    text = json.dumps(parts, sort_keys=True, default=lambda raw: hashlib.sha256(raw).hexdigest())
    return hashlib.sha256(text.encode()).hexdigest()[:length]
