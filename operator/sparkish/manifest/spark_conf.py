"""Applies `spark.*` settings, as a spark-submit user writes them, to a SparkishApp's spec."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from sparkish.manifest.kubernetes_keys import iter_translations, parse_cpu
from sparkish.manifest.memory_overhead import OVERHEAD_KEYS, build_memory_patch, format_mebibytes
from sparkish.manifest.pod_template_file import read_template_patch
from sparkish.manifest.spec_patch import ROLES, Patch, build_patch, merge_patch
from sparkish.model.spec_conf import FIELDS_BY_CONF_KEY, ValueType
from sparkish.settings.runtime import PYSPARK_MEMORY
from sparkish.settings.setting import (
    Setting,
    SettingError,
    make_int_parser,
    make_size_parser,
    parse_boolean,
)
from sparkish.settings.spark_key_rules import classify_key

_KUBERNETES_PREFIX = "spark.kubernetes."
_PARSERS_BY_VALUE_TYPE: dict[ValueType, Callable[[str], Any]] = {
    "count": make_int_parser(0),
    "positive_count": make_int_parser(1),
    "cores": parse_cpu,
    "memory": lambda text: format_mebibytes(make_size_parser("m")(text) >> 20),
    "boolean": parse_boolean,
    "string": str,
}


def apply_conf(
    spec: dict[str, Any],
    conf: Mapping[str, str],
    *,
    defaults: Mapping[str, str] | None = None,
    strict: bool = True,
) -> None:
    """Write `conf`, then `defaults` and the pod keys that are in `spec.sparkConf`, into `spec`.

    A key that has an equivalent field sets that field, and every other key goes to `spec.sparkConf`. Only
    `conf` overrides a value of `spec`. Memory overhead is added to the resulting `memory`, so pass all
    sources in one call.

    Raise SettingError, with a line for each key that is invalid or has no equivalent. Without `strict`,
    leave such a pod key in `spec.sparkConf`, where a local run warns of it.
    """
    spec_conf = spec.get("sparkConf", {})
    merged_conf = {**(defaults or {}), **spec_conf, **conf}
    # The fields override these keys of `spec.sparkConf`, even with their defaults.
    field_conf = {**(defaults or {}), **conf}
    field_conf |= {key: value for key, value in merged_conf.items() if key.startswith(_KUBERNETES_PREFIX)}
    # A `memory` in the spec is the total, so defaults add nothing to it. Nor does the workers' limit next to
    # it, which stays in `spec.sparkConf` after it has been added.
    included_keys = merged_conf.keys() - conf.keys() - (spec_conf.keys() - {PYSPARK_MEMORY.key})
    excluded_keys_by_role = {
        role: included_keys if "memory" in spec.get(role, ()) and f"spark.{role}.memory" not in conf else ()
        for role in ROLES
    }
    translator = _Translator(spec, merged_conf, conf.keys())
    translator.set_fields(field_conf)
    translator.apply_kubernetes_keys()
    translator.add_memory_overhead(excluded_keys_by_role)
    for role in ROLES:
        translator.apply_template_file(role)
    translator.reject_remaining_keys()
    if strict and translator.errors:
        raise SettingError("\n".join(dict.fromkeys(translator.errors)))
    spec["sparkConf"] = {
        key: value for key, value in merged_conf.items() if key not in translator.applied_keys
    }
    if not spec["sparkConf"]:
        del spec["sparkConf"]


class _Translator:
    """The state of one `apply_conf` call. A key is in `applied_keys` only if `spec` has its full effect."""

    def __init__(
        self, spec: dict[str, Any], conf: Mapping[str, str], overriding_keys: Collection[str]
    ) -> None:
        self._spec = spec
        self._conf = conf
        self._overriding_keys = overriding_keys
        self._invalid_keys: set[str] = set()
        self.applied_keys: set[str] = set()
        self.errors: list[str] = []

    def set_fields(self, field_conf: Mapping[str, str]) -> None:
        """Set the fields that have a key of their own."""
        for key in field_conf:
            if field := FIELDS_BY_CONF_KEY.get(key):
                try:
                    value = Setting(key, _PARSERS_BY_VALUE_TYPE[field.value_type], "", "").read(field_conf)
                except SettingError as error:
                    self._record_error([key], str(error))
                    continue
                patch = build_patch(field.path, value)
                merge_patch(self._spec, patch, overwrite=key in self._overriding_keys)
                self.applied_keys.add(key)

    def apply_kubernetes_keys(self) -> None:
        overriding_patch: Patch = {}
        default_patch: Patch = {}
        for keys, subject, build in iter_translations(self._conf):
            is_overriding = any(key in self._overriding_keys for key in keys)
            try:
                merge_patch(overriding_patch if is_overriding else default_patch, build())
                self.applied_keys.update(keys)
            except ValueError as error:
                self._record_error(keys, f"{subject}: {error}")
        merge_patch(self._spec, overriding_patch)
        merge_patch(self._spec, default_patch, overwrite=False)

    def add_memory_overhead(self, excluded_keys_by_role: Mapping[str, Collection[str]]) -> None:
        # All or nothing, so that a later call does not add a role's overhead again.
        patch: Patch = {}
        try:
            for role, excluded_keys in excluded_keys_by_role.items():
                conf = {key: value for key, value in self._conf.items() if key not in excluded_keys}
                patch |= build_memory_patch(self._spec, role, conf)
        except SettingError as error:
            self._record_error(OVERHEAD_KEYS, str(error))
            return
        merge_patch(self._spec, patch)
        self.applied_keys |= OVERHEAD_KEYS

    def apply_template_file(self, role: str) -> None:
        keys = [f"{_KUBERNETES_PREFIX}{role}.podTemplate{name}" for name in ("File", "ContainerName")]
        location, container_name = (self._conf.get(key, "").strip() for key in keys)
        try:
            if location:
                patch = read_template_patch(location, role, container_name, self._spec)
                merge_patch(self._spec, patch, overwrite=False)
            self.applied_keys.update(keys)
        except ValueError as error:
            self._record_error(keys, f"{keys[0]} is {location!r}: {error}")

    def reject_remaining_keys(self) -> None:
        handled_keys = {*self.applied_keys, *self._invalid_keys}
        for key, value in self._conf.items():
            if key.startswith(_KUBERNETES_PREFIX) and key not in handled_keys:
                try:
                    classify_key(key, value, (), is_for_submission=True)
                except SettingError as error:
                    self.errors.append(str(error))

    def _record_error(self, keys: Collection[str], message: str) -> None:
        self._invalid_keys.update(keys)
        self.errors.append(message)
