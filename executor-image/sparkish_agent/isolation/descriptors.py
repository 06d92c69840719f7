"""Protects a worker's own descriptors, and restores its standard descriptors and working directory."""

import fcntl
import os
import resource
import sys

from sparkish.util.standard_descriptors import reserve_standard_descriptors

# Below FD_SETSIZE, so that the descriptor table stays small.
_MAX_DESCRIPTOR = 1024
_RESERVED_COUNT = 16
_SENTINEL_OFFSET = 0x5A5A5A
# O_PATH needs no read permission. macOS lacks it.
_DIRECTORY_FLAGS = getattr(os, "O_PATH", os.O_RDONLY)


def _copy_descriptor(descriptor: int) -> int:
    """Return a duplicate with a high number, which `open` does not reuse if a task closes it."""
    limit = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], _MAX_DESCRIPTOR)
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, limit - _RESERVED_COUNT)


def move_descriptor(descriptor: int) -> int:
    """Move `descriptor` to a high number, and return that number."""
    copy = _copy_descriptor(descriptor)
    os.close(descriptor)
    return copy


class SavedDescriptors:
    """Copies of the standard descriptors and the working directory, and a sentinel for `os.closerange`."""

    def __init__(self) -> None:
        reserve_standard_descriptors()
        self._stdin, self._stdout, self._stderr = map(_copy_descriptor, range(3))
        self._directory = move_descriptor(os.open(".", _DIRECTORY_FLAGS))
        # The lowest free number, so `os.closerange` includes it. Its offset identifies it after a reuse.
        self._sentinel = os.open(sys.executable, os.O_RDONLY)
        os.lseek(self._sentinel, _SENTINEL_OFFSET, os.SEEK_SET)

    def is_sentinel_open(self) -> bool:
        """Return False if a task closed descriptors that it did not open."""
        try:
            return os.lseek(self._sentinel, 0, os.SEEK_CUR) == _SENTINEL_OFFSET
        except OSError:
            return False

    def save_directory(self) -> None:
        """Make the current working directory the one that is restored."""
        directory = os.open(".", _DIRECTORY_FLAGS)
        os.dup2(directory, self._directory, inheritable=False)
        os.close(directory)

    def restore_output_and_directory(self) -> None:
        """Restore unconditionally: that takes fewer system calls than a comparison."""
        os.dup2(self._stdout, 1)
        os.dup2(self._stderr, 2)
        os.fchdir(self._directory)

    def restore_input(self) -> None:
        os.dup2(self._stdin, 0)


def is_standard_descriptor_reused() -> bool:
    """Return True if a file object owns descriptor 0, 1 or 2. Python opens files as non-inheritable."""
    try:
        return not all(map(os.get_inheritable, range(3)))
    except OSError:
        reserve_standard_descriptors()
        return is_standard_descriptor_reused()
