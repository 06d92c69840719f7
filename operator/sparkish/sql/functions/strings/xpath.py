"""The `xpath` functions, for location paths with simple predicates, and `sum` or `count` of one."""

import functools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.dom import minidom
from xml.parsers.expat import ExpatError

from pyspark.sql.types import ArrayType, DataType

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.lowering import build_row_fallback, set_nullability
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BOOLEAN, DOUBLE, FLOAT, INT, LONG, SHORT, STRING

_NODE_VALUES = ArrayType(STRING)
_RESULT_TYPES: dict[str, DataType] = {
    "xpath": _NODE_VALUES,
    "xpath_string": STRING,
    "xpath_boolean": BOOLEAN,
    "xpath_short": SHORT,
    "xpath_int": INT,
    "xpath_long": LONG,
    "xpath_float": FLOAT,
    "xpath_double": DOUBLE,
    "xpath_number": DOUBLE,
}
_NAME = r"[A-Za-z_][\w.-]*"
_TEST = rf"text\(\)|@?{_NAME}|\*"
_STEP = re.compile(rf"""(//?)({_TEST})(?:\[(?:(\d+)|({_TEST})(?:\s*=\s*("[^"]*"|'[^']*'))?)\])?""")
_NUMBER = re.compile(r"\s*-?(?:\d+\.?\d*|\.\d+)\s*", re.ASCII)


class _Step(NamedTuple):
    includes_descendants: bool
    test: str
    # The predicate is a position, or a test and optionally the text that one of its nodes must have.
    position: int | None
    predicate_test: str | None
    predicate_text: str | None


@register(*_RESULT_TYPES, arity=2)
def resolve_xpath(call: CallSite) -> Expression:
    document, path = call.coerce_argument(0, STRING), call.get_constant(1, STRING)
    data_type = _RESULT_TYPES[call.name]
    if not path:
        return build_literal(None, data_type)
    function, _ = _parse_path(path)
    if function and data_type in (STRING, _NODE_VALUES):
        raise UnsupportedError(f"`{call.name}` does not support the XPath function `{function}`.")
    path_type = data_type if data_type in (STRING, BOOLEAN, _NODE_VALUES) else DOUBLE
    result = build_row_fallback(evaluate_path, [document], path_type, path, path_type)
    return set_nullability(build_cast(result, data_type, call.settings, "legacy"), True)


def evaluate_path(path: str, data_type: DataType, document: str) -> Any:
    if not document:
        return None
    function, steps = _parse_path(path)
    nodes = _select_nodes(_parse_document(document), steps)
    if data_type == _NODE_VALUES:
        return tuple(node.nodeValue for node in nodes)
    texts = [_get_text(node) for node in nodes]
    if data_type == STRING:
        return texts[0] if texts else ""
    numbers = [float(text) if _NUMBER.fullmatch(text) else math.nan for text in texts]
    if function is None:
        return bool(nodes) if data_type == BOOLEAN else next(iter(numbers), math.nan)
    total = float(len(nodes) if function == "count" else sum(numbers))
    return abs(total) > 0 if data_type == BOOLEAN else total


@functools.lru_cache(maxsize=256)
def _parse_path(path: str) -> tuple[str | None, tuple[_Step, ...]]:
    """Return the name of the function around the location path, if any, and the path's steps."""
    call = re.fullmatch(r"(sum|count)\((.+)\)", path)
    location = call[2] if call else path
    location = location if location.startswith("/") else f"/{location}"
    matches = list(_STEP.finditer(location))
    if "".join(match[0] for match in matches) != location:
        raise UnsupportedError(f"The XPath expression {path!r} is not supported.")
    steps = [
        _Step(
            match[1] == "//",
            match[2],
            int(match[3]) if match[3] else None,
            match[4],
            match[5] and match[5][1:-1],
        )
        for match in matches
    ]
    return call[1] if call else None, tuple(steps)


def _parse_document(document: str) -> Any:
    if "<!DOCTYPE" in document or "<![CDATA[" in document or "xmlns" in document:
        raise UnsupportedError("XML with a document type, CDATA or namespaces is not supported.")
    try:
        return minidom.parseString(document)
    except ExpatError as error:
        raise EvaluationError("INVALID_XML_DOCUMENT", f"The XML document is invalid: {error}.") from None


def _select_nodes(root: Any, steps: tuple[_Step, ...]) -> list[Any]:
    nodes = [root]
    for step in steps:
        parents = (
            [part for node in nodes for part in _walk_nodes(node)] if step.includes_descendants else nodes
        )
        selected = {id(node) for parent in parents for node in _apply_step(parent, step)}
        nodes = [node for node in _walk_nodes(root) if id(node) in selected]
    return nodes


def _apply_step(parent: Any, step: _Step) -> list[Any]:
    nodes = _find_children(parent, step.test)
    if step.position is not None:
        return nodes[step.position - 1 : step.position]
    if step.predicate_test is None:
        return nodes
    return [
        node
        for node in nodes
        if any(
            step.predicate_text in (None, _get_text(child))
            for child in _find_children(node, step.predicate_test)
        )
    ]


def _find_children(parent: Any, test: str) -> list[Any]:
    if test.startswith("@"):
        return [node for node in _get_attributes(parent) if node.name == test[1:]]
    if test == "text()":
        return [node for node in _get_content(parent) if node.nodeType == node.TEXT_NODE]
    return [
        node
        for node in _get_content(parent)
        if node.nodeType == node.ELEMENT_NODE and test in ("*", node.nodeName)
    ]


def _walk_nodes(node: Any) -> Iterator[Any]:
    """Yield `node`, its attributes and its descendants, in document order."""
    yield node
    yield from _get_attributes(node)
    for child in _get_content(node):
        yield from _walk_nodes(child)


def _get_attributes(node: Any) -> list[Any]:
    return list(node.attributes.values()) if node.attributes else []


def _get_content(node: Any) -> list[Any]:
    return [] if node.nodeType == node.ATTRIBUTE_NODE else list(node.childNodes)


def _get_text(node: Any) -> str:
    return node.nodeValue or "".join(
        part.nodeValue for part in _walk_nodes(node) if part.nodeType == part.TEXT_NODE
    )
