"""The disk cache of compiled kernels, in which any failure is a cache miss.

Numba's own cache raises on a damaged file or a full disk. It also writes the index before the data
and reuses the names of data files, so a failed write, or two processes that write at once, can
leave an index that points to the machine code of another version or signature. And it notices
changes only in the file that defines a kernel, though a kernel inlines functions of other files.
"""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

_CHECKSUM_SIZE = hashlib.sha256().digest_size
_FILE_PREFIX = "maxent-"


def _read_sources(directory: Traversable, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    """Yield the relative path and content of each module under `directory`, in a fixed order."""
    for entry in sorted(directory.iterdir(), key=lambda entry: entry.name):
        stem = entry.name.removesuffix(".py")
        if not stem.isidentifier() or stem == "__pycache__":
            continue
        if stem != entry.name:
            yield prefix + entry.name, entry.read_bytes()
        elif entry.is_dir():
            yield from _read_sources(entry, f"{prefix}{stem}/")


def compute_source_digest() -> str:
    """Return a digest of the package's current sources, in a directory or a zip archive."""
    digest = hashlib.sha256()
    for path, content in _read_sources(resources.files("maxent")):
        digest.update(f"{path} {len(content)} ".encode() + content)
    return digest.hexdigest()[:16]


@cache
def _get_import_digest() -> str:
    """Return the source digest at the time that the first kernel was defined."""
    return compute_source_digest()


class _VerifiedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """A kernel's index and data files, each with a checksum of its content and its source."""

    def load(self, key: Any) -> Any:
        stored_key, compiled = super().load(key) or (None, None)
        return compiled if stored_key == key else None

    def save(self, key: Any, compiled: Any) -> None:
        super().save(key, (key, compiled))

    def _load_index(self) -> Any:
        return self._load_data(self._index_name) or {}

    def _save_index(self, overloads: Any) -> None:
        self._save_data(self._index_name, overloads)

    def _load_data(self, name: str) -> Any:
        try:
            content = Path(self._data_path(name)).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
        # LLVM aborts the process on corrupt object code, so this cannot be left to an exception.
        return pickle.loads(payload) if checksum == self._compute_checksum(payload) else None

    def _save_data(self, name: str, data: Any) -> None:
        payload = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(self._compute_checksum(payload) + payload)

    def _compute_checksum(self, payload: bytes) -> bytes:
        origin = repr((numba.__version__, self._source_stamp)).encode()
        return hashlib.sha256(origin + payload).digest()


class KernelCache(FunctionCache):  # type: ignore[misc]
    """The cache of one kernel, in the directory that Numba chooses for it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._prefix = f"{_FILE_PREFIX}{_get_import_digest()}-"
        self._cache_file = _VerifiedFiles(
            self.cache_path,
            self._prefix + self._impl.filename_base,
            # Numba's stamp of the kernel's own file covers a module that is reloaded after an edit.
            (_get_import_digest(), self._impl.locator.get_source_stamp()),
        )

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        with suppress(Exception):  # Unpickling can raise any exception.
            return super().load_overload(signature, target_context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            # After an upgrade or an edit, a running process can hold modules of both versions.
            if compute_source_digest() == _get_import_digest():
                self._remove_stale_files()
                super().save_overload(signature, compiled)

    def _remove_stale_files(self) -> None:
        """Remove the files of other source versions. Each installation has a separate cache."""
        for path in Path(self.cache_path).glob(f"{_FILE_PREFIX}*.nb[ic]*"):
            if not path.name.startswith(self._prefix):
                with suppress(OSError):
                    path.unlink()
