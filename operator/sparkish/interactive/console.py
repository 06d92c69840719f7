"""The read-eval-print loop of `sparkish shell`, which runs in the driver's process."""

import ast
import codeop
import itertools
import linecache
import sys
import traceback
import types
import warnings
from contextlib import suppress
from typing import cast

from sparkish.api.session import SparkSession
from sparkish.api.sql_extra import find_pyspark_directory
from sparkish.compute.task.tracebacks import strip_engine_frames
from sparkish.interactive.input_source import IdleTimeoutError, InputSource, Script
from sparkish.interactive.protocol import PYTHON_VERSION
from sparkish.launch.script import handle_system_exit

_SIGINT_EXIT_CODE = 130


class Console:
    """Executes input in a new `__main__` module, whose functions and classes are pickled by value."""

    def __init__(self) -> None:
        sys.modules["__main__"] = module = types.ModuleType("__main__")
        self._namespace = vars(module)
        # Libraries also detect an interactive interpreter by these.
        sys.ps1, sys.ps2 = ">>> ", "... "
        # It remembers `from __future__` imports.
        self._compile = codeop.Compile()
        self._input_numbers = itertools.count(1)

    def start_context(self, show_banner: bool) -> None:
        """Define `sc`, and `spark` if the `sql` extra is installed."""
        spark = SparkSession.builder.getOrCreate()
        self._namespace["sc"] = spark.sparkContext
        names = "`sc` is defined. `spark` needs the sql extra."
        if find_pyspark_directory():
            self._namespace["spark"] = spark
            names = "`spark` and `sc` are defined."
        if show_banner:
            print(f"Sparkish on Python {PYTHON_VERSION}. {names}", file=sys.stderr)
            print("Ctrl-C cancels a job, and Ctrl-D exits.", file=sys.stderr)

    def list_completions(self, prefix: str) -> list[str]:
        """Return the names and attributes that start with `prefix`."""
        # This import also imports `readline`, if it is available.
        from rlcompleter import Completer

        completer = Completer(self._namespace)
        try:
            return completer.attr_matches(prefix) if "." in prefix else completer.global_matches(prefix)
        # An attribute may run any code.
        except Exception:
            return []

    def run_loop(self, input_source: InputSource) -> int:
        """Execute statements until the input ends, and return the exit code."""
        is_interrupted = False
        while True:
            try:
                # Not in the handler below, where another Ctrl-C would end the shell.
                if is_interrupted:
                    is_interrupted = False
                    print("\nKeyboardInterrupt", file=sys.stderr)
                try:
                    entry = _read_statement(input_source)
                except EOFError:
                    return 0
                if isinstance(entry, Script):
                    return self._execute_source(entry.source, "<stdin>")
                self._execute_source(entry, f"<input-{next(self._input_numbers)}>")
            except KeyboardInterrupt:
                is_interrupted = True
            except SystemExit as system_exit:
                return handle_system_exit(system_exit).exit_code
            except IdleTimeoutError as error:
                print(f"\n{error}", file=sys.stderr)
                return 0

    def _execute_source(self, source: str, filename: str) -> int:
        """Execute `source` up to its first exception, and print expressions' values. Return an exit code."""
        # Tracebacks and `inspect.getsource` read this cache. An entry without a timestamp never expires.
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        try:
            # `ast.parse` would add its own frame to the traceback of a SyntaxError.
            module = cast(ast.Module, compile(source, filename, "exec", ast.PyCF_ONLY_AST))
            for statement in module.body:
                code = self._compile(ast.Interactive([statement]), filename, "single")  # type: ignore[arg-type]
                exec(code, self._namespace)
        except (SystemExit, IdleTimeoutError):
            raise
        except BaseException as error:
            trace = error.__traceback__ = strip_engine_frames(error.__traceback__)
            # `pdb.pm()` reads these.
            vars(sys).update(last_type=type(error), last_value=error, last_exc=error, last_traceback=trace)
            if sys.excepthook is sys.__excepthook__:
                # Before Python 3.13, the default hook does not read `linecache`.
                traceback.print_exception(error)
            else:
                sys.excepthook(type(error), error, trace)
            return _SIGINT_EXIT_CODE if isinstance(error, KeyboardInterrupt) else 1
        return 0


def _read_statement(input_source: InputSource) -> str | Script:
    """Read lines until they are a complete statement, or one that no further line can make valid."""
    lines: list[str] = []
    while True:
        entry = input_source.read_input(str(sys.ps2 if lines else sys.ps1))
        if isinstance(entry, Script):
            return entry
        lines.append(entry)
        source = "\n".join(lines)
        # Executing the statement reports its errors and warnings.
        with suppress(SyntaxError, ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
            if codeop.compile_command(source) is None:
                continue
        return source + "\n"
