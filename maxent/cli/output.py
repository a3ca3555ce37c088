"""Output of a command's results as text, JSON or CSV."""

import json
import math
import os
import re
import sys
from pathlib import Path
from typing import Any

from maxent.io.atomic import write_atomically

_NUMBER_PATTERN = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def require_writable(output: str | None, *inputs: str | None) -> None:
    """Raise ValueError early if `output` cannot be created or is one of the `inputs`."""
    if output in (None, "-"):
        return
    path = Path(str(output))
    if path.is_dir() or not path.resolve().parent.is_dir():
        raise ValueError(
            f"-o is {output}, which is a directory or has no parent directory. Expected a file "
            "path in an existing directory."
        )
    for input_path in filter(None, inputs):
        if path.is_file() and os.path.exists(input_path) and path.samefile(input_path):
            raise ValueError(f"-o is {output}, which would overwrite an input. Use another path.")


def write_output(text: str, output: str | None = None) -> None:
    """Write `text` as UTF-8, regardless of the locale, to `output` or standard output."""
    content = text.encode(errors="backslashreplace")
    if output not in (None, "-"):
        write_atomically(str(output), content)
        return
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


def write_json(value: Any) -> None:
    write_output(
        json.dumps(_to_json_compatible(value), indent=2, ensure_ascii=False, default=repr) + "\n"
    )


def _to_json_compatible(value: Any) -> Any:
    """Convert non-finite floats to None and dict keys to strings, as JSON requires."""
    if isinstance(value, dict):
        return {str(key): _to_json_compatible(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json_compatible, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def escape_csv_cell(text: str) -> str:
    """Quote `text` for CSV, and prefix an apostrophe to prevent spreadsheet formula injection."""
    if text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER_PATTERN.fullmatch(text):
        text = "'" + text
    # In some locales, spreadsheets also split cells at unquoted semicolons or tabs.
    return '"' + text.replace('"', '""') + '"' if re.search('[,;\t"\r\n]', text) else text
