"""The version constant, decorators and utilities that third-party libraries import from `pyspark`."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

# The PySpark release whose API Sparkish implements: `sc.version` and `pyspark.__version__`.
SPARK_VERSION = "4.3.0"


def is_remote_only() -> bool:
    """Return False: this is not a Spark Connect client. Libraries check it before they use RDDs."""
    return False


def since(version: str | float) -> Callable[[F], F]:
    """Return a decorator that appends `versionadded:: version` to a function's docstring."""

    def add_version_note(function: F) -> F:
        function.__doc__ = f"{function.__doc__ or ''}\n\n.. versionadded:: {version}"
        return function

    return add_version_note


def keyword_only(method: Callable[..., Any]) -> Callable[..., Any]:
    """Make `method` reject positional arguments, and store its keyword arguments in `self._input_kwargs`."""

    @wraps(method)
    def call_with_keywords(self: Any, *args: Any, **kwargs: Any) -> Any:
        if args:
            raise TypeError(
                f"{method.__name__} takes only keyword arguments, and got {len(args)} positional."
            )
        self._input_kwargs = kwargs
        return method(self, **kwargs)

    return call_with_keywords


class PySparkReplacement:
    """The base of a class that replaces PySpark's class of the same name.

    A program that imported PySpark first still holds that class, which is then `_pyspark_class`. `isinstance`
    accepts an instance for either class, because it also consults `__class__`.
    """

    __slots__ = ()
    _pyspark_class: ClassVar[type | None] = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._pyspark_class or type(self)


class VersionUtils:
    """Parses Spark version strings."""

    @staticmethod
    def majorMinorVersion(sparkVersion: str) -> tuple[int, int]:
        """Return the major and minor numbers of `sparkVersion`."""
        match = re.match(r"(\d+)\.(\d+)(?:\.|$)", sparkVersion)
        if match is None:
            raise ValueError(f"sparkVersion is {sparkVersion!r}: expected a version such as 4.3.0")
        return int(match[1]), int(match[2])
