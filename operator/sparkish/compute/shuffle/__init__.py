"""Partitioning, shuffle reads and writes, and the external aggregation, grouping and sort."""
