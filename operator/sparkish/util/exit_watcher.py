"""Finds out how the main program ended, for a process that no launcher of Sparkish has started.

Python gives an exit hook neither the exit code nor the exception. `sys.last_value` is not enough, because
pytest and notebooks set it for exceptions that they handle. This module retains the main thread's outermost
frame, which shows a normal return and identifies an uncaught exception, and wraps `sys.exit` and `exit`.

A `SystemExit` that bypasses the wrappers leaves the result unknown. `raise SystemExit(1)` does, and so does
`sys.exit(main())` if `main` installs them, because `sys.exit` is looked up first.
"""

import atexit
import opcode
import sys
import threading
from _sitebuiltins import Quitter
from collections.abc import Callable
from types import FrameType
from typing import Any

_MAIN_FRAME_NAMES = {("__main__", "<module>"), ("runpy", "_run_module_as_main")}

# A program may have imported the original function, which pickle finds by its `__module__` and `__name__`.
exit = sys.exit

_main_frame: FrameType | None = None
_final_exit: SystemExit | None = None


class _ExitMarker:
    """An attribute of a `SystemExit`, which is freed with it.

    If no Python frame is on the stack then, the interpreter itself has handled the exception, and exits.
    """

    def __init__(self, code: object) -> None:
        self._code = code

    def __del__(self) -> None:
        global _final_exit
        if _main_frame is not None and _final_exit is None and sys._getframe().f_back is None:
            _final_exit = SystemExit(self._code)


def install_exit_watcher() -> None:
    """Start watching, unless this process has already started, or is a prompt or a notebook. Idempotent."""
    global _main_frame, exit
    if _main_frame is not None or hasattr(sys, "ps1"):
        return
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None and frame.f_back is not None:
        frame = frame.f_back
    if frame is None or (frame.f_globals.get("__name__"), frame.f_code.co_name) not in _MAIN_FRAME_NAMES:
        return
    _main_frame = frame
    atexit.register(_release_main_frame)
    # A replacement, such as a mock, stays in place.
    if getattr(sys.exit, "__self__", None) is sys:
        exit = sys.exit
        exit.__module__ = __name__
        sys.exit = _wrap_exit_function(exit)
    Quitter.__call__ = _wrap_exit_function(Quitter.__call__)  # type: ignore[method-assign]


def mark_exit(system_exit: SystemExit) -> None:
    """Make `get_exit_exception` return the code of `system_exit`, if that goes on to end the process."""
    if _main_frame is not None and threading.current_thread() is threading.main_thread():
        vars(system_exit)["_sparkish_marker"] = _ExitMarker(system_exit.code)


def get_exit_exception() -> BaseException | None:
    """Return the exception that ended the main program, which is `SystemExit(0)` after a normal return.

    Return None if the program is still running, or if its result is unknown.
    """
    frame = _main_frame
    # With `python -i`, the program continues at a prompt after its outermost frame has returned.
    if _final_exit is not None or frame is None or hasattr(sys, "ps1"):
        return _final_exit
    if opcode.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN_"):
        return SystemExit(0)
    trace = getattr(sys, "last_traceback", None)
    return sys.last_value if trace is not None and trace.tb_frame is frame else None


def _wrap_exit_function(function: Callable[..., Any]) -> Callable[..., Any]:
    def exit_program(*arguments: Any, **options: Any) -> None:
        try:
            function(*arguments, **options)
        except SystemExit as system_exit:
            mark_exit(system_exit)
            raise

    # These make the wrapper picklable by reference, like `sys.exit`.
    exit_program.__module__, exit_program.__qualname__ = "sys", "exit"
    return exit_program


def _release_main_frame() -> None:
    """Drop the reference to the program's globals, so that shutdown finalizes them at the usual point."""
    global _main_frame
    _main_frame = None
