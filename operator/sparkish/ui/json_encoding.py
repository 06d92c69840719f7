"""Encodes JSON that contains user-supplied strings, which may not be valid Unicode."""

import msgspec


def encode_json(value: object) -> bytes:
    """Encode `value` as UTF-8 JSON, replacing each lone surrogate with `?`."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        # A name or message can contain a file name that is not UTF-8, which msgspec rejects.
        import json

        return json.dumps(msgspec.to_builtins(value), ensure_ascii=False).encode(errors="replace")
