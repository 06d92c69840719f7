"""Reduces raw stacks to what a user reads: the user's frames with their source, and few of the engine's."""

import itertools
import linecache
import re
import sysconfig

from msgspec.structs import replace

from sparkish.model.stacks import Frame, FrameOrigin, ThreadStack
from sparkish.stacks import reporter

_MAX_THREAD_STACKS = 20
_MAX_FRAMES = 40
_MAX_TEXT_LENGTH = 300
_PACKAGE_PREFIX = reporter.__file__.removesuffix("stacks/reporter.py")
_ENGINE_PATH_PATTERN = re.compile(
    rf"{re.escape(_PACKAGE_PREFIX)}|.*/(sparkish_agent|pyspark/sql/connect)/|<frozen runpy>|.*/bin/sparkish$"
)
# `packages` is where `launch.pip` installs a pod's requirements.
_LIBRARY_PATH_PATTERN = re.compile(
    rf"{re.escape(sysconfig.get_path('stdlib'))}/|.*/(site-|dist-|sparkish/)packages/|<frozen "
)


def summarize_threads(raw_threads: list[reporter.RawThread], *, is_driver: bool) -> list[ThreadStack]:
    """Group equal stacks, and list those with user frames first.

    The first of `raw_threads` is the main thread. The engine's other threads in a driver are omitted.
    """
    stacks: dict[tuple[Frame, ...], ThreadStack] = {}
    for index, (name, raw_frames) in enumerate(raw_threads):
        frames = [
            Frame(path[-_MAX_TEXT_LENGTH:], line_number, function[:_MAX_TEXT_LENGTH], _classify_path(path))
            for path, line_number, function in raw_frames
        ]
        origins = {frame.origin for frame in frames}
        is_reporter = bool(frames) and frames[0].path == reporter.__file__
        # An idle event loop has no frame of the engine.
        is_engine_thread = ("engine" in origins or name.startswith("sparkish-")) and "user" not in origins
        if frames and not is_reporter and not (is_driver and index > 0 and is_engine_thread):
            stack = stacks.setdefault(tuple(frames), ThreadStack(name[:_MAX_TEXT_LENGTH], frames, 0))
            stack.thread_count += 1
    ordered_stacks = sorted(
        stacks.values(), key=lambda stack: all(frame.origin != "user" for frame in stack.frames)
    )
    for stack in ordered_stacks:
        stack.frames = _shorten_frames(stack.frames)
    omitted_count = sum(stack.thread_count for stack in ordered_stacks[_MAX_THREAD_STACKS:])
    omitted_stacks = [ThreadStack("(omitted)", [], omitted_count)] if omitted_count else []
    return add_source_lines(ordered_stacks[:_MAX_THREAD_STACKS]) + omitted_stacks


def add_source_lines(stacks: list[ThreadStack]) -> list[ThreadStack]:
    """Return `stacks` with the source of each user frame that lacks it, if this process can read the file."""

    def add_source(frame: Frame) -> Frame:
        if frame.origin != "user" or frame.source:
            return frame
        source = linecache.getline(frame.path, frame.line_number).strip()
        return replace(frame, source=source[:_MAX_TEXT_LENGTH].encode(errors="replace").decode())

    return [replace(stack, frames=list(map(add_source, stack.frames))) for stack in stacks]


def _classify_path(path: str) -> FrameOrigin:
    if _ENGINE_PATH_PATTERN.match(path):
        return "engine"
    return "library" if _LIBRARY_PATH_PATTERN.match(path) else "user"


def _shorten_frames(frames: list[Frame]) -> list[Frame]:
    """Drop what precedes the first user frame, and keep the ends of each later run of the engine's frames."""
    user_indices = [index for index, frame in enumerate(frames) if frame.origin == "user"]
    # Without a user frame, those of the engine tell what the thread waits for.
    start_index, end_length = (user_indices[0], 1) if user_indices else (0, 4)
    runs = itertools.groupby(frames[start_index:], key=lambda frame: frame.origin == "engine")
    frames = [
        frame
        for is_engine, run in runs
        for frame in (_omit_middle(list(run), end_length) if is_engine else run)
    ]
    return _omit_middle(frames, _MAX_FRAMES // 2)


def _omit_middle(frames: list[Frame], end_length: int) -> list[Frame]:
    omitted_count = len(frames) - 2 * end_length
    if omitted_count <= 1:
        return frames
    placeholder = Frame("", 0, f"... {omitted_count} frames", "omitted")
    return [*frames[:end_length], placeholder, *frames[-end_length:]]
