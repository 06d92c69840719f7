"""How a standalone master divides its workers' cores among apps."""

import pytest

from sparkish.standalone.fair_share import AppRequest, compute_fair_shares
from sparkish.standalone.protocol import AppHello, WorkerHello

UNLIMITED = 100


# Each app is (cores per executor, target executor count).
@pytest.mark.parametrize(
    ("worker_cores", "apps", "expected_shares"),
    [
        ([4, 4], [(1, UNLIMITED), (1, UNLIMITED), (1, UNLIMITED)], [3, 3, 2]),
        ([4, 4], [(1, 1), (1, UNLIMITED)], [1, 7]),
        ([4, 4], [(2, UNLIMITED), (1, UNLIMITED)], [2, 4]),
        # There are six cores, but each worker fits only one executor of two cores.
        ([3, 3], [(2, UNLIMITED), (2, UNLIMITED)], [1, 1]),
        ([2, 2], [(3, UNLIMITED), (1, UNLIMITED)], [0, 4]),
        ([], [(1, UNLIMITED)], [0]),
    ],
)
def test_cores_are_shared_evenly_in_executors_that_fit_a_worker(worker_cores, apps, expected_shares):
    workers = [WorkerHello("id", "host", None, cores, 1 << 40, []) for cores in worker_cores]
    requests = {
        f"app-{index}": AppRequest(AppHello(1, "", executor_cores=cores), target_count)
        for index, (cores, target_count) in enumerate(apps)
    }
    shares = compute_fair_shares(requests, workers)
    assert [shares[app_uid] for app_uid in requests] == expected_shares
