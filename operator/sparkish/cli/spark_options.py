"""spark-submit's options, with its precedence: an option, then `--conf`, then the properties file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

import click

from sparkish.cli.options import (
    build_conf_option,
    combine_decorators,
    report_input_errors,
)
from sparkish.settings.defaults import KEYS_BY_OPTION, read_properties

_LIBRARY_HELP = "Accepted, but nothing is loaded."
# The metavar and help of each option that sets its key in KEYS_BY_OPTION. The others there are hidden.
_HELP_BY_OPTION = {
    "--master": ("URL", "run: local[N], local-cluster[N,CORES,MiB] or spark://HOST:PORT. Else k8s://SERVER."),
    "--deploy-mode": ("client|cluster", "client for run, and otherwise cluster."),
    "--name": ("NAME", "The app's name. [default: derived from the script's name]"),
    "--num-executors": ("N", "The number of executors. [default: 2]"),
    "--executor-cores": ("CORES", "Cores per executor. [default: 1]"),
    "--executor-memory": ("SIZE", "Memory per executor, such as 2g or 512Mi. [default: 1g]"),
    "--driver-cores": ("CORES", "A driver pod's cores. [default: 100m]"),
    "--driver-memory": ("SIZE", "The driver's memory. [default in a pod: 512m]"),
    "--total-executor-cores": ("N", "The cores of all executors, with a spark:// master."),
    "--packages": ("LIST", _LIBRARY_HELP),
    "--jars": ("LIST", _LIBRARY_HELP),
    "--driver-class-path": ("LIST", _LIBRARY_HELP),
}
_HELP_BY_PATH_OPTION = {
    "--py-files": "Comma-separated modules, zip files or directories to import.",
    "--files": "Comma-separated files for the working directory and SparkFiles.get.",
    "--archives": "Comma-separated archives to extract there, each as PATH or PATH#NAME.",
}
_KERBEROS_REMEDY = "There is no Kerberos login. Provide credentials through a service account or variables."
_REMEDIES_BY_REJECTED_OPTION = {
    "--class": "There is no JVM to run a main class. Specify a Python script.",
    "--remote": "Run the script with `python` and SPARK_REMOTE set, or remove the option to run it here.",
    "--proxy-user": "There is no Hadoop user to impersonate. Use `sparkish submit --service-account`.",
    "--principal": _KERBEROS_REMEDY,
    "--keytab": _KERBEROS_REMEDY,
    "--supervise": "To restart a failed app, set spec.backoffLimit in a manifest.",
    "--kill": "Use `sparkish kill NAME`.",
    "--status": "Use `sparkish status NAME`.",
}
_CONF_OPTIONS = [
    option
    for option in KEYS_BY_OPTION
    if option not in _HELP_BY_PATH_OPTION and option not in _REMEDIES_BY_REJECTED_OPTION
]


@dataclass(frozen=True, kw_only=True)
class SparkOptions:
    """The parsed options that local runs and apps on the cluster share."""

    name: str | None
    master: str | None
    deploy_mode: str | None
    # `--conf`, and the key of each option that is shorthand for one, including the three above.
    conf: dict[str, str]
    # The entries of `--properties-file`, which `conf` overrides.
    properties: dict[str, str]
    # Whether `spark-defaults.conf` applies, below both.
    loads_defaults: bool
    py_files: list[str]
    files: list[str]
    archives: list[str]
    verbose: bool

    def merge_conf(self, excluded_prefixes: tuple[str, ...]) -> dict[str, str]:
        """Return `conf` over the `properties` whose keys start with none of `excluded_prefixes`."""
        properties = self.properties.items()
        return {key: value for key, value in properties if not key.startswith(excluded_prefixes)} | self.conf

    def get_path_lists(self) -> dict[str, list[str]]:
        """Return the values of `--py-files`, `--files` and `--archives`, by the key that each replaces."""
        return {
            "spark.submit.pyFiles": self.py_files,
            "spark.files": self.files,
            "spark.archives": self.archives,
        }


def add_spark_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` the parameter `options`, a `SparkOptions`."""

    @wraps(command)
    def invoke_with_options(
        properties_file: str | None, load_spark_defaults: bool, **parameters: Any
    ) -> None:
        values = {option: parameters.pop(option[2:].replace("-", "_")) for option in _CONF_OPTIONS}
        with report_input_errors():
            properties = read_properties(properties_file)
        options = SparkOptions(
            name=values["--name"],
            master=values["--master"],
            deploy_mode=values["--deploy-mode"],
            conf=parameters.pop("conf")
            | {KEYS_BY_OPTION[option]: value for option, value in values.items() if value},
            properties=properties,
            loads_defaults=load_spark_defaults or properties_file is None,
            **{name: parameters.pop(name) for name in ("py_files", "files", "archives", "verbose")},
        )
        if options.deploy_mode not in (None, "client", "cluster"):
            raise click.UsageError(f"--deploy-mode must be client or cluster, not {options.deploy_mode!r}.")
        command(options=options, **parameters)

    return combine_decorators(
        *(
            click.option(option, metavar=metavar, help=text)
            for option, (metavar, text) in _HELP_BY_OPTION.items()
        ),
        *(click.option(option, hidden=True) for option in _CONF_OPTIONS if option not in _HELP_BY_OPTION),
        *(
            click.option(option, multiple=True, metavar="PATHS", callback=_parse_comma_lists, help=text)
            for option, text in _HELP_BY_PATH_OPTION.items()
        ),
        build_conf_option("A spark.* setting."),
        click.option(
            "--properties-file", metavar="FILE", help="Settings to use instead of spark-defaults.conf."
        ),
        click.option("--load-spark-defaults", is_flag=True, help="Also load spark-defaults.conf."),
        click.option("-v", "--verbose", is_flag=True, help="Print the effective settings."),
        click.version_option(package_name="sparkish"),
        *(
            click.option(
                option,
                is_flag=option == "--supervise",
                hidden=True,
                is_eager=True,
                expose_value=False,
                callback=_reject_option,
            )
            for option in _REMEDIES_BY_REJECTED_OPTION
        ),
    )(invoke_with_options)


def print_settings(conf: Mapping[str, str], path_lists: Mapping[str, Sequence[str]]) -> None:
    """Print `conf` and the non-empty `path_lists` for `--verbose`, with secrets redacted."""
    from sparkish.settings.context import redact_value

    settings = {**conf, **{key: ",".join(paths) for key, paths in path_lists.items() if paths}}
    click.echo("Settings:", err=True)
    for key, value in sorted(settings.items()):
        click.echo(f"  {key}={redact_value(key, value, conf)}", err=True)


def _parse_comma_lists(_: click.Context, __: click.Parameter, values: Sequence[str]) -> list[str]:
    return [item.strip() for text in values for item in text.split(",") if item.strip()]


def _reject_option(_: click.Context, parameter: click.Parameter, value: object) -> None:
    if value:
        option = parameter.opts[0]
        raise click.UsageError(f"{option} is not supported. {_REMEDIES_BY_REJECTED_OPTION[option]}")
