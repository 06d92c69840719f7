"""Java's regular expressions, translated for RE2 and for Python's `re`."""
