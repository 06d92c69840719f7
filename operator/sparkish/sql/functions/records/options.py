"""The options of a reader, a writer or a function, whose names are case-insensitive."""

from collections.abc import Collection, Mapping

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import EvaluationError


class Options:
    """Typed access to options. As in Spark, a name that no format defines has no effect."""

    def __init__(self, values: Mapping[str, object]) -> None:
        self._values = {name.lower(): str(value) for name, value in values.items() if value is not None}

    def get_names(self) -> list[str]:
        """Return the lowercase names of the options that are set."""
        return list(self._values)

    def find(self, *names: str) -> str | None:
        """Return the value of the first of the synonyms `names` that is set."""
        return next((self._values[name.lower()] for name in names if name.lower() in self._values), None)

    def get_string(self, name: str, default: str) -> str:
        return self._values.get(name.lower(), default)

    def get_boolean(self, name: str, default: bool) -> bool:
        return self.get_choice(name, ("true", "false"), str(default)) == "true"

    def get_integer(self, name: str, default: int) -> int:
        try:
            return int(self.get_string(name, str(default)))
        except ValueError:
            raise self.build_error(name, "an integer") from None

    def get_choice(self, name: str, choices: Collection[str], default: str) -> str:
        """Return the lowercase value, which must be among the lowercase `choices`."""
        value = self.get_string(name, default).lower()
        if value not in choices:
            raise self.build_error(name, f"one of {', '.join(choices)}", value)
        return value

    def get_character(self, name: str, default: str) -> str:
        """Return one character, or an empty string if the option disables it."""
        value = self.get_string(name, default)
        if len(value) > 1:
            raise self.build_error(name, "at most one character")
        return value.strip("\0")

    def reject_unsupported(self, accepted_values: Mapping[str, Collection[str]]) -> None:
        """Raise for an option in `accepted_values`, unless its lowercase value is listed there."""
        for name, accepted in accepted_values.items():
            value = self.find(name)
            if value is not None and value.lower() not in accepted:
                raise UnsupportedError(f"The option {name}={value} is not supported.")

    def build_error(self, name: str, expected: str, value: str | None = None) -> EvaluationError:
        actual = self.find(name) if value is None else value
        return EvaluationError(
            "INVALID_OPTION_VALUE", f"The option {name} must be {expected}, not {actual!r}."
        )
