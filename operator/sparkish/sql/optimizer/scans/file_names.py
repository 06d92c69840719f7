"""Replaces `InputFileName` with a column that the file scan adds.

As in Spark, the name is an empty string above a shuffle, and for rows that come from no file.
"""

from collections.abc import Callable

from msgspec.structs import replace

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.source import DataSource
from sparkish.sql.logical.traversal import (
    contains_class,
    get_children,
    rewrite_expressions,
    rewrite_plans,
)
from sparkish.sql.optimizer.plans import select_attributes
from sparkish.sql.optimizer.recursion import Visit, replace_children, rewrite_top_down
from sparkish.sql.types.constants import STRING

_NO_FILE_NAME = build_literal("", STRING)


def resolve_file_names(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    return rewrite_plans(plan, _FileNameResolver().resolve)


class _FileNameResolver:
    def __init__(self) -> None:
        # The columns that hold a file name.
        self._name_ids: set[int] = set()

    def resolve(self, plan: lp.LogicalPlan) -> lp.LogicalPlan:
        if not contains_class(plan, ex.InputFileName):
            return plan
        children = [rewrite_top_down(child, None, self._expose_name) for child in get_children(plan)]
        name = next(filter(None, map(self._find_name, children)), _NO_FILE_NAME)
        resolved = rewrite_expressions(
            replace_children(plan, children),
            lambda part: name if isinstance(part, ex.InputFileName) else None,
        )
        return select_attributes(resolved, plan.output)

    def _find_name(self, plan: lp.LogicalPlan) -> ex.Attribute | None:
        return next((attribute for attribute in plan.output if attribute.id in self._name_ids), None)

    def _create_name(self) -> ex.Attribute:
        attribute = ex.create_attribute("input_file_name", STRING, is_nullable=False)
        self._name_ids.add(attribute.id)
        return attribute

    def _expose_name(self, plan: lp.LogicalPlan, _: None) -> Visit[None]:
        """Return `plan` with a column for the file name, if its rows have one."""
        if self._find_name(plan):
            return plan
        match plan:
            case lp.Scan():
                return self._extend_scan(plan)
            case lp.Project():
                child = yield plan.child, None
                return lp.Project(child, (*plan.items, name)) if (name := self._find_name(child)) else plan
            case lp.Filter() | lp.Generate() | lp.BroadcastHint() | lp.Repartition(kind="coalesce"):
                return replace(plan, child=(yield plan.child, None))
            case lp.Join(kind="inner" | "left" | "semi" | "anti" | "mark"):
                left = yield plan.left, None
                if self._find_name(left) or plan.kind != "inner":
                    return replace(plan, left=left)
                return replace(plan, right=(yield plan.right, None))
            case lp.Union():
                children = []
                for child in plan.children:
                    extended = yield child, None
                    item = self._find_name(extended) or ex.create_alias(_NO_FILE_NAME, "input_file_name")
                    children.append(lp.Project(extended, (*child.output, item)))
                return lp.Union(tuple(children), (*plan.attributes, self._create_name()))
        return plan

    def _extend_scan(self, scan: lp.Scan) -> lp.Scan:
        append_column: Callable[[], DataSource] | None = getattr(scan.source, "append_file_name_column", None)
        if append_column is None:
            return scan
        source = append_column()
        column_indexes = (*scan.column_indexes, len(source.schema) - 1)
        return lp.Scan((*scan.attributes, self._create_name()), source, column_indexes, scan.filters)
