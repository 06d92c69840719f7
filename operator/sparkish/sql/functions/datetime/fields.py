"""Functions that extract a field from a date, a timestamp or an interval."""

from pyspark.sql import types

from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.datetime.intervals import is_interval
from sparkish.sql.functions.datetime.zones import build_local_time
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.logical.traversal import is_constant
from sparkish.sql.types.constants import BYTE, DATE, DOUBLE, INT, STRING, TIMESTAMP, TIMESTAMP_NTZ
from sparkish.sql.types.time_units import MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE

_SECONDS = types.DecimalType(8, 6)
_AS_SECONDS = "CAST({} AS DECIMAL(8, 0)) * 0.000001"

_DATE_FUNCTIONS = {
    "year": "year({0})",
    "quarter": "quarter({0})",
    "month": "month({0})",
    "weekofyear": "week({0})",
    "day": "day({0})",
    "dayofmonth": "day({0})",
    "dayofweek": "dayofweek({0}) + 1",
    "weekday": "isodow({0}) - 1",
    "dayofyear": "dayofyear({0})",
}
_NAME_FUNCTIONS = {"dayname": "strftime({0}, '%a')", "monthname": "strftime({0}, '%b')"}

_FIELDS_BY_ALIAS = {
    alias: aliases.split()[0]
    for aliases in [
        "year y years yr yrs",
        "yearofweek",
        "quarter qtr",
        "month mon mons months",
        "weekofyear week w weeks",
        "day d days",
        "dayofweek dow",
        "dayofweek_iso dow_iso",
        "dayofyear doy",
        "hour h hours hr hrs",
        "minute m min mins minutes",
        "second s sec seconds secs",
    ]
    for alias in aliases.split()
    if alias not in ("weekofyear", "dayofyear")
}
_DATE_FIELDS = {**_DATE_FUNCTIONS, "yearofweek": "isoyear({0})", "dayofweek_iso": "isodow({0})"}
_TIME_FIELDS: dict[str, tuple[str, types.DataType]] = {
    "hour": ("hour({0})", INT),
    "minute": ("minute({0})", INT),
    "second": (_AS_SECONDS.format("microsecond({0})"), _SECONDS),
}
# The fields of each interval class, in the order of `startField` and `endField`.
_INTERVAL_FIELDS: dict[type[types.DataType], dict[str, tuple[str, types.DataType]]] = {
    types.YearMonthIntervalType: {"year": ("{0} // 12", INT), "month": ("{0} % 12", BYTE)},
    types.DayTimeIntervalType: {
        "day": (f"{{0}} // {MICROS_PER_DAY}", INT),
        "hour": (f"{{0}} // {MICROS_PER_HOUR} % 24", BYTE),
        "minute": (f"{{0}} // {MICROS_PER_MINUTE} % 60", BYTE),
        "second": (_AS_SECONDS.format(f"{{0}} % {MICROS_PER_MINUTE}"), _SECONDS),
    },
    types.CalendarIntervalType: {
        "year": ("year({0})", INT),
        "month": ("month({0})", BYTE),
        "day": ("day({0}) + hour({0}) // 24", INT),
        "hour": ("hour({0}) % 24", BYTE),
        "minute": ("minute({0})", BYTE),
        "second": _TIME_FIELDS["second"],
    },
}


@register(*_DATE_FUNCTIONS, arity=1)
def resolve_date_field(call: CallSite) -> Expression:
    return call.build(_DATE_FUNCTIONS[call.name], call.coerce(DATE), INT)


@register(*_NAME_FUNCTIONS, arity=1)
def resolve_date_name(call: CallSite) -> Expression:
    return call.build(_NAME_FUNCTIONS[call.name], call.coerce(DATE), STRING)


@register(*_TIME_FIELDS, arity=1)
def resolve_time_field(call: CallSite) -> Expression:
    return call.build(f"{call.name}({{0}})", [_coerce_local_time(call, 0)], INT)


@register("extract", "date_part", "datepart", arity=2)
def resolve_extract(call: CallSite) -> Expression:
    if call.name != "date_part":
        call.display_name = f"{call.name}({' FROM '.join(call.argument_names)})"
    if not is_constant(call.arguments[0]):
        raise AnalysisError("NON_FOLDABLE_ARGUMENT", f"The field name of `{call.name}` must be a constant.")
    alias, source = call.get_constant(0, STRING), call.arguments[1]
    if alias is None:
        return build_literal(None, DOUBLE)
    field = _FIELDS_BY_ALIAS.get(alias.lower())
    if is_interval(source.data_type):
        fields = _INTERVAL_FIELDS[type(source.data_type)]
        start, end = (getattr(source.data_type, "startField", 0), getattr(source.data_type, "endField", 5))
        if field is not None and field in list(fields)[start : end + 1]:
            return call.build(fields[field][0], [source], fields[field][1])
    elif field in _DATE_FIELDS:
        return call.build(_DATE_FIELDS[field], [call.coerce_argument(1, DATE)], INT)
    elif field in _TIME_FIELDS:
        return call.build(_TIME_FIELDS[field][0], [_coerce_local_time(call, 1)], _TIME_FIELDS[field][1])
    raise AnalysisError(
        "INVALID_EXTRACT_FIELD", f'Cannot extract the field {alias!r} from "{call.argument_names[1]}".'
    )


def _coerce_local_time(call: CallSite, index: int) -> Expression:
    timestamp = call.coerce_argument(index, (TIMESTAMP, TIMESTAMP_NTZ))
    is_instant = timestamp.data_type == TIMESTAMP
    return build_local_time(timestamp, call.settings.time_zone) if is_instant else timestamp
