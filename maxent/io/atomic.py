"""Atomic file writes."""

import os
import secrets
import shutil
from contextlib import suppress
from os import PathLike
from pathlib import Path


def write_atomically(path: str | PathLike[str], content: bytes | memoryview) -> None:
    """Replace the file at `path`. A failed or interrupted write leaves any old file unchanged."""
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device cannot be replaced.
        Path(path).write_bytes(content)
        return
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()
