"""Unresolved trees, which the SQL parser and the Connect service produce and the analyzer consumes."""
