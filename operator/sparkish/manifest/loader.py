"""Reads and writes manifest files with kubectl's YAML dialect, so that a value means the same to both."""

import io
import re
from collections.abc import Hashable, Iterable
from typing import Any, BinaryIO

import yaml

from sparkish.manifest.yaml_limits import MAX_REQUEST_BYTES, BoundedLoader, YamlLimitError

API_VERSION, KIND = "sparkish.io/v1alpha1", "SparkishApp"
KUBEFLOW_KIND, KUBEFLOW_SCHEDULE_KIND = "SparkApplication", "ScheduledSparkApplication"

_TAG_PREFIX = "tag:yaml.org,2002:"
_MAX_LISTED_DOCUMENT_COUNT = 10


class ManifestError(ValueError):
    """A manifest cannot be parsed, violates the CRD's schema, or has a field that needs a cluster."""


class _GoResolver(yaml.resolver.Resolver):
    """Resolves plain scalars as Go's YAML does: no dates or base 60, but `y`, `n` and `1e3`."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)
        if kind is not yaml.ScalarNode or not implicit[0]:
            return tag
        if ":" in value or tag in (f"{_TAG_PREFIX}timestamp", f"{_TAG_PREFIX}value"):
            return f"{_TAG_PREFIX}str"
        if value in ("y", "Y", "n", "N"):
            return f"{_TAG_PREFIX}bool"
        if tag == f"{_TAG_PREFIX}str" and re.fullmatch(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?", value):
            return f"{_TAG_PREFIX}float"
        return tag


class _ManifestDumper(_GoResolver, yaml.SafeDumper):
    """Writes multi-line strings, such as `spec.source`, as literal blocks, and repeated values in full."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_string(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar(f"{_TAG_PREFIX}str", text, "|" if "\n" in text else None)


class _ManifestLoader(_GoResolver, BoundedLoader):
    """Rejects duplicate keys, of which PyYAML would silently keep the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys: set[Hashable] = set()
        for key_node, _ in node.value:
            if isinstance(key_node, yaml.ScalarNode):
                if key_node.value in keys:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key_node.value} is set twice", problem_mark=key_node.start_mark
                    )
                keys.add(key_node.value)
        return node


_ManifestLoader.bool_values = {**yaml.SafeLoader.bool_values, "y": True, "n": False}
_ManifestDumper.add_representer(str, _ManifestDumper.represent_string)


def dump_yaml(objects: Iterable[Any]) -> str:
    """Return a YAML stream with one document per object."""
    return yaml.dump_all(objects, Dumper=_ManifestDumper, sort_keys=False, allow_unicode=True)


def read_app(
    path: str, conf: dict[str, str] | None = None, is_local_run: bool = False
) -> tuple[dict[str, Any], list[Any]]:
    """Return the single SparkishApp in the file at `path`, not yet validated, and its other documents.

    A Kubeflow SparkApplication is converted, with a logged warning for each field that it loses. The
    conversion applies the image and memory keys of `conf`, the command line's, and removes them from it:
    afterwards a role's memory cannot be told from its overhead. With `is_local_run`, images are not checked.
    """
    return _select_object(_read_file(path), path, (KIND, KUBEFLOW_KIND), conf or {}, is_local_run)


def read_schedule(path: str, conf: dict[str, str]) -> tuple[dict[str, Any], list[Any]] | None:
    """Like `read_app`, for a ScheduledSparkishApp or Kubeflow's kind. Return None if the file has neither."""
    documents, kinds = _read_file(path), (f"Scheduled{KIND}", KUBEFLOW_SCHEDULE_KIND)
    if not any(get_kind(document) in kinds for document in documents):
        return None
    return _select_object(documents, path, kinds, conf)


def _read_file(path: str) -> list[Any]:
    with open(path, "rb") as file:
        return read_documents(file, path)


def _select_object(
    documents: list[Any], path: str, kinds: tuple[str, str], conf: dict[str, str], is_local_run: bool = False
) -> tuple[dict[str, Any], list[Any]]:
    """Return the single document of `kinds`, which are Sparkish's and Kubeflow's, and the other documents."""
    matches = [document for document in documents if get_kind(document) in kinds]
    if len(matches) != 1:
        found_kinds = [get_kind(document) for document in documents if isinstance(document, dict)]
        listed_kinds = ", ".join(map(repr, found_kinds[:_MAX_LISTED_DOCUMENT_COUNT]))
        detail = f" (kinds found: {listed_kinds})" if found_kinds else ""
        if len(matches) > 1:
            detail += ". For several, pipe `sparkish convert` to `kubectl apply -f -`."
        elif KUBEFLOW_SCHEDULE_KIND in found_kinds or f"Scheduled{KIND}" in found_kinds:
            detail += ". Pass a schedule to `sparkish schedule`, and start a run with `sparkish trigger`."
        raise ManifestError(
            f"{path} must contain one object with `kind: {kinds[0]}`, but contains {len(matches)}{detail}"
        )
    manifest, other_documents = matches[0], [document for document in documents if document is not matches[0]]
    if manifest["kind"] == kinds[1]:
        # Slow to import, and most manifests do not need it.
        from sparkish.manifest.kubeflow.objects import convert_object
        from sparkish.manifest.memory_overhead import MEMORY_KEYS
        from sparkish.model.spec_conf import IMAGE
        from sparkish.settings.registry import warn_once

        image = "" if is_local_run else conf.pop(IMAGE.conf_key, None)
        memory_conf = {key: conf.pop(key) for key in sorted(MEMORY_KEYS & conf.keys())}
        manifest, warnings = convert_object(manifest, image, memory_conf, is_local_run)
        for warning in warnings:
            warn_once(warning)
    return manifest, other_documents


def get_kind(document: Any) -> Any:
    return document.get("kind") if isinstance(document, dict) else None


def read_documents(file: BinaryIO, name: str) -> list[Any]:
    """Return the documents of `file`, with each List replaced by its items. Errors start with `name`."""
    content = io.BytesIO(file.read(MAX_REQUEST_BYTES + 1))
    if len(content.getvalue()) > MAX_REQUEST_BYTES:
        raise ManifestError(f"{name} is larger than the 3 MiB that Kubernetes accepts")
    # PyYAML's messages include it.
    content.name = name
    try:
        documents = list(map(_normalize_to_json, yaml.load_all(content, _ManifestLoader)))
    except YamlLimitError as error:
        raise ManifestError(f"{name} exceeds a limit: {error}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ManifestError(f"{name} is not valid YAML: {error}") from None
    return [item for document in documents for item in _get_list_items(document) if item is not None]


def _get_list_items(document: Any) -> list[Any]:
    match document:
        case {"kind": str(kind), "items": list(items)} if kind.endswith("List"):
            return items
    return [document]


def _normalize_to_json(value: Any) -> Any:
    """Return `value` as the API server sees it: keys are strings, 2.0 is 2, and null fields are absent."""
    if isinstance(value, dict):
        return {
            key if isinstance(key, str) else str(key).lower(): _normalize_to_json(item)
            for key, item in value.items()
            if item is not None
        }
    if isinstance(value, list):
        return list(map(_normalize_to_json, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
