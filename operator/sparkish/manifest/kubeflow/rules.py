"""Applies a table of conversion rules to the fields of a manifest, and collects the diagnostics."""

import difflib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

JsonObject = dict[str, Any]
StringMap = dict[str, str]
Quantity = str | int | float


@dataclass
class Diagnostics:
    """The messages of one object's conversion. Each starts with the path of a field or with a key."""

    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def add_warning(self, path: str, message: str) -> None:
        self.warnings.append(f"{path}: {message}")

    def add_error(self, path: str, message: str) -> None:
        self.errors.append(f"{path}: {message}")


@dataclass
class Draft:
    """The output of a table's rules. Subclasses add the parts of the object under construction."""

    diagnostics: Diagnostics


# Called with the table's draft, the field's value and the field's path.
Handler = Callable[[Any, Any, str], None]


class Rule(NamedTuple):
    """The conversion of one field. `handler` is called only with a non-empty value of `value_type`."""

    value_type: Any
    handler: Handler


# A nested table describes an object whose fields have rules of their own.
RuleTable = Mapping[str, "Rule | RuleTable"]


def apply_rules(table: RuleTable, source: Any, draft: Draft, path: str) -> None:
    """Convert the fields of `source`, in the order of `table`. A field that has no rule is an error."""
    if not check_type(source, JsonObject, path, draft.diagnostics):
        return
    for name in source:
        if name not in table:
            matches = difflib.get_close_matches(name, table, n=1, cutoff=0.8)
            remedy = f"Did you mean {matches[0]}?" if matches else "Remove it, or check its indentation."
            draft.diagnostics.add_error(f"{path}.{name}", f"is not a field of the v1beta2 API. {remedy}")
    for name, rule in table.items():
        value, field_path = source.get(name, ""), f"{path}.{name}"
        if value in ("", [], {}):
            continue
        if not isinstance(rule, Rule):
            apply_rules(rule, value, draft, field_path)
        elif check_type(value, rule.value_type, field_path, draft.diagnostics):
            rule.handler(draft, value, field_path)


def check_type(value: Any, value_type: Any, path: str, diagnostics: Diagnostics) -> bool:
    """Return whether `value` has `value_type`, and add an error if it does not."""
    if value_type is StringMap and isinstance(value, dict):
        # msgspec's message would not name the key.
        results = [check_type(item, str, f"{path}[{key}]", diagnostics) for key, item in value.items()]
        return all(results)
    try:
        msgspec.convert(value, value_type)
    except msgspec.ValidationError as error:
        hint = " Put it in quotes." if str(error).startswith(_UNQUOTED_SCALAR_MESSAGES) else ""
        diagnostics.add_error(path, f"{str(error).replace('`$', f'`{path}')}.{hint}")
        return False
    return True


_UNQUOTED_SCALAR_MESSAGES = tuple(f"Expected `str`, got `{name}`" for name in ("int", "float", "bool"))


def format_conf_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def make_dropped_rule(reason: str, *equivalent_values: Any) -> Rule:
    """Return a rule that omits a field with a warning, or silently if it has one of `equivalent_values`."""

    def drop_field(draft: Draft, value: Any, path: str) -> None:
        if value not in equivalent_values:
            draft.diagnostics.add_warning(path, f"dropped, because {reason}")

    return Rule(Any, drop_field)


def make_rejected_rule(remedy: str, *equivalent_values: Any) -> Rule:
    """Return a rule for a field whose omission changes behaviour, unless it is in `equivalent_values`."""

    def reject_field(draft: Draft, value: Any, path: str) -> None:
        if value not in equivalent_values:
            subject = f"{json.dumps(value)} " if equivalent_values else ""
            draft.diagnostics.add_error(path, f"{subject}has no equivalent. {remedy}")

    return Rule(Any, reject_field)


def merge_into(target: JsonObject, source: Mapping[str, Any]) -> None:
    """Merge `source` into `target`: objects by key, and lists by concatenation. A scalar is replaced."""
    for key, value in source.items():
        existing_value = target.get(key)
        if isinstance(value, dict) and isinstance(existing_value, dict):
            target[key] = dict(existing_value)
            merge_into(target[key], value)
        elif isinstance(value, list) and isinstance(existing_value, list):
            target[key] = [*existing_value, *value]
        else:
            target[key] = value
