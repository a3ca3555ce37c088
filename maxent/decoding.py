"""Decoding of text files in common encodings."""

import math
from os import PathLike
from pathlib import Path

from maxent.text import format_option


def read_text(path: str | PathLike[str], encoding: str | None = None) -> str:
    """Return a file's text. Without `encoding`, detect UTF-8, UTF-16 or Windows-1252."""
    return decode_text(Path(path).read_bytes(), str(path), encoding)


def decode_text(content: bytes | bytearray, name: str, encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    hint = f"Set {format_option('encoding')} to the file's encoding."
    if encoding:
        try:
            return content.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise ValueError(f"{name} is not in {encoding}: {error}. {hint}") from None
    common_encodings = ["utf_8", "utf_16", "cp1252", "latin_1"]
    # Use the first encoding that decodes. Ranking by similarity to prose can reject valid UTF-8
    # that contains a character such as ≥ or £.
    matches = from_bytes(content, cp_isolation=common_encodings, threshold=math.inf)
    for match in (
        candidate
        for codec in common_encodings
        for candidate in matches
        if codec in candidate.could_be_from_charset
    ):
        return str(match)
    raise ValueError(f"{name} is not text in UTF-8, UTF-16, Windows-1252 or Latin-1. {hint}")
