"""Plans the relations whose rows a user's function returns."""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql.types import StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import (
    Attribute,
    Expression,
    PythonFunction,
    create_alias,
    create_attribute,
)
from sparkish.sql.settings import SqlSettings
from sparkish.sql.types.constants import INT
from sparkish.sql.types.engine import build_engine_arrow_type
from sparkish.sql.udf.groups import create_group_id
from sparkish.sql.udf.map_functions import GroupMapper, PartitionMapper


class GroupedInput(NamedTuple):
    """`schema` has the names that the function sees for the output of `plan`."""

    plan: lp.LogicalPlan
    schema: StructType
    keys: Sequence[Expression]


def build_map_partitions(
    child: lp.LogicalPlan, schema: StructType, function: PythonFunction, settings: SqlSettings
) -> lp.MapBatches:
    """Return `mapInPandas` or `mapInArrow` of `child`, whose columns have the names in `schema`."""
    return lp.MapBatches(
        child, function.name, PartitionMapper(function, schema, settings), _create_output(function)
    )


def build_map_groups(
    inputs: Sequence[GroupedInput], function: PythonFunction, settings: SqlSettings
) -> lp.MapBatches:
    """Return `applyInPandas` or `applyInArrow`. The keys of a cogroup's two `inputs` have the same types."""
    key_types = [key.data_type for key in inputs[0].keys]
    children = [_project_input(inputs, index) for index in range(len(inputs))]
    rows: lp.LogicalPlan = children[0]
    if len(children) > 1:
        rows = lp.Union(tuple(children), tuple(create_attribute(a.name, a.data_type) for a in rows.output))
    group_id = create_group_id(rows.output[-1 - len(key_types) : -1])
    return lp.MapBatches(
        lp.Project(rows, (*rows.output, group_id)),
        function.name,
        GroupMapper(function, [input_.schema for input_ in inputs], key_types, settings),
        _create_output(function),
        (group_id.attribute,) if key_types else (),
    )


def _project_input(inputs: Sequence[GroupedInput], input_index: int) -> lp.Project:
    """Return the rows of one input with the columns that `GroupMapper` describes, except the group id."""
    columns: list[Expression] = [
        attribute if index == input_index else build_literal(None, attribute.data_type)
        for index, input_ in enumerate(inputs)
        for attribute in input_.plan.output
    ]
    columns += [*inputs[input_index].keys, build_literal(input_index, INT)]
    return lp.Project(inputs[input_index].plan, tuple(create_alias(column, "column") for column in columns))


def get_output_schema(function: PythonFunction) -> StructType:
    schema = function.return_type
    if not isinstance(schema, StructType) or not schema.fields:
        raise UnsupportedError(
            f"The schema of {function.name} must have columns, but is {schema.simpleString()}."
        )
    # This raises for a type that the engine lacks.
    build_engine_arrow_type(schema)
    return schema


def _create_output(function: PythonFunction) -> tuple[Attribute, ...]:
    return tuple(create_attribute(f.name, f.dataType, f.nullable) for f in get_output_schema(function))
