"""Builds the SparkishApp of a session and the Secret with its token, and reads both back."""

import base64
import hashlib
import os
from dataclasses import replace

from sparkish.cli.interactive.options import SessionOptions
from sparkish.cli.kube.client import KubeObject
from sparkish.cli.submission.builder import build_submission
from sparkish.cli.submission.staging import StagedFiles
from sparkish.controller.types.labels import DRIVER
from sparkish.interactive.protocol import TOKEN_DIRECTORY, TOKEN_KEY
from sparkish.manifest.loader import API_VERSION, KIND
from sparkish.model.spec_conf import convert_to_mebibytes, is_main_container_name
from sparkish.settings.scheduler_keys import CACHED_IDLE_TIMEOUT, MAX_RESULT_SIZE, SHUFFLE_IDLE_TIMEOUT

# Its value is the kind of session, which is the name of its command: `connect` or `shell`.
SESSION_LABEL = "sparkish.io/session"
SECRET_ANNOTATION = "sparkish.io/session-secret"
OPTIONS_ANNOTATION = "sparkish.io/session-options-checksum"
PORT_ANNOTATION = "sparkish.io/session-local-port"
_VOLUME_NAME = "sparkish-session"
_MAX_NAME_PREFIX_LENGTH = 40
_TTL_SECONDS = 24 * 3600
# By default, cached blocks and referenced shuffle output keep their executors forever.
_STORED_DATA_TIMEOUT = "10min"
_DRIVER_MEMORY = "1Gi"
# The memory of a driver that has run queries, with its buffered responses.
_DRIVER_BASELINE_MEBIBYTES = 256
_MIN_RESULT_MEBIBYTES = 16
_IMPORT_TEMPLATE = """\
import importlib.util

if not importlib.util.find_spec("sparkish.interactive"):
    raise SystemExit("This image's release of Sparkish has no interactive sessions. Use a newer --image.")
from sparkish.interactive.{kind}_session import {function_name}

"""


def build_session_source(kind: str, function_name: str, **arguments: float | None) -> str:
    """Return a program that calls a function of the module `sparkish.interactive.KIND_session`."""
    argument_list = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    return (
        f"{_IMPORT_TEMPLATE.format(kind=kind, function_name=function_name)}{function_name}({argument_list})\n"
    )


def build_session_app(
    scratch_directory: str, kind: str, source: str, options: SessionOptions
) -> tuple[KubeObject, StagedFiles]:
    """Return the app that runs `source`, and its files. Raise OSError or ValueError for invalid input."""
    # A manifest's own name is not used, because a batch app may run under it.
    name = options.app_options.name or f"{kind}-{os.urandom(3).hex()}"
    empty_app = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {}, "spec": {"source": source}}
    app, staged_files = build_submission(
        scratch_directory,
        replace(options.app_options, name=name),
        options.manifest_path or empty_app,
        source=source,
    )
    metadata, spec = app["metadata"], app["spec"]
    secret_name = f"{metadata['name'][:_MAX_NAME_PREFIX_LENGTH].rstrip('.-')}-token-{os.urandom(4).hex()}"
    metadata.setdefault("labels", {})[SESSION_LABEL] = kind
    metadata.setdefault("annotations", {}).update(
        {SECRET_ANNOTATION: secret_name, OPTIONS_ANNOTATION: compute_options_checksum(options)}
    )
    # Another attempt would have none of the session's variables, views and cached data.
    spec["backoffLimit"] = 0
    spec.setdefault("ttlSecondsAfterFinished", _TTL_SECONDS)
    _enable_scaling_to_zero(spec)
    _limit_result_size(spec)
    _mount_secret_in_driver(spec, secret_name)
    return app, staged_files


def compute_options_checksum(options: SessionOptions) -> str:
    """Return a checksum of the options that shape the app. A manifest counts only by its file name."""
    conf = {key: value for key, value in options.app_options.conf.items() if key != "spark.app.name"}
    app_options = replace(options.app_options, name=None, conf=conf, staging_url=None, verbose=False)
    content = (app_options, os.path.basename(options.manifest_path or ""), options.idle_timeout_seconds)
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


def build_secret(app: KubeObject, token: str) -> KubeObject:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": app["metadata"]["annotations"][SECRET_ANNOTATION]},
        "immutable": True,
        "stringData": {TOKEN_KEY: token},
    }


def decode_token(secret: KubeObject) -> str:
    return base64.b64decode(secret["data"][TOKEN_KEY]).decode()


def _enable_scaling_to_zero(spec: KubeObject) -> None:
    """Enable dynamic allocation unless it is set, with `executor.instances` as its default maximum."""
    allocation = spec.setdefault("dynamicAllocation", {})
    if not allocation.setdefault("enabled", True):
        return
    if executor_count := spec.get("executor", {}).get("instances"):
        allocation.setdefault("maxExecutors", max(executor_count, allocation.get("minExecutors", 0)))
    for setting in (CACHED_IDLE_TIMEOUT, SHUFFLE_IDLE_TIMEOUT):
        spec.setdefault("sparkConf", {}).setdefault(setting.key, _STORED_DATA_TIMEOUT)


def _limit_result_size(spec: KubeObject) -> None:
    """Make a result that exceeds the driver's memory fail its job, since an OOM kill ends the session."""
    memory = spec.setdefault("driver", {}).setdefault("memory", _DRIVER_MEMORY)
    # The driver holds a result twice while it decodes it. The last third is a margin.
    result_mebibytes = (convert_to_mebibytes(memory) - _DRIVER_BASELINE_MEBIBYTES) // 3
    limit = f"{max(result_mebibytes, _MIN_RESULT_MEBIBYTES)}m"
    spec.setdefault("sparkConf", {}).setdefault(MAX_RESULT_SIZE.key, limit)


def _mount_secret_in_driver(spec: KubeObject, secret_name: str) -> None:
    """Mount a file, since the driver's subprocesses would inherit an environment variable."""
    pod_spec = spec.setdefault("driver", {}).setdefault("template", {}).setdefault("spec", {})
    pod_spec.setdefault("volumes", []).append({"name": _VOLUME_NAME, "secret": {"secretName": secret_name}})
    containers = pod_spec.setdefault("containers", [])
    container = next((item for item in containers if is_main_container_name(item["name"], DRIVER)), None)
    if container is None:
        containers.append(container := {"name": DRIVER})
    mount = {"name": _VOLUME_NAME, "mountPath": TOKEN_DIRECTORY, "readOnly": True}
    container.setdefault("volumeMounts", []).append(mount)
