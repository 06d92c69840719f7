"""`approx_count_distinct`: HyperLogLog over Spark's hash function."""

import math
from collections.abc import Sequence

from msgspec.structs import replace
from pyspark.sql.types import DecimalType, DoubleType

from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.aggregates.splits import build_set, replace_null_list, split_list
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import build_row_fallback, share_operands
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_call
from sparkish.sql.logical.expressions import AggregateCall, Expression, Literal
from sparkish.sql.logical.splits import AddPartial
from sparkish.sql.types.constants import DOUBLE, LONG
from sparkish.sql.types.nested import contains_map

_DEFAULT_RELATIVE_ERROR = 0.05
_MIN_INDEX_BIT_COUNT = 4
# An observation is a register's index, followed by this many bits for the rank of the hash.
_RANK_BIT_COUNT = 6
_MAX_INDEX_BIT_COUNT = 32
# Spark's bound on the relative error, times the square root of the number of registers.
_ERROR_FACTOR = 1.106
# The bias correction of Flajolet et al. by the number of registers. Their formula applies to larger numbers.
_SMALL_ALPHAS = {16: 0.673, 32: 0.697, 64: 0.709}
# In values per register: linear counting applies up to the first, and the raw estimate from the second.
_MAX_LINEAR_COUNTING_LOAD = 2.5
_MIN_UNBIASED_LOAD = 5


@register("approx_count_distinct", arity=(1, 2), kind="aggregate")
def resolve_approximate_distinct_count(call: CallSite) -> Expression:
    value, index_bit_count = call.arguments[0], _get_index_bit_count(call)
    call.display_name = f"approx_count_distinct({call.argument_names[0]})"
    if call.is_windowed or contains_map(value.data_type):
        # The exact count is cheaper than a sketch per row, and needs no hash of a map.
        return call.build_aggregate("count", [value], LONG, False, is_distinct=True)
    suffix_bit_count = 64 - index_bit_count
    suffix = f"({{0}} & {2**suffix_bit_count - 1})"
    highest_bit = f"CASE WHEN {suffix} = 0 THEN -1 ELSE floor(log2({suffix})) END"
    index = f"(({{0}} >> {suffix_bit_count}) & {2**index_bit_count - 1})"
    template = f"{index} * {2**_RANK_BIT_COUNT} + {suffix_bit_count} - CAST({highest_bit} AS BIGINT)"
    observation = share_operands(
        [call.invoke("xxhash64", value)], lambda hash_: call.build(template, [hash_], LONG)
    )
    observations = build_set(call, observation, value)
    observations = replace(observations, split=_split_observations)
    return _build_estimate(call, replace_null_list(observations), 2**index_bit_count)


def estimate_cardinality(register_count: int, observations: Sequence[int]) -> int:
    # Sorting leaves each register with its highest rank.
    ranks = dict(divmod(observation, 2**_RANK_BIT_COUNT) for observation in sorted(observations))
    empty_count = register_count - len(ranks)
    inverse_sum = sum(2.0**-rank for rank in ranks.values())
    numerator = _SMALL_ALPHAS.get(register_count, 0.7213 / (1 + 1.079 / register_count)) * register_count**2
    estimate = numerator / (inverse_sum + empty_count)
    if empty_count and estimate <= _MAX_LINEAR_COUNTING_LOAD * register_count:
        estimate = register_count * math.log(register_count / empty_count)
    elif estimate < _MIN_UNBIASED_LOAD * register_count:
        # Spark subtracts a tabulated bias in this range. Ertl's estimator removes it analytically.
        fraction = empty_count / register_count
        sigma = fraction + sum(fraction ** (2**k) * 2 ** (k - 1) for k in range(1, 16))
        estimate = numerator / (inverse_sum + register_count * sigma)
    return math.floor(estimate + 0.5)


def _split_observations(call: AggregateCall, add_partial: AddPartial) -> Expression:
    """Unlike `split_set`, this does not keep the order of the elements, which is expensive."""
    return build_call("distinct", "list_distinct({0})", [split_list(call, add_partial)], call.data_type)


def _build_estimate(call: CallSite, observations: Expression, register_count: int) -> Expression:
    # While at least half of the registers are empty, the estimate depends only on their number.
    used_count = f"list_unique(list_transform({{0}}, lambda x: x >> {_RANK_BIT_COUNT}))"
    template = (
        f"CASE WHEN len({{0}}) > {register_count // 2} THEN {{1}} "
        f"ELSE round({register_count} * ln({register_count} / ({register_count} - {used_count}))) END"
    )
    estimate = build_row_fallback(estimate_cardinality, [observations], LONG, register_count)
    return call.build(template, [observations, estimate], LONG, False)


def _get_index_bit_count(call: CallSite) -> int:
    relative_error = _DEFAULT_RELATIVE_ERROR
    if len(call.arguments) == 2:
        argument = call.arguments[1]
        if not (isinstance(argument, Literal) and isinstance(argument.data_type, DoubleType | DecimalType)):
            call.reject_argument(1, "a DOUBLE literal")
        relative_error = call.get_constant(1, DOUBLE)
    bit_count = (
        math.ceil(2 * math.log2(_ERROR_FACTOR / relative_error))
        if relative_error and relative_error > 0
        else 0
    )
    if not _MIN_INDEX_BIT_COUNT <= bit_count <= _MAX_INDEX_BIT_COUNT:
        raise AnalysisError(
            "FAILED_FUNCTION_CALL",
            f"The relative error of `{call.name}` is {relative_error}; expected 0.00002 to 0.39.",
        )
    return bit_count
