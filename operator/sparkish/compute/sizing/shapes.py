"""Generates code that measures every row of a stream at the cost of a few type checks.

The rows of a stream mostly have one shape, such as a pair of a short string and a number. A loop that is
compiled for that shape charges a constant for each field that matches, and calls `estimator` for one that
does not. The shape therefore affects only the speed of a measurement: every row is measured.

Generated statements use these local variables of the function that `compile_function` builds: `size`, the
running total in bytes; `is_plain`; `has_shape`; `measured_containers`, for `measure_once`; and `bit_length`.
"""

from collections.abc import Callable
from typing import Any

from sparkish.compute.sizing import estimator
from sparkish.compute.sizing.estimator import (
    FIXED_BYTES_BY_TYPE,
    MAX_SHORT_LENGTH,
    REFERENCE_BYTES,
    get_layout,
)

# One of:
# - a scalar type, or `object` for any value;
# - `(list, shape of an item)`;
# - `(tuple, *fields)`, `(dict, *keys, *values)`, or `(object, *parts)` for what `get_layout` returns.
Shape = Any

SCALAR_TYPES = frozenset({int, float, str, bytes, bool, type(None)})
_MAX_DEPTH, _MAX_FIELDS = 4, 96
# Each check of `generate_match` adds a level of indentation, and Python's tokenizer allows 100.
_MAX_MATCH_CHECKS = 92
_MAX_SHORT_BITS = 128
# By type: a condition on a variable, and the bytes that are charged for a value that meets it.
_SCALAR_CHECKS: dict[type, tuple[str, int]] = {
    int: (f"bit_length({{0}}) <= {_MAX_SHORT_BITS}", estimator.INT_BYTES),
    str: (f"type({{0}}) is str and len({{0}}) <= {MAX_SHORT_LENGTH}", estimator.STR_BYTES + 16),
    bytes: (f"type({{0}}) is bytes and len({{0}}) <= {MAX_SHORT_LENGTH}", estimator.BYTE_STRING_BYTES + 16),
    float: ("type({0}) is float", FIXED_BYTES_BY_TYPE[float]),
    bool: ("type({0}) is bool", 0),
    type(None): ("{0} is None", 0),
}
# `int.bit_length` checks a value's type and size in one call. Raising its TypeError is slow, so after the
# first one the generated loop switches to `_get_checked_bit_length`.
_TYPE_ERROR_HANDLER = ["except TypeError:", " bit_length = get_checked_bit_length"]


def infer_shape(value: Any, max_depth: int = _MAX_DEPTH, max_fields: int = _MAX_FIELDS) -> Shape:
    """Return the shape of `value`. Parts beyond `max_depth` or `max_fields` get the shape `object`."""
    value_type = type(value)
    if value_type in SCALAR_TYPES:
        return value_type
    if not max_depth or value_type in FIXED_BYTES_BY_TYPE:
        return object
    if value_type is list:
        return list, infer_shape(value[0], max_depth - 1, max_fields) if value else object
    if value_type in (set, frozenset) or (value_type is dict and 2 * len(value) > max_fields):
        return object
    parts = get_layout(value)[1]
    if len(parts) > max_fields or (value_type in (tuple, dict) and not parts):
        return object
    fields = [infer_shape(part, max_depth - 1, max_fields * 2 // (len(parts) + 1)) for part in parts]
    return (value_type if value_type in (tuple, dict) else object, *fields)


def is_plain_shape(shape: Shape) -> bool:
    """Return whether `shape` consists only of scalars and tuples."""
    if type(shape) is tuple:
        return shape[0] is tuple and all(map(is_plain_shape, shape[1:]))
    return shape is not object


def get_base_size(shape: Shape) -> int:
    """Return the bytes that the caller of `generate_measurement` charges for each value."""
    if type(shape) is not tuple:
        return 0 if shape is object else _SCALAR_CHECKS[shape][1]
    container_type, *fields = shape
    if container_type is list:
        return estimator.SEQUENCE_BYTES
    shallow_sizes = {
        tuple: estimator.SEQUENCE_BYTES + REFERENCE_BYTES * len(fields),
        dict: estimator.DICT_BYTES + estimator.DICT_ITEM_BYTES * len(fields) // 2,
        object: 0,
    }
    return shallow_sizes[container_type] + sum(map(get_base_size, fields))


def generate_match(on_match: str, **shapes: Shape) -> list[str]:
    """Return statements that run `on_match` if each variable in `shapes` is plain and has its base size."""
    if not all(map(is_plain_shape, shapes.values())):
        return []
    checks = [check for name, shape in shapes.items() for check in _list_checks(shape, name)]
    if sum(check.endswith(":") for check in checks) > _MAX_MATCH_CHECKS:
        return []
    lines = [on_match]
    for check in reversed(checks):
        lines = [check, *indent_lines(lines, int(check.endswith(":")))]
    # Unpacking a tuple of another length raises ValueError.
    return ["try:", *indent_lines(lines), *_TYPE_ERROR_HANDLER, "except ValueError: pass"]


def _list_checks(shape: Shape, variable: str) -> list[str]:
    """Return the `if` headers and unpacking statements that match `variable` against a plain `shape`."""
    if type(shape) is not tuple:
        return [f"if {_SCALAR_CHECKS[shape][0].format(variable)}:"]
    field_variables = [f"{variable}_{index}" for index in range(len(shape) - 1)]
    checks = [f"if type({variable}) is tuple:", f"[{', '.join(field_variables)}] = {variable}"]
    return checks + [
        check for pair in zip(shape[1:], field_variables, strict=True) for check in _list_checks(*pair)
    ]


def generate_measurement(shape: Shape, variable: str) -> list[str]:
    """Return statements that add to `size` the bytes by which `variable` exceeds `get_base_size(shape)`.

    They clear `is_plain` unless the value consists of scalars and tuples. A subclass of int counts as one.
    They clear `has_shape` if it does not have the types of a plain `shape`.
    """
    fallback = [
        f"size += measure_once({variable}, measured_containers) - {get_base_size(shape)}",
        f"is_plain = is_plain and type({variable}) in SCALAR_TYPES",
        "has_shape = False",
    ]
    if shape is object:
        return fallback
    if type(shape) is tuple:
        *header, body = _generate_container_measurement(shape, variable)
        return [*header, *indent_lines(body), "else:", *indent_lines(fallback)]
    if shape is str or shape is bytes:
        item_size = (
            f"(1 if {variable}.isascii() else {estimator.WIDE_CHARACTER_BYTES})" if shape is str else "1"
        )
        return [
            f"if type({variable}) is not {shape.__name__}:",
            *indent_lines(fallback),
            f"elif len({variable}) > {MAX_SHORT_LENGTH}: size += len({variable}) * {item_size}",
        ]
    lines = [f"if not ({_SCALAR_CHECKS[shape][0].format(variable)}):", *indent_lines(fallback)]
    if shape is int:
        return ["try:", *indent_lines(lines), *_TYPE_ERROR_HANDLER, *indent_lines(fallback)]
    return lines


def _generate_container_measurement(shape: Shape, variable: str) -> tuple[Any, ...]:
    """Return the lines up to an `if` that checks the container, and then a list of the lines of its body."""
    container_type, *fields = shape
    field_variables = [f"{variable}_{index}" for index in range(len(fields))]
    body = [] if container_type is tuple else ["is_plain = False"]
    measurements = [
        line for pair in zip(fields, field_variables, strict=True) for line in generate_measurement(*pair)
    ]
    if container_type is list:
        body.append(f"size += {REFERENCE_BYTES + get_base_size(fields[0])} * len({variable})")
        body += [f"for {field_variables[0]} in {variable}:", *indent_lines(measurements)]
        # The items of a longer list are measured in bulk, and once if they are one shared container.
        return f"if type({variable}) is list and len({variable}) <= {MAX_SHORT_LENGTH}:", body
    if container_type is object:
        body += ["size += shallow_size", f"[{', '.join(field_variables)}] = parts", *measurements]
        return f"shallow_size, parts = get_layout({variable})", f"if len(parts) == {len(fields)}:", body
    length = len(fields) // 2 if container_type is dict else len(fields)
    body.append(f"[{', '.join(field_variables[:length])}] = {variable}")
    if container_type is dict:
        body.append(f"[{', '.join(field_variables[length:])}] = {variable}.values()")
    return (
        f"if type({variable}) is {container_type.__name__} and len({variable}) == {length}:",
        body + measurements,
    )


def indent_lines(lines: list[str], width: int = 1) -> list[str]:
    return [" " * width + line for line in lines]


def _get_checked_bit_length(value: Any) -> int:
    """Like `int.bit_length`, but return a length that fails the check if `value` is not an int."""
    return int.bit_length(value) if isinstance(value, int) else _MAX_SHORT_BITS + 1


def compile_function(parameters: str, body: list[str], **constants: Any) -> Callable[..., Any]:
    """Compile a function whose `body` may use `constants` and the statements that this module generates."""
    namespace = {
        "__name__": __name__,
        "SCALAR_TYPES": SCALAR_TYPES,
        "measure_once": estimator.measure_once,
        "get_layout": get_layout,
        "get_checked_bit_length": _get_checked_bit_length,
        **constants,
    }
    lines = [
        f"def measure_rows({parameters}):",
        *indent_lines(["bit_length, measured_containers = int.bit_length, {}", *body]),
    ]
    exec(compile("\n".join(lines), f"{__file__} (generated)", "exec"), namespace)
    function: Callable[..., Any] = namespace["measure_rows"]
    return function
