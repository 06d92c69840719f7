"""A tree of joins as a set of inputs and predicates, which does not depend on the order of the joins."""

from typing import NamedTuple

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import split_conjuncts
from sparkish.sql.logical.traversal import can_raise, collect_attribute_ids, is_deterministic
from sparkish.sql.optimizer.predicates import get_equal_attributes

# A join beyond this many in one group starts a new group, which bounds the search time.
_MAX_JOIN_COUNT = 32
# The filters and column selections that may separate two joins of one group.
_MAX_SKIPPED_NODE_COUNT = 3
_ATTACHED_KINDS = ("left", "semi", "anti", "mark")


class _Predicate(NamedTuple):
    expression: ex.Expression
    # One bit for each relation that must have been joined before the predicate is evaluated.
    required: int


class Attachment(NamedTuple):
    """A join other than an inner one. It adds the relation `bit` to an input that has all of `required`."""

    join: lp.Join
    bit: int
    required: int


class Component(NamedTuple):
    """A plan that joins the relations in the bit set `relations`."""

    plan: lp.LogicalPlan
    relations: int


class JoinGraph:
    """The inputs and predicates of a group of joins."""

    def __init__(self, root: lp.Join) -> None:
        self.leaves: list[Component] = []
        self.attachments: list[Attachment] = []
        self.predicates: list[_Predicate] = []
        self.equalities: list[ex.Expression] = []
        # The relation that outputs each attribute.
        self.bits_by_id: dict[int, int] = {}
        self._attached_bits = 0
        self._join_count = 0
        self._add_plan(root)

    def _add_plan(self, plan: lp.LogicalPlan) -> int:
        """Add the relations of `plan`, and return their bits."""
        if not self._is_flattenable(plan):
            self.leaves.append(Component(plan, bit := self._add_relation(plan.output)))
            return bit
        if isinstance(plan, lp.UnaryPlan):
            relations = self._add_plan(plan.child)
            if isinstance(plan, lp.Filter):
                self._add_condition(plan.condition, relations)
            return relations
        assert isinstance(plan, lp.Join)
        self._join_count += 1
        relations = self._add_plan(plan.left)
        if plan.kind == "inner":
            relations |= self._add_plan(plan.right)
            self._add_condition(plan.condition, relations)
            return relations
        required = self._find_required_relations(plan.condition, relations)
        bit = self._add_relation(plan.output[len(plan.left.output) :])
        self._attached_bits |= bit
        self.attachments.append(Attachment(plan, bit, required))
        return relations | bit

    def _is_flattenable(self, plan: lp.LogicalPlan) -> bool:
        for _ in range(_MAX_SKIPPED_NODE_COUNT):
            if (isinstance(plan, lp.Filter) and is_deterministic(plan)) or (
                isinstance(plan, lp.Project) and all(isinstance(item, ex.Attribute) for item in plan.items)
            ):
                plan = plan.child
        return self._join_count < _MAX_JOIN_COUNT and is_reorderable(plan)

    def _add_relation(self, output: tuple[ex.Attribute, ...]) -> int:
        bit = 1 << (len(self.leaves) + len(self.attachments))
        self.bits_by_id.update((attribute.id, bit) for attribute in output)
        return bit

    def _add_condition(self, condition: ex.Expression, input_relations: int) -> None:
        for conjunct in split_conjuncts(condition):
            required = self._find_required_relations(conjunct, input_relations)
            if get_equal_attributes(conjunct) and not required & self._attached_bits:
                self.equalities.append(conjunct)
            else:
                self.predicates.append(_Predicate(conjunct, required))

    def _find_required_relations(self, predicate: ex.Expression, input_relations: int) -> int:
        # A predicate that can raise must not see rows that the joins written before it would have removed.
        if can_raise(predicate):
            return input_relations
        bits = {self.bits_by_id.get(id_, 0) for id_ in collect_attribute_ids(predicate)}
        return sum(bits) or input_relations


def is_reorderable(plan: lp.LogicalPlan) -> bool:
    return isinstance(plan, lp.Join) and plan.kind in ("inner", *_ATTACHED_KINDS) and is_deterministic(plan)
