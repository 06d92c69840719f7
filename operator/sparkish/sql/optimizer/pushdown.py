"""Moves predicates towards the scans, and derives further predicates for the sides of joins.

A predicate that can raise moves only where Spark moves it. No such predicate is ever derived.
"""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_and
from sparkish.sql.logical.traversal import (
    can_raise,
    collect_attribute_ids,
    contains_class,
    is_deterministic,
    substitute_attributes,
)
from sparkish.sql.optimizer.constraints import infer_predicates
from sparkish.sql.optimizer.plans import add_filter, get_definitions, get_output_ids
from sparkish.sql.optimizer.predicates import (
    derive_implied_predicate,
    factor_conjuncts,
    is_cheap,
    rejects_nulls,
)
from sparkish.sql.optimizer.projections.collapse import can_inline, is_leaf, is_small
from sparkish.sql.optimizer.recursion import Visit, rewrite_top_down, visit_children

# Deterministic predicates over a node's output, in the order of their evaluation.
_Conjuncts = tuple[ex.Expression, ...]

# Keeps the time linear for a long chain of alternating filters and projections.
_MAX_PUSHED_CONJUNCT_COUNT = 64
_LEFT, _RIGHT = 0, 1
# The sides that a predicate above a join, and one in its condition, can filter instead.
_SIDES_FOR_FILTER: dict[lp.JoinKind, tuple[int, ...]] = {
    "inner": (_LEFT, _RIGHT),
    "left": (_LEFT,),
    "right": (_RIGHT,),
    "full": (),
    "semi": (_LEFT,),
    "anti": (_LEFT,),
    "mark": (_LEFT,),
}
_SIDES_FOR_CONDITION: dict[lp.JoinKind, tuple[int, ...]] = {
    "inner": (_LEFT, _RIGHT),
    "left": (_RIGHT,),
    "right": (_LEFT,),
    "full": (),
    "semi": (_LEFT, _RIGHT),
    "anti": (_RIGHT,),
    "mark": (_RIGHT,),
}
# By whether the unmatched rows of the left and of the right side are kept.
_OUTER_KINDS: dict[tuple[bool, bool], lp.JoinKind] = {
    (False, False): "inner",
    (True, False): "left",
    (False, True): "right",
    (True, True): "full",
}


def push_predicates(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    return rewrite_top_down(plan, _Conjuncts(), _visit_node)


def _visit_node(plan: lp.LogicalPlan, conjuncts: _Conjuncts) -> Visit[_Conjuncts]:
    """Return the rows of `plan` that satisfy `conjuncts`."""
    match plan:
        case lp.Filter():
            own_conjuncts = factor_conjuncts(plan.condition)
            if is_deterministic(plan):
                return (yield plan.child, _remove_duplicates([*own_conjuncts, *conjuncts]))
            # Removing rows first would change the random number of each row.
            pushed, kept = _partition_conjuncts(own_conjuncts, is_deterministic)
            return add_filter(add_filter((yield plan.child, tuple(pushed)), kept), conjuncts)
        case lp.Join():
            return (yield from _push_into_join(plan, conjuncts))
        case lp.Union():
            filtered_children = {}
            for child in dict.fromkeys(plan.children):
                columns = {old.id: new for old, new in zip(plan.attributes, child.output, strict=True)}
                filtered_children[child] = yield (
                    child,
                    tuple(substitute_attributes(p, columns) for p in conjuncts),
                )
            return replace(plan, children=tuple(filtered_children[child] for child in plan.children))
        case lp.Scan() if conjuncts:
            filters = tuple(conjunct for conjunct in conjuncts if not contains_class(conjunct, ex.PythonCall))
            return add_filter(replace(plan, filters=filters), conjuncts)
        case lp.UnaryPlan() if 0 < len(conjuncts) <= _MAX_PUSHED_CONJUNCT_COUNT:
            ids, definitions = _find_transparent_columns(plan)
            pushed, kept = _partition_conjuncts(conjuncts, lambda p: _can_push(p, ids, definitions))
            pushed = [substitute_attributes(conjunct, definitions) for conjunct in pushed]
            plan = yield from visit_children(plan, tuple(pushed))
            if kept and isinstance(plan, lp.Project) and is_deterministic(plan):
                return _filter_projection(plan, kept)
            return add_filter(plan, kept)
    return add_filter((yield from visit_children(plan, ())), conjuncts)


def _find_transparent_columns(plan: lp.UnaryPlan) -> tuple[frozenset[int] | None, dict[int, ex.Expression]]:
    """Return the output columns by which the input of `plan` can be filtered, and their definitions.

    The columns are None if even a constant predicate must stay above `plan`.
    """
    match plan:
        case lp.Project() if is_deterministic(plan):
            return get_output_ids(plan), get_definitions(plan.items)
        case lp.Aggregate(keys=keys, grouping_sets=sets) if keys:
            definitions = get_definitions(
                key for index, key in enumerate(keys) if all(index in indexes for indexes in sets or ())
            )
            return frozenset(definitions), definitions
        case lp.Deduplicate():
            return frozenset(key.id for key in plan.keys), {}
        case lp.Window():
            calls = [item.expression for item in plan.items if isinstance(item.expression, ex.WindowCall)]
            key_ids = ({key.id for key in call.partition if isinstance(key, ex.Attribute)} for call in calls)
            return get_output_ids(plan.child).intersection(*key_ids), {}
        case lp.Sort() | lp.Repartition() | lp.BroadcastHint() | lp.Generate():
            return get_output_ids(plan.child), {}
    return None, {}


def _can_push(
    conjunct: ex.Expression, ids: frozenset[int] | None, definitions: dict[int, ex.Expression]
) -> bool:
    read_ids = collect_attribute_ids(conjunct)
    if ids is None or not read_ids <= ids:
        return False
    computed = [definitions[id_] for id_ in read_ids if id_ in definitions and not is_leaf(definitions[id_])]
    # A conjunct grows with each definition that it takes in, so a large one stops.
    return not computed or (
        all(map(is_cheap, computed)) and is_small(conjunct) and can_inline(definitions, [conjunct])
    )


def _partition_conjuncts(
    conjuncts: Iterable[ex.Expression], can_push: Callable[[ex.Expression], bool]
) -> tuple[list[ex.Expression], list[ex.Expression]]:
    """Return the conjuncts to push and those to keep. One that can raise does not pass an earlier one."""
    pushed: list[ex.Expression] = []
    kept: list[ex.Expression] = []
    for conjunct in conjuncts:
        is_pushed = can_push(conjunct) and not (kept and can_raise(conjunct))
        (pushed if is_pushed else kept).append(conjunct)
    return pushed, kept


def _filter_projection(projection: lp.Project, conjuncts: Iterable[ex.Expression]) -> lp.LogicalPlan:
    """Compute each column only after the conjuncts that do not read it, which may guard it against errors."""
    plan = projection.child
    pending = {item.attribute.id: item for item in projection.items if isinstance(item, ex.Alias)}
    for conjunct in conjuncts:
        if items := [pending.pop(id_) for id_ in sorted(collect_attribute_ids(conjunct)) if id_ in pending]:
            plan = lp.Project(plan, (*plan.output, *items))
        plan = lp.Filter(plan, conjunct)
    return lp.Project(plan, tuple([pending.get(column.id, column) for column in projection.output]))


def _push_into_join(join: lp.Join, conjuncts: Sequence[ex.Expression]) -> Visit[_Conjuncts]:
    side_ids = get_output_ids(join.left), get_output_ids(join.right)
    kind = _narrow_outer_join(join.kind, conjuncts, side_ids)
    side_conjuncts: tuple[list[ex.Expression], ...] = ([], [])

    def distribute_predicates(
        predicates: Iterable[ex.Expression], sides: Sequence[int]
    ) -> list[ex.Expression]:
        remaining = []
        for predicate in predicates:
            ids = collect_attribute_ids(predicate)
            side = next((side for side in sides if ids <= side_ids[side]), None)
            if side is not None and is_deterministic(predicate):
                side_conjuncts[side].append(predicate)
                continue
            remaining.append(predicate)
            for side in sides:
                if implied := derive_implied_predicate(predicate, side_ids[side]):
                    side_conjuncts[side].append(implied)
        return remaining

    condition = distribute_predicates(factor_conjuncts(join.condition), _SIDES_FOR_CONDITION[kind])
    kept = distribute_predicates(conjuncts, _SIDES_FOR_FILTER[kind])
    if kind == "inner":
        condition, kept = condition + kept, []
    inferred = infer_predicates(join, [*condition, *side_conjuncts[_LEFT], *side_conjuncts[_RIGHT]])
    distribute_predicates(inferred, _SIDES_FOR_CONDITION[kind])
    left = yield join.left, _remove_duplicates(side_conjuncts[_LEFT])
    right = yield join.right, _remove_duplicates(side_conjuncts[_RIGHT])
    return add_filter(lp.Join(left, right, kind, build_and(*_remove_duplicates(condition)), join.mark), kept)


def _narrow_outer_join(
    kind: lp.JoinKind, conjuncts: Sequence[ex.Expression], side_ids: Sequence[frozenset[int]]
) -> lp.JoinKind:
    """Return the kind of join that omits the unmatched rows which `conjuncts` would remove."""
    if kind not in ("left", "right", "full"):
        return kind
    rejects_left, rejects_right = (any(rejects_nulls(p, ids) for p in conjuncts) for ids in side_ids)
    return _OUTER_KINDS[kind != "right" and not rejects_right, kind != "left" and not rejects_left]


def _remove_duplicates(conjuncts: Iterable[ex.Expression]) -> _Conjuncts:
    return tuple(dict.fromkeys(conjuncts))
