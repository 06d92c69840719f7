"""Builds the manifests of an attempt's children: its Secret, the driver's Job, and the agent pods."""

import base64
import re

import msgspec

from sparkish.controller.resources.affinity import (
    HOST_TERM_ANNOTATION,
    PREFERRED_AFFINITY_FIELD,
    NodePreference,
    build_preferred_terms,
    has_host_term,
)
from sparkish.controller.resources.pod_metadata import build_pod_metadata
from sparkish.controller.resources.pod_template import build_allocation, build_pod_spec, get_secret_key
from sparkish.controller.state.run_record import build_history_target
from sparkish.controller.state.snapshot import AttemptResources
from sparkish.controller.types import labels
from sparkish.controller.types.objects import SparkishApp
from sparkish.controller.types.spec import JsonObject
from sparkish.controller.types.templates import (
    HOSTNAME_LABEL,
    REQUIRED_AFFINITY_FIELD,
    get_template_main_container,
)
from sparkish.model.extended_resources import build_pod_resource_conf
from sparkish.model.spec_conf import build_resource_conf
from sparkish.pod import config as pod_config
from sparkish.wire.identity import Identity
from sparkish.wire.tls.certificate_authority import CertificateAuthority

# Minimal, so that a node data server can be scheduled on a node that is otherwise full.
_DATA_SERVER_REQUESTS = {"cpu": "0", "memory": "32Mi"}


def build_attempt_secret(resources: AttemptResources, authority: CertificateAuthority) -> JsonObject:
    """Return the Secret with the attempt's `PodConfig`, and a new certificate and key for each role."""
    files = {pod_config.CONFIG_FILE: msgspec.json.encode(build_pod_config(resources))}
    app_uid, attempt_number = resources.snapshot.app.uid, resources.attempt.number
    for identity in (Identity(app_uid, attempt_number, role) for role in ("driver", "executor")):
        for file_name, content in authority.issue_certificate(identity).items():
            files[get_secret_key(identity.role, file_name)] = content
    return build_secret(_build_child_metadata(resources, get_attempt_name(resources)), files)


def build_secret(metadata: JsonObject, files: dict[str, bytes]) -> JsonObject:
    data = {key: base64.b64encode(content).decode() for key, content in files.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "immutable": True, "data": data}


def build_pod_config(resources: AttemptResources) -> pod_config.PodConfig:
    app = resources.snapshot.app
    spec, history = app.spec, resources.snapshot.config.history
    # Images of release 0.1.0 read this key too, but ignore `PodConfig.archives`.
    archives = ",".join(filter(None, (spec.spark_conf.get("spark.archives"), *spec.deps.archives)))
    return pod_config.PodConfig(
        app_name=app.name,
        app_uid=app.uid,
        attempt=resources.attempt.number,
        manager_address=resources.snapshot.config.address,
        source=spec.source,
        main_file=spec.main_application_file,
        arguments=spec.arguments,
        py_files=spec.deps.py_files,
        files=spec.deps.files,
        archives=spec.deps.archives,
        pip=spec.deps.pip,
        conf=spec.spark_conf | ({"spark.archives": archives} if archives else {}),
        resources=build_resource_conf(msgspec.to_builtins(spec)),
        resource_conf=build_pod_resource_conf(msgspec.to_builtins(spec)),
        node_data_path=spec.node_data.path if spec.node_data else None,
        history=build_history_target(history, app) if history else None,
        allocation=build_allocation(resources.snapshot.config, spec, resources.attempt.number),
    )


def build_pod_template(resources: AttemptResources, role: str) -> JsonObject:
    """Return the `metadata`, without a name, and the `spec` that all pods of `role` have in common."""
    app = resources.snapshot.app
    return {
        "metadata": _build_owner_metadata(app) | build_pod_metadata(resources, role),
        "spec": _build_attempt_pod_spec(resources, role),
    }


def build_driver_job(resources: AttemptResources) -> JsonObject:
    """Return the driver's Job, which keeps the outcome if its pod is deleted while the operator is down."""
    pod_metadata = build_pod_metadata(resources, labels.DRIVER)
    metadata = _build_child_metadata(resources, f"{get_attempt_name(resources)}-driver")
    # Not a controller reference: a CronJob counts and deletes each Job whose controller has its name.
    metadata["ownerReferences"] = [resources.snapshot.app.object_reference]
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {
            "backoffLimit": 0,
            # Otherwise a pod counts as failed as soon as it is being deleted, whatever its exit code.
            "podReplacementPolicy": "Failed",
            "template": {"metadata": pod_metadata, "spec": _build_attempt_pod_spec(resources, labels.DRIVER)},
        },
    }


def build_executor_pod(
    resources: AttemptResources, executor_id: int, preference: NodePreference
) -> JsonObject:
    """Return an executor pod, with the affinity terms for `preference` added to those of its template."""
    pod_spec = _build_attempt_pod_spec(resources, labels.EXECUTOR)
    if terms := build_preferred_terms(resources, preference):
        affinity = pod_spec.get("affinity", {})
        node_affinity = affinity.get("nodeAffinity", {})
        preferred = {PREFERRED_AFFINITY_FIELD: [*node_affinity.get(PREFERRED_AFFINITY_FIELD, ()), *terms]}
        pod_spec["affinity"] = affinity | {"nodeAffinity": node_affinity | preferred}
    pod = _build_agent_pod(resources, labels.EXECUTOR, executor_id, preference, pod_spec)
    if has_host_term(terms):
        pod["metadata"]["annotations"][HOST_TERM_ANNOTATION] = "true"
    return pod


def build_data_server_pod(resources: AttemptResources, executor_id: int, node_name: str) -> JsonObject:
    """Return a node data server pod. Its required affinity to `node_name` replaces the executors' rules."""
    pod_spec = _build_attempt_pod_spec(resources, labels.NODE_DATA_SERVER)
    for scheduling_field in ("nodeSelector", "nodeName", "topologySpreadConstraints"):
        pod_spec.pop(scheduling_field, None)
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]}
    # Karpenter does not evaluate `matchFields`, and would add a node for a pending pod with no other rule.
    if hostname := resources.snapshot.topology.nodes[node_name].labels.get(HOSTNAME_LABEL):
        term["matchExpressions"] = [{"key": HOSTNAME_LABEL, "operator": "In", "values": [hostname]}]
    pod_spec["affinity"] = {"nodeAffinity": {REQUIRED_AFFINITY_FIELD: {"nodeSelectorTerms": [term]}}}
    pod_spec["tolerations"].append({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"})
    main_container = pod_spec["containers"][0]
    limits = {
        resource: quantity
        for resource, quantity in main_container["resources"]["limits"].items()
        if resource in _DATA_SERVER_REQUESTS
    }
    main_container["resources"] = {"requests": _DATA_SERVER_REQUESTS, "limits": limits}
    return _build_agent_pod(
        resources, labels.NODE_DATA_SERVER, executor_id, NodePreference(node_name), pod_spec
    )


def _build_agent_pod(
    resources: AttemptResources, role: str, executor_id: int, preference: NodePreference, pod_spec: JsonObject
) -> JsonObject:
    """Add the agent's environment and the node data volume to `pod_spec`, and return the Pod manifest."""
    app_spec, main_container = resources.snapshot.app.spec, pod_spec["containers"][0]
    is_data_server = role == labels.NODE_DATA_SERVER
    main_container["env"] = [
        *(env_var for env_var in main_container["env"] if env_var["name"] != "PYTHONHASHSEED"),
        {"name": pod_config.EXECUTOR_ID_VARIABLE, "value": str(executor_id)},
        # A retried task must iterate over sets of strings in the same order.
        {"name": "PYTHONHASHSEED", "value": "0"},
    ]
    pod_name = f"{get_attempt_name(resources)}-{'data' if is_data_server else 'exec'}-{executor_id}"
    metadata = _build_child_metadata(resources, pod_name) | build_pod_metadata(resources, role)
    if resources.attempt.omits_node_data_mount and not is_data_server:
        metadata["annotations"][labels.NO_NODE_DATA_MOUNT_ANNOTATION] = "true"
    elif node_data := app_spec.node_data:
        # With `DirectoryOrCreate` or without a type, a missing disk would become an empty directory.
        host_path = {"path": node_data.path, "type": "Directory"}
        pod_spec["volumes"].append({"name": "node-data", "hostPath": host_path})
        main_container["volumeMounts"].append(
            {"name": "node-data", "mountPath": node_data.path, "readOnly": True}
        )
    metadata["labels"][labels.EXECUTOR_ID_LABEL] = str(executor_id)
    if preference.node_name:
        metadata["annotations"][labels.PREFERRED_NODE_ANNOTATION] = preference.node_name
    if preference.zone:
        metadata["annotations"][labels.PREFERRED_ZONE_ANNOTATION] = preference.zone
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec}


def _build_attempt_pod_spec(resources: AttemptResources, role: str) -> JsonObject:
    return build_pod_spec(
        resources.snapshot.config,
        resources.snapshot.app.spec,
        role,
        image=_resolve_image(resources),
        secret_name=get_attempt_name(resources),
        short_lived_sidecars=resources.attempt.short_lived_sidecars,
    )


def _resolve_image(resources: AttemptResources) -> str:
    """Return the attempt's image, by digest once the running driver's is known, since a tag is mutable."""
    image, driver_pod = resources.attempt.image, resources.driver_pod
    has_driver_image_override = "image" in get_template_main_container(
        resources.snapshot.app.spec, labels.DRIVER
    )
    if driver_pod is None or not resources.attempt.is_script_started or has_driver_image_override:
        return image
    image_id = driver_pod.main_container.image_id
    # An image that was imported on its node, and not pulled, has a digest that no registry can resolve.
    repository = re.sub(r":[^/]*$", "", image)
    return image_id if f"/{repository}@" in f"/{image_id}" else image


def get_attempt_name(resources: AttemptResources) -> str:
    app = resources.snapshot.app
    return labels.build_attempt_name(app.name, app.uid, resources.attempt.number)


def _build_child_metadata(resources: AttemptResources, name: str) -> JsonObject:
    app = resources.snapshot.app
    return {
        "name": name,
        "labels": labels.build_attempt_labels(app.name, app.uid, resources.attempt.number),
        **_build_owner_metadata(app),
    }


def _build_owner_metadata(app: SparkishApp) -> JsonObject:
    return {
        "namespace": app.metadata.namespace,
        "ownerReferences": [app.object_reference | {"controller": True}],
    }
