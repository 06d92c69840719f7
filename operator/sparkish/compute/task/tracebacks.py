"""Formats exceptions for users: removes the engine's frames, and names the line of user code that raised."""

import os
import re
import traceback
from types import TracebackType

_ENGINE_PACKAGES = ("sparkish.", "sparkish_agent.", "runpy.", "pyspark.sql.connect.")
_MAX_MESSAGE_LENGTH = 1000
# The message of a UDF's error ends with the summary of the UDF's exception, and then its traceback.
_EMBEDDED_TRACEBACK_PATTERN = re.compile(r"(, line \d+\)) Traceback \(most recent call last\):")


def strip_engine_frames(trace: TracebackType | None) -> TracebackType | None:
    """Return a copy of `trace` without the frames of `_ENGINE_PACKAGES`, or None if no frame remains."""
    stripped = None
    entries = []
    is_engine_frame = False
    while trace is not None:
        module_name = str(trace.tb_frame.f_globals.get("__name__"))
        # A frame of `contextlib` belongs to its caller.
        if module_name != "contextlib":
            is_engine_frame = f"{module_name}.".startswith(_ENGINE_PACKAGES)
        if not is_engine_frame:
            entries.append(trace)
        trace = trace.tb_next
    for entry in reversed(entries):
        stripped = TracebackType(stripped, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return stripped


def summarize_exception(error: BaseException) -> str:
    """Return a one-line summary of `error`, such as `ValueError: bad row (job.py, line 7)`."""
    import sysconfig

    try:
        message = " ".join(str(error)[:_MAX_MESSAGE_LENGTH].split())
    except Exception:
        message = "(its __str__ raised an exception)"
    summary = f"{type(error).__name__}: {message}" if message else type(error).__name__
    if match := _EMBEDDED_TRACEBACK_PATTERN.search(summary):
        return escape_surrogates(summary[: match.end(1)])
    frames = list(traceback.walk_tb(strip_engine_frames(error.__traceback__)))
    library_prefixes = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen")
    user_frames = [
        entry for entry in frames if not entry[0].f_code.co_filename.startswith(library_prefixes)
    ] or frames
    if user_frames:
        frame, line_number = user_frames[-1]
        summary += f" ({os.path.basename(frame.f_code.co_filename)}, line {line_number})"
    return escape_surrogates(summary)


def escape_surrogates(text: str) -> str:
    """Escape lone surrogates, which undecodable file names contain and UTF-8 cannot encode."""
    return text.encode(errors="backslashreplace").decode()
