"""Spark's explicit casts, and its rules for implicit ones."""
