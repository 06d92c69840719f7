"""The syntax of column names in the DataFrame API."""

from pyspark.sql.connect.types import parse_attr_name

from sparkish.sql.errors import AnalysisError


def split_column_name(name: str) -> tuple[str, ...]:
    """Split the argument of `col` at the dots that are not in backticks."""
    if "." not in name and "`" not in name:
        return (name,)
    parts = parse_attr_name(name)
    if parts is None:
        raise AnalysisError(
            "INVALID_ATTRIBUTE_NAME_SYNTAX",
            f"The column name {name!r} has an empty part or an unbalanced backtick. To use a dot or a "
            "backtick in a name, enclose the name in backticks and double each backtick in it.",
        )
    return tuple(parts)
