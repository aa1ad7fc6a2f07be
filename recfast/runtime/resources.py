"""The CPU and memory limits of this process, including container limits."""

import ctypes
import functools
import math
import os
import re
import sys
import time
from pathlib import Path, PurePosixPath

from recfast.errors import InputError, LimitError, Message

if sys.platform == "linux":
    import resource

PROCESS_DIRECTORY = Path("/proc/self")
CGROUP = Path("/sys/fs/cgroup")  # the conventional mount point, used if PROCESS_DIRECTORY names none
CGROUP_CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))  # versions 2 and 1
CGROUP_MEMORY_FILES = (  # the limits, the usage and the key prefix in memory.stat, for versions 2 and 1
    (("memory.max", "memory.high"), "memory.current", ""),
    (("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
)
CGROUP_MOUNT = re.compile(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$", re.MULTILINE)


def default_threads() -> int:
    """Return the thread count for `threads=None`: the cores allowed by CPU affinity and cgroup quotas.

    The environment variable `RECFAST_THREADS` overrides it.
    """
    if override := os.environ.get("RECFAST_THREADS"):
        if not re.fullmatch("[1-9][0-9]{0,2}", override):
            raise InputError(f"RECFAST_THREADS must be an integer from 1 to 999, not {override!r}")
        return int(override)
    cores = os.process_cpu_count() or 1
    return min(cores, _read_cpu_limit(int(time.monotonic())) or cores)


def require_memory(n_bytes: int, description: str, hint: Message) -> None:
    """Raise `LimitError` if `n_bytes` exceeds the available memory, before the OOM killer ends the process."""
    if n_bytes >= 1 << 26 and n_bytes > (available := get_available_memory()):
        message = f"{description} would take {n_bytes / 1e9:,.1f} GB, but only {available / 1e9:,.1f} GB is available"
        raise LimitError(message, hint=hint)


def get_available_memory() -> int:
    """Return the number of bytes that can still be allocated. Reclaimable page cache counts as available."""
    available = [_get_system_available_memory()]
    for directory in _get_cgroup_directories():
        for limit_names, usage_name, prefix in CGROUP_MEMORY_FILES:
            if limits := [limit for name in limit_names for limit in _read_cgroup_integers(directory, name)]:
                statistics = directory / "memory.stat"
                # Version 1 also reports the limit of the ancestors above the mount's root.
                limit = min(*limits, _read_integer_field(statistics, "hierarchical_memory_limit") or limits[0])
                cached = (
                    _read_integer_field(statistics, f"{prefix}{lru_list}_file") or 0
                    for lru_list in ("active", "inactive")
                )
                available.append(limit - (_read_integer_field(directory / usage_name, "") or 0) + sum(cached))
    if (
        sys.platform == "linux"
        and (address_limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY
    ):
        available.append(address_limit - 1024 * (_read_integer_field(Path("/proc/self/status"), "VmSize:") or 0))
    return max(0, min(available))  # usage can exceed memory.high


def _get_system_available_memory() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: struct size, total bytes, available bytes
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[2])
    kilobytes = _read_integer_field(Path("/proc/meminfo"), "MemAvailable:")  # None on macOS, which swaps instead
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if kilobytes is None else 1024 * kilobytes


@functools.lru_cache(maxsize=1)
def _read_cpu_limit(timestamp: int) -> int | None:
    """Return the lowest CPU quota, in cores. `timestamp`, in seconds, is only the cache key."""
    quotas = (_read_cgroup_integers(path, *names) for path in _get_cgroup_directories() for names in CGROUP_CPU_FILES)
    return min((math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2), default=None)


def _get_cgroup_directories() -> tuple[Path, ...]:
    """Return the directories of this process's CPU and memory cgroups, and of their visible ancestors."""
    directories = _resolve_cgroups(PROCESS_DIRECTORY, _read_text(PROCESS_DIRECTORY / "cgroup"))
    return directories or (CGROUP, CGROUP / "cpu", CGROUP / "memory")


@functools.lru_cache(maxsize=1)  # mountinfo can have thousands of lines
def _resolve_cgroups(process_directory: Path, memberships: str) -> tuple[Path, ...]:
    cgroup_paths = {
        controller: PurePosixPath(path)
        for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", memberships, re.MULTILINE)
        for controller in controllers.split(",")  # "" in version 2
    }
    directories = []
    for root, mount_point, file_system, options in CGROUP_MOUNT.findall(_read_text(process_directory / "mountinfo")):
        controllers = {""} if file_system == "cgroup2" else {"cpu", "memory"} & set(options.split(","))
        for controller in controllers & cgroup_paths.keys():
            mount = Path(_unescape_path(mount_point))
            if path := _locate_cgroup(cgroup_paths[controller], PurePosixPath(_unescape_path(root)), mount):
                directories += [mount / ancestor for ancestor in (path, *path.parents)]
    return tuple(dict.fromkeys(directories))


def _locate_cgroup(path: PurePosixPath, root: PurePosixPath, mount: Path) -> PurePosixPath | None:
    """Return the cgroup `path` relative to `mount`, which exposes the subtree `root`, or None if it is outside."""
    if path.is_relative_to(root):
        return None if ".." in (relative_path := path.relative_to(root)).parts else relative_path
    if root.name == ".." and ".." not in path.parts:
        # Mounted outside the cgroup namespace, which hides the ancestors' names: search by process id.
        for directory in mount.glob("*/" * root.parts.count("..")):
            candidate = directory / path.relative_to("/")
            if str(os.getpid()) in _read_text(candidate / "cgroup.procs").split():
                return PurePosixPath(candidate.relative_to(mount).as_posix())
    return None


def _unescape_path(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text)


def _read_text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _read_integer_field(path: Path, name: str) -> int | None:
    match = re.search(rf"^{name}\s*(\d+)", _read_text(path), re.MULTILINE)
    return int(match[1]) if match else None


def _read_cgroup_integers(root: Path, *names: str) -> tuple[int, ...]:
    """Return the integers in the files `names` under `root`; none if they are absent or hold "max" or -1 (no limit)."""
    tokens = [token for name in names for token in _read_text(root / name).split()]
    return tuple(map(int, tokens)) if all(token.isdigit() for token in tokens) else ()
