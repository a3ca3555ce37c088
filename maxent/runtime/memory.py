"""Checks of available memory, and malloc settings that keep freed memory for reuse."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

lazy import psutil

from maxent.runtime.cgroups import read_cgroup_headroom
from maxent.runtime.thread_pool import RefCountedContext

_MAX_UNCHECKED_BYTES = 2**27
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # As in glibc's malloc.h.


def require_memory(n_bytes: float, description: str, hint: str) -> None:
    """Raise ValueError, with `description` and `hint`, if `n_bytes` exceeds available memory."""
    if n_bytes > _MAX_UNCHECKED_BYTES and n_bytes > (available := get_available_memory()):
        raise ValueError(
            f"{description} would require about {n_bytes / 1e9:,.1f} GB of memory, "
            f"but {available / 1e9:,.1f} GB is available. {hint}"
        )


def get_available_memory() -> int:
    """Return the number of bytes that this process can still allocate under all of its limits."""
    process = psutil.Process()
    usage = process.memory_info()
    # psutil reports on the host, even inside a container.
    available = [psutil.virtual_memory().available, *read_cgroup_headroom(usage.rss)]
    if hasattr(process, "rlimit"):  # Linux and FreeBSD.
        for resource, used in (psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                available.append(limit - used)
    return max(int(min(available)), 0)


@contextmanager
def _suspend_malloc_trim() -> Iterator[None]:
    """Suspend the eager trimming that Dask sets for its workers through glibc's environment.

    With eager trimming, each tile's arrays need new pages, which doubles the time of a pass.
    The thresholds here are the highest that glibc reaches by itself when none is set.
    """
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if (
        not trim.isdigit()
        or "MALLOC_MMAP_THRESHOLD_" in os.environ
        or platform.libc_ver()[0] != "glibc"
    ):
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_TRIM_THRESHOLD, 2**26)
    mallopt(_M_MMAP_THRESHOLD, 2**25)
    try:
        yield
    finally:
        mallopt(_M_TRIM_THRESHOLD, int(trim))
        mallopt(_M_MMAP_THRESHOLD, 2**17)


malloc_trim_suspension = RefCountedContext(_suspend_malloc_trim)
