"""Converts whole objects: checks their kind, cleans their metadata, and validates the result."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sparkish.manifest.cron import ScheduleError, parse_timetable
from sparkish.manifest.kubeflow import shapes
from sparkish.manifest.kubeflow.application import Overrides, convert_app_spec
from sparkish.manifest.kubeflow.rules import Diagnostics, JsonObject, check_type
from sparkish.manifest.kubeflow.schedule import convert_schedule_spec
from sparkish.manifest.loader import API_VERSION, KIND, KUBEFLOW_KIND, ManifestError
from sparkish.manifest.validation import validate_app, validate_schedule

_KUBEFLOW_GROUP = "sparkoperator.k8s.io"
_KUBEFLOW_API_VERSION = f"{_KUBEFLOW_GROUP}/v1beta2"
# Prefixes of the labels and annotations that describe the stored Kubeflow object.
_OBSOLETE_KEY_PREFIXES = (
    f"{_KUBEFLOW_GROUP}/",
    "kubectl.kubernetes.io/last-applied-configuration",
    "argocd.argoproj.io/tracking-id",
)


class Conversion(NamedTuple):
    """A converted object, and a message for each field that it omits or changes."""

    manifest: JsonObject
    warnings: list[str]


def describe_object(source: JsonObject) -> str:
    """Return `KIND NAMESPACE/NAME`, for a message."""
    metadata = source["metadata"] if isinstance(source.get("metadata"), dict) else {}
    parts = metadata.get("namespace"), metadata.get("name") or metadata.get("generateName")
    return f"{source['kind']} {'/'.join(str(part) for part in parts if part)}".rstrip()


def convert_object(
    source: JsonObject,
    image: str | None = None,
    conf: Mapping[str, str] | None = None,
    is_local_run: bool = False,
) -> Conversion:
    """Convert a SparkApplication or a ScheduledSparkApplication.

    `image` replaces its images, and `conf` overrides its fields. Raise ManifestError with every field that is
    invalid, or whose omission would change behaviour.
    """
    diagnostics = Diagnostics()
    overrides = Overrides(image, conf or {})
    if (api_version := source.get("apiVersion")) != _KUBEFLOW_API_VERSION:
        raise ManifestError(
            f"{describe_object(source)} has the apiVersion {api_version}; expected {_KUBEFLOW_API_VERSION}"
        )
    for name in source:
        if name not in ("apiVersion", "kind", "metadata", "spec", "status"):
            diagnostics.add_error(name, "is not a field of the v1beta2 API. Check its indentation.")
    metadata = _convert_metadata(source.get("metadata", {}), diagnostics)
    source_spec = source.get("spec", {})
    if source["kind"] == KUBEFLOW_KIND:
        kind = KIND
        spec = app_spec = convert_app_spec(source_spec, "spec", diagnostics, overrides, is_local_run)
    else:
        kind = f"Scheduled{KIND}"
        spec = convert_schedule_spec(source_spec, metadata.get("labels", {}), diagnostics, overrides)
        app_spec = spec.get("appTemplate", {}).get("spec", {})
    manifest = {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}
    # Without a program, the schema would only repeat the error about it.
    if "mainApplicationFile" in app_spec:
        try:
            if kind == KIND:
                validate_app(manifest)
            else:
                validate_schedule(manifest)
                parse_timetable(spec["schedule"], spec["timeZone"], datetime.now(UTC))
        except ScheduleError as error:
            diagnostics.errors.append(str(error))
        except ManifestError as error:
            diagnostics.errors += [f"In the {kind},{line[1:]}" for line in str(error).splitlines()[1:]]
    if diagnostics.errors:
        lines = "".join(f"\n  {error}" for error in dict.fromkeys(diagnostics.errors))
        raise ManifestError(f"{describe_object(source)} cannot be converted:{lines}")
    return Conversion(manifest, list(dict.fromkeys(diagnostics.warnings)))


def _convert_metadata(source: Any, diagnostics: Diagnostics) -> JsonObject:
    """Return the metadata that a user writes, without what the API server and controllers add."""
    if not check_type(source, shapes.Metadata, "metadata", diagnostics):
        return {"name": "invalid"}
    name_field = "name" if "name" in source else "generateName"
    metadata = {name: source[name] for name in (name_field, "namespace") if name in source}
    for name in ("labels", "annotations"):
        entries = source.get(name, {}).items()
        if retained := {key: value for key, value in entries if not key.startswith(_OBSOLETE_KEY_PREFIXES)}:
            metadata[name] = retained
    return metadata
