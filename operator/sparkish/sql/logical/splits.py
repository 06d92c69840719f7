"""The values of `AggregateCall.split` that both functions and the optimizer use."""

from collections.abc import Callable

from sparkish.sql.logical.builders import build_call
from sparkish.sql.logical.expressions import AggregateCall, Attribute, Expression

AddPartial = Callable[[Expression], Attribute]


def split_by_repeating(call: AggregateCall, add_partial: AddPartial) -> Expression:
    """Apply the function to its own partial results, as for `sum` and `max`."""
    return AggregateCall(call.data_type, call.is_nullable, call.function, (add_partial(call),))


def split_count(call: AggregateCall, add_partial: AddPartial) -> Expression:
    total = AggregateCall(call.data_type, True, "sum", (add_partial(call),))
    return build_call("count", "COALESCE({0}, 0)", [total], call.data_type, False)
