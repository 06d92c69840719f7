"""`SparkConf`: the settings that a context starts with."""

from collections.abc import Iterable
from typing import Any, Self, overload

from sparkish.errors import UnsupportedError
from sparkish.settings.context import redact_value
from sparkish.settings.defaults import load_defaults
from sparkish.settings.launch_context import launch_context
from sparkish.settings.runtime import EXECUTOR_ENV_PREFIX

# Written by `SparkContext.setSystemProperty`.
system_properties: dict[str, str] = {}


class SparkConf:
    """A mapping of string keys to string values, validated when a context starts. Setters return `self`."""

    def __init__(self, loadDefaults: bool = True, _jvm: Any = None, _jconf: Any = None) -> None:
        """Load the defaults, unless `loadDefaults` is false.

        In increasing precedence: `spark-defaults.conf`, the app's `sparkConf` or `--conf`, system properties.
        """
        if _jvm is not None or _jconf is not None:
            raise UnsupportedError("There is no JVM to take settings from. Use SparkConf().setAll(pairs).")
        self._values: dict[str, str] = {}
        if loadDefaults:
            self.setAll(load_defaults().items())
            self.setAll(launch_context.conf.items())
            self.setAll(pair for pair in system_properties.items() if pair[0].startswith("spark."))

    def set(self, key: str, value: Any) -> Self:
        """Set `key` to `str(value)`."""
        if not isinstance(key, str):
            raise TypeError(f"A setting's key must be a str, not {key!r}.")
        self._values[key] = str(value)
        return self

    def setIfMissing(self, key: str, value: Any) -> Self:
        return self if self.contains(key) else self.set(key, value)

    def setAll(self, pairs: Iterable[tuple[str, Any]]) -> Self:
        for key, value in pairs:
            self.set(key, value)
        return self

    def setMaster(self, value: str) -> Self:
        return self.set("spark.master", value)

    def setAppName(self, value: str) -> Self:
        return self.set("spark.app.name", value)

    def setSparkHome(self, value: str) -> Self:
        return self.set("spark.home", value)

    def setExecutorEnv(
        self, key: str | None = None, value: Any = None, pairs: Iterable[tuple[str, Any]] | None = None
    ) -> Self:
        """Set the tasks' environment variable `key` to `value`, or several variables from `pairs`."""
        if key is not None and pairs is None:
            return self.set(EXECUTOR_ENV_PREFIX + key, value)
        if key is None and pairs is not None:
            return self.setAll((EXECUTOR_ENV_PREFIX + name, text) for name, text in pairs)
        raise RuntimeError("Pass either a key and a value, or a list of pairs.")

    @overload
    def get(self, key: str, defaultValue: None = None) -> str | None: ...

    @overload
    def get(self, key: str, defaultValue: str) -> str: ...

    def get(self, key: str, defaultValue: str | None = None) -> str | None:
        return self._values.get(key, defaultValue)

    def getAll(self) -> list[tuple[str, str]]:
        return list(self._values.items())

    def contains(self, key: str) -> bool:
        return key in self._values

    def toDebugString(self) -> str:
        """Return one `key=value` line per setting, with secrets redacted."""
        return "\n".join(
            f"{key}={redact_value(key, value, self._values)}" for key, value in sorted(self._values.items())
        )
