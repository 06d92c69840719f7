"""Prints a driver's log from the history, completed by its archive if the history lacks the end."""

import io
from collections import deque

from sparkish.cli.history.reader import StoredAttempt
from sparkish.cli.kube.terminal import Terminal
from sparkish.controller.types.archived_log import TIMESTAMP_PATTERN, ArchivedLog

# This many last lines of the history locate its end in the archive.
_OVERLAP_LINE_COUNT = 5


def print_stored_log(attempt: StoredAttempt, terminal: Terminal, archive: ArchivedLog | None = None) -> bool:
    """Print the log of `attempt`, and return whether it is known to be complete. Raise HistoryError."""
    # Read first: a record with an end implies that the log which is listed after it is complete.
    record = attempt.read_record()
    last_lines: deque[bytes] = deque(maxlen=_OVERLAP_LINE_COUNT)
    has_gap = False
    for line in attempt.iter_log_lines():
        if line is None:
            has_gap = True
            terminal.print_message("Lines are missing here: a segment of the log has expired or was deleted.")
        else:
            terminal.print_log_line(line)
            last_lines.append(line)
    if record and record.exit_code is not None:
        if record.exit_code < 0:
            terminal.print_message(f"{record.message}.")
        return not has_gap
    if archive:
        _print_archive_after(archive, list(last_lines), terminal)
    elif record:
        terminal.print_message(
            "The history has no end for this attempt. It is still running, or it was lost with its container "
            "or node, or its uploads failed: the last lines may be missing."
        )
    else:
        terminal.print_message("The record of this attempt has expired or was deleted, as its log may have.")
    return False


def _print_archive_after(archive: ArchivedLog, last_lines: list[bytes], terminal: Terminal) -> None:
    """Print the lines of `archive` after the first occurrence of `last_lines`, or else all of them."""
    entries = io.BytesIO(archive.content)
    lines = [entry[match.end() :] for entry in entries if (match := TIMESTAMP_PATTERN.match(entry))]
    overlap_ends = (
        end_index
        for end_index in range(len(last_lines), len(lines) + 1)
        if lines[end_index - len(last_lines) : end_index] == last_lines
    )
    start_index = next(overlap_ends, 0)
    if not start_index:
        terminal.print_message("Lines may be missing or repeated here: the rest is from the log's archive.")
    for line in lines[start_index:]:
        terminal.print_log_line(line)
