"""Measures the driver's commit time on S3, for one file count and several file sizes.

Run `python -m tests.bench.commit_time [FILE_COUNT [MIB_PER_FILE ...]]`. It starts SeaweedFS on loopback. The
peer commits as Hadoop's `FileOutputCommitter` does, by copying and deleting each object on the server.
"""

import os
import statistics
import sys
import time
from types import SimpleNamespace

from sparkish.storage.committer import OutputCommitter
from sparkish.storage.filesystem import resolve_url
from sparkish.storage.output_layout import AppAttempt
from tests.servers.seaweedfs import run_seaweedfs

REPETITION_COUNT = 3
BLOCK = os.urandom(1 << 20)


def measure_commits(filesystem, directory, file_count, mib_per_file):
    """Return the seconds of the commit, and of moving the same files by copying them."""
    committer = OutputCommitter(filesystem, directory, AppAttempt("benchmark", 1))
    committer.setup_job()
    tasks = [SimpleNamespace(partition=i, task_id=i, claim_commit=lambda: None) for i in range(file_count)]
    parts = [committer.write_part(task, "", [BLOCK] * mib_per_file) for task in tasks]
    start_time = time.perf_counter()
    files = committer.commit_job(parts)
    commit_end_time = time.perf_counter()
    filesystem.run_requests(lambda file: filesystem.move_file(file.path, f"{file.path}.moved"), files)
    copy_end_time = time.perf_counter()
    filesystem.remove_tree(directory, f"{directory}.removed")
    return commit_end_time - start_time, copy_end_time - commit_end_time


def main(file_count=16, *file_sizes):
    print(f"{'Files':>6} {'Total MiB':>10} {'Commit s':>9} {'Copy s':>8} {'Copy / commit':>14}")
    with run_seaweedfs() as server:
        filesystem, bucket = resolve_url(f"s3a://{server.create_bucket()}", server.conf)
        for mib_per_file in file_sizes or (1, 8, 64):
            samples = [
                measure_commits(filesystem, f"{bucket}/{mib_per_file}-{index}", file_count, mib_per_file)
                for index in range(REPETITION_COUNT)
            ]
            commit_seconds, copy_seconds = map(statistics.median, zip(*samples, strict=True))
            print(
                f"{file_count:6} {file_count * mib_per_file:10} {commit_seconds:9.3f} {copy_seconds:8.3f} "
                f"{copy_seconds / commit_seconds:14.1f}"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
