"""Memory and CPU time of this process and its descendants, read from Linux's /proc."""

import os


def _read_proc_file(pid, name):
    """Return the contents of `/proc/PID/NAME`, or an empty string if the process has exited."""
    try:
        with open(f"/proc/{pid}/{name}") as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def _read_stat_fields(pid):
    """Return the fields after the command name. Index 1 is `ppid`, 11 is `utime` and 12 is `stime`."""
    return _read_proc_file(pid, "stat").rpartition(")")[2].split()


def _read_mib(pid, name, field):
    lines = _read_proc_file(pid, name).splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def list_all_processes():
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def _read_parent_pids():
    return {pid: int(fields[1]) for pid in list_all_processes() if (fields := _read_stat_fields(pid))}


def list_process_tree(root_pid=None):
    """Return `root_pid`, which defaults to this process, followed by the ids of its descendants."""
    parents = _read_parent_pids()
    tree = [root_pid or os.getpid()]
    for pid in tree:
        tree += [child for child, parent in parents.items() if parent == pid]
    return tree


def read_pss_mib(pids):
    """Return the total proportional set size of `pids`."""
    return sum(_read_mib(pid, "smaps_rollup", "Pss:") for pid in pids)


def read_cpu_seconds(pids):
    ticks = sum(int(field) for pid in pids for field in _read_stat_fields(pid)[11:13])
    return ticks / os.sysconf("SC_CLK_TCK")


def reset_peak_memory():
    """Reset the peak resident size of each process in the tree, by writing 5 to its `clear_refs`."""
    for pid in list_process_tree():
        try:
            with open(f"/proc/{pid}/clear_refs", "w") as file:
                file.write("5")
        except (FileNotFoundError, ProcessLookupError):
            continue


def read_peak_mib():
    """Return the driver's peak resident size, followed by the sum of the peaks in each child's tree."""
    driver_pid = os.getpid()
    trees = [list_process_tree(pid) for pid, parent in _read_parent_pids().items() if parent == driver_pid]
    return [sum(_read_mib(pid, "status", "VmHWM:") for pid in tree) for tree in [[driver_pid], *trees]]
