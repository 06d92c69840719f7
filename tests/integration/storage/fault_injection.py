"""Saves on any store, with a hook before each storage call, and the observations that tests make of them."""

import copy
import itertools
import posixpath
from pathlib import Path
from typing import NamedTuple

from sparkish.storage.committer import OutputCommitter
from sparkish.storage.filesystem import LocalFileSystem, resolve_url
from sparkish.storage.output_layout import AppAttempt
from tests.servers.azurite import DFS_HOST
from tests.unit.storage.helpers import create_lister, create_task

_LOCAL_OPERATIONS = (
    *("get_status", "list_directory", "open", "create_file", "create_exclusive"),
    *("make_directory", "move_file", "remove_files", "remove_tree", "remove_if_empty"),
)
_directory_indexes = itertools.count()


class Killed(BaseException):
    """Raised by every storage call of a process that counts as killed."""


class Fault:
    """A hook that runs `action` before the call with index `call_index`, and with `is_repeated` all later."""

    def __init__(self, call_index, action, is_repeated=False):
        self._remaining_calls = call_index
        self._action = action
        self._is_repeated = is_repeated

    @property
    def was_injected(self):
        return self._remaining_calls < 0

    def __call__(self):
        self._remaining_calls -= 1
        if self._remaining_calls == -1 or (self.was_injected and self._is_repeated):
            self._action()


def create_kill(call_index):
    def raise_killed():
        raise Killed

    return Fault(call_index, raise_killed, is_repeated=True)


def add_hook(filesystem, hook):
    """Return a copy of `filesystem` that makes one call at a time, and runs `hook` before each."""

    class HookedLocalFileSystem(LocalFileSystem):
        def __getattribute__(self, name):
            if name in _LOCAL_OPERATIONS:
                hook()
            return super().__getattribute__(name)

        def list_directory(self, directory, prefix=""):
            return filesystem.list_directory(directory, prefix)

        def remove_files(self, paths):
            for index, path in enumerate(paths):
                if index:
                    hook()
                filesystem.remove_files([path])

    class HookedRemoteFileSystem(type(filesystem)):
        run_requests = LocalFileSystem.run_requests

        @property
        def client(self):
            hook()
            return filesystem.client

    hooked = copy.copy(filesystem)
    hooked.__class__ = HookedRemoteFileSystem if filesystem.object_store else HookedLocalFileSystem
    return hooked


class Store(NamedTuple):
    """A local directory or a bucket. `server` is None for the former."""

    name: str
    url: str
    conf: dict
    server: object = None
    bucket: str = ""

    def create_output(self):
        if self.name == "gcs":
            # Each listing of the emulator takes time in proportion to the size of the bucket.
            bucket = self.server.create_bucket()
            return Output(self._replace(url=f"gs://{bucket}", bucket=bucket), "out")
        return Output(self, f"out{next(_directory_indexes)}")


def create_store(request, name):
    if name == "local":
        return Store(name, str(request.getfixturevalue("tmp_path")), {})
    server = request.getfixturevalue(f"{name}_server")
    bucket = request.getfixturevalue("azure_container" if name == "azure" else f"{name}_bucket")
    url = {"s3": f"s3a://{bucket}", "gcs": f"gs://{bucket}", "azure": f"abfss://{bucket}@{DFS_HOST}"}[name]
    return Store(name, url, server.conf, server, bucket)


class Output:
    """An output directory. Its content is a list of `(partition directory, bytes)`, one for each file."""

    def __init__(self, store, name):
        self.store, self.name, self.url = store, name, f"{store.url}/{name}"
        self.filesystem, self.directory = resolve_url(self.url, store.conf)

    def create_committer(self, owner, mode, is_table, hook=None, **options):
        filesystem = add_hook(self.filesystem, hook) if hook else self.filesystem
        return OutputCommitter(
            filesystem, self.directory, AppAttempt(*owner), mode, is_table=is_table, **options
        )

    def save(self, owner, mode, content, hook=None, **options):
        """Save `content`, as a table if its files have partition directories."""
        committer = self.create_committer(owner, mode, bool(content[0][0]), hook, **options)
        with committer.abort_on_error():
            committer.setup_job()
            committer.commit_job(stage_files(committer, content))

    def read(self, suffix=""):
        """Return the sorted content that a reader finds, or the text of its error."""
        try:
            files = create_lister(self.store.conf).list_files(self.url + suffix, "recurse")
        except OSError as error:
            return "missing" if isinstance(error, FileNotFoundError) else str(error)
        content = []
        for file in files:
            with file.open() as stream:
                content.append((posixpath.dirname(file.path)[len(self.directory) + 1 :], stream.read()))
        return sorted(content)

    def read_raw_files(self):
        """Return the bytes of every file by its relative path, as another program finds them."""
        server, bucket = self.store.server, self.store.bucket
        if server is None:
            paths = [path for path in Path(self.directory).rglob("*") if path.is_file()]
            return {str(path.relative_to(self.directory)): path.read_bytes() for path in paths}
        keys = server.list_keys(bucket, f"{self.name}/")
        return {key.partition("/")[2]: server.read_object(bucket, key) for key in keys}

    def list_open_uploads(self):
        if self.store.name != "s3":
            return []
        client = self.store.server.client
        page = client.list_multipart_uploads(Bucket=self.store.bucket, Prefix=f"{self.name}/")
        return [upload["Key"] for upload in page.get("Uploads", ())]

    def assert_clean(self, expected_content):
        """Assert that any program finds only `expected_content` and `_SUCCESS`, and no upload is open."""
        files = self.read_raw_files()
        assert files.pop("_SUCCESS", None) is not None
        assert sorted((posixpath.dirname(path), data) for path, data in files.items()) == sorted(
            expected_content
        )
        assert self.list_open_uploads() == []
        if self.store.server is None:
            assert not list(Path(self.directory).glob("_temporary*"))


def stage_files(committer, content):
    """Run one task for each file of `content`."""
    parts = []
    for index, (partition, data) in enumerate(content):
        task = create_task(index)
        if partition:
            committer.check_task(task)
            parts.append(
                committer.stage_file(task, f"{partition}/part-{index:05}-{committer.job_id}", [data])
            )
            committer.commit_task(task)
        else:
            parts.append(committer.write_part(task, "", [data]))
    return parts
