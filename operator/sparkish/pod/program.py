"""Prepares an app's program in the driver pod, so that a missing dependency fails early, and runs it.

pip and the storage layer are imported lazily: an inline script without dependencies needs neither.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from sparkish.launch.project_archive import PROJECT_ARCHIVE_NAME, extract_directory, extract_project
from sparkish.pod.config import SCRATCH_DIR, PodConfig
from sparkish.settings.setting import parse_comma_list
from sparkish.wire.manager import Outcome, PreparationStep

_APP_DIRECTORY = f"{SCRATCH_DIR}/app"
_ARCHIVES_KEY = "spark.archives"
_MISSING_FILE_ADVICE = (
    "If the missing file is on the submitting machine, upload it or its directory with "
    "`sparkish submit --files PATH`, or list it in spec.deps.files."
)
_MISSING_MODULE_ADVICE = (
    "Upload your own module with `sparkish submit --py-files PATH` (spec.deps.pyFiles). Install a "
    "third-party package with `--pip REQUIREMENT` (spec.deps.pip), or add it to the image."
)


class Program(NamedTuple):
    """The local paths of the script and its dependencies, and the `name==version` of each pip package."""

    script_path: str
    py_files: list[str]
    files: list[str]
    archives: list[str]
    pinned_packages: list[str]
    # If the script's directory was uploaded, the paths of its entries that are not code.
    project_data_paths: list[str] | None = None


def prepare_program(config: PodConfig, start_step: Callable[[PreparationStep], None]) -> Program | Outcome:
    """Return the program that `config` names, or the attempt's failed outcome if a part is unavailable."""
    os.makedirs(_APP_DIRECTORY, exist_ok=True)
    pinned_packages = []
    # Packages come first, because one of them may provide the file system for a URL below.
    if config.pip:
        from sparkish.launch.pip import PipError, install_packages

        start_step("pip")
        try:
            pinned_packages = install_packages(config.pip, SCRATCH_DIR)
        except PipError as error:
            return Outcome(1, "dependencies", str(error))
    start_step("download")
    try:
        script_path = _prepare_script(config)
    except (OSError, ValueError) as error:
        return Outcome(1, "main-file", f"Check spec.mainApplicationFile: {error}")
    try:
        py_files = _extract_py_directories(_fetch_dependencies(config, config.py_files))
        files = [
            extract_directory(path, _APP_DIRECTORY) for path in _fetch_dependencies(config, config.files)
        ]
        archives = _fetch_dependencies(config, config.archives, are_archives=True)
        program = _unpack_project(Program(script_path, py_files, files, archives, pinned_packages))
        if program.files or program.archives or program.project_data_paths:
            _populate_working_directory(program)
    except (OSError, ValueError) as error:
        fields = "spec.deps.pyFiles, spec.deps.files and spec.deps.archives"
        return Outcome(1, "dependencies", f"Check {fields}: {error}")
    return program


def run_program(program: Program, config: PodConfig, conf: dict[str, str]) -> Outcome:
    """Run the script, and return its outcome. If a file or module was missing, print how to add it."""
    from sparkish.launch.script import run_script
    from sparkish.settings.launch_context import launch_context

    launch_context.project_data_paths = program.project_data_paths
    if program.archives:
        other_archives = [
            entry for entry in parse_comma_list(conf[_ARCHIVES_KEY]) if entry not in config.archives
        ]
        conf = conf | {_ARCHIVES_KEY: ",".join((*other_archives, *program.archives))}
    outcome = run_script(
        program.script_path, config.arguments, conf, py_files=program.py_files, files=program.files
    )
    if outcome.cause == "exception" and "No such file or directory" in outcome.message:
        print(_MISSING_FILE_ADVICE, file=sys.stderr)
    elif outcome.cause == "exception" and "No module named" in outcome.message:
        print(_MISSING_MODULE_ADVICE, file=sys.stderr)
    return outcome


def _extract_py_directories(paths: list[str]) -> list[str]:
    """Replace each directory's archive. A package keeps it too, so that its modules import as top-level."""
    py_files = []
    for path in paths:
        directory = extract_directory(path, _APP_DIRECTORY)
        py_files += [path, directory] if os.path.exists(f"{directory}/__init__.py") else [directory]
    return list(dict.fromkeys(py_files))


def _unpack_project(program: Program) -> Program:
    """If `program` has a project archive, return it with the script inside the extracted directory."""
    archive_path = next(
        (path for path in program.py_files if path.endswith(f"/{PROJECT_ARCHIVE_NAME}")), None
    )
    if archive_path is None:
        return program
    from sparkish.launch.working_directory import get_shipped_name
    from sparkish.storage.downloads import split_alias

    paths_by_name = {get_shipped_name(location): split_alias(location)[0] for location in program.files}
    script_path = extract_project(archive_path, program.script_path, paths_by_name, _APP_DIRECTORY)
    # A local run usually starts in the script's directory, where relative paths reach its data files.
    reserved_names = {
        get_shipped_name(path).partition("/")[0]
        for path in (*program.files, *program.archives, *program.py_files)
    }
    data_paths = [
        entry.path
        for entry in os.scandir(os.path.dirname(script_path))
        if entry.name not in reserved_names
        and not entry.name.endswith((".py", ".so"))
        and not (entry.is_dir() and any(Path(entry).rglob("*.py")))
    ]
    return program._replace(
        script_path=script_path,
        py_files=[path for path in program.py_files if path != archive_path],
        project_data_paths=data_paths,
    )


def _populate_working_directory(program: Program) -> None:
    """Link the files and archives into the working directory. A read-only one is replaced by a mirror."""
    from sparkish.launch.working_directory import link_into_working_directory

    if not os.access(".", os.W_OK):
        mirror_directory = tempfile.mkdtemp(dir=_APP_DIRECTORY)
        for entry in os.scandir(os.getcwd()) if os.access(".", os.R_OK) else ():
            os.symlink(entry.path, f"{mirror_directory}/{entry.name}")
        os.chdir(mirror_directory)
    files = [*program.files, *(program.project_data_paths or ())]
    link_into_working_directory(files, program.archives, _APP_DIRECTORY)


def _prepare_script(config: PodConfig) -> str:
    """Fetch `spec.mainApplicationFile`, or write `spec.source` to a file. Return the local path."""
    if config.main_file:
        from sparkish.storage.downloads import fetch_file

        return fetch_file(config.main_file, _APP_DIRECTORY, config.conf)
    script_path = f"{_APP_DIRECTORY}/main.py"
    with open(script_path, "w", encoding="utf-8", newline="") as file:
        file.write(config.source or "")
    return script_path


def _fetch_dependencies(config: PodConfig, locations: list[str], *, are_archives: bool = False) -> list[str]:
    if not locations:
        return []
    from sparkish.storage.downloads import fetch_dependencies

    return fetch_dependencies(locations, _APP_DIRECTORY, config.conf, are_archives=are_archives)
