"""The table of DataFrame methods.

A method takes the analyzed child and the context, and then the node's `arguments` by keyword. A value to
fill in or to replace is a syntax `Literal`, and a column name is a string as the user wrote it.
"""

from collections.abc import Callable

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.methods import missing_values, reshaping, statistics, summary
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.syntax import relations as sr

_METHODS: dict[str, Callable[..., AnalyzedRelation]] = {
    "fillna": missing_values.fill_missing_values,
    "dropna": missing_values.drop_incomplete_rows,
    "replace": missing_values.replace_values,
    "describe": summary.describe_columns,
    "summary": summary.summarize_columns,
    "cov": statistics.compute_covariance,
    "corr": statistics.compute_correlation,
    "approxQuantile": statistics.compute_quantiles,
    "freqItems": statistics.find_frequent_items,
    "sampleBy": statistics.sample_strata,
    "crosstab": reshaping.build_contingency_table,
    "transpose": reshaping.transpose_rows,
    "tail": reshaping.take_last_rows,
}


def resolve_method(node: sr.DataFrameMethod, context: Context) -> AnalyzedRelation:
    return _METHODS[node.name](context.resolve(node.child), context, **node.arguments)
