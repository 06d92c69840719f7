"""The path language of `get_json_object`, and its evaluation on parsed JSON."""

import functools
import re
from typing import Any, Literal

from sparkish.sql.functions.records.json_syntax import JsonObject, format_json, is_array

# A field's name, an array's index, or None for every element of an array.
PathStep = str | int | None
# How matches are written: a string without quotes, as JSON, or as the elements of an enclosing array.
_Style = Literal["raw", "quoted", "flattened"]

_STEP = re.compile(r" *(?:\[(\*)\]|\[([0-9]+)\]|\.([^.\[]+)|\['([^']+)'\])")


@functools.lru_cache(maxsize=256)
def parse_path(path: str) -> tuple[PathStep, ...] | None:
    """Return the steps of `path`, or None if it is invalid or can match nothing."""
    if not path.startswith("$"):
        return None
    steps: list[PathStep] = []
    position = 1
    while position < len(path):
        match = _STEP.match(path, position)
        if match is None or "*" in (match[3], match[4]):
            return None
        steps.append(int(match[2]) if match[2] else (match[3] or match[4] or "").lstrip(" ") or None)
        position = match.end()
    return tuple(steps)


def evaluate_path(document: Any, steps: tuple[PathStep, ...]) -> str | None:
    """Return the text of what `steps` select in `document`, or None if they select nothing."""
    texts = _select_matches(document, steps, "raw")
    return " ".join(texts) if texts else None


def _select_matches(value: Any, steps: tuple[PathStep, ...], style: _Style) -> list[str]:
    """Return the JSON text of each match."""
    if not steps:
        if is_array(value) and style == "flattened":
            return [text for item in value for text in _select_matches(item, (), style)]
        return [value if type(value) is str and style == "raw" else format_json(value)]
    step, rest = steps[0], steps[1:]
    if isinstance(step, str):
        members = value if isinstance(value, JsonObject) else ()
        matches = (
            _select_matches(item, rest, style) for name, item in members if name == step and item is not None
        )
        return next(filter(None, matches), [])
    if not is_array(value):
        return []
    if step is not None:
        return (
            _select_matches(value[step], rest, "quoted" if rest[:1] == (None,) else style)
            if step < len(value)
            else []
        )
    return _select_elements(value, rest, style)


def _select_elements(items: list[Any], steps: tuple[PathStep, ...], style: _Style) -> list[str]:
    is_double_wildcard = steps[:1] == (None,)
    item_style: _Style = "flattened" if is_double_wildcard or style == "flattened" else "quoted"
    item_steps = steps[1:] if is_double_wildcard else steps
    matches = list(filter(None, (_select_matches(item, item_steps, item_style) for item in items)))
    texts = [text for match in matches for text in match]
    # A single match is not wrapped in an array, except inside another wildcard.
    if not matches or (len(matches) == 1 and style != "quoted" and not is_double_wildcard):
        return texts
    return [f"[{','.join(texts)}]"]
