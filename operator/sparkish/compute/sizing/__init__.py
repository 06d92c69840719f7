"""Deterministic estimates of the memory that rows use, and batches that are bounded by those estimates."""
