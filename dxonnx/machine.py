"""The cores and the memory that this process may use. A container or a job may have less than the machine."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

_CPU_INFO = Path("/proc/cpuinfo")
_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIPS = Path("/proc/self/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """Yields the folders of this process's control groups and of all above them, since each one's limits hold.

    Slurm, for one, limits a job's group, and runs the process three levels below it. In a container the named
    folders may not exist, and the top one is the container's own.
    """
    # Version 2 has one tree, and its line names no controller. Version 1 has a tree for each.
    paths = {"": "/", controller: "/"}
    with contextlib.suppress(OSError, ValueError):
        for _, controllers, path in (line.split(":", 2) for line in _MEMBERSHIPS.read_text().splitlines()):
            paths |= {name: path for name in controllers.split(",") if name in paths and ".." not in path.split("/")}
    for tree, path in paths.items():
        own = Path(path.lstrip("/"))
        yield from (_CONTROL_GROUPS / tree / group for group in (own, *own.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Reads the limits in these files of a control group. One that isn't set is missing, `max` or -1."""
    words = []
    for name in names:
        with contextlib.suppress(OSError):
            words += (group / name).read_text().split()
    return [int(word) for word in words if word.isdigit()]


def core_count() -> int:
    """Gives the number of cores to use: `OMP_NUM_THREADS`, or else what the affinity and the CPU quota allow."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit() and int(asked):
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                cores = min(cores, math.ceil(quota / period))
    return cores


def memory_bytes() -> int:
    """Gives the installed memory, or the limit of the container or the job where that is lower."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = (each for group in _groups("memory") for each in _numbers(group, "memory.max", "memory.limit_in_bytes"))
    return min([installed, *limits])


def has_bfloat16() -> bool:
    """Tells whether Linux says that the CPU multiplies bfloat16 itself. Emulated, it is slower than float32."""
    return _CPU_INFO.exists() and "avx512_bf16" in _CPU_INFO.read_text()
