"""Measures the CPU time, peak memory and peak scratch space of a driver or an executor."""
