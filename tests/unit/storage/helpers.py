"""Input files, listings and saves for tests that use the storage layer without a context."""

import itertools
from types import SimpleNamespace

from sparkish.storage.committer import OutputCommitter
from sparkish.storage.filesystem import LocalFileSystem
from sparkish.storage.input_file import InputFile
from sparkish.storage.listing import InputLister

_task_ids = itertools.count()


def write_input_file(path, content):
    """Write `content` to `path`, and return the file as a listing would."""
    path.write_bytes(content)
    return InputFile(LocalFileSystem(), str(path), len(content))


def create_lister(conf=None, **options):
    """Return an `InputLister` for an app without node data."""
    return InputLister(conf or {}, None, lambda _: [], **options)


def create_task(partition, claim_commit=lambda: None):
    """Return a fake `TaskRuntime` with a new task id."""
    return SimpleNamespace(
        partition=partition, task_id=next(_task_ids), executor_id="1", host="node", claim_commit=claim_commit
    )


def run_save(directory, owner, parts, filesystem=None, overwrite=False, **options):
    """Commit `parts`, the bytes of each partition, to `directory`. Abort the save on an `OSError`."""
    mode = "overwrite" if overwrite else "create"
    committer = OutputCommitter(filesystem or LocalFileSystem(), str(directory), owner, mode, **options)
    try:
        committer.setup_job()
        committer.commit_job(
            [committer.write_part(create_task(index), "", [part]) for index, part in enumerate(parts)]
        )
    except OSError:
        committer.abort_job()
        raise
