"""Gives new attribute ids to repeated subtrees, so that other rules can move expressions between scopes.

Afterwards an id is defined once, except that the children of a union may share ids with each other. A union
reads its children by position, so these cannot be confused, and a union of a plan with itself stays shared.
"""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import get_children, rewrite_expressions, substitute_attributes
from sparkish.sql.optimizer.plans import rename_output
from sparkish.sql.optimizer.recursion import Visit, replace_children, rewrite_top_down

# The fields that define attributes, by node class. They hold attributes or aliases.
_DEFINING_FIELDS: dict[type, tuple[str, ...]] = {
    lp.Scan: ("attributes",),
    lp.Union: ("attributes",),
    lp.MapBatches: ("attributes",),
    lp.Project: ("items",),
    lp.Window: ("items",),
    lp.Generate: ("items",),
    lp.Aggregate: ("keys", "aggregates", "grouping_id"),
    lp.Join: ("mark",),
}


class _Scope:
    """The ids that are already defined, and the new ids of the attributes of enclosing queries."""

    def __init__(self, defined_ids: set[int] | None, outer_ids: Mapping[int, int]) -> None:
        """If `defined_ids` is None, every id is replaced."""
        self.defined_ids = defined_ids
        self.outer_ids = outer_ids

    def enter_subquery(self, renames: Mapping[int, ex.Attribute]) -> "_Scope":
        return _Scope(self.defined_ids, {**self.outer_ids, **{old: new.id for old, new in renames.items()}})

    def define(self, attribute: ex.Attribute) -> ex.Attribute:
        if self.defined_ids is None or attribute.id in self.defined_ids:
            return ex.create_attribute(attribute.name, attribute.data_type, attribute.is_nullable)
        self.defined_ids.add(attribute.id)
        return attribute


def assign_unique_ids(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    return rename_output(_rewrite_plan(plan, _Scope(set(), {})), plan.output)


def copy_with_new_ids(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    """Return a copy of `plan` that shares no id with it. The two outputs correspond by position."""
    return _rewrite_plan(plan, _Scope(None, {}))


def _rewrite_plan(plan: lp.LogicalPlan, scope: _Scope) -> lp.LogicalPlan:
    return rewrite_top_down(plan, scope, _visit_node)


def _visit_node(plan: lp.LogicalPlan, scope: _Scope) -> Visit[_Scope]:
    if isinstance(plan, lp.Union):
        distinct_children = {}
        for child in plan.children:
            if child not in distinct_children:
                distinct_children[child] = yield child, scope
        return _redefine(replace_children(plan, [distinct_children[child] for child in plan.children]), scope)
    children = []
    renames: dict[int, ex.Attribute] = {}
    for child in get_children(plan):
        # A scope is equal only to itself, so a new one makes each occurrence of `child` a separate visit.
        child_scope = scope.enter_subquery(renames if isinstance(plan, lp.Join) and plan.is_lateral else {})
        children.append((yield child, child_scope))
        renames |= {old.id: new for old, new in zip(child.output, children[-1].output, strict=True)}
    return _redefine(_rename_inputs(replace_children(plan, children), renames, scope), scope)


def _rename_inputs(
    plan: lp.LogicalPlan, renames: Mapping[int, ex.Attribute], scope: _Scope
) -> lp.LogicalPlan:
    def rename_reference(part: ex.Expression) -> ex.Expression | None:
        match part:
            case ex.Attribute():
                new = renames.get(part.id, part)
                return part if new.id == part.id else replace(part, id=new.id)
            case ex.OuterReference():
                return replace(part, id=scope.outer_ids.get(part.id, part.id))
            case ex.Subquery():
                values = tuple(rewrite_expressions(value, rename_reference) for value in part.values)
                return replace(
                    part, plan=_rewrite_plan(part.plan, scope.enter_subquery(renames)), values=values
                )
        return None

    if isinstance(plan, lp.Project):
        # A renamed attribute stays a plain item, and does not become an alias with its old id.
        items = tuple([rewrite_expressions(item, rename_reference) for item in plan.items])
        return replace(plan, items=items)
    return rewrite_expressions(plan, rename_reference)


def _redefine(plan: lp.LogicalPlan, scope: _Scope) -> lp.LogicalPlan:
    """Return `plan` with a new id for each attribute that it defines, if its id is taken."""
    definitions: dict[int, ex.Attribute] = {}

    def define(part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple([define(item) for item in part])
        if isinstance(part, ex.Alias):
            return ex.Alias(part.expression, define_attribute(part.attribute))
        return part if part is None or isinstance(plan, lp.Project) else define_attribute(part)

    def define_attribute(attribute: ex.Attribute) -> ex.Attribute:
        if attribute.id not in definitions:
            definitions[attribute.id] = scope.define(attribute)
        return definitions[attribute.id]

    changes = {field: define(getattr(plan, field)) for field in _DEFINING_FIELDS.get(type(plan), ())}
    if isinstance(plan, lp.Scan) and plan.filters:
        changes["filters"] = tuple(substitute_attributes(part, definitions) for part in plan.filters)
    return replace(plan, **changes) if any(old != new.id for old, new in definitions.items()) else plan
