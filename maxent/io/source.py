"""Reading of text from a path or stream, optionally gzipped, within line and memory limits."""

import gzip
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from io import BufferedReader, BytesIO
from os import PathLike
from typing import Any, NamedTuple

from maxent.decoding import decode_text
from maxent.runtime.memory import require_memory
from maxent.text import format_option

MAX_LINE_BYTES = 32_000_000
_CHUNK_BYTES = 1_000_000
_MEMORY_PER_INPUT_BYTE = 8  # Bytes of memory in use per input byte after parsing.


class TextSource(NamedTuple):
    """Text with LF line endings, and its `name` for messages."""

    name: str
    text: str

    def iter_lines(self) -> Iterator[str]:
        """Yield the lines with their line endings, without copying the entire text."""
        return map(re.Match.group, re.finditer(r".*\n|.+", self.text))

    def build_error(self, line: int, message: str) -> ValueError:
        return ValueError(f"{self.name}, line {line}: {message}")


def read_source(path: Any, encoding: str | None) -> TextSource:
    """Read `path`: a path, an open file, or ``"-"`` for standard input."""
    if isinstance(path, TextSource):
        return path
    with ExitStack() as stack:
        if isinstance(path, str) and path == "-":
            name, file = "Standard input", getattr(sys.stdin, "buffer", sys.stdin)
        elif isinstance(path, str | PathLike):
            name, file = str(path), stack.enter_context(open(path, "rb"))
        elif hasattr(path, "read"):
            name, file = str(getattr(path, "name", "The file")), path
        else:
            raise ValueError(f'path is {path!r:.60}. Expected a path, an open file, or "-".')
        if not isinstance(file, BufferedReader):
            if isinstance(content := file.read(), str):
                content, encoding = content.encode(), "utf-8"
            file = BufferedReader(BytesIO(content))
        if file.peek(1)[:1] == b"\x1f":
            file = stack.enter_context(gzip.open(file))
        text = decode_text(_read_bytes(file, name), name, encoding).removeprefix("\ufeff")
    if "\0" in text:
        raise ValueError(
            f"{name} is not text: it contains NUL characters. Export a spreadsheet as CSV. For "
            f"UTF-16 without a byte order mark, set {format_option('encoding')} to utf-16-le or "
            "utf-16-be."
        )
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if not text or text.isspace():
        raise ValueError(f"{name} is empty.")
    return TextSource(name, text)


def _read_bytes(file: Any, name: str) -> bytearray:
    content, partial_line_bytes, checked_bytes = bytearray(), 0, 0
    try:
        while chunk := file.read(_CHUNK_BYTES):
            content += chunk
            end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r") + 1
            partial_line_bytes = len(chunk) - end + (0 if end else partial_line_bytes)
            if partial_line_bytes > MAX_LINE_BYTES:
                line = 1 + content.count(b"\n")
                raise ValueError(
                    f"{name}, line {line}: the line is longer than the limit of {MAX_LINE_BYTES:,} "
                    "bytes."
                )
            if len(content) > 1.2 * checked_bytes:
                checked_bytes = len(content)
                require_memory(
                    _MEMORY_PER_INPUT_BYTE * checked_bytes, f"Reading {name}", "Use fewer rows."
                )
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{name} is a damaged gzip file: {error}. Copy it again.") from None
    return content
