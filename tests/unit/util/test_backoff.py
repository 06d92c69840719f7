"""The retry schedule that all retry loops share."""

import random

from sparkish.util.backoff import Backoff


def test_delays_grow_by_the_factor_up_to_the_maximum():
    assert list(Backoff(0.5, 20, factor=3).iter_delays(6)) == [0.5, 1.5, 4.5, 13.5, 20, 20]


def test_a_large_retry_index_gives_the_maximum_delay():
    assert Backoff(0.5, 20).get_delay(10**9) == 20


def test_jitter_shortens_delays_by_at_most_its_fraction():
    delays = {Backoff(1, 8, jitter=0.25).get_delay(10) for _ in range(100)}
    assert len(delays) > 1
    assert all(6 <= delay <= 8 for delay in delays)


def test_jitter_leaves_the_global_random_state_unchanged():
    state = random.getstate()
    Backoff(1, 8, jitter=0.25).get_delay(0)
    assert random.getstate() == state
