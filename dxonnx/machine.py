"""The cores and the memory that this process may use. In a container, that is less than the machine has."""

import math
import os
from pathlib import Path

_CPU_INFO = Path("/proc/cpuinfo")
_CONTROL_GROUP = Path("/sys/fs/cgroup")


def _numbers(*names: str) -> list[int]:
    """Reads the limits in these files of the control group. One that isn't set is missing, `max` or -1."""
    paths = (_CONTROL_GROUP / name for name in names)
    return [int(word) for path in paths if path.exists() for word in path.read_text().split() if word.isdigit()]


def core_count() -> int:
    """Gives the number of cores to use: `OMP_NUM_THREADS`, or else what the affinity and the CPU quota allow."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit() and int(asked):
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    match _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"):
        case [quota, period]:
            return min(cores, math.ceil(quota / period))
    return cores


def memory_bytes() -> int:
    """Gives the installed memory, or the container's limit where that is lower."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *_numbers("memory.max", "memory/memory.limit_in_bytes")])


def has_bfloat16() -> bool:
    """Tells whether Linux says that the CPU multiplies bfloat16 itself. Emulated, it is slower than float32."""
    return _CPU_INFO.exists() and "avx512_bf16" in _CPU_INFO.read_text()
