"""Each kind of save on each store, with a kill, an error or a later attempt at every storage call."""

import itertools
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import pytest

from tests.integration.storage.fault_injection import Fault, Killed, create_kill, create_store, stage_files

OLD_PARTS = [("", b"old 0"), ("", b"old 1"), ("", b"old 2")]
NEW_PARTS = [("", b"new 0"), ("", b"new 1")]
OLD_TABLE = [("k=1", b"old 1"), ("k=2", b"old 2")]
NEW_TABLE = [("k=2", b"new 2"), ("k=3 %#é/j=1", b"new 3")]


class Scenario(NamedTuple):
    """A save of `new` by attempt 2 of an app, over `old` by `old_owner`. Attempt 3 saves `later`."""

    mode: str
    old: list
    new: list
    later: list
    old_owner: tuple = ("other", 1)

    def apply(self, base, content):
        """Return the content after a save of `content` over `base`."""
        partitions = {partition for partition, _ in content}
        if self.mode == "overwrite_partitions":
            return sorted([file for file in base if file[0] not in partitions] + content)
        return sorted(base + content if self.mode == "append" else content)

    @property
    def committed(self):
        return self.apply(self.old, self.new)

    def prepare(self, store):
        output = store.create_output()
        if self.old:
            output.save(self.old_owner, "create", self.old)
        return output

    def assert_whole(self, content):
        """Assert that a reader has found the old or the new content, or an error where that is permitted."""
        if not isinstance(content, str):
            assert content in (self.old, self.committed)
        elif self.old:
            assert self.old == OLD_PARTS and "is incomplete" in content
        else:
            assert content == "missing" or "is incomplete" in content


# The later parts equal the old ones, so in S3 they have the same ETags.
SCENARIOS = {
    "rdd-create": Scenario("create", [], NEW_PARTS, NEW_PARTS[:1]),
    "rdd-retry": Scenario("create", OLD_PARTS, NEW_PARTS, OLD_PARTS, ("app", 1)),
    "rdd-overwrite": Scenario("overwrite", OLD_PARTS, NEW_PARTS, OLD_PARTS),
    "table-create": Scenario("create", [], NEW_TABLE, OLD_TABLE),
    "table-retry": Scenario("create", OLD_TABLE, NEW_TABLE, OLD_TABLE, ("app", 1)),
    "table-append": Scenario("append", OLD_TABLE, NEW_TABLE, [("k=2", b"later")]),
    "table-overwrite": Scenario("overwrite", OLD_TABLE, NEW_TABLE, [("k=2", b"later")]),
    "table-dynamic": Scenario("overwrite_partitions", OLD_TABLE, NEW_TABLE, [("k=2", b"later")]),
}
# A scenario takes up to a minute on a server, so these run only ones that replace files.
SERVER_SCENARIO_NAMES = {
    "s3": ("rdd-retry", "rdd-overwrite", "table-overwrite", "table-dynamic"),
    "azure": ("rdd-retry", "rdd-overwrite", "table-overwrite", "table-dynamic"),
    "gcs": ("table-overwrite",),
}


def parametrize_cases(store_names):
    """Run the scenarios of each store. Those on a server are slow."""
    cases = [
        pytest.param(
            store_name,
            scenario,
            id=f"{store_name}-{name}",
            marks=() if store_name == "local" else (pytest.mark.slow, pytest.mark.timeout(1200)),
        )
        for store_name in store_names
        for name, scenario in SCENARIOS.items()
        if name in SERVER_SCENARIO_NAMES.get(store_name, SCENARIOS)
    ]
    return pytest.mark.parametrize(("store", "scenario"), cases, indirect=["store"])


@pytest.fixture
def store(request):
    return create_store(request, request.param)


def run_killed_save(output, scenario, attempt, call_index):
    """Return whether the save reached the call at which it is killed."""
    kill = create_kill(call_index)
    with suppress(Killed):
        output.save(("app", attempt), scenario.mode, scenario.new, kill)
    return kill.was_injected


def read_base(output):
    content = output.read()
    return [] if isinstance(content, str) else content


@parametrize_cases(["local", "s3", "azure", "gcs"])
def test_a_killed_save_leaves_the_old_or_the_new_output_and_the_next_attempt_cleans_up(store, scenario):
    for call_index in itertools.count():
        output = scenario.prepare(store)
        was_killed = run_killed_save(output, scenario, 2, call_index)
        content = output.read()
        # On disk, a directory exists before its save has written a marker there.
        if content != [] or scenario.old:
            scenario.assert_whole(content)
        if scenario.old == OLD_TABLE:
            assert output.read("/k=2") == output.read("/k=2/part-*") == [f for f in content if f[0] == "k=2"]
        output.save(("app", 3), scenario.mode, scenario.later)
        output.assert_clean(scenario.apply([] if isinstance(content, str) else content, scenario.later))
        if not was_killed:
            assert content == scenario.committed and call_index > 15
            break


@parametrize_cases(["local", "s3", "azure", "gcs"])
def test_a_save_with_one_failed_call_either_succeeds_or_leaves_the_old_output(store, scenario):
    def raise_error():
        raise OSError("injected I/O error")

    for call_index in itertools.count():
        output, fault = scenario.prepare(store), Fault(call_index, raise_error)
        old_files = output.read_raw_files()
        try:
            output.save(("app", 2), scenario.mode, scenario.new, fault)
        except OSError:
            assert (output.read_raw_files(), output.list_open_uploads()) == (old_files, []), call_index
        else:
            assert output.read() == scenario.committed, call_index
        if not fault.was_injected:
            break


# The GCS emulator ignores the conditions that protect fixed names.
@parametrize_cases(["local", "s3", "azure"])
def test_a_frozen_save_that_resumes_after_a_later_attempt_changes_nothing(store, scenario):
    def run_later_attempt(output, observations):
        observations["content"] = scenario.apply(read_base(output), scenario.later)
        output.save(("app", 3), scenario.mode, scenario.later)
        observations["files"] = output.read_raw_files()

    for call_index in itertools.count():
        output, observations = scenario.prepare(store), {}
        freeze = Fault(call_index, partial(run_later_attempt, output, observations))
        with suppress(OSError):
            output.save(("app", 2), scenario.mode, scenario.new, freeze)
        if not freeze.was_injected:
            break
        assert output.read_raw_files() == observations["files"], call_index
        output.assert_clean(observations["content"])


@parametrize_cases(["local", "s3", "azure"])
def test_a_frozen_save_that_resumes_during_a_later_attempt_does_not_disturb_it(store, scenario):
    def stage_later_attempt(output, committer, observations):
        committer.setup_job()
        observations["parts"] = stage_files(committer, scenario.later)
        observations["base"] = read_base(output)

    for call_index in itertools.count():
        output, observations = scenario.prepare(store), {}
        committer = output.create_committer(("app", 3), scenario.mode, scenario.new == NEW_TABLE)
        freeze = Fault(call_index, partial(stage_later_attempt, output, committer, observations))
        with suppress(OSError):
            output.save(("app", 2), scenario.mode, scenario.new, freeze)
        if not freeze.was_injected:
            break
        assert observations["base"] in (scenario.old, scenario.committed), call_index
        committer.commit_job(observations["parts"])
        output.assert_clean(scenario.apply(observations["base"], scenario.later))


@pytest.mark.slow
@pytest.mark.parametrize("store", ["local"], indirect=True)
@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_recovery_may_itself_be_killed_or_frozen_at_any_call(store, scenario, is_frozen):
    def run_last_attempt(output, observations):
        observations["base"] = read_base(output)
        output.save(("app", 4), scenario.mode, scenario.later)

    for first_index in itertools.count():
        for second_index in itertools.count():
            output, observations = scenario.prepare(store), {}
            if not run_killed_save(output, scenario, 2, first_index):
                return
            last_attempt = partial(run_last_attempt, output, observations)
            fault = Fault(second_index, last_attempt) if is_frozen else create_kill(second_index)
            committer = output.create_committer(("app", 3), scenario.mode, scenario.new == NEW_TABLE, fault)
            with suppress(Killed, OSError), committer.abort_on_error():
                committer.setup_job()
                committer.abort_job()
            if not fault.was_injected:
                break
            if not is_frozen:
                last_attempt()
            assert observations["base"] in (scenario.old, scenario.committed) or scenario.old == OLD_PARTS
            output.assert_clean(scenario.apply(observations["base"], scenario.later))
