"""Formats durations, byte sizes and counts for the console, the web view and the command line."""


def format_duration(seconds: float) -> str:
    """Return the same text as `formatDuration` in the web view's formatting.js."""
    if seconds < 0.001:
        return f"{seconds * 1e6:.0f} µs"
    if seconds < 0.01:
        return f"{seconds * 1000:.1f} ms"
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, remaining_seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {remaining_seconds} s"
    return f"{minutes // 60} h {minutes % 60} min"


def format_bytes(byte_count: float) -> str:
    size = byte_count
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def format_first_line(text: str, max_length: int = 500) -> str:
    """Return the first line of `text`. An ellipsis replaces the end of a line longer than `max_length`."""
    line = text.partition("\n")[0]
    return line if len(line) <= max_length else f"{line[: max_length - 1]}…"


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`, such as `1 task` or `1,200 tasks`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
