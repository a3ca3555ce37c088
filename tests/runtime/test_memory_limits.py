"""The memory check under cgroup limits (on mock directory trees) and resource limits."""

import subprocess
import sys

import pytest

from maxent.runtime import memory
from maxent.runtime.cgroups import read_cgroup_headroom

V1_UNLIMITED = 9223372036854771712
V1_MOUNTS = """\
36 27 0:32 / /sys/fs/cgroup rw,relatime - tmpfs tmpfs rw,mode=755
37 36 0:33 {root} /sys/fs/cgroup/cpu rw,relatime shared:7 - cgroup cgroup rw,cpu
40 36 0:36 {root} /sys/fs/cgroup/memory rw,relatime shared:9 master:2 - cgroup cgroup rw,memory
46 36 0:42 / /sys/fs/cgroup/unified rw,relatime - cgroup2 cgroup2 rw
"""
V2_MOUNTS = "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
# Each case is (/proc/self/cgroup, /proc/self/mountinfo, /sys/fs/cgroup files, expected headroom).
CASES = {
    "v2 container": ("0::/", V2_MOUNTS, {"memory.max": 1000}, 990),
    "v2 unlimited": ("0::/job", V2_MOUNTS, {"job/memory.max": "max"}, None),
    "v2 limit of an ancestor": (
        "0::/slurm/job:1/step",
        V2_MOUNTS,
        {
            "slurm/memory.max": 9000,
            "slurm/job:1/memory.max": 1000,
            "slurm/job:1/step/memory.max": "max",
            "slurm/job:2/memory.max": 20,
        },
        990,
    ),
    "v2 usage of siblings, without the page cache": (
        "0::/pod/worker",
        V2_MOUNTS,
        {
            "pod/memory.max": 1000,
            "pod/memory.stat": "anon 600\nfile 390\nshmem 100\ninactive_anon 5",
            "pod/worker/memory.max": 800,
            "pod/worker/memory.stat": "anon 50\nfile 0\nshmem 0",
        },
        300,
    ),
    "v1 nested": (
        "5:cpu:/other\n4:memory:/batch/job\n0::/",
        V1_MOUNTS.format(root="/"),
        {
            "memory/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/batch/memory.limit_in_bytes": 1000,
            "memory/batch/memory.stat": "rss 1\ntotal_cache 700\ntotal_rss 200\ntotal_shmem 50",
            "memory/batch/job/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/other/memory.limit_in_bytes": 20,
        },
        750,
    ),
    "v1 container, with an escaped mount root": (
        "4:memory:/docker/a\\x2db",
        V1_MOUNTS.format(root="/docker/a\\134x2db"),
        {"memory/memory.limit_in_bytes": 1000},
        990,
    ),
    "v1 limit of an invisible ancestor": (
        "4:memory:/pod/container",
        V1_MOUNTS.format(root="/pod/container"),
        {
            "memory/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/memory.stat": "hierarchical_memory_limit 1000\ntotal_rss 100",
        },
        900,
    ),
    "v1 mount of another subtree": (
        "4:memory:/ours",
        V1_MOUNTS.format(root="/theirs"),
        {"memory/memory.limit_in_bytes": 1000},
        None,
    ),
    "malformed": ("nonsense", "nonsense", {"memory.max": 1000}, None),
}


@pytest.mark.parametrize("case", CASES)
def test_cgroup_headroom(case, tmp_path):
    memberships, mounts, files, expected = CASES[case]
    files = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    files |= {"proc/self/cgroup": memberships, "proc/self/mountinfo": mounts}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert min(read_cgroup_headroom(10, tmp_path), default=None) == expected


def test_system_without_proc_has_no_cgroup_limit(tmp_path):
    assert list(read_cgroup_headroom(10, tmp_path)) == []


@pytest.mark.parametrize(("headroom", "expected"), [(2 * 10**8, "0.2"), (-(10**9), "0.0")])
def test_memory_check_uses_the_lowest_limit(monkeypatch, headroom, expected):
    monkeypatch.setattr(memory, "read_cgroup_headroom", lambda _: [V1_UNLIMITED, headroom])
    with pytest.raises(ValueError, match=f"but {expected} GB is available"):
        memory.require_memory(3e8, "The fit", "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
@pytest.mark.parametrize(("resource", "usage"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_resource_limit_bounds_available_memory(resource, usage):
    script = f"""
import resource, psutil
from maxent.runtime.memory import get_available_memory
limit = psutil.Process().memory_info().{usage} + 3 * 10**8
resource.setrlimit(resource.{resource}, (limit, limit))
print(get_available_memory())
"""
    available = int(subprocess.check_output([sys.executable, "-c", script], timeout=300))
    assert available == pytest.approx(3e8, rel=0.05)
