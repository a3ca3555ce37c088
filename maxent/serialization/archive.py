"""The container format of model files: a ZIP archive of one JSON document and its arrays."""

import hashlib
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maxent.errors import ModelFileError
from maxent.io.atomic import write_atomically

FORMAT_VERSION = 2
_DOCUMENT_FILENAME = "model.json"
_VERSION_PATTERN = re.compile(rb'{\s*"format"\s*:\s*(\d{1,18})')
# The archive comment ends the file, and is the hexadecimal SHA-256 digest of all preceding bytes.
_DIGEST_LENGTH = 64


def write_archive(path: str | PathLike[str], document: dict[str, Any]) -> None:
    """Write `document`, which consists of JSON values and numeric arrays, to `path`."""
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:

        def store_array(array: NDArray[Any]) -> dict[str, str]:
            name = f"{len(archive.filelist)}.npy"
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
            return {"array": name}

        text = json.dumps(
            {"format": FORMAT_VERSION, **document},
            default=store_array,
            allow_nan=False,
            separators=(",", ":"),
        )
        archive.writestr(zipfile.ZipInfo(_DOCUMENT_FILENAME), text)
        archive.comment = bytes(_DIGEST_LENGTH)
    content = buffer.getbuffer()
    content[-_DIGEST_LENGTH:] = _compute_checksum(content)
    write_atomically(path, content)


@contextmanager
def open_archive(path: str | PathLike[str]) -> Iterator[dict[str, Any]]:
    """Yield the document at `path`. Any exception in the block is raised as ModelFileError."""
    with open(path, "rb") as file:
        if (signature := file.read(2)) != b"PK":
            raise ModelFileError(
                f"{path} is not a model file: it starts with {signature!r}, but a ZIP archive "
                "starts with b'PK'. Pass a file that maxent saved."
            )
        content = signature + file.read()
    try:
        yield _parse_document(content, path)
    except ModelFileError:
        raise
    except Exception as error:  # A corrupt file can contain values of any type and shape.
        reason = (
            f"missing or unknown key {error}"
            if isinstance(error, KeyError)
            else str(error).rstrip(".")
        )
        raise ModelFileError(
            f"{path} is corrupt or is not a model file: {reason:.300}. Copy or save it again."
        ) from error


def _parse_document(content: bytes, path: str | PathLike[str]) -> dict[str, Any]:
    archive = zipfile.ZipFile(BytesIO(content))
    members = archive.infolist()
    require_valid(
        all(member.compress_type == zipfile.ZIP_STORED for member in members),
        "the archive has compressed members; expected uncompressed members",
    )
    declared_size = sum(member.file_size for member in members)
    require_valid(
        declared_size <= len(content),
        f"the declared size of the members ({declared_size:,} bytes) exceeds the file size "
        f"({len(content):,} bytes)",
    )
    text = archive.read(_DOCUMENT_FILENAME)

    @cache
    def read_array(name: str) -> NDArray[Any]:
        array = np.lib.format.read_array(archive.open(name), allow_pickle=False)
        require_valid(
            array.dtype.kind in "biuf",
            f"array {name!r} has dtype {array.dtype.str}; expected a numeric dtype",
        )
        return array

    def resolve_array_reference(node: dict[str, Any]) -> Any:
        return read_array(node["array"]) if node.keys() == {"array"} else node

    # A newer format may differ in every other respect, so the version is checked first.
    if (version_match := _VERSION_PATTERN.match(text)) and int(version_match[1]) > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format {int(version_match[1])}, which is newer than format "
            f"{FORMAT_VERSION}, the latest that this version of maxent supports. Upgrade maxent."
        )
    require_valid(
        content[-_DIGEST_LENGTH:] == _compute_checksum(memoryview(content)),
        "the stored SHA-256 checksum does not match the content",
    )
    document: dict[str, Any] = json.loads(text, object_hook=resolve_array_reference)
    require_valid(
        document["format"] in range(1, FORMAT_VERSION + 1),
        f"the format version is {document['format']!r}; expected 1 to {FORMAT_VERSION}",
    )
    return document


def _compute_checksum(content: memoryview) -> bytes:
    return hashlib.sha256(content[:-_DIGEST_LENGTH]).hexdigest().encode()


def require_valid(condition: object, message: str) -> None:
    """Raise ValueError with `message` unless `condition` on deserialized data is true."""
    if not condition:
        raise ValueError(message)


def check_type(value: object, expected_type: type) -> Any:
    if type(value) is not expected_type:
        raise ValueError(
            f"a value has type {type(value).__name__}; expected {expected_type.__name__}"
        )
    return value


def check_vector(
    array: Any, dtype: type[np.generic], low: float = -np.inf, high: float = np.inf
) -> NDArray[Any]:
    """Validate that `array` is 1-D, finite and in ``[low, high)``, and return it as `dtype`."""
    is_vector = isinstance(array, np.ndarray) and array.ndim == 1
    require_valid(
        is_vector and np.can_cast(array.dtype, dtype),
        f"a value is not a 1-D array that can be safely cast to {dtype.__name__}",
    )
    if len(array):
        require_valid(
            -np.inf < array.min() >= low and array.max() < high,
            f"an array element is not finite or is outside the range [{low}, {high})",
        )
    return np.asarray(array, dtype)
