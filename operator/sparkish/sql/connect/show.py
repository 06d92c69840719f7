"""Formats rows as the text table of `DataFrame.show`, and as the HTML table of notebooks."""

import html
import re
from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql.types import StructType
from pyspark.sql.utils import escape_meta_characters

from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.codegen.evaluation import evaluate_plan
from sparkish.sql.execution.local_sources import TableSource
from sparkish.sql.functions.casts.to_string import build_display_string
from sparkish.sql.logical.expressions import create_alias
from sparkish.sql.logical.plan import Limit, Project
from sparkish.sql.logical.source import build_scan
from sparkish.sql.session_state import SessionState

_MIN_COLUMN_WIDTH = 3
_ELLIPSIS = "..."
# The characters that Spark counts as two columns wide: Hangul, CJK and the full-width forms. A character
# outside the Basic Multilingual Plane also counts as two, since Spark measures in UTF-16 code units.
_WIDE_CHARACTER = re.compile(
    "[\u1100-\u115f\u2e80-\ua4cf\uac00-\ud7a3\uf900-\ufaff\ufe10-\ufe19\ufe30-\ufe6f\uff00-\uff60\uffe0-\uffe6"
    "\U00010000-\U0010ffff]"
)

_Cells = Sequence[Sequence[str]]


def format_text_table(
    session: SessionState, analyzed: AnalyzedRelation, row_count: int, max_length: int, is_vertical: bool
) -> str:
    """Return the first `row_count` rows as text. A positive `max_length` truncates longer values."""
    header, rows, footer = _fetch_cells(session, analyzed, row_count, max_length)
    if is_vertical:
        return _format_records(header, rows) + (footer if rows else "(0 rows)")
    return _format_grid(header, rows, is_right_aligned=max_length > 0) + footer


def format_html_table(
    session: SessionState, analyzed: AnalyzedRelation, row_count: int, max_length: int
) -> str:
    def format_row(tag: str, cells: Sequence[str]) -> str:
        texts = (html.escape(cell, quote=False).replace('"', "&quot;") for cell in cells)
        return f"<tr><{tag}>" + f"</{tag}><{tag}>".join(texts) + f"</{tag}></tr>\n"

    header, rows, footer = _fetch_cells(session, analyzed, row_count, max_length)
    body = format_row("th", header) + "".join(format_row("td", row) for row in rows)
    return f"<table border='1'>\n{body}</table>\n" + (footer and f"{footer}\n")


def _fetch_cells(
    session: SessionState, analyzed: AnalyzedRelation, row_count: int, max_length: int
) -> tuple[list[str], _Cells, str]:
    """Return the header, the rows, and the note that further rows exist or else an empty string."""
    row_count = max(0, row_count)
    table = session.collect(Limit(analyzed.plan, row_count + 1))
    footer = f"only showing top {row_count} row{'s' * (row_count != 1)}" if len(table) > row_count else ""
    row_count = min(row_count, len(table))
    columns = _format_columns(session, table, analyzed.schema) if row_count and table.columns else []
    rows = [
        [_truncate_text(escape_meta_characters(column[index]), max_length) for column in columns]
        for index in range(row_count)
    ]
    return [escape_meta_characters(name) for name in analyzed.schema.names], rows, footer


def _format_columns(session: SessionState, table: pa.Table, schema: StructType) -> list[list[str]]:
    scan = build_scan(TableSource(table, schema))
    texts = tuple(create_alias(build_display_string(column, session.settings), "") for column in scan.output)
    return [column.to_pylist() for column in evaluate_plan(Project(scan, texts))]


def _truncate_text(text: str, max_length: int) -> str:
    """Shorten `text` to `max_length` UTF-16 code units. Half of a surrogate pair becomes a question mark."""
    units = text.encode("utf-16-le")
    if not 0 < max_length < len(units) // 2:
        return text
    suffix = _ELLIPSIS if max_length > len(_ELLIPSIS) else ""
    prefix = units[: 2 * (max_length - len(suffix))].decode("utf-16-le", "surrogatepass")
    return prefix.encode(errors="replace").decode() + suffix


def _measure_width(text: str) -> int:
    return len(text) + len(_WIDE_CHARACTER.findall(text))


def _pad_text(text: str, width: int, is_right_aligned: bool = False) -> str:
    padding = " " * (width - _measure_width(text))
    return padding + text if is_right_aligned else text + padding


def _compute_width(cells: Sequence[str]) -> int:
    return max([_MIN_COLUMN_WIDTH, *map(_measure_width, cells)])


def _format_grid(header: Sequence[str], rows: _Cells, is_right_aligned: bool) -> str:
    widths = [_compute_width(column) for column in zip(header, *rows, strict=True)]

    def format_row(row: Sequence[str]) -> str:
        cells = (_pad_text(cell, width, is_right_aligned) for cell, width in zip(row, widths, strict=True))
        return "|" + "|".join(cells) + "|\n"

    separator = "+" + "+".join("-" * width for width in widths) + "+\n"
    return separator + format_row(header) + separator + "".join(map(format_row, rows)) + separator


def _format_records(header: Sequence[str], rows: _Cells) -> str:
    name_width = _compute_width(header)
    value_width = _compute_width([cell for row in rows for cell in row])
    lines = []
    for index, row in enumerate(rows):
        lines.append(f"-RECORD {index}".ljust(name_width + value_width + 5, "-"))
        fields = zip(header, row, strict=True)
        lines.append(
            "\n".join(
                f" {_pad_text(name, name_width)} | {_pad_text(cell, value_width)} " for name, cell in fields
            )
        )
    return "".join(f"{line}\n" for line in lines)
