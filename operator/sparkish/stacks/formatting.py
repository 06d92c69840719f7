"""Formats stacks as text, for a terminal and for the error of a task that timed out."""

from collections.abc import Iterator

from sparkish.model.stacks import ProcessStacks

# Starts each line of a frame of the user's code.
USER_FRAME_MARKER = "> "


def format_stacks(stacks: ProcessStacks) -> Iterator[str]:
    """Yield the lines that describe `stacks`."""
    if stacks.error is not None:
        yield f"No stack. {stacks.error}"
    if stacks.is_gil_held:
        yield "A thread is in C code that holds the GIL."
    for thread in stacks.threads:
        others = f" and {thread.thread_count - 1} more" if thread.thread_count > 1 else ""
        yield f"Thread {thread.name}{others} (most recent call last):"
        for frame in thread.frames:
            prefix = USER_FRAME_MARKER if frame.origin == "user" else "  "
            if frame.origin == "omitted":
                yield f"{prefix}{frame.function}"
            else:
                yield f'{prefix}File "{frame.path}", line {frame.line_number}, in {frame.function}'
            if frame.source:
                yield f"{prefix}  {frame.source}"
