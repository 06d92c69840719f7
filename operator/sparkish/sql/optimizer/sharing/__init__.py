"""Rewrites that compute once what a query repeats."""
