"""Creates a submitted app and its files on the cluster, optionally replacing an app of the same name."""

import time
from collections.abc import Callable, Iterable

import click

from sparkish.cli.kube.client import ClusterClient, ClusterError, KubeObject, get_spark_conf
from sparkish.cli.kube.kill import has_active_pods
from sparkish.cli.submission.staging import StagedFiles, delete_staging_directory
from sparkish.cli.submission.termination import defer_sigterm

_DELETION_TIMEOUT_SECONDS = 120
_POLL_INTERVAL_SECONDS = 0.3


def create_app(
    cluster: ClusterClient,
    app: KubeObject,
    staged_files: StagedFiles,
    replace: bool,
    secret: KubeObject | None = None,
    *,
    renames_on_conflict: bool = False,
    on_created: Callable[[KubeObject], None] = lambda _: None,
) -> KubeObject:
    """Upload `staged_files` and create `app`, which owns `secret`. Return the stored app.

    With `replace`, first delete an app of the same name and its staged files. On failure, delete the upload.
    With `renames_on_conflict`, a name that is in use gets a random suffix.
    SIGTERM is deferred from the start of the creation until `on_created` has received the stored app.
    """
    _validate_with_dry_run(cluster, app, allows_conflict=replace or renames_on_conflict)
    name = app["metadata"].get("name")
    created_app = None
    try:
        staged_files.upload_files(get_spark_conf(app))
        if replace and name and (old_app := _delete_app_and_wait(cluster, name)):
            old_directories = staged_files.find_staging_directories(old_app)
            clean_up_staging_directories(old_directories - staged_files.find_staging_directories(app), app)
        with defer_sigterm():
            stored_app = _post_app(cluster, app, renames_on_conflict)
            _create_owned_objects(cluster, stored_app, staged_files, secret)
            created_app = stored_app
            on_created(created_app)
    except BaseException:
        if created_app is None:
            clean_up_staging_directories([staged_files.staging_directory], app)
        raise
    return created_app


def clean_up_staging_directories(urls: Iterable[str | None], app: KubeObject) -> None:
    """Delete the directories at `urls`, with the storage settings of `app`. None entries are skipped.

    A failure is only printed, so that it does not mask the app's outcome.
    """
    for url in filter(None, urls):
        try:
            delete_staging_directory(url, get_spark_conf(app))
        # Each storage library has its own exception types.
        except Exception as error:
            click.echo(f"Cannot delete the staged files in {url}: {error}", err=True)


def _validate_with_dry_run(cluster: ClusterClient, app: KubeObject, *, allows_conflict: bool) -> None:
    """Run a server-side dry run, so that nothing is uploaded or deleted for an app that would be rejected."""
    try:
        cluster.send_request("POST", "sparkishapps", body=app, dryRun="All", fieldValidation="Strict")
    except ClusterError as error:
        if error.code != 409:
            raise
        if not allows_conflict:
            raise click.ClickException(
                f"The app {app['metadata']['name']} already exists. "
                "Use --replace to run it again, or --name to run this one under another name."
            ) from None


def _post_app(cluster: ClusterClient, app: KubeObject, renames_on_conflict: bool) -> KubeObject:
    """Create `app`, and return the stored app."""
    try:
        return cluster.send_request("POST", "sparkishapps", body=app)
    except ClusterError as error:
        metadata = app["metadata"]
        if not (error.code == 409 and renames_on_conflict and "name" in metadata):
            raise
    metadata["generateName"] = f"{metadata.pop('name')}-"
    return cluster.send_request("POST", "sparkishapps", body=app)


def _create_owned_objects(
    cluster: ClusterClient, created_app: KubeObject, staged_files: StagedFiles, secret: KubeObject | None
) -> None:
    """Create the ConfigMap and `secret` of `created_app`. Delete the app if either fails."""
    name = created_app["metadata"]["name"]
    owner_reference = {
        "apiVersion": created_app["apiVersion"],
        "kind": created_app["kind"],
        "name": name,
        "uid": created_app["metadata"]["uid"],
    }
    # The ConfigMap is created second, so that it never exists without an owner. Pods wait for their volumes.
    for child in filter(None, (staged_files.build_config_map({}), secret)):
        child["metadata"]["ownerReferences"] = [owner_reference]
        try:
            cluster.send_request("POST", f"{child['kind'].lower()}s", body=child)
        except BaseException:
            try:
                cluster.send_request("DELETE", "sparkishapps", name)
            except ClusterError as error:
                click.echo(
                    f"The app {name} has no {child['kind']}, and could not be deleted: {error}", err=True
                )
            raise


def _delete_app_and_wait(cluster: ClusterClient, name: str) -> KubeObject | None:
    """Delete the app `name` and return it, or return None if it does not exist.

    Wait until its pods have terminated, because its replacement may write the same output.
    """
    old_app = cluster.find_object("sparkishapps", name)
    if old_app is None:
        return None
    try:
        cluster.send_request("DELETE", "sparkishapps", name)
    except ClusterError as error:
        # Its TTL may have just expired.
        if error.code != 404:
            raise
    deadline = time.monotonic() + _DELETION_TIMEOUT_SECONDS
    while has_active_pods(cluster, old_app) or cluster.find_object("sparkishapps", name):
        if time.monotonic() > deadline:
            raise click.ClickException(
                f"The previous app {name} was deleted, but its pods have not terminated "
                f"after {_DELETION_TIMEOUT_SECONDS} s."
            )
        time.sleep(_POLL_INTERVAL_SECONDS)
    return old_app
