"""Builds the SparkishApp of a submission, and collects its local files, from the command line's options."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import click

from sparkish.cli.kube.client import KubeObject, get_spark_conf
from sparkish.cli.options import is_manifest
from sparkish.cli.spark_options import print_settings
from sparkish.cli.submission.app_options import COMMAND_KEYS, MASTER_PREFIX, AppOptions
from sparkish.cli.submission.staging import DEPENDENCY_FIELDS, StagedFiles
from sparkish.launch.stderr_marker import MARK_STDERR_VARIABLE
from sparkish.manifest.loader import API_VERSION, KIND, read_app
from sparkish.manifest.spark_conf import apply_conf
from sparkish.manifest.template_env import remove_template_variables
from sparkish.model.spec_conf import IMAGE
from sparkish.settings.defaults import CLIENT_PREFIXES
from sparkish.settings.registry import check_conf
from sparkish.settings.setting import parse_comma_list
from sparkish.storage.downloads import expand_glob, is_url, split_alias

_MAX_DNS_LABEL_LENGTH = 63
_OMITTED_KEYS = (*COMMAND_KEYS, "spark.master", "spark.submit.deployMode")


def build_submission(
    scratch_directory: str,
    options: AppOptions,
    program: str | KubeObject,
    arguments: Sequence[str] = (),
    *,
    dry_run: bool = False,
    source: str | None = None,
    manifest_path: str | None = None,
) -> tuple[KubeObject, StagedFiles]:
    """Return the validated app and its files. `program` is a script, a manifest's path, or an app to modify.

    Options override a manifest's fields, which override `spark-defaults.conf`. Nothing is sent to the
    cluster. Raise OSError or ValueError for invalid input. `source` replaces a manifest's program.
    `manifest_path` is the file from which an app in `program` was read, where its relative paths start.
    """
    # Slow to import, and `sparkish --help` imports this module.
    from sparkish.manifest.validation import validate_app

    _check_runs_on_cluster(options)
    conf = {
        key: value for key, value in options.merge_conf(CLIENT_PREFIXES).items() if key not in _OMITTED_KEYS
    }
    if not isinstance(program, str):
        app = program
    elif is_manifest(program):
        app, other_documents = read_app(program, conf)
        if other_documents:
            raise ValueError(f"{program} contains objects other than the {KIND}. Create those with kubectl.")
        if source and isinstance(spec := app.get("spec"), dict):
            app["spec"] = {key: spec[key] for key in spec if key not in ("mainApplicationFile", "arguments")}
            app["spec"]["source"] = source
        # The code below relies on the schema's types.
        validate_app(app)
    else:
        app = _build_empty_app(program)
    metadata, spec = app["metadata"], app["spec"]
    if conf.get(IMAGE.conf_key) == "":
        del conf[IMAGE.conf_key]
    defaults = {key: value for key, value in options.defaults.items() if key not in _OMITTED_KEYS}
    if options.verbose:
        print_settings(options.defaults | options.merge_conf(()), options.get_path_lists())
    if options.name:
        # Spark's names are free text, and Kubernetes's are not.
        is_valid = re.fullmatch("[a-z0-9.-]+", options.name)
        metadata["name"] = options.name if is_valid else _convert_to_dns_label(options.name)
        if is_valid:
            for settings in (conf, defaults, spec.get("sparkConf", {})):
                settings.pop("spark.app.name", None)
    if arguments:
        spec["arguments"] = list(arguments)
    if options.ttl_seconds_after_finished is not None:
        spec["ttlSecondsAfterFinished"] = options.ttl_seconds_after_finished
    dependencies = _pop_dependencies(options, conf, defaults, spec)
    apply_conf(spec, conf, defaults=defaults)
    remove_template_variables(spec, options.env)
    _set_environment_variables(spec, {**options.env, MARK_STDERR_VARIABLE: "1"})

    staged_files = StagedFiles(
        metadata.get("name") or metadata["generateName"], scratch_directory, options.staging_url
    )
    if isinstance(program, str):
        _stage_program(program, spec, staged_files)
    elif manifest_path:
        _stage_manifest_files(manifest_path, spec, staged_files)
    for field_name, location, is_uploaded in dependencies:
        if is_uploaded:
            staged_files.add_dependency(field_name, location)
        else:
            spec.setdefault("deps", {}).setdefault(field_name, []).append(location)
    staged_files.add_to_spec(spec, deterministic_name=dry_run and "name" in metadata)
    validate_app(app)
    check_conf(get_spark_conf(app))
    for line in staged_files.describe_upload():
        click.echo(line, err=True)
    return app, staged_files


def _check_runs_on_cluster(options: AppOptions) -> None:
    if options.master and not options.master.startswith(MASTER_PREFIX):
        raise ValueError(
            f"--master {options.master} is not a Kubernetes cluster. Remove the option to use the "
            "kubeconfig's cluster, or use `sparkish run` for a local or spark:// master."
        )
    if options.deploy_mode == "client":
        raise ValueError(
            "--deploy-mode client is not supported on Kubernetes, where the driver always runs in a pod. "
            "Use --deploy-mode cluster, which prints the driver's output too, or `sparkish run`."
        )


def _pop_dependencies(
    options: AppOptions, conf: dict[str, str], defaults: dict[str, str], spec: KubeObject
) -> list[tuple[str, str, bool]]:
    """Return `(field_name, location, is_uploaded)` for each new entry of `spec.deps`.

    The keys that list files are removed from `conf` and `defaults`. An option replaces its key, as in
    spark-submit. A key's path that does not exist on this machine is left for the pods' image.
    """
    dependencies = [("pip", requirement, False) for requirement in options.pip]
    for field_name, (key, locations) in zip(DEPENDENCY_FIELDS, options.get_path_lists().items(), strict=True):
        default = defaults.pop(key, "")
        if key in conf:
            spec.get("sparkConf", {}).pop(key, None)
        setting = conf.pop(key, "" if key in spec.get("sparkConf", ()) else default)
        for location in locations or parse_comma_list(setting):
            is_uploaded = not is_url(location) and (bool(locations) or _has_local_match(location))
            dependencies.append((field_name, location, is_uploaded))
    return dependencies


def _build_empty_app(script_location: str) -> KubeObject:
    """Return an app with an empty spec, named after a script's path or URL: `My_Job.py` gives `my-job`."""
    stem = os.path.splitext(os.path.basename(script_location.partition("?")[0]))[0]
    metadata = {"name": _convert_to_dns_label(stem)}
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": {}}


def _convert_to_dns_label(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:_MAX_DNS_LABEL_LENGTH].rstrip("-") or "app"


def _set_environment_variables(spec: KubeObject, variables: Mapping[str, str]) -> None:
    """Add `variables` to `spec.env`, replacing its entries of the same names."""
    other_entries = [entry for entry in spec.get("env", ()) if entry["name"] not in variables]
    spec["env"] = [*other_entries, *({"name": name, "value": value} for name, value in variables.items())]


def _stage_program(program: str, spec: KubeObject, staged_files: StagedFiles) -> None:
    if is_manifest(program):
        _stage_manifest_files(program, spec, staged_files)
    elif is_url(program):
        spec["mainApplicationFile"] = program
    else:
        staged_files.add_script(program, spec.get("arguments", ()))


def _stage_manifest_files(manifest_path: str, spec: KubeObject, staged_files: StagedFiles) -> None:
    """Move the local files that `spec` names by a relative path to `staged_files`."""
    if script_path := _find_local_file(manifest_path, spec.get("mainApplicationFile", "")):
        staged_files.add_script(script_path, spec.get("arguments", ()))
    for field_name in DEPENDENCY_FIELDS:
        locations = spec.get("deps", {}).get(field_name, [])
        for location in list(locations):
            if path := _find_local_file(manifest_path, location):
                locations.remove(location)
                staged_files.add_dependency(field_name, path)


def _find_local_file(manifest_path: str, location: str) -> str | None:
    """Resolve a relative `location` against the manifest's directory, as `sparkish run` does.

    Return None for a URL, an absolute path or a path that matches nothing. The pods resolve those, the
    last two in their image.
    """
    if not location or os.path.isabs(location) or is_url(location):
        return None
    path = os.path.join(os.path.dirname(manifest_path), location)
    return path if _has_local_match(path) else None


def _has_local_match(location: str) -> bool:
    with suppress(FileNotFoundError):
        return os.path.exists(split_alias(expand_glob(location, {})[0])[0])
    return False
