"""Creates or updates a schedule with its files.

Each version of the files is an immutable ConfigMap. The schedule owns the current one. An update passes an
earlier one to the runs that mount it, so that Kubernetes deletes it with the last of them.
"""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

import click

from sparkish.cli.kube.client import ClusterClient, ClusterError, KubeObject, get_spark_conf
from sparkish.cli.kube.schedules import SCHEDULE_RESOURCE, list_runs
from sparkish.cli.submission.create import clean_up_staging_directories
from sparkish.cli.submission.staging import StagedFiles
from sparkish.controller.types.schedule import SCHEDULE_NAME_LABEL

T = TypeVar("T")

_MAX_CONFLICT_RETRIES = 5
_OBSERVATION_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.1


def apply_schedule(
    cluster: ClusterClient, schedule: KubeObject, staged_files: StagedFiles
) -> tuple[KubeObject, str]:
    """Return the stored schedule, and "created", "configured" or "unchanged"."""
    template = schedule["spec"]["appTemplate"]
    old_schedule = cluster.find_object(SCHEDULE_RESOURCE, schedule["metadata"]["name"])
    if old_schedule is not None:
        # Nothing is uploaded for an update that would be rejected.
        _retry_on_conflict(lambda: _update_schedule(cluster, schedule, dryRun="All"))
    try:
        staged_files.upload_files(get_spark_conf(template))
        if old_schedule is None:
            return _create_schedule(cluster, schedule, staged_files), "created"
        # First, so that no run is created without its files.
        _apply_config_map(cluster, old_schedule, staged_files)
    except BaseException:
        clean_up_staging_directories([staged_files.staging_directory], template)
        raise
    new_schedule = _retry_on_conflict(lambda: _update_schedule(cluster, schedule))
    _release_old_files(cluster, old_schedule, new_schedule, staged_files)
    return new_schedule, "unchanged" if new_schedule["spec"] == old_schedule["spec"] else "configured"


def _create_schedule(cluster: ClusterClient, schedule: KubeObject, staged_files: StagedFiles) -> KubeObject:
    """Create `schedule`, and then its ConfigMap, which therefore never exists without an owner."""
    new_schedule = cluster.send_request("POST", SCHEDULE_RESOURCE, body=schedule, fieldValidation="Strict")
    try:
        _apply_config_map(cluster, new_schedule, staged_files)
    except BaseException:
        cluster.send_request("DELETE", SCHEDULE_RESOURCE, schedule["metadata"]["name"])
        raise
    return new_schedule


def _update_schedule(cluster: ClusterClient, schedule: KubeObject, **query: str) -> KubeObject:
    """Replace the spec, but keep a suspension, and the labels and annotations that others have added."""
    name = schedule["metadata"]["name"]
    body = cluster.send_request("GET", SCHEDULE_RESOURCE, name)
    body["spec"] = {"suspend": body["spec"]["suspend"]} | schedule["spec"]
    for key in ("labels", "annotations"):
        body["metadata"][key] = body["metadata"].get(key, {}) | schedule["metadata"].get(key, {})
    return cluster.send_request("PUT", SCHEDULE_RESOURCE, name, body=body, fieldValidation="Strict", **query)


def _apply_config_map(cluster: ClusterClient, schedule: KubeObject, staged_files: StagedFiles) -> None:
    """Create the ConfigMap of `staged_files`, or take it back from the runs of an earlier version."""
    labels = {SCHEDULE_NAME_LABEL: schedule["metadata"]["name"]}
    metadata = {"labels": labels, "ownerReferences": _build_owner_references([schedule])}
    if config_map := staged_files.build_config_map(metadata):
        _retry_on_conflict(lambda: _create_or_adopt_config_map(cluster, config_map, schedule))


def _create_or_adopt_config_map(cluster: ClusterClient, config_map: KubeObject, schedule: KubeObject) -> None:
    stored_config_map = cluster.find_object("configmaps", config_map["metadata"]["name"])
    if stored_config_map is None:
        cluster.send_request("POST", "configmaps", body=config_map)
    # One without an owner was applied from a dry run's output, and belongs to whatever applied it.
    elif _get_owner_uids(stored_config_map) not in ([], [schedule["metadata"]["uid"]]):
        _set_owners(cluster, stored_config_map, [schedule])


def _release_old_files(
    cluster: ClusterClient, old_schedule: KubeObject, schedule: KubeObject, staged_files: StagedFiles
) -> None:
    """Delete the files that only earlier templates use, or leave them to the runs that use them."""
    metadata, template = schedule["metadata"], schedule["spec"]["appTemplate"]
    old_config_maps = [
        config_map
        for config_map in cluster.iter_objects(
            "configmaps", labelSelector=f"{SCHEDULE_NAME_LABEL}={metadata['name']}"
        )
        if metadata["uid"] in _get_owner_uids(config_map) and not _mounts_config_map(template, config_map)
    ]
    old_directories = staged_files.find_staging_directories(old_schedule["spec"]["appTemplate"])
    old_directories -= staged_files.find_staging_directories(template)
    if not old_config_maps and not old_directories:
        return
    if not _wait_until_observed(cluster, schedule):
        click.echo("The operator has not confirmed this update, so the previous files were kept.", err=True)
        return
    runs = list_runs(cluster, schedule)
    for config_map in old_config_maps:
        if owners := [run for run in runs if _mounts_config_map(run, config_map)]:
            _set_owners(cluster, config_map, owners)
        else:
            cluster.send_request("DELETE", "configmaps", config_map["metadata"]["name"])
    active_runs = [run for run in runs if "completionTime" not in run.get("status", {})]
    used_directories = {url for run in active_runs for url in staged_files.find_staging_directories(run)}
    clean_up_staging_directories(old_directories - used_directories, template)
    for url in old_directories & used_directories:
        click.echo(f"An active run reads the previous files in {url}. Delete them afterwards.", err=True)


def _wait_until_observed(cluster: ClusterClient, schedule: KubeObject) -> bool:
    """Return whether the operator has seen `schedule`, after which it creates no run of an older template."""
    metadata, deadline = schedule["metadata"], time.monotonic() + _OBSERVATION_TIMEOUT_SECONDS
    while schedule.get("status", {}).get("observedGeneration", 0) < metadata["generation"]:
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_INTERVAL_SECONDS)
        schedule = cluster.send_request("GET", SCHEDULE_RESOURCE, metadata["name"])
    # A later update may have made one of the old ConfigMaps current again, or created a newer one.
    return bool(schedule["metadata"]["generation"] == metadata["generation"])


def _mounts_config_map(app: KubeObject, config_map: KubeObject) -> bool:
    names = (volume.get("configMap", {}).get("name") for volume in app["spec"].get("volumes", ()))
    return config_map["metadata"]["name"] in names


def _get_owner_uids(kube_object: KubeObject) -> list[str]:
    return [reference["uid"] for reference in kube_object["metadata"].get("ownerReferences", ())]


def _set_owners(cluster: ClusterClient, config_map: KubeObject, owners: Iterable[KubeObject]) -> None:
    config_map["metadata"]["ownerReferences"] = _build_owner_references(owners)
    cluster.send_request("PUT", "configmaps", config_map["metadata"]["name"], body=config_map)


def _build_owner_references(owners: Iterable[KubeObject]) -> list[KubeObject]:
    return [
        {key: owner[key] for key in ("apiVersion", "kind")}
        | {key: owner["metadata"][key] for key in ("name", "uid")}
        for owner in owners
    ]


def _retry_on_conflict(read_and_write: Callable[[], T]) -> T:
    """Return the result of `read_and_write`. Repeat it if its object has changed or gone since the read."""
    for _ in range(_MAX_CONFLICT_RETRIES):
        try:
            return read_and_write()
        except ClusterError as error:
            if error.code not in (404, 409):
                raise
    return read_and_write()
