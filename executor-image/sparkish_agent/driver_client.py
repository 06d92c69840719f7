"""A worker's blocking requests to its agent, which responds itself or forwards them to the driver."""

import threading
from typing import Any

from sparkish.model.blocks import CacheBlock
from sparkish.wire.executor_protocol import (
    CommitCachedBlock,
    DriverRequest,
    FetchBlob,
    GetBarrierHosts,
    GetTaskSet,
    LocateCachedBlock,
    LocateNodeDataServer,
    LocateShuffleBlocks,
    Peer,
    RequestBarrierSync,
    RequestCommitPermission,
    ReserveSpace,
    Response,
    TaskSetDetails,
    ToWorker,
)
from sparkish.wire.transport.blocking import BlockingChannel

# One map output's range for a reducer: (map partition, executor id, task id, offset, size)
ShuffleBlock = tuple[int, str, int, int, int]


class DriverClient:
    """Sends one request at a time on the worker's `channel`, and caches the locations of shuffle blocks."""

    def __init__(self, channel: BlockingChannel[ToWorker], worker_id: int) -> None:
        self._channel = channel
        self._worker_id = worker_id
        # A task may read its input from another thread, as `pipe` does.
        self._lock = threading.Lock()
        # By executor id, from the responses to `LocateShuffleBlocks`.
        self._peers: dict[str, Peer] = {}
        # By shuffle id: the first reducer in the driver's last response, and the blocks from that one on.
        self._shuffle_locations: dict[int, tuple[int, list[list[ShuffleBlock]]]] = {}

    def clear_shuffle_locations(self) -> None:
        self._shuffle_locations.clear()

    def get_task_set(self, task_set_id: int) -> TaskSetDetails:
        """Return the task set, with the changes since this worker's last call."""
        details = self._send_request(GetTaskSet(self._worker_id, task_set_id))
        assert isinstance(details, TaskSetDetails)
        return details

    def get_peer(self, executor_id: str) -> Peer:
        """Return the address of an executor that `locate_shuffle_blocks` named."""
        if executor_id not in self._peers:
            raise ConnectionError("the driver has no address for it")
        return self._peers[executor_id]

    def locate_shuffle_blocks(
        self, shuffle_id: int, reducer: int, refresh: bool = False
    ) -> list[ShuffleBlock] | None:
        """Return the blocks of `reducer` in map order, or None if a map output is lost.

        A response covers the following reducers too. `refresh` bypasses the cached one.
        """
        first_reducer, blocks_by_reducer = self._shuffle_locations.get(shuffle_id, (0, []))
        if refresh or not 0 <= reducer - first_reducer < len(blocks_by_reducer):
            located_blocks, peers = self._request_value(
                LocateShuffleBlocks(self._worker_id, shuffle_id, reducer)
            )
            self._peers.update({executor_id: Peer(*peer) for executor_id, peer in peers.items()})
            first_reducer, blocks_by_reducer = reducer, located_blocks or []
            self._shuffle_locations[shuffle_id] = first_reducer, blocks_by_reducer
        return blocks_by_reducer[reducer - first_reducer] if blocks_by_reducer else None

    def locate_cached_block(self, block: CacheBlock) -> tuple[str, Peer] | None:
        """Return the id and the address of the executor that has `block`, or None if none has."""
        location = self._request_value(LocateCachedBlock(self._worker_id, *block))
        return (location[0], Peer(*location[1])) if location else None

    def commit_cached_block(
        self,
        task_id: int,
        block: CacheBlock,
        temp_name: str,
        is_pinned: bool,
        unreadable_location: str | None,
    ) -> bool:
        """Offer the temporary file `temp_name` as `block`. Return whether it was published."""
        request = CommitCachedBlock(
            self._worker_id, task_id, block, temp_name, is_pinned, unreadable_location
        )
        return bool(self._request_value(request))

    def reserve_space(
        self, task_id: int, used_bytes: int, requested_bytes: int, cache_id: int | None
    ) -> bool:
        """Call `BlockManager.reserve_space` in the agent, with the task as the owner."""
        return bool(
            self._request_value(ReserveSpace(self._worker_id, task_id, used_bytes, requested_bytes, cache_id))
        )

    def fetch_blob(self, blob: str) -> None:
        """Wait until the executor has a copy of `blob`. Raise `OSError` if the download fails."""
        if error := self._request_value(FetchBlob(self._worker_id, blob)):
            raise OSError(*error)

    def locate_node_data_server(self, host: str) -> Peer | None:
        peer = self._request_value(LocateNodeDataServer(self._worker_id, host))
        return Peer(*peer) if peer else None

    def request_commit_permission(self, task_id: int) -> bool:
        return bool(self._request_value(RequestCommitPermission(self._worker_id, task_id)))

    def wait_at_barrier(self, task_id: int, message: str) -> list[str]:
        """Wait for all tasks of the barrier stage, and return their messages by partition."""
        return list(self._request_value(RequestBarrierSync(self._worker_id, task_id, message)))

    def get_barrier_hosts(self, task_set_id: int) -> list[str] | None:
        hosts: list[str] | None = self._request_value(GetBarrierHosts(self._worker_id, task_set_id))
        return hosts

    def _request_value(self, request: DriverRequest | ReserveSpace | FetchBlob) -> Any:
        response = self._send_request(request)
        assert isinstance(response, Response)
        return response.value

    def _send_request(self, request: object) -> ToWorker:
        with self._lock:
            self._channel.send(request)
            return self._channel.receive_message()
