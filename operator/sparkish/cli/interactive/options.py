"""The options that `sparkish connect` and `sparkish shell` share, and the local mode of both."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from sparkish.cli.commands.run import run
from sparkish.cli.options import combine_decorators, is_manifest
from sparkish.cli.submission.app_options import MASTER_PREFIX, AppOptions, add_app_options
from sparkish.cli.submission.termination import raise_on_sigterm
from sparkish.settings.setting import make_duration_parser

_DEFAULT_IDLE_TIMEOUT_SECONDS = 3600.0
# Below the limits of the system's timers.
_MAX_IDLE_TIMEOUT_DAYS = 365
_LOCAL_PARAMETER_NAMES = ("is_local", "idle_timeout_seconds", "port")
# The options whose defaults differ from those of `submit`.
_HELP_BY_PARAMETER_NAME = {
    "name": "The session's name, by which the command reattaches. [default: a random name]",
    "num_executors": "The maximum number of executors. [default: 10]",
    "driver_memory": "The driver's memory, which limits the size of a result. [default in a pod: 1g]",
}


@dataclass(frozen=True, kw_only=True)
class SessionOptions:
    app_options: AppOptions
    manifest_path: str | None
    is_local: bool
    replace: bool
    # None if the session never times out.
    idle_timeout_seconds: float | None


def add_session_options(*, is_local_by_default: bool) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that gives a command `options`, a `SessionOptions`, and `cluster`."""

    def decorate_command(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def invoke_with_options(
            options: AppOptions,
            manifest_path: str | None,
            is_local: bool | None,
            replace: bool,
            idle_timeout_seconds: float | None,
            **parameters: Any,
        ) -> None:
            if manifest_path and not is_manifest(manifest_path):
                raise click.UsageError(f"{manifest_path} is not a manifest. For modules, use --py-files.")
            if is_local is None:
                is_local = _infer_is_local(options, is_local_by_default)
            if idle_timeout_seconds is None and not is_local:
                idle_timeout_seconds = _DEFAULT_IDLE_TIMEOUT_SECONDS
            session_options = SessionOptions(
                app_options=options,
                manifest_path=manifest_path,
                is_local=is_local,
                replace=replace,
                idle_timeout_seconds=idle_timeout_seconds or None,
            )
            with raise_on_sigterm():
                command(options=session_options, **parameters)

        default_flag = "--local" if is_local_by_default else "--cluster"
        decorated_command = combine_decorators(
            click.option(
                "--local/--cluster",
                "is_local",
                default=None,
                help=f"Run the driver on this machine, or in a pod. [default: {default_flag}]",
            ),
            click.option(
                "--idle-timeout",
                "idle_timeout_seconds",
                metavar="DURATION",
                callback=_parse_idle_timeout,
                help="End the session once it is idle for this long, such as 30min. 0 is never. "
                "[default: 1h on the cluster, else 0]",
            ),
            click.option("--replace", is_flag=True, help="First delete an app of the same name."),
            add_app_options,
            click.argument("manifest_path", metavar="[APP.yaml]", required=False),
        )(invoke_with_options)
        for parameter in vars(decorated_command)["__click_params__"]:
            if parameter.name in _HELP_BY_PARAMETER_NAME:
                parameter.help = _HELP_BY_PARAMETER_NAME[parameter.name]
        return decorated_command

    return decorate_command


def _infer_is_local(options: AppOptions, default: bool) -> bool:
    if master := options.conf.get("spark.master"):
        return not master.startswith(MASTER_PREFIX)
    return options.deploy_mode == "client" if options.deploy_mode else default


def _parse_idle_timeout(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        timeout_seconds = make_duration_parser("s")(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if timeout_seconds > _MAX_IDLE_TIMEOUT_DAYS * 24 * 3600:
        raise click.BadParameter(f"expected at most {_MAX_IDLE_TIMEOUT_DAYS}d, or 0 for no timeout")
    return timeout_seconds


def run_local_session(source: str) -> None:
    """Run the program `source` as `sparkish run` would. Reject the options that `run` does not have."""
    context = click.get_current_context()
    run_parameter_names = {parameter.name for parameter in run.params}
    run_parameters = {}
    for parameter in context.command.params:
        name = parameter.name or ""
        if not parameter.expose_value:
            continue
        if name in run_parameter_names:
            run_parameters[name] = context.params[name]
        elif (
            name not in _LOCAL_PARAMETER_NAMES
            and context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        ):
            raise click.UsageError(f"{parameter.get_error_hint(context)} applies only with --cluster.")
    with tempfile.TemporaryDirectory(prefix="sparkish-") as script_directory:
        # The script's name is the default name of the app.
        script_path = Path(script_directory, f"sparkish-{context.info_name}")
        script_path.write_text(source)
        context.invoke(run, **run_parameters, program=str(script_path), arguments=())
