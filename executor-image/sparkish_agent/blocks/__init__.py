"""An executor's files: cached partitions, shuffle outputs, blobs, added files and node-local input.

`block_manager`, `block_service`, `disk_budget`, `downloader` and `node_listing` run in the agent. The readers
and writers in the other modules run in the workers.
"""
