"""Finding a container's memory cgroup, and reading its unreclaimable usage under cgroup v1 and v2."""

import pytest

from sparkish.usage.cgroup import MemoryCgroup, MemoryUsage, find_memory_cgroup

V2_FILES = {
    "memory.max": "10000\n",
    "memory.stat": (
        "anon 1500\nfile 8000\nkernel 460\nkernel_stack 10\npagetables 20\nsec_pagetables 0\nsock 30\n"
        "shmem 200\nfile_dirty 3000\ninactive_anon 700\nactive_anon 500\ninactive_file 5000\n"
        "active_file 3300\nunevictable 4\nslab_reclaimable 399\nslab_unreclaimable 1\n"
        "workingset_activate_anon 77\n"
    ),
}
V1_FILES = {
    "memory.limit_in_bytes": "10000\n",
    "memory.stat": (
        "cache 8000\nrss 1500\nshmem 200\ninactive_anon 700\nactive_anon 500\nunevictable 4\n"
        "total_cache 8000\ntotal_rss 1500\ntotal_shmem 200\ntotal_inactive_anon 700\n"
        "total_active_anon 500\ntotal_inactive_file 5000\ntotal_active_file 3300\ntotal_unevictable 4\n"
    ),
}


def write_files(directory, files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (directory / name).write_text(text)
    return str(directory)


@pytest.mark.parametrize(("files", "used_bytes"), [(V2_FILES, 1265), (V1_FILES, 1204)])
def test_usage_includes_tmpfs_and_excludes_reclaimable_memory(tmp_path, files, used_bytes):
    assert MemoryCgroup(write_files(tmp_path, files)).read_usage() == MemoryUsage(10000, used_bytes, 200)


def test_changed_limit_is_read(tmp_path):
    cgroup = MemoryCgroup(write_files(tmp_path, V2_FILES))
    assert cgroup.read_usage().limit_bytes == 10000
    write_files(tmp_path, {"memory.max": "max\n"})
    assert cgroup.read_usage().available_bytes > 1 << 60


@pytest.mark.parametrize(
    ("membership", "directory", "files"),
    [
        ("0::/\n", "", V2_FILES),
        ("0::/kubepods/pod1/abc\n", "kubepods/pod1/abc", V2_FILES),
        ("5:cpu,cpuacct:/kubepods/abc\n4:memory:/kubepods/abc\n0::/\n", "memory", V1_FILES),
        ("0::/\n4:memory:/kubepods/cri:abc\n", "memory/kubepods/cri:abc", V1_FILES),
    ],
)
def test_cgroup_is_found_with_and_without_a_cgroup_namespace(tmp_path, membership, directory, files):
    write_files(tmp_path, {"membership": membership})
    arguments = str(tmp_path / "cgroup"), str(tmp_path / "membership")
    assert find_memory_cgroup(*arguments) is None
    expected_directory = write_files(tmp_path / "cgroup" / directory, files)
    assert find_memory_cgroup(*arguments) == expected_directory
