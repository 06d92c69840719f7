"""`sparkish run`: runs a script, a module or a manifest with the driver on this machine.

Modules are imported lazily, so that a local script starts without the YAML parser or the storage layer.
"""

import os
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from tempfile import TemporaryDirectory

import click

from sparkish.cli.options import (
    PROGRAM_CONTEXT_SETTINGS,
    add_program_arguments,
    is_manifest,
    report_input_errors,
)
from sparkish.cli.spark_options import SparkOptions, add_spark_options, print_settings
from sparkish.settings.defaults import SUBMISSION_PREFIXES, load_defaults
from sparkish.settings.setting import parse_comma_list


@click.command(
    context_settings=PROGRAM_CONTEXT_SETTINGS, short_help="Run a script or a manifest on this machine."
)
@click.option("-m", "is_module", is_flag=True, help="Run a module, as `python -m` does: -m pytest.")
@add_spark_options
@add_program_arguments
def run(options: SparkOptions, is_module: bool, program: str, arguments: Sequence[str]) -> None:
    """Run a script, in which `import pyspark` resolves to Sparkish, or a SparkishApp manifest.

    Options go before the script. ARGS are passed to the script, and replace a manifest's own arguments.
    """
    _check_runs_locally(options)
    conf = options.merge_conf(SUBMISSION_PREFIXES)
    if not options.loads_defaults:
        _extend_submit_arguments(["--properties-file", os.devnull])
    if is_manifest(program) and not is_module:
        from sparkish.cli.local_runner import run_manifest

        sys.exit(run_manifest(program, arguments, conf, options))

    from sparkish.launch.script import run_module, run_script

    with report_input_errors():
        effective_conf = load_defaults() | conf
        if options.verbose:
            print_settings(effective_conf, options.get_path_lists())
        script_path = program if is_module else _fetch_script(program, effective_conf)
        py_files, files, archives = (
            _fetch_dependencies(locations, key, effective_conf)
            for key, locations in options.get_path_lists().items()
        )
        if files or archives:
            from sparkish.launch.working_directory import link_into_working_directory

            link_into_working_directory(files, archives)
    # As in spark-submit, an option replaces its key.
    conf |= {
        key: "" for key, locations in options.get_path_lists().items() if locations and key in effective_conf
    }
    if options.archives:
        conf["spark.archives"] = ",".join(archives)
    if "spark.app.name" not in effective_conf:
        conf["spark.app.name"] = os.path.basename(script_path)
    if is_module:
        # A module may create its contexts in subprocesses, as pytest-xdist does.
        path_lists = {"spark.submit.pyFiles": py_files, "spark.files": files}
        shared_conf = conf | {
            key: ",".join(paths) for key, paths in path_lists.items() if options.get_path_lists()[key]
        }
        _extend_submit_arguments(f"--conf={key}={value}" for key, value in shared_conf.items())
    run_program = run_module if is_module else run_script
    sys.exit(run_program(script_path, arguments, conf, py_files=py_files, files=files).exit_code)


def _check_runs_locally(options: SparkOptions) -> None:
    if options.master and options.master.startswith(("k8s:", "yarn")):
        option = f"--master {options.master}"
    elif options.deploy_mode == "cluster":
        option = "--deploy-mode cluster"
    else:
        return
    raise click.UsageError(
        f"{option} is not supported by `sparkish run`, whose driver is this process. "
        "Use `sparkish submit` to run on Kubernetes, or remove the option."
    )


def _extend_submit_arguments(arguments: Iterable[str]) -> None:
    """Add `arguments` to the variable from which this process and its subprocesses load their defaults."""
    import shlex

    existing_arguments = os.environ.get("PYSPARK_SUBMIT_ARGS", "")
    os.environ["PYSPARK_SUBMIT_ARGS"] = f"{existing_arguments} {shlex.join(arguments)}".lstrip()


def _fetch_script(location: str, conf: dict[str, str]) -> str:
    """Return the local path of the script at `location`, which is a path or a URL."""
    path = location
    if not os.path.exists(location):
        from sparkish.storage.downloads import fetch_file

        path = fetch_file(location, _get_download_directory().name, conf)
    if os.path.isdir(path):
        raise IsADirectoryError(f"{location} is a directory. Specify a script in it.")
    return path


def _fetch_dependencies(locations: list[str], key: str, conf: dict[str, str]) -> list[str]:
    """Return the local paths of `locations`, which may have URLs, globs and aliases.

    Without any, return the local files in the setting `key`. The context fetches its other entries.
    """
    if not locations:
        entries = parse_comma_list(conf.get(key, ""))
        return [os.path.abspath(entry) for entry in entries if os.path.exists(entry.partition("#")[0])]
    if all(map(os.path.exists, locations)):
        return list(map(os.path.abspath, locations))
    from sparkish.storage.downloads import fetch_dependencies

    return fetch_dependencies(
        locations, _get_download_directory().name, conf, are_archives=key == "spark.archives"
    )


@cache
def _get_download_directory() -> TemporaryDirectory[str]:
    """Return a directory that exists until the process exits, as the script's threads may outlive `run`."""
    return TemporaryDirectory(prefix="sparkish-")
