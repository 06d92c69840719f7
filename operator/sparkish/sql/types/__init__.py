"""Spark's data types, and their representations in DuckDB and Arrow."""
