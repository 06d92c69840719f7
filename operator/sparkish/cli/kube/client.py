"""A blocking Kubernetes client that selects its cluster and namespace as kubectl does."""

from __future__ import annotations

import functools
import json
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import click

from sparkish.cli.options import combine_decorators
from sparkish.manifest.loader import API_VERSION
from sparkish.util.kube_api import (
    KubeApiError,
    KubeRequest,
    RetryAfterBudget,
    build_resource_path,
    is_server_unavailable,
    open_response,
)

if TYPE_CHECKING:
    from sparkish.cli.kube.kubeconfig import Connection

# A Kubernetes object, or a part of one, as decoded JSON.
KubeObject = dict[str, Any]

_CONNECT_TIMEOUT_SECONDS = 10
_READ_TIMEOUT_SECONDS = 60
_MAX_THROTTLE_SECONDS = 120
_PAGE_SIZE = "500"


class ClusterError(click.ClickException):
    """A failed API request, worded for the user. `code` is the HTTP status, or 0 if there was no response."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code

    @property
    def is_transient(self) -> bool:
        return is_server_unavailable(self.code)


class ClusterClient:
    """Sends requests to one namespace of a cluster.

    The `kubernetes` package and the kubeconfig are loaded on first use, so `--dry-run` needs neither. A
    `resource` is a plural name: `sparkishapps`, `scheduledsparkishapps`, or a core one such as `pods`.
    """

    def __init__(self, kubeconfig: str | None, context: str | None, namespace: str | None) -> None:
        self._kubeconfig = kubeconfig
        self._context = context
        self._explicit_namespace = namespace

    @property
    def namespace(self) -> str:
        return self._explicit_namespace or self._connection.default_namespace

    @property
    def api_client(self) -> Any:
        return self._connection.api_client

    @property
    def flags(self) -> str:
        """The options that select this cluster and namespace in a suggested command, each after a space."""
        values = {
            "--kubeconfig": self._kubeconfig,
            "--context": self._context,
            "-n": self._explicit_namespace,
        }
        return "".join(f" {flag} {shlex.quote(value)}" for flag, value in values.items() if value)

    def merge_namespace(self, metadata: KubeObject) -> None:
        """Make this client and a manifest's `metadata` name the same namespace, if either names one.

        Raise UsageError if they name different ones.
        """
        namespace = self._explicit_namespace
        if namespace and metadata.setdefault("namespace", namespace) != namespace:
            raise click.UsageError(
                f"--namespace is {namespace}, but metadata.namespace is {metadata['namespace']}."
            )
        self._explicit_namespace = metadata.get("namespace")

    def get_app(self, name: str) -> KubeObject:
        """Return the SparkishApp `name`. Raise ClusterError if it does not exist."""
        if not name:
            # The request would list the apps instead.
            raise ClusterError("The app's name is empty.")
        app = self.find_object("sparkishapps", name)
        if app is None:
            raise ClusterError(f"There is no SparkishApp {name} in the namespace {self.namespace}.", 404)
        return app

    def find_object(self, resource: str, name: str) -> KubeObject | None:
        """Return the object `name`, or None if it does not exist."""
        try:
            return self.send_request("GET", resource, name)
        except ClusterError as error:
            if error.code == 404:
                return None
            raise

    def send_request(
        self, method: str, resource: str, *segments: str, body: KubeObject | None = None, **query: str
    ) -> KubeObject:
        """Return the decoded response. `segments` are a name and a subresource. Raise ClusterError."""
        return self._fetch_json(KubeRequest(method, self._build_path(resource, segments), query, body))

    def iter_objects(self, resource: str, all_namespaces: bool = False, **query: str) -> Iterator[KubeObject]:
        """List `resource` page by page, and yield its objects. Raise ClusterError."""
        path = self._build_path(resource, (), all_namespaces)
        page_query = query | {"limit": _PAGE_SIZE}
        while True:
            page = self._fetch_json(KubeRequest("GET", path, page_query))
            yield from page["items"]
            if not (continue_token := page["metadata"].get("continue")):
                return
            page_query["continue"] = continue_token

    def stream_lines(
        self, resource: str, *segments: str, idle_timeout_seconds: float | None, **query: str
    ) -> Iterator[bytes]:
        """Yield the lines of a streaming GET. Raise ClusterError if it is idle for `idle_timeout_seconds`."""
        request = KubeRequest("GET", self._build_path(resource, segments), query)
        with self._open_response(request, idle_timeout_seconds) as response:
            yield from response

    def _build_path(self, resource: str, segments: tuple[str, ...], all_namespaces: bool = False) -> str:
        api_version = API_VERSION if resource.endswith("sparkishapps") else "v1"
        return build_resource_path(api_version, resource, "" if all_namespaces else self.namespace, *segments)

    def _fetch_json(self, request: KubeRequest) -> KubeObject:
        with self._open_response(request, _READ_TIMEOUT_SECONDS) as response:
            result: KubeObject = json.loads(response.data)
        return result

    @contextmanager
    def _open_response(self, request: KubeRequest, read_timeout_seconds: float | None) -> Iterator[Any]:
        try:
            with ExitStack() as stack:
                yield self._send_with_retries(request, read_timeout_seconds, stack)
        except KubeApiError as error:
            if error.code == 0:
                # The idle connections have probably been dropped too, and each would cost another timeout.
                self.api_client.rest_client.pool_manager.clear()
            raise ClusterError(
                _describe_api_error(error, self.api_client.configuration.host), error.code
            ) from None

    def _send_with_retries(
        self, request: KubeRequest, read_timeout_seconds: float | None, stack: ExitStack
    ) -> Any:
        """Return the response, which `stack` closes. Retry after `Retry-After`, and once after a 401."""
        budget, has_reloaded_credentials = RetryAfterBudget(_MAX_THROTTLE_SECONDS), False
        while True:
            try:
                return stack.enter_context(
                    open_response(self.api_client, request, _CONNECT_TIMEOUT_SECONDS, read_timeout_seconds)
                )
            except KubeApiError as error:
                if error.code == 401 and not has_reloaded_credentials:
                    self._reload_credentials()
                    has_reloaded_credentials = True
                else:
                    time.sleep(budget.consume_delay(error))

    def _reload_credentials(self) -> None:
        """Load the same context again. The client itself renews only a token with a known expiry."""
        self._connection = self._load_connection(self._connection.context)

    @functools.cached_property
    def _connection(self) -> Connection:
        return self._load_connection(self._context)

    def _load_connection(self, context: str | None) -> Connection:
        try:
            from sparkish.cli.kube.kubeconfig import load_connection
        except ImportError:
            raise click.ClickException(
                "This command needs the Kubernetes client. Install Sparkish with its `cluster` extra: "
                'pip install ".[cluster]" in its checkout.'
            ) from None
        return load_connection(self._kubeconfig, context)


def _describe_api_error(error: KubeApiError, server_url: str) -> str:
    if error.code == 0:
        return f"The cluster at {server_url} cannot be reached: {error}"
    if error.has_status_body:
        return str(error)
    # A missing object has a Status body. A missing resource type does not.
    if error.code == 404:
        return "The SparkishApp CRD is not installed in this cluster. Install the Sparkish chart first."
    return f"The API server returned status {error.code}: {error}"


def get_spark_conf(app: KubeObject) -> dict[str, str]:
    return dict(app["spec"].get("sparkConf", {}))


def add_cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add kubectl's options to `command`, which receives them as a `ClusterClient` in `cluster`."""

    @functools.wraps(command)
    def invoke_with_client(
        kubeconfig: str | None, context: str | None, namespace: str | None, **other_parameters: Any
    ) -> None:
        command(cluster=ClusterClient(kubeconfig, context, namespace), **other_parameters)

    return combine_decorators(
        click.option("-n", "--namespace", metavar="NAME", help="The namespace. [default: the context's]"),
        click.option("--context", metavar="NAME", help="The kubeconfig context. [default: the current one]"),
        click.option(
            "--kubeconfig",
            type=click.Path(exists=True, dir_okay=False),
            help="The kubeconfig file. [default: $KUBECONFIG or ~/.kube/config]",
        ),
    )(invoke_with_client)
