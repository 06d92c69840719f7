"""The commit protocol, with a failure, a concurrent save or a later attempt injected at each operation."""

import itertools
import json
import os
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from sparkish.compute.runtime import TaskInterrupt
from sparkish.errors import OutputError
from sparkish.storage.committer import OutputCommitter
from sparkish.storage.filesystem import LocalFileSystem
from sparkish.storage.output_layout import AppAttempt
from tests.unit.storage.helpers import create_lister, create_task, run_save


def read_tree(directory):
    """Return the bytes of each file below `directory`, and False for each directory, by relative path."""
    return {
        str(path.relative_to(directory)): path.is_file() and path.read_bytes()
        for path in directory.rglob("*")
    }


def build_expected_tree(attempt, parts, app="app"):
    """Return the `read_tree` of a committed output with `parts`."""
    sizes = [len(part) for part in parts]
    marker = json.dumps({"version": 1, "app": app, "attempt": attempt, "part_sizes": sizes}).encode()
    return {"_SUCCESS": marker} | {f"part-{index:05}": part for index, part in enumerate(parts)}


class FaultInjectingFileSystem(LocalFileSystem):
    """Calls `inject_fault` once, before the operation with index `fault_index`."""

    def __init__(self, fault_index, inject_fault):
        super().__init__()
        self._operation_indexes = itertools.count()
        self._fault_index = fault_index
        self._inject_fault = inject_fault
        self.was_injected = False

    def __getattribute__(self, name):
        is_operation = is_public_method(name) and name != "get_url"
        if is_operation and next(self._operation_indexes) == self._fault_index:
            self.was_injected = True
            self._inject_fault()
        return super().__getattribute__(name)


def is_public_method(name):
    return not name.startswith("_") and callable(vars(LocalFileSystem).get(name))


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def test_only_the_committed_attempt_of_a_task_is_published(output_directory):
    def deny_commit():
        raise TaskInterrupt

    committer = OutputCommitter(LocalFileSystem(), str(output_directory), AppAttempt("app", 1))
    committer.setup_job()
    committer.write_part(create_task(0), "", [b"unreported"])
    with pytest.raises(TaskInterrupt):
        committer.write_part(create_task(0, deny_commit), "", [b"denied"])
    committed_part = committer.write_part(create_task(0), "", [b"a", b"b"])
    assert {path.name[:10] for path in output_directory.iterdir()} == {"_temporary"}
    committer.commit_job([committed_part])
    assert read_tree(output_directory) == build_expected_tree(1, [b"ab"])


@pytest.mark.parametrize(
    "owner", [AppAttempt("other", 1), AppAttempt("other", 3), AppAttempt("app", 1), AppAttempt("app", 2)]
)
def test_existing_output_is_rejected_unless_an_earlier_attempt_wrote_it(output_directory, owner):
    run_save(output_directory, AppAttempt("app", 2), [b"a"])
    with pytest.raises(FileExistsError, match="already exists"):
        run_save(output_directory, owner, [b"b"])
    assert read_tree(output_directory) == build_expected_tree(2, [b"a"])


@pytest.mark.parametrize("names", [["part-00000"], ["part-00000", "_SUCCESS"], ["_temporary"], ["notes"]])
def test_a_retry_keeps_files_without_an_owner_marker(output_directory, names):
    output_directory.mkdir()
    for name in names:
        (output_directory / name).write_bytes(b"")
    with pytest.raises(FileExistsError):
        run_save(output_directory, AppAttempt("app", 2), [b"b"])
    assert read_tree(output_directory) == dict.fromkeys(names, b"")


def test_a_task_writes_nothing_without_the_staging_marker(output_directory):
    with pytest.raises(OutputError, match="volume that all pods mount, or to S3"):
        OutputCommitter(LocalFileSystem(), str(output_directory), AppAttempt("app", 1)).write_part(
            create_task(0), "", [b"a"]
        )
    assert not output_directory.exists()


@pytest.mark.parametrize("has_earlier_output", [False, True])
def test_a_driver_that_is_superseded_at_any_step_cannot_change_the_new_output(tmp_path, has_earlier_output):
    for step in itertools.count():
        output_directory = tmp_path / str(step)
        if has_earlier_output:
            run_save(output_directory, AppAttempt("app", 1), [b"oldest"] * 3)
        filesystem = FaultInjectingFileSystem(
            step,
            lambda output_directory=output_directory: run_save(
                output_directory, AppAttempt("app", 3), [b"new"] * 2
            ),
        )
        with suppress(OSError):
            run_save(output_directory, AppAttempt("app", 2), [b"old"], filesystem)
        if not filesystem.was_injected:
            break
        assert read_tree(output_directory) == build_expected_tree(3, [b"new"] * 2), step
    assert step > 8


def test_two_apps_that_race_for_a_directory_never_mix_their_output(tmp_path):
    def try_save(output_directory, app, filesystem=None):
        with suppress(FileExistsError):
            run_save(output_directory, AppAttempt(app, 1), [app.encode()], filesystem)
            winners.append(app)

    for step in itertools.count():
        output_directory, winners = tmp_path / str(step), []
        filesystem = FaultInjectingFileSystem(
            step, lambda output_directory=output_directory: try_save(output_directory, "b")
        )
        try_save(output_directory, "a", filesystem)
        (winner,) = winners
        assert read_tree(output_directory) == build_expected_tree(1, [winner.encode()], winner), step
        if not filesystem.was_injected:
            break


def raise_io_error():
    raise OSError("injected I/O error")


def read_parts(directory):
    files = create_lister().list_files(str(directory))
    return [(directory / os.path.basename(file.path)).read_bytes() for file in files]


def test_a_save_that_fails_at_any_step_leaves_all_or_nothing(tmp_path):
    for step in itertools.count():
        output_directory, filesystem = tmp_path / str(step), FaultInjectingFileSystem(step, raise_io_error)
        try:
            run_save(output_directory, AppAttempt("app", 1), [b"a", b"b"], filesystem)
        except OSError:
            assert not output_directory.exists(), step
        else:
            assert read_tree(output_directory).items() >= build_expected_tree(1, [b"a", b"b"]).items(), step
        if not filesystem.was_injected:
            break


def run_interleaved(functions, seed):
    """Call each function with a file system, on its own thread, and return their exceptions.

    One file system operation runs at a time, in an order that `seed` determines.
    """
    rng = random.Random(seed)
    semaphores = [threading.Semaphore(0) for _ in functions]
    live_semaphores = list(semaphores)

    def run_function(function, semaphore):
        class InterleavedFileSystem(LocalFileSystem):
            def __getattribute__(self, name):
                if is_public_method(name):
                    rng.choice(live_semaphores).release()
                    semaphore.acquire()
                return super().__getattribute__(name)

        semaphore.acquire()
        try:
            return function(InterleavedFileSystem())
        finally:
            live_semaphores.remove(semaphore)
            if live_semaphores:
                rng.choice(live_semaphores).release()

    with ThreadPoolExecutor(len(functions)) as pool:
        futures = [pool.submit(run_function, *pair) for pair in zip(functions, semaphores, strict=True)]
        semaphores[0].release()
    return [future.exception() for future in futures]


def test_exactly_one_of_several_concurrent_saves_succeeds(tmp_path):
    apps = ["a", "b", "c"]
    for seed in range(100):
        output_directory = tmp_path / str(seed)
        errors = run_interleaved(
            [partial(run_save, output_directory, AppAttempt(app, 1), [app.encode()]) for app in apps], seed
        )
        (winner,) = (app for app, error in zip(apps, errors, strict=True) if error is None)
        assert [type(error) for error in errors if error] == [FileExistsError] * 2, seed
        assert read_tree(output_directory) == build_expected_tree(1, [winner.encode()], winner), seed


def test_concurrent_overwrites_leave_the_output_of_one_that_succeeded(tmp_path):
    apps = ["a", "b"]
    for seed in range(100):
        output_directory = tmp_path / str(seed)
        run_save(output_directory, AppAttempt("old", 1), [b"old"] * 3)
        saves = [
            partial(run_save, output_directory, AppAttempt(app, 1), [app.encode()] * 2, overwrite=True)
            for app in apps
        ]
        errors = run_interleaved(saves, seed)
        winners = [app for app, error in zip(apps, errors, strict=True) if error is None]
        assert read_tree(output_directory) in [
            build_expected_tree(1, [app.encode()] * 2, app) for app in winners
        ], seed


def test_an_overwrite_replaces_saved_output_and_keeps_other_files(output_directory):
    run_save(output_directory, AppAttempt("old", 1), [b"old"] * 3)
    for name in ("notes", "part-list.csv", ".part-00000.crc", "part-00000-abc.c000.txt", "part-r-00000"):
        (output_directory / name).write_bytes(b"x")
    run_save(output_directory, AppAttempt("app", 1), [b"new"], overwrite=True)
    assert read_tree(output_directory) == build_expected_tree(1, [b"new"]) | {
        "notes": b"x",
        "part-list.csv": b"x",
    }


def test_an_overwrite_that_fails_at_any_step_leaves_the_old_output(tmp_path):
    for step in itertools.count():
        output_directory, filesystem = tmp_path / str(step), FaultInjectingFileSystem(step, raise_io_error)
        run_save(output_directory, AppAttempt("old", 1), [b"old"] * 3)
        try:
            run_save(output_directory, AppAttempt("app", 1), [b"new"] * 2, filesystem, overwrite=True)
        except OSError:
            assert read_tree(output_directory) == build_expected_tree(1, [b"old"] * 3, "old"), step
        else:
            assert read_parts(output_directory) == [b"new"] * 2, step
        if not filesystem.was_injected:
            break
    assert step > 20


def test_an_overwrite_that_is_killed_at_any_step_loses_nothing_and_can_be_repeated(tmp_path):
    for step in itertools.count():
        # `run_save` does not abort on SystemExit.
        output_directory, filesystem = tmp_path / str(step), FaultInjectingFileSystem(step, sys.exit)
        run_save(output_directory, AppAttempt("old", 1), [b"old"] * 3)
        with suppress(SystemExit):
            run_save(output_directory, AppAttempt("killed", 1), [b"new"] * 2, filesystem, overwrite=True)
        try:
            assert read_parts(output_directory) in ([b"old"] * 3, [b"new"] * 2), step
        except OSError as error:
            assert "is incomplete" in str(error)
            assert list(read_tree(output_directory).values()).count(b"old") == 3, step
        run_save(output_directory, AppAttempt("app", 1), [b"last"], overwrite=True)
        assert read_tree(output_directory) == build_expected_tree(1, [b"last"]), step
        if not filesystem.was_injected:
            break


def test_an_earlier_attempt_never_overwrites_a_later_one(tmp_path):
    for step in itertools.count():
        output_directory = tmp_path / str(step)
        run_save(output_directory, AppAttempt("old", 1), [b"old"] * 3)
        filesystem = FaultInjectingFileSystem(
            step, partial(run_save, output_directory, AppAttempt("app", 2), [b"later"], overwrite=True)
        )
        with suppress(OSError):
            run_save(output_directory, AppAttempt("app", 1), [b"earlier"] * 2, filesystem, overwrite=True)
        if not filesystem.was_injected:
            break
        assert read_tree(output_directory) == build_expected_tree(2, [b"later"]), step


def test_a_staged_part_that_was_truncated_is_not_committed(output_directory):
    committer = OutputCommitter(LocalFileSystem(), str(output_directory), AppAttempt("app", 1))
    committer.setup_job()
    part = committer.write_part(create_task(0), "", [b"a\nb\n"])
    next(output_directory.glob("*/part-*")).write_bytes(b"a\n")
    with pytest.raises(OutputError, match="part-00000 no longer has the 4 bytes"):
        committer.commit_job([part])


def test_a_missing_part_logs_a_warning_unless_it_was_empty_or_renamed(output_directory, caplog):
    run_save(output_directory, AppAttempt("app", 1), [b"a", b"", b"c"])
    (output_directory / "part-00001").unlink()
    (output_directory / "part-00002").rename(output_directory / "result.csv")
    assert read_parts(output_directory) == [b"a", b"c"]
    assert not caplog.messages
    (output_directory / "result.csv").unlink()
    assert read_parts(output_directory) == [b"a"]
    assert "out/part-00002 is missing" in caplog.text
    (output_directory / "_SUCCESS").write_text('{"version": 1, "app": "app", "attempt": 1}')
    assert read_parts(output_directory) == [b"a"]
