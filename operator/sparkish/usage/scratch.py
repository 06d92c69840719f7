"""Measures the disk space of a scratch directory."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice


def iterate_file_sizes(root: str, excluded_prefixes: tuple[str, ...]) -> Iterator[int]:
    """Yield the disk space of each file under `root`, and 0 for each directory.

    A directory whose path starts with one of `excluded_prefixes` is skipped. A file counts once, even if it
    has several hard links or is renamed during the walk.
    """
    seen_inodes: set[int] = set()
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = [
            name for name in subdirectories if not f"{directory}/{name}".startswith(excluded_prefixes)
        ]
        yield 0
        for name in names:
            with suppress(OSError):  # A task may delete the file or restrict its directory meanwhile.
                status = os.lstat(f"{directory}/{name}")
                yield 0 if status.st_ino in seen_inodes else status.st_blocks * 512
                seen_inodes.add(status.st_ino)


class ScratchScanner:
    """Scans the files under `root` repeatedly, a bounded number per call.

    `pop_excluded_peak` returns the peak size of the excluded directories since its previous call.
    """

    def __init__(
        self, root: str, excluded_prefixes: tuple[str, ...] = (), pop_excluded_peak: Callable[[], int] = int
    ) -> None:
        self._root = root
        self._excluded_prefixes = excluded_prefixes
        self._pop_excluded_peak = pop_excluded_peak
        # The rest of the current scan, and the size of the files that it has passed.
        self._sizes: Iterator[int] | None = None
        self._partial_bytes = 0
        self._last_total_bytes = 0

    def measure_bytes(self, max_file_count: int) -> int:
        """Continue the scan for up to `max_file_count` files, and return the best known total size."""
        if self._sizes is None:
            self._sizes, self._partial_bytes = iterate_file_sizes(self._root, self._excluded_prefixes), 0
        sizes = list(islice(self._sizes, max_file_count))
        self._partial_bytes += sum(sizes)
        if len(sizes) < max_file_count:
            self._sizes, self._last_total_bytes = None, self._partial_bytes
        return max(self._partial_bytes, self._last_total_bytes) + self._pop_excluded_peak()
