"""Aggregate functions, which also work over windows."""
