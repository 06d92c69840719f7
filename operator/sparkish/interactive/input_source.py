"""The interface between a shell's console and its input. The command imports it without the engine."""

from typing import NamedTuple, Protocol


class Script(NamedTuple):
    """All of a standard input that is not a terminal."""

    source: str


class IdleTimeoutError(BaseException):
    """No input has arrived within the idle timeout. Like SystemExit, `except Exception` does not catch it."""

    def __init__(self, timeout_seconds: float) -> None:
        super().__init__(f"The shell has ended after {timeout_seconds:g} s without input (--idle-timeout).")


class InputSource(Protocol):
    def read_input(self, prompt: str) -> str | Script:
        """Return a line without its newline, or a script.

        Raise EOFError at Ctrl-D, KeyboardInterrupt at Ctrl-C, and IdleTimeoutError.
        """
