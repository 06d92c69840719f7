"""Runs a manifest on this machine, in the operator's role: installs packages, then runs its attempts."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import click
import msgspec

from sparkish.cli.options import report_input_errors
from sparkish.cli.spark_options import SparkOptions, print_settings
from sparkish.launch.attempt import AttemptConfig
from sparkish.launch.pip import build_pip_command
from sparkish.launch.working_directory import link_into_working_directory
from sparkish.manifest.image_paths import resolve_image_path
from sparkish.manifest.loader import ManifestError, read_app
from sparkish.manifest.local_run import plan_local_run
from sparkish.manifest.spark_conf import apply_conf
from sparkish.manifest.validation import validate_app
from sparkish.model.spec_conf import SPEC_CONTROLLED_KEYS
from sparkish.settings.defaults import load_defaults
from sparkish.settings.registry import validate_conf
from sparkish.storage.downloads import fetch_dependencies, fetch_file, is_url

_TERMINATION_GRACE_SECONDS = 5


def run_manifest(
    manifest_path: str, arguments: Sequence[str], conf: Mapping[str, str], options: SparkOptions
) -> int:
    """Run the SparkishApp at `manifest_path`, and return the exit code of its last attempt.

    `arguments` and `conf` come from the command line and override the spec. The path lists of `options`
    extend `spec.deps`.
    """
    with tempfile.TemporaryDirectory(prefix="sparkish-") as scratch_directory:
        with report_input_errors():
            conf = dict(conf)
            # With its own master, the run takes its resources from `conf` alone.
            app, _ = read_app(manifest_path, {} if "spark.master" in conf else conf, is_local_run=True)
            app = validate_app(app)
            resource_conf = {key: value for key, value in conf.items() if key in SPEC_CONTROLLED_KEYS}
            if resource_conf and "spark.master" not in conf:
                apply_conf(app["spec"], resource_conf, strict=False)
                app = validate_app(app)
                conf = {key: value for key, value in conf.items() if key not in resource_conf}
            plan = plan_local_run(app, conf, os.environ, os.cpu_count() or 1)
            effective_conf = load_defaults() | plan.conf
            validate_conf(effective_conf)
            if options.verbose:
                print_settings(effective_conf, options.get_path_lists())
            spec, deps = app["spec"], app["spec"].get("deps", {})
            fetcher = _SpecFileFetcher(
                spec, os.path.dirname(manifest_path), scratch_directory, effective_conf
            )
            if archives := fetcher.fetch_dependency_list("archives", options.archives):
                plan.conf["spark.archives"] = ",".join(
                    filter(None, (plan.conf.get("spark.archives"), *archives))
                )
            config = AttemptConfig(
                script_path=fetcher.fetch_script(),
                arguments=list(arguments or spec.get("arguments", ())),
                conf=plan.conf,
                py_files=fetcher.fetch_dependency_list("pyFiles", options.py_files),
                files=fetcher.fetch_dependency_list("files", options.files),
                package_directory=f"{scratch_directory}/packages" if deps.get("pip") else None,
                app_uid=os.urandom(16).hex(),
            )
            link_into_working_directory(config.files, archives)
        for warning in plan.warnings:
            click.echo(warning, err=True)
        supervisor = _ProcessSupervisor(plan.environment, spec.get("activeDeadlineSeconds"))
        if config.package_directory:
            pip_command = build_pip_command(deps["pip"], config.package_directory)
            if exit_code := supervisor.run_process(pip_command, stdout=sys.stderr):
                raise click.ClickException(f"spec.deps.pip: pip failed with exit code {exit_code}")
        return _run_attempts(
            supervisor, config, Path(scratch_directory, "attempt.json"), spec["backoffLimit"]
        )


class _SpecFileFetcher:
    """Turns the locations in a spec into local paths. Relative ones start at the manifest's directory."""

    def __init__(
        self,
        spec: Mapping[str, Any],
        manifest_directory: str,
        scratch_directory: str,
        conf: Mapping[str, str],
    ) -> None:
        self._spec = spec
        self._manifest_directory = manifest_directory
        self._scratch_directory = scratch_directory
        self._conf = conf

    def fetch_script(self) -> str:
        """Fetch `spec.mainApplicationFile`, or write `spec.source` to a file. Return the local path."""
        if "source" not in self._spec:
            with _prefix_errors_with_field("mainApplicationFile"):
                location = self._resolve_location(self._spec["mainApplicationFile"])
                return fetch_file(location, self._scratch_directory, self._conf)
        script_path = os.path.join(tempfile.mkdtemp(dir=self._scratch_directory), "main.py")
        with open(script_path, "w", encoding="utf-8", newline="") as file:
            file.write(self._spec["source"])
        return script_path

    def fetch_dependency_list(self, field_name: str, command_line_locations: Sequence[str]) -> list[str]:
        """Return local paths for `spec.deps[field_name]`, followed by those for `command_line_locations`."""
        fetch_locations = partial(
            fetch_dependencies,
            download_directory=self._scratch_directory,
            conf=self._conf,
            are_archives=field_name == "archives",
        )
        paths = []
        for index, location in enumerate(self._spec.get("deps", {}).get(field_name, ())):
            with _prefix_errors_with_field(f"deps.{field_name}[{index}]"):
                resolved_location = self._resolve_location(location)
                paths += fetch_locations([resolved_location])
        return paths + fetch_locations(command_line_locations)

    def _resolve_location(self, location: str) -> str:
        location = resolve_image_path(location, self._manifest_directory)
        return location if is_url(location) else os.path.join(self._manifest_directory, location)


@contextmanager
def _prefix_errors_with_field(field_path: str) -> Iterator[None]:
    """Re-raise OSError and ValueError as a ManifestError that starts with `spec.` and `field_path`."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise ManifestError(f"spec.{field_path}: {error}") from None


class _ProcessSupervisor:
    """Runs child processes one at a time under the app's deadline, and forwards termination signals to them.

    The constructor installs the signal handlers and starts the deadline. Each child has its own session, so a
    terminal's Ctrl-C reaches it only once, through this process.
    """

    def __init__(self, environment: dict[str, str], deadline_seconds: int | None) -> None:
        self._environment = environment
        self._deadline_seconds = deadline_seconds
        self._deadline = deadline_seconds and time.monotonic() + deadline_seconds
        self._child: subprocess.Popen[bytes] | None = None
        self._received_signal: int | None = None
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(signal_number, self._forward_signal)

    def run_process(self, command: Sequence[str], stdout: TextIO | None = None) -> int:
        """Run `command`, and return its exit code as a shell would.

        Raise ClickException at the deadline, and SystemExit if a signal was forwarded to the child.
        """
        child = self._child = subprocess.Popen(
            command, env=self._environment, start_new_session=True, stdout=stdout
        )
        # The signal may have arrived before this child existed.
        if self._received_signal:
            child.send_signal(self._received_signal)
        try:
            exit_code = child.wait(self._deadline and self._deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            child.terminate()
            try:
                child.wait(_TERMINATION_GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()
            raise click.ClickException(
                f"spec.activeDeadlineSeconds: the app exceeded its deadline of {self._deadline_seconds} s"
            ) from None
        if self._received_signal:
            sys.exit(128 + self._received_signal)
        return exit_code if exit_code >= 0 else 128 - exit_code

    def _forward_signal(self, signal_number: int, _: object) -> None:
        self._received_signal = signal_number
        if self._child:
            self._child.send_signal(signal_number)


def _run_attempts(
    supervisor: _ProcessSupervisor, config: AttemptConfig, config_path: Path, backoff_limit: int
) -> int:
    """Run attempts until one succeeds or `backoff_limit` retries have failed. Return the last exit code."""
    # -P keeps modules in the working directory from shadowing Sparkish's own.
    command = [sys.executable, "-P", "-m", AttemptConfig.__module__, str(config_path)]
    while True:
        config_path.write_bytes(msgspec.json.encode(config))
        exit_code = supervisor.run_process(command)
        if exit_code == 0 or config.attempt_number > backoff_limit:
            return exit_code
        click.echo(f"Attempt {config.attempt_number} failed with exit code {exit_code}. Retrying.", err=True)
        config.attempt_number += 1
