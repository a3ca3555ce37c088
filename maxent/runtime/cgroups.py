"""The memory limits of Linux control groups, versions 1 and 2."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# By file system type: the limit's file, and the entries of memory.stat that cannot be reclaimed.
# The total usage would count the page cache, which fills any cgroup that has read large files.
_LIMIT_FILES = frozendict(cgroup="memory.limit_in_bytes", cgroup2="memory.max")
_USAGE_KEYS = frozendict(cgroup=("total_rss", "total_shmem"), cgroup2=("anon", "shmem"))


def read_cgroup_headroom(resident_bytes: int, root: Path = Path("/")) -> Iterator[int]:
    """Yield the unused bytes under each memory limit of this process's cgroup and its ancestors.

    `resident_bytes` stands for the usage of a cgroup that reports none. `root` contains ``proc``
    and the mount points.
    """
    for file_system, directory in _find_cgroup_directories(root):
        statistics = dict(re.findall(r"(\w+) (\d+)", _read_text(directory / "memory.stat")))
        usage = sum(int(statistics.get(key, 0)) for key in _USAGE_KEYS[file_system])
        # Version 1 also reports the lowest limit of the ancestors, which a container cannot see.
        inherited_limit = statistics.get("hierarchical_memory_limit", "")
        for limit in _read_text(directory / _LIMIT_FILES[file_system]).strip(), inherited_limit:
            if limit.isdecimal():  # Otherwise it is "max", or absent.
                yield int(limit) - (usage or resident_bytes)


def _find_cgroup_directories(root: Path) -> Iterator[tuple[str, Path]]:
    """Yield the file system type and directory of each visible cgroup that holds this process."""
    cgroup_paths = {}
    memberships = _read_text(root / "proc/self/cgroup")
    for controllers, path in re.findall(r"^\d+:([^:\n]*):(.*)", memberships, re.MULTILINE):
        if not controllers or "memory" in controllers.split(","):
            cgroup_paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    # The fields are in proc_pid_mountinfo(5).
    mount_pattern = r"^(?:\S+ ){3}(\S+) /(\S*) .* - (cgroup2?) \S* (\S+)"
    mounts = re.findall(mount_pattern, _read_text(root / "proc/self/mountinfo"), re.MULTILINE)
    for mount_root, mount_point, file_system, options in mounts:
        has_memory = file_system == "cgroup2" or "memory" in options.split(",")
        if has_memory and file_system in cgroup_paths:
            # A container's mount has a descendant of the hierarchy's root as its own root.
            with suppress(ValueError):  # The mount is of another subtree.
                path = cgroup_paths[file_system].relative_to(_unescape_path(mount_root))
                for ancestor in path, *path.parents:
                    yield file_system, root / _unescape_path(mount_point) / ancestor


def _unescape_path(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _read_text(path: Path) -> str:
    """Return the file's text, or an empty string if it cannot be read."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
