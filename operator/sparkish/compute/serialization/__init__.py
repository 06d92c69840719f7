"""Pickling of closures and rows."""
