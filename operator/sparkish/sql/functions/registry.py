"""The table of built-in functions. A name that is not in it is never passed to DuckDB."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from sparkish.sql.logical.expressions import Expression

if TYPE_CHECKING:
    from sparkish.sql.functions.call_site import CallSite

# The result of an `aggregate` or `window` function contains `AggregateCall`s; a `window` one requires `OVER`.
FunctionKind = Literal["scalar", "aggregate", "window", "generator"]


class Generator(Expression, frozen=True):
    """The result of a generator function, which the analyzer turns into a `Generate` node.

    Each of `arrays` gives one output column, which has the default name at the same index in `names`.
    """

    arrays: tuple[Expression, ...]
    names: tuple[str, ...]
    is_outer: bool = False


Resolver = Callable[["CallSite"], Expression]
_ResolverT = TypeVar("_ResolverT", bound=Resolver)


class FunctionEntry(NamedTuple):
    kind: FunctionKind
    resolve: Resolver
    min_argument_count: int
    # None if there is no maximum.
    max_argument_count: int | None
    # The names that accept named arguments, by position.
    parameter_names: Sequence[str]
    # The values of the string parameters that a call can skip by naming a later one.
    parameter_defaults: Mapping[str, str]


FUNCTIONS: dict[str, FunctionEntry] = {}


def register(
    *names: str,
    arity: int | tuple[int, int | None],
    kind: FunctionKind = "scalar",
    parameter_names: Sequence[str] = (),
    parameter_defaults: Mapping[str, str] | None = None,
) -> Callable[[_ResolverT], _ResolverT]:
    """Register the decorated resolver under the lowercase `names`. `arity` is a count or inclusive range."""
    min_count, max_count = (arity, arity) if isinstance(arity, int) else arity

    def add_entries(resolver: _ResolverT) -> _ResolverT:
        for name in names:
            assert name not in FUNCTIONS, name
            FUNCTIONS[name] = FunctionEntry(
                kind, resolver, min_count, max_count, parameter_names, parameter_defaults or {}
            )
        return resolver

    return add_entries
