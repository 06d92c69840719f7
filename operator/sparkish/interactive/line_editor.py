"""Reads a shell's input on the user's machine: with editing, history and completion on a terminal."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import decode_source

from sparkish.interactive.input_source import Script

_HISTORY_PATH = "~/.sparkish_history"
_MAX_HISTORY_LINE_COUNT = 1000
_INDENT = "    "


class LineEditor:
    """An `InputSource` for this process's standard input. Use it on the main thread."""

    def __init__(self, list_completions: Callable[[str], list[str]]) -> None:
        self.is_interactive = os.isatty(0)
        self._list_completions = list_completions
        self._matches: list[str] = []
        self._has_read_script = False
        self._history_path = os.path.expanduser(_HISTORY_PATH)
        if self.is_interactive:
            self._configure_readline()

    def read_input(self, prompt: str) -> str | Script:
        if not self.is_interactive:
            if self._has_read_script:
                raise EOFError
            self._has_read_script = True
            try:
                # As for a source file, the encoding is UTF-8 unless the script declares another.
                return Script(decode_source(sys.stdin.buffer.read()))
            except KeyboardInterrupt:
                sys.exit(128 + signal.SIGINT)
            except (SyntaxError, UnicodeError) as error:
                sys.exit(f"Standard input is not Python source code: {error}")
        import readline

        history_length = readline.get_current_history_length()
        try:
            line = input(prompt)
        except EOFError:
            if not os.isatty(0):
                # The terminal was closed, which is not a request to end the session.
                sys.exit(128 + signal.SIGHUP)
            print()
            raise
        if readline.get_current_history_length() > history_length:
            # Appended at once, so that concurrent shells and a closed terminal lose no history.
            with suppress(OSError):
                readline.append_history_file(1, self._history_path)
        return line

    def _configure_readline(self) -> None:
        import readline

        is_libedit = "libedit" in (readline.__doc__ or "")
        readline.parse_and_bind("bind ^I rl_complete" if is_libedit else "tab: complete")
        readline.set_completer(self._get_completion)
        readline.set_history_length(_MAX_HISTORY_LINE_COUNT)
        with suppress(OSError):
            os.close(os.open(self._history_path, os.O_CREAT | os.O_RDONLY, 0o600))
            readline.read_history_file(self._history_path)

    def _get_completion(self, prefix: str, match_index: int) -> str | None:
        if match_index == 0:
            self._matches = self._list_completions(prefix) if prefix else [_INDENT]
        return self._matches[match_index] if match_index < len(self._matches) else None
