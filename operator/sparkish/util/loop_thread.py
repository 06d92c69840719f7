"""Runs an asyncio event loop on a background thread."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")


class LoopThread:
    """A daemon thread called `name`, which runs `loop` from construction until `stop`."""

    def __init__(self, name: str) -> None:
        self.loop: asyncio.AbstractEventLoop = uvloop.new_event_loop()
        self._owner_pid = os.getpid()
        self._thread = threading.Thread(target=self.loop.run_forever, name=name, daemon=True)
        self._thread.start()

    def call_soon(self, callback: Callable[..., object], *arguments: object) -> None:
        """Schedule `callback(*arguments)` on the loop, from any thread.

        Do nothing once the loop has stopped, or in a forked child process, where the thread does not exist.
        """
        if os.getpid() == self._owner_pid:
            with suppress(RuntimeError):
                self.loop.call_soon_threadsafe(callback, *arguments)

    def run_coroutine(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine` on the loop and return its result. Call this from another thread."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self.loop)
        try:
            return future.result()
        finally:
            # The wait may have been interrupted, as by KeyboardInterrupt.
            future.cancel()

    def stop(self) -> None:
        """Cancel the loop's tasks, join the thread and close the loop. Call this from another thread."""
        self.run_coroutine(_cancel_other_tasks())
        self.call_soon(self.loop.stop)
        self._thread.join()
        self.loop.close()


async def _cancel_other_tasks() -> None:
    other_tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in other_tasks:
        task.cancel()
    await asyncio.gather(*other_tasks, return_exceptions=True)
