"""The lock file that elects one of several saves that want an output directory to themselves.

Safety does not depend on it, since saves also see each other's running markers. Without it, concurrent saves
would all fail.
"""

from collections.abc import Callable

from sparkish.storage.filesystem import FileSystem
from sparkish.storage.output_layout import LOCK_FILE, AppAttempt, SaveId, parse_save_id

_MAX_LOCK_ATTEMPTS = 4
_MAX_LOCK_BYTES = 4096


class OutputLock:
    """The lock of `directory`, as the save `save_id` uses it. The file contains the name of its holder."""

    def __init__(self, filesystem: FileSystem, directory: str, save_id: SaveId) -> None:
        self._filesystem = filesystem
        self._path = f"{directory}/{LOCK_FILE}"
        self._save_id = save_id

    def acquire(self, can_supersede: Callable[[AppAttempt | None], bool]) -> bool:
        """Create the lock, or replace that of a save that it can supersede. Return whether it succeeded."""
        for _ in range(_MAX_LOCK_ATTEMPTS):
            if self._filesystem.create_exclusive(self._path, self._save_id.name.encode()):
                return True
            holder_name = self._read_holder_name()
            if holder_name == self._save_id.name:
                # The client repeated a request that had succeeded.
                return True
            if holder_name is not None:
                holder = parse_save_id(holder_name)
                # An empty lock is still being written, or its writer was killed. A retry assumes the latter.
                is_abandoned = not holder_name and self._save_id.owner.attempt > 1
                if not (is_abandoned or can_supersede(holder.owner if holder else None)):
                    return False
                self._filesystem.remove_files([self._path])
        return False

    def is_lost(self) -> bool:
        """Return whether another save holds the lock, other than one by an earlier attempt of the app."""
        holder_name = self._read_holder_name()
        return bool(holder_name) and not self._is_own_or_earlier(holder_name)

    def release(self) -> None:
        if self._is_own_or_earlier(self._read_holder_name()):
            self._filesystem.remove_files([self._path])

    def _is_own_or_earlier(self, holder_name: str | None) -> bool:
        holder = parse_save_id(holder_name or "")
        return holder is not None and (holder == self._save_id or holder.owner.precedes(self._save_id.owner))

    def _read_holder_name(self) -> str | None:
        try:
            with self._filesystem.open(self._path) as stream:
                return stream.read(_MAX_LOCK_BYTES).decode(errors="replace")
        except FileNotFoundError:
            return None
