"""Kills an app through the operator, which keeps its status and log, and waits for its pods to stop."""

import os
import socket
import time

import click

from sparkish.cli.kube.app_status import get_kill_requester, is_condition_true
from sparkish.cli.kube.client import ClusterClient, ClusterError, KubeObject
from sparkish.controller.types.kill_request import KILL_ANNOTATION, build_kill_request
from sparkish.controller.types.labels import APP_UID_LABEL, PLACEHOLDER, ROLE_LABEL

# Well below the 30 s after which Kubernetes kills a `submit` that has received SIGTERM.
ACKNOWLEDGEMENT_TIMEOUT_SECONDS = 10.0
_POLL_INTERVAL_SECONDS = 0.2


def kill_app(cluster: ClusterClient, app: KubeObject, requester: str = "") -> None:
    """Make `app` fail with the reason `Killed`, unless it has finished or is deleted. Raise ClusterError.

    Return once the operator has recorded that, which is before the pods have stopped. Without the `patch`
    permission, delete the app instead. `requester` defaults to the running command.
    """
    try:
        request_kill(cluster, app, requester)
    except ClusterError as error:
        if error.code != 403:
            raise
        _delete_unfinished_app(cluster, app)
    else:
        wait_for_acknowledgement(cluster, app, time.monotonic() + ACKNOWLEDGEMENT_TIMEOUT_SECONDS)


def request_kill(cluster: ClusterClient, app: KubeObject, requester: str = "") -> None:
    """Annotate `app`, unless it has finished or has an earlier request. Raise ClusterError."""
    if is_condition_true(app, "Finished") or get_kill_requester(app):
        return
    user_name = os.environ.get("USER")
    origin = f"{user_name}@{socket.gethostname()}" if user_name else socket.gethostname()
    context = click.get_current_context(silent=True)
    requester = requester or (f"sparkish {context.info_name}" if context else "sparkish")
    value = build_kill_request(app["metadata"]["uid"], f"{requester} ({origin})")
    _patch_unfinished_app(cluster, app, {"metadata": {"annotations": {KILL_ANNOTATION: value}}})


def wait_for_acknowledgement(cluster: ClusterClient, app: KubeObject, deadline: float) -> None:
    """Wait until the annotated `app` has finished. At `deadline`, in monotonic time, suspend it instead.

    An operator of release 0.1.0 ignores the annotation, but stops the pods of a suspended app.
    """
    while _is_unfinished(cluster, app):
        if time.monotonic() > deadline:
            _patch_unfinished_app(cluster, app, {"spec": {"suspend": True}})
            click.echo(
                f"The operator has not acted on the request to kill {app['metadata']['name']}, so "
                "spec.suspend was set too. An operator that is down kills the app when it returns, and one "
                "of release 0.1.0 only suspends it.",
                err=True,
            )
            return
        time.sleep(_POLL_INTERVAL_SECONDS)


def find_current_app(cluster: ClusterClient, app: KubeObject) -> KubeObject | None:
    """Return the latest version of `app`, or None if it was deleted, even if another app has its name."""
    current_app = cluster.find_object("sparkishapps", app["metadata"]["name"])
    return current_app if current_app and current_app["metadata"]["uid"] == app["metadata"]["uid"] else None


def has_active_pods(cluster: ClusterClient, app: KubeObject) -> bool:
    """Return whether a driver, an executor or a node data server of `app` is pending or running."""
    pod_list = cluster.send_request(
        "GET",
        "pods",
        labelSelector=f"{APP_UID_LABEL}={app['metadata']['uid']},{ROLE_LABEL}!={PLACEHOLDER}",
        fieldSelector="status.phase!=Succeeded,status.phase!=Failed",
    )
    return bool(pod_list["items"])


def _is_unfinished(cluster: ClusterClient, app: KubeObject) -> bool:
    current_app = find_current_app(cluster, app)
    return current_app is not None and not is_condition_true(current_app, "Finished")


def _patch_unfinished_app(cluster: ClusterClient, app: KubeObject, patch: KubeObject) -> None:
    """Apply `patch` with a UID precondition. A rejection is no error if `app` has finished or is deleted."""
    metadata = patch.get("metadata", {}) | {"uid": app["metadata"]["uid"]}
    try:
        cluster.send_request(
            "PATCH", "sparkishapps", app["metadata"]["name"], body=patch | {"metadata": metadata}
        )
    except ClusterError:
        if _is_unfinished(cluster, app):
            raise


def _delete_unfinished_app(cluster: ClusterClient, app: KubeObject) -> None:
    name, options = app["metadata"]["name"], {"preconditions": {"uid": app["metadata"]["uid"]}}
    try:
        cluster.send_request("DELETE", "sparkishapps", name, body=options)
    except ClusterError as error:
        # The app has been deleted (404) or replaced (409) in the meantime.
        if error.code not in (404, 409):
            raise
    click.echo(
        f"Deleted {name} with its status and log. To keep them, allow the verb `patch` on sparkishapps.",
        err=True,
    )
