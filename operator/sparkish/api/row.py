"""`Row`: a tuple with named fields, built by RDD scripts and by `spark.read.text(...).rdd`.

Users' pickle files refer to `Row` and `_named_row` by their import paths.
"""

from collections.abc import Sequence
from typing import Any, Self

from sparkish.api.library_helpers import PySparkReplacement


class Row(tuple[Any, ...], PySparkReplacement):
    """`Row(name="a", age=1)` is an immutable record. `Row("name", "age")` is a factory for such records."""

    __fields__: list[str]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if args and kwargs:
            raise ValueError("Row takes either positional or keyword arguments, not both.")
        row = super().__new__(cls, args or kwargs.values())
        if kwargs:
            row.__fields__ = list(kwargs)
        return row

    def __call__(self, *values: Any) -> "Row":
        """Return a row of `values` whose field names are this row's items."""
        if len(values) > len(self):
            raise ValueError(f"{self!r} has {len(self)} fields, but was given {len(values)} values.")
        return _named_row(list(self), values)

    def asDict(self, recursive: bool = False) -> dict[str, Any]:
        """Return the fields as a dict. With `recursive`, nested rows become dicts too."""
        if not self._field_names:
            raise TypeError("This Row has no field names.")
        return dict(
            zip(self._field_names, map(_convert_nested_rows, self) if recursive else self, strict=False)
        )

    @property
    def _field_names(self) -> list[str]:
        names: list[str] = self.__dict__.get("__fields__", [])
        return names

    def __contains__(self, item: object) -> bool:
        return item in self._field_names if self._field_names else super().__contains__(item)

    def __getitem__(self, item: Any) -> Any:
        if isinstance(item, str):
            try:
                item = self.__dict__["__fields__"].index(item)
            except (KeyError, ValueError):
                raise ValueError(f"This Row has no field {item!r}.") from None
        return tuple.__getitem__(self, item)

    def __getattr__(self, name: str) -> Any:
        try:
            index = self.__dict__["__fields__"].index(name)
        except (KeyError, ValueError):
            raise AttributeError(f"This Row has no field {name!r}.") from None
        return tuple.__getitem__(self, index)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "__fields__":
            raise RuntimeError(f"Cannot set {name!r}: a Row is immutable.")
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return (_named_row, (self._field_names, tuple(self))) if self._field_names else (Row, tuple(self))

    def __repr__(self) -> str:
        if not self._field_names:
            return f"<Row({', '.join([repr(value) for value in self])})>"
        return f"Row({', '.join(f'{name}={value!r}' for name, value in self.asDict().items())})"


def _named_row(names: list[str], values: Sequence[Any]) -> Row:
    """Build a row with these field `names`. The function's name is part of the pickle file format."""
    row = tuple.__new__(Row, values)
    row.__dict__["__fields__"] = names
    return row


def _convert_nested_rows(value: Any) -> Any:
    """Replace each `Row` in `value` with a dict, descending into lists and dicts."""
    if isinstance(value, Row):
        return value.asDict(recursive=True)
    if isinstance(value, list):
        return [_convert_nested_rows(item) for item in value]
    if isinstance(value, dict):
        return {key: _convert_nested_rows(item) for key, item in value.items()}
    return value


def build_text_row(line: str) -> Row:
    """Return the row of `spark.read.text` for `line`."""
    return Row(value=line)
