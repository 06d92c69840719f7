"""The per-thread properties of jobs: scheduler pool, job group, tags, custom keys."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sparkish.model.lineage import TAGS_PROPERTY


class LocalProperties(threading.local):
    """The calling thread's local properties. A new thread starts with none.

    `values` is replaced and never mutated, so jobs and other threads can share it without copying.
    """

    values: Mapping[str, str] = {}

    def set_property(self, key: str, value: str | None) -> None:
        """Set `key` to `value`, or remove `key` if `value` is None."""
        if not isinstance(key, str) or not isinstance(value, str | None):
            raise TypeError(f"A local property's key and value must be str, not {key!r} and {value!r}.")
        other_values = {name: text for name, text in self.values.items() if name != key}
        self.values = other_values if value is None else {**other_values, key: value}

    def get_tags(self) -> set[str]:
        return set(filter(None, self.values.get(TAGS_PROPERTY, "").split(",")))

    def set_tags(self, tags: set[str]) -> None:
        self.set_property(TAGS_PROPERTY, ",".join(sorted(tags)) or None)

    @contextmanager
    def override_values(self, values: Mapping[str, str]) -> Iterator[None]:
        """Replace all properties with `values` for the duration of the block."""
        previous_values, self.values = self.values, values
        try:
            yield
        finally:
            self.values = previous_values


def validate_job_tag(tag: str) -> str:
    """Return `tag`, after checking that it can be stored in the comma-separated tags property."""
    if not isinstance(tag, str) or not tag or "," in tag:
        raise ValueError(f"A job tag must be a non-empty str without commas, not {tag!r}.")
    return tag
