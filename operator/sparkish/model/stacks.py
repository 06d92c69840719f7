"""The Python stacks of a driver and its running tasks. The field names are the JSON of `/stacks.json`."""

from typing import Literal

from msgspec import Struct

STACKS_PATH = "/stacks.json"
# A request must have this header. A browser does not let another site send it without a CORS preflight.
STACKS_HEADER = "Sparkish-Stacks"

# Whose code a frame runs. "omitted" stands for frames that a long stack does not list.
FrameOrigin = Literal["user", "library", "engine", "omitted"]


class Frame(Struct, frozen=True):
    path: str
    line_number: int
    function: str
    origin: FrameOrigin
    # The text of the line, for a frame of the user's code whose file is readable.
    source: str = ""


class ThreadStack(Struct):
    """The stack that `thread_count` threads have in common. `name` is that of the first of them."""

    name: str
    # Outermost first, as in a traceback.
    frames: list[Frame]
    thread_count: int = 1


class ProcessStacks(Struct):
    threads: list[ThreadStack] = []
    # True if no other thread could run, because one was in C code that does not release the GIL.
    is_gil_held: bool = False
    # Why there are no `threads`, as a sentence.
    error: str | None = None


class RunningTask(Struct, frozen=True):
    """A task attempt in a slot. It does not change while the task runs, and is also part of `Progress`."""

    task_id: int
    stage_id: int
    # The name of the stage, such as `collect at job.py:3`.
    call_site: str
    partition: int
    # Starts at 1.
    attempt: int
    executor_id: str
    host: str
    start_unix_time: float


class TaskStacks(Struct):
    task: RunningTask
    elapsed_seconds: float
    stacks: ProcessStacks


class AppStacks(Struct):
    driver: ProcessStacks
    # The longest-running tasks, longest first.
    tasks: list[TaskStacks] = []
    running_task_count: int = 0
    app_uid: str = ""
