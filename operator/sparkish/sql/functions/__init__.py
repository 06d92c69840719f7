"""The function registry: each function's type rule, and its lowering to DuckDB or to a fallback."""
