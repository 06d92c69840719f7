"""Validates a SparkishApp against the CRD without a cluster, in the API server's order.

It fills in the schema's defaults, checks the OpenAPI schema with its Kubernetes extensions, and then
evaluates the CEL rules.
"""

import copy
import difflib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import celpy
import jsonschema
import yaml
from celpy import adapter, celtypes, evaluation

from sparkish.manifest.loader import KIND, ManifestError
from sparkish.util.quantity import parse_quantity

Schema = dict[str, Any]
FieldPath = tuple[str | int, ...]

_MAX_REPORTED_ERROR_COUNT = 50
# Below this ratio, names such as `numExecutors` and `minExecutors` would match.
_MIN_NAME_SIMILARITY = 0.85
_MAX_QUOTED_VALUE_LENGTH = 60
_KUBEFLOW_FIELD_MESSAGE = "unknown field, from Kubeflow's API"
_DNS_LABEL_PATTERN = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_SUBDOMAIN_PATTERN = rf"{_DNS_LABEL_PATTERN}(\.{_DNS_LABEL_PATTERN})*"
_LABEL_NAME_PATTERN = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
# The API server validates the metadata of every object, so a CRD has no schema for it.
_METADATA_SCHEMA: Schema = {
    "type": "object",
    "x-kubernetes-preserve-unknown-fields": True,
    "anyOf": [{"required": ["name"]}, {"required": ["generateName"]}],
    "properties": {
        "name": {
            "description": (
                "A name has lower-case letters, digits, '-' and '.', "
                "and starts and ends with a letter or digit."
            ),
            "type": "string",
            "maxLength": 253,
            "pattern": f"^{_DNS_SUBDOMAIN_PATTERN}$",
        },
        "namespace": {"type": "string"},
        "labels": {
            "type": "object",
            "propertyNames": {"pattern": f"^({_DNS_SUBDOMAIN_PATTERN}/)?{_LABEL_NAME_PATTERN}$"},
            "additionalProperties": {"type": "string", "pattern": f"^({_LABEL_NAME_PATTERN})?$"},
        },
        "annotations": {"type": "object", "additionalProperties": {"type": "string"}},
    },
}
# The functions of Kubernetes' CEL library that the CRD's rules call.
_CEL_FUNCTIONS: dict[str, Any] = {
    "quantity": lambda text: celtypes.DoubleType(parse_quantity(text)),
    "compareTo": lambda first, second: celtypes.IntType((first > second) - (first < second)),
}


class _Field(NamedTuple):
    """A value in the manifest, with its schema and its path."""

    value: Any
    schema: Schema
    path: FieldPath


class _FieldError(NamedTuple):
    path: FieldPath
    message: str

    def __str__(self) -> str:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path)
        return f"{path.removeprefix('.')}: {self.message}"


def _check_pattern(_: Any, pattern: str, value: Any, __: Any) -> Iterator[jsonschema.ValidationError]:
    """Implement `pattern` as a full match. Patterns are anchored, and Go's `$` allows no final newline."""
    if isinstance(value, str) and not re.fullmatch(pattern, value):
        yield jsonschema.ValidationError("does not match")


_OpenApiValidator = jsonschema.validators.extend(  # type: ignore[no-untyped-call]
    # The draft that OpenAPI 3.0 is built on.
    jsonschema.Draft4Validator,
    {"pattern": _check_pattern, "propertyNames": jsonschema.Draft7Validator.VALIDATORS["propertyNames"]},
)


@cache
def load_app_schema(crd_file: str = "crd.yaml") -> Schema:
    """Return the CRD's OpenAPI schema, extended with `apiVersion` and `metadata`. Do not modify it."""
    crd_spec = yaml.safe_load(resources.files("sparkish.manifest").joinpath(crd_file).read_bytes())["spec"]
    (version,) = crd_spec["versions"]
    schema: Schema = version["schema"]["openAPIV3Schema"]
    schema["required"] += ["apiVersion", "metadata"]
    schema["properties"] |= {
        "apiVersion": {"enum": [f"{crd_spec['group']}/{version['name']}"]},
        "metadata": _METADATA_SCHEMA | {"allOf": [schema["properties"]["metadata"]]},
    }
    return schema


def validate_app(app: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `app` with defaults and without `status`. Raise ManifestError if it is invalid."""
    return _validate_object(app, KIND, load_app_schema())


def validate_schedule(schedule: dict[str, Any]) -> dict[str, Any]:
    """Like `validate_app`, for a ScheduledSparkishApp. `manifest.cron` checks the cron fields' values."""
    return _validate_object(schedule, f"Scheduled{KIND}", load_app_schema("schedule_crd.yaml"))


def _validate_object(app: dict[str, Any], kind: str, schema: Schema) -> dict[str, Any]:
    app = copy.deepcopy({key: value for key, value in app.items() if key != "status"})
    fields = list(_fill_defaults(app, schema, ()))
    errors = [error for field in fields for error in _check_kubernetes_extensions(*field)]
    errors += map(_convert_schema_error, _OpenApiValidator(schema).iter_errors(app))
    # CEL rules assume that the values have the schema's types.
    errors = errors or [error for field in fields for error in _check_cel_rules(*field)]
    if errors:
        raise ManifestError(_format_errors(kind, errors))
    return app


def _format_errors(kind: str, errors: Sequence[_FieldError]) -> str:
    lines = sorted(set(map(str, errors)))
    if (omitted_count := len(lines) - _MAX_REPORTED_ERROR_COUNT) > 0:
        lines[_MAX_REPORTED_ERROR_COUNT:] = [f"and {omitted_count} more"]
    message = "\n  ".join([f"The {kind} is invalid:", *lines])
    if any(error.message == _KUBEFLOW_FIELD_MESSAGE for error in errors):
        message += "\nTo translate Kubeflow's fields, run `sparkish convert` on the original manifest."
    return message


def _fill_defaults(value: Any, schema: Schema, path: FieldPath) -> Iterator[_Field]:
    """Fill in the defaults of `schema` in place, and yield `value` and each descendant that has a schema."""
    yield _Field(value, schema, path)
    if isinstance(value, dict):
        for name, property_schema in schema.get("properties", {}).items():
            if "default" in property_schema:
                value.setdefault(name, copy.deepcopy(property_schema["default"]))
            if name in value:
                yield from _fill_defaults(value[name], property_schema, (*path, name))
    elif isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from _fill_defaults(item, schema["items"], (*path, index))


def _check_kubernetes_extensions(value: Any, schema: Schema, path: FieldPath) -> Iterator[_FieldError]:
    """Check what Kubernetes adds to JSON Schema: int-or-string, unknown fields and unique list map keys."""
    if schema.get("x-kubernetes-int-or-string") and type(value) not in (int, str):
        yield _FieldError(path, "must be an integer or a string")
    properties = schema.get("properties")
    if isinstance(value, dict) and properties and not schema.get("x-kubernetes-preserve-unknown-fields"):
        for name in value.keys() - properties.keys():
            yield _FieldError((*path, name), _describe_unknown_field(path, name, properties))
    if isinstance(value, list):
        for key in schema.get("x-kubernetes-list-map-keys", ()):
            key_values = [item.get(key) for item in value[: schema["maxItems"]] if isinstance(item, dict)]
            for index, key_value in enumerate(key_values):
                if key_value in key_values[:index]:
                    yield _FieldError((*path, index), f"has the same {key} as an earlier item")


def _describe_unknown_field(parent_path: FieldPath, name: str, valid_names: Iterable[str]) -> str:
    if name in _get_kubeflow_field_names(parent_path):
        return _KUBEFLOW_FIELD_MESSAGE
    intended_name = next(
        (valid_name for valid_name in valid_names if _is_misspelling(name, valid_name)), None
    )
    return f"unknown field; did you mean {intended_name}?" if intended_name else "unknown field"


def _get_kubeflow_field_names(parent_path: FieldPath) -> Collection[str]:
    """Return the fields that Kubeflow's API has in the object at `parent_path`."""
    # Slow to import, and a valid manifest does not need it.
    from sparkish.manifest.kubeflow.app_fields import APP_RULES
    from sparkish.manifest.kubeflow.role_fields import RULES_BY_ROLE
    from sparkish.manifest.kubeflow.schedule import SCHEDULE_RULES

    match parent_path:
        case (*_, "spec"):
            return {*APP_RULES, *SCHEDULE_RULES}
        case (*_, "spec", str(section)):
            rules = RULES_BY_ROLE.get(section) or APP_RULES.get(section)
            return rules if isinstance(rules, dict) else ()
    return ()


def _is_misspelling(name: str, valid_name: str) -> bool:
    """Return whether the names differ by a typing error, and not by a word, which may change the meaning."""
    name, valid_name = re.sub("[-_]", "", name.lower()), valid_name.lower()
    if abs(len(name) - len(valid_name)) > 1:
        return False
    is_transposition = sorted(name) == sorted(valid_name)
    return is_transposition or difflib.SequenceMatcher(None, name, valid_name).ratio() >= _MIN_NAME_SIMILARITY


def _convert_schema_error(error: jsonschema.ValidationError) -> _FieldError:
    """Reword `error`: truncate a long value, and show a field's description instead of its pattern."""
    path, constraint = tuple(error.absolute_path), error.validator_value
    schema: Any = error.schema
    quoted_value = json.dumps(error.instance, default=str, ensure_ascii=False)
    if len(quoted_value) > _MAX_QUOTED_VALUE_LENGTH:
        quoted_value = f"{quoted_value[: _MAX_QUOTED_VALUE_LENGTH - 3]}..."
    match error.validator:
        case "required" | "anyOf":
            missing_name = re.match(r"'(\w+)'", (error.context or [error])[0].message)
            assert missing_name
            return _FieldError((*path, missing_name[1]), "is required")
        case "type":
            needs_quotes = constraint == "string" and type(error.instance) in (int, float, bool)
            hint = "; put it in quotes" if needs_quotes else ""
            return _FieldError(path, f"must be of type {constraint}, not {quoted_value}{hint}")
        case "pattern" | "not":
            description = schema.get("description", f"It must match {constraint}")
            return _FieldError(path, f"{quoted_value} is not valid. {description}")
        case _:
            return _FieldError(path, error.message.replace(repr(error.instance), quoted_value))


def _check_cel_rules(value: Any, schema: Schema, path: FieldPath) -> Iterator[_FieldError]:
    for rule in schema.get("x-kubernetes-validations", ()):
        if not _evaluate_cel_rule(rule["rule"], value):
            yield _FieldError((*path, *rule.get("fieldPath", "").split(".")[1:]), rule["message"])


def _evaluate_cel_rule(expression: str, value: Any) -> bool:
    """Return whether `value` satisfies `expression`. An evaluation error counts as a violation."""
    # A transition rule applies only to updates, and this validates a creation.
    if "oldSelf" in expression:
        return True
    try:
        return bool(_compile_cel_rule(expression).evaluate({"self": adapter.json_to_cel(value)}))
    except (evaluation.CELEvalError, ValueError):
        return False


@cache
def _compile_cel_rule(expression: str) -> celpy.Runner:
    environment = celpy.Environment()
    return environment.program(environment.compile(expression), _CEL_FUNCTIONS)
