"""The options that describe an app on the cluster, for every command that creates one."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

import click

from sparkish.cli.kube.client import ClusterClient, add_cluster_options
from sparkish.cli.options import combine_decorators, parse_key_value_pairs, report_input_errors
from sparkish.cli.spark_options import SparkOptions, add_spark_options
from sparkish.model import spec_conf
from sparkish.settings.defaults import load_submission_defaults
from sparkish.settings.setting import Setting, parse_boolean

MASTER_PREFIX = "k8s://"
_NAMESPACE_KEY = "spark.kubernetes.namespace"
_CONTEXT_KEY = "spark.kubernetes.context"
_UPLOAD_PATH_KEY = "spark.kubernetes.file.upload.path"
_WAIT_FOR_COMPLETION = Setting("spark.kubernetes.submission.waitAppCompletion", parse_boolean, "true", "")
# The keys that configure the submitting command, and so are not copied into the app.
COMMAND_KEYS = (_NAMESPACE_KEY, _CONTEXT_KEY, _UPLOAD_PATH_KEY, _WAIT_FOR_COMPLETION.key)
# The names of the API server's Service, by which a pod may address its own cluster.
_SERVICE_HOSTS = tuple(
    f"kubernetes{suffix}" for suffix in ("", ".default", ".default.svc", ".default.svc.cluster.local")
)


@dataclass(frozen=True, kw_only=True)
class AppOptions(SparkOptions):
    """Adds the options that only an app on the cluster has."""

    # The entries of `spark-defaults.conf`, which a manifest overrides.
    defaults: dict[str, str]
    pip: tuple[str, ...]
    env: dict[str, str]
    staging_url: str | None
    ttl_seconds_after_finished: int | None
    waits_for_completion: bool


def add_app_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` the parameters `options`, an `AppOptions`, and `cluster`, a `ClusterClient`."""

    @wraps(command)
    def invoke_with_options(options: SparkOptions, cluster: ClusterClient, **parameters: Any) -> None:
        for name, field in (("image", spec_conf.IMAGE), ("service_account", spec_conf.SERVICE_ACCOUNT)):
            # An empty image replaces a Kubeflow manifest's with the chart's.
            if (value := parameters.pop(name)) or (name, value) == ("image", ""):
                options.conf[field.conf_key] = value
        with report_input_errors():
            defaults = load_submission_defaults() if options.loads_defaults else {}
            conf = defaults | options.properties | options.conf
            app_options = AppOptions(
                **vars(options),
                defaults=defaults,
                staging_url=parameters.pop("staging_url") or conf.get(_UPLOAD_PATH_KEY),
                waits_for_completion=_WAIT_FOR_COMPLETION.read(conf),
                **{name: parameters.pop(name) for name in ("pip", "env", "ttl_seconds_after_finished")},
            )
            flags = click.get_current_context().params
            cluster = ClusterClient(
                flags["kubeconfig"],
                flags["context"] or conf.get(_CONTEXT_KEY),
                flags["namespace"] or conf.get(_NAMESPACE_KEY),
            )
            master = conf.get("spark.master", "")
            if master.startswith(MASTER_PREFIX) and not parameters.get("dry_run"):
                _check_master_matches_cluster(master, cluster)
        command(options=app_options, cluster=cluster, **parameters)

    return combine_decorators(
        add_spark_options,
        click.option("--image", metavar="IMAGE", help="The pods' image. [default: the chart's]"),
        click.option("--service-account", metavar="NAME", help="The pods' service account."),
        click.option(
            "--pip", multiple=True, metavar="REQUIREMENT", help="A package for the pods to install."
        ),
        click.option(
            "--env",
            multiple=True,
            metavar="NAME=VALUE",
            callback=parse_key_value_pairs,
            help="An environment variable for the pods.",
        ),
        click.option(
            "--ttl-seconds-after-finished",
            type=click.IntRange(min=0),
            metavar="N",
            help="Delete the app this long after it finishes.",
        ),
        click.option(
            "--staging-url",
            metavar="URL",
            envvar="SPARKISH_STAGING_URL",
            help="Storage for files over 700 KiB.",
        ),
        add_cluster_options,
    )(invoke_with_options)


def _check_master_matches_cluster(master: str, cluster: ClusterClient) -> None:
    """Raise ValueError unless `master` is the server of `cluster`. No request is ever sent to `master`."""
    server_url = cluster.api_client.configuration.host
    master_address, server_address = (
        _parse_server_url(master.removeprefix(MASTER_PREFIX)),
        _parse_server_url(server_url),
    )
    is_own_cluster = server_address[1] == os.environ.get("KUBERNETES_SERVICE_HOST")
    if master_address != server_address and not (is_own_cluster and master_address[1] in _SERVICE_HOSTS):
        raise ValueError(
            f"The master is {master}, but the kubeconfig's context has the server {server_url}, and its "
            "credentials are sent nowhere else. Select a context for that master with --context, or remove "
            "the master."
        )


def _parse_server_url(url: str) -> tuple[str, str | None, int, str]:
    """Return `(scheme, host, port, path)`. As in Spark, the default scheme is HTTPS."""
    parts = urlsplit(url if "://" in url else f"https://{url}")
    port = parts.port or (80 if parts.scheme == "http" else 443)
    return parts.scheme, parts.hostname, port, parts.path.rstrip("/")
