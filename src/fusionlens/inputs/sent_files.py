"""Files as a request to the served model holds them."""

import binascii
from base64 import b64decode
from typing import Any

from fusionlens.errors import InputError


def file_content(cell: Any, name: str, wanted: str) -> bytes:
    """A file's bytes from a request, which holds them as they are or as base64 text.

    Args:
        wanted: what input `name` takes, for the message.

    >>> file_content("R0lG", "photo", "a file's content")
    b'GIF'
    """
    if isinstance(cell, bytes):
        return cell
    try:
        return b64decode("".join(cell.split()), validate=True)
    except (binascii.Error, ValueError, AttributeError):
        raise InputError(
            f"Input {name!r} takes {wanted}. Text is never read as a path; from Python, pass a pathlib.Path."
        ) from None
