"""The optimizer's rules, in the order in which they run."""

from collections.abc import Callable
from functools import partial

from sparkish.sql.logical.plan import LogicalPlan
from sparkish.sql.optimizer.constants import fold_constants
from sparkish.sql.optimizer.empty_branches import remove_empty_branches
from sparkish.sql.optimizer.joins.aggregate_pushdown import push_aggregates
from sparkish.sql.optimizer.joins.order import order_joins
from sparkish.sql.optimizer.plans import rename_output
from sparkish.sql.optimizer.projections.chains import regroup_projection_chains
from sparkish.sql.optimizer.projections.collapse import collapse_projections
from sparkish.sql.optimizer.projections.pruning import prune_columns
from sparkish.sql.optimizer.pushdown import push_predicates
from sparkish.sql.optimizer.scans.file_names import resolve_file_names
from sparkish.sql.optimizer.scans.limits import push_limits
from sparkish.sql.optimizer.scans.versions import pin_versions
from sparkish.sql.optimizer.sharing.subplans import share_subplans
from sparkish.sql.optimizer.sorts import remove_sorts
from sparkish.sql.optimizer.start_time import replace_start_time
from sparkish.sql.optimizer.subqueries import replace_subqueries
from sparkish.sql.optimizer.unions import flatten_unions
from sparkish.sql.optimizer.unique_ids import assign_unique_ids
from sparkish.sql.optimizer.window_keys import extract_window_keys

_Rule = Callable[[LogicalPlan], LogicalPlan]

# Each rule keeps the ids and the order of the plan's output columns.
_NORMALIZATION_RULES: tuple[_Rule, ...] = (
    regroup_projection_chains,
    # A long chain of projections makes every other rule slower.
    collapse_projections,
    flatten_unions,
    assign_unique_ids,
    replace_subqueries,
    pin_versions,
    resolve_file_names,
    replace_start_time,
    fold_constants,
)
# These run separately on each subplan that the query repeats, and use no statistics.
_PUSHDOWN_RULES: tuple[_Rule, ...] = (
    prune_columns,
    collapse_projections,
    remove_sorts,
    push_predicates,
    remove_empty_branches,
)
_FINAL_RULES: tuple[_Rule, ...] = (
    order_joins,
    extract_window_keys,
    # Moving filters and joins has changed which columns each operator needs.
    prune_columns,
    collapse_projections,
    push_aggregates,
    flatten_unions,
    push_limits,
)


def optimize_plan(plan: LogicalPlan) -> LogicalPlan:
    """Return an equivalent plan with the same output, and without subqueries or outer references."""
    optimized = _apply_rules(_NORMALIZATION_RULES, plan)
    optimized = share_subplans(optimized, partial(_apply_rules, _PUSHDOWN_RULES))
    return rename_output(_apply_rules(_FINAL_RULES, optimized), plan.output)


def _apply_rules(rules: tuple[_Rule, ...], plan: LogicalPlan) -> LogicalPlan:
    for rule in rules:
        plan = rule(plan)
    return plan
