"""The current date and time, which are the same for all rows of one execution of a query."""

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression, QueryStartTime
from sparkish.sql.types.constants import DATE, STRING, TIMESTAMP, TIMESTAMP_NTZ

CURRENT_TIMESTAMP = QueryStartTime(TIMESTAMP, False)

_RESULT_TYPES = {
    "current_timestamp": TIMESTAMP,
    "now": TIMESTAMP,
    "localtimestamp": TIMESTAMP_NTZ,
    "current_date": DATE,
    "curdate": DATE,
}


@register(*_RESULT_TYPES, arity=0)
def resolve_current_time(call: CallSite) -> Expression:
    if call.name == "curdate":
        call.display_name = "current_date()"
    return build_cast(CURRENT_TIMESTAMP, _RESULT_TYPES[call.name], call.settings)


@register("current_timezone", arity=0)
def resolve_current_timezone(call: CallSite) -> Expression:
    return build_literal(call.settings.time_zone, STRING)
