"""Compares the adaptive locality wait with fixed waits. The durations are simulated, so they never vary."""

from tests.simulation.locality_grid import measure_grid, summarize_grid


def test_adaptive_wait_matches_the_best_fixed_wait_and_beats_sparks_default_on_short_tasks():
    mean_ratio, worst_ratio, short_task_speedup = summarize_grid(measure_grid())
    assert mean_ratio <= 1.1
    assert worst_ratio <= 1.5
    assert short_task_speedup >= 2
