"""CPU and memory limits, on fake /proc and cgroup directory trees."""

import os
import sys
import types

import pytest

import recfast as rf
from recfast.runtime import resources

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups")
V2_LIMITS = {"cpu.max": "100000 100000", "memory.max": 10**9}
V1_CPU_LIMIT = {"cpu.cfs_quota_us": 50_000, "cpu.cfs_period_us": 100_000}
V1_MEMORY_LIMIT = {"memory.limit_in_bytes": 10**9}
SYSTEM_MEMORY = 64 * 10**9


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Mock a host with 8 cores and 64 GB, whose cgroup files and clock the test controls."""
    base = tmp_path / "mount point"

    def write_files(directory, files):
        (base / directory).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (base / directory / name).write_text(f"{content}\n")

    def mount(memberships, *mounts):
        lines = ["20 1 8:1 / / rw - ext4 /dev/sda1 rw"]
        for root, directory, controllers in mounts:
            mount_point = str(base / directory).replace(" ", r"\040")
            file_system = "cgroup" if controllers else "cgroup2"
            lines.append(f"30 20 0:26 {root} {mount_point} rw shared:4 - {file_system} cgroup rw,{controllers}")
        write_files("proc", {"cgroup": memberships, "mountinfo": "\n".join(lines)})

    fake = types.SimpleNamespace(write_files=write_files, mount=mount, timestamp=0.0)
    monkeypatch.delenv("RECFAST_THREADS", raising=False)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.setattr(resources, "PROCESS_DIRECTORY", base / "proc")
    monkeypatch.setattr(resources, "CGROUP", base / "default")
    monkeypatch.setattr(resources, "_get_system_available_memory", lambda: SYSTEM_MEMORY)
    monkeypatch.setattr(resources, "time", types.SimpleNamespace(monotonic=lambda: fake.timestamp))
    resources._read_cpu_limit.cache_clear()
    yield fake
    resources._read_cpu_limit.cache_clear()


def get_limits():
    return rf.default_threads(), resources.get_available_memory()


@pytest.mark.parametrize(
    ("directory", "files", "expected"),
    [
        ("", {}, 8),
        ("", {"cpu.max": "max 100000"}, 8),
        ("", {"cpu.max": "250000 100000"}, 3),
        ("", {"cpu.max": "1600000 100000"}, 8),
        ("cpu", V1_CPU_LIMIT, 1),
        ("cpu", V1_CPU_LIMIT | {"cpu.cfs_quota_us": -1}, 8),
    ],
)
def test_the_default_mount_point_is_used_without_proc(cgroups, directory, files, expected):
    cgroups.write_files(f"default/{directory}", files)
    assert rf.default_threads() == expected


@pytest.mark.parametrize("limited_directory", ["v2", "v2/a", "v2/a/b:c"])
def test_the_lowest_limit_among_the_ancestors_applies(cgroups, limited_directory):
    cgroups.mount("0::/a/b:c", ("/", "v2", ""))
    for directory in ("v2", "v2/a", "v2/a/b:c"):
        cgroups.write_files(directory, {"cpu.max": "400000 100000", "memory.max": 4 * 10**9, "memory.high": "max"})
    cgroups.write_files("v2/sibling", {"memory.max": 1})
    cgroups.write_files(limited_directory, V2_LIMITS)
    assert get_limits() == (1, 10**9)


@pytest.mark.parametrize(
    ("path", "root", "directory"),
    [
        ("/", "/", ""),
        ("/pod/job", "/pod", "job"),
        (r"/a\x2db/job", r"/a\134x2db", "job"),
        ("/job", "/../..", "pods/pod/job"),
    ],
    ids=["namespace", "bind mount", "escaped root", "mounted outside the namespace"],
)
def test_the_cgroup_is_resolved_against_the_mount_root(cgroups, path, root, directory):
    cgroups.mount(f"0::{path}", (root, "v2", ""))
    cgroups.write_files("v2/pods/other/job", {"memory.max": 1, "cgroup.procs": f"{os.getpid()}0"})
    cgroups.write_files(f"v2/{directory}", V2_LIMITS | {"cgroup.procs": os.getpid()})
    assert get_limits() == (1, 10**9)


@pytest.mark.parametrize(("path", "root"), [("/pod2", "/pod"), ("/../other", "/")])
def test_a_mount_of_another_subtree_is_ignored(cgroups, path, root):
    cgroups.mount(f"0::{path}", (root, "v2", ""))
    cgroups.write_files("v2", V2_LIMITS)
    assert get_limits() == (8, SYSTEM_MEMORY)


def test_version_1_controllers_have_separate_paths(cgroups):
    mounts = ("/", "cpu", "cpu,cpuacct"), ("/", "memory", "memory"), ("/", "cpuset", "cpuset"), ("/", "v2", "")
    cgroups.mount("4:memory:/slurm/job/step\n3:cpuset:/\n2:cpu,cpuacct:/user/job\n0::/", *mounts)
    cgroups.write_files("cpu/user", V1_CPU_LIMIT)
    cgroups.write_files("memory/slurm/job", V1_MEMORY_LIMIT)
    cgroups.write_files("memory/slurm/job/step", {"memory.limit_in_bytes": 2**63 - 4096})
    cgroups.write_files("memory/user", {"memory.limit_in_bytes": 1})
    assert get_limits() == (1, 10**9)


def test_a_hybrid_hierarchy_combines_both_versions(cgroups):
    cgroups.mount("2:cpu:/a\n0::/b", ("/", "cpu", "cpu"), ("/", "v2", ""))
    cgroups.write_files("cpu/a", V1_CPU_LIMIT)
    cgroups.write_files("v2/b", {"memory.max": 10**9})
    assert get_limits() == (1, 10**9)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"memory.max": 900, "memory.high": 700, "memory.current": 100}, 600),
        ({"memory.max": "max", "memory.high": 700, "memory.current": 800}, 0),
        ({"memory.max": 900, "memory.current": 800, "memory.stat": "inactive_file 20\nactive_file 3"}, 123),
        ({"memory.limit_in_bytes": 900, "memory.usage_in_bytes": 800, "memory.stat": "total_active_file 3"}, 103),
        ({"memory.limit_in_bytes": 900, "memory.stat": "hierarchical_memory_limit 500"}, 500),
    ],
)
def test_available_memory_is_the_limit_minus_unreclaimable_usage(cgroups, files, expected):
    cgroups.mount("0::/a/b", ("/", "v2", ""))
    cgroups.write_files("v2/a", files)
    assert resources.get_available_memory() == expected


def test_a_container_memory_limit_is_respected(cgroups):
    cgroups.write_files("default", {"memory.max": 10**8})
    with pytest.raises(rf.LimitError, match=r"would take 0\.8 GB, but only 0\.1 GB is available"):
        rf.LCG().random(10**8)


@pytest.mark.parametrize("new_path", ["/a", "/b"], ids=["resized", "moved"])
def test_the_cpu_limit_is_cached_for_at_most_a_second(cgroups, new_path):
    cgroups.mount("0::/a", ("/", "v2", ""))
    cgroups.write_files("v2/a", V2_LIMITS)
    assert get_limits() == (1, 10**9)
    cgroups.mount(f"0::{new_path}", ("/", "v2", ""))
    cgroups.write_files(f"v2{new_path}", {"cpu.max": "300000 100000", "memory.max": 3 * 10**9})
    assert get_limits() == (1, 3 * 10**9)
    cgroups.timestamp += 1
    assert get_limits() == (3, 3 * 10**9)
