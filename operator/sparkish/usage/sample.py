"""The interface between a `UsageMeter` and the source of its CPU and memory measurements."""

from typing import NamedTuple, Protocol


class Sample(NamedTuple):
    # Cumulative.
    cpu_seconds: float
    # The highest unreclaimable memory since the previous sample.
    peak_memory_bytes: int
    # The highest that any one of the live processes has had.
    peak_process_bytes: int
    memory_limit_bytes: int | None = None
    # Whether the kernel has killed a process for lack of memory.
    is_out_of_memory: bool = False


class SampleSource(Protocol):
    def read_sample(self) -> Sample: ...
