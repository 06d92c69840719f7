"""Removes the columns that nothing reads, from scans upwards."""

from collections.abc import Iterable

from msgspec.structs import replace

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import collect_attribute_ids, get_children
from sparkish.sql.optimizer.plans import get_output_ids, select_attributes
from sparkish.sql.optimizer.recursion import Visit, replace_children, rewrite_top_down

_Ids = frozenset[int]


def prune_columns(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    return select_attributes(rewrite_top_down(plan, get_output_ids(plan), _visit_node), plan.output)


def _visit_node(plan: lp.LogicalPlan, required_ids: _Ids) -> Visit[_Ids]:
    """Return a plan whose output includes those of `required_ids` that `plan` outputs."""
    match plan:
        case lp.Scan():
            return _prune_scan(plan, required_ids)
        case lp.Union():
            return (yield from _prune_union(plan, required_ids))
        case lp.MapBatches():
            child = yield plan.child, get_output_ids(plan.child)
            return replace(plan, child=select_attributes(child, plan.child.output))
        case lp.Shared():
            return replace(plan, child=(yield plan.child, get_output_ids(plan.child)))
        case lp.Join(mark=ex.Attribute(id=mark_id)) if mark_id not in required_ids:
            return (yield plan.left, required_ids)
        case lp.Window():
            if not (items := _select_aliases(plan.items, required_ids)):
                return (yield plan.child, required_ids)
            plan = replace(plan, items=items)
        case lp.Aggregate():
            plan, required_ids = (
                replace(plan, aggregates=_select_aliases(plan.aggregates, required_ids)),
                _Ids(),
            )
        case lp.Project():
            items_by_id = {
                attribute.id: item for attribute, item in zip(plan.output, plan.items, strict=True)
            }
            kept_items = tuple([item for id_, item in items_by_id.items() if id_ in required_ids])
            plan, required_ids = replace(plan, items=kept_items), _Ids()

    input_ids = required_ids | collect_attribute_ids(plan)
    children = []
    for child in get_children(plan):
        pruned = yield child, input_ids & get_output_ids(child)
        # Other operators may be preceded by an exchange, which must not carry unused columns.
        if not isinstance(plan, lp.Project | lp.Filter):
            pruned = select_attributes(pruned, [column for column in pruned.output if column.id in input_ids])
        children.append(pruned)
    return replace_children(plan, children)


def _select_aliases(items: Iterable[ex.Alias], ids: _Ids) -> tuple[ex.Alias, ...]:
    return tuple([item for item in items if item.attribute.id in ids])


def _prune_scan(scan: lp.Scan, required_ids: _Ids) -> lp.Scan:
    ids = required_ids | collect_attribute_ids(scan)
    indexes = [index for index, attribute in enumerate(scan.attributes) if attribute.id in ids]
    if len(indexes) == len(scan.attributes):
        return scan
    return replace(
        scan,
        attributes=tuple(scan.attributes[index] for index in indexes),
        column_indexes=tuple(scan.column_indexes[index] for index in indexes),
    )


def _prune_union(union: lp.Union, required_ids: _Ids) -> Visit[_Ids]:
    indexes = [index for index, attribute in enumerate(union.attributes) if attribute.id in required_ids]
    pruned_children = {}
    for child in dict.fromkeys(union.children):
        columns = [child.output[index] for index in indexes]
        pruned_children[child] = select_attributes(
            (yield child, _Ids(column.id for column in columns)), columns
        )
    children = tuple(pruned_children[child] for child in union.children)
    return lp.Union(children, tuple(union.attributes[index] for index in indexes))
