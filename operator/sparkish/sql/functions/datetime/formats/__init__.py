"""Java's datetime patterns: their syntax, their evaluation in Python, and their translation to DuckDB."""
