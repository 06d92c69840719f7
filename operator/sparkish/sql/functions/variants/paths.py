"""Reading and editing a variant at a path such as `$.items[0]['unit price']`."""

import functools
import re
from typing import Any, NoReturn

from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.variants.encoding import MISSING, Variant, decode_variant, encode_variant

_SEGMENT = re.compile(r"""\[([0-9]+)\]|\.([^.\[]+)|\['([^']*)'\]|\["([^"]*)"\]""")
_PATH = re.compile(rf"\$(?:{_SEGMENT.pattern})*")

# Keys and indexes.
Path = tuple[str | int, ...]


def extract_variant(variant: Variant, path_text: str) -> Variant | None:
    value = extract_value(variant, path_text)
    return None if value is MISSING else encode_variant(value)


def extract_value(variant: Variant, path_text: str) -> Any:
    return decode_variant(variant, _parse_path(path_text, "INVALID_VARIANT_GET_PATH"))


def try_parse_path(text: str) -> Path | None:
    if not _PATH.fullmatch(text):
        return None
    return tuple(int(index) if index else "".join(keys) for index, *keys in _SEGMENT.findall(text))


def delete_paths(variant: Variant, path_texts: tuple[str | None, ...]) -> Variant:
    root = decode_variant(variant)
    for path in [_parse_member_path(text) for text in path_texts if text is not None]:
        if find_value(root, path) is not MISSING:
            del find_value(root, path[:-1])[path[-1]]
    return encode_variant(root)


def edit_variant(
    function_name: str, variant: Variant, path_text: str, item: Variant, creates_path: bool = True
) -> Variant | None:
    """Evaluate `variant_insert`, `variant_set`, `variant_array_append`, or the `try_` form of one of them."""
    appends = function_name.endswith("append")
    path = _parse_path(path_text, "INVALID_VARIANT_PATH") if appends else _parse_member_path(path_text)
    root = decode_variant(variant)
    try:
        if appends:
            _append_item(root, path, decode_variant(item))
        elif creates_path or find_value(root, path, is_strict=True) is not MISSING:
            _store_item(root, path, decode_variant(item), replaces=function_name.endswith("set"))
    except EvaluationError:
        if function_name.startswith("try_"):
            return None
        raise
    return encode_variant(root)


def strip_nulls(variant: Variant, includes_arrays: bool) -> Variant:
    def strip_value(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strip_value(item) for key, item in value.items() if item is not None}
        if isinstance(value, list):
            return [strip_value(item) for item in value if item is not None or not includes_arrays]
        return value

    return encode_variant(strip_value(decode_variant(variant)))


@functools.lru_cache(maxsize=256)
def _parse_path(text: str, condition: str) -> Path:
    if (path := try_parse_path(text)) is None:
        raise EvaluationError(
            condition, f"The variant path {text!r} is invalid; expected a form such as $.a[0]."
        )
    return path


def _parse_member_path(text: str) -> Path:
    if not (path := _parse_path(text, "INVALID_VARIANT_PATH")):
        raise EvaluationError("INVALID_VARIANT_PATH", "The path `$` does not name a field or an element.")
    return path


def _is_container_of(value: Any, segment: str | int) -> bool:
    return isinstance(value, list if isinstance(segment, int) else dict)


def _has_member(container: Any, segment: str | int) -> bool:
    return segment < len(container) if isinstance(segment, int) else segment in container


def find_value(value: Any, path: Path, is_strict: bool = False) -> Any:
    """Return the value at `path`, or `MISSING`. If `is_strict`, a container of another type is an error."""
    for segment in path:
        if not _is_container_of(value, segment):
            if is_strict:
                _reject_path(path)
            return MISSING
        if not _has_member(value, segment):
            return MISSING
        value = value[segment]
    return value


def _append_item(root: Any, path: Path, item: Any) -> None:
    target = find_value(root, path, is_strict=True)
    if isinstance(target, list):
        target.append(item)
    elif target is not MISSING:
        _reject_path(path)


def _store_item(container: Any, path: Path, item: Any, replaces: bool) -> None:
    """Store `item` at `path`, and create the containers that are missing."""
    segment, rest = path[0], path[1:]
    if not _is_container_of(container, segment):
        _reject_path(path)
    if not _has_member(container, segment):
        if isinstance(segment, int):
            container += [None] * (segment + 1 - len(container))
        container[segment] = ([] if isinstance(rest[0], int) else {}) if rest else None
        replaces = True
    if rest:
        _store_item(container[segment], rest, item, replaces)
    elif replaces:
        container[segment] = item
    elif isinstance(segment, int):
        container.insert(segment, item)
    else:
        raise EvaluationError("VARIANT_DUPLICATE_KEY", f"The object already has the key {segment!r}.")


def _reject_path(path: Path) -> NoReturn:
    raise EvaluationError(
        "VARIANT_PATH_TYPE_MISMATCH", f"The path segments {list(path)} do not match the variant's types."
    )
