"""Prefixes each line of a driver's stderr with a marker byte.

A pod's log merges stdout and stderr. The marker lets `sparkish submit` and `sparkish logs` separate them.
"""

import io
import sys
from typing import Any

# `sparkish submit` sets this environment variable in the pods, to enable the marker.
MARK_STDERR_VARIABLE = "SPARKISH_MARK_STDERR"
# The ASCII unit separator, which terminals do not display.
STDERR_MARKER = b"\x1f"


class _LineMarkingFile(io.FileIO):
    """Writes `STDERR_MARKER` before the first byte of each line. A line may span several writes."""

    _is_at_line_start = True

    def write(self, data: Any) -> int:
        lines = io.BytesIO(data).readlines()
        for line in lines:
            unwritten = STDERR_MARKER + line if self._is_at_line_start else line
            self._is_at_line_start = line.endswith(b"\n")
            while unwritten:
                unwritten = unwritten[super().write(unwritten) :]
        return sum(map(len, lines))


def install_stderr_marker() -> None:
    """Replace `sys.stderr` with an unbuffered stream that marks each line."""
    file = _LineMarkingFile(sys.stderr.fileno(), "w", closefd=False)
    sys.stderr = io.TextIOWrapper(file, sys.stderr.encoding, "backslashreplace", write_through=True)
