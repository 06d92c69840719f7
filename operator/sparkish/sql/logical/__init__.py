"""Resolved expressions and logical plans, which the analyzer produces."""
