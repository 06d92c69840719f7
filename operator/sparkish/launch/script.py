"""Runs a user's script in this process as `python SCRIPT` would, with `pyspark` as an alias of Sparkish."""

import builtins
import os
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from sparkish.launch.pyspark_alias import install_pyspark_alias
from sparkish.settings.launch_context import launch_context
from sparkish.status.program_outcome import record_exit
from sparkish.wire.manager import Outcome


def run_script(
    script_path: str,
    arguments: Sequence[str],
    conf: Mapping[str, str],
    *,
    py_files: Sequence[str] = (),
    files: Sequence[str] = (),
) -> Outcome:
    """Run `script_path` as `__main__` with `arguments`, and return its outcome.

    `conf`, `py_files` and `files` apply to every `SparkContext` that the script creates. An uncaught
    exception is printed, not raised. A context that the script leaves open is stopped when the process exits,
    after the script's own exit hooks.
    """
    script_directory = os.path.dirname(os.path.realpath(script_path))
    execute = partial(_execute_script, os.path.abspath(script_path))
    return _run_as_main(execute, [script_path, *arguments], script_directory, conf, py_files, files)


def run_module(
    module_name: str,
    arguments: Sequence[str],
    conf: Mapping[str, str],
    *,
    py_files: Sequence[str] = (),
    files: Sequence[str] = (),
) -> Outcome:
    """Like `run_script`, for `python -m module_name`. The working directory replaces the script's."""
    import runpy

    # The interpreter calls this for `-m`. Unlike `runpy.run_module`, it leaves `__main__` in place.
    execute = partial(runpy._run_module_as_main, module_name)  # type: ignore[attr-defined]
    return _run_as_main(execute, ["-m", *arguments], os.getcwd(), conf, py_files, files)


def _run_as_main(
    execute: Callable[[], object],
    argv: list[str],
    module_root: str,
    conf: Mapping[str, str],
    py_files: Sequence[str],
    files: Sequence[str],
) -> Outcome:
    launch_context.conf = dict(conf)
    launch_context.py_files = py_files
    launch_context.files = files
    launch_context.module_root = module_root
    install_pyspark_alias()
    sys.argv = argv
    sys.path[:0] = [module_root, *(_get_import_root(path) for path in py_files if os.path.exists(path))]
    # A package is importable by its own name too, as it is once a context has added it.
    sys.path += (
        os.path.dirname(os.path.abspath(path)) for path in py_files if os.path.exists(f"{path}/__init__.py")
    )
    _replace_main_module()
    try:
        execute()
    except SystemExit as system_exit:
        return handle_system_exit(system_exit)
    except BaseException as error:
        from sparkish.compute.task.tracebacks import strip_engine_frames
        from sparkish.errors import is_executor_out_of_memory

        error.__traceback__ = strip_engine_frames(error.__traceback__)
        end = record_exit(error)
        sys.excepthook(type(error), error, error.__traceback__)
        return Outcome(end.exit_code or 1, "exception", end.error or "", is_executor_out_of_memory(error))
    return handle_system_exit(SystemExit(0))


def _get_import_root(py_file: str) -> str:
    """Return the `sys.path` entry that makes `py_file` importable: a module, an archive or a directory."""
    path = os.path.abspath(py_file)
    return os.path.dirname(path) if path.endswith(".py") else path


def _replace_main_module() -> None:
    main_module = types.ModuleType("__main__")
    vars(main_module).update(__builtins__=builtins)
    sys.modules["__main__"] = main_module
    # multiprocessing creates this alias when it is imported, to unpickle the results of spawned processes.
    if "__mp_main__" in sys.modules:
        sys.modules["__mp_main__"] = main_module


def _execute_script(script_path: str) -> None:
    # `runpy` would remove `__main__` again while the script's threads and exit hooks still need it.
    with open(script_path, "rb") as file:
        code = compile(file.read(), script_path, "exec", dont_inherit=True)
    main_globals = vars(sys.modules["__main__"])
    main_globals["__file__"] = script_path
    exec(code, main_globals)


def handle_system_exit(system_exit: SystemExit) -> Outcome:
    """Record and return the outcome of `sys.exit(code)`. As Python does, print a non-integer `code`."""
    end = record_exit(system_exit)
    if not end.exit_code:
        return Outcome(0, "finished")
    if not isinstance(system_exit.code, int):
        print(system_exit.code, file=sys.stderr)
    return Outcome(end.exit_code, "exit-code", end.error or "")
