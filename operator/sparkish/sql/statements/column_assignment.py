"""Store assignment: converts values to the columns of a table, and matches a query's columns with them."""

from collections.abc import Callable, Mapping, Sequence

from pyspark.sql import types
from pyspark.sql.types import DataType, StructField, StructType

from sparkish.settings import sql as sql_keys
from sparkish.sql.analyzer.expressions.fields import rebuild_struct
from sparkish.sql.analyzer.scope import is_same_name
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.casts import rules
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.collections.structs import build_field_access
from sparkish.sql.functions.lowering import build_element_lambda, format_error, require_result
from sparkish.sql.logical.builders import build_call, build_engine_cast, build_literal
from sparkish.sql.logical.expressions import Alias, Expression, Lambda
from sparkish.sql.logical.plan import Project
from sparkish.sql.parser.entry_points import parse_data_type, parse_expression
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.schema_evolution import is_void
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import relations as rel
from sparkish.sql.syntax.table_definition import DEFAULT_VALUE_KEY
from sparkish.sql.types.char_types import CHAR_TYPE_KEY
from sparkish.sql.types.constants import NULL, STRING
from sparkish.sql.types.ddl import format_type, quote_name
from sparkish.sql.types.nested import contains_type
from sparkish.sql.types.numbers import is_floating

_Path = tuple[str, ...]

_BOUNDED_STRINGS = (types.CharType, types.VarcharType)
_MAP_TEMPLATE = (
    "CASE WHEN {0} IS NOT NULL "
    "THEN map(list_transform(map_keys({0}), {1}), list_transform(map_values({0}), {2})) END"
)


class ColumnAssigner:
    """Applies `spark.sql.storeAssignmentPolicy` for one table. `row_checks.py` enforces `NOT NULL`."""

    def __init__(
        self,
        session: SessionState,
        table_name: str,
        provider: str | None,
        fills_missing_fields: bool = False,
    ) -> None:
        """If `fills_missing_fields`, a struct that is matched by name may omit nullable fields."""
        self._session = session
        self._settings = session.settings
        self._table_name = table_name
        self._policy = sql_keys.STORE_ASSIGNMENT_POLICY.read(session.conf.values)
        self._is_delta = provider == "delta"
        self._fills_missing_fields = fills_missing_fields

    def assign_value(self, value: Expression, field: StructField, is_by_name: bool = True) -> Expression:
        """Return `value` with the type of `field`. `is_by_name` says how nested fields are matched."""
        result = self._convert_value(value, get_declared_type(field), (field.name,), is_by_name)
        return build_engine_cast(result, field.dataType)

    def build_default(self, field: StructField) -> Expression:
        """Return the default value of the column `field`, which is null unless it declares one."""
        if DEFAULT_VALUE_KEY not in field.metadata:
            return build_literal(None, field.dataType)
        return self.assign_constant(parse_default(field), field)

    def assign_constant(self, constant: sx.Expression, field: StructField) -> Expression:
        """Resolve `constant`, which reads no column, and return it with the type of `field`."""
        plan = self._session.analyze(rel.Project(rel.OneRow(), (constant,))).plan
        assert isinstance(plan, Project) and isinstance(plan.items[0], Alias)
        return self.assign_value(plan.items[0].expression, field)

    def match_by_name(
        self, source: StructType, fields: Sequence[StructField], path: _Path = ()
    ) -> list[int | None]:
        """Return the index in `source`, if any, for each of `fields`. Raise if `source` has other fields."""
        indexes: list[int | None] = []
        for field in fields:
            matches = [
                index
                for index, name in enumerate(source.names)
                if is_same_name(name, field.name, self._settings.is_case_sensitive)
            ]
            if len(matches) > 1:
                name = quote_name((*path, field.name))
                raise self._build_error("AMBIGUOUS_COLUMN_NAME", f"{len(matches)} columns are named {name}")
            indexes.append(matches[0] if matches else None)
        if path and not self._fills_missing_fields and None in indexes:
            raise self.build_missing_error((*path, fields[indexes.index(None)].name))
        extra_names = [
            field.name
            for index, field in enumerate(source)
            if index not in indexes and not (self._is_delta and is_void(field.dataType))
        ]
        if extra_names:
            raise self._build_extra_error(extra_names, path)
        return indexes

    def build_missing_error(self, path: _Path) -> AnalysisError:
        return self._build_error("CANNOT_FIND_DATA", f"the data has no value for {quote_name(path)}")

    def _convert_value(
        self, value: Expression, target: DataType, path: _Path, is_by_name: bool
    ) -> Expression:
        """Return a value with the engine type of `target`, whose nullability and names may differ."""

        def build_lambda(source: DataType, target: DataType, name: str) -> Lambda:
            return build_element_lambda(
                source, True, lambda item: self._convert_value(item, target, (*path, name), is_by_name)
            )

        match value.data_type, target:
            case source, _ if _is_unchanged(source, target):
                return value
            case StructType() as source, StructType() as target:
                return self._convert_struct(value, source, target, path, is_by_name)
            case types.ArrayType() as source, types.ArrayType() as target:
                elements = build_lambda(source.elementType, target.elementType, "element")
                array_type = types.ArrayType(elements.data_type)
                return build_call("transform", "list_transform({0}, {1})", [value, elements], array_type)
            case types.MapType() as source, types.MapType() as target:
                keys = build_lambda(source.keyType, target.keyType, "key")
                values = build_lambda(source.valueType, target.valueType, "value")
                map_type = types.MapType(keys.data_type, values.data_type)
                return build_call("transform", _MAP_TEMPLATE, [value, keys, values], map_type)
            case _, types.CharType() | types.VarcharType() as bounded_type:
                return _limit_length(self._cast_value(value, STRING, path), bounded_type, path)
        return self._cast_value(value, target, path)

    def _convert_struct(
        self, struct: Expression, source: StructType, target: StructType, path: _Path, is_by_name: bool
    ) -> Expression:
        indexes: Sequence[int | None] = range(len(target))
        if is_by_name:
            indexes = self.match_by_name(source, target.fields, path)
        elif len(source) > len(target):
            raise self._build_extra_error(source.names[len(target) :], path)
        elif len(source) < len(target):
            missing_names = _format_names(target.names[len(source) :])
            raise self._build_error("STRUCT_MISSING_FIELDS", f"{quote_name(path)} lacks {missing_names}")
        fields = []
        for field, index in zip(target, indexes, strict=True):
            if index is None and not field.nullable:
                raise self.build_missing_error((*path, field.name))
            value = (
                build_literal(None, field.dataType) if index is None else build_field_access(struct, index)
            )
            value = self._convert_value(value, get_declared_type(field), (*path, field.name), is_by_name)
            fields.append((StructField(field.name, value.data_type), value))
        return rebuild_struct(struct, fields)

    def _cast_value(self, value: Expression, target: DataType, path: _Path) -> Expression:
        source = value.data_type
        if self._policy == "LEGACY":
            return build_cast(value, target, self._settings, "legacy")
        if not self._get_cast_rule()(source, target):
            raise self._build_error(
                "CANNOT_SAFELY_CAST",
                f"{quote_name(path)} is {format_type(target)}, but the data is {format_type(source)}. "
                "Cast it explicitly",
            )
        if (
            isinstance(source, types.NumericType)
            and isinstance(target, types.IntegralType | types.DecimalType)
            and not rules.can_upcast(source, target)
        ):
            return _check_overflow(value, build_cast(value, target, self._settings, "try"), path)
        return build_cast(value, target, self._settings, "ansi")

    def _get_cast_rule(self) -> Callable[[DataType, DataType], bool]:
        if self._policy == "STRICT":
            return lambda source, target: source != NULL and rules.can_upcast(source, target)
        if self._is_delta:
            # Delta applies every cast that ANSI mode allows explicitly, such as from a string to a date.
            return lambda source, target: rules.can_cast(source, target, "ansi")
        return rules.can_store_assign

    def _build_extra_error(self, names: Sequence[str], path: _Path) -> AnalysisError:
        if path:
            reason = f"the struct {quote_name(path)} has no fields {_format_names(names)}"
            return self._build_error("EXTRA_STRUCT_FIELDS", reason)
        return self._build_error("EXTRA_COLUMNS", f"it has no columns {_format_names(names)}")

    def _build_error(self, subcondition: str, reason: str) -> AnalysisError:
        return AnalysisError(
            f"INCOMPATIBLE_DATA_FOR_TABLE.{subcondition}", f"Cannot write to {self._table_name}: {reason}."
        )


def check_column_count(table_name: str, data_names: Sequence[str], column_names: Sequence[str]) -> None:
    if len(data_names) != len(column_names):
        amount = "TOO_MANY" if len(data_names) > len(column_names) else "NOT_ENOUGH"
        raise AnalysisError(
            f"INSERT_COLUMN_ARITY_MISMATCH.{amount}_DATA_COLUMNS",
            f"Cannot write the {len(data_names)} columns {_format_names(data_names)} to the "
            f"{len(column_names)} columns {_format_names(column_names)} of {table_name}.",
        )


def parse_default(field: StructField) -> sx.Expression:
    """Return the unresolved default value of the column `field`."""
    metadata: Mapping[str, str] = field.metadata
    if DEFAULT_VALUE_KEY not in metadata:
        return sx.Literal(None, field.dataType)
    return sx.Cast(parse_expression(metadata[DEFAULT_VALUE_KEY]), field.dataType, "ansi")


def get_declared_type(field: StructField) -> DataType:
    """Return the type of `field`, with the CHAR and VARCHAR types that its metadata records."""
    text = field.metadata.get(CHAR_TYPE_KEY)
    return field.dataType if text is None else _restore_lengths(field.dataType, parse_data_type(text))


def _restore_lengths(stored: DataType, declared: DataType) -> DataType:
    """Return `stored`, which may have gained fields since its declaration, with the lengths of `declared`."""
    match stored, declared:
        case types.StringType(), types.CharType() | types.VarcharType():
            return declared
        case types.ArrayType() as stored, types.ArrayType() as declared:
            return types.ArrayType(_restore_lengths(stored.elementType, declared.elementType))
        case types.MapType() as stored, types.MapType() as declared:
            return types.MapType(
                _restore_lengths(stored.keyType, declared.keyType),
                _restore_lengths(stored.valueType, declared.valueType),
            )
        case StructType() as stored, StructType() as declared:
            declared_types = {field.name: field.dataType for field in declared}
            return StructType(
                [
                    StructField(
                        f.name, _restore_lengths(f.dataType, declared_types.get(f.name, NULL)), f.nullable
                    )
                    for f in stored
                ]
            )
    return stored


def _is_unchanged(source: DataType, target: DataType) -> bool:
    return (
        source.simpleString() == target.simpleString()
        and rules.is_same_type(source, target)
        and not contains_type(target, _BOUNDED_STRINGS)
    )


def _limit_length(text: Expression, data_type: types.CharType | types.VarcharType, path: _Path) -> Expression:
    """Return `text` without the trailing spaces beyond the length, and padded if the type is CHAR."""
    length = data_type.length
    error = format_error("EXCEED_LIMIT_LENGTH", f"A value of {{1}} is too long for {format_type(data_type)}.")
    result = (
        f"rpad({{0}}, {length}, ' ')" if isinstance(data_type, types.CharType) else f"left({{0}}, {length})"
    )
    template = f"CASE WHEN length(rtrim({{0}}, ' ')) > {length} THEN {error} ELSE {result} END"
    return build_call("check_length", template, [text, build_literal(quote_name(path), STRING)], STRING)


def _check_overflow(value: Expression, result: Expression, path: _Path) -> Expression:
    """Return `result`, which is the `try_cast` of `value`, but raise where that has overflowed."""
    source, target = value.data_type, result.data_type
    if is_floating(source) and isinstance(target, types.DecimalType):
        # NaN and the infinities become null, even in ANSI mode.
        value = build_call("finite", "CASE WHEN isfinite({0}) THEN {0} END", [value], source, True)
    error = format_error(
        "CAST_OVERFLOW_IN_TABLE_INSERT",
        f"The {format_type(source)} value {{0}} overflows the {format_type(target)} column {{1}}. "
        "`try_cast` returns NULL instead.",
    )
    return require_result(result, [value, build_literal(quote_name(path), STRING)], error)


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(quote_name([name]) for name in names)
